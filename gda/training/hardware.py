"""Device selection, reduced precision, memory layout and host-to-device transfers."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from gda.errors import GDAError, InputError
from gda.graph.numerics import use_matmul_precision
from gda.names import validate_device_name
from gda.training import processes

# The fraction of free GPU memory that one domain may occupy; the rest is for activations.
MAX_GPU_MEMORY_FRACTION = 0.25
PRECISIONS = {"float32": torch.float32, "int8": torch.int8}


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Validate a device, and initialize the process group under a distributed launcher.

    Args:
        name: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. Defaults to a GPU if one is available.

    Returns:
        The device of this process. A CUDA device has an explicit index.
    """
    default = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(validate_device_name(str(name or "")) or default)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no GPU {name!r} on this machine: use --device cpu.")
    if processes.is_distributed():
        return processes.initialize_process_group(device)
    if device.type == "cuda" and device.index is None:
        # The current GPU is thread-local, and batches are copied on another thread.
        return torch.device("cuda", torch.cuda.current_device())
    return device


def get_requested_precision() -> torch.dtype | None:
    """Return the dtype that ``$GDA_PRECISION`` names, or ``None`` if it is not set."""
    name = os.environ.get("GDA_PRECISION")
    if name and name not in PRECISIONS:
        raise InputError(f"GDA_PRECISION must be one of {tuple(PRECISIONS)}, not {name!r}.")
    return PRECISIONS[name] if name else None


def select_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if ``device`` multiplies it faster than float32, else float32."""
    if get_requested_precision() is not None:
        native = False
    elif device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # AVX-512's bfloat16 product has twice float32's throughput on AMD, and half on Intel.
        has = torch.cpu.get_capabilities().get
        native = bool(has("amx_bf16") or (has("avx512_bf16") and "AMD" in has("cpu_name", "")))
    return torch.bfloat16 if native else torch.float32


def can_compile() -> bool:
    """Return whether Triton and a C compiler, which ``torch.compile`` needs, are installed."""
    return find_spec("triton") is not None and any(map(shutil.which, ("gcc", "clang")))


def use_autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    """Return a context that enables autocast if ``dtype`` is bfloat16, and disables it if not."""
    # torch clears its cache of cast weights only on leaving the outermost autocast context. Inside
    # a caller's context, every step would use the weights of the first one.
    enabled = dtype == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def use_fast_matmul(device: torch.device) -> AbstractContextManager:
    """Return a context in which a CPU with native bfloat16 multiplies float32 through oneDNN.

    With AMX, oneDNN rounds the factors to bfloat16. On AMD it keeps float32, at twice MKL's speed.
    """
    reduced = device.type == "cpu" and select_fast_dtype(device) == torch.bfloat16
    return use_matmul_precision(device, "bf16") if reduced else nullcontext()


@contextmanager
def use_cudnn_benchmark() -> Iterator[None]:
    """Enable cuDNN autotuning within the block, unless deterministic algorithms are requested."""
    cudnn = torch.backends.cudnn
    is_deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    previous, cudnn.benchmark = cudnn.benchmark, not is_deterministic
    try:
        yield
    finally:
        cudnn.benchmark = previous


@contextmanager
def use_single_threaded_operators() -> Iterator[int]:
    """Limit torch to one thread, in new threads too, and yield the previous thread count."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield thread_count
    finally:
        torch.set_num_threads(thread_count)


def convert_to_channels_last(network: nn.Module) -> nn.Module:
    """Convert the convolution weights of an image encoder in place, if it supports the layout."""
    if not getattr(network, "channels_last", False):
        return network
    return nn.utils.convert_conv2d_weight_memory_format(network, torch.channels_last)


def move_if_fits(samples: Tensor, device: torch.device) -> Tensor:
    """Return ``samples`` on ``device``, or unmoved if they would take too much GPU memory."""
    free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else math.inf
    return samples if samples.nbytes > MAX_GPU_MEMORY_FRACTION * free_bytes else samples.to(device)


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy ``tensor`` to ``device`` without synchronizing with it."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def explain_out_of_memory(trains: bool = False) -> Iterator[None]:
    """Name the parameters to lower after an out-of-memory error; the batch size if ``trains``."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        advice = "--image-size, or use --device cpu"
        if trains:
            advice = "--batch-size or --image-size, or use --frozen"
        raise GDAError(f"The GPU ran out of memory: lower {advice}.") from error
