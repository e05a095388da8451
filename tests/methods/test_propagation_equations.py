"""The parts of the default method, against values that are derived independently."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import cosine, mahalanobis

from gda.graph.clusters import find_centroids
from gda.methods.propagation.confidence import estimate_accuracy, fit_temperature
from gda.methods.propagation.means import ClassMeans, compute_whitening
from gda.methods.propagation.neighbors import connect_neighbors
from gda.methods.propagation.rounds import balance_classes, estimate_bias, estimate_means
from gda.methods.propagation.source import SourceModel


def test_whitening_gives_mahalanobis_distances_under_the_shrunk_covariance():
    covariance, step = np.array([[3.0, 1.0], [1.0, 1.0]]), np.array([1.0, -2.0])
    expected = mahalanobis(step, [0, 0], np.linalg.inv(covariance + np.eye(2)))
    whitening = compute_whitening(torch.tensor(covariance)).numpy()
    assert np.linalg.norm(step @ whitening) == pytest.approx(expected)


def test_cosine_leaves_a_sample_out_of_its_own_mean():
    points = torch.tensor([[5.0, 1], [3, 0], [1, -1], [-3, 0]])
    classifier = ClassMeans(torch.tensor([[3.0, 0], [-3, 0]]), torch.eye(2))
    shares = torch.tensor([[1 / 3, 0]] * 3 + [[0, 0]])
    expected = [1 - cosine([5, 1, 2], [2, -0.5, 2]), 1 - cosine([5, 1, 2], [-3, 0, 2])]
    assert classifier(points, shares)[0].tolist() == pytest.approx(expected)


def test_absent_class_gets_the_shared_shift_alone():
    # Ten samples weigh 1/2 and lie 30 away: the shift is 10, and half of the other 20 is theirs.
    prior, centroids = torch.tensor([[0.0], [100]]), torch.tensor([[30.0], [0]])
    means, shift = estimate_means(prior, centroids, torch.tensor([10.0, 0]))
    assert shift.tolist() == pytest.approx([10])
    assert means.flatten().tolist() == pytest.approx([20, 110])


@pytest.mark.parametrize(
    ("counts", "resemblance", "favored"),
    [((30, 25, 25, 20), 0.7, 3), ((90, 5, 3, 2), 0.7, 0), ((50, 30, 15, 5), 0.1, 3)],
)
def test_counts_are_evened_as_far_as_the_shift_explains_them(counts, resemblance, favored):
    bias = estimate_bias(torch.tensor(counts).float(), torch.tensor(resemblance))
    assert bias.argmax() == favored


def test_balancing_splits_at_the_median():
    bias = balance_classes(torch.stack([torch.linspace(0, 4, 101), torch.zeros(101)], dim=1))
    assert float(bias[1] - bias[0]) == pytest.approx(2, abs=0.05)


def test_each_source_domain_has_its_own_shift():
    # Class 1 is mostly from the domain that is shifted by 10, which pooling takes for the class.
    labels = torch.arange(2).repeat_interleave(200)
    domains = (torch.arange(400) % 200 < 40 + 120 * labels).long()
    points, source = (labels + 10.0 * domains)[:, None], SourceModel(2)
    source.fit(points, labels, None, whiten=True)
    assert float(source.classifier.means.diff(dim=0)) == pytest.approx(7)
    source.fit(points, labels, domains, whiten=True)
    assert float(source.classifier.means.diff(dim=0)) == pytest.approx(1, abs=0.1)


def test_outlier_has_only_its_self_loop():
    points = torch.randn(40, 3, generator=torch.Generator().manual_seed(0)) / 10
    points[0] = 20
    senders, receivers = connect_neighbors(points).edge_index
    assert senders[receivers == 0].tolist() == [0]
    assert set(zip(senders.tolist(), receivers.tolist(), strict=True)) == set(
        zip(receivers.tolist(), senders.tolist(), strict=True)
    )


def test_temperature_makes_the_confidence_the_accuracy():
    temperature = fit_temperature(torch.tensor([[4.0, 0]]), accuracy=0.75)
    assert temperature == pytest.approx(4 / math.log(3), rel=0.02)


def test_centroids_average_distinct_points():
    angles = torch.tensor([0.0, 0.2, 3.0, 3.0, 3.0])
    points = torch.stack([angles.cos(), angles.sin()], dim=1)
    centroids = find_centroids(points, 2)
    assert len(centroids) == 1
    assert (centroids @ points.T).max() < 0.999
    assert not len(find_centroids(points[2:], 2))


def test_estimated_accuracy_is_confidence_times_agreement():
    # The confidence is 3/4, and 9/10 when sharpened.
    logits, bias = math.log(3) * F.one_hot(torch.tensor([0, 0, 0, 1])), torch.zeros(2)
    assert estimate_accuracy(logits, logits, bias) == pytest.approx(0.75)
    assert estimate_accuracy(logits, logits[[0, 0, 3, 0]], bias) == pytest.approx(0.9 / 2)
    # With this prior, the source's means get the third sample right.
    bias = torch.tensor([9, 0])
    assert estimate_accuracy(logits, logits[[0, 0, 3, 0]], bias) == pytest.approx(0.9 * 5 / 8)
