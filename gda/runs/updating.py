"""Update a run's model with a new batch, and write the results as another run."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from gda.data import ColumnRoles, Task, write_csv
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.files import write_json
from gda.report import write_update_report
from gda.runs.adaptation import (
    METRICS_FILE,
    PREDICTIONS_FILE,
    RUN_FILES,
    SKIPPED_FILE,
    TO_LABEL_FILE,
)
from gda.runs.directory import RunDirectory
from gda.runs.predictions import create_predictions, read_model_input
from gda.runs.tasks import add_labeled_target, drop_unreadable_images, hash_task
from gda.training import Reporter, processes


def read_batch(
    model: DomainAdapter,
    batch: Path,
    labeled: Path | None = None,
    columns: ColumnRoles | None = None,
) -> Task:
    """Read a new batch with a fitted model's classes and columns.

    Args:
        model: A fitted estimator.
        batch: Any input of :func:`gda.data.read_domain`. Its labels are used only for scoring.
        labeled: Labelled samples, or a filled-in ``to_label.csv`` of this batch.
        columns: Roles that replace those of the fit.

    Returns:
        A task whose source is empty.
    """
    target = read_model_input(model, batch, columns or ColumnRoles(), skip_unreadable=False)
    source_columns = replace(target.columns, label=model.schema_.columns.label)
    task = Task(replace(target.take([]), columns=source_columns, metadata=None), target)
    if labeled is None:
        return task
    if labeled.name == TO_LABEL_FILE and not isinstance(target.samples, list):
        # Row indices and ids are reused between batches, so they would label the wrong samples.
        identity = RunDirectory(labeled.parent, "run", RUN_FILES).read_identity()
        if identity and identity["the target"] != hash_task(task)["the target"]:
            raise InputError(
                f"{labeled} lists the rows of another batch than {batch}: update with that batch "
                "first. If they are the same rows, rename the file."
            )
    return add_labeled_target(task, labeled, model.classes_.astype(str).tolist())


def update(
    model: DomainAdapter,
    task: Task,
    out: str | Path,
    *,
    budget: int | None = None,
    overwrite: bool = False,
    skip_unreadable: bool = False,
) -> dict[str, Any]:
    """Adapt a fitted model to a new batch, and write the run directory ``out``.

    Args:
        model: A fitted or loaded estimator, which is updated in place.
        task: From :func:`read_batch`.
        out: The new run directory.
        budget: The number of samples in ``to_label.csv``. Default: two per predicted class.
        overwrite: Replace the run in ``out``.
        skip_unreadable: Skip images that cannot be decoded, and list them in ``skipped.csv``.

    Returns:
        The content of ``metrics.json``.
    """
    directory, is_main = RunDirectory(Path(out), "run", RUN_FILES), processes.is_main()
    with directory.acquire_lock() if is_main else nullcontext():
        if is_main:
            if not overwrite and (directory.read_identity() or directory.has_checkpoints()):
                raise InputError(f"{out} holds a run: pass --overwrite, or choose another --out.")
            directory.require_replaceable_files()
        skipped: dict[Path, str] = {}
        if skip_unreadable:
            task, skipped = drop_unreadable_images(task, Reporter(model.verbose))
        previous, target = copy.copy(model), task.target.drop_labels()
        model.fit_target(target, X_labeled=task.shots)
        predictions = create_predictions(model, target, is_fitted_target=True)
        metrics: dict[str, Any] = {"samples": len(target), "answered": int(model.answered_.sum())}
        if predictions.rejected is not None:
            metrics["rejected"] = int(predictions.rejected.sum())
        if not is_main:
            return metrics

        # The answers of earlier rounds are not scored either.
        pairs = zip(task.target.labels, model.answered_, strict=True)
        labels = [None if is_answered else label for label, is_answered in pairs]
        task = replace(task, target=replace(target, labels=labels))
        with processes.run_locally(), directory.publish_files(hash_task(task)) as staging:
            metrics |= write_update_report(staging, task, model, previous, budget=budget)
            predictions.write(staging / PREDICTIONS_FILE)
            write_json(staging / METRICS_FILE, metrics)
            model.save(staging)
            if skipped:
                write_csv(staging / SKIPPED_FILE, ("path", "reason"), skipped.items())
        directory.delete_checkpoints()
    return metrics


def format_update(metrics: dict[str, Any]) -> str:
    """Format the result of :func:`update` for the terminal.

    Args:
        metrics: The content of ``metrics.json``.

    Returns:
        The movement, the changed labels, and any accuracy, new classes and rejected samples.
    """
    lines = [f"Labels changed by the update: {metrics['changed_share']:.1%}"]
    if metrics["movement"] is not None:
        lines.insert(0, f"Movement since the last batch: {metrics['movement']:.2f} class radii")
    if "accuracy" in metrics:
        before, after = metrics["previous_accuracy"], metrics["accuracy"]
        lines.append(f"Accuracy: {before:.1%} before, {after:.1%} updated")
    if metrics["answered"]:
        lines.append(f"Samples with an answer: {metrics['answered']:,}")
    if metrics["new_classes"]:
        lines.append(f"New classes: {', '.join(metrics['new_classes'])}")
    if "rejected" in metrics:
        lines.append(f"Labelled unknown: {metrics['rejected']:,} of {metrics['samples']:,}")
    return "\n".join(lines)
