"""Training output: the loss history, console progress and experiment trackers."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from gda.errors import DivergenceError, InputError
from gda.methods import Losses
from gda.training import processes


@dataclass
class History:
    """The losses and prediction snapshots of a run.

    Attributes:
        losses: For each term, its value at each step.
        snapshots: For each snapshot step, the ``[t]`` class indices predicted for the target.
            :func:`gda.analysis.plot_convergence` scores them after the run.
    """

    losses: dict[str, list[float]] = field(default_factory=dict)
    snapshots: dict[int, np.ndarray] = field(default_factory=dict)
    _pending: list[Tensor] = field(default_factory=list, repr=False)

    def record(self, losses: Losses) -> Tensor:
        """Buffer the losses of one step without synchronizing with the device.

        Args:
            losses: Named scalar terms, with the same names at every step.

        Returns:
            Their differentiable sum.
        """
        for name in losses:
            self.losses.setdefault(name, [])
        if len(losses) != len(self.losses):
            raise ValueError("A method must return the same named losses at every step.")
        terms = torch.stack([losses[name] for name in self.losses])
        self._pending.append(terms.detach())
        return terms.sum()

    def flush(self) -> None:
        """Move the buffered values to ``losses``.

        Raises:
            DivergenceError: With the term and step of the first non-finite value.
        """
        if not self._pending:
            return
        values, self._pending = torch.stack(self._pending).cpu(), []
        recorded_steps = len(next(iter(self.losses.values())))
        for series, column in zip(self.losses.values(), values.T.tolist(), strict=True):
            series.extend(column)
        if not values.isfinite().all():
            step, term = (~values.isfinite()).nonzero()[0].tolist()
            raise DivergenceError(
                f"the {list(self.losses)[term]} loss became {values[step, term]} at step "
                f"{recorded_steps + step + 1}"
            )


class Reporter:
    """Messages and progress bars on standard error, from the main process only.

    Args:
        enabled: If ``False``, nothing is printed.
    """

    def __init__(self, enabled: bool = False) -> None:
        self.enabled = enabled and processes.is_main()

    def print_message(self, line: str) -> None:
        """Print ``line`` without markup or wrapping."""
        if self.enabled:
            Console(stderr=True, soft_wrap=True).out(line, highlight=False)

    def track[T](self, items: Iterable[T], description: str, total: int | None) -> Iterable[T]:
        """Display a progress bar during an iteration.

        Args:
            items: The iterable.
            description: The label of the bar.
            total: The number of items, if known.

        Returns:
            An iterable of the same items.
        """
        if not self.enabled:
            return items
        console = Console(stderr=True)
        return track(items, description, total, console=console, refresh_per_second=2)


SILENT = Reporter()


@contextmanager
def start_trackers(
    log_with: Any, log_dir: str | Path, parameters: dict[str, Any]
) -> Iterator[list[Any]]:
    """Start Accelerate trackers in the main process, and finish them after the block.

    Args:
        log_with: A tracker, its name, a list of either, or ``None``.
        log_dir: The directory for trackers that write files.
        parameters: The hyperparameters to record.

    Yields:
        The started trackers; an empty list in other processes.
    """
    if not log_with:
        yield []
        return
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS, GeneralTracker, filter_trackers
    from accelerate.utils import LoggerType

    def create_tracker(tracker: GeneralTracker | LoggerType) -> GeneralTracker:
        if isinstance(tracker, GeneralTracker):
            return tracker
        cls = LOGGER_TYPE_TO_CLASS[str(tracker)]
        return cls("gda", str(log_dir)) if cls.requires_logging_directory else cls("gda")

    if isinstance(log_with, str) and log_with not in LoggerType:
        raise InputError(f"log_with must be one of {LoggerType.list()}, not {log_with!r}.")
    with processes.use_accelerate_state(), ExitStack() as stack:
        available = filter_trackers(log_with, str(log_dir))
        if not available:
            raise InputError(f"log_with={log_with!r} requires the tracker's package: install it.")
        trackers = [create_tracker(x) for x in available if processes.is_main()]
        for tracker in trackers:
            tracker.start()
            stack.callback(tracker.finish)
            tracker.store_init_configuration(parameters)
        yield trackers
