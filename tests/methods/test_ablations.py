"""Each adaptation term has its intended effect, relative to the same run without the term."""

from functools import cache, partial

import pytest
import torch

from gda.data import Batch
from gda.graph import knn_graph, spectral_distance
from gda.methods import BSP, CDAN, DANN, GPDA, IWAN, MCC, NPL, PADA, SPA, GuidedTraining
from gda.training import Schedule, Trainer

pytestmark = pytest.mark.slow

SAMPLE_COUNT = 48
METHODS = {
    "dann": DANN,
    "cdan": CDAN,
    "bsp": partial(BSP, penalty_weight=1e-3),
    "mcc": MCC,
    "npl": NPL,
    "pada": PADA,
    "iwan": IWAN,
    "spa": partial(SPA, num_targets=SAMPLE_COUNT),
    "gpda": partial(GPDA, channels=16),
    "guided": partial(GuidedTraining, num_targets=SAMPLE_COUNT),
}


def make_domains(target_class_count=3):
    """Return three Gaussian classes, shifted in the target along an uninformative axis."""
    noise = 0.3 * torch.randn(2, SAMPLE_COUNT, 8, generator=torch.Generator().manual_seed(0))
    centers, indices = 2 * torch.eye(3, 8), torch.arange(SAMPLE_COUNT)
    target = centers[indices % target_class_count] + noise[1] + 2 * torch.eye(8)[3]
    return Batch(centers[indices % 3] + noise[0], indices % 3, target)


@cache
def train_method(name, terms, learning_rate=0.01, target_class_count=3):
    """Train the method ``name`` with its supervised losses and only the adaptation ``terms``."""
    enabled = {"classification", "source", "target", *terms}
    torch.manual_seed(0)
    method = METHODS[name](8, 3, width=16)
    method.register_forward_hook(
        lambda _, __, losses: {term: loss * (term in enabled) for term, loss in losses.items()}
    )
    schedule = Schedule(80, SAMPLE_COUNT, learning_rate)  # full batches, without sampling noise
    Trainer(schedule, "cpu").fit(method, make_domains(target_class_count))
    return method.requires_grad_(False)


def measure_domain_gap(method, features, logits):
    return (features.source.mean(dim=0) - features.target.mean(dim=0)).norm()


def measure_graph_domain_gap(method, features, logits):
    return measure_domain_gap(method, method.convolve(features, logits), logits)


def measure_target_entropy(method, features, logits):
    return torch.distributions.Categorical(logits=logits.target).entropy().mean()


def measure_largest_singular_value(method, features, logits):
    return torch.linalg.matrix_norm(features.target, ord=2)


def measure_spectral_distance(method, features, logits):
    return spectral_distance(knn_graph(features.source), knn_graph(features.target))


def measure_class_similarity(method, features, logits):
    """Return 1 + the mean cosine between source and target nodes of different classes."""
    nodes = method.convolve(features, logits)
    cosines = torch.cosine_similarity(nodes.source[:, None], nodes.target[None], dim=2)
    return 1 + cosines[features.labels[:, None] != features.labels].mean()


@pytest.mark.parametrize(
    ("name", "term", "measure"),
    [
        ("dann", "adversarial", measure_domain_gap),
        ("cdan", "adversarial", measure_domain_gap),
        ("bsp", "adversarial", measure_domain_gap),
        ("bsp", "penalty", measure_largest_singular_value),
        ("mcc", "confusion", measure_target_entropy),
        ("npl", "pseudo_labels", measure_target_entropy),
        ("pada", "adversarial", measure_domain_gap),
        ("iwan", "adversarial", measure_domain_gap),
        ("iwan", "entropy", measure_target_entropy),
        ("spa", "adversarial", measure_domain_gap),
        ("spa", "spectral", measure_spectral_distance),
        ("spa", "neighbors", measure_target_entropy),
        ("gpda", "adversarial", measure_graph_domain_gap),
        ("gpda", "graph", measure_target_entropy),
        ("gpda", "separation", measure_class_similarity),
        ("guided", "adversarial", measure_domain_gap),
        ("guided", "pseudo_labels", measure_target_entropy),
    ],
)
def test_term_reduces_the_quantity_that_it_targets(name, term, measure):
    # At the default rate, the adversarial game oscillates on a network of this size.
    learning_rate = 0.003 if term == "adversarial" else 0.01
    with_term, without_term = (
        float(measure(method, *method.heads(make_domains())))
        for method in (train_method(name, terms, learning_rate) for terms in [(term,), ()])
    )
    assert with_term < 0.95 * without_term


@pytest.mark.parametrize("name", ["pada", "gpda", "guided"])
def test_class_absent_from_the_target_gets_a_low_weight(name):
    weights = train_method(name, (), target_class_count=2).class_weights
    assert weights[2] < 0.5 * weights[:2].min()


def test_calibration_gate_prevents_the_collapse_of_a_slowly_trained_gpda():
    torch.manual_seed(0)
    centers, labels, expected = torch.randn(40, 64), torch.arange(800) % 40, torch.arange(300) % 15
    target = centers[expected] + torch.randn(300, 64) + torch.randn(64)
    domains = Batch((centers[labels] + torch.randn(800, 64)) / 4, labels, target / 4)

    def compute_accuracy(**options):
        method = GPDA(64, 40, channels=32, width=64, norm="none", refresh_every=25, **options)
        Trainer(Schedule(200, learning_rate=0.03), "cpu").fit(method, domains)
        return (method.predict(domains.target).argmax(dim=1) == expected).float().mean()

    assert compute_accuracy() > compute_accuracy(calibration_gate=False) + 0.3


def test_iwan_discriminator_gives_the_absent_class_a_low_weight():
    method, domains = train_method("iwan", ("importance",), target_class_count=2), make_domains(2)
    weights = 1 - method.importance.discriminator(method.embed(domains.source)).sigmoid()
    assert weights[domains.labels == 2].mean() < 0.5 * weights[domains.labels < 2].mean()
