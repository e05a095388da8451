import copy
import math
import os
import re
import signal

import pytest
import safetensors.torch
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, PartialState
from samples import make_feature_domains, make_image_domains

from gda.errors import DivergenceError, GDAError, InputError
from gda.methods import GPDA, SPA, GuidedTraining, SourceOnly
from gda.nn import create_encoder
from gda.training import Checkpoint, History, Schedule, Trainer, TrainingInterrupted
from gda.training.batches import EpochSampler
from gda.training.trainer import TrainingModel


class SignalHook:
    """A forward hook that sends ``signum`` to this process during step ``step``."""

    def __init__(self, method, step, signum):
        self.calls, self.step, self.signum = 0, step, signum
        method.register_forward_hook(self)

    def __call__(self, *_):
        self.calls += 1
        if self.calls == self.step:
            os.kill(os.getpid(), self.signum)


def create_modules(method_class):
    torch.manual_seed(0)
    options = {"channels": 8, "neighbor_weight": 0.5} if method_class is GPDA else {}
    return method_class(100, 3, 17, refresh_every=4, dropout=0.2, **options), create_encoder(
        "digits_cnn"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method_class", "signum"), [(GPDA, signal.SIGINT), (GuidedTraining, signal.SIGTERM)]
)
def test_a_resumed_run_equals_an_uninterrupted_run(method_class, signum, tmp_path):
    def train(method, encoder, checkpoint=None):
        trainer = Trainer(Schedule(10, 8), "cpu", checkpoint=checkpoint, snapshot_every=3)
        history = trainer.fit(method, make_image_domains(), encoder)
        return method.state_dict(), encoder.state_dict(), history.losses, history.snapshots

    expected, checkpoint = train(*create_modules(method_class)), Checkpoint(tmp_path / "checkpoint")
    method, encoder = create_modules(method_class)
    SignalHook(method, 5, signum)
    with pytest.raises(TrainingInterrupted, match="after step 5"):
        train(method, encoder, checkpoint)
    method, encoder = create_modules(method_class)
    hook = SignalHook(method, 0, signum)
    torch.testing.assert_close(train(method, encoder, checkpoint), expected, rtol=0, atol=0)
    assert hook.calls == 5
    assert list(expected[3]) == [3, 6, 9, 10]


def test_a_checkpoint_of_another_run_is_refused_by_name(tmp_path):
    def train(**identity):
        checkpoint = Checkpoint(tmp_path / "checkpoint", identity)
        Trainer(Schedule(2), checkpoint=checkpoint).fit(SourceOnly(8, 3), make_feature_domains())

    train(rate=0.1, k=5)
    with pytest.raises(InputError, match=r"changed: k \(was 5, now 3\)\."):
        train(rate=0.1, k=3)


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:-10], id="truncated"),
        pytest.param(lambda content: content[:-10] + bytes(10), id="overwritten tensor"),
        pytest.param(lambda content: content.replace(b"step", b"stop"), id="missing key"),
        pytest.param(lambda content: content.replace(b"losses\\", b'losses"'), id="invalid JSON"),
        pytest.param(lambda content: safetensors.torch.save({}), id="no metadata"),
    ],
)
def test_a_corrupt_checkpoint_is_named(corrupt, tmp_path):
    path = tmp_path / "checkpoint"
    trainer = Trainer(Schedule(2), checkpoint=Checkpoint(path))
    trainer.fit(SourceOnly(8, 3), make_feature_domains())
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(GDAError, match=f"{re.escape(str(path))} is empty, corrupt"):
        trainer.fit(SourceOnly(8, 3), make_feature_domains())


class DivergingSPA(SPA):
    def forward(self, batch, progress):
        losses = super().forward(batch, progress)
        return losses | {"extra": losses["classification"] * (math.nan if progress >= 0.6 else 0)}


def test_a_non_finite_loss_names_its_term_and_step_and_keeps_the_last_finite_checkpoint(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint", every=2)
    method = DivergingSPA(8, 3, 45)
    with pytest.raises(DivergenceError, match="extra loss became nan at step 7"):
        Trainer(Schedule(10), "cpu", checkpoint=checkpoint).fit(method, make_feature_domains())
    model = TrainingModel(torch.nn.Identity(), method, torch.device("cpu"))
    optimizer = Schedule().create_optimizer(method, model.encoder)
    assert checkpoint.restore(model, optimizer, History()) == 6
    assert all(parameter.isfinite().all() for parameter in method.parameters())


def test_learning_rates_follow_the_dann_schedule():
    schedule = Schedule()
    optimizer = schedule.create_optimizer(SourceOnly(2, 2), torch.nn.Linear(2, 2))
    schedule.set_learning_rate(optimizer, 0.3)
    rates = [group["lr"] for group in optimizer.param_groups]
    assert rates == pytest.approx([0.01 / 4**0.75, 0.001 / 4**0.75])


def test_each_epoch_visits_every_sample_once_in_a_new_order():
    first, second, third = EpochSampler(7, 0).get_indices(0, 21).view(3, 7).tolist()
    assert sorted(first) == sorted(second) == sorted(third) == list(range(7))
    assert first != second
    assert EpochSampler(7, 0).get_indices(9, 7).tolist() == second[2:] + third[:2]


def test_refresh_and_prediction_preserve_batch_norm_statistics():
    encoder, method = create_encoder("digits_cnn"), GPDA(100, 3, channels=8, norm="batch")
    model, domains = TrainingModel(encoder, method, torch.device("cpu")), make_image_domains()
    method.class_weights.fill_(0.5)  # the largest is 1 after a refresh
    before = copy.deepcopy(model.state_dict())
    model.refresh(domains)
    model.predict_classes(domains.target)
    changed = [name for name, value in model.state_dict().items() if not value.equal(before[name])]
    assert changed == ["method.class_weights"]
    assert all(module.training for module in model.modules())


def test_the_backbone_runs_once_a_step():
    encoder = create_encoder("digits_cnn")
    sizes = []
    encoder.backbone.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    Trainer(Schedule(3, 4)).fit(SPA(100, 3, 17), make_image_domains(), encoder)
    assert sizes == [8, 8, 8]


@pytest.mark.slow
def test_compiled_training_matches_eager_training(monkeypatch):
    # The whole graph is traced as on a GPU; only the slow generation of kernels is left out.
    compile_ = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, mode: compile_(f, backend="aot_eager", fullgraph=True)
    )

    def compute_losses(compiled):
        torch.manual_seed(0)
        trainer = Trainer(Schedule(3, 4), compile=compiled)
        return trainer.fit(
            SourceOnly(100, 3), make_image_domains(), create_encoder("digits_cnn")
        ).losses

    torch.testing.assert_close(compute_losses(True), compute_losses(False), rtol=0.02, atol=0.02)


def test_training_preserves_the_global_random_state():
    method, before = GPDA(8, 3, channels=8), torch.get_rng_state()
    Trainer(Schedule(2)).fit(method, make_feature_domains())
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_losses_reach_tensorboard(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    trainer = Trainer(Schedule(60), log_with="tensorboard", log_dir=tmp_path)
    history = trainer.fit(SourceOnly(8, 3), make_feature_domains())
    events = EventAccumulator(str(tmp_path / "gda")).Reload().Scalars("classification")
    assert [event.step for event in events] == [50, 60]
    assert events[-1].value == pytest.approx(history.losses["classification"][-1])


def test_running_out_of_gpu_memory_names_the_settings():
    class OutOfMemoryMethod(SourceOnly):
        def forward(self, batch, progress):
            raise torch.OutOfMemoryError

    with pytest.raises(GDAError, match="lower --batch-size"):
        Trainer(Schedule(1)).fit(OutOfMemoryMethod(8, 3), make_feature_domains())


def test_a_fit_neither_sets_nor_follows_the_users_own_accelerator(tmp_path, monkeypatch):
    def compute_losses():
        torch.manual_seed(0)
        trainer = Trainer(Schedule(3), "cpu", log_with="tensorboard", log_dir=tmp_path)
        return trainer.fit(SourceOnly(8, 3), make_feature_domains()).losses

    monkeypatch.setattr(AcceleratorState, "_shared_state", {})
    monkeypatch.setattr(PartialState, "_shared_state", {})
    expected = compute_losses()
    assert PartialState._shared_state == AcceleratorState._shared_state == {}

    assert Accelerator(mixed_precision="bf16").mixed_precision == "bf16"
    states = dict(PartialState._shared_state), dict(AcceleratorState._shared_state)
    assert compute_losses() == expected
    assert states == (PartialState._shared_state, AcceleratorState._shared_state)
