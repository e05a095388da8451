"""Neighbourhood means, diffusion and node statistics of large graphs, on SciPy matrices."""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch_geometric.data import Data

RESTART_PROBABILITY = 0.1
MAX_WEDGES_PER_BLOCK = 2**22


def build_symmetric_adjacency(graph: Data) -> sparse.csr_array:
    """Build ``max(A, Aᵀ)`` without self-loops, in time linear in the number of edges.

    Args:
        graph: A validated graph with ``n`` nodes. The weights of duplicate edges are summed.

    Returns:
        A float32 ``[n, n]`` matrix whose stored weights are positive, with a mean of 1.
    """
    senders, receivers = graph.edge_index.numpy().astype(np.int32)
    weight = (senders != receivers).astype(np.float64)
    if graph.edge_weight is not None:
        weight *= graph.edge_weight.numpy()
    adjacency = sparse.csr_array((weight, (receivers, senders)), (graph.num_nodes,) * 2)
    adjacency = adjacency.maximum(adjacency.T)
    adjacency.data *= adjacency.nnz / (adjacency.sum() or 1)
    adjacency = adjacency.astype(np.float32)
    adjacency.eliminate_zeros()
    return adjacency


def multiply_sparse(matrix: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Return ``matrix @ values`` for a float32 matrix and ``[n, d]`` values, as float32."""
    # This kernel prefetches rows, which makes it five times as fast as SciPy's on large graphs.
    return F.embedding_bag(
        torch.from_numpy(matrix.indices),
        torch.from_numpy(np.ascontiguousarray(values, np.float32)),
        torch.from_numpy(matrix.indptr),
        mode="sum",
        per_sample_weights=torch.from_numpy(matrix.data),
        include_last_offset=True,
    ).numpy()


def average_neighbors(adjacency: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Return ``D⁻¹A V`` for ``[n, d]`` values ``V``. The row of an isolated node is 0."""
    degree = adjacency.sum(axis=1)[:, None]
    return multiply_sparse(adjacency, values) / np.where(degree > 0, degree, 1)


def diffuse_values(adjacency: sparse.csr_array, values: np.ndarray, steps: int) -> np.ndarray:
    """Apply the personalized PageRank of `APPNP <https://arxiv.org/abs/1810.05997>`_.

    Iterates ``H ← 0.9 S H + 0.1 V`` from ``H = V``, with ``S = (D + I)^-½ (A + I) (D + I)^-½``.

    Args:
        adjacency: The symmetric ``[n, n]`` matrix ``A``.
        values: ``[n, d]`` values ``V``.
        steps: The number of iterations.

    Returns:
        ``[n, d]`` values ``H``.
    """
    operator = adjacency + sparse.eye_array(len(values), dtype=np.float32, format="csr")
    scale = np.sqrt((1 - RESTART_PROBABILITY) / operator.sum(axis=1))
    operator.data *= scale.repeat(np.diff(operator.indptr)) * scale[operator.indices]
    restart = RESTART_PROBABILITY * values
    for _ in range(steps):
        values = multiply_sparse(operator, values)
        values += restart
    return values


def compute_node_statistics(adjacency: sparse.csr_array, triangles: bool) -> np.ndarray:
    """Describe the structural role of each node. Edge weights are ignored.

    Args:
        adjacency: A symmetric ``[n, n]`` matrix without self-loops.
        triangles: Whether to count triangles, which takes ``O(edges^1.5)`` time at worst.

    Returns:
        Float32 ``[n, 5]`` values: ``log(1 + degree)``, its mean over the neighbours, and the mean
        of that; then ``log(1 + v)`` for the sums ``v`` of the neighbours' degrees and of their
        reciprocals. With ``triangles``, three more columns are like the first three, for the
        number of triangles.
    """
    edges = adjacency.sign()

    def summarize_counts(counts: np.ndarray) -> list[np.ndarray]:
        means = average_neighbors(edges, np.log1p(counts))
        return [np.log1p(counts), means, average_neighbors(edges, means)]

    degree = edges.sum(axis=1)[:, None]
    columns = [*summarize_counts(degree), np.log1p(edges @ np.hstack([degree, 1 / degree.clip(1)]))]
    columns += summarize_counts(count_triangles(edges)[:, None]) if triangles else []
    return np.hstack(columns, dtype=np.float32)


def count_triangles(edges: sparse.csr_array) -> np.ndarray:
    """Return the ``[n]`` triangle counts of a symmetric binary matrix, in bounded memory."""
    node_count, degree = edges.shape[0], np.diff(edges.indptr)
    # Orienting each edge towards the higher degree bounds every out-degree by sqrt(2 * edges).
    ranks, oriented = degree.argsort(stable=True).argsort(), edges.tocoo(copy=True)
    oriented.data *= ranks[oriented.row] < ranks[oriented.col]
    oriented.eliminate_zeros()
    oriented = oriented.tocsr()
    block_ids = np.cumsum(edges @ oriented.sum(axis=1), dtype=np.float64) // MAX_WEDGES_PER_BLOCK
    bounds = [0, *np.flatnonzero(np.diff(block_ids)) + 1, node_count]
    blocks = (edges[start:stop] for start, stop in pairwise(bounds))
    return np.concatenate([(block @ oriented * block).sum(axis=1) for block in blocks])
