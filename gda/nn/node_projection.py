"""The projection of node features to the few directions that are worth propagating."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor, nn

from gda.graph.structure import diffuse_values

RANK, OVERSAMPLING = 64, 16
POWER_ITERATIONS, DIFFUSION_STEPS = 4, 4
MAX_SPARSE_DENSITY = 0.1


def is_wide_and_sparse(x: object) -> bool:
    """Return whether ``x`` is a numeric matrix of over 128 columns and over 90% zeros."""
    if not (isinstance(x, np.ndarray | Tensor) and x.ndim == 2 and x.shape[1] > 2 * RANK):
        return False
    count = x.count_nonzero() if isinstance(x, Tensor) else np.count_nonzero(x)
    return bool(count < MAX_SPARSE_DENSITY * len(x) * x.shape[1])


class NodeProjection(nn.Module):
    """Project features on the 64 directions that keep most variance under graph diffusion.

    Wide, sparse features such as word counts are weighted by TF-IDF, and their projections have
    unit length. Other features are standardised, and are not rotated if there are at most 64.

    Attributes:
        is_sparse: Whether the features are wide and sparse.
        kept_columns: The indices of the columns that the projection cannot replace: those that are
            mostly nonzero if ``is_sparse``, and otherwise all.
        scale: ``[d]`` the inverse document frequencies, or the inverse standard deviations.
        center: ``[d]`` the mean of the scaled features.
        basis: ``[d, rank]`` orthonormal directions.
    """

    is_sparse: Tensor
    kept_columns: Tensor
    scale: Tensor
    center: Tensor
    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("is_sparse", torch.tensor(False))
        self.register_buffer("kept_columns", torch.zeros(0, dtype=torch.long))
        for name in ("scale", "center", "basis"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, features: Sequence[Tensor], adjacencies: Sequence[sparse.csr_array]) -> None:
        """Fit to the ``[n, d]`` features and the ``[n, n]`` adjacency matrix of each graph."""
        row_count, width = sum(map(len, features)), features[0].size(1)
        frequency = sum(np.count_nonzero(x.numpy(), axis=0) for x in features) / row_count
        self.is_sparse.fill_(is_wide_and_sparse(features[0]))
        if self.is_sparse:
            self.kept_columns = torch.from_numpy(np.flatnonzero(frequency > 0.5))
            self.scale = torch.from_numpy(1 - np.log(frequency + 1 / row_count)).float()
        else:
            self.kept_columns, deviation = torch.arange(width), torch.cat(list(features)).std(dim=0)
            self.scale = torch.where(deviation > 0, 1 / deviation, 0)
        matrices = [self._scale_features(x) for x in features]
        mean = sum(matrix.sum(axis=0, dtype=np.float64) for matrix in matrices) / row_count
        self.center = torch.from_numpy(mean).float()
        self.basis = torch.eye(width) if width <= RANK else _fit_basis(matrices, adjacencies)

    def project(self, x: Tensor) -> np.ndarray:
        """Map ``[n, d]`` features to ``[n, rank]`` centred coordinates."""
        basis, center = self.basis.cpu().numpy(), self.center.cpu().numpy()
        coordinates = self._scale_features(x) @ basis - center @ basis
        return normalize(coordinates) if self.is_sparse else coordinates

    def _scale_features(self, x: Tensor) -> np.ndarray | sparse.csr_array:
        scale = self.scale.cpu().numpy()
        if not self.is_sparse:
            return x.numpy() * scale
        # SciPy's conversion of a dense matrix is several times slower.
        indices = np.unravel_index(np.flatnonzero(x.numpy() != 0), x.shape)
        counts = x.numpy()[indices]
        weights = np.sign(counts) * np.log1p(np.abs(counts)) * scale[indices[1]]
        return normalize(sparse.csr_array((weights, indices), x.shape))


def _fit_basis(
    matrices: Sequence[np.ndarray | sparse.csr_array], adjacencies: Sequence[sparse.csr_array]
) -> Tensor:
    """Span the leading eigenvectors of ``Σ Xᵀ diffuse(X) / n`` by subspace iteration."""
    product = torch.randn(matrices[0].shape[1], RANK + OVERSAMPLING)
    for _ in range(POWER_ITERATIONS):
        basis = torch.linalg.qr(product).Q
        product = torch.zeros_like(basis)
        for matrix, adjacency in zip(matrices, adjacencies, strict=True):
            values = matrix @ basis.numpy()
            values = diffuse_values(adjacency, values - values.mean(axis=0), DIFFUSION_STEPS)
            product += torch.from_numpy(matrix.T @ (values - values.mean(axis=0)) / len(values))
    # The rotation equalises the columns' variances, so that a classifier that standardises its
    # columns does not amplify the weakest directions.
    rotation = torch.linalg.qr(torch.randn(RANK, RANK)).Q
    return basis @ torch.linalg.eigh(basis.T @ product).eigenvectors[:, -RANK:] @ rotation
