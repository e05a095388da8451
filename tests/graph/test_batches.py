"""Graph functions on a PyG ``Batch``."""

from functools import partial

import pytest
import torch
from torch_geometric.data import Batch, Data

from gda.errors import InputError
from gda.graph import complete_graph, knn_graph, label_graph, spectral_distance, spectrum


def sample_nodes(*sizes):
    """Overlapping point clouds of different scales, so that a shared search or bandwidth shows."""
    generator = torch.Generator().manual_seed(0)
    matrices = [size * torch.randn(size, 3, generator=generator) for size in sizes]
    return [Data(x=x, probabilities=x.softmax(dim=1)) for x in matrices]


@pytest.mark.parametrize("build", [partial(knn_graph, k=3), complete_graph, label_graph])
def test_each_graph_of_a_batch_is_built_separately(build):
    graphs = sample_nodes(9, 1, 2, 14)
    batch = build(Batch.from_data_list(graphs))
    for actual, expected in zip(batch.to_data_list(), map(build, graphs), strict=True):
        assert actual.edge_index.equal(expected.edge_index)
        torch.testing.assert_close(actual.edge_weight, expected.edge_weight)


def test_edges_follow_an_unsorted_batch_vector():
    graph = knn_graph(Data(x=sample_nodes(20)[0].x, batch=torch.arange(20) % 2), k=2)
    assert graph.num_edges >= 40
    assert (graph.edge_index[0] % 2).equal(graph.edge_index[1] % 2)


@pytest.mark.parametrize("sizes", [(8, 8), (8, 5, 11)])
def test_spectra_and_distances_are_per_graph(sizes):
    graphs = [knn_graph(nodes, k=2) for nodes in sample_nodes(*sizes)]
    batch = Batch.from_data_list(graphs)
    for index, graph in enumerate(graphs):
        torch.testing.assert_close(spectrum(batch)[index], spectrum(graph))
    expected = torch.stack([spectral_distance(graph, graphs[0]) for graph in graphs])
    torch.testing.assert_close(spectral_distance(batch, graphs[0]), expected)
    assert spectral_distance(batch, batch).tolist() == [0] * len(sizes)
    with pytest.raises(InputError, match="but target has 4"):
        spectral_distance(batch, Batch.from_data_list(graphs[:1] * 4))


def test_attributes_of_replaced_edges_are_dropped():
    graph = knn_graph(sample_nodes(6)[0].update({"edge_attr": torch.ones(2, 3)}))
    assert graph.edge_attr is None
