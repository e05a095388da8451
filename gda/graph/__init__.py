"""Pure, differentiable functions on PyG ``Data`` with ``x``, ``edge_index`` and ``edge_weight``."""

from gda.graph.adjacency import propagate, sparse_adjacency, undirected
from gda.graph.build import (
    GraphBuilder,
    Weight,
    complete_graph,
    edge_weights,
    knn_graph,
    label_graph,
)
from gda.graph.neighbors import COMPILED, nearest
from gda.graph.spectra import Normalization, laplacian, spectral_distance, spectrum

__all__ = [
    "COMPILED",
    "GraphBuilder",
    "Normalization",
    "Weight",
    "complete_graph",
    "edge_weights",
    "knn_graph",
    "label_graph",
    "laplacian",
    "nearest",
    "propagate",
    "sparse_adjacency",
    "spectral_distance",
    "spectrum",
    "undirected",
]
