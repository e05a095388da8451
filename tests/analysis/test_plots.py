import subprocess
import sys

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from gda import analysis
from gda.errors import InputError
from gda.graph import knn_graph, label_graph, spectral_distance
from gda.training import History

NAMES = np.array(["$x^$", "<script>", "_c"])
LABELS = np.tile(NAMES, 6)
X = np.random.default_rng(0).normal(size=(18, 4)).astype(np.float32)


def render_axes(figure):
    formatters = pytest.importorskip("IPython.core.formatters")
    assert formatters.DisplayFormatter().format(figure)[0]["image/png"]
    return figure.axes


@pytest.mark.slow
def test_matplotlib_and_tsne_are_imported_lazily_and_pyplot_never():
    code = (
        "import sys, gda.analysis as a;"
        "assert not {'matplotlib', 'sklearn.manifold'} & set(sys.modules);"
        "a.plot_confusion([0], [0])._repr_png_();"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_confusion_rows_are_normalized_and_class_names_are_not_parsed():
    axes = render_axes(analysis.plot_confusion([*NAMES[[0, 0, 1]], None], NAMES[[0, 2, 1, 1]]))[0]
    assert axes.images[0].get_array().tolist() == [[0.5, 0, 0.5], [0, 1, 0], [0, 0, 0]]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == [*NAMES]


def test_class_weights_are_bars_and_absent_classes_have_another_color():
    figure = analysis.plot_class_weights(torch.tensor([1, 0.5, 0]), NAMES, present=NAMES[:2])
    bars = render_axes(figure)[0].patches
    assert [bar.get_height() for bar in bars] == [1, 0.5, 0]
    assert bars[0].get_facecolor() == bars[1].get_facecolor() != bars[2].get_facecolor()


def test_convergence_scores_snapshots_on_the_samples_that_have_a_label():
    history = History({"loss": [3.0, 2.0]}, {1: np.array([0, 0, 0]), 2: np.array([0, 1, 0])})
    losses, accuracy = render_axes(analysis.plot_convergence(history, ["a", "b", None], ["a", "b"]))
    assert losses.lines[0].get_xydata().tolist() == [[1, 3], [2, 2]]
    assert accuracy.lines[0].get_xydata().tolist() == [[1, 0.5], [2, 1]]
    with pytest.raises(InputError, match="snapshot_every"):
        analysis.plot_convergence(History(), ["a"], ["a"])


@pytest.mark.parametrize("labels", [(), (LABELS,), (LABELS, LABELS[:9])])
def test_the_embedding_has_a_second_panel_for_classes(labels):
    panels = render_axes(analysis.plot_embedding(X, X[:9] + 1, *labels))
    assert len(panels) == 1 + bool(labels)
    assert [len(points.get_offsets()) for points in panels[-1].collections] == [18, 9]


def test_the_spectra_are_titled_with_the_graphs_spectral_distance():
    distance = spectral_distance(knn_graph(torch.tensor(X)), knn_graph(torch.tensor(X**3)))
    assert f"{distance:.2f}" in render_axes(analysis.plot_spectra(X, X**3))[0].get_title()


def test_a_label_graph_is_drawn_with_the_edges_between_equal_labels():
    nodes = Data(
        x=torch.tensor(X[:6], requires_grad=True),
        probabilities=torch.eye(2).repeat(3, 1) + 1e-3,
        domain=torch.tensor([0, 0, 0, 0, 1, 1]),
    )
    edges, source, target = render_axes(analysis.plot_graph(label_graph(nodes)))[0].collections
    assert len(edges.get_segments()) == 2 * 3
    assert (len(source.get_offsets()), len(target.get_offsets())) == (4, 2)


@pytest.mark.parametrize("node_count", [1, 2, 18])
def test_plot_graph_draws_at_most_max_nodes(node_count):
    figure = analysis.plot_graph(knn_graph(torch.tensor(X[:node_count])), max_nodes=10)
    assert len(render_axes(figure)[0].collections[1].get_offsets()) == min(node_count, 10)


def test_adjacent_nodes_are_closer_than_nodes_of_different_components():
    component_ids = np.repeat(range(5), [30, 5, 5, 5, 1])
    starts = np.flatnonzero(component_ids[1:] == component_ids[:-1])
    graph = Data(edge_index=torch.tensor(np.stack([starts, starts + 1])), num_nodes=46)
    points = np.array(analysis.plot_graph(graph).axes[0].collections[1].get_offsets())
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    assert (
        distances[starts, starts + 1].max()
        < distances[component_ids[:, None] != component_ids].min()
    )
