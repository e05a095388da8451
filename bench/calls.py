"""The Python interfaces that are timed at two input sizes. Each has a function that prepares it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from bench.measurement import Measurement, time_call
from bench.workloads import generate_vector_task
from gda import graph
from gda.analysis import assess
from gda.estimator import DomainAdapter
from gda.transforms import GeoGraph, GroupGraph, WindowGraph

DIMENSIONS, CLASS_COUNT, EDGES_PER_NODE = 256, 31, 10
TABLE_COLUMNS, FITTED_ROWS, WARMUP_ROWS = 32, 1000, 100

Call = Callable[[], object]


def generate_inputs(kind: str, row_count: int) -> tuple[Any, np.ndarray, Any]:
    """Return ``X``, ``y`` and ``X_target`` as ``"vectors"``, ``"tables"`` or ``"graphs"``."""
    dimensions = TABLE_COLUMNS if kind == "tables" else DIMENSIONS
    task = generate_vector_task(row_count, row_count, dimensions, CLASS_COUNT)

    def convert(X: np.ndarray, y: np.ndarray) -> Any:
        if kind == "tables":
            frame = pd.DataFrame(X).add_prefix("x")
            return frame.assign(category=np.array(list("abc"))[X[:, :3].argmax(axis=1)])
        if kind == "graphs":  # Each edge joins two nodes that are close in the order of classes.
            order, starts = y.argsort(), np.arange(row_count).repeat(EDGES_PER_NODE)
            ends = (starts + np.random.default_rng(0).integers(1, 20, len(starts))) % row_count
            edge_index = torch.from_numpy(order[np.stack([starts, ends])])
            return Data(x=torch.from_numpy(X), edge_index=edge_index)
        return X

    return convert(task.X, task.y), task.y, convert(task.X_target, task.y_target)


def prepare_fit(kind: str, row_count: int) -> Callable[[], DomainAdapter]:
    """Return the default ``fit`` on ``row_count`` rows in each domain."""
    return partial(DomainAdapter().fit, *generate_inputs(kind, row_count))


def prepare_method(name: str, kind: str, row_count: int) -> Call:
    """Return the method ``name`` of a model of constant size, on ``row_count`` target rows."""
    model = prepare_fit(kind, min(FITTED_ROWS, row_count))()
    return partial(getattr(model, name), generate_inputs(kind, row_count)[2])


def prepare_selection(row_count: int) -> Call:
    """Return the selection of 50 out of ``row_count`` target rows."""
    return partial(prepare_fit("vectors", row_count)().select_samples, 50)


def prepare_assessment(row_count: int) -> Call:
    """Return the label-free accuracy estimate on ``row_count`` rows in each domain."""
    X, y, X_target = generate_inputs("vectors", row_count)
    model = DomainAdapter().fit(X, y, X_target)
    baseline = model.source_only().fit(X, y, X_target)
    return partial(assess, model, baseline, X, y, X_target=X_target)


def prepare_graph_function(function: Callable[[Data], object], node_count: int) -> Call:
    """Return ``function`` on a random graph whose metadata have a density independent of size."""
    edge_count = EDGES_PER_NODE * node_count
    nodes = Data(
        x=torch.randn(node_count, DIMENSIONS),
        edge_index=torch.randint(node_count, (2, edge_count)),
        edge_weight=torch.rand(edge_count),
        probabilities=torch.randn(node_count, CLASS_COUNT).softmax(dim=1),
        track=torch.randint(node_count // 10, (node_count,)),
        time=node_count * torch.rand(node_count),
        pos=1e-3 * node_count**0.5 * torch.rand(node_count, 2),
    )
    return partial(function, nodes)


def _prepare_all(functions: dict[str, Callable[[Data], object]]) -> dict[str, Callable[..., Call]]:
    return {name: partial(prepare_graph_function, value) for name, value in functions.items()}


KINDS = ("vectors", "tables", "graphs")
ESTIMATOR_CALLS: dict[str, Callable[..., Call]] = {
    **{f"`fit`, {kind}": partial(prepare_fit, kind) for kind in KINDS},
    **{f"`predict`, {kind}": partial(prepare_method, "predict", kind) for kind in KINDS},
    "`fit_target`": partial(prepare_method, "fit_target", "vectors"),
    "`select_samples`": prepare_selection,
    "`assess`": prepare_assessment,
}
SPARSE_GRAPH_CALLS = _prepare_all(
    {
        "`GroupGraph`": GroupGraph("track"),
        "`WindowGraph`": WindowGraph("time", window=5.0),
        "`GeoGraph`": GeoGraph("pos", radius=200.0),
        "`edge_weights`": lambda g: graph.edge_weights(g.x, g.edge_index),
        "`undirected`": graph.undirected,
        "`propagate`": lambda g: graph.propagate(g, g.probabilities),
    }
)
PAIRWISE_GRAPH_CALLS = _prepare_all(
    {
        "`knn_graph`": graph.knn_graph,
        "`complete_graph`": graph.complete_graph,
        "`label_graph`": graph.label_graph,
        "`spectrum`": graph.spectrum,
    }
)
CALLS = ESTIMATOR_CALLS | SPARSE_GRAPH_CALLS | PAIRWISE_GRAPH_CALLS


def measure_call(name: str, row_count: int) -> Measurement:
    """Time the call ``name`` on ``row_count`` rows, after a warm-up on a small input."""
    CALLS[name](WARMUP_ROWS)()
    return time_call(CALLS[name](row_count))
