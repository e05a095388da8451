"""Homophily and estimated spectra."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from gda.analysis.graph_statistics import compute_homophily, estimate_spectrum

RANKS = (np.arange(200) + 0.5) / 200


def test_homophily_counts_each_labelled_pair_once():
    edges = torch.tensor([[0, 1, 0, 1, 2, 3, 3], [1, 0, 1, 2, 3, 3, 4]])
    graph = Data(edge_index=edges, num_nodes=5)
    observed, chance = compute_homophily(graph, torch.tensor([0, 0, 0, 1, -1]))
    assert observed == pytest.approx(2 / 3)
    assert chance == pytest.approx((5 / 6) ** 2 + (1 / 6) ** 2)
    assert compute_homophily(graph, torch.tensor([0, -1, 0, -1, 0])) is None


@pytest.mark.parametrize("node_count", [400, 20_000])
def test_spectrum_of_a_cycle_matches_its_closed_form(node_count):
    ids = torch.arange(node_count)
    graph = Data(edge_index=torch.stack([ids, ids.roll(1)]), num_nodes=node_count)
    np.testing.assert_allclose(estimate_spectrum(graph), 1 - np.cos(np.pi * RANKS), atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_spectrum_of_a_weighted_graph_with_isolated_nodes_matches_numpy(seed):
    generator = np.random.default_rng(seed)
    edges, weight = generator.integers(550, size=(2, 900)), generator.random(900).astype("f4")
    matrix = np.zeros((600, 600))
    np.maximum.at(matrix, tuple(edges), weight)
    matrix = np.maximum(matrix, matrix.T) * (1 - np.eye(600))
    scale = matrix.sum(axis=0).clip(min=1e-9) ** -0.5
    expected = np.linalg.eigvalsh(np.eye(600) - scale[:, None] * matrix * scale)
    graph = Data(edge_index=torch.tensor(edges), edge_weight=torch.tensor(weight), num_nodes=600)
    np.testing.assert_allclose(estimate_spectrum(graph), np.quantile(expected, RANKS), atol=0.08)
