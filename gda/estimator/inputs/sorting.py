"""Sorting rows into an order that depends only on their content, and hashing them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor
from torch_geometric.data import Data

from gda.data import ImageFiles, Images
from gda.data.graphs import Nodes, sort_graph
from gda.estimator.inputs.conversion import EncoderInput, require_finite_rows

SORT_PREFIX_COLUMNS = 8


@dataclass(frozen=True)
class SortedSamples:
    """One input of ``fit`` in canonical order, so that no result depends on the user's order.

    Attributes:
        name: The argument of ``fit``, for error messages.
        samples: ``n`` images or nodes, or a float32 ``[n, ...]`` tensor.
        row_ids: ``[n]`` each sample's row index in the user's input.
        labels: ``[n]`` class indices, or ``None`` for the target.
        nodes: The same samples in the user's graph, if the input is one.
    """

    name: str
    samples: EncoderInput
    row_ids: np.ndarray
    labels: Tensor | None = None
    nodes: Nodes | None = None

    @cached_property
    def graph(self) -> Data | None:
        """The user's edges among these samples in canonical order, if there are any."""
        nodes = self.nodes
        return nodes.extract_subgraph() if nodes and nodes.graph.edge_index.numel() else None

    def load(self, convert: Callable[[Any], Tensor]) -> Tensor:
        """Return ``convert(samples)``, after validating that it is finite."""
        tensor = convert(self.samples)
        if tensor is not self.samples:
            require_finite_rows(tensor, f"The backbone's output for {self.name}", self.row_ids)
        return tensor


def sort_samples(
    name: str, samples: EncoderInput, row_ids: np.ndarray, labels: Tensor | None = None
) -> SortedSamples:
    """Sort images by their digests, or rows lexicographically, with ties broken by label.

    Unlike an order by hash, that of rows is invariant to the columns' scales and offsets.

    Args:
        name: The argument of ``fit``.
        samples: ``n`` images, a ``[n, ...]`` tensor, or nodes, which ``sort_graph`` orders.
        row_ids: ``[n]`` the user's index of each row.
        labels: ``[n]`` class indices.

    Returns:
        The arguments, in canonical order.
    """
    order = np.arange(len(samples)) if labels is None else labels.numpy().argsort(stable=True)
    if isinstance(samples, Images):
        digests = np.array(samples.digests(), dtype="S16")
        order = order[digests[order].argsort(stable=True)]
        samples = ReorderedImages(samples, order, digests)
    elif isinstance(samples, Nodes):
        samples = sort_graph(samples, labels)
        order = samples.ids.argsort().numpy()
        samples = samples[order]
    else:
        order = _sort_rows(samples.flatten(1).numpy(), order)
        samples = samples[torch.from_numpy(order)]
    return SortedSamples(name, samples, row_ids[order], None if labels is None else labels[order])


def sort_target_files(
    name: str, samples: EncoderInput, row_ids: np.ndarray, labels: Tensor | None = None
) -> SortedSamples:
    if labels is None and isinstance(samples, ImageFiles):
        return sort_samples(name, samples, row_ids)
    return SortedSamples(name, samples, row_ids, labels)


def attach_nodes(samples: SortedSamples, values: Any) -> SortedSamples:
    """Record which nodes the sorted ``samples`` are, if ``values`` is a graph."""
    if not isinstance(values, Nodes):
        return samples
    # ``values`` are in ascending order of ``row_ids``, without the unlabelled rows.
    return replace(samples, nodes=values[samples.row_ids.argsort().argsort()])


class ReorderedImages(Images):
    """A view of ``images`` in the order ``order``, which reuses their ``digests``."""

    def __init__(self, images: Images, order: np.ndarray, digests: np.ndarray) -> None:
        super().__init__(images.size, images.interpolation, images.channels)
        self._images, self._order, self._digests = images, torch.from_numpy(order), digests[order]

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, indices: Tensor) -> Tensor:
        return self._images[self._order[indices]]

    def digests(self) -> list[bytes]:
        return self._hash_contents()  # they already include value_range

    def _hash_contents(self) -> list[bytes]:
        return self._digests.view("V16").tolist()  # "S16" would strip trailing zero bytes

    def _measure_ranges(self) -> list[tuple[float, float] | None]:
        return [self._images.value_range]


def hash_samples(samples: EncoderInput | None) -> str | None:
    """Return a short hash that changes when any sample, or their order, does."""
    if samples is None:
        return None
    if isinstance(samples, Images):
        return xxhash.xxh3_64_hexdigest(b"".join(samples.digests()))
    if isinstance(samples, Nodes):
        tensors = [samples.ids, *(value for _, value in samples.graph if isinstance(value, Tensor))]
        return xxhash.xxh3_64_hexdigest(repr(list(map(hash_samples, tensors))).encode())
    return xxhash.xxh3_64_hexdigest(samples.contiguous().view(-1).numpy().data)


def _sort_rows(rows: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Sort ``order`` stably by ``rows``. Only rows with equal prefixes are compared in full."""
    keys = _encode_sort_keys(rows[order, :SORT_PREFIX_COLUMNS])
    ranking = keys.argsort(stable=True)
    keys, order = keys[ranking], order[ranking]
    equals_next = keys[1:] == keys[:-1]
    tied = np.append(equals_next, False) | np.append(False, equals_next)
    order[tied] = order[tied][_encode_sort_keys(rows[order[tied]]).argsort(stable=True)]
    return order


def _encode_sort_keys(rows: np.ndarray) -> np.ndarray:
    """Encode float32 ``[n, d]`` rows as ``[n]`` byte strings with the same lexicographic order."""
    bits = np.add(rows, np.float32(0), order="C").view(np.int32)  # -0.0 + 0.0 is 0.0
    bits ^= (bits >> 31) | np.int32(-(2**31))
    return bits.astype(">i4").view(f"S{4 * rows.shape[1]}").ravel()
