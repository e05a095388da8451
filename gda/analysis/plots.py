"""Matplotlib figures. Matplotlib is imported on first use, and pyplot never."""

import io
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import subgraph

from gda.analysis.diagnostics import compute_spectral_distance, domain_spectra, tsne
from gda.analysis.metrics import score
from gda.analysis.sampling import sample_indices, validate_vector
from gda.errors import InputError
from gda.graph import undirected
from gda.training import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SOURCE_COLOR, TARGET_COLOR, NEUTRAL_COLOR = "#2f6fd0", "#e8710a", "#9aa4b1"
MAX_TICK_LABELS, MAX_CLUSTER_LABELS = 65, 31
MAX_CURVE_POINTS, MAX_SCORED_SAMPLES = 200, 20_000
# Relative to the largest weight. A label graph is complete, but most of its edges are below this.
MIN_VISIBLE_WEIGHT = 0.05
# In units of the length of the edge with the largest weight.
COMPONENT_SPACING = 1.5


def plot_class_weights(weights: Any, classes: Any, present: Any = None) -> "Figure":
    """Plot one bar per class weight, such as GPDA's ``γ``.

    Args:
        weights: ``[c]`` weights.
        classes: ``[c]`` class names.
        present: The classes in the target, if known. The other bars are grey.

    Returns:
        A figure with one panel.
    """
    weights = validate_vector(weights, len(classes), "weights")
    names = np.asarray(classes).astype(str)
    is_present = np.isin(names, names if present is None else [str(name) for name in present])
    figure, (axes,) = _create_figure(2.5 + 0.15 * min(len(names), MAX_TICK_LABELS), 3.4)
    axes.bar(range(len(names)), weights, color=np.where(is_present, TARGET_COLOR, NEUTRAL_COLOR))
    axes.set(ylabel="Weight", xlim=(-1, len(names)))
    _set_class_ticks(axes.xaxis, names, rotation=90)
    return figure


def plot_confusion(labels: Any, predictions: Any) -> "Figure":
    """Plot the confusion matrix, with each true class's row normalised to sum to 1.

    Args:
        labels: ``[n]`` true labels. Samples labelled ``None`` are skipped.
        predictions: ``[n]`` predicted labels.

    Returns:
        A figure with the matrix and its colour bar.
    """
    labels = validate_vector(labels, len(predictions), "labels")
    predictions = validate_vector(predictions, len(labels), "predictions")
    is_labeled = np.array([label is not None for label in labels], dtype=bool)
    pairs = np.stack([labels[is_labeled].astype(str), predictions[is_labeled].astype(str)])
    names, indices = np.unique(pairs, return_inverse=True)
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, tuple(indices.reshape(2, -1)), 1)

    height = 3.5 + 0.11 * min(len(names), MAX_TICK_LABELS)
    figure, (axes,) = _create_figure(height + 0.8, height)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, shrink=0.6, label="Fraction of the true class")
    axes.set(xlabel="Predicted class", ylabel="True class")
    _set_class_ticks(axes.xaxis, names, rotation=90)
    _set_class_ticks(axes.yaxis, names)
    return figure


def convergence(history: History, labels: Any, classes: Any) -> dict[int, float]:
    """Score the target predictions that were recorded during training.

    Args:
        history: ``model.history_`` of a fit with ``snapshot_every``.
        labels: ``[n]`` true target labels, of which at most 20,000 are scored.
        classes: ``model.classes_``.

    Returns:
        The target accuracy by step.
    """
    if not history.snapshots:
        raise InputError("history has no snapshots: fit with snapshot_every=100, for example.")
    labels = validate_vector(labels, len(next(iter(history.snapshots.values()))), "labels")
    indices, classes = sample_indices(len(labels), MAX_SCORED_SAMPLES), np.asarray(classes)
    accuracies = {}
    for step, predicted in sorted(history.snapshots.items()):
        result = score(labels[indices], classes[predicted[indices]], classes)
        if result is None:
            raise InputError("No value of labels is in classes: pass classes=model.classes_.")
        accuracies[step] = result.accuracy
    return accuracies


def plot_convergence(history: History, labels: Any = None, classes: Any = None) -> "Figure":
    """Plot each loss term, and optionally the target accuracy, against the training step.

    Args:
        history: ``model.history_``.
        labels: ``[n]`` true target labels, to plot :func:`convergence`.
        classes: ``model.classes_``. Required with ``labels``.

    Returns:
        A figure with one panel, or two with ``labels``.
    """
    if labels is not None and classes is None:
        raise InputError("classes is required with labels: pass classes=model.classes_.")
    figure, axes = _create_figure(4.6, 3.2, panel_count=1 if labels is None else 2)
    for name, values in history.losses.items():
        windows = np.array_split(np.arange(len(values)), min(len(values), MAX_CURVE_POINTS))
        means = [np.mean(values[window[0] : window[-1] + 1]) for window in windows]
        axes[0].plot([window.mean() + 1 for window in windows], means, label=name)
    axes[0].set(xlabel="Step", ylabel="Loss")
    if history.losses:
        axes[0].legend(frameon=False)
    if labels is not None:
        accuracies = convergence(history, labels, classes)
        axes[1].plot([*accuracies], [*accuracies.values()], ".-", color=TARGET_COLOR)
        axes[1].set(xlabel="Step", ylabel="Target accuracy")
    return figure


def plot_embedding(
    source: Any,
    target: Any,
    source_labels: Any = None,
    target_labels: Any = None,
    *,
    max_samples: int = 500,
) -> "Figure":
    """Plot a t-SNE of both domains, coloured by domain and optionally by class.

    Args:
        source: ``[n, d]`` features.
        target: ``[m, d]`` features.
        source_labels: ``[n]`` labels, which add the panel coloured by class.
        target_labels: ``[m]`` labels or predictions. Without them, that panel's target is grey.
        max_samples: The maximum number of points per domain.

    Returns:
        A figure with one panel, or two with ``source_labels``.
    """
    plane = tsne(source, target, max_samples=max_samples)
    figure, axes = _create_figure(4.6, 4.2, panel_count=1 if source_labels is None else 2)

    def draw_panel(panel: Any, title: str, source_colors: Any, target_colors: Any) -> None:
        panel.scatter(*plane.source.T, s=14, fc="none", ec=source_colors, lw=0.7, label="Source")
        panel.scatter(*plane.target.T, s=12, color=target_colors, lw=0, alpha=0.8, label="Target")
        panel.set_title(title)
        panel.set_axis_off()

    draw_panel(axes[0], "By domain", SOURCE_COLOR, TARGET_COLOR)
    figure.legend(loc="outside lower left", ncols=2, frameon=False)
    if source_labels is None:
        return figure

    labels = [validate_vector(source_labels, len(source), "source_labels")[plane.source_rows]]
    if target_labels is not None:
        target_labels = validate_vector(target_labels, len(target), "target_labels")
        labels.append(target_labels[plane.target_rows])
    names, indices = np.unique(np.concatenate([y.astype(str) for y in labels]), return_inverse=True)
    colors = np.split(_get_class_colors(indices, len(names)), [len(plane.source)])
    draw_panel(axes[1], "By class", colors[0], colors[1] if len(colors[1]) else NEUTRAL_COLOR)
    box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.7}
    for name in np.unique(labels[0]) if len(names) <= MAX_CLUSTER_LABELS else ():
        center = np.median(plane.source[labels[0] == name], axis=0)
        axes[1].text(*center, str(name), parse_math=False, fontsize=8, ha="center", bbox=box)
    return figure


def plot_spectra(source: Any, target: Any, *, k: int = 5, max_samples: int = 400) -> "Figure":
    """Plot the two :func:`domain_spectra`, with their distance as the title.

    Args:
        source: ``[n, d]`` features.
        target: ``[m, d]`` features.
        k: The number of neighbours per node.
        max_samples: The maximum number of nodes per graph.

    Returns:
        A figure with one panel.
    """
    spectra = domain_spectra(source, target, k=k, max_samples=max_samples)
    figure, (axes,) = _create_figure(5, 3.4)
    axes.plot(spectra[0], color=SOURCE_COLOR, label="Source")
    axes.plot(spectra[1], color=TARGET_COLOR, label="Target")
    axes.fill_between(range(len(spectra[0])), *spectra, color=NEUTRAL_COLOR, alpha=0.3, lw=0)
    distance = compute_spectral_distance(*spectra)
    axes.set(xlabel="Rank", ylabel="Eigenvalue", title=f"Spectral distance {distance:.2f}")
    axes.legend(frameon=False)
    return figure


def plot_graph(data: Data, *, max_nodes: int = 300) -> "Figure":
    """Draw a graph. Edges with larger weights are shorter and darker.

    Args:
        data: The graph. If present, ``probabilities`` or ``y`` sets each node's colour, and
            ``domain`` its marker.
        max_nodes: A larger graph is drawn as the subgraph induced by this many random nodes.

    Returns:
        A figure with one panel.
    """
    from matplotlib.collections import LineCollection

    if not data.num_nodes:
        raise InputError("data must have at least 1 node, got 0.")
    data = data.clone().detach().cpu()
    nodes = torch.from_numpy(sample_indices(data.num_nodes, max_nodes))
    subgraph_edges = subgraph(nodes, *undirected(data), True, num_nodes=data.num_nodes)
    edges, weights = (tensor.numpy() for tensor in subgraph_edges)
    weights = weights / weights.max(initial=1e-30)
    is_visible = (edges[0] < edges[1]) & (weights >= MIN_VISIBLE_WEIGHT)
    edges, weights = edges[:, is_visible], weights[is_visible]
    points = _compute_layout(len(nodes), edges, weights**-0.5)

    figure, (axes,) = _create_figure(5, 4.8)
    edge_colors = [(NEUTRAL_COLOR, weight) for weight in weights]
    axes.add_collection(LineCollection([*points[edges.T]], colors=edge_colors, lw=0.7, zorder=0))
    domains = data.domain[nodes].numpy() if "domain" in data else np.zeros(len(nodes), int)
    classes = data.probabilities.argmax(dim=1) if "probabilities" in data else data.y
    colors = np.array([SOURCE_COLOR, TARGET_COLOR])[domains]
    if classes is not None:
        colors = _get_class_colors(classes[nodes].numpy(), int(classes.max()) + 1)
    for domain, (name, marker) in enumerate([("Source", "o"), ("Target", "^")]):
        if (mask := domains == domain).any():
            axes.scatter(*points[mask].T, s=48, marker=marker, fc=colors[mask], ec="w", label=name)
    if "domain" in data:
        figure.legend(loc="outside lower left", ncols=2, frameon=False)
    axes.set_axis_off()
    return figure


def _create_figure(width: float, height: float, panel_count: int = 1) -> tuple["Figure", Any]:
    """Return a figure with a row of panels, each ``width`` × ``height`` inches, and their axes."""
    from matplotlib.figure import Figure

    figure = Figure((width * panel_count, height), layout="constrained")
    # IPython registers its own renderer for Figure only after pyplot has loaded a backend.
    figure._repr_png_ = partial(_render_png, figure)  # type: ignore[attr-defined]
    axes = figure.subplots(1, panel_count, squeeze=False)[0]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _render_png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _get_class_colors(class_indices: np.ndarray, class_count: int) -> np.ndarray:
    from matplotlib import colormaps

    if class_count <= 10:
        return colormaps["tab10"](class_indices)
    # Steps of the golden ratio give consecutive indices distant hues.
    return colormaps["turbo"](class_indices * 0.618034 % 1)


def _set_class_ticks(axis: Any, names: np.ndarray, rotation: float = 0) -> None:
    if len(names) <= MAX_TICK_LABELS:
        axis.set_ticks(range(len(names)), names, parse_math=False, fontsize=8, rotation=rotation)


def _compute_layout(node_count: int, edges: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return ``[node_count, 2]`` coordinates whose distances approximate shortest paths.

    Components are embedded separately, because a joint embedding distorts the small ones.
    """
    from scipy.sparse.csgraph import connected_components, shortest_path

    adjacency = np.zeros((node_count, node_count))
    adjacency[tuple(edges)] = lengths
    distances = shortest_path(adjacency, directed=False)
    component_count, component_ids = connected_components(adjacency, directed=False)
    components = [np.flatnonzero(component_ids == index) for index in range(component_count)]
    layouts = [_embed_component(distances[np.ix_(nodes, nodes)]) for nodes in components]
    offsets = _pack_boxes(np.array([layout.max(axis=0) + COMPONENT_SPACING for layout in layouts]))
    points = np.empty((node_count, 2))
    for nodes, layout, offset in zip(components, layouts, offsets, strict=True):
        points[nodes] = layout + offset
    return points


def _embed_component(distances: np.ndarray) -> np.ndarray:
    """Return ``[n, 2]`` coordinates by multidimensional scaling, with their minimum at 0."""
    from sklearn.manifold import smacof

    if len(distances) == 1:
        return np.zeros((1, 2))
    points = smacof(distances, n_init=2, max_iter=150, random_state=0)[0]
    return points - points.min(axis=0)


def _pack_boxes(sizes: np.ndarray) -> np.ndarray:
    """Return ``[n, 2]`` offsets that pack boxes in rows, tallest first, into a near square."""
    row_width = np.sqrt(sizes.prod(axis=1).sum())
    offsets = np.empty_like(sizes)
    x = y = top = 0.0
    for index in np.argsort(-sizes[:, 1], stable=True):
        if x >= row_width:
            x, y = 0.0, top
        offsets[index] = x, y
        x, top = x + sizes[index, 0], max(top, y + sizes[index, 1])
    return offsets
