"""Neighbour sampling and the canonical node order."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.nn import GCN

from gda.data.graphs import read_graph, sort_graph
from gda.graph import sampling
from gda.graph.sampling import sample_neighborhood


@given(st.integers(0, 10**6), st.integers(0, 80), st.integers(1, 3))
def test_small_graph_gives_the_whole_graph_output(seed, edge_count, hop_count):
    torch.manual_seed(seed)
    graph = Data(x=torch.randn(30, 4), edge_index=torch.randint(30, (2, edge_count)))
    graph.edge_weight = torch.rand(edge_count)
    nodes = sort_graph(read_graph(graph))[[3, 7, 3]]
    sample, model = sample_neighborhood(nodes, hop_count), GCN(4, 5, hop_count)
    outputs = [
        model(part.graph.x, part.graph.edge_index, part.graph.edge_weight)[part.ids]
        for part in (sample, nodes)
    ]
    torch.testing.assert_close(*outputs)


def test_large_graph_samples_distinct_edges_uniformly(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_EXACT_EDGES", 0)
    leaves = torch.arange(1, 26)
    star = Data(x=torch.arange(26.0)[:, None], edge_index=torch.stack([leaves, leaves * 0]))
    star.edge_type = leaves
    center, generator = sort_graph(read_graph(star))[:1], torch.Generator().manual_seed(0)
    counts = torch.zeros(26)
    for _ in range(300):
        graph = sample_neighborhood(center, 2, generator).graph
        senders = graph.x[graph.edge_index[0], 0].long()
        assert senders.equal(graph.edge_type)
        assert len(senders.unique()) == len(senders) == 10
        counts[senders] += 1
    assert (counts[1:] / 300).tolist() == pytest.approx([10 / 25] * 25, abs=0.1)


def test_order_of_featureless_nodes_depends_only_on_structure():
    # A tree with branches of lengths 1, 2 and 3 has no automorphism.
    edges = torch.tensor([[0, 0, 2, 0, 4, 5], [1, 2, 3, 4, 5, 6]])
    edges, permutation = torch.cat([edges, edges.flip(0)], 1), torch.tensor([4, 2, 6, 0, 1, 5, 3])
    first, second = (
        sort_graph(read_graph(Data(edge_index=e))) for e in (edges, permutation[edges])
    )
    assert first.graph.edge_index.equal(second.graph.edge_index)
    assert first.ids.equal(second.ids[permutation])
