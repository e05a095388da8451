"""The homophily and the spectrum of a whole graph, in time linear in its edges."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, scatter

from gda.graph import sparse_adjacency, spectrum, undirected

MAX_EXACT_NODES = 500
MOMENT_COUNT, QUANTILE_COUNT = 64, 200
# The estimate's variance falls with nodes times probes, so a large graph needs one probe.
PROBE_ELEMENTS = 2**16


class Homophily(NamedTuple):
    """The fraction of edges that connect equal labels.

    Attributes:
        observed: That fraction.
        chance: Its expectation if the edges were rewired at random, with the same degrees.
    """

    observed: float
    chance: float


def compute_homophily(graph: Data, labels: Tensor) -> Homophily | None:
    """Compute the `edge homophily <https://arxiv.org/abs/2209.06177>`_ of the undirected graph.

    Args:
        graph: A graph with ``n`` nodes. Self-loops, duplicate edges and weights do not count.
        labels: ``[n]`` class indices, negative for a node whose edges do not count.

    Returns:
        The homophily, or ``None`` if no edge connects two labelled nodes.
    """
    ends = labels[remove_self_loops(undirected(graph)[0])[0]]
    first, second = ends[:, (ends >= 0).all(dim=0)]
    if not len(first):
        return None
    chance = (first.bincount() / len(first)).square().sum()
    return Homophily(float((first == second).double().mean()), float(chance))


def estimate_spectrum(graph: Data) -> np.ndarray:
    """Estimate the quantiles of the eigenvalues of ``I - D^-½ A D^-½``.

    They are exact up to 500 nodes. Above, the `kernel polynomial method
    <https://arxiv.org/abs/cond-mat/0504627>`_ resolves the eigenvalues to about 0.05.

    Args:
        graph: A graph of any size, read as :func:`~gda.graph.laplacian` reads it.

    Returns:
        ``[200]`` ascending values in [0, 2], at evenly spaced ranks.
    """
    ranks = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
    edge_index, weight = remove_self_loops(*undirected(graph))
    if (node_count := graph.num_nodes) <= MAX_EXACT_NODES:
        values = spectrum(Data(edge_index=edge_index, edge_weight=weight, num_nodes=node_count))
        return values.numpy()[(ranks * node_count).astype(int)]
    scale = scatter(weight, edge_index[0], dim_size=node_count).rsqrt()
    adjacency = sparse_adjacency(edge_index, weight * scale[edge_index].prod(dim=0), node_count)
    orders = np.arange(1, MOMENT_COUNT)
    step = math.pi / (MOMENT_COUNT + 1)
    jackson = (MOMENT_COUNT + 1 - orders) * np.cos(step * orders)
    jackson = (jackson + np.sin(step * orders) / math.tan(step)) / (MOMENT_COUNT + 1)
    # The fraction of eigenvalues below 1 - cos(angle) is the integral of the Chebyshev series.
    angles = np.linspace(0, math.pi, 8 * MOMENT_COUNT)
    terms = np.sin(angles[:, None] * orders) @ (jackson * _estimate_moments(adjacency) / orders)
    return np.interp(ranks, (angles + 2 * terms) / math.pi, 1 - np.cos(angles))


def _estimate_moments(matrix: Tensor) -> np.ndarray:
    """Estimate ``trace(T_k(matrix)) / n`` for each Chebyshev polynomial but the first."""
    shape = (matrix.size(0), math.ceil(PROBE_ELEMENTS / matrix.size(0)))
    signs = torch.randint(2, shape, generator=torch.Generator().manual_seed(0))
    probes = (2 * signs - 1).to(matrix.dtype)
    previous, current, moments = probes, matrix @ probes, []
    for _ in range(1, MOMENT_COUNT):
        moments.append(float((probes * current).mean()))
        previous, current = current, 2 * (matrix @ current) - previous
    return np.array(moments)
