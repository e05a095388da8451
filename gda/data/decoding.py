"""Decode image files of any bit depth to 8-bit pixels."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError, features

from gda.data.bit_depth import ValueRange, measure_range, quantize_pixels
from gda.errors import InputError
from gda.files import hash_file

MAX_PIXELS = 300_000_000

_HEIF_SUFFIXES = (".heic", ".heif")
_8_BIT_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".pbm")
IMAGE_SUFFIXES = (
    *(".png", ".tif", ".tiff", ".jp2", ".ppm", ".pgm", ".pnm"),
    *_8_BIT_SUFFIXES,
    *_HEIF_SUFFIXES,
)
# Pillow selects a decoder by content, and would pass PostScript in a .jpg to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
_PNG_BIT_DEPTH_OFFSET = 24
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
# For each 16-bit raw mode: a raw mode that reads the low bytes, and the channels that hold them.
_LOW_BYTE_MODES: dict[str, tuple[str, slice | list[int]]] = {
    f"{mode};16{order}": (f"{mode};16{opposite}", slice(None))
    for mode in ("RGB", "RGBA", "RGBX")
    for order, opposite in _OPPOSITE_BYTE_ORDER.items()
}
_LOW_BYTE_MODES["LA;16B"] = "RGBA", [1, 1, 1, 3]
_MAX_PENDING_FUTURES = 1024

Pixels = Image.Image | np.ndarray
"""A Pillow image of 8 bits a channel, or ``[h, w]`` or ``[h, w, c]`` values of higher depth."""


class UnreadableImagesError(InputError):
    """Image files that cannot be decoded.

    Args:
        files: The reason for each file.
    """

    def __init__(self, files: Mapping[Path, str]) -> None:
        self.files = dict(files)
        super().__init__(self.files)

    def __str__(self) -> str:
        if len(self.files) == 1:
            [(path, reason)] = self.files.items()
            return f"{path} cannot be read: {reason}; replace it, or pass --skip-unreadable."
        listing = "".join(f"\n  {path}: {reason}" for path, reason in self.files.items())
        return (
            f"{len(self.files)} images cannot be read; replace them, or pass "
            f"--skip-unreadable:{listing}"
        )


def has_image_suffix(name: str) -> bool:
    """Return whether the file name ``name`` ends in one of :data:`IMAGE_SUFFIXES`."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def decode_image(
    path: str | Path,
    size: int,
    interpolation: str = "bilinear",
    value_range: ValueRange | None = None,
) -> np.ndarray:
    """Decode one image file, apply its EXIF orientation and resize it to a square.

    Args:
        path: The image file.
        size: The side of the square, in pixels.
        interpolation: The name of a Pillow filter.
        value_range: The values that map to 0 and 255 if the image has more than 8 bits a
            channel. Default: measured on this image.

    Returns:
        uint8 RGB pixels of shape ``[size, size, 3]``.
    """
    return resize_pixels(load_pixels(Path(path), size), size, interpolation, 3, value_range)


def unreadable_images(paths: Iterable[str | Path]) -> dict[Path, str]:
    """Find the files that are missing, empty, truncated, too large or not images.

    Args:
        paths: The files to check. Each is decoded, since a header does not show truncation.

    Returns:
        The reason for each unreadable file.
    """

    def find_error(path: Path) -> dict[Path, str]:
        try:
            load_pixels(path, size=1)
        except UnreadableImagesError as error:
            return error.files
        return {}

    errors = map_in_threads(find_error, list(dict.fromkeys(map(Path, paths))))
    return {path: reason for error in errors for path, reason in error.items()}


def load_pixels(path: Path, size: int) -> Pixels:
    """Decode ``path`` at its full bit depth. A JPEG is downscaled to no less than ``size``."""
    with _open_image(path) as image:
        raw_mode = _get_16_bit_color_mode(image)
        image.draft(None, (size, size))
        _load_upright(image)
    if raw_mode is None:
        return np.asarray(image) if has_high_depth_mode(image) else image
    # Pillow keeps only the high byte of 16-bit colour, so a second pass reads the low byte.
    low_byte_mode, channels = _LOW_BYTE_MODES[raw_mode]
    with _open_image(path) as low_bytes:
        for index, tile in enumerate(low_bytes.tile):
            args = (
                (low_byte_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else low_byte_mode
            )
            low_bytes.tile[index] = tile._replace(args=args)
        _load_upright(low_bytes)
    return np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes)[..., channels]


def resize_pixels(
    pixels: Pixels, size: int, interpolation: str, channels: int, value_range: ValueRange | None
) -> np.ndarray:
    """Return ``pixels`` as opaque uint8 of shape ``[size, size, channels]``."""
    if isinstance(pixels, np.ndarray):
        pixels = Image.fromarray(quantize_pixels(pixels, value_range))
    if pixels.has_transparency_data:  # Pillow's conversion would expose the transparent pixels.
        foreground, pixels = pixels.convert("RGBA"), Image.new("RGB", pixels.size, "white")
        pixels.paste(foreground, mask=foreground)
    elif pixels.mode not in ("L", "RGB"):
        pixels = pixels.convert("RGB")
    image = pixels.resize((size, size), Image.Resampling[interpolation.upper()], reducing_gap=3.0)
    return np.array(image.convert("L" if channels == 1 else "RGB")).reshape(size, size, channels)


def has_high_depth_mode(image: Image.Image) -> bool:
    """Return whether ``image`` holds 16-bit or 32-bit integers, or floats."""
    return image.mode.startswith(("I", "F"))


def is_high_depth_file(path: Path) -> bool:
    """Return whether ``path`` is readable and has over 8 bits a channel, without decoding it."""
    if path.name.lower().endswith(_8_BIT_SUFFIXES):
        return False
    with suppress(OSError, UnreadableImagesError):
        with path.open("rb", buffering=0) as file:
            header = file.read(_PNG_BIT_DEPTH_OFFSET + 1)
        if header.startswith(b"\x89PNG"):  # Several times faster than Pillow's parser.
            return header[-1] == 16
        with _open_image(path) as image:
            return has_high_depth_mode(image) or _get_16_bit_color_mode(image) is not None
    return False


def measure_file_range(path: Path) -> ValueRange | None:
    """Return the range of a high-depth file's values, or ``None`` if it has none to measure."""
    return _measure_file_range(path, hash_file(path))


def count_local_processes() -> int:
    """Return how many processes of a distributed launch run on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Return ``function`` of each of ``items``, in order, on as many threads as torch uses."""
    thread_count = torch.get_num_threads()
    if (process_count := count_local_processes()) > 1:  # Launchers set torch to one thread.
        cpu_count = getattr(os, "process_cpu_count", os.cpu_count)() or 1  # From Python 3.13.
        thread_count = max(thread_count, cpu_count // process_count)
    if min(thread_count, len(items)) <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count) as pool:
        chunks = batched(items, _MAX_PENDING_FUTURES)
        return [result for chunk in chunks for result in pool.map(function, chunk)]


@lru_cache(maxsize=2**20)
def _measure_file_range(path: Path, digest: bytes) -> ValueRange | None:
    """``digest`` is part of the cache key, so that a modified file is measured again."""
    with suppress(UnreadableImagesError):  # Reported when the image is decoded for use.
        pixels = load_pixels(path, size=1)
        if isinstance(pixels, np.ndarray):
            return measure_range(pixels)
    return None


@contextmanager
def _open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with _pixel_limit, path.open("rb") as file:
            yield Image.open(file, formats=_get_formats())
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types.
        raise UnreadableImagesError({path: _describe_error(path, error)}) from error


def _load_upright(image: Image.Image) -> None:
    image.load()
    with suppress(Exception):  # Invalid EXIF data does not invalidate the pixels.
        ImageOps.exif_transpose(image, in_place=True)


def _get_16_bit_color_mode(image: ImageFile.ImageFile) -> str | None:
    """Return the decoder's raw mode, if it reduces 16 bits a channel to 8."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return None
    args: Any = image.tile[0].args
    raw_mode = args[0] if isinstance(args, tuple) else args
    return raw_mode if raw_mode in _LOW_BYTE_MODES else None


@cache
def _get_formats() -> tuple[str, ...]:
    Image.init()
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _describe_error(path: Path, error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
    if not isinstance(error, UnidentifiedImageError):
        return getattr(error, "strerror", None) or str(error).strip(" .\n") or "it is corrupt"
    if path.stat().st_size == 0:
        return "it is empty"
    if path.suffix.lower() in _HEIF_SUFFIXES and "HEIF" not in _get_formats():
        return "HEIC needs a plug-in (pip install pillow-heif)"
    if path.suffix.lower() == ".avif" and not features.check("avif"):
        return "this Pillow was built without its AVIF plug-in (install Pillow from PyPI)"
    return "it is not an image that Pillow can decode"


class _PixelLimit:
    """Sets Pillow's global pixel limit while any thread decodes, and then restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.reference_count:
                self.previous_limit = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow raises at twice its limit.
            self.reference_count += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.reference_count -= 1
            if not self.reference_count:
                Image.MAX_IMAGE_PIXELS = self.previous_limit


_pixel_limit = _PixelLimit()
# Matches only the warning that _PixelLimit's value causes.
warnings.filterwarnings("ignore", f".* limit of {MAX_PIXELS // 2} ", Image.DecompressionBombWarning)
