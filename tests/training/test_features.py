import os
import shutil

import pytest
import torch

from gda.data import ImageFiles, read_domain
from gda.errors import GDAError, InputError
from gda.files import get_cache_directory
from gda.nn import create_encoder
from gda.training import cached_features, encode, feature_cache

CPU = torch.device("cpu")


@pytest.fixture
def encoded_counts(monkeypatch):
    """The number of images that each call encodes."""
    counts, encode_batches = [], feature_cache.encode_batches

    def count_and_encode(encoder, images, ids, *rest):
        counts.append(len(ids))
        return encode_batches(encoder, images, ids, *rest)

    monkeypatch.setattr(feature_cache, "encode_batches", count_and_encode)
    return counts


def load_features(directory, backbone, **changes):
    encoder = create_encoder(**backbone | changes)
    images = ImageFiles(read_domain(directory).samples, encoder.preprocessing.resize)
    return cached_features(encoder, images, CPU)


def test_features_follow_content_not_names(
    image_directories, tiny_backbone, encoded_counts, tmp_path
):
    source, target = image_directories
    first = load_features(source, tiny_backbone)
    assert torch.equal(
        load_features(shutil.copytree(source, tmp_path / "copy"), tiny_backbone), first
    )
    assert torch.equal(load_features(source / "green", tiny_backbone), first[6:12])
    shutil.copy(target / "red/red0.png", source / "blue/blue0.png")
    changed = (load_features(source, tiny_backbone) != first).any(dim=1)
    assert changed.nonzero().tolist() == [[0]]
    assert encoded_counts == [18, 1]


def test_other_weights_or_sizes_miss_the_cache(image_directories, tiny_backbone, encoded_counts):
    load_features(image_directories[0], tiny_backbone)
    load_features(image_directories[0], tiny_backbone, image_size=48)
    load_features(image_directories[0], tiny_backbone, weights=None, pretrained=False)
    assert encoded_counts == [18, 18, 18]


def test_a_truncated_shard_is_recomputed(image_directories, tiny_backbone, encoded_counts):
    first = load_features(image_directories[0], tiny_backbone)
    (shard,) = get_cache_directory().rglob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-100])
    assert torch.equal(load_features(image_directories[0], tiny_backbone), first)
    load_features(image_directories[0], tiny_backbone)
    assert encoded_counts == [18, 18]


def test_least_recently_used_shards_are_evicted(
    image_directories, tiny_backbone, encoded_counts, monkeypatch
):
    def list_shards():
        return set(get_cache_directory().rglob("*.safetensors"))

    shards = {}
    for timestamp, color in enumerate(["red", "green"]):
        load_features(image_directories[0] / color, tiny_backbone)
        (shards[color],) = list_shards() - set(shards.values())
        os.utime(shards[color], (timestamp, timestamp))
    monkeypatch.setenv("GDA_FEATURE_CACHE_GB", str(2.5 * shards["red"].stat().st_size / 1e9))
    load_features(
        image_directories[0] / "red", tiny_backbone
    )  # the oldest shard becomes the most recent
    load_features(image_directories[0] / "blue", tiny_backbone, image_size=48)  # another encoder
    assert encoded_counts == [6, 6, 6]
    assert len(list_shards()) == 2
    assert shards["red"].exists()
    assert not shards["green"].exists()


def test_features_larger_than_the_limit_are_returned(image_directories, tiny_backbone, monkeypatch):
    monkeypatch.setattr(feature_cache, "SHARD_SIZE", 4)
    expected = load_features(image_directories[0], tiny_backbone)
    assert len(list(get_cache_directory().rglob("*.safetensors"))) == 5
    monkeypatch.setenv("GDA_FEATURE_CACHE_GB", "0")
    for _ in range(2):  # from the cache, and then without it
        assert torch.equal(load_features(image_directories[0], tiny_backbone), expected)
        assert not list(get_cache_directory().rglob("*.safetensors"))


@pytest.mark.parametrize("limit", ["ten", "-1", "nan"])
def test_an_invalid_cache_limit_is_named(limit, image_directories, tiny_backbone, monkeypatch):
    monkeypatch.setenv("GDA_FEATURE_CACHE_GB", limit)
    with pytest.raises(InputError, match=f"GDA_FEATURE_CACHE_GB .* not '{limit}'"):
        load_features(image_directories[0], tiny_backbone)


def test_an_unwritable_cache_names_its_setting(image_directories, tiny_backbone, monkeypatch):
    monkeypatch.setenv("GDA_CACHE", str(image_directories[0] / "red/red0.png"))
    with pytest.raises(GDAError, match="set GDA_CACHE"):
        load_features(image_directories[0], tiny_backbone)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["test_resnet", "resnet18", "test_vit", "test_efficientnet", "digits_cnn"]
)
def test_the_optimized_copy_matches_the_encoder(name):
    torch.manual_seed(0)
    encoder = create_encoder(name, pretrained=False, image_size=32)
    preprocessing = encoder.preprocessing
    images = torch.randint(
        256,
        (6, len(preprocessing.mean), preprocessing.resize, preprocessing.resize),
        dtype=torch.uint8,
    )
    with torch.no_grad():
        encoder(images)  # moves the batch-norm statistics away from the identity
        expected = encoder.eval()(images)
    error = (encode(encoder, images, CPU) - expected).norm(dim=1) / expected.norm(dim=1)
    assert error.max() < 0.03  # bfloat16, where the machine has it
