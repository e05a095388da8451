"""Sparse neighbourhood computations, against dense formulas."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from gda.graph import structure
from gda.graph.structure import (
    average_neighbors,
    build_symmetric_adjacency,
    compute_node_statistics,
    count_triangles,
    diffuse_values,
)


def sample_adjacency(seed):
    """Return a random graph of 30 nodes, whose last 2 nodes are isolated."""
    edge_index = torch.randint(28, (2, 90), generator=torch.Generator().manual_seed(seed))
    return build_symmetric_adjacency(Data(edge_index=edge_index, num_nodes=30))


def test_adjacency_merges_duplicates_and_drops_self_loops_and_zero_weights():
    edge_index = torch.tensor([[0, 0, 1, 1, 2, 0], [1, 1, 0, 2, 2, 2]])
    weight = torch.tensor([1.0, 2.0, 2.0, 1.0, 9.0, 0.0])
    adjacency = build_symmetric_adjacency(
        Data(edge_index=edge_index, edge_weight=weight, num_nodes=3)
    )
    assert adjacency.nnz == 4
    np.testing.assert_allclose(adjacency.toarray(), [[0, 1.5, 0], [1.5, 0, 0.5], [0, 0.5, 0]])
    means = average_neighbors(adjacency, np.array([[4.0], [1.0], [8.0]]))
    np.testing.assert_allclose(means[:, 0], [1, 5, 1])


@pytest.mark.parametrize("seed", range(3))
def test_diffusion_converges_to_personalized_pagerank(seed):
    adjacency, values = sample_adjacency(seed), np.random.default_rng(seed).normal(size=(30, 2))
    dense = adjacency.toarray() + np.eye(30)
    normalized = dense / np.sqrt(np.outer(dense.sum(axis=1), dense.sum(axis=1)))
    expected = 0.1 * np.linalg.solve(np.eye(30) - 0.9 * normalized, values)
    np.testing.assert_allclose(diffuse_values(adjacency, values, 200), expected, atol=1e-5)


@pytest.mark.parametrize("block_size", [1, 50, 10**6])
def test_triangle_counts_equal_closed_walks(block_size, monkeypatch):
    monkeypatch.setattr(structure, "MAX_WEDGES_PER_BLOCK", block_size)
    edges = sample_adjacency(block_size).sign()
    expected = np.linalg.matrix_power(edges.toarray(), 3).diagonal() / 2
    assert expected.max() > 1
    np.testing.assert_array_equal(count_triangles(edges), expected)


def test_statistics_of_a_triangle_with_a_pendant_and_an_isolated_node():
    graph = Data(edge_index=torch.tensor([[0, 1, 2, 0], [1, 2, 0, 3]]), num_nodes=5)
    statistics = compute_node_statistics(build_symmetric_adjacency(graph), triangles=True)
    pendant = [2, 4, (3 * 3 * 2) ** (1 / 3), 4, 4 / 3, 1, 2, 2 ** (2 / 3)]
    np.testing.assert_allclose(np.exp(statistics[3:]), [pendant, [1] * 8], rtol=1e-6)
