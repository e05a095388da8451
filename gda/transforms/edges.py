"""Adding edges to a graph, or to a batch of graphs, with all of its edge attributes."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from gda.errors import InputError
from gda.graph.batches import get_edge_keys, update_edge_slices


def add_edges(data: Data, pairs: Tensor, edge_type: int, weight: Tensor | None = None) -> Data:
    """Append both directions of ``pairs`` to ``data``, except edges of ``edge_type`` that it has.

    Those keep the larger weight. Other ``edge_*`` attributes are 0 for the new edges.

    Args:
        data: The graph, which is modified.
        pairs: ``[2, e]`` node indices.
        edge_type: The type of the new edges.
        weight: ``[e]`` their weights; 1 by default.

    Returns:
        ``data``.
    """
    node_count = data.num_nodes
    if data.edge_index is None:
        devices = (value.device for _, value in data.items() if isinstance(value, Tensor))
        data.edge_index = torch.empty(2, 0, dtype=torch.long, device=next(devices, None))
    edge_index = data.edge_index.long()
    invalid = edge_index[(edge_index < 0) | (edge_index >= node_count)]
    if len(invalid):
        raise InputError(f"edge_index has node index {invalid[0]}, outside [0, {node_count}).")
    if edge_type and "edge_type" not in data:
        data.edge_type = torch.zeros_like(edge_index[0])
    if weight is not None and "edge_weight" not in data:
        data.edge_weight = weight.new_ones(edge_index.size(1))

    first, second = pairs.to(edge_index.device)
    added = torch.cat([first * node_count + second, second * node_count + first])
    added, inverse = added.unique(return_inverse=True)
    existing = edge_index[0] * node_count + edge_index[1]
    if "edge_type" in data:
        existing = existing.where(data.edge_type == edge_type, -1)
    is_new = ~torch.isin(added, existing)
    added_weight = torch.ones_like(added)
    if weight is not None:
        added_weight = weight.new_zeros(len(added))
        added_weight = added_weight.scatter_reduce(0, inverse, weight.repeat(2), "amax")
    if "edge_weight" in data:
        indices = torch.searchsorted(added, existing)
        minimum = F.pad(added_weight, (0, 1))[indices] * torch.isin(existing, added)
        data.edge_weight = data.edge_weight.maximum(minimum.view(data.edge_weight.shape))

    added = added[is_new]
    for key in get_edge_keys(data):
        shape = (len(added), *data[key].shape[1:])
        padding = data[key].new_full(shape, edge_type if key == "edge_type" else 0)
        if key == "edge_weight":
            padding = added_weight[is_new].to(padding).view(shape)
        data[key] = torch.cat([data[key], padding])
    added_index = torch.stack([added // node_count, added % node_count])
    data.edge_index = torch.cat([edge_index, added_index], dim=1)
    update_edge_slices(data)
    return data
