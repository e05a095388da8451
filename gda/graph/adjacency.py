"""Edge validation, adjacency matrices and propagation along edges."""

import warnings
from typing import Literal

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter, spmm, to_torch_csr_tensor, to_undirected

from gda.errors import InputError
from gda.graph.numerics import (
    are_host_reads_allowed,
    convert_to_matrix,
    promote_to_float,
    require_finite,
    use_full_precision,
)

# The gradient of a normalized Laplacian contains degree^-1.5, which must not overflow float32.
MIN_WEIGHT = 1e-20
# Up to either limit a dense matrix is faster than a sparse one, and its shape is constant.
MAX_SMALL_NODES, MAX_DENSE_PAIRS_PER_EDGE = 256, 8


def get_weighted_edges(graph: Data) -> tuple[Tensor, Tensor]:
    """Validate the edges of a graph.

    Args:
        graph: A graph with ``edge_index`` and, optionally, finite non-negative ``edge_weight``.

    Returns:
        ``edge_index`` ``[2, e]`` and the weights ``[e]``, which are 1 if the graph has none.
    """
    if getattr(graph, "edge_index", None) is None:
        raise InputError("A graph must be a PyG Data with edge_index, as knn_graph returns.")
    edge_index, weight = graph.edge_index, graph.edge_weight
    if weight is None:
        return edge_index, torch.ones(edge_index.size(1), device=edge_index.device)
    if weight.shape != edge_index.shape[1:]:
        raise InputError(
            f"edge_weight has shape {tuple(weight.shape)} for {edge_index.size(1)} edges."
        )
    require_finite(weight, "edge weights")
    if are_host_reads_allowed() and (weight < 0).any():
        raise InputError("Edge weights must not be negative: clamp them at 0.")
    return edge_index, promote_to_float(weight)


def undirected(graph: Data) -> tuple[Tensor, Tensor]:
    """Symmetrize a graph as ``max(A, Aᵀ)``, and drop its edges of zero weight.

    Args:
        graph: A graph with ``edge_index`` and, optionally, ``edge_weight``.

    Returns:
        ``edge_index`` ``[2, e]``, with each edge in both directions, and the weights ``[e]``.
    """
    edge_index, weight = get_weighted_edges(graph)
    if not (is_positive := weight > MIN_WEIGHT).all():
        edge_index, weight = edge_index[:, is_positive], weight[is_positive]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The usage of `scatter")  # advice to install a package
        return to_undirected(edge_index, weight, graph.num_nodes, reduce="max")


def is_dense(edge_index: Tensor, num_nodes: int) -> bool:
    """Return whether the edges cover enough of all node pairs to compute every pair."""
    return num_nodes**2 <= MAX_DENSE_PAIRS_PER_EDGE * edge_index.size(1)


def build_adjacency(edge_index: Tensor, edge_weight: Tensor, num_nodes: int) -> Tensor:
    """Build :func:`sparse_adjacency`, in dense layout if the graph is small or dense."""
    if num_nodes > MAX_SMALL_NODES and not is_dense(edge_index, num_nodes):
        return sparse_adjacency(edge_index, edge_weight, num_nodes)
    return scatter_to_matrix(edge_index[1], edge_index[0], edge_weight, num_nodes, "sum")


def multiply_adjacency(adjacency: Tensor, values: Tensor) -> Tensor:
    """Multiply the ``[n, n]`` result of :func:`build_adjacency` by ``[n, c]`` ``values``."""
    return adjacency @ values if adjacency.layout == torch.strided else spmm(adjacency, values)


def scatter_to_matrix(
    rows: Tensor, columns: Tensor, values: Tensor, size: int, reduce: Literal["sum", "amax"]
) -> Tensor:
    """Build a ``[size, size]`` matrix of non-negative ``values``, merging repeats by ``reduce``."""
    # A flat index would map a column that is out of range to another row without an error.
    if are_host_reads_allowed() and len(values):
        low, high = map(int, torch.cat([rows, columns]).aminmax())
        if low < 0 or high >= size:
            raise InputError(f"edge_index must be in [0, {size - 1}], not [{low}, {high}].")
    index = columns.long().add(rows, alpha=size)
    return values.new_zeros(size * size).scatter_reduce(0, index, values, reduce).view(size, size)


def sparse_adjacency(edge_index: Tensor, edge_weight: Tensor, num_nodes: int) -> Tensor:
    """Build the transposed adjacency matrix, which PyG calls ``adj_t``.

    Args:
        edge_index: ``[2, e]`` source and destination nodes.
        edge_weight: ``[e]`` weights.
        num_nodes: The number of nodes ``n``.

    Returns:
        An ``[n, n]`` CSR matrix whose row ``i`` holds the weights of the edges into node ``i``.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return to_torch_csr_tensor(edge_index.flip(0), edge_weight, num_nodes)


def propagate(graph: Data, values: Tensor, *, alpha: float = 0.8, steps: int = 20) -> Tensor:
    """Diffuse node values by personalized PageRank, in time linear in the number of edges.

    Iterates ``Q ← α D⁻¹A Q + (1 - α) P`` from ``Q = P``. Each node averages over its incoming
    edges, and a node without any keeps its values. Rows that sum to 1 still do afterwards.

    Args:
        graph: A graph with ``n`` nodes.
        values: ``[n, c]`` initial values ``P``, typically class probabilities.
        alpha: The weight ``α`` of the neighbours, relative to a node's initial values.
        steps: The number of iterations.

    Returns:
        ``[n, c]`` values ``Q``, differentiable in ``values`` and the edge weights.
    """
    values = convert_to_matrix(values, "values")
    edge_index, weight = get_weighted_edges(graph)
    weight, receivers = weight.to(values.dtype), edge_index[1]
    degree = scatter(weight, receivers, dim_size=len(values)).clamp_min(MIN_WEIGHT)
    transition = build_adjacency(edge_index, weight / degree[receivers], len(values))
    restart = values * torch.where(degree > MIN_WEIGHT, degree.new_full((), 1 - alpha), 1)[:, None]
    with use_full_precision(values):
        for _ in range(steps):
            values = restart.add(multiply_adjacency(transition, values), alpha=alpha)
    return values
