"""PyG transforms that turn a group, a time, a position or the features of each node into edges.

Each transform adds undirected edges to those that the graph has, so they compose in any order.
A builder that replaces edges, such as ``knn_graph`` or PyG's ``KNNGraph``, must come first.
"""

from gda.transforms.builders import GeoGraph, GroupGraph, NeighborGraph, WindowGraph

__all__ = ["GeoGraph", "GroupGraph", "NeighborGraph", "WindowGraph"]
