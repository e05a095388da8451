"""PyG's transforms as graph functions, on an installation without pyg-lib."""

import copy
from typing import cast

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import Compose, KNNGraph, RadiusGraph
from torch_geometric.utils import to_undirected

from gda.data.graphs import EDGE_ATTRIBUTES
from gda.graph.build import GraphBuilder
from gda.graph.neighbors import nearest


def apply_builder(build: GraphBuilder, nodes: Data) -> Data:
    """Call a graph function on a copy of ``nodes``. For PyG's own, ``pos`` defaults to ``x``.

    The searches of ``KNNGraph`` and ``RadiusGraph`` need pyg-lib, which PyPI does not distribute,
    so :func:`nearest` performs them, also inside a ``Compose``.
    """
    nodes = copy.copy(nodes)
    if type(build) is Compose:
        for transform in cast(Compose, build).transforms:
            nodes = apply_builder(transform, nodes)
        return nodes
    if nodes.pos is None and type(build).__module__.startswith("torch_geometric."):
        nodes.pos = nodes.x.detach()
    if type(build) in (KNNGraph, RadiusGraph):
        return _connect_positions(build, nodes)
    return build(nodes)


def _connect_positions(transform: KNNGraph | RadiusGraph, nodes: Data) -> Data:
    pos = torch.as_tensor(nodes.pos, device=nodes.x.device).reshape(nodes.num_nodes, -1)
    is_knn = isinstance(transform, KNNGraph)
    count = transform.k if is_knn else transform.max_num_neighbors
    is_cosine = is_knn and transform.cosine
    centers = torch.arange(len(pos), device=pos.device)[:, None]
    neighbors = nearest(pos, count, metric="cosine" if is_cosine else "euclidean")
    if transform.loop:  # a node counts as its own nearest neighbour
        neighbors = torch.cat([centers, neighbors], dim=1)[:, :count]
    edge_index = torch.stack([neighbors, centers.expand_as(neighbors)])
    if is_knn:
        edge_index = edge_index.flatten(1)
    else:
        squares = [(pos[column] - pos).square().sum(dim=1) for column in neighbors.T]
        is_close = torch.stack(squares, dim=1) < transform.r**2 if squares else neighbors.bool()
        edge_index = edge_index[:, is_close]
    if transform.flow == "target_to_source":
        edge_index = edge_index.flip(0)
    if is_knn and transform.force_undirected:
        edge_index = to_undirected(edge_index, num_nodes=len(pos))
    return nodes.update({"edge_index": edge_index} | dict.fromkeys(EDGE_ATTRIBUTES))
