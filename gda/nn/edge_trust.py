"""A measure, without labels, of whether a graph's edges behave as the source's do."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from gda.graph.structure import average_neighbors

# A domain shift alone weakens the class signal, so half of the source's correlation is full trust.
FULL_TRUST_RATIO = 0.5
STANDARD_ERRORS = 2


class EdgeTrust(nn.Module):
    """Compare the correlation of features across a graph's edges with that in the source.

    The correlation is the matrix ``C = Uᵀ D⁻¹A U / n``, where ``U`` holds the standardised features
    along the directions that separate the source's classes. It is positive definite under
    homophily, has negative eigenvalues under heterophily, and is 0 for random edges.

    Attributes:
        directions: ``[d, k]`` orthonormal directions that span the source's class means.
        reference: ``[k, k]`` the source's ``C / ‖C‖²``; 0 if ``C`` is within its sampling error.
    """

    directions: Tensor
    reference: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("directions", torch.zeros(0, 0))
        self.register_buffer("reference", torch.zeros(0, 0))

    def fit(
        self, adjacency: sparse.csr_array, features: np.ndarray, class_means: np.ndarray
    ) -> None:
        """Fit to the source's ``[n, n]`` adjacency, ``[n, d]`` features and ``[c, d]`` means."""
        directions = np.linalg.svd(class_means - class_means.mean(axis=0), full_matrices=False).Vh
        self.directions = torch.from_numpy(directions[: len(class_means) - 1].T.copy())
        own, neighbors = self._compute_edge_ends(adjacency, features)
        correlation = own.T @ neighbors / len(own)
        # The factor 2 is for each edge's two directions, which are not independent samples.
        variance = 2 * np.mean(np.square(own).sum(1) * np.square(neighbors).sum(1)) / len(own)
        energy = np.square(correlation).sum()
        scale = 1 / (energy - variance) if energy > STANDARD_ERRORS**2 * variance else 0
        self.reference = torch.from_numpy(scale * correlation)

    def measure_trust(self, adjacency: sparse.csr_array, features: np.ndarray) -> float:
        """Measure how far the edges of a graph can be read as the source's.

        Args:
            adjacency: Its symmetric ``[n, n]`` matrix.
            features: Its ``[n, d]`` features.

        Returns:
            From 0, for no edges or random ones, to 1, if the features give no evidence against it.
        """
        if not (adjacency.nnz and self.reference.any()):
            return float(adjacency.nnz > 0)
        own, neighbors = self._compute_edge_ends(adjacency, features)
        ratios = (own @ self.reference.cpu().numpy() * neighbors).sum(axis=1)
        upper_bound = ratios.mean() + STANDARD_ERRORS * np.sqrt(2 * ratios.var() / len(ratios))
        return float(np.clip(upper_bound / FULL_TRUST_RATIO, 0, 1))

    def _compute_edge_ends(
        self, adjacency: sparse.csr_array, features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of ``U`` and ``D⁻¹A U`` for the nodes that have neighbours."""
        own = features @ self.directions.cpu().numpy()
        own = (own - own.mean(axis=0)) / np.maximum(own.std(axis=0), 1e-6)
        is_connected = np.diff(adjacency.indptr) > 0
        return own[is_connected], average_neighbors(adjacency, own)[is_connected]
