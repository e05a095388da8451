"""Graphs in ``.npz`` files, and edges from the columns of tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from graph_samples import sample_graph, save_graph

from gda.data import ColumnRoles, Domain, read_domain
from gda.errors import InputError
from gda.estimator.inputs import read_samples

GRAPH = sample_graph(12)


def read_pairs(path, **roles):
    nodes = read_samples(read_domain(path, columns=ColumnRoles(**roles)))
    return {(a, b) for a, b in nodes.graph.edge_index.T.tolist() if a < b}


def test_graph_keeps_its_attributes_and_unlabeled_nodes(tmp_path):
    weight, y = torch.rand(GRAPH.num_edges), GRAPH.y.masked_fill(torch.arange(12) < 5, -1)
    path = save_graph(tmp_path / "a.npz", GRAPH, X=None, x=GRAPH.x, y=y, edge_weight=weight)
    nodes = read_domain(path).labeled().nodes
    assert nodes.ids.tolist() == list(range(5, 12))
    assert nodes.graph.edge_index.equal(GRAPH.edge_index)
    assert nodes.graph.edge_weight.equal(weight)
    np.testing.assert_array_equal(nodes.graph.x, GRAPH.x)


@pytest.mark.parametrize(
    ("arrays", "node_count"),
    [
        ({}, 12),
        ({"y": None}, 3),
        ({"y": None, "num_nodes": 7}, 7),
        ({"y": None, "x": np.empty((9, 0))}, 9),
    ],
)
def test_node_count_of_a_graph_without_features(tmp_path, arrays, node_count):
    path = save_graph(tmp_path / "a.npz", GRAPH, X=None, edge_index=[[0], [2]], **arrays)
    assert read_domain(path).samples.shape == (node_count, 0)


def test_concatenated_graphs_stay_disjoint(tmp_path):
    plain = read_domain(save_graph(tmp_path / "a.npz", GRAPH, edge_index=None))
    combined = Domain.concatenate([plain, read_domain(save_graph(tmp_path / "b.npz", GRAPH))])
    assert plain.nodes is None
    assert combined.nodes.graph.edge_index.equal(GRAPH.edge_index + 12)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"edge_index": [[0], [12]]}, "a.npz: edge_index has the node index 12"),
        ({"edge_index": GRAPH.edge_index.T}, r"shape \[2, edges\]"),
        ({"edge_index": [["a"], ["b"]]}, "edge_index must be a dense array of numbers"),
        ({"X": None, "features": GRAPH.x}, "no array 'X'"),
        ({"num_nodes": 1.5}, "must be one integer"),
        ({"y": GRAPH.y[:5]}, "one label for each"),
    ],
)
def test_invalid_graph_files_are_refused(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        read_domain(save_graph(tmp_path / "a.npz", GRAPH, **arrays))


def test_array_of_an_archive_adds_edges(tmp_path):
    path = save_graph(tmp_path / "a.npz", GRAPH, edge_index=[[0], [1]], track=[*range(11), 4])
    assert read_pairs(path, group="track") == {(0, 1), (4, 11)}


@pytest.mark.parametrize(
    "times",
    [
        ["0", "100", "1", "", "2", "101"],
        ["0000", "0100", "0001", "NA", "0002", "0101"],
        ["9:00:00", "9:01:40", "9:00:01", "", "9:00:02", "9:01:41"],
        [f"20.05.2024 09:0{t}" if t else "" for t in ("0:00", "1:40", "0:01", "", "0:02", "1:41")],
    ],
)
def test_time_column_connects_close_rows_of_one_group(tmp_path, times):
    table = pd.DataFrame({"f": np.arange(6) / 2, "t": times, "g": ["a", "b", "a", "a", "NA", "NA"]})
    table.to_csv(path := tmp_path / "a.csv", index=False)
    assert read_pairs(path, time="t") == {(0, 2), (0, 4), (2, 4), (1, 5)}
    assert read_pairs(path, time="t", window=1) == {(0, 2), (2, 4), (1, 5)}
    assert read_pairs(path, group="g") == {(0, 2), (0, 3), (2, 3)}
    assert read_pairs(path, group="g", time="t") == {(0, 2)}


def test_edges_of_a_large_group_do_not_depend_on_row_order(tmp_path):
    table = pd.DataFrame({"f": np.arange(60) / 2, "g": "a"})
    table.to_csv(tmp_path / "a.csv", index=False)
    table[::-1].to_csv(tmp_path / "b.csv", index=False)
    reversed_pairs = {(59 - b, 59 - a) for a, b in read_pairs(tmp_path / "b.csv", group="g")}
    assert read_pairs(tmp_path / "a.csv", group="g") == reversed_pairs
    assert len(reversed_pairs) < 60 * 16
