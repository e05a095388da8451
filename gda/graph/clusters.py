"""Summarising samples by cluster centroids, so that a saved model need not store any sample."""

import torch
import torch.nn.functional as F
from torch import Tensor

ITERATION_COUNT = 6


def find_centroids(points: Tensor, count: int) -> Tensor:
    """Cluster unit vectors by spherical k-means, deterministically.

    Args:
        points: ``[n, d]`` unit vectors. Duplicates count once.
        count: The number of clusters to start from.

    Returns:
        ``[k, d]`` unit centroids, with ``k <= count``. Each averages at least two distinct points,
        so there are none if there are no two.
    """
    points, generator = points.unique(dim=0), torch.Generator().manual_seed(0)
    centroids = points[torch.randperm(len(points), generator=generator)[:count].to(points.device)]
    for _ in range(ITERATION_COUNT):
        if not len(centroids):
            break
        clusters = (points @ centroids.T).argmax(dim=1)
        sums = torch.zeros_like(centroids).index_add(0, clusters, points)
        centroids = F.normalize(sums[clusters.bincount(minlength=len(sums)) > 1])
    return centroids
