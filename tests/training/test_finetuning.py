"""Fine-tuning from the frozen fit, LARS, and the rollback of a regression."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from gda import DomainAdapter
from gda.data import Batch
from gda.errors import FinetuningWarning, InputError
from gda.methods import SourceOnly
from gda.nn import Standardizer
from gda.training import History, Schedule
from gda.training.finetuning import (
    Diagnostics,
    FinetuningResult,
    diagnose_model,
    find_regression,
    has_trained_weights,
)
from gda.training.schedule import normalize_gradients

LABELS = np.arange(60) % 3
SOURCE, TARGET = (
    3 * np.eye(3, 32)[LABELS] + np.random.default_rng(0).normal(0, 0.4, (2, 60, 32))
).astype("float32")


def create_trained_backbone():
    """Return a module whose weight has a dominant direction, as training produces."""
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU())
    backbone[0].weight.data[:, 0] += 0.5
    return backbone


def fit_model(method="dann", **parameters):
    defaults = {"backbone": create_trained_backbone(), "steps": 20, "options": {"width": 16}}
    model = DomainAdapter(method, device="cpu", **defaults | parameters)
    return model.fit(SOURCE, LABELS, X_target=TARGET)


class CollapsingMethod(SourceOnly):
    """Trains the backbone, but not the head, towards a constant output."""

    def forward(self, batch, progress):
        losses = super().forward(batch, progress)
        if batch.source.requires_grad:
            return {"classification": 0 * losses["classification"] + batch.source.var(dim=0).sum()}
        return losses


class DivergingMethod(SourceOnly):
    def forward(self, batch, progress):
        scale = math.nan if batch.source.requires_grad else 1
        return {name: scale * loss for name, loss in super().forward(batch, progress).items()}


@pytest.mark.parametrize("gradient_scale", [1e-6, 1, 1e6])
def test_normalized_gradient_depends_only_on_its_direction_and_depth(gradient_scale):
    weight, bias, unused = (nn.Parameter(torch.tensor(x)) for x in ([6.0, 8], [0.0] * 4, [1.0]))
    weight.grad = gradient_scale * torch.tensor([-4.0, 3])
    bias.grad = gradient_scale * torch.ones(4)
    normalize_gradients([weight, bias, unused])
    assert weight.grad.tolist() == pytest.approx([-0.4 * 0.02**0.5, 0.3 * 0.02**0.5])
    assert bias.grad.tolist() == pytest.approx([5e-5] * 4)
    assert unused.grad is None


def test_zero_gradient_stays_zero():
    weight = nn.Parameter(torch.ones(3))
    weight.grad = torch.zeros(3)
    normalize_gradients([weight])
    assert weight.grad.tolist() == [0, 0, 0]


def test_gradient_normalization_reads_no_value():
    weight = nn.Parameter(torch.empty(2, 3, device="meta"))
    weight.grad = torch.empty_like(weight)
    normalize_gradients([weight])
    assert weight.grad.is_meta


@pytest.mark.parametrize(("step", "warmup"), [(0, 0.1), (4, 0.5), (9, 1), (50, 1)])
def test_lars_warms_up_only_the_encoder(step, warmup):
    schedule = Schedule(100, encoder_optimizer="lars")
    optimizer = schedule.create_optimizer(SourceOnly(2, 2), nn.Linear(2, 2))
    schedule.set_learning_rate(optimizer, step / 100)
    rate = 0.01 / (1 + step / 10) ** 0.75
    assert [x["lr"] for x in optimizer.param_groups] == pytest.approx([rate, 0.1 * rate * warmup])


def test_unknown_optimizer_is_refused():
    with pytest.raises(InputError, match=r"optimizer must be .*lars.*adam"):
        fit_model(backbone_optimizer="adam")


@pytest.mark.parametrize(
    "initialize", [nn.init.normal_, nn.init.xavier_uniform_, nn.init.orthogonal_, nn.init.zeros_]
)
@pytest.mark.parametrize("shape", [(16, 4), (1, 50), (64, 64), (32, 3, 5, 5)])
def test_initialized_weights_are_not_reported_as_trained(initialize, shape):
    torch.manual_seed(0)
    assert not has_trained_weights(nn.ParameterList([initialize(torch.empty(shape))]))


def test_trained_weights_are_detected():
    assert has_trained_weights(create_trained_backbone())
    assert not has_trained_weights(nn.Sequential(nn.LazyLinear(3), nn.ReLU()))


@pytest.mark.parametrize(
    ("finetuned", "expected"),
    [
        (Diagnostics(0.86, 0.71, 5.1), None),
        (Diagnostics(0.84, 0.9, 10), "source accuracy fell from 90.0% to 84.0%"),
        (Diagnostics(1, 0.9, 4.9), "predicted classes fell from 10.0 to 4.9"),
        (Diagnostics(1, 0.69, 10), "target samples fell from 0.80 to 0.69"),
    ],
)
def test_each_measure_detects_a_regression(finetuned, expected):
    reason = find_regression(Diagnostics(0.9, 0.8, 10), finetuned)
    assert reason is None if expected is None else reason.endswith(expected)


@pytest.mark.parametrize(
    ("predictions", "agreement", "class_count"),
    [([0] * 6 + [1] * 6, 1, 2), ([0, 1] * 6, (2 / 5 - 0.5) / 0.5, 2), ([0] * 12, 0, 1)],
)
def test_diagnostics_on_two_clusters_of_six(predictions, agreement, class_count):
    method = SourceOnly(2, 2)
    method.bottleneck = nn.Identity()
    method.classifier = nn.Linear(2, 2, bias=False)
    nn.init.eye_(method.classifier.weight)
    features = Batch(torch.eye(2), torch.tensor([0, 0]), torch.eye(2)[predictions])
    model = FinetuningResult(method, Standardizer(2), History(), features)
    diagnostics = diagnose_model(model, torch.eye(2).repeat_interleave(6, dim=0))
    assert list(vars(diagnostics).values()) == pytest.approx([0.5, agreement, class_count])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["source_only", "dann", "spa", "gpda", "auto"])
def test_default_finetuning_changes_the_weights_slightly_and_keeps_batch_statistics(method):
    model, pretrained = fit_model(method), create_trained_backbone()
    encoder = model.network_.encoder
    change = (encoder[0].weight - pretrained[0].weight).norm() / pretrained[0].weight.norm()
    assert 0 < change < 0.01
    assert encoder[1].running_mean.equal(pretrained[1].running_mean)
    assert model.plan_.rollback_reason is None
    assert (model.transduction_ == LABELS).mean() > 0.9
    np.testing.assert_allclose(model.predict_proba(TARGET), model.label_distributions_, atol=1e-5)


def test_sgd_updates_batch_statistics_and_does_not_standardize(monkeypatch):
    monkeypatch.setattr("gda.training.finetuning.find_regression", lambda *_: None)
    network = fit_model(backbone_optimizer="sgd", steps=60).network_
    assert network.encoder[1].running_mean.any()
    assert network.standardizer.scale == 1


def test_untrained_module_is_trained_without_a_frozen_fit():
    torch.manual_seed(0)
    model = fit_model(backbone=nn.Linear(32, 32))
    assert model.network_.standardizer.scale == 1


@pytest.mark.parametrize("optimizer", ["lars", "sgd"])
@pytest.mark.parametrize(
    ("method", "reason"),
    [(CollapsingMethod, "source accuracy fell"), (DivergingMethod, "loss became nan")],
)
def test_regression_is_rolled_back_to_the_frozen_fit(method, reason, optimizer, tmp_path):
    with pytest.warns(FinetuningWarning, match=reason):
        model = fit_model(method, backbone_optimizer=optimizer, backbone_rate=300)
    expected = fit_model(method, finetune=False).predict_proba(TARGET)
    model.save(tmp_path)
    loaded = DomainAdapter.load(tmp_path, method=method, backbone=create_trained_backbone())
    assert reason in loaded.plan_.rollback_reason
    np.testing.assert_allclose(model.label_distributions_, expected, atol=1e-6)
    np.testing.assert_allclose(loaded.predict_proba(TARGET), expected, atol=1e-6)


def test_resumed_finetuning_equals_an_uninterrupted_run(tmp_path):
    first, resumed = (fit_model(checkpoint=tmp_path / "checkpoint") for _ in range(2))
    np.testing.assert_array_equal(resumed.label_distributions_, first.label_distributions_)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["source_only", "dann", "spa", "gpda", "pada", "auto"])
def test_overflow_is_rolled_back_with_every_method(method):
    with pytest.warns(FinetuningWarning):
        model = fit_model(method, backbone_rate=1e30)
    assert model.network_.encoder[0].weight.equal(create_trained_backbone()[0].weight)
    assert (model.predict(TARGET) == LABELS).mean() > 0.7
    assert model.source_only().finetune is False


def test_overflow_in_the_last_step_is_rolled_back():
    with pytest.warns(FinetuningWarning, match="stopped being finite at step 1"):
        fit_model("auto", backbone_rate=1e50, steps=1)


@pytest.mark.parametrize("method", [CollapsingMethod, DivergingMethod])
def test_resumed_run_repeats_the_rollback(method, tmp_path):
    models = []
    for _ in range(2):
        with pytest.warns(FinetuningWarning):
            models.append(fit_model(method, backbone_rate=300, checkpoint=tmp_path / "checkpoint"))
    assert models[1].plan_ == models[0].plan_
    np.testing.assert_array_equal(models[1].label_distributions_, models[0].label_distributions_)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gda.errors.FinetuningWarning")
@pytest.mark.parametrize("backbone_rate", [0.1, 1e30])
def test_loaded_auto_model_adapts_to_a_new_target(backbone_rate, tmp_path):
    fit_model("auto", backbone_rate=backbone_rate).save(tmp_path)
    model = DomainAdapter.load(tmp_path, backbone=create_trained_backbone()).fit_target(
        TARGET + 0.1
    )
    assert (model.transduction_ == LABELS).mean() > 0.9
    assert bool(model.plan_.rollback_reason) == (backbone_rate > 1)


@pytest.mark.parametrize("finetune", [False, True])
def test_lazy_layer_is_initialized_in_the_copy_of_the_module(finetune, tmp_path):
    backbone = nn.LazyLinear(16)
    model = fit_model(backbone=backbone, finetune=finetune, checkpoint=tmp_path / "checkpoint")
    assert backbone.has_uninitialized_params()
    model.save(tmp_path / "model")
    probabilities = DomainAdapter.load(tmp_path / "model", backbone=backbone).predict_proba(TARGET)
    np.testing.assert_allclose(probabilities, model.label_distributions_, atol=1e-6)
