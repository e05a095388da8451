"""Data parallelism under ``torchrun`` or ``accelerate launch``.

In a single process, the collective operations return their input.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

_is_local = ContextVar("is_local", default=False)


def is_distributed() -> bool:
    """Return whether a launcher started more than one process."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def use_accelerate_state(cpu: bool = False) -> Iterator[Any]:
    """Yield Accelerate's global state, and reset it afterwards unless it was already initialized.

    A state that stayed initialized would override the arguments of a later ``Accelerator``.
    """
    from accelerate import PartialState  # slow to import, and one process does not need it

    was_initialized = bool(PartialState._shared_state)
    try:
        yield PartialState(cpu=cpu)
    finally:
        if not was_initialized:
            PartialState._reset_state()


def initialize_process_group(device: torch.device) -> torch.device:
    """Connect to the other processes with the backend for ``device``; return the local device."""
    with use_accelerate_state(cpu=device.type == "cpu") as state:
        return state.device


def get_rank() -> int:
    """Return the index of this process."""
    return int(os.environ.get("RANK", 0)) if is_distributed() else 0


def get_world_size() -> int:
    """Return the number of processes that take part in collective operations."""
    return dist.get_world_size() if dist.is_initialized() and not _is_local.get() else 1


@contextmanager
def run_locally() -> Iterator[None]:
    """Disable collective operations within a block that only one process executes."""
    token = _is_local.set(True)
    try:
        yield
    finally:
        _is_local.reset(token)


def is_main() -> bool:
    """Return whether this is the process that prints messages and writes results."""
    return get_rank() == 0


def gather_rows(tensor: Tensor) -> Tensor:
    """Concatenate the equally shaped ``tensor`` of every process, in rank order."""
    if get_world_size() == 1:
        return tensor
    parts = [tensor.new_empty(tensor.shape) for _ in range(get_world_size())]
    dist.all_gather(parts, tensor.contiguous())
    return torch.cat(parts)


def broadcast_from_main[T](value: T) -> T:
    """Return the ``value`` of the main process in every process."""
    objects = [value]
    if get_world_size() > 1:
        dist.broadcast_object_list(objects)
    return objects[0]


def compute_sharded(size: int, compute: Callable[[Tensor], Tensor], device: torch.device) -> Tensor:
    """Return ``compute(arange(size))`` in every process, each of which computes one shard."""
    if get_world_size() == 1:
        return compute(torch.arange(size))
    shard_size = -(-size // get_world_size())
    # Gathering requires equal shards, so the last is padded by repeating a sample.
    rows = compute((get_rank() * shard_size + torch.arange(shard_size)).clamp_max(size - 1))
    return gather_rows(rows.to(device))[:size].to(rows.device)


def wrap_data_parallel(model: nn.Module) -> nn.Module:
    """Wrap ``model`` so that each backward pass averages gradients over the processes."""
    if get_world_size() == 1:
        return model
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # a renamed DDP option
        # Broadcasting buffers would overwrite each memory bank and centroid with that of rank 0.
        return DistributedDataParallel(model, broadcast_buffers=False, find_unused_parameters=True)


def average_norm_statistics(model: nn.Module) -> None:
    """Average the batch-norm statistics of ``model`` over the processes, in place."""
    if get_world_size() == 1:
        return
    statistics = [value for name, value in model.named_buffers() if ".running_" in name]
    if statistics:
        total = torch.cat(statistics)
        dist.all_reduce(total)
        means = (total / get_world_size()).split([len(value) for value in statistics])
        torch._foreach_copy_(statistics, means)
