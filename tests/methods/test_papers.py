import copy
import math
from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Data

from gda.benchmarks import load_recipe
from gda.data import Batch
from gda.errors import InputError
from gda.estimator.config import create_method, resolve_method
from gda.graph import knn_graph, spectral_distance
from gda.methods import GPDA, IWAN, SPA, Classifier, GuidedTraining
from gda.methods.method import compute_ramp
from gda.names import METHOD_CLASSES
from gda.nn import create_encoder
from gda.training.trainer import TrainingModel

TRAINED = [cls for cls in map(resolve_method, METHOD_CLASSES) if issubclass(cls, Classifier)] + [
    GuidedTraining
]


@pytest.fixture
def batch():
    torch.manual_seed(0)
    ids = torch.arange(12)
    return Batch(torch.randn(12, 6), ids % 3, torch.randn(12, 6), ids + 100, ids)


def initialize_state(method, batch):
    with torch.no_grad():
        method.eval().update(batch)
        method.refresh(batch)
    return method.train()


def compute_losses(method, batch, progress=0.5):
    torch.manual_seed(1)
    return {name: loss.item() for name, loss in method(batch, progress).items()}


def test_ramp_matches_dann():
    for progress in (0, 0.1, 1):
        assert compute_ramp(progress) == pytest.approx(2 / (1 + math.exp(-10 * progress)) - 1)


def test_spa_is_eq_5(batch):
    method = initialize_state(SPA(6, 3, 12), batch)
    features, logits = method.heads(batch)
    distance = spectral_distance(knn_graph(features.source, 5), knn_graph(features.target, 5))
    smoothed = torch.nn.functional.cross_entropy(logits.source, batch.labels, label_smoothing=0.1)
    assert compute_losses(method, batch) == pytest.approx(
        {
            "classification": smoothed.item(),
            "adversarial": method.adversarial(features, logits, 1.0).item(),
            "spectral": distance.item(),
            "neighbors": 0.2 * 0.5 * method.neighbors(features, logits).item(),
        }
    )


def test_gpda_is_eq_5_and_the_graph_loss(batch):
    method = initialize_state(GPDA(6, 3, channels=8, smoothing=0, calibration_gate=False), batch)
    method.class_weights = torch.tensor([1.0, 0.5, 0.0])
    gamma, embedded = method.class_weights[batch.labels], method.embed(batch.source)

    def compute_cross_entropy(classifier):
        return -classifier(embedded).softmax(dim=1)[range(12), batch.labels].log()

    features, logits = method.heads(batch)
    pseudo_labels = (logits.target.softmax(dim=1) * (method.class_weights + 1 / 3)).square()
    pseudo_labels = pseudo_labels / pseudo_labels.sum(dim=1, keepdim=True)
    pseudo_logits = replace(logits, target=pseudo_labels.log())
    labels = torch.cat([torch.eye(3)[batch.labels], pseudo_labels])
    adjacency = labels @ labels.T + torch.eye(24)
    averaged = adjacency @ torch.cat([logits.source, logits.target]) / adjacency.sum(1, True)
    node_losses = -(labels * averaged.log_softmax(dim=1)).sum(dim=1)
    nodes = method.convolve(features, pseudo_logits)
    source, target = (
        method.adversarial.discriminator(x).sigmoid() for x in (nodes.source, nodes.target)
    )
    torch.manual_seed(1)
    expected = {
        "source": compute_cross_entropy(method.source_classifier).mean(),
        "target": (gamma * compute_cross_entropy(method.classifier)).mean(),
        "adversarial": -(gamma * source.log()).mean() - (1 - target).log().mean(),
        "graph": 0.5 * ((gamma * node_losses[:12]).mean() + node_losses[12:].mean()),
        "separation": compute_ramp(0.5)
        * method.separation(nodes, pseudo_logits, method.class_weights),
    }
    assert compute_losses(method, batch) == pytest.approx(
        {k: v.item() for k, v in expected.items()}, 1e-5
    )


def test_gpda_calibration_scales_the_graph_loss_and_the_reversal_and_softens_the_weights(batch):
    ungated = initialize_state(GPDA(6, 3, channels=8, calibration_gate=False), batch)
    ungated.calibration.means = torch.tensor([0.36, 1.0])  # c = (0.36 / 0.72)⁴
    gated = copy.deepcopy(ungated)
    gated.calibration_gate = True

    def compute_gated_terms(method):
        losses = method(batch, 0.5)
        gradient = torch.autograd.grad(losses["adversarial"], method.bottleneck[1].weight)[0]
        method.refresh(batch)
        return losses["graph"], gradient, method.class_weights.log()

    expected = [term / 16 for term in compute_gated_terms(ungated)]
    assert all(term.any() for term in expected)
    torch.testing.assert_close(compute_gated_terms(gated), expected)


def test_gpda_trains_in_float64(batch):
    batch = batch.map(torch.Tensor.double)
    method = initialize_state(GPDA(6, 3, channels=8).double(), batch)
    assert sum(method(batch, 0.5).values()).dtype == torch.float64


def test_gpda_class_weights_saturate_and_suppress_rare_classes():
    method = GPDA(4, 4, channels=2, width=4)
    assert method.class_weights.tolist() == [1, 1, 1, 1]
    method.bottleneck = method.source_classifier = torch.nn.Identity()
    target = 50 * torch.eye(4)[[0] * 5 + [1] * 4 + [2]]
    domains = Batch(target[:0], torch.tensor([]), target)
    rare_weight = (0.1 / (0.7 * (0.25 + 0.16 + 0.01))) ** 2
    method.refresh(domains)
    assert method.class_weights.tolist() == pytest.approx([1, 1, rare_weight, 0])
    method.refresh(replace(domains, shots=target[:1], shot_labels=torch.tensor([3])))
    assert method.class_weights.tolist() == pytest.approx([1, 1, rare_weight, 1])


def test_gpda_without_class_weights_keeps_them_at_one(batch):
    method = initialize_state(GPDA(6, 3, channels=2, weights_from="none"), batch)
    assert method.class_weights.tolist() == [1, 1, 1]


@pytest.mark.parametrize("class_count", [2, 10, 345])
def test_gpda_prior_keeps_a_confident_prediction_of_a_class_of_weight_zero(class_count, batch):
    method = GPDA(6, class_count, channels=2)
    method.class_weights[0] = 0
    smoothed_label = 0.9 * torch.eye(class_count)[:1] + 0.1 / class_count
    pseudo_logits = method.compute_pseudo_logits(replace(batch, target=smoothed_label.log()))
    assert pseudo_logits.target.argmax() == 0


def test_iwan_importance_loss_does_not_train_the_features(batch):
    method = IWAN(6, 3)
    method(batch, 0.5)["importance"].backward()
    assert not method.bottleneck[1].weight.grad.any()
    assert method.importance.discriminator[0].weight.grad.any()


@pytest.mark.parametrize("method_class", [SPA, GPDA])
def test_a_graph_function_receives_node_attributes(method_class, batch):
    """GPDA's nodes are the features of Eq. 8, with the labels of Eq. 9."""
    received_nodes = []

    def build_path_graph(nodes):
        received_nodes.append(nodes)
        ids = torch.arange(nodes.num_nodes)
        return Data(x=nodes.x, edge_index=torch.stack([ids[:-1], ids[1:]]))

    method = method_class(6, 3, 12, graph=build_path_graph)
    assert all(loss.isfinite() and loss.requires_grad for loss in method(batch, 0.5).values())
    nodes = {
        name: torch.cat([part[name] for part in received_nodes])
        for name in received_nodes[0].to_dict()
    }
    assert nodes["domain"].tolist() == [0] * 12 + [1] * 12
    assert nodes["sample_id"].tolist() == [*range(100, 112), *range(12)]
    torch.testing.assert_close(nodes["x"], method.embed(torch.cat([batch.source, batch.target])))
    pseudo_labels = method.predict(batch.target) ** (2 if method_class is GPDA else 1)
    labels = torch.cat([torch.eye(3)[batch.labels], pseudo_labels / pseudo_labels.sum(1, True)])
    torch.testing.assert_close(nodes["probabilities"], labels)
    assert not nodes["probabilities"].requires_grad


@pytest.mark.parametrize("method_class", TRAINED)
def test_forward_changes_no_state(method_class, batch):
    method = initialize_state(create_method(method_class, 6, 3, 12, {}), batch)
    before = copy.deepcopy(method.state_dict())
    compute_losses(method, batch)
    torch.testing.assert_close(method.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("method_class", "options"),
    [(method_class, {}) for method_class in TRAINED if method_class is not IWAN]
    + [(SPA, {"alignment": "cdan"}), (SPA, {"alignment": "mixmatch"})]
    + [(GPDA, {"conv": conv, "channels": 8}) for conv in ("GATv2Conv", "SAGEConv", "GraphConv")],
)
def test_every_term_reaches_the_backbone(method_class, options, batch):
    images = replace(
        batch, **{d: torch.randint(256, (12, 1, 28, 28)) for d in ("source", "target")}
    )
    encoder = create_encoder("digits_cnn")
    method = initialize_state(create_method(method_class, 100, 3, 12, options), images.map(encoder))
    losses, _ = TrainingModel(encoder, method, torch.device("cpu"))(images, 0.5)
    for name, loss in losses.items():
        (gradient,) = torch.autograd.grad(loss, encoder.backbone[0].weight, retain_graph=True)
        assert gradient.any(), name


SPA_TERMS = {"classification", "adversarial", "spectral", "neighbors"}
GPDA_TERMS = {"source", "target", "adversarial", "graph", "separation"}


@pytest.mark.parametrize(
    ("variant", "terms", "has_graph"),
    [
        ("spa", SPA_TERMS, False),
        ("spa_no_spectral", SPA_TERMS - {"spectral"}, False),
        ("spa_no_neighbors", SPA_TERMS - {"neighbors"}, False),
        ("spa_neither", SPA_TERMS - {"spectral", "neighbors"}, False),
        ("spa_cdan_no_spectral", SPA_TERMS - {"spectral"}, False),
        ("spa_cdan_no_neighbors", SPA_TERMS - {"neighbors"}, False),
        ("spa_cdan_neither", SPA_TERMS - {"spectral", "neighbors"}, False),
        ("spa_mixmatch", SPA_TERMS - {"adversarial"}, False),
        ("gpda", GPDA_TERMS, True),
        ("gpda_no_separation", GPDA_TERMS - {"separation"}, True),
        ("gpda_no_graph", GPDA_TERMS - {"graph"}, False),
        ("gpda_no_gcn", GPDA_TERMS, False),
        ("gpda_no_graph_loss", GPDA_TERMS - {"graph"}, True),
        ("gpda_baseline", GPDA_TERMS - {"graph", "separation"}, False),
        ("gpda_neighbors", GPDA_TERMS | {"neighbors"}, True),
    ],
)
def test_each_ablation_removes_its_term(variant, terms, has_graph, batch):
    model = load_recipe("officehome").adapter(variant)
    method = create_method(resolve_method(model.method), 6, 3, 12, model.options or {})
    assert set(method(batch, 0.5)) == terms
    assert any(".convs." in name for name in method.state_dict()) == has_graph
    assert (method.adversarial is not None and method.adversarial.joint is not None) == (
        "cdan" in variant
    )


@pytest.mark.parametrize(
    ("options", "term"),
    [
        ({"k": 3}, "spectral"),
        ({"similarity": "cosine"}, "spectral"),
        ({"laplacian": None}, "spectral"),
        ({"laplacian": "rw", "singular": True}, "spectral"),
        ({"spectral_weight": 0.3}, "spectral"),
        ({"votes": 2}, "neighbors"),
        ({"beta": 0.1}, "neighbors"),
        ({"sharpen_over": "batch"}, "neighbors"),
        ({"neighbor_weight": 0.9}, "neighbors"),
        ({"entropy_weighting": True}, "adversarial"),
    ],
)
def test_each_of_spas_settings_changes_only_its_term(options, term, batch):
    def compute_terms(**options):
        torch.manual_seed(0)
        method = initialize_state(SPA(6, 3, 12, **options), replace(batch, target=batch.source))
        return compute_losses(initialize_state(method, batch), batch)

    default, changed = compute_terms(), compute_terms(**options)
    assert [name for name in default if default[name] != changed[name]] == [term]


def test_a_bank_needs_the_targets_size_and_ids(batch):
    with pytest.raises(InputError, match="num_targets"):
        SPA(6, 3)
    with pytest.raises(InputError, match="target_ids"):
        SPA(6, 3, 12)(replace(batch, target_ids=None), 0.5)
