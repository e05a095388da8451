import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from gda.graph import knn_graph, propagate


def test_propagation_converges_to_the_closed_form():
    torch.manual_seed(0)
    graph, start = knn_graph(torch.randn(20, 4), 3), torch.rand(20, 3).softmax(dim=1)
    adjacency = np.zeros((20, 20))
    adjacency[tuple(graph.edge_index.numpy())] = graph.edge_weight
    transition = adjacency / adjacency.sum(axis=1, keepdims=True)
    expected = 0.2 * np.linalg.solve(np.eye(20) - 0.8 * transition, start.numpy())
    np.testing.assert_allclose(propagate(graph, start, steps=100), expected, atol=1e-5)


def test_values_follow_edge_direction_and_isolated_nodes_are_unchanged():
    graph = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=3)
    propagated = propagate(graph, torch.tensor([[1.0], [0.0], [5.0]]), alpha=0.5)
    assert propagated.flatten().tolist() == pytest.approx([1.0, 0.5, 5.0])


def test_gradients_reach_values_and_features():
    torch.manual_seed(0)
    inputs = [torch.rand(6, 2, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(lambda x, p: propagate(knn_graph(x, 2), p, steps=3), inputs)
