"""Selecting the target samples whose labels should improve a model most."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gda.graph import nearest

MAX_CANDIDATES = 8_000  # their neighbour search is quadratic
# A label covers half of (samples / labels) neighbours, within these bounds.
MIN_COVERED_NEIGHBORS, MAX_COVERED_NEIGHBORS = 5, 50
FARTHEST_NEIGHBOR_WEIGHT = 0.3


def select_samples(
    embeddings: Tensor, probabilities: Tensor, rejected: Tensor, answered: Tensor, count: int
) -> Tensor:
    """Select the samples whose neighbourhoods cover the most uncertainty.

    This is greedy facility location on the k-nearest-neighbour graph, in which a sample weighs
    ``(1 - confidence)²``. Ranking by that weight alone would select outliers, whose labels
    propagate to no other sample.

    Args:
        embeddings: ``[n, d]`` the target in the adapted space.
        probabilities: ``[n, classes]`` its predictions.
        rejected: ``[n]`` mask of the samples labelled unknown, which are fully uncertain.
        answered: ``[n]`` mask of the labelled samples. They cover their neighbours already.
        count: The number of samples to select.

    Returns:
        At most ``count`` indices of samples that are not ``answered``, in order of selection.
    """
    order = torch.randperm(len(embeddings), generator=torch.Generator().manual_seed(0))
    rows = order[: max(MAX_CANDIDATES, count + int(answered.sum()))].sort().values
    is_taken, count = answered[rows], min(count, int((~answered[rows]).sum()))
    if not count:
        return rows[:0]
    k = len(rows) // (2 * (count + int(is_taken.sum())))
    k = min(max(k, MIN_COVERED_NEIGHBORS), MAX_COVERED_NEIGHBORS)
    points = embeddings[rows] - embeddings.mean(dim=0)
    # Row i lists the samples whose label would cover sample i, nearest first.
    neighbors = torch.cat(
        [torch.arange(len(rows))[:, None], nearest(points, k, metric="cosine")], 1
    )
    uncertainty = (1 - probabilities[rows].amax(dim=1)).square().masked_fill(rejected[rows], 1)

    weights = torch.linspace(1, FARTHEST_NEIGHBOR_WEIGHT, neighbors.size(1))
    selected = []
    for _ in range(count):
        coverage = (is_taken[neighbors] * weights).amax(dim=1, keepdim=True)
        gains = uncertainty[:, None] * F.relu(weights - coverage)
        total_gains = torch.bincount(neighbors.flatten(), gains.flatten())
        selected.append(int(total_gains.masked_fill(is_taken, -1).argmax()))
        is_taken[selected[-1]] = True
    return rows[selected]
