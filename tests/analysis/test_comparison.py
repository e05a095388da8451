import numpy as np
import pytest
from samples import sample_blobs

from gda.analysis import Comparison, compare_predictions, group_rejected, score


def test_paired_counts_and_interval():
    comparison = compare_predictions(
        np.repeat([1, 1, 0, 0], [70, 4, 14, 10]), np.repeat([1, 0, 1, 0], [70, 4, 14, 10])
    )
    assert comparison == Comparison(98, 70, 4, 14)
    assert comparison.accuracies == pytest.approx((74 / 98, 84 / 98))
    # p = 0.05 and q = 0.15, so the margin is 1.96 · sqrt(0.19 / 100).
    assert comparison.compute_interval() == pytest.approx((0.01457, 0.18543), abs=1e-5)


@pytest.mark.parametrize("sample_count", [15, 200])
@pytest.mark.parametrize(("first_only", "second_only"), [(0.02, 0.02), (0.03, 0.15), (0.3, 0.1)])
def test_paired_interval_covers_the_true_difference(sample_count, first_only, second_only):
    probabilities = [1 - first_only - second_only, first_only, second_only]
    draws = np.random.default_rng(0).multinomial(sample_count, probabilities, 2000)
    lower, upper = np.array([Comparison(sample_count, *row).compute_interval() for row in draws]).T
    difference = second_only - first_only
    assert np.mean((lower <= difference) & (difference <= upper)) > 0.93


def test_h_score_is_the_harmonic_mean():
    result = score([*"aabxxyy", None], [*"abb???a", "?"], ["a", "b"])
    assert (result.mean_class_accuracy, result.unknown_recall) == (0.75, 0.75)
    assert score([*"abxx"], [*"ab?a"], ["a", "b"]).h_score == pytest.approx(2 / 3)


@pytest.mark.parametrize("new_class_count", [1, 3])
def test_each_new_class_is_one_group(new_class_count):
    class_count = 4 + new_class_count
    X, y = sample_blobs(20 * class_count, classes=class_count, dims=32)
    groups = group_rejected(X, np.minimum(y, 4), y >= 4)
    assert not groups[y < 4].any()
    assert sorted({tuple(set(groups[y == label])) for label in range(4, class_count)}) == [
        (number + 1,) for number in range(new_class_count)
    ]


def test_scattered_outliers_form_no_group():
    X, y = sample_blobs(60, dims=32)
    X[:8] = 4 * np.random.default_rng(0).normal(size=(8, 32))
    assert not group_rejected(X, y, np.arange(60) < 8).any()
