"""Small generated graphs, whose edges are more informative than their features."""

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected


def sample_graph(node_count=120, noise=1.2, shift=0.0, seed=0):
    """Three classes with 6 noisy features. Each node links to 4 random nodes of its class."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(node_count) % 3
    x = torch.eye(3).repeat(1, 2)[y] + noise * torch.randn(node_count, 6, generator=generator)
    senders = torch.arange(node_count).repeat(4)
    receivers = 3 * torch.randint(node_count // 3, senders.shape, generator=generator) + y[senders]
    return Data(x=x + shift, edge_index=to_undirected(torch.stack([senders, receivers])), y=y)


def permute_graph(graph, seed=0):
    """Return the graph with shuffled nodes and edges, and each new node's original index."""
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(graph.num_nodes, generator=generator)
    edge_order = torch.randperm(graph.num_edges, generator=generator)
    return graph.subgraph(order).edge_subgraph(edge_order), order.numpy()


def remove_edges(graph):
    return Data(x=graph.x, y=graph.y)


def save_graph(path, graph, **replacements):
    """Write ``graph`` as an ``.npz`` file, and return ``path``. ``None`` omits an array."""
    arrays = {"X": graph.x, "y": graph.y, "edge_index": graph.edge_index} | replacements
    np.savez(path, **{name: np.asarray(x) for name, x in arrays.items() if x is not None})
    return path


def save_graphs(path, graphs, **replacements):
    """Write the graphs of a dictionary as the domains of one file, as :func:`save_graph` does."""
    keys = {"X": "x", "y": "y", "edge_index": "edge_index"}
    arrays = {f"{key}_{name}": graphs[name][keys[key]] for name in graphs for key in keys}
    return save_graph(path, Data(), **(arrays | replacements))
