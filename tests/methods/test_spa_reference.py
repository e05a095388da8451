"""SPA as in its authors' released code, against values derived from that code's formulas."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gda.benchmarks import list_recipes, load_recipe
from gda.data import Batch
from gda.errors import InputError
from gda.graph import complete_graph, spectrum
from gda.losses import AdversarialLoss
from gda.methods import SPA
from gda.nn import create_encoder
from gda.training import Schedule, Trainer


@pytest.fixture
def batch():
    torch.manual_seed(0)
    ids = torch.arange(12)
    return Batch(torch.randn(12, 6), ids % 3, torch.randn(12, 6), ids, ids)


def compute_transition_matrix(features):
    adjacency = torch.exp(-torch.cdist(features, features) / 4.5).fill_diagonal_(0)
    return (adjacency / adjacency.sum(dim=1, keepdim=True)).detach().numpy()


def test_spectral_term_compares_singular_values_of_complete_graphs(batch):
    method = SPA(6, 3, 12, **load_recipe("officehome").adapter("spa_reference").options)
    source, target = (
        np.linalg.svdvals(compute_transition_matrix(method.embed(x)))
        for x in (batch.source, batch.target)
    )
    expected = np.linalg.norm(source - target)
    assert method(batch, 0.5)["spectral"].item() == pytest.approx(expected, rel=1e-3)


def test_eigenvalues_of_the_transition_matrix(batch):
    expected = np.sort(np.linalg.eigvals(compute_transition_matrix(batch.source)).real)
    graph = complete_graph(batch.source, weight="exponential")
    np.testing.assert_allclose(spectrum(graph, "transition"), expected, atol=1e-5)


def test_exponential_weights_have_a_finite_gradient_for_duplicates_and_outliers():
    x = torch.tensor([[0.0], [0.0], [1e4]], requires_grad=True)
    graph = complete_graph(x, weight="exponential")
    spectrum(graph, "transition", singular=True).sum().backward()
    assert graph.edge_weight.min().item() == pytest.approx(math.exp(-14))
    assert x.grad.isfinite().all()


def test_adversarial_loss_is_one_weighted_mean_with_a_reversed_entropy_gradient(batch):
    loss = AdversarialLoss(6, entropy_weighting=True, reference=True)
    logits = torch.randn(2, 12, 3, requires_grad=True)
    actual = loss(batch, replace(batch, source=logits[0], target=logits[1]), 0.25)
    weights = 1 + (-torch.distributions.Categorical(logits=logits).entropy()).exp()
    weights = (weights / weights.sum(dim=1, keepdim=True).detach()).flatten()
    scores = loss.discriminator(torch.cat([batch.source, batch.target]))
    is_source = (torch.arange(24) < 12).float()
    expected = F.binary_cross_entropy_with_logits(scores, is_source, reduction="none") @ weights / 2
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, logits)[0], -0.25 * torch.autograd.grad(expected, logits)[0]
    )


@pytest.mark.parametrize(("reference", "expected"), [(False, 1024), (True, 256 * 17)])
def test_cdan_uses_the_full_outer_product(reference, expected):
    method = SPA(6, 17, 12, alignment="cdan", reference=reference)
    assert method.adversarial.discriminator[0].in_features == expected


def test_confidence_is_the_unnormalized_score(batch):
    method = SPA(6, 3, 12, reference=True, votes=11, neighbor_weight=1)
    scores = torch.rand(12, 3) ** 4
    method.neighbors.bank.write(batch.target_ids, method.embed(batch.target), scores)
    confidence, labels = ((scores.sum(dim=0) - scores) / 11).max(dim=1)
    losses = -method.predict(batch.target)[range(12), labels].log()
    expected = confidence @ losses / confidence.sum()
    torch.testing.assert_close(method(batch, 1)["neighbors"], expected)


def test_labeled_target_has_its_own_mean():
    source, labeled = torch.tensor([[0.8, 0.2], [0.4, 0.6]]).log(), torch.tensor([[0.9, 0.1]]).log()
    logits = Batch(source, torch.arange(2), source, shots=labeled, shot_labels=torch.tensor([1]))
    loss = SPA(2, 2, 2, reference=True, smoothing=0).classification(logits)
    assert loss.item() == pytest.approx(-math.log(0.8 * 0.6) / 2 - math.log(0.1))


@pytest.mark.parametrize(
    ("reference", "expected"),
    [(False, [(10, True)]), (True, [(4, True), (6, True), (4, False)])],
)
def test_backbone_passes_of_a_step(reference, expected):
    backbone, passes = nn.Sequential(nn.Conv2d(3, 2, 16), nn.Flatten()), []
    encoder = create_encoder(backbone, image_size=16)
    encoder.backbone.register_forward_hook(lambda x, _, y: passes.append((len(y), x.training)))
    images, labels = torch.randint(256, (8, 3, 18, 18), dtype=torch.uint8), torch.arange(8) % 2
    domains = Batch(images, labels, images, shots=images[:2], shot_labels=labels[:2])
    method = SPA(2, 2, 8, width=4, reference=reference)
    Trainer(Schedule(steps=2, batch_size=4), "cpu").fit(method, domains, encoder)
    assert passes == 2 * expected


@pytest.mark.parametrize("name", sorted(set(list_recipes()) - {"digits"}))
def test_finetuned_recipes_follow_the_reference_run(name):
    recipe = load_recipe(name)
    expected = recipe.resolve_settings("spa_reference", False, {"finetune": True})
    assert expected["reference"]
    assert recipe.resolve_settings("spa", False, {"finetune": True}) == expected
    assert "reference" not in recipe.resolve_settings("spa", False, {"finetune": False})


def test_unknown_variant_is_refused():
    recipe = replace(load_recipe("officehome"), frozen={"spa": {"variant": "missing"}})
    with pytest.raises(InputError, match=r"variant must be one of .*spa_reference.*missing"):
        recipe.adapter("spa", finetune=False)
