"""Clustering the rejected samples, so that a new class appears as one group."""

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.utils import scatter

from gda.analysis.sampling import sample_indices, validate_matrix, validate_vector
from gda.graph import nearest

MAX_CLUSTERED_SAMPLES = 3000
MIN_GROUP_SIZE = 3
# Two groups are merged while their mean cosine is at least this fraction of a known class's.
COSINE_RATIO = 0.35


def group_rejected(embeddings: np.ndarray, labels: np.ndarray, rejected: np.ndarray) -> np.ndarray:
    """Cluster the rejected samples into groups that are about as compact as the known classes.

    This is average linkage on cosine distances, on at most 3,000 samples. Any other rejected
    sample joins the group of its nearest neighbour.

    Args:
        embeddings: ``[n, d]`` the target in the adapted space.
        labels: ``[n]`` predicted labels.
        rejected: ``[n]`` mask of the rejected samples.

    Returns:
        ``[n]`` group numbers from 1, largest group first. A sample that is not rejected, or whose
        group has fewer than 3 samples, has 0.
    """
    from sklearn.cluster import AgglomerativeClustering  # it imports t-SNE, which is slow

    points = validate_matrix(embeddings, "embeddings")
    rejected = validate_vector(rejected, len(points), "rejected").astype(bool)
    groups = np.zeros(len(points), int)
    if rejected.sum() < MIN_GROUP_SIZE:
        return groups
    points = F.normalize(points - points.mean(dim=0))
    known, unknown = points[~rejected], points[rejected]
    classes = np.unique(np.asarray(labels)[~rejected], return_inverse=True)[1]
    threshold = 1 - COSINE_RATIO * _compute_class_cosine(known, torch.from_numpy(classes))
    sample = unknown[sample_indices(len(unknown), MAX_CLUSTERED_SAMPLES)]
    clustering = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=threshold
    )
    clusters = clustering.fit_predict((1 - sample @ sample.T).clamp_min(0).numpy())
    clusters = clusters[nearest(unknown, 1, among=sample, metric="dot")[:, 0].numpy()]
    sizes = np.bincount(clusters)
    numbers = np.argsort(-sizes, stable=True).argsort() + 1
    groups[rejected] = np.where(sizes >= MIN_GROUP_SIZE, numbers, 0)[clusters]
    return groups


def _compute_class_cosine(points: torch.Tensor, classes: torch.Tensor) -> float:
    """Return the mean cosine between two unit ``points`` of the same class, or 1 if none are."""
    counts = classes.bincount()
    if not (pair_count := (counts * (counts - 1)).sum()):
        return 1.0
    return float((scatter(points, classes).square().sum() - len(points)) / pair_count)
