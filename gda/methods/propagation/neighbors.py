"""The graphs over which the default method propagates memberships."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data

from gda.graph import nearest, propagate
from gda.graph.posteriors import apply_edge_evidence
from gda.graph.structure import build_symmetric_adjacency
from gda.methods.propagation.constants import (
    LINEAR_RANGE,
    NEIGHBOR_COUNT,
    NEIGHBOR_WEIGHT,
    ROUND_COUNT,
)


def connect_neighbors(points: Tensor) -> Data:
    """Join whitened ``[n, r]`` points that are among each other's nearest, and each to itself.

    An outlier or a member of a rare class has few mutual neighbours, so it keeps its own scores.
    """
    directions = F.normalize(F.pad(points - points.mean(dim=0), (0, 1), value=LINEAR_RANGE))
    ids = torch.arange(len(points), device=points.device)[:, None]
    neighbors = torch.cat([ids, nearest(directions, NEIGHBOR_COUNT, metric="dot")], dim=1)
    is_mutual = (neighbors[neighbors] == ids[..., None]).any(dim=2)
    edge_index = torch.stack([neighbors[is_mutual], ids.expand_as(neighbors)[is_mutual]])
    return Data(edge_index=edge_index, num_nodes=len(points))


def select_adjacency(graph: Data, rows: Tensor, node_count: int) -> sparse.csr_array:
    """Return the adjacency among the nodes ``rows``, with isolated ones up to ``node_count``."""
    ids = rows.cpu().numpy()
    adjacency = build_symmetric_adjacency(copy.copy(graph).cpu())[ids][:, ids]
    adjacency.resize(node_count, node_count)
    return adjacency


def smooth_over_graphs(
    neighbors: Data | None, adjacencies: Sequence[sparse.csr_array], probabilities: Tensor
) -> Tensor:
    """Propagate ``[n, c]`` probabilities along the user's edges, and then among ``neighbors``."""
    for adjacency in adjacencies:
        probabilities = apply_edge_evidence(adjacency, probabilities)
    if neighbors is None:
        return probabilities
    return propagate(neighbors, probabilities, alpha=NEIGHBOR_WEIGHT, steps=ROUND_COUNT)
