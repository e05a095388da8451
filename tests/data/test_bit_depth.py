"""Images of more than 8 bits a channel decode to the pixels of their 8-bit copies."""

import struct
import zlib
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image, TiffImagePlugin

from gda.data import DatasetImages, ImageFiles, decode_all, decoding
from gda.errors import InputError

# A dark, a medium and a bright image, which together span 0 to 255.
COLOR = np.random.default_rng(0).integers(0, 86, (3, 8, 8, 3))
COLOR[:, 0, :2] = [[0], [85]]
COLOR += np.array([0, 85, 170]).reshape(3, 1, 1, 1)
GREY = COLOR[..., 0]


def write_png(path, pixels):
    """Write 16-bit greyscale or colour, of which Pillow can write only the first."""
    height, width, channels = np.atleast_3d(pixels).shape
    header = struct.pack(">2I5B", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = [b"IHDR" + header, b"IDAT" + data, b"IEND"]
    content = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(content))


def write_tiff(path, pixels, compress=False):
    """Write one strip in the dtype of ``pixels``."""
    height, width, channels = np.atleast_3d(pixels).shape
    data = zlib.compress(pixels.tobytes()) if compress else pixels.tobytes()
    is_big_endian = pixels.dtype.byteorder == ">"
    header = b"MM\0*\0\0\0\x08" if is_big_endian else b"II*\0\x08\0\0\0"
    tags = TiffImagePlugin.ImageFileDirectory_v2(header)
    tags.update({256: width, 257: height, 258: (8 * pixels.itemsize,) * channels})
    tags.update({259: 8 if compress else 1, 262: 2 if channels == 3 else 1, 273: 0, 277: channels})
    tags.update({278: height, 279: len(data), 339: {"u": 1, "i": 2, "f": 3}[pixels.dtype.kind]})
    path.write_bytes(header + tags.tobytes(8) + data)


def write_images(directory, images, suffix="tif", **options):
    paths = [directory / f"{row}.{suffix}" for row in range(len(images))]
    for path, pixels in zip(paths, images, strict=True):
        {"tif": write_tiff, "png": write_png}[suffix](path, pixels, **options)
    return paths


def assert_decodes_to(images, expected):
    pixels = decode_all(images).permute(0, 2, 3, 1).int()
    expected = np.broadcast_to(expected.reshape(*pixels.shape[:3], -1), pixels.shape)
    np.testing.assert_allclose(pixels, expected, atol=1)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("original", [GREY, COLOR], ids=["grey", "color"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [("u2", {"suffix": "png"}), ("<u2", {}), (">u2", {}), ("<u2", {"compress": True})],
)
def test_unsigned_values_in_16_bit_files(tmp_path, bits, original, dtype, options):
    values = (original * ((2**bits - 1) / 255)).round().astype(dtype)
    images = ImageFiles(write_images(tmp_path, values, **options), 8)
    assert images.value_range == (0, 2**bits - 1)
    assert_decodes_to(images, original)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("i2", -1024, 3071),
        ("i2", -32768, 32767),
        ("i4", -5, 10**6),
        ("u2", 7000, 8000),
        ("f4", 0, 1),
        ("f4", 0, 1e-4),
        ("f4", -1, 1),
        ("f4", 280, 310),
        ("f4", -3e38, 3e38),
    ],
)
def test_signed_offset_and_float_values(tmp_path, dtype, low, high):
    values = (low + GREY / 255 * (high - low)).astype(dtype)
    assert_decodes_to(ImageFiles(write_images(tmp_path, values), 8), GREY)


@pytest.mark.parametrize("color", [GREY[..., None], COLOR], ids=["grey", "color"])
def test_16_bit_alpha_is_not_part_of_the_range(tmp_path, color):
    values = np.concatenate([color * 4095 // 255, np.full((3, 8, 8, 1), 65535)], axis=3)
    values[:, -1, :, -1] = 0
    expected = color.copy()
    expected[:, -1] = 255
    assert_decodes_to(ImageFiles(write_images(tmp_path, values, "png"), 8), expected)


def test_hot_pixels_and_nan_do_not_set_the_range(tmp_path):
    values = np.tile(GREY / 255 * 4095, (1, 16, 16)).astype("f4")
    values[0, 5, 5:8] = 65535, np.nan, np.inf
    images = ImageFiles(write_images(tmp_path, values), 128)
    assert images.value_range == (0, 4095)
    assert decode_all(images)[0, 0, 5, 5:8].tolist() == [255, 0, 255]


def test_a_stored_range_reproduces_pixels_and_digests_for_one_image(tmp_path):
    paths = write_images(tmp_path, (GREY * 16).astype("u2"))
    domain = ImageFiles(paths, 8)
    single = ImageFiles(paths[:1], 8, value_range=list(domain.value_range))
    assert torch.equal(decode_all(single), decode_all(domain)[:1])
    assert single.digests() == domain.digests()[:1] != ImageFiles(paths[:1], 8).digests()


def test_a_modified_file_is_measured_again(tmp_path):
    for scale, maximum in [(4, 1023), (16, 4095)]:
        paths = write_images(tmp_path, (GREY * scale).astype("u2"))
        assert ImageFiles(paths, 8).value_range == (0, maximum)


def test_8_bit_files_are_not_decoded_for_the_range_and_not_rescaled(tmp_path, monkeypatch):
    paths = [tmp_path / f"dark.{suffix}" for suffix in ("png", "tif", "bmp")]
    for path in paths:
        Image.fromarray(GREY[0].astype("u1")).save(path)
    monkeypatch.setattr(decoding, "load_pixels", load_pixels := Mock(wraps=decoding.load_pixels))
    assert ImageFiles(paths, 8).value_range is None
    assert not load_pixels.called
    mixed = ImageFiles([*paths, *write_images(tmp_path, (GREY * 16).astype("u2"))], 8)
    assert_decodes_to(mixed, GREY[[0, 0, 0, 0, 1, 2]])


@pytest.mark.parametrize(
    "dataset",
    [
        (GREY * 16).astype(">u2"),
        torch.tensor(GREY * 16 - 1024, dtype=torch.int16),
        [Image.fromarray((pixels * 16).astype("u2")) for pixels in GREY],
        [(Image.fromarray((pixels - 99.5).astype("f4")), "label") for pixels in GREY],
    ],
)
def test_in_memory_images_share_one_range(dataset):
    images = DatasetImages(dataset, 8)
    assert_decodes_to(images, GREY)
    assert images.digests() != DatasetImages(dataset, 8, value_range=(0, 9)).digests()


@pytest.mark.parametrize("value_range", [(1, 1), (2, 1), (0, np.inf), (0, np.nan), (0,)])
def test_an_invalid_range_is_rejected(value_range):
    with pytest.raises(InputError, match="value_range"):
        ImageFiles([], 8, value_range=value_range)
