"""Compare two fitted models on the labelled samples at a path."""

import logging
from pathlib import Path

import numpy as np

from gda.analysis import Comparison, compare_predictions
from gda.data import ColumnRoles
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.estimator.rejection import UNKNOWN_INDEX, encode_predictions
from gda.runs.predictions import NO_LABELS_MESSAGE, read_model_input

logger = logging.getLogger(__name__)


def compare_models(
    first: DomainAdapter,
    second: DomainAdapter,
    labeled: Path,
    *,
    skip_unreadable: bool = False,
    columns: ColumnRoles | None = None,
) -> Comparison:
    """Score two models on the same labelled samples.

    A sample of a class that neither model has is correct if it is rejected. It is not scored unless
    one of the models has ``reject``. A sample whose label either model was given is not scored.

    Args:
        first: A fitted estimator.
        second: Another one, for the same type of samples.
        labeled: Any input of :func:`gda.data.read_domain` that has labels.
        skip_unreadable: Skip images that cannot be decoded.
        columns: A table's label, group or time column. Default: those of each fit.

    Returns:
        The paired counts.
    """
    outcomes = []
    for model in (first, second):
        domain = read_model_input(model, labeled, columns or ColumnRoles(), skip_unreadable)
        labels = encode_predictions(np.array(domain.labels, object), model.classes_.astype(str))
        predicted = encode_predictions(model.predict(domain), model.classes_)
        has_label = np.array([label is not None for label in domain.labels])
        is_answered = np.isin(range(len(domain)), model.find_answered_rows(domain))
        outcomes.append((labels != UNKNOWN_INDEX, labels == predicted, has_label, is_answered))
    has_class, is_equal, has_labels, answered = map(np.array, zip(*outcomes, strict=True))
    is_known = has_class.any(axis=0)
    is_scored = has_labels.all(axis=0) & (is_known | first.reject | second.reject)
    if not is_scored.any():
        raise InputError(NO_LABELS_MESSAGE.format(labeled))
    if count := (is_scored & answered.any(axis=0)).sum():
        logger.warning("Not scored, since a run was given their labels: %d samples.", count)
    if not (is_scored := is_scored & ~answered.any(axis=0)).any():
        raise InputError(f"A run was given every label in {labeled}: label other samples.")
    return compare_predictions(*(is_equal & (has_class == is_known))[:, is_scored])


def format_comparison(comparison: Comparison, first: str, second: str) -> str:
    """Format a comparison for the terminal.

    Args:
        comparison: From :func:`compare_models`.
        first: The first model's name.
        second: The second model's name.

    Returns:
        Both accuracies, their difference with its 95% interval, and which model is better.
    """
    lower, upper = comparison.compute_interval()
    conclusion = "These samples do not show that either run is more accurate."
    if lower > 0 or upper < 0:
        conclusion = f"{second if lower > 0 else first} is more accurate."
    first_accuracy, second_accuracy = comparison.accuracies
    lines = [
        f"Accuracy on {comparison.sample_count:,} samples: {first} {first_accuracy:.1%}, "
        f"{second} {second_accuracy:.1%}",
        f"Correct in one run only: {first} {comparison.first_only_count:,}, "
        f"{second} {comparison.second_only_count:,}",
        f"Difference: {100 * comparison.difference:+.1f} points (95% paired confidence interval "
        f"{100 * lower:+.1f} to {100 * upper:+.1f})",
    ]
    return "\n".join([*lines, conclusion])
