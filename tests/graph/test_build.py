import math
import sys

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import degree, is_undirected, to_dense_adj

from gda.errors import InputError
from gda.graph import adjacency, complete_graph, knn_graph, label_graph, nearest, neighbors
from gda.graph.numerics import allow_host_reads


def make_points(n, d=8, seed=0):
    return torch.randn(n, d, generator=torch.Generator().manual_seed(seed))


def convert_to_dense(graph):
    return to_dense_adj(graph.edge_index, edge_attr=graph.edge_weight)[0]


def search_brute_force(x, k, metric="euclidean"):
    distances = cdist(x.double(), x.double(), metric)
    np.fill_diagonal(distances, np.inf)
    return distances.argsort(axis=1)[:, :k].tolist()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n", [32, 300])
def test_neighbors_match_scipy(metric, n):
    assert nearest(make_points(n), 5, metric=metric).tolist() == search_brute_force(
        make_points(n), 5, metric
    )


def test_offset_features_give_the_same_edges():
    x = (make_points(64, 256) * 64).round() / 64  # so that adding 1000 is exact in float32
    assert torch.equal(knn_graph(x + 1000).edge_index, knn_graph(x).edge_index)
    assert nearest(x + 1000, 5).tolist() == search_brute_force(x, 5)


def test_an_outlier_does_not_change_other_neighbors():
    x = make_points(32)
    x[0] += 1e6
    assert nearest(x, 3)[1:].tolist() == search_brute_force(x, 3)[1:]


def test_a_zero_row_is_orthogonal_to_the_rest():
    x = torch.tensor([[1.0, 0.0], [0.0, 0.0], [0.3, 1.0], [-1.0, 0.1]])
    assert nearest(x, 3, metric="cosine")[0].tolist() == [2, 1, 3]


def test_duplicate_rows_each_have_k_neighbors():
    neighbor, center = knn_graph(torch.ones(8, 4), k=3, directed=True).edge_index
    assert degree(center).tolist() == [3] * 8
    assert (neighbor != center).all()
    assert len(set(zip(neighbor.tolist(), center.tolist(), strict=True))) == 24


@pytest.mark.parametrize("k", [5, 6, 50])
def test_large_k_gives_the_complete_graph(k):
    torch.testing.assert_close(
        convert_to_dense(knn_graph(make_points(6), k)),
        convert_to_dense(complete_graph(make_points(6))),
    )


def test_k_above_the_cuda_kernel_limit():
    assert degree(knn_graph(make_points(120), 110, directed=True).edge_index[1]).eq(110).all()
    graph = knn_graph(make_points(120), 110)
    assert is_undirected(graph.edge_index, graph.edge_weight)
    assert degree(graph.edge_index[1]).min() >= 110


@pytest.mark.parametrize("build", [knn_graph, complete_graph])
@pytest.mark.parametrize("n", [0, 1])
def test_fewer_than_two_nodes_give_no_edges(build, n):
    graph = build(make_points(n))
    assert (graph.num_nodes, graph.num_edges, len(graph.edge_weight)) == (n, 0, 0)


def test_weights_match_their_formulas():
    line = torch.tensor([[0.0], [1.0], [3.0]])  # distances 1, 3, 2: the median square is 4
    upper = ([0, 0, 1], [1, 2, 2])
    gaussian = [math.exp(-1 / 8), math.exp(-9 / 8), math.exp(-4 / 8)]
    assert convert_to_dense(complete_graph(line))[upper].tolist() == pytest.approx(gaussian)
    euclidean = convert_to_dense(complete_graph(line, weight="euclidean"))[upper]
    assert euclidean.tolist() == pytest.approx([2 / 3, 2 / 5, 1 / 2])
    plane = torch.tensor([[2.0, 0.0], [3.0, 4.0], [-1.0, 1.0]])
    cosine = convert_to_dense(complete_graph(plane, weight="cosine"))[upper]
    assert cosine.tolist() == pytest.approx([0.6, 0.0, 0.2 / math.sqrt(2)])


@pytest.mark.parametrize("build", [knn_graph, complete_graph])
@pytest.mark.parametrize(("value", "name"), [(math.nan, "NaN"), (math.inf, "infinity")])
def test_non_finite_features_are_named(build, value, name):
    x = make_points(8)
    x[5, 2] = value
    with pytest.raises(InputError, match=f"{name}, first in row 5"):
        build(x)


def test_label_graph_is_gpda_eq_9_plus_the_identity():
    labels = torch.tensor([[1.0, 0.0], [0.0, 1.0], [0.8, 0.2]])
    expected = torch.tensor([[2.0, 0.0, 0.8], [0.0, 2.0, 0.2], [0.8, 0.2, 1.68]])
    torch.testing.assert_close(convert_to_dense(label_graph(make_points(3), labels)), expected)


def test_label_graph_gives_a_plain_gcnconv_gpdas_propagation_row():
    graph = label_graph(torch.eye(2), torch.full((2, 2), 0.5))
    conv = GCNConv(2, 2, bias=False)
    torch.nn.init.eye_(conv.lin.weight)
    row = conv(graph.x, graph.edge_index, graph.edge_weight)[0]
    assert row.tolist() == pytest.approx([0.75, 0.25])


def test_builders_preserve_attributes_and_do_not_mutate_input():
    nodes = Data(x=make_points(4), sample_id=torch.tensor([7, 3, 9, 1]))
    batch = Batch.from_data_list([knn_graph(nodes, 2), complete_graph(nodes)])
    assert batch.sample_id.tolist() == [7, 3, 9, 1] * 2
    assert nodes.edge_index is None


def test_masked_candidates_rank_last():
    among = torch.tensor([[1.0], [2.0], [3.0]])
    allowed = torch.tensor([False, True, True])
    assert nearest(torch.zeros(1, 1), 3, among=among, allowed=allowed).tolist() == [[1, 2, 0]]


def test_large_inputs_are_searched_exactly_without_faiss(monkeypatch):
    monkeypatch.setitem(neighbors.MAX_EXACT_NODES, "cpu", 100)
    monkeypatch.setattr(neighbors, "HAS_FAISS", False)
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert nearest(make_points(300), 5).tolist() == search_brute_force(make_points(300), 5)


@pytest.mark.slow
@pytest.mark.skipif(not neighbors.HAS_FAISS, reason="the ann extra is not installed")
def test_approximate_search_has_high_recall(monkeypatch):
    x = make_points(2000, 16) + 4 * make_points(20, 16, seed=1).repeat(100, 1)
    monkeypatch.setitem(neighbors.MAX_EXACT_NODES, "cpu", 1000)
    approximate, exact = nearest(x, 5), nearest(x, 5, exact=True)
    assert (approximate[:, :, None] == exact[:, None]).any(dim=2).float().mean() > 0.95
    assert nearest(x, 1500).min() >= 0  # more than the probed cells hold


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: knn_graph(make_points(4), k=0), "at least 1"),
        (lambda: knn_graph(make_points(4), weight="heat"), "gaussian"),
        (lambda: knn_graph(torch.zeros(4)), r"shape \[n, d\]"),
        (lambda: label_graph(make_points(4)), "probabilities"),
        (lambda: complete_graph(torch.zeros(10_001, 1)), "10,000 nodes"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_an_exact_graph_is_exact_at_any_size(monkeypatch):
    x = make_points(1500, 64)
    monkeypatch.setitem(neighbors.MAX_EXACT_NODES, "cpu", 100)
    indices = knn_graph(x, 3, directed=True, exact=True).edge_index[0].view(-1, 3)
    assert torch.equal(indices, torch.cdist(x.double(), x.double()).argsort()[:, 1:4])


@pytest.mark.parametrize("weight", ["gaussian", "cosine", "euclidean"])
def test_sparse_and_dense_paths_give_equal_weights(weight, monkeypatch):
    def compute_weights_and_gradient(dense_pairs):
        monkeypatch.setattr(adjacency, "MAX_DENSE_PAIRS_PER_EDGE", dense_pairs)
        x = torch.cat([make_points(9), make_points(9)[:2]]).requires_grad_()
        values = complete_graph(x, weight=weight).edge_weight
        return values, torch.autograd.grad(values.square().sum(), x)

    torch.testing.assert_close(compute_weights_and_gradient(0), compute_weights_and_gradient(2))


@pytest.mark.parametrize("weight", ["gaussian", "cosine", "euclidean"])
@pytest.mark.parametrize("duplicate_count", [0, 5, 19])
def test_a_padded_graph_without_host_reads_equals_the_plain_graph(weight, duplicate_count):
    x = make_points(20).double()
    x[:duplicate_count] = x[-1]
    expected = convert_to_dense(knn_graph(x.requires_grad_(), 3, weight=weight))
    with allow_host_reads(False):
        padded = knn_graph(x, 3, weight=weight, padded=True)
    assert padded.num_edges == 2 * 20 * 3
    actual = convert_to_dense(padded) * (1 - torch.eye(20))
    torch.testing.assert_close(actual, expected)
    if not duplicate_count:  # the gradient of a median is ambiguous among ties
        gradients = (torch.autograd.grad(matrix.square().sum(), x) for matrix in (actual, expected))
        torch.testing.assert_close(*gradients)
