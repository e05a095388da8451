"""Applying graph functions to each graph of a PyG ``Batch`` separately."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data


def is_batch(graph: object) -> bool:
    """Return whether ``graph`` has a ``batch`` vector, which assigns each node to a graph."""
    return isinstance(graph, Data) and isinstance(graph.batch, Tensor)


def split_batch(batch: Data) -> list[Data]:
    """Return the graphs of ``batch`` in order, each with its node indices in it as ``n_id``."""
    counts = batch.batch.bincount(minlength=getattr(batch, "num_graphs", 0)).tolist()
    node_ids = batch.batch.argsort(stable=True).split(counts)
    if batch.edge_index is None:
        edges = [None] * len(counts)
    else:
        graph_ids, order = batch.batch[batch.edge_index[0]].sort(stable=True)
        edges = order.split(graph_ids.bincount(minlength=len(counts)).tolist())
    positions = torch.empty_like(batch.batch)
    graphs = []
    for ids, edge_ids in zip(node_ids, edges, strict=True):
        positions[ids] = torch.arange(len(ids), device=ids.device)
        graph = Data(n_id=ids, num_nodes=len(ids))
        graph.update({name: batch[name][ids] for name in ("x", "probabilities") if name in batch})
        if edge_ids is not None:
            graph.edge_index = positions[batch.edge_index[:, edge_ids]]
            graph.edge_weight = None if batch.edge_weight is None else batch.edge_weight[edge_ids]
        graphs.append(graph)
    return graphs


def build_per_graph(build: Callable[[Data], Data], batch: Data) -> Data:
    """Return a shallow copy of ``batch`` with the edges that ``build`` gives each graph."""
    graphs = [build(nodes) for nodes in split_batch(batch)]
    batch = copy.copy(batch)
    batch.edge_index = torch.cat([graph.n_id[graph.edge_index] for graph in graphs], dim=1)
    batch.edge_weight = torch.cat([graph.edge_weight for graph in graphs])
    update_edge_slices(batch)
    return batch


def get_edge_keys(data: Data) -> list[str]:
    """Return the names of the tensors, other than ``edge_index``, with one row for each edge."""
    return [
        key
        for key, value in data.items()
        if key.startswith("edge_")
        and key != "edge_index"
        and isinstance(value, Tensor)
        and value.shape[:1] == data.edge_index.shape[1:]
    ]


def update_edge_slices(batch: Data) -> None:
    """Sort the edges by graph and record their ranges, which ``Batch.to_data_list`` needs."""
    if not hasattr(batch, "_slice_dict") or batch.batch is None:
        return
    graph_ids, order = batch.batch[batch.edge_index[0]].sort(stable=True)
    slices = F.pad(graph_ids.bincount(minlength=batch.num_graphs).cumsum(dim=0), (1, 0)).cpu()
    keys = get_edge_keys(batch)
    for key in keys:
        batch[key] = batch[key][order]
    batch.edge_index = batch.edge_index[:, order]
    # New dictionaries, since the caller's batch shares the old ones.
    batch._slice_dict = batch._slice_dict | dict.fromkeys(["edge_index", *keys], slices)
    batch._inc_dict = batch._inc_dict | dict.fromkeys(keys) | {"edge_index": batch.ptr[:-1].cpu()}
