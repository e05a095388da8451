"""Saving, loading and exporting."""

import json
import socket

import numpy as np
import onnxruntime
import pytest
import torch
from samples import sample_blobs
from torch_geometric.nn import GATv2Conv, SAGEConv

from gda import DomainAdapter
from gda.data import ImageFiles, read_domain
from gda.errors import InputError
from gda.estimator.export import export_onnx
from gda.graph import knn_graph

X, y = sample_blobs()
TARGET, _ = sample_blobs(45, shift=1.0, seed=1)


def assert_equal_outputs(loaded, model, samples):
    assert np.array_equal(loaded.predict_proba(samples), model.predict_proba(samples))
    assert np.array_equal(loaded.novelty(samples), model.novelty(samples))
    assert loaded.predict(samples).tolist() == model.predict(samples).tolist()
    assert loaded.transduction_.tolist() == model.transduction_.tolist()


@pytest.mark.parametrize("target", [TARGET, None], ids=["adapted", "source only"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"target_classes": np.array([10, 11])},
        {"method": "spa", "graph": lambda nodes: knn_graph(nodes, 2)},
        {"method": "gpda", "conv": GATv2Conv, "options": {"channels": 8}},
        {"method": "cdan", "options": {"width": 2048}},
    ],
)
def test_loaded_model_has_equal_outputs(parameters, target, tmp_path):
    model = DomainAdapter(steps=3, **parameters).fit(X, y + 10, target)
    model.save(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["config.json", "model.safetensors"]
    assert_equal_outputs(DomainAdapter.load(tmp_path), model, TARGET)


@pytest.mark.slow
@pytest.mark.parametrize("finetune", [False, True])
def test_loading_a_backbone_needs_no_network(
    finetune, image_root, tiny_backbone, tmp_path, monkeypatch
):
    model = DomainAdapter(finetune=finetune, steps=2, **tiny_backbone).fit(
        image_root / "source", None, image_root / "target"
    )
    model.save(tmp_path / "model")
    monkeypatch.setattr(socket, "socket", None)
    assert_equal_outputs(DomainAdapter.load(tmp_path / "model"), model, image_root / "target")


@pytest.mark.parametrize(
    "code",
    [
        {"conv": lambda a, b: SAGEConv(a, b)},
        {"backbone": torch.nn.Linear(8, 4)},
        {"method": "gda.methods.gpda:GPDA"},
    ],
)
def test_custom_code_must_be_passed_to_load(code, tmp_path):
    model = DomainAdapter(**{"method": "gpda", "steps": 2, "options": {"channels": 8}} | code)
    model.fit(X, y, TARGET).save(tmp_path)
    with pytest.raises(InputError, match=f"pass it again, as load\\(..., {next(iter(code))}="):
        DomainAdapter.load(tmp_path)
    assert_equal_outputs(DomainAdapter.load(tmp_path, **code), model, TARGET)


@pytest.fixture
def saved_directory(tmp_path):
    DomainAdapter().fit(X, y, TARGET).save(tmp_path)
    return tmp_path


def edit_config(directory, change):
    config = json.loads((directory / "config.json").read_text())
    change(config)
    (directory / "config.json").write_text(json.dumps(config))


def test_import_path_in_the_config_is_not_imported(saved_directory):
    edit_config(
        saved_directory,
        lambda config: config["parameters"].update(method="gda.methods:Propagation"),
    )
    with pytest.raises(InputError, match="never imported"):
        DomainAdapter.load(saved_directory)


def test_newer_format_version_is_refused(saved_directory):
    edit_config(saved_directory, lambda config: config.update(format_version=3))
    with pytest.raises(InputError, match="upgrade"):
        DomainAdapter.load(saved_directory)


def test_pickles_and_other_paths_are_refused(saved_directory):
    torch.save({}, saved_directory / "model.safetensors")
    with pytest.raises(InputError, match="pickled"):
        DomainAdapter.load(saved_directory)
    with pytest.raises(InputError, match="not a saved gda model"):
        DomainAdapter.load(saved_directory / "model.safetensors")


def export_and_open(model, directory):
    export_onnx(model, directory / "model.onnx")
    assert b"site-packages" not in (directory / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(directory / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    return session, {name: json.loads(text) for name, text in metadata.items()}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "gpda"])
def test_onnx_agrees_on_vectors(method, tmp_path):
    model = DomainAdapter(method, steps=3).fit(X, y, TARGET)
    session, metadata = export_and_open(model, tmp_path)
    assert metadata["classes"] == [0, 1, 2]
    for rows in (TARGET, TARGET[:1]):
        probabilities, novelty = session.run(None, {"features": rows})
        np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=1e-4)
        np.testing.assert_allclose(novelty, model.novelty(rows), atol=1e-4)


@pytest.mark.slow
def test_large_onnx_model_has_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr("gda.estimator.export.MAX_EMBEDDED_BYTES", 1000)
    model = DomainAdapter("source_only", steps=3).fit(X, y)
    with torch.inference_mode(), torch.autocast("cpu"):
        session, _ = export_and_open(model, tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    probabilities, _ = session.run(None, {"features": TARGET})
    np.testing.assert_allclose(probabilities, model.predict_proba(TARGET), atol=1e-4)


@pytest.mark.slow
def test_onnx_agrees_on_images(image_root, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("GDA_PRECISION", "float32")  # as the exported model computes
    model = DomainAdapter(**tiny_backbone).fit(
        image_root / "source", X_target=image_root / "target"
    )
    session, metadata = export_and_open(model, tmp_path)
    preprocessing = metadata["preprocessing"]
    files = ImageFiles(
        read_domain(image_root / "target").samples,
        preprocessing["resize"],
        preprocessing["interpolation"],
    )
    probabilities, _ = session.run(None, {"images": files[torch.arange(9)].contiguous().numpy()})
    labels = [metadata["classes"][index] for index in probabilities.argmax(axis=1)]
    assert labels == model.predict(image_root / "target").tolist()
    np.testing.assert_allclose(probabilities, model.predict_proba(image_root / "target"), atol=1e-3)


def test_save_does_not_overwrite_foreign_files(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match="not gda's"):
        DomainAdapter().fit(X, y).save(tmp_path)
