import os
import pickle
import shutil
import time
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset
from xxhash import xxh3_128_digest

from gda import files as files_module
from gda.data import DatasetImages, ImageFiles, UnreadableImagesError, decode_all
from gda.errors import GDAError, InputError
from gda.files import get_cache_directory

NHWC = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), dtype=np.uint8)
NCHW = torch.tensor(NHWC).permute(0, 3, 1, 2).contiguous()
INDICES = torch.tensor([3, 0, 3])


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    paths = [tmp_path / f"{number}.png" for number in range(len(NHWC))]
    for path, pixels in zip(paths, NHWC, strict=True):
        Image.fromarray(pixels).save(path)
    return paths


def test_batches_follow_the_order_of_indices(paths):
    limit = Image.MAX_IMAGE_PIXELS
    batch = ImageFiles(paths, 8)[INDICES]
    assert torch.equal(batch, NCHW[INDICES])
    assert batch.is_contiguous(memory_format=torch.channels_last)
    assert ImageFiles(paths, 4, channels=1)[INDICES[:0]].shape == (0, 1, 4, 4)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_digests_follow_content_not_names(paths):
    before = ImageFiles(paths, 8).digests()
    assert {len(digest) for digest in before} == {16}
    assert len(set(before)) == 5
    shutil.copy(paths[1], paths[0])
    assert ImageFiles(paths, 8).digests() == [before[1], *before[1:]]


def test_one_error_names_every_unreadable_file(paths):
    paths[0].write_bytes(b"")
    paths[4].write_bytes(paths[4].read_bytes()[:100])
    with pytest.raises(UnreadableImagesError, match="--skip-unreadable") as caught:
        ImageFiles(paths, 8)[INDICES]
    error = pickle.loads(pickle.dumps(caught.value))
    assert list(error.files) == [paths[0], paths[4]]
    assert all(str(path) in str(error) for path in error.files)


@pytest.mark.parametrize(
    "dataset",
    [
        NCHW,
        NHWC,
        NCHW / 255,
        NHWC / 255,
        NHWC.astype(np.int64),
        list(NHWC),
        [(Image.fromarray(pixels), "label") for pixels in NHWC],
        TensorDataset(NCHW / 255, torch.zeros(5)),
    ],
)
def test_every_form_of_dataset_gives_the_same_batch(dataset):
    images = DatasetImages(dataset, 8)
    assert len(images) == len(set(images.digests())) == 5
    assert torch.equal(images[INDICES], NCHW[INDICES])
    assert images[INDICES].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("size", [5, 12])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
def test_a_tensor_is_resized_as_files_are(size, channels, interpolation):
    grey = NHWC[..., 0]
    resampling = Image.Resampling[interpolation.upper()]
    expected = np.array([Image.fromarray(one).resize((size, size), resampling) for one in grey])
    batch = decode_all(DatasetImages(grey, size, interpolation, channels))
    assert batch.shape == (5, channels, size, size)
    np.testing.assert_allclose(batch[:, -1].int(), expected, atol=1)


def test_greyscale_conversion_uses_luminance():
    red = torch.tensor([255, 0, 0], dtype=torch.uint8).view(1, 3, 1, 1)
    assert decode_all(DatasetImages(red, 1, channels=1)).item() == round(0.299 * 255)


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (NCHW / 128 - 1, "already normalised"),
        (NCHW * torch.nan, "NaN"),
        (torch.zeros(5, 7, 8, 8), r"not \[7, 8, 8\]"),
        (torch.zeros(5, 8), r"not \[8\]"),
        ([{"image": 0}] * 5, "holds a dict"),
    ],
)
def test_errors_name_their_cause(dataset, cause):
    with pytest.raises(InputError, match=cause):
        DatasetImages(dataset, 8)[INDICES]


def test_images_over_the_memory_limit_use_an_unlinked_file(paths, monkeypatch):
    monkeypatch.setattr("gda.data.images._get_available_memory", lambda: 0)
    monkeypatch.setattr("gda.data.images._MAX_CHUNK_IMAGES", 2)
    assert torch.equal(decode_all(ImageFiles(paths, 8)), NCHW)
    assert not list(get_cache_directory().iterdir())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(GDAError, match="GDA_CACHE"):
        decode_all(ImageFiles(paths, 8))


@pytest.mark.parametrize(("age", "reads"), [(0, 3), (60, 2)])
def test_an_old_file_is_hashed_once_and_again_when_it_changes(age, reads, tmp_path, monkeypatch):
    path = tmp_path / "frame.bmp"
    monkeypatch.setattr(files_module, "time", SimpleNamespace(time=lambda: time.time() + age))
    monkeypatch.setattr(files_module, "_read_digest", read := Mock(wraps=files_module._read_digest))
    path.write_bytes(b"one")
    assert files_module.hash_file(path) == files_module.hash_file(path) == xxh3_128_digest(b"one")
    path.write_bytes(b"two")
    os.utime(path, (0, 0))
    assert files_module.hash_file(path) == xxh3_128_digest(b"two")
    assert read.call_count == reads


def test_one_color_image_is_not_read_as_a_batch_of_its_rows():
    image = np.zeros((20, 30, 3), np.uint8)
    with pytest.raises(InputError, match=r"\[20, 30, 3\] is that of one colour image"):
        DatasetImages(image, 8)
    assert len(DatasetImages([image], 8)) == 1
