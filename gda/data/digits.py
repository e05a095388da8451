"""Digit domains: MNIST and USPS from their files, and two that need no download."""

import bz2
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch
import xxhash
from PIL import Image, ImageDraw, ImageFont
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn.functional import interpolate

from gda.data.datasets import Layout
from gda.data.domain import Domain
from gda.errors import InputError
from gda.files import get_cache_directory, write_bytes

_FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSans-BoldOblique"),
    *("DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic", "DejaVuSerif-BoldItalic"),
    *("DejaVuSansMono", "DejaVuSansMono-Bold", "DejaVuSansMono-Oblique"),
    *("STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "STIXGeneralBolIta"),
    *("cmr10", "cmb10", "cmss10", "cmtt10"),
)
_MAX_ROTATION_DEGREES = 12
_WIDTH_SCALE_RANGE = (0.8, 1.2)
_STROKE_WIDTH_COUNT = 3


def handwritten_digits() -> Domain:
    """Load scikit-learn's handwritten digits.

    Returns:
        uint8 images ``[1797, 1, 16, 16]``, white on black, labelled ``"0"`` to ``"9"``.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    return _upsample_digits(digits.images * (255 / 16), digits.target)


def font_digits(per_class: int = 200, seed: int = 0) -> Domain:
    """Render digits in Matplotlib's fonts, with random rotation, width and stroke.

    Args:
        per_class: The number of images of each digit.
        seed: The random seed.

    Returns:
        uint8 images ``[10 * per_class, 1, 16, 16]``, in the format of :func:`handwritten_digits`.
    """
    generator = np.random.default_rng(seed)
    labels = np.tile(np.arange(10), per_class)
    images = []
    for digit in labels.tolist():
        font = _FONTS[generator.integers(len(_FONTS))]
        glyph = _render_glyph(digit, font, int(generator.integers(_STROKE_WIDTH_COUNT)))
        angle = generator.uniform(-1, 1) * _MAX_ROTATION_DEGREES
        glyph = glyph.rotate(angle, Image.Resampling.BILINEAR)
        images.append(_downsample_glyph(glyph, generator.uniform(*_WIDTH_SCALE_RANGE)))
    return _upsample_digits(np.array(images).reshape(-1, 8, 8), labels)


def read_digits(layout: Layout, domain: str, *, test: bool) -> Domain:
    """Read one split of MNIST or USPS, and download it if it is absent.

    Args:
        layout: Locates the files.
        domain: ``"mnist"`` or ``"usps"``.
        test: Whether to read the test split instead of the training split.

    Returns:
        uint8 images ``[n, 1, 28, 28]`` for MNIST, or ``[n, 1, 16, 16]`` for USPS.
    """
    if domain == "mnist":
        split = "t10k" if test else "train"
        names = [f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"]
    else:
        names = ["usps.t.bz2" if test else "usps.bz2"]
    files = [layout.require_path(name) for name in names]
    try:
        images, labels = _parse_mnist(*files) if domain == "mnist" else _parse_usps(*files)
    except (OSError, EOFError, ValueError) as error:
        raise InputError(
            f"{' or '.join(map(str, files))} cannot be read: remove it to download it again."
        ) from error
    return Domain.of_rows(images.unsqueeze(1), map(str, labels.tolist()))


def _parse_mnist(image_file: Path, label_file: Path) -> tuple[Tensor, Tensor]:
    labels = np.fromfile(label_file, np.uint8, offset=8)
    images = np.fromfile(image_file, np.uint8, offset=16).reshape(len(labels), 28, 28)
    return torch.from_numpy(images), torch.from_numpy(labels)


def _parse_usps(file: Path) -> tuple[Tensor, Tensor]:
    content = file.read_bytes()
    digest = xxhash.xxh3_128_hexdigest(content)
    cache_file = get_cache_directory() / "parsed" / f"usps-{digest}.safetensors"
    with suppress(OSError, SafetensorError):
        tensors = load_file(cache_file)
        return tensors["images"], tensors["labels"]
    # Each line is "label 1:value ... 256:value", with labels from 1 and values from -1 to 1.
    table = np.loadtxt(bz2.decompress(content).replace(b":", b" ").splitlines(), "f4", ndmin=2)
    values = torch.from_numpy(table[:, 2::2].reshape(len(table), 16, 16).copy())
    images = ((values + 1) / 2 * 255).to(torch.uint8)
    labels = torch.from_numpy(table[:, 0]).long() - 1
    with suppress(OSError):
        write_bytes(cache_file, save({"images": images, "labels": labels}))
    return images, labels


@cache
def _render_glyph(digit: int, font_name: str, stroke_width: int) -> Image.Image:
    from matplotlib import get_data_path

    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", f"{font_name}.ttf"), size=48)
    image = Image.new("L", (72, 72))
    ImageDraw.Draw(image).text(
        (36, 36), str(digit), fill=255, font=font, anchor="mm", stroke_width=stroke_width
    )
    return image


def _downsample_glyph(glyph: Image.Image, width_scale: float) -> np.ndarray:
    """Preprocess as the handwritten digits were: full height in 32×32, then 4×4 block means."""
    glyph = glyph.crop(glyph.getbbox())
    width = min(32, round(32 * width_scale * glyph.width / glyph.height))
    canvas = Image.new("L", (32, 32))
    canvas.paste(glyph.resize((width, 32), Image.Resampling.BILINEAR), ((32 - width) // 2, 0))
    return np.asarray(canvas.reduce(4))


def _upsample_digits(images: np.ndarray, labels: np.ndarray) -> Domain:
    batch = torch.from_numpy(images).float().unsqueeze(1)
    batch = interpolate(batch, size=(16, 16), mode="bilinear").round().to(torch.uint8)
    return Domain.of_rows(batch, map(str, labels.tolist()))
