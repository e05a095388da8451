"""Measuring run time and peak memory, with one process per program."""

import json
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median, stdev
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

import torch

from gda.training import Reporter, Schedule

PRELOADED_MODULES = ["gda.estimator", "timm", "torch._dynamo"]

logger = logging.getLogger("gda.bench")


@dataclass(frozen=True)
class Measurement:
    """The result of one program.

    Attributes:
        seconds: The duration of the timed work.
        accuracy: The target accuracy in percent, if it was scored.
        startup_seconds: The duration of loading and warm-up, if it was timed.
        spread: The range of the rounds' durations, divided by ``seconds``.
        memory: The peak resident memory in bytes.
        gpu_memory: The peak allocated GPU memory in bytes.
        accuracy_deviation: The standard deviation of the rounds' accuracies.
    """

    seconds: float
    accuracy: float | None = None
    startup_seconds: float | None = None
    spread: float | None = None
    memory: int = 0
    gpu_memory: int = 0
    accuracy_deviation: float | None = None

    def format_accuracy(self) -> str | None:
        """Format the accuracy, with its standard deviation if the rounds differ."""
        if self.accuracy is None:
            return None
        deviation = f" ± {self.accuracy_deviation:.1f}" if self.accuracy_deviation else ""
        return f"{self.accuracy:.1f}{deviation}"


Program = Callable[[], Measurement]
"""A picklable function that times its own work, so that it can exclude its set-up."""

Results = dict[str, Measurement | str]
"""The measurement or the error message of each program, by name."""


@dataclass(frozen=True)
class Round:
    """The length of one round of fine-tuning. Accuracy is scored only if ``is_scored``."""

    warmup_steps: int
    timed_steps: int
    batch_size: int = 32
    is_scored: bool = False

    @property
    def schedule_steps(self) -> int:
        """The length of the schedule that a round starts. A shorter one would refresh too often."""
        return max(self.warmup_steps + self.timed_steps, Schedule().steps)


class Timer(Reporter):
    """A progress reporter that times a loop's steps, and ends the loop after one round."""

    def __init__(self, round_: Round) -> None:
        super().__init__()
        self.round, self.creation_time = round_, get_time()

    def track[T](
        self, items: Iterable[T], description: str = "", total: int | None = None
    ) -> Iterator[T]:
        for step, item in enumerate(items, start=1):
            yield item
            if step == self.round.warmup_steps:
                self.start_time = get_time()
            if step == self.round.warmup_steps + self.round.timed_steps:
                self.stop_time = get_time()
                return

    def get_measurement(self, accuracy: float | None = None) -> Measurement:
        """Return the timed steps' duration, with all time before them as start-up."""
        startup_seconds = self.start_time - self.creation_time
        return Measurement(self.stop_time - self.start_time, accuracy, startup_seconds)


def get_time() -> float:
    """Synchronise with the GPU, and return a monotonic time in seconds."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return perf_counter()


def time_call(function: Callable[[], object]) -> Measurement:
    """Measure the duration of ``function()``."""
    start_time = get_time()
    function()
    return Measurement(get_time() - start_time)


@contextmanager
def use_empty_cache() -> Iterator[None]:
    """Give this process and its children an empty feature cache."""
    with TemporaryDirectory() as directory, patch.dict(os.environ, GDA_CACHE=directory):
        yield


def compare_runtimes(
    programs: Mapping[str, Program],
    round_count: int = 1,
    warmup: bool = False,
    shared: Collection[str] = (),
) -> Results:
    """Run programs alternately, so that a change in machine load affects all of them.

    Args:
        programs: The programs, by name. Each has its own process, and so its own peak memory.
        round_count: The number of timed runs of each program. Round ``i`` has torch's seed ``i``.
        warmup: Whether to run one more round first, and count its extra time as start-up.
        shared: The programs that run in one common process instead.

    Returns:
        Each program's median time and mean accuracy, or its error message if it failed.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    rounds: dict[str, list[Measurement]] = {name: [] for name in programs}
    errors: dict[str, str] = {}
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in programs}
        pools |= dict.fromkeys(shared, stack.enter_context(ProcessPoolExecutor(1, context)))
        for name in list(programs) * (round_count + warmup):
            if name in errors:
                continue
            try:
                future = pools[name].submit(_run_program, programs[name], len(rounds[name]))
                rounds[name].append(future.result())
                logger.debug("%s: %s", name, rounds[name][-1])
            except Exception as error:  # One incompatible peer must not abort the comparison.
                errors[name] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
                logger.debug("%s failed", name, exc_info=True)
    return {name: errors.get(name) or _aggregate_rounds(rounds[name], warmup) for name in programs}


def select_measurements(results: Results) -> dict[str, Measurement]:
    """Return the results of the programs that did not fail."""
    return {name: result for name, result in results.items() if isinstance(result, Measurement)}


def measure_command(
    *arguments: str | Path, limit_resources: bool = False
) -> tuple[Measurement, str | None]:
    """Measure a whole Python process, including its imports, with an empty feature cache.

    Args:
        *arguments: The interpreter's arguments.
        limit_resources: Whether to apply the memory limit and timeout of :mod:`bench.launcher`.

    Returns:
        The measurement, and the last line of standard error if the process failed.
    """
    request = json.dumps({"arguments": [*map(str, arguments)], "limit_resources": limit_resources})
    with use_empty_cache():
        command = [sys.executable, "-m", "bench.launcher"]
        response = json.loads(subprocess.check_output(command, input=request, text=True))
    return Measurement(response["seconds"], memory=response["memory"]), response["error"]


def _run_program(program: Program, seed: int) -> Measurement:
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        measurement = program()
    torch.cuda.empty_cache()  # The other programs share this GPU.
    return replace(
        measurement,
        memory=measurement.memory or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        gpu_memory=torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0,
    )


def _aggregate_rounds(rounds: list[Measurement], warmup: bool) -> Measurement:
    durations = [measurement.seconds for measurement in rounds[warmup:]]
    seconds, startup_seconds = median(durations), rounds[0].startup_seconds
    if warmup:
        startup_seconds = (startup_seconds or 0) + max(rounds[0].seconds - seconds, 0)
    spread = (max(durations) - min(durations)) / seconds if len(durations) > 1 else None
    accuracies = [x.accuracy for x in rounds[warmup:] if x.accuracy is not None]
    return replace(
        rounds[-1],
        seconds=seconds,
        startup_seconds=startup_seconds,
        spread=spread,
        accuracy=mean(accuracies) if accuracies else None,
        accuracy_deviation=stdev(accuracies) if len(accuracies) > 1 else None,
    )
