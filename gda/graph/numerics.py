"""Precision control, input validation and blockwise evaluation for the graph functions."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import torch
from torch import Tensor

from gda.errors import InputError, NonFiniteError

MAX_DENSE_NODES = 10_000

_host_reads_allowed = ContextVar("host_reads_allowed", default=True)


@contextmanager
def allow_host_reads(allowed: bool) -> Iterator[None]:
    """Set whether graph functions may read tensor values, which synchronizes with a GPU.

    Args:
        allowed: If ``False``, they validate only shapes within the block. The trainer sets it for
            its steps: their inputs are already validated, and it checks their losses.
    """
    token = _host_reads_allowed.set(allowed)
    try:
        yield
    finally:
        _host_reads_allowed.reset(token)


def are_host_reads_allowed() -> bool:
    """Return the value that :func:`allow_host_reads` has set; ``True`` by default."""
    return _host_reads_allowed.get()


@contextmanager
def use_matmul_precision(
    device: torch.device, precision: Literal["ieee", "bf16"]
) -> Iterator[None]:
    """Set the internal precision of float32 matrix products on ``device`` within the block."""
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    matmul = backend.matmul
    previous, matmul.fp32_precision = matmul.fp32_precision, precision
    try:
        yield
    finally:
        matmul.fp32_precision = previous


@contextmanager
def use_full_precision(tensor: Tensor) -> Iterator[None]:
    """Disable autocast and reduced-precision products on the device of ``tensor``.

    Half precision misranks neighbours and has no eigensolver.
    """
    device = tensor.device
    with torch.autocast(device.type, enabled=False), use_matmul_precision(device, "ieee"):
        yield


def promote_to_float(tensor: Tensor) -> Tensor:
    """Return ``tensor`` as float32, or unchanged if it is float64."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def require_finite(tensor: Tensor, name: str) -> None:
    """Reject NaN and infinity, which ``topk`` and ``eigvalsh`` accept without an error.

    Args:
        tensor: ``[n, ...]`` values.
        name: A plural noun for the values, used in the message.

    Raises:
        NonFiniteError: With the index of the first non-finite row.
    """
    if not are_host_reads_allowed():
        return
    # A sum propagates NaN and infinity without allocating a mask, but it can also overflow.
    if not math.isfinite(tensor.detach().sum()) and not tensor.isfinite().all():
        kind = "a NaN" if tensor.isnan().any() else "an infinity"
        row = int((~tensor.isfinite()).nonzero()[0, 0])
        raise NonFiniteError(f"The {name} hold {kind}, first in row {row}.")


def convert_to_matrix(values: Tensor, name: str = "features") -> Tensor:
    """Return ``values``, called ``name`` in errors, as a finite ``[n, d]`` float matrix."""
    matrix = promote_to_float(torch.as_tensor(values))
    if matrix.dim() != 2:
        raise InputError(f"The {name} must have shape [n, d], not {tuple(matrix.shape)}.")
    require_finite(matrix, name)
    return matrix


def require_dense_size(node_count: int, operation: str) -> None:
    """Raise ``InputError`` if ``node_count`` is too large for an ``operation`` in O(n²) memory."""
    if node_count > MAX_DENSE_NODES:
        raise InputError(
            f"A {operation} is limited to {MAX_DENSE_NODES:,} nodes and this one has "
            f"{node_count:,}: pass a subsample."
        )


def concatenate_blocks(blocks: Iterable[Tensor], row_count: int) -> Tensor:
    """Concatenate lazily computed blocks into a preallocated tensor.

    ``torch.cat`` would retain every block. Small allocations that stay alive between large
    temporaries fragment the heap, and peak memory then grows as if there were no blocks.

    Args:
        blocks: One or more ``[rows, ...]`` tensors.
        row_count: The total number of rows.

    Returns:
        A ``[row_count, ...]`` tensor, differentiable in the blocks.
    """
    result, offset = None, 0
    for block in blocks:
        if len(block) == row_count:
            result = block
        else:
            result = block.new_empty(row_count, *block.shape[1:]) if result is None else result
            result[offset : offset + len(block)] = block
        offset += len(block)
    if result is None or offset != row_count:
        raise ValueError(f"Expected {row_count} rows, but the blocks have {offset}.")
    return result
