import io
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gda.data import decode_image, decoding, unreadable_images
from gda.errors import InputError

ORANGE = (200, 100, 50)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8))


def encode_image(image, image_format):
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    return buffer.getvalue()


def create_jpeg_with_header_size(side):
    """A JPEG whose header gives another size. Decoders fill in what is missing."""
    data = encode_image(Image.new("L", (16, 16)), "JPEG")
    offset = data.index(b"\xff\xc0") + 5
    return data[:offset] + struct.pack(">2H", side, side) + data[offset + 4 :]


@pytest.mark.parametrize(
    ("name", "mode", "value", "expected"),
    [
        *[
            (f"a.{suffix}", "RGB", ORANGE, ORANGE)
            for suffix in ["JPG", "jpeg", "png", "webp", "bmp", "tif", "gif", "avif"]
        ],
        ("a.jpg", "L", 90, 90),
        ("a.png", "1", 1, 255),
        ("a.png", "P", ORANGE, ORANGE),
        ("a.png", "RGBA", (0, 0, 0, 0), 255),
        ("a.png", "RGBA", (255, 0, 0, 128), (255, 127, 127)),
        ("a.png", "LA", (0, 51), 204),
        ("a.jpg", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("a.tif", "CMYK", (255, 0, 0, 0), (0, 255, 255)),
        ("a.png", "I;16", 100 * 257, 100),
        ("a.tif", "I;16B", 100 * 257, 100),
        ("a.pgm", "I", 100 * 257, 100),
        ("a.tif", "F", 0.2, 51),
    ],
)
def test_each_mode_decodes_to_its_displayed_color(tmp_path, name, mode, value, expected):
    Image.new(mode, (40, 24), value).save(tmp_path / name)
    pixels = decode_image(tmp_path / name, 8)
    assert (pixels.shape, pixels.dtype) == ((8, 8, 3), np.uint8)
    np.testing.assert_allclose(pixels.astype(int), np.broadcast_to(expected, (8, 8, 3)), atol=3)


def test_a_transparent_palette_entry_is_white(tmp_path):
    Image.new("P", (4, 4), ORANGE).save(tmp_path / "a.png", transparency=0)
    assert (decode_image(tmp_path / "a.png", 2) == 255).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
def test_exif_rotation_is_applied_once(tmp_path, suffix):
    if suffix == "heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    left_is_white = Image.new("RGB", (64, 32))
    left_is_white.paste("white", (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # Rotate 90 degrees clockwise for display.
    left_is_white.save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    pixels = decode_image(tmp_path / f"a.{suffix}", 8)
    assert pixels[:3].min() > 240
    assert pixels[5:].max() < 15


def test_invalid_exif_is_ignored(tmp_path):
    Image.new("RGB", (4, 4), ORANGE).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert (decode_image(tmp_path / "a.png", 2) == ORANGE).all()


def test_a_missing_plug_in_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_get_formats", lambda: ("JPEG",))
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match="pillow-heif"):
        decode_image(tmp_path / "a.heic", 8)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_200_megapixels_are_downscaled_and_400_rejected(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    (tmp_path / "a.jpg").write_bytes(create_jpeg_with_header_size(14_400))
    assert decoding.load_pixels(tmp_path / "a.jpg", 224).size == (1_800, 1_800)
    (tmp_path / "a.jpg").write_bytes(create_jpeg_with_header_size(20_000))
    with pytest.raises(InputError, match="limit of 300 megapixels"):
        decode_image(tmp_path / "a.jpg", 224)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF"])
def test_every_unreadable_file_is_found(tmp_path, image_format):
    content = encode_image(NOISE, image_format)
    files = {"complete": content, "half": content[: len(content) // 2], "most": content[:-99]}
    for name, data in (files | {"empty": b"", "page": b"<html>"}).items():
        (tmp_path / name).write_bytes(data)
    found = unreadable_images([*tmp_path.iterdir(), tmp_path / "absent"])
    assert {path.name for path in found} == {"half", "most", "empty", "page", "absent"}
    assert found[tmp_path / "empty"] == "it is empty"


@pytest.mark.slow
@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.integers(0, 999), st.binary(min_size=1))
def test_corrupt_bytes_decode_or_raise_input_error(
    tmp_path_factory, image_format, offset, corruption
):
    content, file = encode_image(NOISE, image_format), tmp_path_factory.getbasetemp() / "corrupt"
    file.write_bytes(content[:offset] + corruption + content[offset + len(corruption) :])
    with suppress(InputError):
        assert decode_image(file, 8).shape == (8, 8, 3)
