"""Map pixels of more than 8 bits to 8 bits, with one value range for a whole domain."""

from collections.abc import Iterable

import numpy as np

ValueRange = tuple[float, float]
"""The pixel values that map to 0 and to 255."""

_PIXELS_PER_OUTLIER = 10_000
_NOMINAL_MAXIMA = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_MIN_NOMINAL_COVERAGE = 0.75


def measure_range(pixels: np.ndarray) -> ValueRange | None:
    """Measure one image's range, without its extreme 0.01% at each end, such as hot pixels.

    Args:
        pixels: ``[h, w]`` or ``[h, w, c]`` values. A fourth channel is alpha, and is ignored.

    Returns:
        The lowest and highest remaining value, or ``None`` if no value is finite.
    """
    values = pixels[..., :3] if pixels.ndim == 3 else pixels
    values = values[np.isfinite(values)]
    if not values.size:
        return None
    outlier_count = values.size // _PIXELS_PER_OUTLIER
    ranks = [outlier_count, values.size - 1 - outlier_count]
    low, high = np.partition(values, ranks)[ranks].tolist()
    return float(low), float(high)


def merge_ranges(ranges: Iterable[ValueRange | None]) -> ValueRange | None:
    """Choose a domain's range from the ranges of its images.

    Args:
        ranges: Results of :func:`measure_range`.

    Returns:
        The nominal range of a bit depth, such as ``(0, 4095)`` or ``(0, 1)``, if the values span
        most of it or are constant; it does not change when images are added. Otherwise the
        union of ``ranges``, or ``None`` if there are none.
    """
    bounds = [bound for value_range in ranges for bound in value_range or ()]
    if not bounds:
        return None
    low, high = min(bounds), max(bounds)
    maximum = next((maximum for maximum in _NOMINAL_MAXIMA if low >= 0 and high <= maximum), None)
    if maximum and (low == high or high - low >= _MIN_NOMINAL_COVERAGE * maximum):
        return 0.0, float(maximum)
    return (low, high) if low < high else (low, low + abs(low))


def quantize_pixels(pixels: np.ndarray, value_range: ValueRange | None) -> np.ndarray:
    """Scale one image linearly to uint8. Values outside the range are clipped, and NaN is 0.

    Args:
        pixels: ``[h, w]`` or ``[h, w, c]`` values. A fourth channel is 16-bit alpha.
        value_range: The values that map to 0 and 255. Default: measured on ``pixels``.

    Returns:
        uint8 values of the same shape.
    """
    low, high = value_range or merge_ranges([measure_range(pixels)]) or (0, 1)
    scaled = (pixels.astype(np.float64) - low) * (255 / (high - low))
    if pixels.shape[2:] == (4,):
        scaled[..., 3] = pixels[..., 3] / 257
    return np.nan_to_num(scaled.clip(0, 255)).round().astype(np.uint8)
