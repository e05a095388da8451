"""Class means under a shared covariance, and the similarity of a sample to each."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda.methods.propagation.constants import LABEL_NOISE, LINEAR_RANGE, SHRINKAGE


class ClassMeans(nn.Module):
    """Score samples by their cosine to each class mean, after whitening.

    Positions are seen from ``LINEAR_RANGE`` deviations above the centre of the means. That centre
    does not depend on the class proportions, and the height separates classes that lie on a line.

    Args:
        means: ``[c, r]`` class means.
        whitening: ``[r, r]`` from :func:`compute_whitening`.
    """

    means: Tensor
    whitening: Tensor

    def __init__(self, means: Tensor, whitening: Tensor) -> None:
        super().__init__()
        self.register_buffer("means", means)
        self.register_buffer("whitening", whitening)

    def forward(self, points: Tensor, shares: Tensor | None = None) -> Tensor:
        """Compute the cosines.

        Args:
            points: ``[n, r]`` samples.
            shares: ``[n, c]`` each sample's share of each mean, below 1. It is left out of that
                mean, because in many dimensions a sample would confirm any label it is given.

        Returns:
            ``[n, c]`` cosines.
        """
        points, means = self._lift(points), self._lift(self.means)
        products, point_squares = points @ means.T, points.square().sum(dim=1, keepdim=True)
        mean_squares = means.square().sum(dim=1)
        if shares is not None:  # the mean becomes (mean - share · point) / (1 - share)
            mean_squares = mean_squares + shares * (shares * point_squares - 2 * products)
            products = products - shares * point_squares
        return products * (point_squares * mean_squares).rsqrt()

    def embed(self, points: Tensor) -> Tensor:
        """Map ``[n, r]`` samples to the ``[n, r + 1]`` unit vectors whose cosines are taken."""
        return F.normalize(self._lift(points))

    def _lift(self, points: Tensor) -> Tensor:
        return F.pad((points - self.means.mean(dim=0)) @ self.whitening, (0, 1), value=LINEAR_RANGE)


def compute_whitening(covariance: Tensor, is_full: bool = True) -> Tensor:
    """Return ``W`` such that ``W Wᵀ`` is the inverse of the shrunk ``[r, r]`` ``covariance``.

    Args:
        covariance: The within-class covariance of points whose mean variance is 1.
        is_full: If false, only its mean variance is used.
    """
    identity = torch.eye(len(covariance)).to(covariance)
    # The lower bound applies where classes have no spread, as with one sample of each.
    variance = covariance.diagonal().mean().clamp_min(LABEL_NOISE**2)
    shrunk = (covariance if is_full else variance * identity) + SHRINKAGE * variance * identity
    factor = torch.linalg.cholesky(shrunk)
    return torch.linalg.solve_triangular(factor, identity, upper=False).T.contiguous()
