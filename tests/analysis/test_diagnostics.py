import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from gda.analysis import a_distance, domain_spectra, joint_error, neighbor_accuracy, tsne
from gda.analysis.sampling import sample_balanced_indices
from gda.errors import InputError


def make_noise(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


@pytest.mark.parametrize("shift", [0, 1, 2, 20])
def test_a_distance_of_two_gaussians_follows_their_bayes_error(shift):
    target = make_noise(3000, 5, seed=1) + shift * np.eye(5)[0]
    expected = 2 * (1 - 2 * norm.cdf(-shift / 2))
    assert a_distance(make_noise(1000, 5), target) == pytest.approx(expected, abs=0.12)


def test_a_distance_does_not_overfit_more_features_than_samples():
    assert a_distance(make_noise(60, 500), make_noise(60, 500, seed=1)) < 0.4


def test_mismatched_or_too_small_inputs_raise_input_error():
    with pytest.raises(InputError, match="3 features, but target has 2"):
        a_distance(make_noise(9, 3), make_noise(9, 2))
    with pytest.raises(InputError, match="at least 4 samples"):
        a_distance(make_noise(9, 3), make_noise(1, 3))
    with pytest.raises(InputError, match="target_labels"):
        joint_error(make_noise(2, 3), [0, 1], make_noise(3, 3), [0, 1])


def test_joint_error_is_zero_if_labels_agree_and_one_if_they_are_swapped():
    labels = np.arange(400) % 2
    X = make_noise(400, 3) + 10 * labels[:, None]
    assert joint_error(X, labels, X[:100] + 1, labels[:100]) == 0
    assert joint_error(X, labels, X[:100], 1 - labels[:100]) == pytest.approx(1)


def test_spectra_have_a_zero_for_each_separate_cluster():
    three_clusters, one_cluster = (
        make_noise(60, 4) + 100 * (np.arange(60) % 3)[:, None],
        make_noise(90, 4),
    )
    source, target = domain_spectra(three_clusters, one_cluster)
    assert len(source) == len(target) == 60
    assert ((source < 1e-5).sum(), (target < 1e-5).sum()) == (3, 1)


def test_neighbor_aggregation_corrects_an_isolated_error_but_not_a_mislabeled_cluster():
    features = np.repeat(np.eye(3), 6, axis=0) + 0.01 * make_noise(18, 3)
    predicted = np.array([1, 0, 0, 0, 0, 0] + [1] * 12)
    labels = np.repeat(["a", "b", "c"], 6)
    accuracy = neighbor_accuracy(features, np.eye(3)[predicted], labels, ["a", "b", "c"])
    assert accuracy == pytest.approx(2 / 3)


def test_tsne_samples_each_domain_and_separates_distant_domains():
    plane = tsne(make_noise(100, 8), make_noise(20, 8) + 50, max_samples=30)
    assert (len(plane.source_rows), len(plane.target_rows)) == (30, 20)
    centroid_distance = np.linalg.norm(plane.source.mean(axis=0) - plane.target.mean(axis=0))
    assert centroid_distance > 3 * plane.source.std(axis=0).max()


@pytest.mark.parametrize(("row_count", "scale"), [(1, 1), (6, 1), (6, 0)])
def test_tsne_of_tiny_or_constant_domains_stays_in_the_unit_square(row_count, scale):
    plane = tsne(scale * make_noise(row_count, 1), scale * make_noise(row_count, 1, seed=1))
    assert np.abs(np.concatenate([plane.source, plane.target]) - 0.5).max() <= 0.5 + 1e-6


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40), st.integers(1, 50))
def test_balanced_sampling_is_even_until_a_class_is_exhausted(labels, limit):
    indices = sample_balanced_indices(labels, limit)
    assert len(set(indices)) == min(limit, len(labels))
    sampled_counts, sizes = (
        np.bincount(np.array(labels)[indices], minlength=5),
        np.bincount(labels, minlength=5),
    )
    assert ((sampled_counts >= sampled_counts.max() - 1) | (sampled_counts == sizes)).all()
