"""The second fit that replaces a collapsed adversarial run."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from gda import DomainAdapter
from gda.errors import CollapseWarning
from gda.methods import DANN
from gda.runs import adapt, print_summary, read_task

pytestmark = pytest.mark.slow

LABELS = np.arange(60) % 3
SOURCE, TARGET = (
    3 * np.eye(3, 8)[LABELS] + np.random.default_rng(0).normal(0, 0.4, (2, 60, 8))
).astype("float32")


class CollapsingDANN(DANN):
    """Pushes every target sample into class 0, with a weight that ramps."""

    def forward(self, batch, progress):
        logits = self.heads(batch)[1]
        collapse = -logits.target.log_softmax(dim=1)[:, 0].mean()
        return {"classification": self.classification(logits), "collapse": 9 * progress * collapse}


def create_model(method=CollapsingDANN, **parameters):
    return DomainAdapter(method, steps=50, options={"width": 16}, device="cpu", **parameters)


@pytest.mark.parametrize("has_backbone", [False, True])
def test_collapse_is_replaced_by_a_fit_without_the_ramp(has_backbone, tmp_path):
    torch.manual_seed(0)
    backbone = nn.Linear(8, 8) if has_backbone else None
    expected = create_model("source_only", backbone=backbone).fit(SOURCE, LABELS).predict(TARGET)
    for _ in range(2):  # the second fit resumes from the first one's checkpoint
        model = create_model(backbone=backbone, checkpoint=tmp_path / "checkpoint")
        with pytest.warns(CollapseWarning, match=r"from 3\.0 to 1\.0"):
            model.fit(SOURCE, LABELS, X_target=TARGET)
        assert not any(model.history_.losses["collapse"])
        assert (model.transduction_ == expected).mean() > 0.95
    model.save(tmp_path / "model")
    loaded = DomainAdapter.load(tmp_path / "model", method=CollapsingDANN, backbone=backbone)
    assert loaded.plan_ == model.plan_
    np.testing.assert_array_equal(loaded.predict(TARGET), model.transduction_)


def test_target_of_one_class_keeps_its_adaptation():
    model = create_model().fit(SOURCE, LABELS, X_target=TARGET[LABELS == 0])
    assert model.plan_.collapse_reason is None
    assert any(model.history_.losses["collapse"])


def test_collapse_is_in_the_output_the_metrics_and_the_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("source.npz", X=SOURCE, y=LABELS)
    np.savez("target.npz", X=TARGET)
    with pytest.warns(CollapseWarning):
        metrics = adapt(create_model(), read_task([Path("source.npz")], Path("target.npz")), "run")
    print_summary(metrics, "run")
    expected = f"discarded because {metrics['collapse_reason']}"
    assert expected in capsys.readouterr().out
    assert expected in Path("run/report.html").read_text("utf-8")
