"""PyG ``Data`` as an input of the estimator."""

import numpy as np
import pytest
import torch
from graph_samples import permute_graph, remove_edges, sample_graph, save_graph
from torch_geometric.data import Data, HeteroData

from gda import DomainAdapter
from gda.errors import InputError

SOURCE, TARGET = sample_graph(), sample_graph(90, shift=0.2, seed=1)


@pytest.fixture(scope="module")
def model():
    return DomainAdapter().fit(SOURCE, X_target=TARGET)


def get_edge_set(graph):
    return set(map(tuple, graph.edge_index.T.tolist()))


def test_edges_raise_accuracy_in_fit_and_predict(model):
    plain = DomainAdapter().fit(SOURCE.x, SOURCE.y, X_target=TARGET.x)
    accuracy, plain_accuracy = (
        np.mean(m.transduction_ == TARGET.y.numpy()) for m in (model, plain)
    )
    assert accuracy > plain_accuracy + 0.15
    other = sample_graph(seed=2)
    assert model.score(other) > model.score(remove_edges(other)) + 0.15


def test_outputs_follow_a_permutation_of_the_nodes(model):
    (source, _), (target, order) = permute_graph(SOURCE), permute_graph(TARGET)
    permuted = DomainAdapter().fit(source, X_target=target)
    expected = model.label_distributions_[order]
    np.testing.assert_allclose(permuted.label_distributions_, expected, atol=1e-5)
    for name in ("predict_proba", "transform", "novelty"):
        expected = getattr(model, name)(TARGET)[order]
        np.testing.assert_allclose(getattr(model, name)(target), expected, atol=1e-4)


def test_target_labels_are_not_read_and_inputs_are_not_modified(model):
    target = TARGET.clone().update({"y": TARGET.y.roll(1)})
    refitted = DomainAdapter().fit(SOURCE, X_target=target)
    np.testing.assert_array_equal(refitted.label_distributions_, model.label_distributions_)
    assert sorted(target.keys()) == ["edge_index", "x", "y"]
    assert target.edge_index.equal(TARGET.edge_index)
    assert refitted.graph_.y is None


def test_score_skips_unlabeled_nodes_but_uses_their_edges(model):
    y = TARGET.y.masked_fill(torch.arange(90) >= 12, -1)
    expected = np.mean(model.predict(TARGET)[:12] == TARGET.y[:12].numpy())
    assert model.score(TARGET, y) == pytest.approx(expected)


def test_graph_attribute_has_the_given_edges_and_is_not_saved(tmp_path):
    weight = torch.rand(TARGET.num_edges)
    target = TARGET.clone().update({"edge_weight": weight, "edge_type": (weight > 0.5).long()})
    model = DomainAdapter().fit(SOURCE.x, SOURCE.y, X_target=target)
    for name in ("edge_index", "edge_weight", "edge_type"):
        assert model.graph_[name].equal(target[name])
    model.save(tmp_path)
    loaded = DomainAdapter.load(tmp_path)
    assert not hasattr(loaded, "graph_")
    np.testing.assert_array_equal(loaded.predict_proba(target), model.predict_proba(target))


@pytest.mark.parametrize("method", ["auto", "spa"])
def test_graph_attribute_of_vectors_is_in_row_order(method):
    source, target = sample_graph(noise=0.1), sample_graph(90, noise=0.1, seed=1)
    model = DomainAdapter(method, steps=3).fit(source.x, source.y, X_target=target.x)
    senders, receivers = model.graph_.edge_index
    assert model.graph_.num_nodes == 90
    assert len(senders) > 90
    assert target.y[senders].equal(target.y[receivers])
    np.testing.assert_array_equal(model.graph_.probabilities, model.label_distributions_)


def test_graph_attribute_has_the_edges_of_a_graph_function():
    model = DomainAdapter(graph=lambda nodes: Data(edge_index=TARGET.edge_index))
    model.fit(SOURCE.x, SOURCE.y, X_target=TARGET.x)
    assert get_edge_set(model.graph_) == get_edge_set(TARGET)


def test_graph_function_receives_node_attributes():
    def connect_tracks(nodes):
        assert "y" not in nodes
        tracks = np.array(nodes.track)
        return Data(edge_index=torch.tensor(np.argwhere(tracks[:, None] == tracks).T))

    target = Data(x=TARGET.x, y=TARGET.y, track=[f"track{row % 9}" for row in range(90)])
    edges = DomainAdapter(graph=connect_tracks).fit(SOURCE, X_target=target).graph_.edge_index
    assert edges.size(1) >= 90 * 9
    assert (edges[0] % 9).equal(edges[1] % 9)


@pytest.mark.parametrize(
    "edges",
    [[], [[0, 1], [3, 4]], [[0, 0, 0], [3, 3, 3]], [[0, 1], [0, 1]]],
    ids=["no edges", "one-way", "duplicates", "self-loops"],
)
def test_irregular_graphs_are_accepted(edges):
    target = Data(x=TARGET.x, edge_index=torch.tensor(edges))
    model = DomainAdapter().fit(SOURCE, X_target=target)
    np.testing.assert_allclose(model.predict_proba(target).sum(axis=1), np.ones(90), atol=1e-5)


def test_graphs_without_features_are_classified_by_structure(tmp_path):
    def create_stars(count):
        leaves = torch.arange(count, 6 * count)
        edges = torch.stack([leaves, leaves % count])
        y = (torch.arange(6 * count) < count).long()
        return Data(edge_index=torch.cat([edges, edges.flip(0)], dim=1), y=y, num_nodes=6 * count)

    model = DomainAdapter().fit(create_stars(10), X_target=create_stars(7))
    np.testing.assert_array_equal(model.transduction_, create_stars(7).y)
    model.save(tmp_path)
    assert DomainAdapter.load(tmp_path).score(create_stars(4)) == 1
    with pytest.raises(InputError, match="has x, but the source has no features"):
        model.predict(TARGET)


@pytest.mark.slow
def test_nodes_may_be_image_files(image_root, tiny_backbone):
    paths = sorted((image_root / "target").glob("*/*.png"))
    target = Data(x=paths, edge_index=torch.tensor([[0, 1], [1, 0]]))
    model = DomainAdapter(**tiny_backbone).fit(image_root / "source", X_target=target)
    assert model.predict(target).tolist() == [path.parent.name for path in paths]
    assert get_edge_set(model.graph_) == {(0, 1), (1, 0)}


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"edge_index": torch.tensor([[0, 1], [2, 90]])}, "node index 90 in column 1"),
        ({"edge_index": torch.tensor([[-1], [2]])}, "node index -1"),
        ({"edge_index": torch.zeros(3, 2).long()}, r"shape \[2, edges\]"),
        ({"edge_index": torch.zeros(2, 2)}, "must be integers"),
        ({"edge_weight": torch.ones(2)}, r"edge_weight has shape \[2\] for 1 edges"),
        ({"edge_weight": -torch.ones(1)}, "must not be negative"),
        ({"edge_attr": torch.full((1, 2), torch.nan)}, "edge_attr has a NaN"),
        ({"edge_type": torch.ones(1)}, "edge_type must be integers"),
        ({"num_nodes": 3}, "90 rows, but num_nodes is 3"),
        ({"x": None}, "has 0 features"),
        ({"edge_index": None, "adj_t": torch.eye(90)}, "not in adj or adj_t"),
    ],
)
def test_invalid_graphs_are_refused(model, attributes, message):
    graph = Data(**{"x": TARGET.x, "edge_index": torch.tensor([[0], [1]]), **attributes})
    with pytest.raises(InputError, match=message):
        model.predict(graph)


def test_heterogeneous_graph_is_refused(model):
    with pytest.raises(InputError, match="to_homogeneous"):
        model.predict(HeteroData())


def test_list_of_graphs_is_refused():
    with pytest.raises(InputError, match="from_data_list"):
        DomainAdapter().fit([SOURCE, SOURCE], X_target=TARGET)


def test_error_names_num_nodes_if_the_last_nodes_are_isolated():
    source = Data(edge_index=torch.tensor([[0], [1]]), y=torch.tensor([0, 1, 1]))
    with pytest.raises(InputError, match=r"2 nodes, but y has 3 labels: set its num_nodes"):
        DomainAdapter().fit(source)


def test_labels_outside_train_mask_are_used_only_if_passed_as_y():
    mask = torch.arange(SOURCE.num_nodes) < 40
    source = SOURCE.clone().update({"y": SOURCE.y.where(mask, 7), "train_mask": mask})
    masked = DomainAdapter().fit(source, X_target=TARGET)
    expected = DomainAdapter().fit(SOURCE, SOURCE.y.where(mask, -1), X_target=TARGET)
    np.testing.assert_array_equal(masked.label_distributions_, expected.label_distributions_)
    assert 7 in DomainAdapter().fit(source, source.y).classes_


@pytest.mark.parametrize(
    "mask", [torch.ones(90, 10).bool(), torch.arange(90), torch.zeros(90).bool()]
)
def test_invalid_train_mask_is_refused(mask):
    with pytest.raises(InputError, match=r"train_mask must be a boolean mask of shape \[90\]"):
        DomainAdapter().fit(TARGET.clone().update({"train_mask": mask}))


@pytest.mark.parametrize(("labels", "classes"), [([-1, 0, 1], [0, 1]), ([-1, 1, 1], [-1, 1])])
def test_minus_one_beside_binary_labels_is_an_unlabeled_node(labels, classes, tmp_path):
    source = SOURCE.clone().update({"y": torch.tensor(labels)[SOURCE.y]})
    assert DomainAdapter().fit(source).classes_.tolist() == classes
    path = save_graph(tmp_path / "source.npz", source)
    assert sorted(map(int, DomainAdapter().fit(path).classes_)) == classes


def test_answered_rows_match_their_nodes_if_other_nodes_have_equal_features():
    target, rows = TARGET.clone(), np.arange(2, 7)
    target.x[1] = target.x[0]
    answers = (target.y[rows].numpy() + 1) % 3
    model = DomainAdapter().fit(SOURCE).fit_target(target, target.x[rows], answers)
    np.testing.assert_array_equal(model.transduction_[rows], answers)
    np.testing.assert_array_equal(model.find_answered_rows(target), rows)
