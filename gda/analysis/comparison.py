"""The paired comparison of two models on the same labelled samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gda.analysis.metrics import NORMAL_QUANTILE_95
from gda.analysis.sampling import validate_vector


@dataclass(frozen=True)
class Comparison:
    """The counts of samples that two models predict correctly.

    Attributes:
        sample_count: The number of samples.
        both_count: Those that both models predict correctly.
        first_only_count: Those that only the first does.
        second_only_count: Those that only the second does.
    """

    sample_count: int
    both_count: int
    first_only_count: int
    second_only_count: int

    @property
    def accuracies(self) -> tuple[float, float]:
        """The accuracy of the first model and of the second."""
        first = (self.both_count + self.first_only_count) / self.sample_count
        return first, first + self.difference

    @property
    def difference(self) -> float:
        """The second model's accuracy minus the first's."""
        return (self.second_only_count - self.first_only_count) / self.sample_count

    def compute_interval(self) -> tuple[float, float]:
        """Compute the 95% adjusted Wald interval of ``difference``, for paired proportions.

        It is ``q - p ± z·sqrt((p + q - (q - p)²) / (n + 2))``, where ``p`` and ``q`` are
        ``(first_only_count + 1) / (n + 2)`` and ``(second_only_count + 1) / (n + 2)``.

        Returns:
            The lower and upper bound, in ``[-1, 1]``.
        """
        size = self.sample_count + 2
        p, q = (self.first_only_count + 1) / size, (self.second_only_count + 1) / size
        margin = NORMAL_QUANTILE_95 * ((p + q - (q - p) ** 2) / size) ** 0.5
        return max(q - p - margin, -1.0), min(q - p + margin, 1.0)


def compare_predictions(first_correct: Any, second_correct: Any) -> Comparison:
    """Compare two models sample by sample, which is more sensitive than two separate intervals.

    Args:
        first_correct: ``[n]`` whether the first model predicts each sample correctly.
        second_correct: ``[n]`` the same for the second model.

    Returns:
        The comparison.

    Example:
        >>> compare_predictions([True, False, False, True], [True, True, False, True]).difference
        0.25
    """
    first = np.asarray(first_correct, dtype=bool)
    second = validate_vector(second_correct, len(first), "second_correct").astype(bool)
    masks = first & second, first & ~second, ~first & second
    return Comparison(len(first), *(int(mask.sum()) for mask in masks))
