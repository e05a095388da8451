"""The default encoders of graphs."""

import numpy as np
import pytest
import torch
from graph_samples import remove_edges
from safetensors.torch import load_file
from torch_geometric.data import Data

from gda import DomainAdapter
from gda.data import Batch
from gda.data.graphs import read_graph
from gda.graph.structure import build_symmetric_adjacency
from gda.nn.block_selection import select_blocks
from gda.nn.diffusion_encoder import DiffusionEncoder, StructureEncoder

CPU = torch.device("cpu")


def sample_block_graph(seed, offsets=(0,), node_count=450, counts=False):
    """Three classes. Each node links to 4 nodes whose class is its own plus one of ``offsets``."""
    rng = np.random.default_rng(seed)
    y, senders = np.arange(node_count) % 3, np.arange(node_count).repeat(4)
    classes = (y[senders] + rng.choice(offsets, len(senders))) % 3
    receivers = 3 * rng.integers(node_count // 3, size=len(senders)) + classes
    if counts:
        x = rng.poisson(0.02 + 0.025 * np.tile(np.eye(3), 100)[y])
    else:
        x = np.tile(np.eye(3), 2)[y] + 1.2 * rng.normal(size=(node_count, 6))
    edge_index = torch.tensor(np.stack([senders, receivers]))
    return Data(x=torch.tensor(x).float(), y=torch.tensor(y), edge_index=edge_index)


def create_rings(triangle_count, square_count):
    """Every node has degree 2, so only a triangle count separates the classes."""
    sizes = torch.tensor([3] * triangle_count + [4] * square_count)
    rings = torch.arange(sizes.sum()).split(sizes.tolist())
    edge_index = torch.cat([torch.stack([ring, ring.roll(1)]) for ring in rings], dim=1)
    y = sizes.repeat_interleave(sizes)
    return Data(edge_index=edge_index, y=y, num_nodes=len(y))


def sample_activity_graph(seed, mean_degree):
    """The class is the tercile of a node's expected degree."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(300) % 3
    ends = torch.multinomial(3.0**y, 300 * mean_degree, replacement=True, generator=generator)
    return Data(edge_index=ends.view(2, -1), y=y, num_nodes=300)


def fit_encoder(encoder, source, target):
    torch.manual_seed(0)
    encoder.fit(Batch(read_graph(source), source.y, read_graph(target)))
    return encoder


def compute_accuracy(source, target):
    return np.mean(DomainAdapter().fit(source, X_target=target).transduction_ == target.y.numpy())


@pytest.mark.parametrize("counts", [False, True], ids=["dense", "counts"])
@pytest.mark.parametrize("offsets", [(0,), (1, 2)], ids=["homophily", "heterophily"])
def test_edges_raise_accuracy(offsets, counts):
    source, target = (sample_block_graph(seed, offsets, counts=counts) for seed in range(2))
    baseline = compute_accuracy(remove_edges(source), remove_edges(target))
    assert compute_accuracy(source, target) > baseline + 0.08


@pytest.mark.parametrize(
    ("source_offsets", "offsets", "expected"),
    [
        ((0,), (0,), 1),
        ((1, 2), (1, 2), 1),
        ((0,), (1, 2), 0),
        ((1, 2), (0,), 0),
        ((0,), (0, 1, 2), 0),
    ],
)
def test_trust_compares_a_graph_with_the_source(source_offsets, offsets, expected):
    source, graph = sample_block_graph(0, source_offsets), sample_block_graph(1, offsets, 3000)
    encoder = fit_encoder(DiffusionEncoder(), source, graph)
    features = encoder.projection.project(graph.x)
    trust = encoder.trust.measure_trust(build_symmetric_adjacency(graph), features)
    assert trust == pytest.approx(expected, abs=0.25)
    assert bool(len(encoder.blocks)) == bool(expected)


@pytest.mark.parametrize("offsets", [(0,), (1, 2), (0, 1, 2)])
def test_source_without_edges_diffuses_counts_only_under_homophily(offsets):
    source, target = sample_block_graph(0, counts=True), sample_block_graph(1, offsets, counts=True)
    model = DomainAdapter().fit(source.x, source.y, X_target=target)
    is_diffused = not model.features(target).equal(model.features(target.x))
    assert is_diffused == (offsets == (0,))
    baseline = compute_accuracy(remove_edges(source), remove_edges(target))
    assert model.score(target) > baseline + (0.25 if is_diffused else -0.04)


def test_graphs_expect_the_class_proportions_of_the_source():
    graphs = [sample_block_graph(seed, (0, 1, 2), 1800) for seed in range(2)]
    source, target = (g.subgraph((g.y == 0) | (torch.arange(1800) < 900)) for g in graphs)
    counts = [
        np.sum(DomainAdapter(options=options).fit(source, X_target=target).transduction_ == 0)
        for options in (None, {"source_prior": False})
    ]
    assert abs(counts[0] - 600) < abs(counts[1] - 600)


def test_random_source_edges_leave_the_features_unchanged():
    source, target = (sample_block_graph(seed, (0, 1, 2)) for seed in range(2))
    encoder = fit_encoder(DiffusionEncoder(), source, target)
    assert encoder.encode(read_graph(target), CPU).equal(target.x)


@pytest.mark.parametrize("offsets", [(0, 1, 2), (1, 2)], ids=["random", "heterophilous"])
def test_prediction_discounts_edges_that_differ_from_the_fitted_ones(offsets):
    model = DomainAdapter().fit(sample_block_graph(0), X_target=sample_block_graph(1))
    graph = sample_block_graph(2, offsets, 3000)
    baseline = DomainAdapter().fit(remove_edges(sample_block_graph(0))).score(remove_edges(graph))
    assert model.score(graph) > baseline - 0.04


def test_structure_is_used_where_features_are_noise():
    source, target = (sample_activity_graph(seed, 20) for seed in range(2))
    for graph in (source, target):
        graph.x = torch.randn(
            300, 4, generator=torch.Generator().manual_seed(graph.edge_index[0, 0].item())
        )
    assert compute_accuracy(source, target) > 0.8


def test_statistics_are_relative_only_if_the_densities_differ():
    source, target = sample_activity_graph(0, 12), sample_activity_graph(1, 40)
    assert fit_encoder(StructureEncoder(), source, target).is_relative
    assert compute_accuracy(source, target) > 0.85
    source, target = create_rings(20, 20), create_rings(40, 4)
    assert not fit_encoder(StructureEncoder(), source, target).is_relative
    assert compute_accuracy(source, target) == 1


def test_selection_skips_noise_and_redundant_blocks():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 4
    base, weak, strong, noise = rng.normal(size=(4, 400, 1))
    weak, strong = weak + 2 * (labels[:, None] % 2), strong + 4 * (labels[:, None] // 2)
    assert select_blocks(base, [noise, weak, strong, -strong], labels) == [2, 1]


def test_saved_encoder_does_not_grow_with_the_graphs(tmp_path):
    sizes = []
    for node_count in (300, 900):
        source, target = (sample_block_graph(seed, (1, 2), node_count, True) for seed in range(2))
        model = DomainAdapter().fit(source, X_target=target)
        model.save(tmp_path)
        tensors = load_file(tmp_path / "model.safetensors")
        sizes.append({key: value.shape for key, value in tensors.items() if "encoder." in key})
    assert sizes[0] == sizes[1]
    assert sizes[0]["encoder.projection.basis"] == (300, 64)
    loaded = DomainAdapter.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(target), model.predict_proba(target))


@pytest.mark.parametrize("counts", [False, True])
def test_degenerate_graphs_give_finite_probabilities(counts):
    source = sample_block_graph(0, counts=counts)
    source.x[:, 0], source.x[0] = 0, 0
    model = DomainAdapter().fit(source)
    loop, pair = torch.tensor([[0], [0]]), torch.tensor([[0], [1]])
    for graph in (
        source.x[:1],
        Data(x=source.x[:1], edge_index=loop),
        Data(x=source.x[[1, 1]], edge_index=pair),
        Data(x=source.x[:2], edge_index=pair, edge_weight=torch.zeros(1)),
        Data(x=source.x[:2], edge_index=pair, edge_weight=torch.tensor([1e30])),
    ):
        np.testing.assert_allclose(model.predict_proba(graph).sum(axis=1), 1, atol=1e-5)
