"""One adaptation run: open its directory, fit, and write the results."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gda.analysis import score
from gda.data import Task, UnreadableImagesError, write_csv
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.estimator.rejection import require_no_unknown_class
from gda.estimator.storage import CONFIG_FILE, WEIGHTS_FILE, get_environment, get_result_parameters
from gda.files import write_json
from gda.methods import SourceOnly
from gda.report import write_report
from gda.runs.directory import Identity, RunDirectory
from gda.runs.predictions import UNSCORED_MESSAGE, create_predictions, format_rejection
from gda.runs.tasks import drop_unreadable_images, fit_task, hash_task, score_task
from gda.training import Reporter, choose_device, processes
from gda.training.checkpoint import require_same_run

PREDICTIONS_FILE, METRICS_FILE = "predictions.csv", "metrics.json"
SKIPPED_FILE, TO_LABEL_FILE = "skipped.csv", "to_label.csv"
MODEL_FILES, REPORT_FILES = (CONFIG_FILE, WEIGHTS_FILE), ("report.html", TO_LABEL_FILE)
RUN_FILES = (*MODEL_FILES, *REPORT_FILES, PREDICTIONS_FILE, METRICS_FILE, SKIPPED_FILE)


@dataclass
class Run:
    """A run in progress, as :func:`open_run` yields it.

    Attributes:
        model: The estimator to fit. It saves checkpoints in the run directory.
        task: The task, without the skipped images.
        directory: The locked run directory.
        identity: The settings and data hashes that a resumed run must match.
        skipped: The decoding error of each skipped image.
        metrics: The content of ``metrics.json``, empty until the run is finished.
    """

    model: DomainAdapter
    task: Task
    directory: RunDirectory
    identity: Identity
    skipped: dict[Path, str]
    metrics: dict[str, Any]

    @property
    def is_finished(self) -> bool:
        """Whether the directory holds this run's results, so that no fit is needed."""
        return bool(self.metrics)

    def write_results(self) -> None:
        """Fit the source-only baseline of the fitted ``model``, and write all result files."""
        model, task, baseline = self.model, self.task, self._fit_baseline()
        domain = task.test or task.target
        predictions = create_predictions(model, domain, is_fitted_target=task.test is None)

        metrics: dict[str, Any] = {"samples": len(domain)}
        for key in ("rollback_reason", "collapse_reason"):
            if reason := getattr(model.plan_, key):
                metrics[key] = reason
        if (rejected := predictions.rejected) is not None:
            metrics["rejected"] = int(rejected.sum())
        if unknown_classes := sorted(set(domain.classes) - set(model.classes_)):
            metrics["classes_not_in_source"] = unknown_classes
        adapted = score(domain.labels, predictions.labels, model.classes_)
        for prefix, result in {"": adapted, "source_only_": score_task(baseline, task)}.items():
            if result is not None:
                metrics[f"{prefix}accuracy"] = result.accuracy
                metrics[f"{prefix}mean_class_accuracy"] = result.mean_class_accuracy
        if adapted and adapted.left_out and model.reject:
            metrics |= {"unknown_recall": adapted.unknown_recall, "h_score": adapted.h_score}

        if processes.is_main():
            budget = self.identity["budget"]
            with processes.run_locally(), self.directory.publish_files(self.identity) as staging:
                metrics |= write_report(
                    staging, task, model, baseline, rejected=rejected, budget=budget
                )
                predictions.write(staging / PREDICTIONS_FILE)
                write_json(staging / METRICS_FILE, metrics)
                model.save(staging)
                if self.skipped:
                    write_csv(staging / SKIPPED_FILE, ("path", "reason"), self.skipped.items())
            self.directory.delete_checkpoints()
        self.metrics = metrics

    def _fit_baseline(self) -> DomainAdapter:
        if type(self.model.network_.method) is SourceOnly:
            return self.model
        baseline = self.model.source_only()
        if self.model.plan_.finetune:  # on frozen features it takes seconds
            checkpoint = self.directory.checkpoint_directory / "baseline.safetensors"
            baseline.set_params(checkpoint=checkpoint)
        else:
            baseline.set_params(verbose=False)
        return fit_task(baseline, self.task)


@contextmanager
def open_run(
    model: DomainAdapter,
    task: Task,
    out: str | Path,
    *,
    resume: bool = False,
    overwrite: bool = False,
    skip_unreadable: bool = False,
    reject: bool = False,
    budget: int | None = None,
) -> Iterator[Run]:
    """Lock and validate a run directory, for a script that calls ``fit`` itself.

    Inside the block, unless ``run.is_finished``, fit ``model`` to ``run.task`` and call
    ``run.write_results()``. :func:`adapt` does exactly that.

    Args:
        model: The estimator. Inside the block it saves checkpoints in ``out``.
        task: From :func:`gda.data.load_task` or :func:`read_task`.
        out: The run directory.
        resume: Resume the run in ``out``, whose data and settings must be the same.
        overwrite: Replace the run in ``out``. With ``resume``, only if it is finished.
        skip_unreadable: Skip images that cannot be decoded, and list them in ``skipped.csv``.
        reject: Set the estimator's ``reject``, which labels the samples of no class ``unknown``.
        budget: The number of samples in ``to_label.csv``. Default: two per detected class.

    Yields:
        The :class:`Run`.
    """
    directory, reporter = RunDirectory(Path(out), "run", RUN_FILES), Reporter(model.verbose)
    choose_device(model.device)  # also initialises the process group
    if model.set_params(reject=model.reject or reject).reject:
        require_no_unknown_class(task.source.classes)
    is_main, original_checkpoint = processes.is_main(), model.checkpoint
    with directory.acquire_lock() if is_main else nullcontext():
        saved = _prepare_directory(directory, resume, overwrite, reporter) if is_main else None
        saved_identity, metrics = processes.broadcast_from_main(saved) or (None, {})
        for note in task.notes:
            reporter.print_message(note)
        task, skipped = drop_unreadable_images(task, reporter) if skip_unreadable else (task, {})
        try:
            identity = get_result_parameters(model.get_params(deep=False))
            identity |= get_environment(model.weights) | hash_task(task) | {"budget": budget}
            if saved_identity is not None:
                require_same_run(saved_identity, identity)
                reporter.print_message(f"The run in {out} is finished already.")
            model.set_params(checkpoint=directory.checkpoint_directory / "model.safetensors")
            yield Run(model, task, directory, identity, skipped, metrics)
        except UnreadableImagesError as error:  # lists the files of one domain only
            _, decoding_errors = drop_unreadable_images(task, Reporter())
            raise UnreadableImagesError(decoding_errors | error.files) from error
        finally:
            model.set_params(checkpoint=original_checkpoint)


def _prepare_directory(
    directory: RunDirectory, resume: bool, overwrite: bool, reporter: Reporter
) -> tuple[Identity, dict[str, Any]] | None:
    """Apply ``resume`` and ``overwrite``. Return a resumed finished run's identity and metrics."""
    identity, is_unfinished = directory.read_identity(), directory.has_checkpoints()
    if not (resume or overwrite) and (is_unfinished or identity is not None):
        state = "an unfinished" if is_unfinished else "a finished"
        raise InputError(f"{directory.path} holds {state} run: pass --resume or --overwrite.")
    if overwrite or is_unfinished or identity is None:
        directory.require_replaceable_files()
        if not resume:
            directory.delete_checkpoints()
        return None

    changes = directory.find_changed_files()
    if changes.get(to_label_path := directory.path / TO_LABEL_FILE) == "modified":
        # Users are expected to fill in this file.
        reporter.print_message(f"{to_label_path} is {changes.pop(to_label_path)}.")
    if causes := ", ".join(f"{file} is {state}" for file, state in changes.items()):
        raise InputError(
            f"Cannot resume, because {causes}: restore the original, or move any changed file and "
            "pass --overwrite."
        )
    return identity, json.loads((directory.path / METRICS_FILE).read_bytes())


def adapt(model: DomainAdapter, task: Task, out: str | Path, **flags: Any) -> dict[str, Any]:
    """Fit ``model`` and its source-only baseline, and write the run directory ``out``.

    Args:
        model: The estimator. It is fitted in place, unless a finished run is resumed.
        task: From :func:`gda.data.load_task` or :func:`read_task`.
        out: The run directory.
        flags: ``resume``, ``overwrite``, ``skip_unreadable``, ``reject`` and ``budget``, as in
            :func:`open_run`.

    Returns:
        The content of ``metrics.json``.
    """
    with open_run(model, task, out, **flags) as run:
        if not run.is_finished:
            fit_task(model, run.task)
            run.write_results()
    return run.metrics


def print_summary(metrics: dict[str, Any], out: str | Path) -> None:
    """Print the source-only and adapted accuracies, from the main process only.

    Args:
        metrics: The content of ``metrics.json``. Without measured accuracies, estimates are used.
        out: The run directory.
    """
    if not processes.is_main():
        return
    rows = [
        ("Accuracy", "source_only_accuracy", "accuracy"),
        ("Mean per-class accuracy", "source_only_mean_class_accuracy", "mean_class_accuracy"),
    ]
    if "accuracy" not in metrics:
        rows = [("Estimated accuracy", "estimated_source_only_accuracy", "estimated_accuracy")]
    for title, baseline_key, key in rows:
        print(f"{title}: {metrics[baseline_key]:.1%} source only, {metrics[key]:.1%} adapted")
    if rollback_reason := metrics.get("rollback_reason"):
        print(f"The backbone is frozen: fine-tuning was discarded because {rollback_reason}.")
    if collapse_reason := metrics.get("collapse_reason"):
        print(f"Adversarial training was discarded because {collapse_reason}.")
    if "rejected" in metrics:
        print(f"Labelled unknown: {metrics['rejected']:,} of {metrics['samples']:,}")
    if "h_score" in metrics:
        print(format_rejection(metrics["unknown_recall"], metrics["h_score"]))
    elif unscored_classes := metrics.get("classes_not_in_source"):
        print(UNSCORED_MESSAGE + ", ".join(unscored_classes))
    print(f"Predictions, model and report.html are in {out}")
