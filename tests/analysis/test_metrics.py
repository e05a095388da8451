import numpy as np
import pytest
from scipy.stats import binomtest

from gda.analysis import score
from gda.analysis.metrics import compute_calibration_error


def test_only_labels_of_known_classes_are_scored():
    result = score(["a", "a", "a", "b", None, "z"], ["a", "a", "b", "a", "a", "a"], ["a", "b", "c"])
    assert result.accuracy == 1 / 2
    assert result.mean_class_accuracy == pytest.approx(1 / 3)
    assert result.left_out == ["z"]
    assert score([None, "z"], ["a", "a"], ["a"]) is None


@pytest.mark.parametrize("correct_count", [0, 13, 20])
def test_accuracy_interval_matches_scipy_wilson_interval(correct_count):
    result = score([1] * 20, [1] * correct_count + [0] * (20 - correct_count), [0, 1])
    expected = binomtest(correct_count, 20).proportion_ci(method="wilson")
    assert result.accuracy_interval() == pytest.approx(tuple(expected), abs=1e-6)


def test_calibration_error_weights_each_bin_by_its_sample_count():
    confidences, is_correct = np.array([0.5, 0.5, 0.5, 1.0]), np.array([True, True, True, False])
    assert compute_calibration_error(confidences, is_correct) == 3 / 4 * 0.5 + 1 / 4 * 1.0
