"""The transforms against brute-force oracles that compare every pair of nodes."""

import itertools
import math
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import Compose
from torch_geometric.utils import to_dense_adj, to_scipy_sparse_matrix

from gda.errors import InputError
from gda.graph import knn_graph
from gda.transforms import GeoGraph, GroupGraph, NeighborGraph, WindowGraph

TRANSFORMS = [
    GroupGraph("track", k=2),
    WindowGraph("time", window=1.0, k=2),
    GeoGraph("pos", radius=300.0, k=3),
]
each_transform = pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda t: type(t).__name__)


def get_edges(graph):
    edges = [tuple(edge) for edge in graph.edge_index.T.tolist()]
    assert len(edges) == len(set(edges))
    return set(edges)


def enumerate_edges(values, predicate):
    return {
        (i, j)
        for (i, first), (j, second) in itertools.permutations(enumerate(values), 2)
        if first is not None and second is not None and predicate(first, second)
    }


def compute_haversine(first, second):
    (a, b), (c, d) = map(math.radians, first), map(math.radians, second)
    term = math.sin((a - c) / 2) ** 2 + math.cos(a) * math.cos(c) * math.sin((b - d) / 2) ** 2
    return 2 * 6_371_008.8 * math.asin(min(1, math.sqrt(term)))


def make_nodes(seed, node_count=20):
    """Return nodes with many equal values, and distinct rows of ``x``."""
    rng = np.random.default_rng(seed)
    return Data(
        x=torch.from_numpy(rng.normal(size=(node_count, 3))).float(),
        track=rng.choice(["a", "b", "c"], node_count),
        time=torch.from_numpy(rng.integers(0, 6, node_count)),
        pos=torch.from_numpy(rng.uniform(0, 0.004, (8, 2))[rng.integers(0, 8, node_count)]),
    )


@given(st.lists(st.sampled_from([None, "a", "b", "1", 1, 2**62, 2**62 + 1]), max_size=17))
def test_groups_match_oracle(values):
    expected = enumerate_edges(values, lambda a, b: a == b)
    assert get_edges(GroupGraph("track")(Data(track=values))) == expected


@given(
    st.lists(st.none() | st.integers(-9, 9), max_size=17),
    st.sampled_from([0, 1, 2.5, math.inf]),
    st.sampled_from([0, 0.25, 2**62]),
)
def test_windows_match_oracle(values, window, offset):
    expected = enumerate_edges(values, lambda a, b: abs(a - b) <= window)
    times = [None if value is None else value + offset for value in values]
    assert get_edges(WindowGraph("time", window)(Data(time=times))) == expected


@given(st.lists(st.integers(0, 40), unique=True, max_size=20), st.integers(1, 3))
def test_full_windows_keep_the_next_k_values(values, k):
    def is_linked(a, b):
        return abs(a - b) <= 8 and sum(min(a, b) < c < max(a, b) for c in values) < k

    graph = WindowGraph("time", 8, k=k)(Data(time=values))
    assert get_edges(graph) == enumerate_edges(values, is_linked)


@given(
    st.lists(
        st.none()
        | st.tuples(
            st.sampled_from([-90, 0, 0.001, 60, 89.9995, 90]),
            st.sampled_from([-180, -179.999, 0, 0.002, 180, 359.999]),
        ),
        max_size=17,
    ),
    st.sampled_from([0.001, 150.0, 300.0, 7e6, 3e7]),
)
def test_positions_match_oracle(values, radius):
    expected = enumerate_edges(values, lambda a, b: compute_haversine(a, b) <= radius)
    positions = [value or (math.nan, 0) for value in values]
    graph = GeoGraph("position", radius)(Data(position=positions))
    assert get_edges(graph) == expected


@given(st.integers(0, 1000), st.integers(1, 4))
def test_full_radius_keeps_the_k_nearest(seed, k):
    values = np.random.default_rng(seed).uniform(50, 50.004, (15, 2)).tolist()

    def is_nearest(a, b):
        distance = compute_haversine(a, b)
        return distance <= 200 and sum(compute_haversine(a, c) < distance for c in values) <= k

    expected = enumerate_edges(values, lambda a, b: is_nearest(a, b) or is_nearest(b, a))
    assert get_edges(GeoGraph("pos", 200, k=k)(Data(pos=np.array(values)))) == expected


@pytest.mark.parametrize(
    "values",
    [
        torch.tensor([1, math.nan, 1, math.nan], dtype=torch.bfloat16),
        torch.tensor([[7], [8], [7], [9]]),
        list(torch.tensor([7, 8, 7, 9])),
        np.array(["a", "", "a", ""]),
        np.array(["2024-01-01", "NaT", "2024-01-01", "NaT"], dtype="datetime64[D]"),
        ["a", math.nan, "a", math.nan],
        pd.Series([2**60, None, 2**60, 2**60 + 1], dtype="Int64"),
    ],
)
def test_group_containers_and_missing_values(values):
    assert get_edges(GroupGraph("track")(Data(track=values))) == {(0, 2), (2, 0)}


def test_pandas_missing_values():
    times = pd.Series(pd.to_datetime(["2024-01-01", None, "2024-01-01"], utc=True))
    graph = Data(track=pd.Series([1, pd.NA, 1], dtype="Int64"), time=times)
    assert get_edges(GroupGraph("track")(graph)) == {(0, 2), (2, 0)}
    assert get_edges(WindowGraph("time", 1)(graph)) == {(0, 2), (2, 0)}


@pytest.mark.parametrize("window", [86_400, timedelta(days=1), np.timedelta64(24, "h")])
@pytest.mark.parametrize(
    "values",
    [
        np.array(["1500-01-01", "1500-01-02", "NaT", "1500-01-04"], dtype="datetime64[D]"),
        np.array([0, 86_400 * 10**9, "NaT", 2 * 86_400 * 10**9 + 1], dtype="datetime64[ns]"),
        [date(2024, 2, 28), date(2024, 2, 29), None, date(2024, 3, 2)],
        [timedelta(0), timedelta(1), None, timedelta(2, microseconds=1)],
        ["2024-01-01T00:00Z", "2024-01-02T02:00+02:00", "", "2024-01-03T00:00:01Z"],
        ["0", "86400.0", "", "172801"],
        [
            datetime(2024, 1, 1, tzinfo=UTC),
            datetime(2024, 1, 2, 5, tzinfo=timezone(timedelta(hours=5))),
            None,
            datetime(2024, 1, 3, 1, tzinfo=UTC),
        ],
    ],
)
def test_datetimes_are_compared_in_seconds(values, window):
    assert get_edges(WindowGraph("time", window)(Data(time=values))) == {(0, 1), (1, 0)}


def test_integer_differences_do_not_overflow():
    graph = Data(time=torch.tensor([-(2**63), 2**63 - 1]))
    assert get_edges(WindowGraph("time", 5)(graph)) == set()


@each_transform
@pytest.mark.parametrize("node_count", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_one_shared_value_gives_a_sparse_connected_graph(transform, node_count):
    zeros = torch.zeros(node_count)
    graph = transform(Data(track=zeros, time=zeros, pos=torch.zeros(node_count, 2)))
    assert graph.edge_index[0].bincount().max() == 2 * transform.k
    assert connected_components(to_scipy_sparse_matrix(graph.edge_index))[0] == 1


def test_large_group_does_not_leak_the_row_order():
    first, second = GroupGraph("track")(Data(track=torch.zeros(2000))).edge_index < 1000
    assert (first == second).float().mean() == pytest.approx(0.5, abs=0.03)


@each_transform
@given(seed=st.integers(0, 1000))
def test_permuting_nodes_permutes_edges(transform, seed):
    nodes, order = make_nodes(seed), np.random.default_rng(seed).permutation(20)
    permuted = transform(Data(**{key: value[order] for key, value in nodes.items()}))
    assert {(order[i], order[j]) for i, j in get_edges(permuted)} == get_edges(transform(nodes))


@each_transform
@pytest.mark.parametrize("with_edges", [False, True])
def test_batch_equals_its_graphs(transform, with_edges):
    graphs = [make_nodes(0, 12), make_nodes(0, 12), make_nodes(1, 1), make_nodes(2, 7)]
    graphs = [knn_graph(graph, k=1) for graph in graphs] if with_edges else graphs
    batch = Batch.from_data_list(graphs)
    for actual, graph in zip(transform(batch).to_data_list(), graphs, strict=True):
        expected = transform(graph)
        assert torch.equal(actual.edge_index, expected.edge_index)
        if with_edges:
            assert torch.equal(actual.edge_weight, expected.edge_weight)
    assert [graph.num_edges for graph in batch.to_data_list()] == [g.num_edges for g in graphs]


def test_composition_is_the_union_in_any_order():
    nodes = make_nodes(0)
    expected = get_edges(knn_graph(nodes)).union(*(get_edges(t(nodes)) for t in TRANSFORMS))
    for transforms in itertools.permutations(TRANSFORMS):
        assert get_edges(Compose([knn_graph, *transforms])(nodes)) == expected
    assert "edge_index" not in nodes


@each_transform
def test_neighbors_compose_in_either_order(transform):
    nodes = make_nodes(0)
    nodes.x.requires_grad_()
    neighbors = knn_graph(nodes, k=2)
    expected = to_dense_adj(neighbors.edge_index, edge_attr=neighbors.edge_weight)[0]
    expected[tuple(transform(nodes).edge_index)] = 1
    expected_gradient = torch.autograd.grad(expected.sum(), nodes.x)
    for transforms in itertools.permutations([NeighborGraph(2), transform]):
        graph = Compose(transforms)(nodes)
        actual = to_dense_adj(graph.edge_index, edge_attr=graph.edge_weight)[0]
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(torch.autograd.grad(actual.sum(), nodes.x), expected_gradient)


def test_existing_edges_keep_attributes_and_gradients():
    weight = torch.tensor([0.5, 0.25], requires_grad=True)
    graph = Data(
        track=[1, 1, 2],
        edge_index=torch.tensor([[0, 1], [1, 2]]),
        edge_weight=weight,
        edge_attr=torch.tensor([[3.0], [4.0]]),
    )
    result = GroupGraph("track")(graph)
    assert result.edge_index.tolist() == [[0, 1, 1], [1, 2, 0]]
    assert result.edge_weight.tolist() == [1, 0.25, 1]
    assert result.edge_attr.tolist() == [[3], [4], [0]]
    result.edge_weight.sum().backward()
    assert weight.grad.tolist() == [0, 1]
    assert graph.edge_weight is weight


def test_edge_types_keep_parallel_edges():
    transform = Compose([GroupGraph("track"), WindowGraph("time", 1, edge_type=1)])
    graph = transform(Data(track=[1, 1], time=[0, 1]))
    assert graph.edge_index.tolist() == [[0, 1, 0, 1], [1, 0, 1, 0]]
    assert graph.edge_type.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("transform", "graph", "message"),
    [
        (GroupGraph("track"), Data(time=[1]), "no attribute 'track'.*time"),
        (GroupGraph("track"), Data(x=torch.zeros(3, 1), track=[1]), "1 rows for 3 nodes"),
        (GroupGraph("track"), Data(track=torch.zeros(3, 2)), r"\(3, 2\)"),
        (GroupGraph("track"), Data(track=5), "one value a node"),
        (GroupGraph("track"), Data(track=[{}, {}]), "hashable"),
        (GroupGraph("track"), Data(track=[1], edge_index=torch.tensor([[0], [4]])), "index 4"),
        (NeighborGraph(), Data(track=[1]), "features as x"),
        (GroupGraph("track"), torch.zeros(3), "not Tensor"),
        (WindowGraph("time", 1), Data(time=["noon"]), "'noon'"),
        (WindowGraph("time", 1), Data(time=[math.inf]), "infinity"),
        (WindowGraph("time", 1), Data(time=["2024-01-01", "2024-01-01T00:00Z"]), "time zone"),
        (GeoGraph("pos", 1), Data(pos=torch.tensor([[120.0, 30.0]])), r"row 0 is \[120"),
        (GeoGraph("pos", 1), Data(pos=torch.zeros(2, 3)), r"\(2, 3\)"),
    ],
)
def test_invalid_attributes_are_named(transform, graph, message):
    with pytest.raises(InputError, match=message):
        transform(graph)


@pytest.mark.parametrize(
    ("transform_class", "arguments", "message"),
    [
        (GroupGraph, {"k": 0}, "k must .* not 0"),
        (GroupGraph, {"edge_type": 1.5}, "edge_type must .* not 1.5"),
        (WindowGraph, {"window": -1}, "window must .* not -1"),
        (GeoGraph, {"radius": math.nan}, "radius must .* not nan"),
    ],
)
def test_invalid_parameters_are_named(transform_class, arguments, message):
    with pytest.raises(InputError, match=message):
        transform_class("key", **arguments)
