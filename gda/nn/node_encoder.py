"""Encoders whose features for a node depend on the graph around it."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.transforms import LocalDegreeProfile

from gda.data import Batch
from gda.data.graphs import Nodes


class NodeEncoder(nn.Module):
    """Base class of the encoders that receive :class:`~gda.data.graphs.Nodes` instead of rows."""

    @property
    def accounts_for_edges(self) -> bool:
        """Whether predictions from these features must not be smoothed along the edges again."""
        return True

    def fit(self, domains: Batch) -> None:
        """Set any state that depends on the graphs, before the first :meth:`encode`.

        Args:
            domains: The nodes of each domain, in graphs that ``sort_graph`` has sorted.
        """

    def encode(self, nodes: Nodes, device: torch.device) -> Tensor:
        """Compute features in evaluation mode, without modifying the encoder.

        Args:
            nodes: ``n`` nodes of a graph that ``sort_graph`` has sorted.
            device: The device to compute on.

        Returns:
            Float32 ``[n, d]`` features on the CPU.
        """
        raise NotImplementedError


def compute_degree_profile(graph: Data) -> Tensor:
    """Compute the `local degree profile <https://arxiv.org/abs/1811.03508>`_ of each node.

    Args:
        graph: A graph with ``n`` nodes.

    Returns:
        ``[n, 5]`` values of ``log(1 + v)``, for the degree and for the minimum, maximum, mean and
        standard deviation of the neighbours' degrees.
    """
    edges = Data(edge_index=graph.edge_index, num_nodes=graph.num_nodes)
    return LocalDegreeProfile()(edges).x.log1p()
