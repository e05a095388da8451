from functools import partial

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GATv2Conv, GCNConv, SAGEConv

from gda.errors import InputError
from gda.graph import label_graph
from gda.nn import GraphEncoder


def test_uniform_probabilities_give_the_normalized_adjacency_row():
    encoder = GraphEncoder(2, 2, layers=1)
    torch.nn.init.eye_(encoder.convs[0].lin.weight)
    output = encoder(label_graph(torch.eye(2), torch.full((2, 2), 0.5)))
    assert output[0].tolist() == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("conv", [GCNConv, "GCNConv", lambda a, b: GCNConv(a, b)])
def test_layers_are_gpda_eq_7(conv):
    torch.manual_seed(0)
    x, labels = torch.randn(6, 4), torch.randn(6, 3).softmax(dim=1)
    encoder = GraphEncoder(4, 5, conv=conv)
    adjacency = (labels @ labels.T).numpy() + np.eye(6)
    scale = np.diag(adjacency.sum(axis=1) ** -0.5)
    first, second = (layer.lin.weight.detach().numpy().T for layer in encoder.convs)
    smooth = scale @ adjacency @ scale
    expected = smooth @ np.maximum(smooth @ x.numpy() @ first, 0) @ second
    np.testing.assert_allclose(encoder(label_graph(x, labels)).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("node_count", [3, 300], ids=["dense", "sparse"])
def test_the_matrix_product_equals_message_passing(node_count):
    torch.manual_seed(0)
    weights = torch.rand(5, requires_grad=True)
    edge_index = torch.tensor([[0, 0, 1, 1, 2], [1, 2, 2, 2, 2]])  # a repeat and a self-loop
    graph = Data(torch.randn(node_count, 4), edge_index, edge_weight=weights)
    sparse, edgewise = GraphEncoder(4, 5), GraphEncoder(4, 5, conv=lambda a, b: GCNConv(a, b))
    edgewise.load_state_dict(sparse.state_dict())
    outputs = [encoder(graph) for encoder in (sparse, edgewise)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), weights) for y in outputs))


LAYERS = ["GCNConv", "GATv2Conv", "SAGEConv", "GraphConv", "TransformerConv"]
CUSTOM_LAYERS = [
    partial(GATv2Conv, heads=2),
    lambda a, b: GATv2Conv(a, b),
    lambda _, b: SAGEConv(-1, b),
]


@pytest.mark.parametrize("conv", LAYERS + CUSTOM_LAYERS)
def test_every_layers_output_depends_on_the_labels(conv):
    torch.manual_seed(0)
    encoder, x = GraphEncoder(4, 8, conv=conv), torch.randn(4, 4)
    paired, crossed = (
        encoder(label_graph(x, torch.eye(2)[y])) for y in ([0, 0, 1, 1], [0, 1, 0, 1])
    )
    assert paired.shape == (4, encoder.out_channels)
    assert (paired - crossed).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("name", "message"), [("Conv2d", "not a PyG layer"), ("ChebConv", "wrap it")]
)
def test_invalid_layers_raise_input_error(name, message):
    with pytest.raises(InputError, match=message):
        GraphEncoder(4, 4, conv=name)
