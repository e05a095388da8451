import os
from pathlib import Path

import pytest
import timm
import torch
from hypothesis import settings
from safetensors.torch import save_file
from samples import write_color_images

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GDA_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def hide_gpu(monkeypatch):
    """Make the CPU the default device, in subprocesses too, for tests of bitwise equality."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def real_data():
    if not os.environ.get("GDA_DATA"):
        pytest.skip("GDA_DATA is not set")
    return Path(os.environ["GDA_DATA"])


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """Settings for a timm backbone that needs no download."""
    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), weights)
    return {"backbone": "test_resnet", "weights": weights, "image_size": 32}


@pytest.fixture
def image_directories(tmp_path):
    """A source and a brighter target, both as class directories."""
    return write_color_images(tmp_path / "source"), write_color_images(
        tmp_path / "target", 5, 15, seed=1
    )
