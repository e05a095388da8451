"""Every release must open these saved runs. Add one for each new format; never change one."""

import csv
from pathlib import Path

import numpy as np
import pytest
import timm
from samples import sample_blobs

from gda import DomainAdapter


@pytest.mark.parametrize(
    "run", sorted((Path(__file__).parent / "saved_runs").iterdir()), ids=lambda run: run.name
)
def test_released_run_gives_its_recorded_predictions(run):
    model, (target, _) = DomainAdapter.load(run), sample_blobs(12, shift=1.0, seed=1)
    with (run / "predictions.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert model.predict(target).tolist() == [row["label"] for row in rows]
    assert model.transduction_.tolist() == [row["label"] for row in rows]
    actual = np.stack([model.predict_proba(target).max(axis=1), model.novelty(target)], axis=1)
    expected = [[float(row["confidence"]), float(row["novelty"])] for row in rows]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    "directory",
    sorted((Path(__file__).parent / "released_models").iterdir()),
    ids=lambda directory: directory.name,
)
def test_released_model_gives_its_recorded_outputs(directory, monkeypatch):
    # The outputs were recorded in float32.
    monkeypatch.setattr("torch.cpu.get_capabilities", dict)
    model, expected = (
        DomainAdapter.load(directory, device="cpu"),
        np.load(directory / "expected.npz"),
    )
    X = expected["X"]
    np.testing.assert_allclose(model.predict_proba(X), expected["probabilities"], atol=1e-5)
    np.testing.assert_allclose(model.novelty(X), expected["novelty"], atol=1e-5)
    np.testing.assert_array_equal(model.transduction_, expected["transduction"])


@pytest.mark.slow
def test_classifier_that_was_saved_with_its_head_predicts_from_its_logits(tmp_path, monkeypatch):
    backbone = timm.create_model("test_resnet", num_classes=7)
    images = np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)
    with monkeypatch.context() as patch:  # version 0.1 kept the head
        patch.setattr("gda.nn.backbones._remove_head", lambda network: None)
        model = DomainAdapter(backbone=backbone, finetune=False, image_size=32)
        model.fit(images, [0, 1] * 3).save(tmp_path)
    loaded = DomainAdapter.load(tmp_path, backbone=backbone)
    assert loaded.features(images).shape == (6, 7)
    np.testing.assert_allclose(loaded.predict_proba(images), model.predict_proba(images), atol=1e-5)
