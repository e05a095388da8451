"""Each loss is compared with a value derived independently from the paper's equation."""

import math

import numpy as np
import pytest
import torch

from gda.data import Batch
from gda.losses import (
    AdversarialLoss,
    CentroidSeparationLoss,
    NeighborLoss,
    batch_spectral_penalty,
    class_confusion_loss,
    classification_loss,
    entropy_weights,
    mixmatch_losses,
    pseudo_label_loss,
    sharpen,
)
from gda.losses.adversarial import JointMap
from gda.nn import MemoryBank

T = torch.tensor
ln = math.log


def make_logits(source, labels, target=((0.5, 0.5),), **fields):
    return Batch(T(source).log(), T(labels), T(target).log(), **fields)


def test_cross_entropy_is_spa_eq_1_and_gpda_eq_1():
    logits = make_logits([[0.8, 0.2], [0.4, 0.6]], [0, 1])
    assert classification_loss(logits).item() == pytest.approx(-(ln(0.8) + ln(0.6)) / 2)
    smoothed = -(0.95 * ln(0.8) + 0.05 * ln(0.2) + 0.05 * ln(0.4) + 0.95 * ln(0.6)) / 2
    assert classification_loss(logits, 0.1).item() == pytest.approx(smoothed)


def test_weighted_cross_entropy_is_gpda_eq_2():
    loss = classification_loss(make_logits([[0.8, 0.2], [0.4, 0.6]], [0, 1]), 0, T([1.0, 0.25]))
    assert loss.item() == pytest.approx(-(ln(0.8) + 0.25 * ln(0.6)) / 2)


def test_labelled_target_samples_join_the_cross_entropy():
    logits = make_logits([[0.8, 0.2]], [0], shots=T([[0.9, 0.1]]).log(), shot_labels=T([1]))
    assert classification_loss(logits).item() == pytest.approx(-(ln(0.8) + ln(0.1)) / 2)


def make_adversarial_loss(**options):
    """Return a loss whose discriminator is the identity on one feature."""
    loss = AdversarialLoss(1, **options)
    loss.discriminator = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Flatten(0))
    torch.nn.init.ones_(loss.discriminator[0].weight)
    torch.nn.init.zeros_(loss.discriminator[0].bias)
    return loss


# D gives the two source samples 3/4 and 1/2, and the target sample 1/4.
DOMAINS = Batch(T([[ln(3)], [0.0]]), T([0, 1]), T([[-ln(3)]]))
LOGITS = make_logits([[0.5, 0.5], [1 - 1e-12, 1e-12]], [0, 1])


def test_domain_loss_is_spa_eq_1():
    expected = -(ln(0.75) + ln(0.5)) / 2 - ln(0.75)
    assert make_adversarial_loss()(DOMAINS, LOGITS, 1.0).item() == pytest.approx(expected)


def test_weighted_domain_loss_is_gpda_eq_4():
    expected = -(ln(0.75) + 0.2 * ln(0.5)) / 2 - ln(0.75)
    assert make_adversarial_loss()(DOMAINS, LOGITS, 1.0, T([1.0, 0.2])).item() == pytest.approx(
        expected
    )


def test_entropy_weighting():
    assert entropy_weights(LOGITS.source).tolist() == pytest.approx([1.5 / 1.75, 2 / 1.75])
    expected = -(1.5 * ln(0.75) + 2 * ln(0.5)) / 3.5 - ln(0.75)
    assert make_adversarial_loss(entropy_weighting=True)(
        DOMAINS, LOGITS, 1.0
    ).item() == pytest.approx(expected)


@pytest.mark.parametrize("reversal", [0.0, 0.3])
def test_the_minimax_of_gpda_eq_6_reverses_only_the_features_gradient(reversal):
    loss, target = make_adversarial_loss(), T([[-ln(3)]], requires_grad=True)
    loss(Batch(DOMAINS.source, DOMAINS.labels, target), LOGITS, reversal).backward()
    assert target.grad.item() == pytest.approx(-reversal * 0.25)
    assert loss.discriminator[0].bias.grad.item() == pytest.approx((-0.25 - 0.5) / 2 + 0.25)


def test_cdan_sees_the_outer_product_or_a_projection_that_keeps_its_inner_products():
    assert JointMap(2, 2)(T([[1.0, 2.0]]), T([[0.25, 0.75]])).tolist() == [[0.25, 0.75, 0.5, 1.5]]
    torch.manual_seed(0)
    features, probabilities = torch.randn(200, 256), torch.randn(200, 31).softmax(dim=1)
    projected = JointMap(256, 31)(features, probabilities)
    exact = features.square().sum(dim=1) * probabilities.square().sum(dim=1)
    assert projected.size(1) == 1024
    assert (projected.square().sum(dim=1) / exact).mean().item() == pytest.approx(1, abs=0.05)


def test_sharpening_is_spa_eq_4_with_the_corrected_exponent():
    probabilities = T([[0.6, 0.4], [0.8, 0.2]])
    by_class = [[36 / 52, 16 / 52], [64 / 68, 4 / 68]]
    np.testing.assert_allclose(sharpen(probabilities, 0.5), by_class, rtol=1e-6)
    np.testing.assert_allclose(
        sharpen(probabilities, 0.5, "batch"), [[0.36, 0.8], [0.64, 0.2]], 1e-6
    )


def test_neighbour_loss_is_spa_eq_3():
    bank = MemoryBank(5, 2, 2)
    entries = T([[1.0, 0.0], [1.0, 0.1], [1.0, 0.3], [0.0, 1.0]])
    bank.write(torch.arange(4), entries, T([[0.0, 1.0], [0.9, 0.1], [0.7, 0.3], [0.1, 0.9]]))
    features = Batch(T([]), T([]), T([[2.0, 0.0], [0.1, 1.0]]), target_ids=T([0, 4]))
    logits = Batch(T([]), T([]), T([[0.3, 0.7], [0.45, 0.55]]).log())
    # Sample 0 skips itself and sums entries 1 and 2: (1.6, 0.4). 4 sums 3 and 2: (0.8, 1.2).
    expected = -(0.8 * ln(0.3) + 0.6 * ln(0.55)) / (0.8 + 0.6)
    assert NeighborLoss(bank, k=2)(features, logits).item() == pytest.approx(expected)


def test_without_votes_there_is_no_loss_and_no_gradient():
    logits = torch.ones(2, 3, requires_grad=True)
    loss = pseudo_label_loss(logits, torch.zeros(2, 3))
    assert loss == 0
    assert not torch.autograd.grad(loss, logits)[0].any()


def test_centroid_separation_is_gpda_eq_10():
    loss = CentroidSeparationLoss(2, 2)
    features = Batch(T([[2.0, 0.0], [0.0, 3.0]]), T([0, 1]), T([[3.0, 4.0], [-5.0, 0.0]]))
    logits = Batch(T([]), T([]), torch.eye(2))
    # Source (1, 0) against target (-1, 0), and source (0, 1) against target (0.6, 0.8).
    assert loss(features, logits).item() == pytest.approx(-(4 + 0.4) / 2)

    loss.update(features, logits)
    later = Batch(T([[0.0, 1.0]]), T([0]), T([[3.0, 4.0]]))
    # Source centroid 0 moves to (0.7, 0.3); the others stay.
    expected = -(1.7**2 + 0.3**2 + 0.4) / 2
    assert loss(later, Batch(T([]), T([]), T([[1.0, 0.0]]))).item() == pytest.approx(expected)


def test_separation_draws_every_shift_but_zero_and_skips_unseen_classes():
    torch.manual_seed(0)
    features = Batch(T([[1.0, 0.0]]), T([0]), T([[0.6, 0.8], [0.0, 1.0], [-1.0, 0.0]]))
    logits = Batch(T([]), T([]), torch.eye(4)[:3])
    loss = CentroidSeparationLoss(4, 2)
    assert {round(loss(features, logits).item(), 5) for _ in range(40)} == {-2, -4, 0}


def test_batch_spectral_penalty():
    features = Batch(T([[3.0, 0.0], [0.0, 1.0]]), T([0, 0]), T([[1.0, 1.0], [1.0, 1.0]]))
    assert batch_spectral_penalty(features).item() == pytest.approx(9 + 4)


def test_class_confusion():
    # With equal entropies, PᵀP has rows (0.68, 0.32) and (0.32, 0.68).
    logits = 2.5 * T([[0.8, 0.2], [0.2, 0.8]]).log()
    assert class_confusion_loss(logits).item() == pytest.approx(0.32)


def test_mixmatch(monkeypatch):
    monkeypatch.setattr(torch.distributions.Beta, "sample", lambda _: T(0.75))
    monkeypatch.setattr(torch, "randperm", lambda n, device: T([1, 0, 2]))
    images = Batch(T([[2.0, 0.0]]), T([0]), T([[0.0, ln(3)]]))  # each "image" is its own logits
    labeled, unlabeled = mixmatch_losses(images, lambda x: x, lambda x: x)

    def compute_softmax(a, b):
        return np.exp([a, b]) / np.exp([a, b]).sum()

    pseudo_label, label = np.array([0.1, 0.9]), np.array([1.0, 0.0])  # (1/4, 3/4) sharpened
    soft_label = 0.75 * label + 0.25 * pseudo_label
    assert labeled.item() == pytest.approx(-soft_label @ np.log(compute_softmax(1.5, ln(3) / 4)))
    errors = [
        compute_softmax(0.5, 0.75 * ln(3)) - (0.75 * pseudo_label + 0.25 * label),
        compute_softmax(0, ln(3)) - pseudo_label,
    ]
    assert unlabeled.item() == pytest.approx(np.mean(np.square(errors)))
