"""Nodes of a PyG graph as samples: validation, selection and a canonical node order."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
import xxhash
from torch import Tensor
from torch_geometric.data import Data

from gda.errors import InputError, NonFiniteError

EDGE_ATTRIBUTES = ("edge_weight", "edge_attr", "edge_type")
MAX_REFINEMENT_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Nodes:
    """Selected nodes of a graph. Indexing selects fewer nodes, and keeps the whole graph.

    Attributes:
        graph: A validated graph with ``num_nodes``, ``x``, ``edge_index`` and any of
            ``edge_weight``, ``edge_attr`` and ``edge_type``. It has no labels. Without features,
            ``x`` has 0 columns.
        ids: ``[n]`` distinct node indices in ``graph``.
        attributes: The graph's other node attributes, for a ``graph`` function.
    """

    graph: Data
    ids: Tensor
    attributes: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Any) -> "Nodes":
        return replace(self, ids=self.ids[rows])

    @classmethod
    def concatenate(cls, parts: Sequence["Nodes"]) -> "Nodes":
        """Return the nodes of ``parts`` in order, in the disjoint union of their graphs."""
        graphs = [part.graph for part in parts]
        *offsets, node_count = np.cumsum([0, *(graph.num_nodes for graph in graphs)]).tolist()
        edges = [graph.edge_index + offset for graph, offset in zip(graphs, offsets, strict=True)]
        union = Data(edge_index=torch.cat(edges, dim=1), num_nodes=node_count)
        union.x = torch.cat([torch.as_tensor(graph.x) for graph in graphs])
        for name in EDGE_ATTRIBUTES:
            if any(name in graph for graph in graphs):
                union[name] = _concatenate_edge_attribute(graphs, name)
        ids = [part.ids + offset for part, offset in zip(parts, offsets, strict=True)]
        return cls(union, torch.cat(ids))

    @property
    def has_x(self) -> bool:
        """Whether the nodes have features."""
        return getattr(self.graph.x, "shape", (1,))[-1] > 0

    def select_all(self) -> "Nodes":
        """Return every node of the graph, in its order."""
        return replace(self, ids=torch.arange(self.graph.num_nodes))

    def replace_features(self, x: Any) -> "Nodes":
        """Return the same nodes in a copy of the graph that has the features ``x``."""
        return replace(self, graph=copy.copy(self.graph).update({"x": x}))

    def extract_subgraph(self) -> Data:
        """Return the edges among these nodes, numbered as in ``ids``, without ``x``."""
        edge_index = self.graph.edge_index
        positions = torch.full((self.graph.num_nodes,), -1, device=edge_index.device)
        positions[self.ids] = torch.arange(len(self), device=edge_index.device)
        edge_index = positions[edge_index]
        kept = slice(None) if len(self) == len(positions) else (edge_index >= 0).all(dim=0)
        attributes = select_edge_attributes(self.graph, kept)
        return Data(edge_index=edge_index[:, kept], num_nodes=len(self), **attributes)


def select_edge_attributes(graph: Data, edge_ids: Tensor | slice) -> dict[str, Tensor]:
    """Return the rows ``edge_ids`` of each edge attribute that ``graph`` has, by name."""
    return {name: graph[name][edge_ids] for name in EDGE_ATTRIBUTES if name in graph}


def get_node_labels(data: Data) -> Any:
    """Return ``data.y``, as ``[n]`` if it has the shape ``[n, 1]`` that is common in PyG."""
    return data.y[:, 0] if getattr(data.y, "shape", ())[1:] == (1,) else data.y


def read_graph(data: Data, x: Any = None) -> Nodes:
    """Validate a graph. Isolated nodes, one-way edges, duplicates and self-loops are kept.

    Args:
        data: The user's graph, which is not modified. Its ``y`` is not read.
        x: A container with one sample for each node, in place of ``data.x``.

    Returns:
        All of its nodes, on the CPU.

    Raises:
        InputError: If a node index is out of range, or an attribute has the wrong shape or values.
    """
    if data.edge_index is None and {"adj", "adj_t"} & set(data.keys()):
        raise InputError("A graph must have its edges in edge_index, not in adj or adj_t.")
    x = data.x if x is None else x
    edge_index = torch.empty(2, 0, dtype=torch.long)
    if data.edge_index is not None:
        edge_index = _convert_to_tensor(data.edge_index, "edge_index")
    is_integer = not edge_index.is_floating_point() and edge_index.dtype != torch.bool
    if edge_index.numel() and not (is_integer and edge_index.shape[:-1] == (2,)):
        raise InputError(
            f"edge_index must be integers of shape [2, edges], not {edge_index.dtype} of shape "
            f"{list(edge_index.shape)}."
        )
    edge_index = edge_index.long().reshape(2, edge_index.numel() // 2).contiguous()
    node_count = _count_nodes(data, x, edge_index)
    if edge_index.numel() and not 0 <= edge_index.min() <= edge_index.max() < node_count:
        edge, end = ((edge_index < 0) | (edge_index >= node_count)).T.nonzero()[0].tolist()
        raise InputError(
            f"edge_index has the node index {edge_index[end, edge]} in column {edge}, but the "
            f"graph's nodes are 0 to {node_count - 1}."
        )
    graph = Data(edge_index=edge_index, num_nodes=node_count)
    graph.x = torch.empty(node_count, 0) if x is None else x
    attributes = {}
    for name, values in data.to_dict().items():
        if name in EDGE_ATTRIBUTES:
            graph[name] = _validate_edge_attribute(values, name, edge_index.size(1))
        elif name not in ("x", "y", "batch", "ptr", "edge_index") and not isinstance(values, str):
            shape = (len(values),) if isinstance(values, list | tuple) else np.shape(values)
            if shape[:1] == (node_count,):
                attributes[name] = values
    return Nodes(graph, torch.arange(node_count), attributes)


def sort_graph(nodes: Nodes, labels: Tensor | None = None) -> Nodes:
    """Renumber a graph's nodes in an order that does not depend on their given order.

    Nodes are sorted by a hash of their features and label. Ties are broken by the hashes of their
    neighbourhoods (Weisfeiler-Lehman colour refinement), and only then by the given order.

    Args:
        nodes: ``n`` nodes of a graph whose ``x`` is a tensor.
        labels: ``[n]`` their class indices.

    Returns:
        The same nodes in the same order, in a graph whose edges are sorted by destination.
    """
    graph, node_count = nodes.graph, nodes.graph.num_nodes
    colors = hash_rows(graph.x)
    if labels is not None:
        colors[nodes.ids.numpy()] += labels.numpy().astype(np.uint64) + np.uint64(1)
    order = torch.from_numpy(_refine_colors(colors, graph.edge_index).argsort(stable=True))
    positions = order.argsort()
    edge_index = positions[graph.edge_index]
    edge_order = (edge_index[1] * node_count + edge_index[0]).argsort(stable=True)
    sorted_graph = Data(x=graph.x[order], edge_index=edge_index[:, edge_order].contiguous())
    sorted_graph.update({"num_nodes": node_count, **select_edge_attributes(graph, edge_order)})
    return Nodes(sorted_graph, positions[nodes.ids])


def hash_nodes(nodes: Nodes) -> np.ndarray:
    """Return a uint64 hash of each node, whatever the node order.

    A node with unique features has the hash of its row of ``x``, so that it matches that row in
    any other graph. Nodes with equal features are distinguished by their neighbourhoods.
    """
    hashes = hash_rows(nodes.graph.x)
    is_duplicate = pd.Index(hashes).duplicated(keep=False)
    hashes = np.where(is_duplicate, _refine_colors(hashes, nodes.graph.edge_index), hashes)
    return hashes[nodes.ids.numpy()]


def _refine_colors(colors: np.ndarray, edge_index: Tensor) -> np.ndarray:
    """Hash each colour with its neighbours' colours, until that separates no more nodes."""
    color_count = 0
    for _ in range(MAX_REFINEMENT_ROUNDS):
        previous_count, color_count = color_count, len(pd.unique(colors))
        if color_count in (previous_count, len(colors)):
            break
        messages = torch.from_numpy(mix_bits(colors).view(np.int64))
        for senders, receivers in (edge_index, edge_index.flip(0)):
            sums = torch.zeros_like(messages).index_add_(0, receivers, messages[senders])
            colors = mix_bits(colors * np.uint64(3) + sums.numpy().view(np.uint64))
    return colors


def hash_rows(x: Tensor) -> np.ndarray:
    """Return a uint64 hash of the bytes of each row of a dense tensor."""
    rows = x.detach().reshape(len(x), x.shape[1:].numel()).cpu().contiguous()
    rows = rows.float() if rows.dtype == torch.bfloat16 else rows
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows.numpy()), np.uint64, len(x))


def mix_bits(values: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 finaliser to uint64 ``values``."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def _count_nodes(data: Data, x: Any, edge_index: Tensor) -> int:
    declared_count = data.to_dict().get("num_nodes")
    if x is None and declared_count is None:  # ``y`` must not affect the target, even by its length
        declared_count = int(edge_index.max()) + 1 if edge_index.numel() else 0
    node_count = int(declared_count) if x is None else len(x)
    if declared_count not in (None, node_count):
        raise InputError(f"x has {node_count} rows, but num_nodes is {declared_count}.")
    if node_count < 1:
        raise InputError("A graph must have at least one node: set x, edge_index or num_nodes.")
    return node_count


def _convert_to_tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor) and values.layout == torch.strided:
        return (values.as_tensor() if hasattr(values, "as_tensor") else values).detach().cpu()
    try:
        return torch.from_numpy(np.array(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a dense array of numbers ({error})") from error


def _validate_edge_attribute(values: Any, name: str, edge_count: int) -> Tensor:
    values = _convert_to_tensor(values, name)
    if values.shape[:1] != (edge_count,) or (name != "edge_attr" and values.dim() != 1):
        expected = "[edges, channels]" if name == "edge_attr" else "[edges]"
        raise InputError(
            f"{name} has shape {list(values.shape)} for {edge_count} edges: it must be {expected}."
        )
    if name == "edge_type" and values.is_floating_point():
        raise InputError(f"edge_type must be integers, not {values.dtype}.")
    values = (
        values.float() if name == "edge_weight" or values.is_floating_point() else values.long()
    )
    if len(invalid := (~values.isfinite()).nonzero()):
        raise NonFiniteError(f"{name} has a NaN or an infinity for edge {invalid[0, 0]}.")
    if name != "edge_attr" and len(invalid := (values < 0).nonzero()):
        edge = int(invalid[0])
        raise InputError(f"{name} must not be negative, but is {values[edge]:g} for edge {edge}.")
    return values


def _concatenate_edge_attribute(graphs: Sequence[Data], name: str) -> Tensor:
    """Concatenate an attribute. A graph that lacks it has weight 1, or type 0."""
    parts = []
    for graph in graphs:
        edge_count = graph.edge_index.size(1)
        if name in graph:
            parts.append(graph[name])
        elif name != "edge_attr":
            parts.append(torch.full((edge_count,), 1.0 if name == "edge_weight" else 0))
        elif edge_count:
            raise InputError("Either every graph that has edges must have edge_attr, or none.")
    return torch.cat(parts)
