"""The map from features to the coordinates that the default method works in."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gda.graph.numerics import concatenate_blocks
from gda.methods.propagation.constants import (
    COMPONENT_COUNT,
    LABEL_NOISE,
    LINEAR_RANGE,
    MAX_RANGE,
    MIN_SQUARED_NORM,
)

MIN_RELATIVE_PRECISION = 1e-5
"""A float32 statistic below this share of its scale is mostly rounding error."""
CACHED_ELEMENTS = 2**16


class Projection(nn.Module):
    """Compress heavy tails, separate a row's length from its direction, and reduce the dimension.

    Each column becomes ``u = asinh((x - median) / spread)``, is measured from the end of its range
    that it is skewed away from, and is divided by its deviation. A row becomes ``(u / r, log r)``,
    with ``r² = ‖u‖² + MIN_SQUARED_NORM``, and is projected onto principal components. Multiplying a
    column by a positive number, or adding one to it, changes no output.

    Args:
        in_features: The number of columns ``d``.
    """

    median: Tensor
    spread: Tensor
    origin: Tensor
    weight: Tensor
    center: Tensor
    axes: Tensor

    def __init__(self, in_features: int) -> None:
        super().__init__()
        for name in ("median", "spread", "origin", "weight"):
            self.register_buffer(name, torch.ones(in_features))
        self.register_buffer("center", torch.zeros(in_features + 1))
        self.register_buffer("axes", torch.zeros(in_features + 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Map ``[n, d]`` features to ``[n, r]`` points, with a mean variance of 1 in the fit."""
        return (self._normalize_rows(self._compress(features)) - self.center) @ self.axes

    def fit(self, features: Tensor) -> Tensor:
        """Estimate the map from the ``[n, d]`` features of both domains, and apply it to them."""
        sample = features[:: -(-len(features) // (2 * COMPONENT_COUNT))].T.contiguous()
        self.median = _find_medians(sample)
        distances = (sample - self.median[:, None]).abs()
        typical = _find_medians(distances.where(distances > 0, torch.nan))
        # A few values such as 2³¹ - 1 for "missing" would reduce all others to rounding error.
        is_corrupt = ((features - self.median).abs_() > typical / MIN_RELATIVE_PRECISION).any(dim=1)
        if 0 < is_corrupt.sum() <= math.ceil(LABEL_NOISE * len(features)):
            self._fit_around_median(features[~is_corrupt], typical)
            return self(features)
        return self._fit_around_median(features, typical)

    def _fit_around_median(self, features: Tensor, typical: Tensor) -> Tensor:
        """Estimate every buffer except ``median``, and return the projected ``features``."""
        # A heavy tail would set the mean distance alone, so the ``typical`` one bounds it.
        spread = (features - self.median).abs_().mean(dim=0).fmin(MAX_RANGE * typical)
        spread = LINEAR_RANGE * spread
        is_varying = spread > 0
        self.spread = spread.where(is_varying, 1)
        columns = _map_row_blocks(self._compress, features)
        centered = columns - columns.mean(dim=0)
        # Counts and intensities have their natural zero at the end that the tail points away from.
        is_right_skewed = (centered * centered * centered).sum(dim=0) >= 0
        low, high = columns.amin(dim=0), columns.amax(dim=0)  # aminmax is not vectorised
        self.origin = torch.where(is_right_skewed, low, high)
        deviations = centered.square().mean(dim=0).sqrt().maximum((high - low) / MAX_RANGE)
        self.weight = deviations.reciprocal().where(is_varying, 0)

        rows = _map_row_blocks(self._normalize_rows, columns)
        self.center = rows.mean(dim=0)
        rows -= self.center
        variances = rows.square().mean(dim=0)
        scales = torch.ones_like(variances)  # the length counts as much as a typical column
        scales[-1] = (variances[:-1][is_varying].mean() / variances[-1]).sqrt().nan_to_num(0, 0)
        # One-hot columns can give all rows one length, whose rounding errors must not be amplified.
        scales[-1] *= variances[-1] > MIN_RELATIVE_PRECISION**2
        is_used = torch.cat([is_varying, is_varying.new_ones(1)])
        axes = scales[:, None] * _find_principal_axes(rows * scales, is_used)
        points = rows @ axes
        scale = points.square().mean().rsqrt().nan_to_num(0, 0)
        self.axes = (scale * axes).contiguous()
        return scale * points

    def _compress(self, features: Tensor) -> Tensor:
        # This is asinh, whose own CPU kernel is not vectorised. The bound keeps the square finite.
        values = (features.float() - self.median) / self.spread
        sizes = values.abs().clamp_max(torch.finfo(torch.float32).max ** 0.25)
        return values.sign() * (sizes + (sizes.square() + 1).sqrt()).log()

    def _normalize_rows(self, columns: Tensor) -> Tensor:
        rows = (columns - self.origin) * self.weight
        norms = (rows.square().sum(dim=1, keepdim=True) + MIN_SQUARED_NORM).sqrt()
        return torch.cat([rows / norms, norms.log()], dim=1)


def _map_row_blocks(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Apply a row-wise ``function``, on a CPU in blocks whose temporaries fit in its cache."""
    size = math.ceil(CACHED_ELEMENTS / rows.size(1)) if rows.is_cpu else len(rows)
    return concatenate_blocks(map(function, rows.split(size)), len(rows))


def _find_medians(rows: Tensor) -> Tensor:
    """Return each row's lower median without NaNs. ``nanmedian`` is not deterministic on CUDA."""
    indices = ((~rows.isnan()).sum(dim=1, keepdim=True) - 1).clamp_min(0) // 2
    ordered = np.sort(rows.numpy(force=True))  # vectorised, unlike torch's sort on a CPU
    return torch.from_numpy(ordered).to(rows.device).gather(1, indices)[:, 0]


def _find_principal_axes(rows: Tensor, is_used: Tensor) -> Tensor:
    """Return an orthonormal ``[d, r]`` basis of the leading subspace of the used columns."""
    if is_used.sum() <= COMPONENT_COUNT:
        return (torch.arange(len(is_used)).to(rows)[:, None] == is_used.nonzero().T).to(rows)
    # torch.pca_lowrank would draw from the global generator, which differs between processes.
    generator = torch.Generator().manual_seed(0)
    basis = torch.randn(len(rows), COMPONENT_COUNT, generator=generator).to(rows)
    basis = torch.linalg.qr(rows.T @ basis).Q
    for _ in range(2):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    return basis
