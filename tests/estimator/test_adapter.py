"""Adaptation by each method, and the resolution and validation of parameters."""

from functools import partial
from typing import ClassVar

import numpy as np
import pytest
import torch
from samples import sample_blobs
from torch import nn
from torch_geometric.data import Data

from gda import DomainAdapter
from gda.data import ImageFiles, read_domain
from gda.errors import GDAError, InputError
from gda.estimator.config import resolve_encoder_config, resolve_method
from gda.graph import complete_graph, knn_graph, label_graph
from gda.methods import GuidedTraining, Propagation, SourceOnly
from gda.names import METHOD_CLASSES
from gda.parameters import Interval

X, y = sample_blobs()
TARGET, TRUTH = sample_blobs(45, shift=1.0, seed=1)
SUPERVISED_LOSSES = ("classification", "source", "target")


def create_small_adapter(method, **parameters):
    options = {"channels": 16} if method == "gpda" else None
    return DomainAdapter(method, **{"steps": 60, "options": options} | parameters)


def compute_accuracy(model, truth=TRUTH):
    return (model.transduction_ == truth).mean()


def sample_two_features(seed, separation=2.5, shift=0.0, deviation=0.3):
    """Both features separate the classes; the arguments distort only the second."""
    labels, random = np.arange(120) % 2, np.random.default_rng(seed)
    sign = 2 * labels - 1
    stable = 2 * sign + 0.3 * random.normal(size=120)
    unstable = separation * sign + shift + deviation * random.normal(size=120)
    return np.stack([stable, unstable], axis=1), labels


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted(METHOD_CLASSES.keys() - {"auto", "source_only"}))
def test_trained_method_adapts_only_with_its_unsupervised_losses(method, monkeypatch):
    source, labels = sample_two_features(seed=0)
    target, _ = sample_two_features(seed=1, shift=5.0, deviation=1.0)
    if method in ("cdan", "pada"):  # they rely on initial predictions, which a shift unbalances
        target, _ = sample_two_features(seed=1, separation=0.0, deviation=6.0)
    # With fewer channels, GPDA lowers a class weight before its discriminator removes the shift.
    options = {"width": 16} | ({"channels": 64} if method == "gpda" else {})
    model = DomainAdapter(method, steps=200, learning_rate=0.03, options=options)
    assert compute_accuracy(model.fit(source, labels, target), labels) > 0.95

    forward = resolve_method(method).forward

    def compute_supervised_losses(self, batch, progress):
        losses = forward(self, batch, progress)
        return {name: losses[name] for name in SUPERVISED_LOSSES if name in losses}

    monkeypatch.setattr(resolve_method(method), "forward", compute_supervised_losses)
    assert compute_accuracy(model.fit(source, labels, target), labels) < 0.9


def test_auto_adapts_only_with_its_target_steps():
    inputs, (target, truth) = (
        sample_blobs(120, classes=6),
        sample_blobs(120, classes=6, shift=3.0, seed=1),
    )
    disabled = dict.fromkeys(["smoothing", "reweighting", "shifting", "restarting"], False)
    assert compute_accuracy(DomainAdapter().fit(*inputs, target), truth) > 0.95
    assert compute_accuracy(DomainAdapter(options=disabled).fit(*inputs, target), truth) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("method", METHOD_CLASSES)
@pytest.mark.usefixtures("hide_gpu")
def test_fit_is_reproducible_and_generalizes(method):
    first, second = (create_small_adapter(method).fit(X, y, TARGET) for _ in range(2))
    assert compute_accuracy(first) > 0.95
    np.testing.assert_array_equal(first.label_distributions_, second.label_distributions_)
    assert first.score(*sample_blobs(30, shift=1.0, seed=2)) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "spa", "gpda"])
@pytest.mark.parametrize("rows", [[0], [0, 3, 6, 9]], ids=["one sample", "one class"])
def test_small_domains_with_a_singleton_class(method, rows):
    source_rows = [0, 1, 2, 3, 4, 6, 7]
    model = create_small_adapter(method).fit(X[source_rows], y[source_rows], TARGET[rows])
    assert model.transduction_.tolist() == [0] * len(rows)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "spa"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1e4, 0), (1, 1000)])
def test_accuracy_is_invariant_to_feature_units(method, scale, offset):
    model = create_small_adapter(method).fit(X * scale + offset, y, TARGET * scale + offset)
    assert compute_accuracy(model) > 0.95


@pytest.mark.parametrize("method", ["auto", "spa", "gpda"])
def test_prediction_is_independent_of_its_batch(method):
    options = None if method == "auto" else {"norm": "batch"}
    model = create_small_adapter(method, steps=5, options=options).fit(X, y, TARGET)
    row_outputs = np.concatenate([model.predict_proba(row[None]) for row in TARGET])
    np.testing.assert_allclose(row_outputs, model.predict_proba(TARGET), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "source_only", "spa", "gpda"])
def test_labeled_target_samples_correct_a_displaced_class(method):
    target = TARGET.copy()
    target[TRUTH == 2] = TARGET[TRUTH == 0] - 5 * (-1) ** np.arange(8)  # now nearest to class 0
    model = create_small_adapter(method, steps=100)
    assert compute_accuracy(model.fit(X, y, target)) < 0.7
    assert compute_accuracy(model.fit(X, y, target, target[:9], TRUTH[:9])) > 0.9


@pytest.mark.filterwarnings("error:The number of unique classes")
def test_one_sample_per_class_gives_no_warning():
    features, labels = sample_blobs(30, classes=30)
    model = DomainAdapter().fit(features, labels, features, features, labels)
    assert model.transduction_.tolist() == labels.tolist()


def test_target_classes_restrict_the_predictions():
    model = DomainAdapter(target_classes=["a", "c"]).fit(X, np.array(list("abc"))[y], TARGET)
    assert set(model.transduction_) == {"a", "c"}


def test_custom_backbone_is_copied_and_trained():
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(8, 16), nn.ReLU())
    initial_weight = backbone[1].weight.clone()
    model = create_small_adapter("dann", backbone=backbone)
    model.fit(X.reshape(-1, 2, 2, 2), y, TARGET.reshape(-1, 2, 2, 2))
    assert compute_accuracy(model) > 0.95
    assert torch.equal(backbone[1].weight, initial_weight)
    assert not torch.equal(model.network_.encoder[1].weight.cpu(), initial_weight)


def test_fit_without_a_target_trains_on_the_source_only():
    model = create_small_adapter("gpda", steps=2).fit(X, y)
    assert type(model.network_.method) is SourceOnly
    assert model.transduction_.shape == (0,)


def test_failed_fit_leaves_the_previous_model_intact():
    model = DomainAdapter().fit(X, y, TARGET)
    expected = model.predict_proba(TARGET)
    with pytest.raises(InputError):
        model.fit(X[:, :5], y + 1, TARGET)
    np.testing.assert_array_equal(model.predict_proba(TARGET), expected)
    assert (model.classes_.tolist(), model.n_features_in_) == ([0, 1, 2], 8)


def test_method_is_resolved_from_an_import_path():
    model = DomainAdapter("gda.methods.baselines:MCC", steps=2).fit(X, y, TARGET)
    assert "confusion" in model.history_.losses


class CustomMethod(SourceOnly):
    parameter_constraints: ClassVar = {"margin": Interval(0, 1, closed="left")}
    finetunes_on_gpu = False
    baseline_options: ClassVar = {"width": 4}

    def __init__(self, in_features, num_classes, *, beta: float = 1, margin: float = 0, **head):
        super().__init__(in_features, num_classes, **head)
        self.beta = beta


def test_only_declared_and_inherited_constraints_apply():
    model = DomainAdapter(CustomMethod, steps=1, options={"beta": 2})
    assert model.fit(X, y).network_.method.beta == 2
    for options, message in [
        ({"margin": 1}, r"margin must be in the range \[0, 1\), not 1"),
        ({"dropout": 2}, r"dropout must be in the range \[0, 1\], not 2"),
    ]:
        with pytest.raises(InputError, match=message):
            model.set_params(options=options).fit(X, y)


@pytest.mark.parametrize(
    ("method", "expected"), [("auto", False), ("spa", True), (CustomMethod, False)]
)
def test_method_declares_whether_a_gpu_finetunes(method, expected, monkeypatch):
    monkeypatch.setattr("gda.estimator.config.choose_device", lambda _: torch.device("cuda"))
    parameters = DomainAdapter(method).get_params()
    assert resolve_encoder_config(parameters, images=True).finetune is expected


def test_finetuning_class_is_not_inherited():
    subclass = type("Subclass", (Propagation,), {})
    assert resolve_method("auto", finetune=True) is GuidedTraining
    assert resolve_method(subclass, finetune=True) is subclass


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"options": {"smoothing": False}}, ("auto", {"adapting": False})),
        ({"options": {"width": 8}, "finetune": True}, ("source_only", {"width": 8})),
        ({"method": "spa", "options": {"width": 8, "k": 2}}, ("source_only", {"width": 8})),
        ({"method": CustomMethod}, (CustomMethod, {"width": 4})),
    ],
)
def test_baseline_has_the_declared_options_or_the_same_head(parameters, expected):
    baseline = DomainAdapter(**parameters).source_only()
    assert (baseline.method, baseline.options) == expected


@pytest.mark.parametrize(
    ("parameters", "node_count"),
    [
        ({"graph": label_graph}, "10,001"),
        ({"graph": partial(complete_graph, weight="cosine"), "finetune": True}, "10,001"),
        ({"method": "spa", "batch_size": 10_002}, "10,002"),
        ({"method": "gpda", "batch_size": 5002}, "10,004"),
    ],
)
def test_node_limit_is_checked_before_features_are_computed(parameters, node_count):
    backbone = nn.Module()  # raises NotImplementedError if it is called
    with pytest.raises(InputError, match=f"limited to 10,000 nodes.* {node_count}"):
        DomainAdapter(backbone=backbone, **parameters).fit(X, y, np.zeros((10_001, 8)))


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"method": "spaa"}, {}, "no method 'spaa': choose from auto"),
        ({"method": "os:system"}, {}, "subclass"),
        ({"method": "spa", "options": {"kk": 3}}, {}, "no option 'kk'"),
        ({"method": "spa", "conv": "GCNConv"}, {}, "no option 'conv'"),
        ({"method": "spa", "balanced": True}, {}, r"SPA cannot use balanced.*\['auto'\]"),
        ({"method": "spa", "options": {"alignment": "mixmatch"}}, {}, "fine-tun"),
        ({"method": "spa", "options": {"k": 0}}, {}, r"k must be in the range \[1, inf\), not 0"),
        ({"method": "spa", "options": {"k": "five"}}, {}, "k must be an integer, not 'five'"),
        ({"method": "spa", "options": {"beta": 5}}, {}, r"beta must be in the range \[0, 1\]"),
        ({"method": "spa", "options": {"norm": "group"}}, {}, "norm must be one of"),
        ({"steps": 0}, {}, "steps must be"),
        ({"learning_rate": float("nan")}, {}, r"learning_rate must be in the range \(0, inf\)"),
        ({"balanced": "no"}, {}, "balanced must be true or false"),
        ({"backbone": nn.Linear}, {}, "backbone must be a name or a torch.nn.Module"),
        ({"finetune": True}, {}, "needs images"),
        ({"image_size": 64}, {}, "image_size needs images"),
        ({"device": "tpu"}, {}, "device must be"),
        ({"target_classes": [7]}, {}, "7, which is not a class"),
        ({}, {"X": None}, "not a NoneType"),
        ({}, {"y": y[:-1]}, "60 samples, but y has 59"),
        ({}, {"y": [None] * 60}, "y has no label"),
        ({}, {"y": y + 0.5}, "y must give each sample one class"),
        ({}, {"y": y * 0}, "one class"),
        ({}, {"X_target": TARGET[:, :5]}, "X_target has 5 features"),
        ({}, {"X_target": TARGET * np.nan}, "NaN"),
        ({}, {"X_target": ["a.jpg"]}, "not images"),
        ({}, {"X_labeled": TARGET[:1], "y_labeled": [9]}, "9, which is not a class"),
        ({}, {"y_labeled": [0]}, "as X_labeled"),
    ],
)
def test_invalid_argument_is_named(parameters, arguments, message):
    with pytest.raises(InputError, match=message):
        DomainAdapter(**parameters).fit(**{"X": X, "y": y, "X_target": TARGET} | arguments)


@pytest.mark.parametrize("method", ["auto", "spa", "gpda"])
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda nodes: None, "must return a PyG Data"),
        (lambda nodes: Data(edge_index=nodes.sample_id.repeat(2, 1) + 64), "not their sample_id"),
    ],
)
def test_invalid_graph_function_is_explained(method, graph, message):
    with pytest.raises(InputError, match=message):
        create_small_adapter(method, graph=graph).fit(X, y, TARGET)


def test_out_of_memory_error_is_explained_outside_training(monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    model = DomainAdapter().fit(X, y, TARGET)
    monkeypatch.setattr("gda.methods.Propagation.predict", raise_out_of_memory)
    for call in (lambda: model.predict(TARGET), lambda: model.fit(X, y, TARGET)):
        with pytest.raises(GDAError, match="lower --image-size"):
            call()


def test_checkpoint_detects_a_changed_graph_function_or_input(tmp_path):
    model = DomainAdapter("spa", steps=2, checkpoint=tmp_path / "checkpoint")
    for _ in range(2):
        model.set_params(graph=lambda nodes: knn_graph(nodes, 3)).fit(X, y, TARGET)
    with pytest.raises(InputError, match="changed: the target"):
        model.fit(X, y, TARGET + 1)
    with pytest.raises(InputError, match="changed: graph"):
        model.set_params(graph=lambda nodes: knn_graph(nodes, 9)).fit(X, y, TARGET)


class Pooling(nn.Module):
    """Calls ``view``, as LeNet does, and has an output that its weights do not determine."""

    def __init__(self, pool):
        super().__init__()
        relu = nn.ReLU()
        self.pool = pool
        self.layers = nn.Sequential(relu, nn.Conv2d(3, 4, 3), relu, nn.BatchNorm2d(4))
        self.layers[3].running_mean += 1

    def forward(self, images):
        x = self.layers(images)
        return self.pool(x.view(len(x), -1).view(len(x), 4, -1), dim=2)


@pytest.mark.usefixtures("hide_gpu")
def test_frozen_custom_backbones_with_equal_weights_do_not_share_features(image_root):
    source = image_root / "source"
    images = ImageFiles(read_domain(source).samples, 18)[torch.arange(12)]
    for pool in (torch.mean, torch.amax):
        torch.manual_seed(0)
        backbone = Pooling(pool).eval()
        model = DomainAdapter(backbone=backbone, finetune=False, image_size=16).fit(source)
        expected = backbone(model.network_.encoder.prepare(images))
        torch.testing.assert_close(model.features(source), expected, rtol=0.03, atol=0.03)
