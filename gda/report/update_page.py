"""Rendering the report of an update, which has no source to estimate accuracy from."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from gda.analysis.assessment import SELECTED_SAMPLES_PER_CLASS
from gda.data import Task
from gda.estimator import DomainAdapter
from gda.estimator.rejection import UNKNOWN_INDEX, decode_labels, encode_predictions
from gda.report.page import write_page
from gda.report.sections import Evaluation, Reliability, evaluate_labels, predict_labels

# In units of the distance from a sample to its class mean.
SMALL_MOVEMENT, LARGE_MOVEMENT = 0.25, 1.0


def write_update_report(
    output_directory: Path,
    task: Task,
    model: DomainAdapter,
    previous: DomainAdapter,
    *,
    budget: int | None = None,
) -> dict[str, Any]:
    """Write ``report.html`` and ``to_label.csv`` for an updated model.

    Args:
        output_directory: The directory to write to. It is created if missing.
        task: The new batch as ``target``, whose labels add measured scores. ``source`` is not read.
        model: The estimator after ``fit_target`` on that batch.
        previous: The estimator before it.
        budget: The number of samples in ``to_label.csv``. Default: two per predicted class.

    Returns:
        The JSON-serialisable ``movement``, ``changed_share``, ``new_classes`` and
        ``target_classes``. With target labels, also the accuracies before and after the update.
    """
    indices = encode_predictions(model.transduction_, model.classes_)
    rejected = indices == UNKNOWN_INDEX if model.reject else None
    labels = predict_labels(model, model.label_distributions_, rejected)
    unrejected = predict_labels(model, model.label_distributions_)
    samples = task.target.drop_labels()
    scored = before = predict_labels(previous, previous.predict_proba(samples))
    if previous.reject and task.target.classes:  # both accuracies count a rejection as an error
        scored = _convert_to_text(previous.predict(samples), previous)
    evaluation = evaluate_labels(model.classes_, task.target.labels, scored, labels, labels)
    movement = getattr(model.network_.method, "movement", None)
    classes = model.classes_.astype(str)
    metrics: dict[str, Any] = {
        "movement": None if movement is None else float(movement),
        "changed_share": float(np.mean(before != unrejected)),
        "new_classes": np.setdiff1d(classes, previous.classes_.astype(str)).tolist(),
        "target_classes": classes[np.unique(indices[indices != UNKNOWN_INDEX])].tolist(),
    }
    if evaluation:
        for prefix, score in (("", evaluation.adapted), ("previous_", evaluation.unadapted)):
            metrics[f"{prefix}accuracy"] = score.accuracy
            metrics[f"{prefix}mean_class_accuracy"] = score.mean_class_accuracy
    if budget is None:
        budget = SELECTED_SAMPLES_PER_CLASS * max(len(metrics["target_classes"]), 1)
    last_labels = _convert_to_text(previous.transduction_, previous)
    variables = metrics | {
        "reliability": _summarize_update(metrics["movement"], metrics["changed_share"], evaluation),
        "frequencies": _compare_frequencies(last_labels, labels),
        "evaluation": evaluation,
        "rejected_count": None if rejected is None else int(rejected.sum()),
    }
    selected = model.select_samples(budget)
    write_page(output_directory, "update.html.jinja", variables, task, model, rejected, selected)
    return metrics


def _convert_to_text(labels: np.ndarray, model: DomainAdapter) -> np.ndarray:
    """Return ``labels`` of ``model`` as text, in which a rejected sample is ``unknown``."""
    return decode_labels(encode_predictions(labels, model.classes_), model.classes_.astype(str))


def _compare_frequencies(
    before: np.ndarray, after: np.ndarray
) -> list[tuple[str, float | None, float]]:
    """Return each label with its frequency in both batches, largest change first."""
    old, new = Counter(before.tolist()), Counter(after.tolist())
    rows = [
        (name, old[name] / len(before) if old else None, new[name] / len(after))
        for name in sorted(old | new)
    ]
    return sorted(rows, key=lambda row: -abs(row[2] - (row[1] or 0)))


def _summarize_update(
    movement: float | None, changed_share: float, evaluation: Evaluation | None
) -> Reliability:
    effect = f"The update changed {changed_share:.1%} of this batch's labels."
    advice = (
        f"Accuracy on labelled samples is {evaluation.adapted.accuracy:.0%}." if evaluation else ""
    )
    if movement is None:
        return Reliability("fair", "The model is updated", advice, effect)
    if movement < SMALL_MOVEMENT:
        return Reliability("good", "This batch is close to the last", advice, effect)
    if movement < LARGE_MOVEMENT:
        return Reliability("fair", "This batch has moved since the last", advice, effect)
    advice += " Label the suggested samples and update again before you rely on it."
    return Reliability("poor", "This batch has moved far since the last", advice, effect)
