"""Classification metrics and their confidence intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

NORMAL_QUANTILE_95 = 1.959964


@dataclass(frozen=True)
class Score:
    """Per-class counts of samples and correct predictions, and the accuracies they give.

    Attributes:
        classes: The ``c`` scored classes, sorted.
        correct: ``[c]`` correct predictions per class.
        totals: ``[c]`` samples per class.
        left_out: Labels that are not classes of the model. Their samples are not scored.
        unknown_recall: The fraction of those samples that are rejected; NaN if there are none.
    """

    classes: list[str]
    correct: np.ndarray
    totals: np.ndarray
    left_out: list[str]
    unknown_recall: float = math.nan

    @property
    def accuracy(self) -> float:
        """The fraction of scored samples that are predicted correctly."""
        return float(self.correct.sum() / self.totals.sum())

    @property
    def class_accuracies(self) -> dict[str, float]:
        """The recall of each class, by name."""
        return dict(zip(self.classes, (self.correct / self.totals).tolist(), strict=True))

    @property
    def mean_class_accuracy(self) -> float:
        """The unweighted mean of the per-class recalls."""
        return float((self.correct / self.totals).mean())

    @property
    def h_score(self) -> float:
        """The harmonic mean of ``mean_class_accuracy`` and ``unknown_recall``."""
        total = self.mean_class_accuracy + self.unknown_recall
        return 2 * self.mean_class_accuracy * self.unknown_recall / total if total else 0.0

    def accuracy_interval(self) -> tuple[float, float]:
        """Compute the 95% Wilson score interval of ``accuracy``.

        Returns:
            The lower and upper bound, in ``[0, 1]``.
        """
        return _compute_wilson_interval(self.accuracy, self.totals.sum())

    def mean_class_accuracy_interval(self) -> tuple[float, float]:
        """Compute the 95% Wilson score interval of ``mean_class_accuracy``.

        The effective sample size is ``c² / Σ (1 / totals)``.

        Returns:
            The lower and upper bound, in ``[0, 1]``.
        """
        effective_size = len(self.totals) ** 2 / (1 / self.totals).sum()
        return _compute_wilson_interval(self.mean_class_accuracy, effective_size)


def score(
    labels: Iterable[Any], predictions: Iterable[Any], classes: Iterable[Any]
) -> Score | None:
    """Score predictions against labels, comparing both as strings.

    Args:
        labels: ``[n]`` true labels. ``None`` marks an unlabelled sample.
        predictions: ``[n]`` predicted labels. One that is not in ``classes`` is a rejection.
        classes: The model's classes. Samples with any other label are not scored.

    Returns:
        The score, or ``None`` if no label is in ``classes``.
    """
    class_names = {str(name) for name in classes}
    pairs = [(str(y), str(p)) for y, p in zip(labels, predictions, strict=True) if y is not None]
    scored = [(label, label == predicted) for label, predicted in pairs if label in class_names]
    if not scored:
        return None
    scored_labels, is_correct = zip(*scored, strict=True)
    names, indices = np.unique(scored_labels, return_inverse=True)
    correct = np.bincount(indices, weights=is_correct).astype(int)
    left_out = sorted({label for label, _ in pairs} - class_names)
    is_rejected = [p not in class_names for label, p in pairs if label not in class_names]
    unknown_recall = sum(is_rejected) / len(is_rejected) if is_rejected else math.nan
    return Score(names.tolist(), correct, np.bincount(indices), left_out, unknown_recall)


def compute_calibration_error(
    confidences: np.ndarray, is_correct: np.ndarray, bin_count: int = 15
) -> float:
    """Compute the expected calibration error ``Σ_b (n_b / n) |confidence_b − accuracy_b|``.

    Args:
        confidences: ``[n]`` probability of each predicted class.
        is_correct: ``[n]`` whether each prediction is correct.
        bin_count: The number of equal-width confidence bins ``b``.

    Returns:
        The error, in ``[0, 1]``.
    """
    bins = np.minimum(confidences * bin_count, bin_count - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(is_correct))


def _compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    correction = NORMAL_QUANTILE_95**2 / sample_size
    margin = np.sqrt(correction * proportion * (1 - proportion) + correction**2 / 4)
    lower, upper = (proportion + correction / 2 + np.array([-margin, margin])) / (1 + correction)
    return max(float(lower), 0.0), min(float(upper), 1.0)
