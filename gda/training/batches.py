"""Reproducible sampling of training batches: each batch depends only on the seed and the step."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

import numpy as np
import torch
import xxhash
from torch import Tensor

from gda.data import Batch
from gda.training import processes
from gda.training.hardware import copy_to_device, move_if_fits


def seed_generators(device: torch.device, *keys: int) -> None:
    """Seed the generators of the CPU and of ``device`` with a hash of ``keys``."""
    seed = xxhash.xxh3_64_intdigest(repr(keys).encode())
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def use_seed(device: torch.device, *keys: int) -> Iterator[None]:
    """Seed the generators from ``keys`` within the block, and restore their state afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_generators(device, *keys)
        yield


class EpochSampler:
    """Random access to an infinite sequence of permutations of ``range(size)``.

    Args:
        size: The number of samples in an epoch.
        *keys: The seed of the permutations.
    """

    def __init__(self, size: int, *keys: int) -> None:
        self.size, self.keys = size, keys
        self.epoch, self.order = -1, np.empty(0, dtype=np.int64)

    def get_indices(self, start: int, count: int) -> Tensor:
        """Return the ``[count]`` sample indices from position ``start`` of the sequence."""
        parts = [self.order[:0]]
        while count:
            epoch, offset = divmod(start, self.size)
            if epoch != self.epoch:
                self.order = np.random.default_rng([*self.keys, epoch]).permutation(self.size)
                self.epoch = epoch
            parts.append(self.order[offset : offset + count])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return torch.from_numpy(np.concatenate(parts))


def prefetch[Key, Item](
    load: Callable[[Key], Item], keys: Iterable[Key], thread_count: int = 1
) -> Iterator[Item]:
    """Yield ``map(load, keys)``, loading one item ahead on each of ``thread_count`` threads."""
    with ThreadPoolExecutor(thread_count) as pool:
        futures = (pool.submit(load, key) for key in keys)
        pending = deque(islice(futures, thread_count))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()


class BatchLoader:
    """The batch of each step for this process. Small domains repeat, so the shape is constant.

    Args:
        domains: All samples of both domains.
        size: The number of samples from each domain.
        seed: The seed of the sample order.
        device: The device of the batches.
        with_target: If ``False``, batches contain no unlabelled target samples.
    """

    def __init__(
        self, domains: Batch, size: int, seed: int, device: torch.device, with_target: bool = True
    ) -> None:
        self.domains = domains.map_fields(lambda samples: move_if_fits(samples, device))
        self.device = device
        labeled_count = 0 if domains.shots is None else len(domains.shots)
        lengths = [len(domains.source), len(domains.target), labeled_count]
        self.samplers = [EpochSampler(length, seed, part) for part, length in enumerate(lengths)]
        self.counts = [size, size if with_target else 0, min(size, labeled_count)]

    def __getitem__(self, step: int) -> Batch:
        batch_index = step * processes.get_world_size() + processes.get_rank()
        source_ids, target_ids, labeled_ids = (
            sampler.get_indices(batch_index * count, count)
            for sampler, count in zip(self.samplers, self.counts, strict=True)
        )
        domains, select = self.domains, self._select_rows
        shots, shot_labels = domains.shots, domains.shot_labels
        return Batch(
            source=select(domains.source, source_ids),
            labels=select(domains.labels, source_ids),
            target=select(domains.target, target_ids),
            source_ids=copy_to_device(source_ids, self.device),
            target_ids=copy_to_device(target_ids, self.device),
            shots=None if shots is None else select(shots, labeled_ids),
            shot_labels=None if shot_labels is None else select(shot_labels, labeled_ids),
        )

    def iterate_steps(self, steps: range) -> Iterator[Batch]:
        """Iterate over the batches of ``steps``, prefetching those copied from host to GPU."""
        is_on_host = self.domains.source.is_cpu or self.domains.target.is_cpu
        if is_on_host and self.device.type == "cuda":
            return prefetch(self.__getitem__, steps)
        return map(self.__getitem__, steps)

    def _select_rows(self, samples: Tensor, ids: Tensor) -> Tensor:
        rows = samples.index_select(0, copy_to_device(ids, samples.device))
        return copy_to_device(rows, self.device)
