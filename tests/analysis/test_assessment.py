import numpy as np
import pytest
from samples import sample_blobs
from scipy.stats import norm
from sklearn.datasets import load_digits

from gda import DomainAdapter
from gda.analysis import assess
from gda.errors import InputError

X, y = sample_blobs(240, classes=6)
X_TARGET, Y_TARGET = sample_blobs(360, classes=6, shift=0.5, seed=1)


@pytest.fixture(scope="module")
def baseline():
    return DomainAdapter("source_only", steps=40).fit(X, y)


def fit_and_assess(baseline, target, **labeled_target):
    model = DomainAdapter().fit(X, y, X_target=target, **labeled_target)
    return assess(model, baseline, X, y, X_target=target, **labeled_target)


@pytest.mark.slow
def test_estimates_match_accurate_model_and_label_swapped_baseline():
    swapped = DomainAdapter("source_only", steps=40).fit(X, np.array([1, 0, 2, 3, 4, 5])[y])
    assessment = fit_and_assess(swapped, X_TARGET)
    assert assessment.estimated_accuracy > 0.97
    assert assessment.estimated_source_only_accuracy == pytest.approx(4 / 6, abs=0.03)


@pytest.mark.slow
def test_overlapping_classes_are_estimated_near_their_bayes_accuracy():
    labels = np.arange(600) % 2
    source, target = np.random.default_rng(0).normal(size=(2, 600, 2)) + labels[:, None] * [1, 0]
    model = DomainAdapter().fit(source, labels, X_target=target)
    assessment = assess(model, model, source, labels, X_target=target)
    assert assessment.estimated_accuracy == pytest.approx(norm.cdf(0.5), abs=0.1)


def test_rare_classes_are_detected_and_absent_classes_are_not(baseline):
    sizes = {0: 60, 2: 20, 3: 6, 5: 2}
    indices = np.concatenate(
        [np.flatnonzero(label == Y_TARGET)[:size] for label, size in sizes.items()]
    )
    assessment = fit_and_assess(baseline, X_TARGET[indices])
    assert assessment.target_classes == ["0", "2", "3", "5"]
    assert len(set(assessment.to_label)) == 8


def test_a_class_with_a_labelled_sample_is_present(baseline):
    assessment = fit_and_assess(
        baseline, X_TARGET[Y_TARGET < 2], X_labeled=X_TARGET[[4]], y_labeled=[4]
    )
    assert assessment.target_classes == ["0", "1", "4"]


def test_different_target_or_unfitted_baseline_raises_input_error(baseline):
    model = DomainAdapter().fit(X, y, X_target=X_TARGET)
    with pytest.raises(InputError, match="not fitted to this target"):
        assess(model, baseline, X, y, X_target=X_TARGET[:9])
    with pytest.raises(InputError, match="baseline"):
        assess(model, model.source_only(), X, y, X_target=X_TARGET)


@pytest.mark.slow
def test_rejected_samples_count_towards_neither_classes_nor_estimates():
    # The baseline is wrong on classes 0 and 1 only, and exactly those samples are rejected.
    swapped = DomainAdapter("source_only", steps=40).fit(X, np.array([1, 0, 2, 3, 4, 5])[y])
    model = DomainAdapter().fit(X, y, X_target=X_TARGET)
    assessment = assess(model, swapped, X, y, X_target=X_TARGET, rejected=Y_TARGET < 2)
    assert assessment.target_classes == ["2", "3", "4", "5"]
    assert assessment.novel_share == pytest.approx(1 / 3)
    assert assessment.estimated_source_only_accuracy > 0.97


@pytest.mark.slow
def test_bit_depth_changes_neither_the_accuracy_nor_its_estimate():
    digits = load_digits()
    images, labels = digits.images[:300] / 16, digits.target[:300]

    def measure_accuracies(source, target):
        model = DomainAdapter(backbone="digits_cnn", finetune=False, image_size=16)
        model.fit(source[:150], labels[:150], target[150:])
        assessment = assess(model, model, source[:150], labels[:150], X_target=target[150:])
        return (model.transduction_ == labels[150:]).mean(), assessment.estimated_accuracy

    uint8 = (images * 255).round().astype(np.uint8)
    expected = measure_accuracies(uint8, uint8)
    assert expected[0] > 0.7
    source, target = (images * 4095).astype(np.uint16), (images * 3000 - 1000).astype(np.int16)
    assert measure_accuracies(source, target) == pytest.approx(expected, abs=0.02)
