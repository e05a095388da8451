"""Running a grid of methods, settings, tasks and seeds, with each result cached on disk."""

import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import xxhash
from torch import nn

from gda.benchmarks.recipe import Recipe, Settings
from gda.benchmarks.tables import TABLE_FILENAMES, Result, Table
from gda.data import Task
from gda.errors import InputError
from gda.estimator.adapter import create_adapter
from gda.estimator.config import resolve_method, validate_options
from gda.estimator.storage import RUNTIME_PARAMETERS, get_environment, hash_code
from gda.files import write_json
from gda.runs import fit_task, score_task
from gda.runs.directory import RunDirectory
from gda.runs.tasks import hash_task
from gda.training import Reporter, processes
from gda.version import __version__


@dataclass(frozen=True)
class Run:
    """One cell of the grid: a method or variant, its task and seed, and its resolved settings."""

    method: str
    source: str
    target: str
    seed: int
    settings: Settings

    def compute_cache_key(self, data_hashes: Mapping[str, str | None]) -> str:
        """Return a hash of the seed, settings, code, environment and ``data_hashes``."""
        settings = {k: v for k, v in self.settings.items() if k not in RUNTIME_PARAMETERS}
        method_class = resolve_method(settings["method"], settings["finetune"])
        code = [__version__, hash_code(method_class)]
        identity = [
            self.seed,
            settings,
            code,
            get_environment(settings.get("weights")),
            data_hashes,
        ]
        text = json.dumps(identity, sort_keys=True, default=_describe_value)
        return xxhash.xxh3_64_hexdigest(text.encode())


@dataclass(frozen=True)
class Benchmark:
    """A grid of runs from one recipe.

    Attributes:
        recipe: The data set, tasks and settings.
        methods: Names of methods, or of the recipe's variants.
        tasks: ``source:target`` pairs; by default all of the recipe's.
        seeds: The seeds of each task.
        partial: Whether to restrict the target to the data set's partial split.
        shots: Labelled target samples per class; by default the recipe's.
        shot_list: A list file of those samples, with ``{target}`` and ``{shots}`` substituted in
            its path. By default they are drawn with each run's seed.
        overrides: Settings for every run.
        sweeps: Values of each swept setting. Every combination is run.
        data: The data sets' directory.
    """

    recipe: Recipe
    methods: Sequence[str] = ("auto",)
    tasks: list[str] | None = None
    seeds: Sequence[int] = (0, 1, 2)
    partial: bool = False
    shots: int | None = None
    shot_list: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    sweeps: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    data: Path | None = None

    def run(self, output_directory: Path, verbose: bool = False) -> Table:
        """Execute the runs that have no cached result, and write the grid's tables.

        Args:
            output_directory: The directory of the tables, cached results and checkpoints.
            verbose: Whether to print each result.

        Returns:
            The results of the whole grid.
        """
        runs, reporter = list(self._generate_runs()), Reporter(verbose)
        directory = RunDirectory(output_directory, "table", TABLE_FILENAMES)
        is_main, load_cached_task = processes.is_main(), lru_cache(maxsize=1)(self._load_task)
        samples_depend_on_seed = self._shot_count and not self.shot_list
        with directory.acquire_lock() if is_main else nullcontext():
            if is_main:
                directory.require_replaceable_files()
            results = []
            for number, run in enumerate(runs, 1):
                task_seed = run.seed if samples_depend_on_seed else 0
                task, data_hashes = load_cached_task(run.source, run.target, task_seed)
                key = run.compute_cache_key(data_hashes)
                result_path = directory.metadata_directory / "results" / f"{key}.json"
                checkpoint_path = directory.checkpoint_directory / f"{key}.safetensors"
                if (record := processes.broadcast_from_main(_read_record(result_path))) is None:
                    record = _execute_run(run, task, checkpoint_path, verbose)
                    if is_main:
                        write_json(result_path, record)
                        checkpoint_path.unlink(missing_ok=True)
                results.append(Result(run.method, run.source, run.target, run.seed, **record))
                reporter.print_message(f"[{number}/{len(runs)}] {results[-1]}")
            # Published accuracies apply only to the recipe's own number of labelled samples.
            recipe = self.recipe
            if self._shot_count != recipe.shots or (self.shot_list and not recipe.shots):
                recipe = replace(recipe, published={})
            table = Table(recipe, self.partial, results, list(self.sweeps))
            if is_main:
                with directory.publish_files({"runs": len(runs)}) as staging_directory:
                    table.write_files(staging_directory)
        return table

    @property
    def _shot_count(self) -> int:
        return self.recipe.shots if self.shots is None else self.shots

    def _generate_runs(self) -> Iterator[Run]:
        if "random_state" in self.sweeps:
            raise InputError("random_state cannot be swept: use --seed and --seeds.")
        for method, values in product(dict.fromkeys(self.methods), product(*self.sweeps.values())):
            overrides = {**self.overrides, **dict(zip(self.sweeps, values, strict=True))}
            settings = self.recipe.resolve_settings(method, self.partial, overrides)
            # Validated here, so that an invalid option fails before the first run starts.
            model = create_adapter(settings)
            method_class = resolve_method(model.method, settings["finetune"])
            validate_options(method_class, model.options or {})
            for pair, seed in product(self.recipe.get_task_pairs(self.tasks), self.seeds):
                yield Run(method, *pair, seed, settings)

    def _load_task(self, source: str, target: str, seed: int) -> tuple[Task, dict[str, str | None]]:
        path = str(self.shot_list).replace("{target}", target)
        task = self.recipe.load_task(
            source,
            target,
            root=self.data,
            partial=self.partial,
            shots=self._shot_count,
            shot_list=self.shot_list and Path(path.replace("{shots}", str(self._shot_count))),
            seed=seed,
        )
        return task, hash_task(task, scoring_labels=True)


def _describe_value(value: object) -> str:
    """Return a setting that is not JSON as text. That of a module has the hash of its weights."""
    if isinstance(value, nn.Module):
        return f"{type(value).__name__} {hash_code(value)}"
    return str(value)


def _read_record(path: Path) -> dict[str, Any] | None:
    """Return a cached result, or ``None`` if it is missing or corrupt and must be recomputed."""
    try:
        record = json.loads(path.read_bytes())
        Result("", "", "", 0, **record)  # Raises TypeError unless the fields match.
    except (FileNotFoundError, ValueError, TypeError):
        return None
    return record


def _execute_run(run: Run, task: Task, checkpoint_path: Path, verbose: bool) -> dict[str, Any]:
    """Fit and score one run, and return the measured fields of its :class:`Result` as JSON."""
    model = create_adapter(run.settings | {"random_state": run.seed})
    model.set_params(verbose=verbose and sys.stderr.isatty())
    if run.settings["finetune"]:  # A run on frozen features takes seconds.
        model.set_params(checkpoint=checkpoint_path)
    start_time = time.perf_counter()
    if (score := score_task(fit_task(model, task), task)) is None:
        raise InputError(f"The target {run.target} has no labels to score.")
    notes = list(task.notes)
    if reason := model.plan_.rollback_reason:
        notes.append(
            f"{run.method} on {run.source}:{run.target} with seed {run.seed} was scored with the "
            f"frozen backbone, because in fine-tuning {reason}."
        )
    if reason := model.plan_.collapse_reason:
        notes.append(
            f"{run.method} on {run.source}:{run.target} with seed {run.seed} was scored without "
            f"adversarial training, because {reason}."
        )
    return {
        "settings": json.loads(json.dumps(run.settings, default=_describe_value)),
        "accuracy": score.accuracy,
        "mean_class_accuracy": score.mean_class_accuracy,
        "class_accuracies": score.class_accuracies,
        "seconds": time.perf_counter() - start_time,
        "notes": notes,
    }
