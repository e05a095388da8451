"""PyG models as ``backbone``."""

import numpy as np
import pytest
import torch
from graph_samples import permute_graph, remove_edges, sample_graph
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import (
    APPNP,
    GAT,
    GCN,
    GIN,
    GCNConv,
    GraphSAGE,
    RGCNConv,
    SAGEConv,
    Sequential,
)

from gda import DomainAdapter
from gda.errors import InputError
from gda.estimator.export import export_onnx
from gda.names import METHOD_CLASSES
from gda.nn import gnn_encoder

SOURCE, TARGET = sample_graph(), sample_graph(90, shift=0.2, seed=1)


class DataModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.propagation = GCNConv(-1, 8, cached=True), APPNP(K=4, alpha=0.1)

    def forward(self, data):
        return self.propagation(self.conv(data.x, data.edge_index), data.edge_index)


@pytest.fixture(autouse=True)
def seed_backbones():
    torch.manual_seed(0)


def fit_model(backbone, method="source_only", source=SOURCE, target=TARGET, steps=3, **parameters):
    model = DomainAdapter(method, backbone=backbone, steps=steps, **parameters)
    return model.fit(source, X_target=target)


@pytest.mark.slow
def test_gnn_learns_from_edges():
    model = fit_model(GraphSAGE(-1, 16, 2), "spa", steps=60)
    other = sample_graph(seed=2)
    assert np.mean(model.transduction_ == TARGET.y.numpy()) > 0.9
    assert model.score(other) > model.score(remove_edges(other)) + 0.2


@pytest.mark.slow
@pytest.mark.parametrize("method", METHOD_CLASSES)
def test_every_method_trains_a_copy_of_the_gnn(method):
    backbone = GCN(6, 8, 2)
    weight = backbone.convs[0].lin.weight.clone()
    model = fit_model(backbone, method, steps=4, snapshot_every=2)
    assert backbone.convs[0].lin.weight.equal(weight)
    assert not model.network_.encoder.backbone.convs[0].lin.weight.cpu().equal(weight)
    np.testing.assert_array_equal(model.predict(TARGET), model.transduction_)


@pytest.mark.parametrize(
    ("create_backbone", "hop_count"),
    [
        (lambda: GCN(-1, 8, 2), 2),
        (lambda: GAT(-1, 8, 3, heads=2, v2=True), 3),
        (lambda: GIN(6, 8, 1, norm="batch_norm"), 1),
        (lambda: SAGEConv(-1, 8, aggr="max"), 1),
        (lambda: Sequential("x, edge_index", [(GCNConv(6, 8), "x, edge_index -> x")]), 1),
        (DataModel, 5),
        (lambda: GCN(6, 8, 2, flow="target_to_source"), -1),
        (lambda: GCN(6, 8, 2, norm="graph_norm"), -1),
    ],
)
def test_receptive_field_is_measured_and_saved(create_backbone, hop_count, tmp_path):
    model = fit_model(create_backbone())
    model.save(tmp_path)
    loaded = DomainAdapter.load(tmp_path, backbone=create_backbone())
    assert loaded.network_.encoder.hop_count == hop_count
    np.testing.assert_allclose(loaded.predict_proba(TARGET), model.label_distributions_, atol=1e-6)


@pytest.mark.usefixtures("hide_gpu")
def test_fit_does_not_depend_on_node_order_or_target_labels():
    (source, _), (target, order) = permute_graph(SOURCE), permute_graph(TARGET)
    target.y = None
    backbone = GCN(-1, 8, 2, dropout=0.5)
    model, permuted = fit_model(backbone, "spa"), fit_model(backbone, "spa", source, target)
    np.testing.assert_array_equal(permuted.label_distributions_, model.label_distributions_[order])


def test_unlabeled_source_nodes_stay_in_the_graph():
    source = SOURCE.clone().update({"y": SOURCE.y.masked_fill(torch.arange(120) >= 60, -1)})
    with_unlabeled = fit_model(GCN(-1, 8, 1), source=source)
    without = fit_model(GCN(-1, 8, 1), source=SOURCE.subgraph(torch.arange(60)))
    assert with_unlabeled.classes_.tolist() == [0, 1, 2]
    assert not np.allclose(with_unlabeled.label_distributions_, without.label_distributions_)


@pytest.mark.parametrize(
    ("backbone", "name", "values"),
    [
        (GCN(-1, 8, 2), "edge_weight", torch.arange(1.0, 1000) % 5),
        (GAT(-1, 8, 2, edge_dim=2), "edge_attr", torch.arange(2000.0).view(-1, 2) % 7),
        (RGCNConv(6, 8, num_relations=2), "edge_type", torch.arange(1000) % 2),
    ],
)
@pytest.mark.usefixtures("hide_gpu")
def test_edge_attributes_reach_the_model(backbone, name, values):
    target = TARGET.clone().update({name: values[: TARGET.num_edges]})
    model = DomainAdapter("dann", backbone=backbone, steps=2)
    model.fit(SOURCE.x, SOURCE.y, X_target=target)
    attribute = {name: target[name]}
    with torch.no_grad():
        expected = model.network_.encoder.backbone(target.x, target.edge_index, **attribute)
    torch.testing.assert_close(model.features(target), expected)


def test_unused_edge_attribute_is_reported():
    target = TARGET.clone().update({"edge_weight": torch.ones(TARGET.num_edges)})
    with pytest.warns(UserWarning, match="GraphSAGE does not take edge_weight"):
        fit_model(GraphSAGE(-1, 8, 2), target=target)


def test_graphs_without_features_and_labeled_target_nodes():
    source, target = (Data(edge_index=graph.edge_index, y=graph.y) for graph in (SOURCE, TARGET))
    y_labeled = TARGET.y.masked_fill(torch.arange(90) >= 6, -1)
    model = DomainAdapter("spa", backbone=GCN(-1, 8, 2), steps=2)
    model.fit(source, X_target=target, X_labeled=target, y_labeled=y_labeled)
    assert model.network_.encoder.backbone.convs[0].lin.in_channels == 5
    assert model.transduction_.shape == (90,)


def test_sparse_features_train_as_dense_ones_do(monkeypatch):
    source = SOURCE.clone().update({"x": torch.eye(120)})
    target = TARGET.clone().update({"x": torch.eye(120)[:90]})
    backbone = GCN(-1, 8, 2)
    sparse = fit_model(backbone, "dann", source, target)
    assert sparse.network_.encoder.accepts_sparse
    monkeypatch.setattr(gnn_encoder.GNNEncoder, "_check_sparse_input", lambda *_: False)
    dense = fit_model(backbone, "dann", source, target)
    np.testing.assert_allclose(sparse.label_distributions_, dense.label_distributions_, atol=1e-4)


@pytest.mark.usefixtures("hide_gpu")
def test_large_graph_is_encoded_in_chunks(monkeypatch):
    model = fit_model(GCN(-1, 8, 1))
    expected, node_counts = model.features(TARGET), []
    monkeypatch.setattr(gnn_encoder, "MAX_WHOLE_GRAPH_SIZE", 0)
    monkeypatch.setattr(gnn_encoder, "SEED_CHUNK_SIZE", 2)
    backbone = model.network_.encoder.backbone
    backbone.register_forward_pre_hook(lambda _, inputs: node_counts.append(len(inputs[0])))
    torch.testing.assert_close(model.features(TARGET), expected)
    assert max(node_counts) < 30


@pytest.mark.slow
def test_frozen_and_pretrained_gnn():
    trained = fit_model(GCN(6, 16, 2), steps=40).network_.encoder.backbone
    for parameters in ({"finetune": False}, {"backbone_optimizer": "lars"}):
        model = fit_model(trained, "gpda", steps=30, **parameters)
        assert model.score(TARGET) > 0.9


@pytest.mark.usefixtures("hide_gpu")
def test_checkpoint_requires_the_same_edges(tmp_path):
    backbone, checkpoint = GCN(-1, 8, 2), tmp_path / "checkpoint.safetensors"
    first, second = (fit_model(backbone, checkpoint=checkpoint) for _ in range(2))
    np.testing.assert_array_equal(first.label_distributions_, second.label_distributions_)
    with pytest.raises(InputError, match="the target"):
        fit_model(backbone, target=TARGET.edge_subgraph(torch.arange(9)), checkpoint=checkpoint)


def test_wrong_width_images_and_export_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"GCN fails on a graph with x of shape \[nodes, 6\]"):
        fit_model(GCN(7, 8, 2))
    with pytest.raises(InputError, match="needs vectors as x"):
        fit_model(GCN(7, 8, 2), source=Data(x=torch.zeros(120, 1, 8, 8).byte(), y=SOURCE.y))
    with pytest.raises(InputError, match="ONNX export does not support GNNEncoder"):
        export_onnx(fit_model(GCN(6, 8, 1)), tmp_path / "model.onnx")


@pytest.mark.parametrize("name", gnn_encoder.GNN_BACKBONES)
def test_named_gnn_is_trained_and_loads_without_code(name, tmp_path):
    model = fit_model(name)
    assert model.plan_.finetune
    model.save(tmp_path)
    probabilities = DomainAdapter.load(tmp_path).predict_proba(TARGET)
    np.testing.assert_allclose(probabilities, model.label_distributions_, atol=1e-6)
