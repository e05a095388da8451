"""Collections of images that are decoded and resized one batch at a time."""

import math
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate
from xxhash import xxh3_128_digest

from gda.data import decoding
from gda.data.bit_depth import ValueRange, measure_range, merge_ranges
from gda.data.decoding import Pixels, UnreadableImagesError, map_in_threads, unreadable_images
from gda.errors import GDAError, InputError, NonFiniteError
from gda.files import get_cache_directory, hash_file

_CHANNEL_COUNTS = (1, 3, 4)
_TORCH_INTERPOLATIONS = ("bilinear", "bicubic")
_RANGE_TOLERANCE = 1e-3  # Resizing in floating point can overshoot [0, 1] by this much.
_MAX_MEMORY_FRACTION = 0.25  # The rest is for the other domain, the model and other processes.
_MAX_CHUNK_BYTES = 2**26
_MAX_CHUNK_IMAGES = 1024


class Images(ABC):
    """Base class of image collections.

    ``images[indices]`` is a uint8 batch ``[b, channels, size, size]`` in channels-last memory.

    Args:
        size: The side of the square that each image is resized to, in pixels.
        interpolation: The name of a Pillow filter.
        channels: 3 for RGB, 1 for greyscale.
        value_range: The values that map to 0 and 255 in images of more than 8 bits a channel.
            Default: measured over the collection, so that brightness differences are kept.
    """

    def __init__(
        self,
        size: int,
        interpolation: str,
        channels: int,
        value_range: Sequence[float] | None = None,
    ) -> None:
        if size < 1:
            raise InputError(f"The image size must be at least 1, not {size}.")
        if channels not in (1, 3):
            raise InputError(f"channels must be 1 or 3, not {channels}.")
        if interpolation not in (names := [member.name.lower() for member in Image.Resampling]):
            raise InputError(f"interpolation must be one of {names}, not {interpolation!r}.")
        self.size, self.interpolation, self.channels = size, interpolation, channels
        if value_range is not None:
            if len(value_range) != 2 or not 0 < value_range[1] - value_range[0] < math.inf:
                raise InputError(f"value_range must be finite with low < high, not {value_range}.")
            self.value_range = float(value_range[0]), float(value_range[1])

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, indices: Tensor) -> Tensor: ...

    @cached_property
    def value_range(self) -> ValueRange | None:
        """The given or measured ``(low, high)``; ``None`` if every image has 8 bits a channel."""
        return merge_ranges(self._measure_ranges())

    def digests(self) -> list[bytes]:
        """Hash each image's content and ``value_range``, but not its name or ``size``.

        Returns:
            16 bytes for each image.
        """
        digests = self._hash_contents()
        if self.value_range is None:
            return digests
        return [xxh3_128_digest(digest + repr(self.value_range).encode()) for digest in digests]

    @abstractmethod
    def _hash_contents(self) -> list[bytes]: ...

    @abstractmethod
    def _measure_ranges(self) -> Iterable[ValueRange | None]: ...

    def _resize_pixels(self, pixels: Pixels, value_range: ValueRange | None) -> np.ndarray:
        return decoding.resize_pixels(
            pixels, self.size, self.interpolation, self.channels, value_range
        )

    def _stack_images(self, images: list[np.ndarray]) -> Tensor:
        batch = np.array(images, dtype=np.uint8).reshape(-1, self.size, self.size, self.channels)
        return torch.from_numpy(batch).permute(0, 3, 1, 2)


class ImageFiles(Images):
    """Image files, decoded on a thread pool. A decoding error names every unreadable file.

    Args:
        paths: The files, in row order.
        size: The side of the square that each image is resized to, in pixels.
        interpolation: The name of a Pillow filter.
        channels: 3 for RGB, 1 for greyscale.
        value_range: See :class:`Images`.
    """

    def __init__(
        self,
        paths: Iterable[str | Path],
        size: int,
        interpolation: str = "bilinear",
        channels: int = 3,
        value_range: Sequence[float] | None = None,
    ) -> None:
        super().__init__(size, interpolation, channels, value_range)
        self.paths = [path if isinstance(path, Path) else Path(path) for path in paths]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, indices: Tensor) -> Tensor:
        value_range = self.value_range  # Measured once, before the threads start.

        def decode_row(row: int) -> np.ndarray:
            pixels = decoding.load_pixels(self.paths[row], self.size)
            return self._resize_pixels(pixels, value_range)

        try:
            return self._stack_images(map_in_threads(decode_row, indices.tolist()))
        except UnreadableImagesError as error:
            raise UnreadableImagesError(unreadable_images(self.paths) | error.files) from error

    def _hash_contents(self) -> list[bytes]:
        try:
            return map_in_threads(hash_file, self.paths)
        except OSError as error:
            raise UnreadableImagesError(unreadable_images(self.paths)) from error

    def _measure_ranges(self) -> Iterable[ValueRange | None]:
        paths = list(filter(decoding.is_high_depth_file, self.paths))
        return map_in_threads(decoding.measure_file_range, paths)


class DatasetImages(Images):
    """Images from a ``Dataset``, or from one tensor or array.

    Args:
        dataset: Items that are PIL images, arrays, tensors or ``(image, label)`` pairs; or a
            tensor or array of shape ``[n, c, h, w]``, ``[n, h, w, c]`` or ``[n, h, w]``. Values
            are integers from 0 to 255, floats from 0 to 1, or any ``uint16`` or ``int16``.
        size: The side of the square that each image is resized to, in pixels.
        interpolation: The name of a Pillow filter.
        channels: 3 for RGB, 1 for greyscale.
        value_range: See :class:`Images`. It is measured if the first item has over 8 bits.
    """

    def __init__(
        self,
        dataset: Any,
        size: int,
        interpolation: str = "bilinear",
        channels: int = 3,
        value_range: Sequence[float] | None = None,
    ) -> None:
        super().__init__(size, interpolation, channels, value_range)
        if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
            raise InputError(f"A {type(dataset).__name__} of images needs a length and indexing.")
        shape = list(getattr(dataset, "shape", ()))
        if len(shape) == 3 and shape[2] in _CHANNEL_COUNTS and shape[1] > max(_CHANNEL_COUNTS):
            raise InputError(f"The shape {shape} is that of one colour image: pass [image].")
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, indices: Tensor) -> Tensor:
        rows, dataset = indices.tolist(), self.dataset
        is_array = isinstance(dataset, Tensor | np.ndarray) and dataset.dtype != object
        if rows and is_array and not _is_16_bit(dataset):
            batch = _convert_to_uint8(_convert_to_nchw(dataset[rows]))
            if batch.shape[1] in (1, self.channels) and self.interpolation in _TORCH_INTERPOLATIONS:
                return self._resize_batch(batch)
        # Sequential, because a user's Dataset need not be thread-safe.
        images = [self._resize_pixels(self._load_pixels(row), self.value_range) for row in rows]
        return self._stack_images(images)

    def _hash_contents(self) -> list[bytes]:
        return [_hash_image(self._get_image(row)) for row in range(len(self))]

    def _measure_ranges(self) -> Iterable[ValueRange | None]:
        if not len(self) or not isinstance(self._load_pixels(0), np.ndarray):
            return []
        images = map(self._load_pixels, range(len(self)))
        return [measure_range(pixels) for pixels in images if isinstance(pixels, np.ndarray)]

    def _get_image(self, row: int) -> Image.Image | Tensor:
        """Return an item's image; a tensor is ``[1, c, h, w]``, and uint8 unless it is 16-bit."""
        item = self.dataset[row]
        item = item[0] if isinstance(item, tuple | list) and item else item
        if isinstance(item, Image.Image):
            return item
        if not isinstance(item, np.ndarray | Tensor):
            raise InputError(
                f"Item {row} holds a {type(item).__name__}: each must be a PIL image, "
                "an array, a tensor or an (image, label) pair."
            )
        batch = _convert_to_nchw(item[None])
        return batch if _is_16_bit(batch) else _convert_to_uint8(batch)

    def _load_pixels(self, row: int) -> Pixels:
        image = self._get_image(row)
        if isinstance(image, Image.Image):
            return np.asarray(image) if decoding.has_high_depth_mode(image) else image
        values = image[0].permute(1, 2, 0).squeeze(2).numpy()
        return values if _is_16_bit(values) else Image.fromarray(values)

    def _resize_batch(self, batch: Tensor) -> Tensor:
        size = (self.size, self.size)
        if batch.shape[2:] != size:
            batch = interpolate(batch, size, mode=self.interpolation, antialias=True)
        batch = batch.expand(-1, self.channels, -1, -1)
        return batch.contiguous(memory_format=torch.channels_last)


def decode_all(images: Images) -> Tensor:
    """Decode a whole collection.

    A result larger than a quarter of the available memory is backed by an unlinked file in the
    cache directory, which the system removes with the tensor or the process.

    Args:
        images: The collection.

    Returns:
        uint8 ``[n, channels, size, size]`` in channels-last memory.
    """
    shape = (len(images), images.size, images.size, images.channels)
    byte_count = decoding.count_local_processes() * math.prod(shape)  # One copy per process.
    if byte_count <= _MAX_MEMORY_FRACTION * _get_available_memory():
        pixels = torch.empty(shape, dtype=torch.uint8).permute(0, 3, 1, 2)
    else:
        pixels = _allocate_on_disk(shape, byte_count).permute(0, 3, 1, 2)
    chunk_size = max(1, min(_MAX_CHUNK_IMAGES, _MAX_CHUNK_BYTES // math.prod(shape[1:])))
    for start in range(0, len(images), chunk_size):
        stop = min(start + chunk_size, len(images))
        pixels[start:stop] = images[torch.arange(start, stop)]
    return pixels


def _is_16_bit(values: Tensor | np.ndarray) -> bool:
    if isinstance(values, Tensor):
        return values.dtype in (torch.uint16, torch.int16)
    return values.dtype.name in ("uint16", "int16")


def _convert_to_nchw(images: Tensor | np.ndarray) -> Tensor:
    if isinstance(images, np.ndarray):
        if images.dtype.kind not in "biuf":
            raise InputError(f"Images must be numeric, not {images.dtype}.")
        # A copy, since torch rejects negative strides, read-only memory and foreign byte order.
        images = torch.from_numpy(images.astype(images.dtype.name, order="C"))
    batch = images.detach().cpu()
    batch = batch.unsqueeze(1) if batch.ndim == 3 else batch
    if batch.ndim == 4 and batch.shape[1] not in _CHANNEL_COUNTS:
        batch = batch.permute(0, 3, 1, 2)
    if batch.ndim != 4 or batch.shape[1] not in _CHANNEL_COUNTS or not batch.numel():
        raise InputError(
            "An image must have the shape [h, w], [c, h, w] or [h, w, c] with 1, 3 or 4 channels, "
            f"not {list(images.shape[1:])}."
        )
    return batch


def _convert_to_uint8(batch: Tensor) -> Tensor:
    if batch.dtype == torch.uint8:
        return batch
    maximum = 1 if batch.is_floating_point() or batch.dtype == torch.bool else 255
    batch = batch.float()
    if not batch.isfinite().all():
        raise NonFiniteError("An image holds a NaN or an infinity.")
    low, high = batch.min().item(), batch.max().item()
    if low < -_RANGE_TOLERANCE or high > maximum + _RANGE_TOLERANCE:
        raise InputError(
            f"Image values range from {low:.3g} to {high:.3g}, as if already normalised or scaled: "
            "pass uint8, uint16, int16, or floats from 0 to 1, without normalisation."
        )
    return (batch * (255 / maximum)).round().to(torch.uint8)


def _hash_image(image: Image.Image | Tensor) -> bytes:
    if isinstance(image, Image.Image):
        header = image.mode, image.size, image.getpalette(), image.info.get("transparency")
        return xxh3_128_digest(repr(header).encode() + image.tobytes())
    return xxh3_128_digest(repr(tuple(image.shape)).encode() + image.numpy().tobytes())


def _get_available_memory() -> int:
    """Return the machine's available bytes, or the container's limit if that is lower."""
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        return min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available


def _allocate_on_disk(shape: tuple[int, ...], byte_count: int) -> Tensor:
    directory = get_cache_directory()
    directory.mkdir(parents=True, exist_ok=True)
    # Writing to a mapped file on a full disk raises SIGBUS, not an exception.
    if byte_count > shutil.disk_usage(directory).free:
        raise GDAError(
            f"The decoded images need {byte_count / 2**30:.1f} GiB, more than is free in "
            f"{directory}: set GDA_CACHE to a larger disk, or lower --image-size."
        )
    with tempfile.TemporaryFile(dir=directory) as file:
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=shape))
