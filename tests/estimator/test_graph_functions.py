"""PyG's transforms as ``graph``, and the edge attributes that a ``graph`` function sets."""

import numpy as np
import pytest
import torch
from graph_samples import sample_graph
from scipy.spatial.distance import cdist
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GATv2Conv, GINEConv, NNConv, RGCNConv
from torch_geometric.transforms import Compose, KNNGraph, RadiusGraph, ToUndirected

from gda import DomainAdapter
from gda.errors import InputError
from gda.graph import knn_graph
from gda.graph.pyg_transforms import apply_builder

SOURCE, TARGET = sample_graph(noise=0.2), sample_graph(60, noise=0.2, seed=1)
POSITIONS = torch.rand(60, 2, generator=torch.Generator().manual_seed(0))
DISTANCES = cdist(POSITIONS, POSITIONS)
RANKS = DISTANCES.argsort(axis=0).argsort(axis=0)  # of each sender, for each receiver
IS_NEAREST = (RANKS > 0) & (RANKS <= 3)


def convert_to_mask(graph):
    mask = np.zeros((60, 60), bool)
    mask[tuple(graph.edge_index.numpy())] = True
    return mask


def fit_model(method, graph, target=TARGET.x, **parameters):
    model = DomainAdapter(method, graph=graph, steps=2, **parameters)
    return model.fit(SOURCE.x, SOURCE.y, X_target=target)


def add_edge_attributes(nodes):
    graph = knn_graph(nodes)
    domains = graph.domain[graph.edge_index]
    graph.edge_type = (domains[0] != domains[1]).long()
    graph.edge_attr = torch.stack([*domains, graph.edge_type], dim=1).float()
    return graph


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (KNNGraph(3), IS_NEAREST),
        (KNNGraph(3, loop=True, flow="target_to_source"), (RANKS < 3).T),
        (KNNGraph(3, force_undirected=True), IS_NEAREST | IS_NEAREST.T),
        (Compose([KNNGraph(3), ToUndirected()]), IS_NEAREST | IS_NEAREST.T),
        (RadiusGraph(0.2, loop=True), DISTANCES < 0.2),
        (RadiusGraph(0.2, max_num_neighbors=3), IS_NEAREST & (DISTANCES < 0.2)),
    ],
)
def test_pyg_transforms_match_scipy(transform, expected):
    for nodes in (Data(x=POSITIONS), Data(x=TARGET.x, pos=POSITIONS)):
        np.testing.assert_array_equal(convert_to_mask(apply_builder(transform, nodes)), expected)


@pytest.mark.parametrize("method", ["auto", "spa", "gpda"])
@pytest.mark.parametrize("transform", [KNNGraph(3), RadiusGraph(5.0)])
def test_pyg_transforms_serve_as_graph(method, transform):
    probabilities = fit_model(method, transform).label_distributions_
    np.testing.assert_allclose(probabilities.sum(axis=1), np.ones(60), atol=1e-5)


def test_positions_of_the_target_reach_the_transform():
    model = fit_model("auto", KNNGraph(3, force_undirected=True), Data(x=TARGET.x, pos=POSITIONS))
    np.testing.assert_array_equal(convert_to_mask(model.graph_), IS_NEAREST | IS_NEAREST.T)


@pytest.mark.parametrize(
    ("name", "create_layer"),
    [
        ("edge_type", lambda m, n: RGCNConv(m, n, num_relations=2)),
        ("edge_attr", lambda m, n: GATv2Conv(m, n, edge_dim=3)),
        ("edge_attr", lambda m, n: GINEConv(nn.Linear(m, n), edge_dim=3)),
        ("edge_attr", lambda m, n: NNConv(m, n, nn.Linear(3, m * n))),
    ],
)
def test_edge_attributes_reach_the_layer(name, create_layer):
    options = {"channels": 4, "width": 6, "layers": 1}
    model = fit_model("gpda", add_edge_attributes, conv=create_layer, options=options)
    graph = add_edge_attributes(Data(x=TARGET.x, domain=torch.arange(60) % 2))
    encoder = model.network_.method.graph_encoder.cpu()
    expected = encoder.convs[0](graph.x, graph.edge_index, **{name: graph[name]})
    torch.testing.assert_close(encoder(graph), expected)


def test_edge_attr_of_another_width_is_refused():
    with pytest.raises(InputError, match="function that sets edge_dim=3"):
        fit_model("gpda", add_edge_attributes, conv="GATv2Conv", options={"channels": 4})
