"""Neighbour sampling in plain torch, in time independent of the graph's size."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from gda.data.graphs import Nodes, select_edge_attributes

FANOUTS = (10, 10, 4, 2)
"""The incoming edges that each node keeps at each hop of a large graph. Further hops are cut."""
MAX_EXACT_EDGES = 2**16


def sample_neighborhood(
    nodes: Nodes, hop_count: int, generator: torch.Generator | None = None
) -> Nodes:
    """Extract the subgraph that ``hop_count`` rounds of message passing read for ``nodes``.

    A graph of up to 65,536 edges keeps every edge within reach, and every node's in-degree, so
    that the result of ``GCNConv`` is exact too. A larger one is sampled as in `GraphSAGE
    <https://arxiv.org/abs/1706.02216>`_, with ``FANOUTS``.

    Args:
        nodes: The seed nodes, in a graph whose edges are sorted by destination.
        hop_count: The depth of the neighbourhood.
        generator: The source of randomness. Without one, the sample is deterministic.

    Returns:
        The same nodes, in the subgraph.
    """
    graph = nodes.graph
    senders, receivers = graph.edge_index
    is_exact = len(senders) <= MAX_EXACT_EDGES
    fanouts: Sequence[int] = [len(senders)] * hop_count if is_exact else FANOUTS[:hop_count]
    node_ids = frontier = nodes.ids.unique()
    edge_parts = [senders[:0]]
    for fanout in fanouts:
        edge_parts.append(_sample_incoming_edges(receivers, frontier, fanout, generator))
        neighbors = senders[edge_parts[-1]].unique()
        frontier = neighbors[~torch.isin(neighbors, node_ids, assume_unique=True)]
        node_ids = torch.cat([node_ids, frontier])
    if is_exact:  # the outermost nodes' edges affect the seeds only through those nodes' degrees
        edge_parts.append(_sample_incoming_edges(receivers, frontier, len(senders), None))

    node_ids, edge_ids = node_ids.sort().values, torch.cat(edge_parts)
    original = graph.edge_index[:, edge_ids].contiguous()
    # A sender outside the subgraph becomes an arbitrary node inside it, other than the receiver.
    edge_index = torch.searchsorted(node_ids, original) % len(node_ids)
    is_new_loop = (edge_index[0] == edge_index[1]) & (original[0] != original[1])
    edge_index[0] = (edge_index[0] + is_new_loop) % len(node_ids)
    subgraph = Data(x=select_rows(graph.x, node_ids), edge_index=edge_index)
    subgraph.update({"num_nodes": len(node_ids), **select_edge_attributes(graph, edge_ids)})
    return Nodes(subgraph, torch.searchsorted(node_ids, nodes.ids.contiguous()))


def select_rows(x: Tensor, row_ids: Tensor) -> Tensor:
    """Return the rows ``row_ids`` of a dense or a coalesced COO matrix, without scanning it."""
    if not x.is_sparse:
        return x[row_ids]
    rows, columns = x.indices()
    starts, counts = _find_ranges(rows, row_ids)
    owners, ranks = _enumerate_ranges(counts)
    entries = starts[owners] + ranks
    return torch.sparse_coo_tensor(
        torch.stack([owners, columns[entries]]),
        x.values()[entries],
        (len(row_ids), x.size(1)),
        is_coalesced=True,
        check_invariants=False,
    )


def _sample_incoming_edges(
    receivers: Tensor, node_ids: Tensor, fanout: int, generator: torch.Generator | None
) -> Tensor:
    """Return up to ``fanout`` distinct edges of each node, evenly spaced from a random offset."""
    starts, degrees = _find_ranges(receivers, node_ids)
    counts = degrees.clamp_max(fanout)
    owners, ranks = _enumerate_ranges(counts)
    positions = ranks * degrees[owners] // counts[owners]
    if generator is not None:
        positions += torch.randint(2**31, node_ids.shape, generator=generator)[owners]
    return starts[owners] + positions % degrees[owners]


def _find_ranges(sorted_values: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first index and the count of each of ``queries`` in ``sorted_values``."""
    starts = torch.searchsorted(sorted_values, queries)
    return starts, torch.searchsorted(sorted_values, queries, right=True) - starts


def _enumerate_ranges(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return every pair ``(i, j)`` with ``0 <= j < counts[i]``, as two vectors."""
    owners = torch.repeat_interleave(counts)
    return owners, torch.arange(len(owners)) - (counts.cumsum(dim=0) - counts)[owners]
