"""Graph construction from features or class probabilities, and edge weights.

Each builder takes a feature matrix, or a ``Data`` whose other attributes it preserves, so it can be
passed as the ``graph`` parameter of a method. The graphs of a ``Batch`` are built separately.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from gda.errors import InputError
from gda.graph.adjacency import is_dense
from gda.graph.batches import build_per_graph, is_batch
from gda.graph.neighbors import nearest
from gda.graph.numerics import (
    are_host_reads_allowed,
    concatenate_blocks,
    convert_to_matrix,
    promote_to_float,
    require_dense_size,
    use_full_precision,
)

Weight = Literal["gaussian", "cosine", "euclidean", "exponential"]
GraphBuilder = Callable[[Data], Data]
"""A function from nodes (``x``, ``probabilities``, ``domain``, ``sample_id``) to a graph."""

# exp(-14) is about 1e-6, so the degree of an outlier remains a safe divisor in the backward pass.
MAX_EXPONENT = 14.0
MIN_BANDWIDTH = 1e-20
EXPONENTIAL_SCALE = 4.5
BLOCK_ELEMENTS = 2**20


def edge_weights(x: Tensor, edge_index: Tensor, weight: Weight = "gaussian") -> Tensor:
    """Compute the similarity of the endpoints of each edge.

    With ``d`` the Euclidean length of an edge and ``σ²`` the median non-zero ``d²``:

    - ``"gaussian"``: ``exp(-d² / 2σ²)``, with a lower bound of about 1e-6;
    - ``"euclidean"``: ``1 / (1 + d / σ)``;
    - ``"exponential"``: ``exp(-d / 4.5)``, as in SPA's released code, with the same lower bound;
    - ``"cosine"``: the cosine similarity, clamped at 0.

    Args:
        x: ``[n, d]`` node features.
        edge_index: ``[2, e]`` edges.
        weight: The similarity function.

    Returns:
        ``[e]`` weights in [0, 1], differentiable in ``x``.
    """
    if weight not in get_args(Weight):
        raise InputError(f"weight must be one of {get_args(Weight)}, not {weight!r}.")
    x = promote_to_float(x)
    if weight == "cosine":
        return _compute_dot_products(F.normalize(x), edge_index).clamp_min(0)

    squared = _compute_squared_lengths(x, edge_index)
    if not len(squared):
        return squared
    if weight == "exponential":
        exponent = squared.clamp_min(1e-30).sqrt() / EXPONENTIAL_SCALE
        return torch.exp(-exponent.clamp_max(MAX_EXPONENT))
    # Exclude duplicate points from the median: a majority of them would make the bandwidth 0.
    bandwidth = _compute_positive_median(squared).clamp_min(MIN_BANDWIDTH)
    if weight == "euclidean":
        return 1 / (1 + squared.clamp_min(1e-30).sqrt() / bandwidth.sqrt())
    return torch.exp(squared.minimum(2 * MAX_EXPONENT * bandwidth) / (-2 * bandwidth))


def _compute_positive_median(values: Tensor) -> Tensor:
    """Return the lower median of the non-zero ``values``, or 1 if all are 0."""
    if are_host_reads_allowed():  # linear time, but it reads the number of NaNs
        return values.where(values > 0, torch.nan).nanmedian().nan_to_num(1.0)
    order = values.detach().argsort(descending=True)
    median = values.gather(0, order.gather(0, values.count_nonzero()[None] // 2))
    return median.where(median > 0, 1)


def _compute_dot_products(x: Tensor, edge_index: Tensor) -> Tensor:
    if not is_dense(edge_index, len(x)):
        return _reduce_endpoints(x, edge_index, torch.mul)
    with use_full_precision(x):
        products = x @ x.T
    # Average the two triangles, which may be rounded differently.
    return (products + products.T)[edge_index[0], edge_index[1]] / 2


def _compute_squared_lengths(x: Tensor, edge_index: Tensor) -> Tensor:
    if not is_dense(edge_index, len(x)):
        return _reduce_endpoints(x, edge_index, lambda a, b: (a - b).square())
    # pdist subtracts the points; a matrix product cancels catastrophically for close ones. It
    # lists the upper triangle by rows, here after a 0 for the self-loops.
    lengths = F.pad(F.pdist(x), (1, 0))
    low, high = edge_index.long().aminmax(dim=0)
    index = (high + low * (2 * len(x) - 3 - low) // 2) * (low != high)
    return lengths.gather(0, index).square()


def _reduce_endpoints(
    x: Tensor, edge_index: Tensor, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Sum ``combine(x[i], x[j])`` over the features of each edge, in blocks to bound memory."""
    blocks = edge_index.split(max(1, BLOCK_ELEMENTS // x.size(1)), dim=1)
    sums = (combine(x.index_select(0, i), x.index_select(0, j)).sum(dim=1) for i, j in blocks)
    return concatenate_blocks(sums, edge_index.size(1))


def knn_graph(
    nodes: Tensor | Data,
    k: int = 5,
    *,
    weight: Weight = "gaussian",
    directed: bool = False,
    exact: bool = False,
    padded: bool = False,
) -> Data:
    """Connect each node to its ``k`` nearest neighbours.

    The weights are differentiable in the features; the selection of neighbours is not.

    Args:
        nodes: ``[n, d]`` features, or a ``Data`` with the features as ``x``.
        k: The number of neighbours. ``k >= n - 1`` gives the complete graph.
        weight: See :func:`edge_weights`. ``"cosine"`` also selects neighbours by cosine.
        directed: Keep only the edges from each node's neighbours to the node, the direction of
            PyG's messages. By default the reverse edges are added.
        exact: Disable the approximate search of large inputs; see :func:`nearest`.
        padded: Pad an undirected graph to ``2nk`` edges with self-loops, which :func:`laplacian`
            ignores. Its shape is then constant, so a GPU builds it without synchronizing.

    Returns:
        A shallow copy of ``nodes`` with ``edge_index`` ``[2, e]`` and ``edge_weight`` ``[e]``.

    Example:
        >>> knn_graph(torch.tensor([[0.0], [1.0], [3.0]]), k=1).edge_index.tolist()
        [[0, 1, 1, 2], [1, 0, 2, 1]]
    """
    graph = _copy_nodes(nodes)
    if is_batch(graph):
        options = {"directed": directed, "exact": exact, "padded": padded}
        return build_per_graph(partial(knn_graph, k=k, weight=weight, **options), graph)
    neighbors = nearest(
        graph.x, k, metric="cosine" if weight == "cosine" else "euclidean", exact=exact
    )
    centers = torch.arange(len(neighbors), device=neighbors.device)[:, None].expand_as(neighbors)
    edge_index = torch.stack([neighbors.flatten(), centers.flatten()])
    if padded and not directed:
        edge_index = torch.cat([edge_index, _reverse_edges(neighbors, centers)], dim=1)
    elif not directed:
        edge_index = to_undirected(edge_index, num_nodes=len(neighbors))
    graph.edge_index = edge_index
    graph.edge_weight = edge_weights(graph.x, graph.edge_index, weight)
    return graph


def _reverse_edges(neighbors: Tensor, centers: Tensor) -> Tensor:
    """Return the ``[2, nk]`` reverse edges, with a self-loop for each one that already exists."""
    require_dense_size(len(neighbors), "padded graph")
    is_neighbor = neighbors.new_zeros(len(neighbors), len(neighbors), dtype=torch.bool)
    is_mutual = is_neighbor.scatter_(1, neighbors, True).T.gather(1, neighbors)
    return torch.stack([centers, centers.where(is_mutual, neighbors)]).flatten(1)


def complete_graph(nodes: Tensor | Data, *, weight: Weight = "gaussian") -> Data:
    """Connect every pair of distinct nodes.

    Args:
        nodes: ``[n, d]`` features, or a ``Data`` with the features as ``x``; ``n <= 10,000``.
        weight: See :func:`edge_weights`.

    Returns:
        A shallow copy of ``nodes`` with ``edge_index`` ``[2, n(n - 1)]`` and ``edge_weight``.
    """
    graph = _copy_nodes(nodes)
    if is_batch(graph):
        return build_per_graph(partial(complete_graph, weight=weight), graph)
    x = convert_to_matrix(graph.x)
    require_dense_size(len(x), "complete graph")
    # After the first entry is dropped, each diagonal entry ends a row of length n + 1.
    off_diagonal = _enumerate_pairs(x)[:, 1:].view(2, max(len(x) - 1, 0), len(x) + 1)[..., :-1]
    graph.edge_index = off_diagonal.flatten(1)
    graph.edge_weight = edge_weights(x, graph.edge_index, weight)
    return graph


def label_graph(nodes: Tensor | Data, probabilities: Tensor | None = None) -> Data:
    """Build the label relational graph ``Ã = Y Yᵀ + I``.

    See Eq. 7 and 9 of `GPDA <https://arxiv.org/abs/2005.07858>`_. The identity is added to the
    diagonal of ``Y Yᵀ`` here, because ``GCNConv`` adds only the self-loops that are missing.

    Args:
        nodes: ``[n, d]`` features, or a ``Data`` with the features as ``x``; ``n <= 10,000``.
        probabilities: ``[n, num_classes]`` matrix ``Y``, one-hot where the label is known.
            Defaults to ``nodes.probabilities``.

    Returns:
        A shallow copy of ``nodes`` with ``edge_index`` ``[2, n²]``, ``edge_weight`` ``[n²]`` and
        ``y`` ``[n]``, the most probable class of each node.
    """
    graph = _copy_nodes(nodes)
    if probabilities is None:
        probabilities = getattr(graph, "probabilities", None)
    if probabilities is None or len(probabilities) != len(graph.x):
        raise InputError("A label graph needs one row of class probabilities for each node.")
    labels = convert_to_matrix(probabilities, "probabilities")
    graph.y = labels.argmax(dim=1)
    if is_batch(graph):
        return build_per_graph(label_graph, graph.update({"probabilities": labels}))
    require_dense_size(len(labels), "label graph")
    with use_full_precision(labels):
        adjacency = labels @ labels.T + torch.eye(len(labels), device=labels.device)
    graph.edge_index, graph.edge_weight = _enumerate_pairs(labels), adjacency.flatten()
    return graph


def _copy_nodes(nodes: Tensor | Data) -> Data:
    """Return a shallow copy without the attributes of the edges that are about to be replaced."""
    if not isinstance(nodes, Data):
        return Data(x=torch.as_tensor(nodes))
    return copy.copy(nodes).update(dict.fromkeys(["edge_attr", "edge_type"]))


def _enumerate_pairs(x: Tensor) -> Tensor:
    indices = torch.arange(len(x), device=x.device)
    return torch.stack(torch.meshgrid(indices, indices, indexing="ij")).flatten(1)
