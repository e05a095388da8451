"""The data behind the report's section on the graphs of both domains."""

from dataclasses import dataclass

import numpy as np
import torch
from torch_geometric.data import Data

from gda.analysis.graph_statistics import Homophily, compute_homophily, estimate_spectrum
from gda.data import Domain
from gda.data.graphs import Nodes
from gda.estimator import DomainAdapter
from gda.estimator.inputs import read_samples
from gda.graph import undirected

# Without edges of its own, a target's graph takes a neighbour search, whose time is quadratic.
MAX_SEARCHED_NODES = 50_000


@dataclass(frozen=True)
class GraphSummary:
    """The statistics of one domain's undirected graph, without self-loops.

    Attributes:
        is_given: Whether the edges are the user's, as opposed to the method's.
        node_count: The number of nodes.
        edge_count: The number of connected pairs.
        isolated_count: The number of nodes without an edge.
        homophily: Under the source's labels, or the target's predictions.
        spectrum: ``[200]`` quantiles of the Laplacian's eigenvalues.
    """

    is_given: bool
    node_count: int
    edge_count: int
    isolated_count: int
    homophily: Homophily | None
    spectrum: np.ndarray


def summarize_graphs(
    model: DomainAdapter, source: Domain, target: Domain, predictions: np.ndarray
) -> dict[str, GraphSummary]:
    """Summarize the source's graph, if it has one, and ``model.graph_``.

    Args:
        model: An estimator fitted to ``target``.
        source: The source. It is empty in an update.
        target: The ``n`` target samples. Their labels are not read.
        predictions: ``[n]`` predicted labels. One that is not a class counts as no label.

    Returns:
        The summaries, under ``"source"`` and ``"target"``.
    """
    indices = {name: index for index, name in enumerate(model.classes_.astype(str))}
    summaries = {}
    if source.nodes:
        labels = torch.full((source.nodes.graph.num_nodes,), -1)
        labels[source.nodes.ids] = torch.tensor([indices.get(name, -1) for name in source.labels])
        summaries["source"] = _summarize_graph(source.nodes.graph, labels, is_given=True)
    nodes = read_samples(target)
    is_given = isinstance(nodes, Nodes) and nodes.graph.edge_index.numel() > 0
    if is_given or len(target) <= MAX_SEARCHED_NODES:
        labels = torch.tensor([indices.get(name, -1) for name in predictions])
        summaries["target"] = _summarize_graph(model.graph_, labels, is_given)
    return summaries


def _summarize_graph(graph: Data, labels: torch.Tensor, is_given: bool) -> GraphSummary:
    graph = Data(edge_index=graph.edge_index, edge_weight=graph.edge_weight, num_nodes=len(labels))
    senders, receivers = undirected(graph)[0]
    senders = senders[senders != receivers]
    return GraphSummary(
        is_given,
        node_count=len(labels),
        edge_count=len(senders) // 2,
        isolated_count=int((senders.bincount(minlength=len(labels)) == 0).sum()),
        homophily=compute_homophily(graph, labels),
        spectrum=estimate_spectrum(graph),
    )
