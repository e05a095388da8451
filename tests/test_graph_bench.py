"""The graph benchmarks build the edges that they describe."""

import pytest
import torch
from graph_samples import sample_graph
from torch_geometric.utils import degree, homophily

from bench import graphs


@pytest.fixture(autouse=True)
def seed_edges():
    torch.manual_seed(0)


def test_rewiring_keeps_degrees_and_removes_homophily():
    graph = graphs.remove_edges(sample_graph(900))
    graph = graphs.link_groups(graph, graph.y)
    assert degree(graph.edge_index[0]).unique().tolist() == [4]
    assert homophily(graph.edge_index, graph.y) == 1
    rewired = graphs.rewire_edges(graph)
    assert degree(rewired.edge_index[0]).unique().tolist() == [4]
    assert homophily(rewired.edge_index, graph.y) == pytest.approx(1 / 3, abs=0.05)


def test_generated_graph_has_the_stated_size_and_homophily():
    graph = graphs.generate_graph(1000, shift=0)
    assert graph.validate()
    assert graph.edge_index.shape == (2, 20_000)
    assert homophily(graph.edge_index, graph.y) == pytest.approx(0.7 + 0.3 / 10, abs=0.02)


def test_table_has_a_row_for_each_variant():
    domains = {"a": sample_graph(noise=0.05), "b": sample_graph(noise=0.05, seed=1)}
    table = graphs.score_variants(domains, graphs.GIVEN_EDGES)
    cells = [cell.strip() for cell in table.strip().splitlines()[-1].strip("|").split("|")]
    assert cells == ["Given edges", "100.0", "100.0", "100.0"]
