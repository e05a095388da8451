"""The default estimator on graphs: its accuracy with good and bad edges, and its scaling."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from pathlib import Path
from time import process_time

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from bench.graph_peer import load_graph
from bench.measurement import Measurement, compare_runtimes
from bench.tables import format_rows, format_scaling
from gda.estimator import DomainAdapter
from gda.transforms import GroupGraph

GROUP_SIZE = 5
CLASS_COUNT, FEATURE_COUNT, EDGES_PER_NODE, HOMOPHILY = 10, 32, 10, 0.7

Variant = Callable[[Data, Data], tuple[Data, Data]]
"""A function that replaces the edges of a source and a target."""


def remove_edges(graph: Data) -> Data:
    """Return the features and labels of ``graph``."""
    return Data(x=graph.x, y=graph.y)


def rewire_edges(graph: Data) -> Data:
    """Pair the ends of the undirected edges at random, which keeps every node's degree."""
    ends = graph.edge_index[:, graph.edge_index[0] < graph.edge_index[1]].flatten()
    pairs = ends[torch.randperm(len(ends))].view(2, -1)
    return Data(x=graph.x, y=graph.y, edge_index=torch.cat([pairs, pairs.flip(0)], dim=1))


def link_groups(graph: Data, strata: Tensor) -> Data:
    """Connect random groups of ``GROUP_SIZE`` rows that have equal ``[n]`` ``strata``."""
    groups = torch.empty_like(strata)
    for stratum in strata.unique():
        rows = torch.where(strata == stratum)[0]
        groups[rows] = stratum * len(strata) + torch.randperm(len(rows)) // GROUP_SIZE
    return GroupGraph("group")(Data(x=graph.x, y=graph.y, group=groups))


GIVEN_EDGES: dict[str, Variant] = {"Given edges": lambda source, target: (source, target)}
CITATION_VARIANTS: dict[str, Variant] = GIVEN_EDGES | {
    "Target's edges only": lambda source, target: (remove_edges(source), target),
    "Target's edges rewired": lambda source, target: (source, rewire_edges(target)),
    "Source's edges only": lambda source, target: (source, remove_edges(target)),
    "No edges": lambda source, target: (remove_edges(source), remove_edges(target)),
}
GROUP_VARIANTS: dict[str, Variant] = {
    "Groups of one class": lambda source, target: (source, link_groups(target, target.y)),
    "Random groups": lambda source, target: (source, link_groups(target, 0 * target.y)),
    "No edges": lambda source, target: (source, target),
}
DATA_SETS = {
    "graphs/citation.npz": CITATION_VARIANTS,
    "graphs/airports.npz": GIVEN_EDGES,
    "features/office_home.npz": GROUP_VARIANTS,
}


def load_domains(file: Path) -> dict[str, Data]:
    """Load each domain of an archive, by name."""
    with np.load(file) as arrays:
        return {key[2:]: load_graph(file, key[2:]) for key in arrays if key.startswith("X_")}


def score_variants(
    domains: dict[str, Data], variants: dict[str, Variant], max_task_count: int | None = None
) -> str:
    """Format the accuracy of each variant on the ordered pairs of ``domains``, and its mean."""
    tasks, rows = list(permutations(domains, 2))[:max_task_count], []
    for name, variant in variants.items():
        torch.manual_seed(0)
        scores = {f"{s}→{t}": _score(*variant(domains[s], domains[t])) for s, t in tasks}
        scores["Mean"] = float(np.mean(list(scores.values())))
        rows.append({"Edges": name} | {task: f"{score:.1f}" for task, score in scores.items()})
    return format_rows(rows)


def generate_graph(node_count: int, shift: float) -> Data:
    """Sample a block model with noisy features. Each edge is stored in both directions."""
    y, senders = torch.arange(node_count) % CLASS_COUNT, torch.arange(node_count)
    senders = senders.repeat(EDGES_PER_NODE)
    receivers = torch.randint(node_count, senders.shape)
    offsets = y[senders] - y[receivers]
    receivers += offsets * (torch.rand(len(senders)) < HOMOPHILY)
    x = torch.eye(FEATURE_COUNT)[y] + torch.randn(node_count, FEATURE_COUNT) + shift
    pairs = torch.stack([senders, receivers])
    return Data(x=x, y=y, edge_index=torch.cat([pairs, pairs.flip(0)], dim=1))


def measure_fit(node_count: int) -> Measurement:
    """Measure the CPU time of a fit between two generated graphs of ``node_count`` nodes."""
    source, target = generate_graph(node_count, 0), generate_graph(node_count, 0.3)
    start_time = process_time()
    accuracy = _score(source, target)
    return Measurement(process_time() - start_time, accuracy)


def measure_scaling(node_counts: Sequence[int]) -> str:
    """Format the time and memory of :func:`measure_fit` for two sizes."""
    programs = ({"fit": partial(measure_fit, count)} for count in node_counts)
    return format_scaling(*map(compare_runtimes, programs))


def _score(source: Data, target: Data) -> float:
    model = DomainAdapter().fit(source, X_target=target)
    return 100 * float(np.mean(model.transduction_ == target.y.numpy()))
