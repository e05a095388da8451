import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch.nn.functional import one_hot

from gda.data import Batch
from gda.nn import Novelty


def make_blobs(centers, class_size, seed=0):
    labels = torch.arange(len(centers)).repeat_interleave(class_size)
    noise = torch.randn(len(labels), centers.size(1), generator=torch.Generator().manual_seed(seed))
    return centers[labels] + noise, labels


def fit_novelty(source, labels, target):
    classes = int(labels.max()) + 1
    predictions = labels[torch.cdist(target, source).argmin(dim=1)]
    novelty = Novelty(source.size(1), classes)
    novelty.fit(Batch(source, labels, target), one_hot(predictions, classes).float())
    return novelty


CENTERS = 1.5 * torch.randn(8, 64, generator=torch.Generator().manual_seed(1))


def test_withheld_classes_score_high_and_are_rejected_despite_a_shift():
    target, target_labels = make_blobs(CENTERS + 0.7, 30, seed=2)
    novelty = fit_novelty(*make_blobs(CENTERS[:6], 30), target)
    scores = novelty(target)
    assert roc_auc_score(target_labels >= 6, scores) > 0.99
    assert (scores[target_labels >= 6] > novelty.threshold).float().mean() > 0.8
    assert (scores[target_labels < 6] <= novelty.threshold).all()


@pytest.mark.parametrize("classes", [0, 1, 3, 6])
def test_nothing_known_is_rejected_whichever_classes_the_target_holds(classes):
    target = make_blobs(CENTERS[:classes], 30, seed=2)[0]
    novelty = fit_novelty(*make_blobs(CENTERS[:6], 30), target)
    assert (novelty(make_blobs(CENTERS[:6], 10, seed=3)[0]) <= novelty.threshold).all()


@pytest.mark.parametrize("classes", [0, 6])
def test_a_class_first_seen_after_fitting_scores_high(classes):
    novelty = fit_novelty(
        *make_blobs(CENTERS[:6], 30), make_blobs(CENTERS[:classes], 30, seed=2)[0]
    )
    new_samples, target_labels = make_blobs(CENTERS, 20, seed=3)
    scores = novelty(new_samples)
    assert roc_auc_score(target_labels >= 6, scores) > 0.99


@pytest.mark.parametrize("dimensions", [1, 2])
def test_in_few_dimensions_the_middle_class_is_known_and_far_points_are_not(dimensions):
    centers = torch.tensor([[-12.0], [0.0], [12.0]]).expand(3, dimensions)
    novelty = fit_novelty(*make_blobs(centers, 50), make_blobs(centers, 50, seed=1)[0])
    known = novelty(make_blobs(centers, 50, seed=2)[0])
    assert (known > novelty.threshold).float().mean() < 0.05
    assert (novelty(centers[[0, 2]] * 10) > novelty.threshold).all()


@given(st.integers(1, 5), st.integers(0, 12), st.sampled_from([0.0, 1e-8, 1.0, 1e12]))
def test_scores_are_in_range_and_independent_of_the_batch(dimensions, targets, scale):
    source, labels = make_blobs(CENTERS[:2, :dimensions], 3)
    target = make_blobs(CENTERS[:1, :dimensions], targets, seed=1)[0]
    novelty = fit_novelty(scale * source, labels, scale * target)
    scores = novelty(scale * source)
    assert ((scores >= 0) & (scores <= 1)).all()
    assert 0 < novelty.threshold <= 1
    row_scores = torch.cat([novelty(scale * row[None]) for row in source])
    torch.testing.assert_close(row_scores, scores, atol=1e-4, rtol=0)


def test_state_is_bounded_and_loads_into_a_new_module():
    source, labels = make_blobs(CENTERS[:2, :4], 1500)
    novelty, loaded = fit_novelty(source, labels, source + 0.1), Novelty(4, 2)
    assert len(novelty.anchors) < len(source)
    loaded.load_state_dict(novelty.state_dict())
    assert torch.equal(loaded(source[:9]), novelty(source[:9]))
