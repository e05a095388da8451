import math
import statistics

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist
from torch_geometric.data import Data
from torch_geometric.utils import get_laplacian, is_undirected, to_dense_adj

from gda.errors import InputError
from gda.graph import complete_graph, knn_graph, laplacian, spectral_distance, spectrum, undirected

WEIGHTS = ["gaussian", "cosine", "euclidean"]
NORMALIZATIONS = ["sym", "rw", None]


def make_points(n, d=8, seed=0, dtype=torch.float32):
    return torch.randn(n, d, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def make_graph(edges, n, weights=None):
    return Data(edge_index=torch.tensor(edges).T, edge_weight=weights, num_nodes=n)


PATH = make_graph([(0, 1), (1, 0), (1, 2), (2, 1)], 3)
TRIANGLE = make_graph([(0, 1), (1, 2), (2, 0)], 3)


def compute_distance_and_gradient(x, other, weight="gaussian", normalization="sym", k=3):
    x = x.clone().requires_grad_()
    graphs = [knn_graph(features, k, weight=weight) for features in (x, other)]
    distance = spectral_distance(*graphs, normalization)
    return distance, torch.autograd.grad(distance, x)[0]


@pytest.mark.parametrize(
    ("normalization", "expected"), [("sym", [0, 1, 2]), ("rw", [0, 1, 2]), (None, [0, 1, 3])]
)
def test_path_of_three(normalization, expected):
    assert spectrum(PATH, normalization).tolist() == pytest.approx(expected, abs=1e-6)


def test_laplacian_is_spa_definition_1():
    graph = make_graph([(0, 1), (1, 2)], 3, torch.tensor([2.0, 3.0]))
    signal = torch.tensor([1.0, 4.0, 9.0])
    expected = [2 * (1 - 4), 2 * (4 - 1) + 3 * (4 - 9), 3 * (9 - 4)]
    assert (laplacian(graph, None) @ signal).tolist() == expected
    assert (laplacian(graph, "rw") @ signal).tolist() == pytest.approx([-3, -9 / 5, 5])


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_laplacian_matches_pyg_with_repeated_edges_self_loops_and_isolated_nodes(normalization):
    generator = torch.Generator().manual_seed(0)
    edge_index = torch.randint(6, (2, 30), generator=generator)
    graph = Data(
        edge_index=edge_index, edge_weight=torch.rand(30, generator=generator), num_nodes=7
    )
    indices, values = get_laplacian(*undirected(graph), normalization, num_nodes=7)
    expected = to_dense_adj(indices, edge_attr=values)[0]
    torch.testing.assert_close(laplacian(graph, normalization), expected)


def test_random_walk_spectra_match_numpy():
    graph = knn_graph(make_points(12, dtype=torch.float64), 3)
    adjacency = np.zeros((12, 12))
    adjacency[tuple(graph.edge_index.numpy())] = graph.edge_weight
    matrix = np.eye(12) - adjacency / adjacency.sum(axis=1, keepdims=True)
    eigenvalues = np.sort(np.linalg.eigvals(matrix).real)
    np.testing.assert_allclose(spectrum(graph, "rw"), eigenvalues, atol=1e-9)
    singular = np.linalg.svd(matrix, compute_uv=False)[::-1]
    np.testing.assert_allclose(spectrum(graph, "rw", singular=True), singular, atol=1e-9)


def test_distance_is_spa_eq_2():
    # The path has {0, 1, 2} and the triangle, given as a directed cycle, {0, 1.5, 1.5}.
    assert spectral_distance(PATH, TRIANGLE).item() == pytest.approx(math.sqrt(0.5))
    assert spectral_distance(PATH, TRIANGLE, p=1).item() == pytest.approx(1.0)


def test_graphs_of_different_sizes_are_compared_by_quantile():
    # One edge has {0, 2}; the triangle's ends are {0, 1.5}.
    assert spectral_distance(make_graph([(0, 1)], 2), TRIANGLE).item() == pytest.approx(0.5)
    small, large = knn_graph(make_points(7), 2), knn_graph(make_points(12, seed=1), 2)
    quantiles = np.quantile(spectrum(large), np.linspace(0, 1, 7))
    expected = np.linalg.norm(spectrum(small).numpy() - quantiles)
    assert spectral_distance(small, large).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_gradcheck(weight, normalization):
    def compute_distance(*features):
        return spectral_distance(*(knn_graph(x, 3, weight=weight) for x in features), normalization)

    inputs = [(make_points(7, 3, seed, torch.float64) + 1).requires_grad_() for seed in (1, 2)]
    assert torch.autograd.gradcheck(compute_distance, inputs, fast_mode=True)


DEGENERATE_FEATURES = {
    "identical rows": torch.ones(8, 8),
    "outlier": torch.cat([make_points(7), torch.full((1, 8), 1e6)]),
    "zero row": torch.cat([make_points(7), torch.zeros(1, 8)]),
    "opposed row": torch.cat([make_points(7).abs(), -torch.ones(1, 8)]),
    "repeated eigenvalues": torch.eye(8),
    "mostly duplicates": torch.cat([torch.ones(7, 8), torch.full((1, 8), 1e6)]),
}


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("normalization", NORMALIZATIONS)
@pytest.mark.parametrize("case", DEGENERATE_FEATURES)
def test_degenerate_features_give_finite_results(case, weight, normalization):
    distance, gradient = compute_distance_and_gradient(
        DEGENERATE_FEATURES[case], make_points(8), weight, normalization
    )
    assert distance.isfinite()
    assert gradient.isfinite().all()
    assert knn_graph(DEGENERATE_FEATURES[case], 7, weight=weight).edge_weight.min() >= 0


def test_a_node_of_degree_zero_has_finite_gradients():
    weights = torch.tensor([1.0, 0.0], requires_grad=True)
    values = spectrum(make_graph([(0, 1), (1, 2)], 4, weights))
    assert values.tolist() == pytest.approx([0, 1, 1, 2], abs=1e-6)
    assert torch.autograd.grad(values.square().sum(), weights)[0].isfinite().all()


@pytest.mark.parametrize("n", [16, 11, 14, 31, 33])
def test_equal_batches_have_no_distance_and_no_gradient(n):
    distance, gradient = compute_distance_and_gradient(make_points(n), make_points(n))
    assert distance == 0
    assert not gradient.any()


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_computed_in_float32(weight, dtype):
    x = make_points(32).to(dtype)
    with torch.autocast("cpu", dtype):
        values = spectrum(knn_graph(x, weight=weight))
    assert values.dtype == torch.float32
    assert torch.equal(values, spectrum(knn_graph(x.float(), weight=weight)))


def test_finite_weights_whose_sum_overflows_are_accepted():
    _, weight = undirected(make_graph([(0, 1), (1, 2)], 3, torch.tensor([3e38, 3e38])))
    assert weight.tolist() == pytest.approx([3e38] * 4)


def test_invalid_graphs_raise_input_error():
    with pytest.raises(InputError, match="NaN"):
        spectrum(make_graph([(0, 1)], 2, torch.tensor([math.nan])))
    with pytest.raises(InputError, match="negative"):
        spectrum(make_graph([(0, 1)], 2, torch.tensor([-1.0])))
    with pytest.raises(InputError, match="edge_index"):
        spectrum(Data(x=make_points(3)))
    with pytest.raises(InputError, match=r"in \[0, 2\], not \[0, 3\]"):
        spectrum(make_graph([(0, 3)], 3))
    with pytest.raises(InputError, match="10,000 nodes"):
        spectrum(make_graph([(0, 1)], 1_000_000))


@given(st.integers(2, 40), st.integers(1, 12), st.integers(0, 999), st.sampled_from(WEIGHTS))
def test_permuting_nodes_keeps_the_spectrum(n, k, seed, weight):
    x = make_points(n, seed=seed, dtype=torch.float64)
    order = torch.randperm(n, generator=torch.Generator().manual_seed(seed))
    spectra = [spectrum(knn_graph(rows, k, weight=weight)) for rows in (x, x[order])]
    torch.testing.assert_close(*spectra)


FEATURES = arrays(
    np.float32,
    st.tuples(st.integers(2, 12), st.integers(1, 4)),
    elements=st.floats(-1e6, 1e6, width=32),
).map(torch.from_numpy)


@given(FEATURES, st.sampled_from(WEIGHTS))
def test_any_features_give_a_symmetric_graph_with_a_bounded_spectrum(x, weight):
    for graph in (knn_graph(x, 3, weight=weight), complete_graph(x, weight=weight)):
        assert is_undirected(graph.edge_index, graph.edge_weight)
        assert -1e-5 <= spectrum(graph).min() <= spectrum(graph).max() <= 2 + 1e-5


@given(FEATURES, st.sampled_from(WEIGHTS), st.sampled_from(NORMALIZATIONS))
def test_any_features_give_finite_gradients(x, weight, normalization):
    assert (
        compute_distance_and_gradient(x, make_points(len(x)), weight, normalization)[1]
        .isfinite()
        .all()
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("weight", WEIGHTS)
def test_gpu_matches_cpu(weight):
    x, other = make_points(32, 64), make_points(32, 64, seed=1)
    on_cpu = spectrum(knn_graph(x, weight=weight)), *compute_distance_and_gradient(x, other, weight)
    x, other = x.cuda(), other.cuda()
    on_gpu = spectrum(knn_graph(x, weight=weight)), *compute_distance_and_gradient(x, other, weight)
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False, atol=1e-4, rtol=1e-3)


def compute_knn_spectrum_with_scipy(x, k, weight):
    distances = cdist(x, x, "cosine" if weight == "cosine" else "euclidean")
    ranks = (distances + np.diag(np.full(len(x), np.inf))).argsort(axis=1).argsort(axis=1)
    is_edge = np.minimum(ranks, ranks.T) < k
    ratios = distances / statistics.median_low(distances[is_edge])
    similarities = {
        "gaussian": np.exp(-np.minimum(ratios**2 / 2, 14)),
        "euclidean": 1 / (1 + ratios),
        "exponential": np.exp(-distances / 4.5),
        "cosine": np.maximum(1 - distances, 0),
    }
    return np.linalg.eigvalsh(csgraph.laplacian(similarities[weight] * is_edge))


@pytest.mark.parametrize("weight", [*WEIGHTS, "exponential"])
@pytest.mark.parametrize(("n", "k"), [(2, 1), (12, 3), (12, 11), (32, 5), (260, 5)])
def test_knn_distance_matches_scipy(weight, n, k):
    domains = [seed * make_points(n, seed=seed, dtype=torch.float64) for seed in (1, 3)]
    source, target = (compute_knn_spectrum_with_scipy(x, k, weight) for x in domains)
    actual = spectral_distance(*(knn_graph(x, k, weight=weight) for x in domains), None)
    assert actual.item() == pytest.approx(np.linalg.norm(source - target))


@pytest.mark.parametrize("n", [5, 6, 8])
def test_distance_has_second_derivatives_in_the_edge_weights(n):
    source, target = (complete_graph(make_points(n, seed=i, dtype=torch.float64)) for i in (0, 1))
    edge_index = source.edge_index[:, source.edge_index[0] < source.edge_index[1]]
    weights = torch.linspace(0.1, 1, edge_index.size(1), dtype=torch.float64, requires_grad=True)

    def compute_distance(weights):
        graph = Data(edge_index=edge_index, edge_weight=weights, num_nodes=n)
        return spectral_distance(graph, target)

    assert torch.autograd.gradgradcheck(compute_distance, weights)
