"""Replaying a training step as CUDA graphs, which removes the cost of launching each kernel."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from gda.data import Batch
from gda.methods import Losses
from gda.training.step import Step, TrainingModel

aten = torch.ops.aten
# They read a status code from the device, so they run between two graphs.
SOLVERS = (aten._linalg_eigh, aten._linalg_svd)
MASK_OPERATORS = (aten.index, aten.index_put, aten.index_put_)
DYNAMIC_OPERATORS = (aten.nonzero, aten.masked_select, aten.bincount, aten._unique2)
# The first steps compile, tune cuDNN and allocate the optimizer's state.
WARMUP_STEPS = 3


class HostReadCounter(TorchDispatchMode):
    """Records the operators that make the host wait for a GPU, on any device.

    Args:
        run_solver: Called as ``run_solver(operator, *args, **kwargs)`` instead of each solver.

    Attributes:
        reads: The names of the recorded operators, except for the solvers.
    """

    def __init__(self, run_solver: Callable[..., Any]) -> None:
        super().__init__()
        self.run_solver = run_solver
        self.reads: list[str] = []

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if operator.overloadpacket in SOLVERS:
            return self.run_solver(operator, *args, **kwargs or {})
        result = operator(*args, **kwargs or {})
        if _is_host_read(operator, args, result):
            self.reads.append(str(operator))
        return result


def _is_host_read(operator: Any, args: tuple, result: Any) -> bool:
    if operator.overloadpacket in MASK_OPERATORS:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    is_sparse = isinstance(result, Tensor) and result.layout != torch.strided
    returns_value = torch.Tag.data_dependent_output in operator.tags
    return is_sparse or returns_value or operator.overloadpacket in DYNAMIC_OPERATORS


class CapturedStep(Step):
    """A :class:`Step` that is recorded once as CUDA graphs, and then replayed.

    The eigensolver and the optimizer run between the graphs. A step that reads other values, such
    as one with a user's graph function, is detected in the warm-up and keeps running eagerly.

    Args:
        model: A model on a GPU, in training mode, with ``is_builtin``.
        optimizer: The optimizer of its parameters.

    Attributes:
        segments: The graph replays and host actions of one step, in order; empty until captured.
    """

    def __init__(self, model: TrainingModel, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(model, optimizer)
        self.method_context = self.counter = HostReadCounter(self._run_solver)
        self.stream = torch.cuda.Stream(model.device)
        # A graph would keep the value of a float. Built-in methods use it only in arithmetic.
        self.progress = torch.zeros((), device=model.device)
        self.segments: list[Callable[[], object]] = []
        self.graph: torch.cuda.CUDAGraph | None = None
        self.buffers: list[tuple[nn.Module, str, Tensor]] = []
        self.remaining_warmup = WARMUP_STEPS

    def __call__(self, batch: Batch, progress: float) -> Losses:
        if self.counter.reads:
            return Step(self.model, self.optimizer)(batch, progress)
        if self.segments and not self._restore_buffers():
            self.segments, self.remaining_warmup = [], 1
        with self._use_stream():
            self.progress.fill_(progress)
            if self.remaining_warmup:
                self.remaining_warmup -= 1
            elif self.segments or self._capture(batch):
                return self._replay(batch)
            return super().__call__(batch, cast(float, self.progress))

    def run_on_host(self, action: Callable[[], object]) -> None:
        if self.graph is None:
            action()
        else:
            self._end_graph()
            self.segments.append(action)
            self._begin_graph()

    def _restore_buffers(self) -> bool:
        """Copy the buffers that ``refresh`` replaced into those that the graphs read.

        Returns:
            ``False`` if one has changed its shape, so that the step must be captured again.
        """
        for module, name, captured in self.buffers:
            if (current := getattr(module, name)) is not captured:
                if (current.shape, current.dtype) != (captured.shape, captured.dtype):
                    return False
                setattr(module, name, captured.copy_(current))
        return True

    def _replay(self, batch: Batch) -> Losses:
        for name, value in vars(batch).items():
            if value is not None:
                getattr(self.batch, name).copy_(value)
        for run_segment in self.segments:
            run_segment()
        return self.losses

    def _capture(self, batch: Batch) -> bool:
        """Record a step without executing it, and return whether that succeeded."""
        self.batch, self.pool = batch.map_fields(torch.clone), torch.cuda.graph_pool_handle()
        self.buffers = [
            (module, name, buffer)
            for module in self.model.method.modules()
            for name, buffer in module.named_buffers(recurse=False)
        ]
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # the graphs have their own memory pool
        self._begin_graph()
        try:
            with _forbid_synchronization():
                self.losses = super().__call__(self.batch, cast(float, self.progress))
        except RuntimeError as error:  # an eager step raises it again unless capture caused it
            self.counter.reads.append(str(error))
        finally:
            self._end_graph()
        if self.counter.reads:
            self.segments = []
        return bool(self.segments)

    def _run_solver(self, solve: Callable, matrices: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self.graph is None:
            return solve(matrices, *args, **kwargs)
        # The input has no values until a replay, so solving zeros allocates the outputs.
        self._end_graph()
        with _forbid_synchronization(False):
            results = solve(torch.zeros_like(matrices), *args, **kwargs)
        inputs, outputs = matrices.detach(), [result.detach() for result in results]

        @torch.no_grad()
        def run_solver() -> None:
            for output, result in zip(outputs, solve(inputs, *args, **kwargs), strict=True):
                output.copy_(result)

        self.segments.append(run_solver)
        self._begin_graph()
        return results

    def _begin_graph(self) -> None:
        self.graph = torch.cuda.CUDAGraph()
        # The default mode would also forbid the allocations of the thread that prefetches batches.
        self.graph.capture_begin(self.pool, capture_error_mode="thread_local")

    def _end_graph(self) -> None:
        graph, self.graph = self.graph, None
        if graph is not None:
            graph.capture_end()
            self.segments.append(graph.replay)

    @contextmanager
    def _use_stream(self) -> Iterator[None]:
        """Switch to the capture stream, in order with the work of the current stream."""
        current = torch.cuda.current_stream(self.model.device)
        self.stream.wait_stream(current)
        with torch.cuda.stream(self.stream):
            yield
        current.wait_stream(self.stream)


@contextmanager
def _forbid_synchronization(forbidden: bool = True) -> Iterator[None]:
    """Raise ``RuntimeError`` before a synchronizing call, which would invalidate the capture."""
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error" if forbidden else "default")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous)
