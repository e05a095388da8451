"""Updating class probabilities with the evidence of edges, as far as they show homophily."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gda.graph.structure import multiply_sparse

MAX_HOMOPHILY = 0.9
MAX_SAMPLED_EDGES = 50_000
LOG_LIKELIHOOD_MARGIN = 2
MEAN_FIELD_STEPS = 4


def estimate_homophily(adjacency: sparse.csr_array, probabilities: Tensor) -> float:
    """Estimate the fraction ``h`` of edges that join equal classes; the others are random.

    The log-likelihood is ``Σ log(1 - h + h Σ_c p_ic p_jc / π_c)`` over the edges ``(i, j)``, where
    ``π`` is the mean of ``p``. Unlike a count of equal predictions, it corrects for their
    uncertainty. The estimate is the least ``h`` within 2 of the maximum, a lower bound.

    Args:
        adjacency: A symmetric ``[n, n]`` matrix with at least one edge.
        probabilities: ``[n, classes]`` predictions ``p`` on the CPU.

    Returns:
        ``h`` from 0, for random or heterophilous edges, to 1.
    """
    ids = np.arange(0, adjacency.nnz, -(-adjacency.nnz // MAX_SAMPLED_EDGES))
    senders = probabilities[adjacency.indices[ids]]
    receiver_ids = np.searchsorted(adjacency.indptr, ids, side="right") - 1
    receivers = probabilities[torch.from_numpy(receiver_ids)]
    ratios = (senders * receivers / _compute_prior(adjacency, probabilities)).sum(dim=1)
    grid = torch.linspace(0, 0.99, 34, dtype=ratios.dtype)[:, None]
    scores = (grid * (ratios - 1)).log1p() @ torch.from_numpy(adjacency.data[ids])
    return float(grid[scores >= scores.max() - LOG_LIKELIHOOD_MARGIN].min())


def apply_edge_evidence(adjacency: sparse.csr_array, probabilities: Tensor) -> Tensor:
    """Combine each node's probabilities with its neighbours', by mean-field updates.

    Iterates ``q_i ∝ p_i Π_j (1 - h + h q_j / π)^A_ij`` from ``q = p``, where ``h`` is 0.9 times
    :func:`estimate_homophily`. Isolated nodes are unchanged, and all nodes if ``h`` is 0.

    Args:
        adjacency: The result of ``build_symmetric_adjacency`` for ``n`` nodes.
        probabilities: ``[n, classes]`` predictions ``p``, on any device.

    Returns:
        ``[n, classes]`` probabilities ``q``, on that device.
    """
    if not adjacency.nnz:
        return probabilities
    posteriors = probabilities.cpu()
    homophily = MAX_HOMOPHILY * estimate_homophily(adjacency, posteriors)
    prior, logits = _compute_prior(adjacency, posteriors), posteriors.log()
    for _ in range(MEAN_FIELD_STEPS):
        messages = (1 - homophily + homophily * posteriors / prior).log()
        evidence = torch.from_numpy(multiply_sparse(adjacency, messages.numpy()))
        posteriors = (logits + evidence).softmax(dim=1)
    return posteriors.to(probabilities.device)


def _compute_prior(adjacency: sparse.csr_array, probabilities: Tensor) -> Tensor:
    """Return the ``[classes]`` distribution at the end of a random edge."""
    degree = torch.from_numpy(adjacency.sum(axis=1))
    return (degree @ probabilities / degree.sum()).clamp_min(1e-9)
