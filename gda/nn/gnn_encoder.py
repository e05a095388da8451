"""Any PyG model as the backbone, applied to whole graphs or to sampled neighbourhoods."""

import copy
import warnings

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN, GIN, GraphSAGE, MessagePassing

from gda.data import Batch
from gda.data.graphs import EDGE_ATTRIBUTES, Nodes
from gda.errors import InputError
from gda.graph.numerics import concatenate_blocks
from gda.graph.sampling import sample_neighborhood
from gda.nn.graph_encoder import accepts_edge_attribute, get_forward_arguments
from gda.nn.memory import resize_buffers
from gda.nn.node_encoder import NodeEncoder, compute_degree_profile

MAX_HOP_COUNT, WHOLE_GRAPH = 16, -1
MAX_WHOLE_GRAPH_SIZE = 2**20
"""Nodes plus edges. At 256 channels, one message for each takes 1 GiB."""
SEED_CHUNK_SIZE = 512
GNN_BACKBONES = {"gcn": GCN, "graphsage": GraphSAGE, "gat": GAT, "gin": GIN}
"""The PyG models that ``backbone`` accepts by name, so that a saved one loads without code."""


def create_gnn(name: str) -> nn.Module:
    """Create one of :data:`GNN_BACKBONES`, with two layers of 64 channels and a lazy input size."""
    return GNN_BACKBONES[name](-1, 64, 2)


def is_gnn(module: object) -> bool:
    """Return whether ``module`` names a GNN, takes ``edge_index``, or takes ``data`` in PyG."""
    if not isinstance(module, nn.Module):
        return isinstance(module, str) and module in GNN_BACKBONES
    if "edge_index" in get_forward_arguments(module):
        return True
    has_layers = any(isinstance(layer, MessagePassing) for layer in module.modules())
    return has_layers and (_takes_data(module) or len(_get_required_arguments(module)) > 1)


class GNNEncoder(NodeEncoder):
    """Compute node features with a PyG model.

    The model receives ``x``, or the degree profile of a graph without it; ``edge_index``; and each
    of ``edge_weight``, ``edge_attr`` and ``edge_type`` that it accepts.

    Args:
        backbone: A module for which :func:`is_gnn` holds. Its sizes may be lazy.

    Attributes:
        hop_count: The measured radius of the receptive field. It is -1 if a node's output depends
            on nodes that send it no messages: such a model always receives the whole graph.
        empty_edge_attr: ``[0, channels]`` the ``edge_attr`` of a graph without edges; 0 channels if
            the model does not receive one.
        accepts_sparse: Whether the model trains with a sparse ``x``. It is not saved.
    """

    hop_count: Tensor
    empty_edge_attr: Tensor

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone, self.accepts_sparse = backbone, False
        self.takes_data = _takes_data(backbone)
        self.required_arguments = _get_required_arguments(backbone)
        self.edge_arguments = [
            name
            for name in EDGE_ATTRIBUTES
            if self.takes_data or accepts_edge_attribute(backbone, name)
        ]
        for layer in backbone.modules():
            if isinstance(layer, MessagePassing) and getattr(layer, "cached", False):
                layer.cached = False  # it would reuse the first graph's edges for every other
                layer._cached_edge_index = layer._cached_adj_t = layer._cached_x = None
        self.register_buffer("hop_count", torch.tensor(WHOLE_GRAPH))
        self.register_buffer("empty_edge_attr", torch.zeros(0, 0))
        self.register_load_state_dict_pre_hook(resize_buffers)

    def fit(self, domains: Batch) -> None:
        """Initialise lazy layers, and measure the receptive field."""
        parts: list[object] = [domains.source, domains.target, domains.shots]
        graphs = [part.graph for part in parts if isinstance(part, Nodes)]
        for name in EDGE_ATTRIBUTES:
            values = next((graph[name] for graph in graphs if name in graph), None)
            if values is not None and name not in self.edge_arguments:
                message = f"{type(self.backbone).__name__} does not take {name}, so it is unused."
                warnings.warn(message, stacklevel=2)
            elif values is not None and name == "edge_attr":
                self.empty_edge_attr = (
                    values[:0] if values.dim() > 1 else values[:0, None]
                ).clone()

        self.cpu().eval()
        path = self._create_path(add_default_features(Nodes(graphs[0], torch.arange(1))).graph.x)
        try:
            with torch.no_grad():
                self(path)
                self.hop_count.fill_(self._measure_hop_count(path))
        except (RuntimeError, TypeError, AssertionError) as error:
            raise InputError(
                f"The backbone {type(self.backbone).__name__} fails on a graph with x of shape "
                f"[nodes, {path.graph.x.size(1)}] ({error}): its in_channels must be that or -1."
            ) from error
        self.accepts_sparse = self._check_sparse_input(path)

    def forward(self, nodes: Nodes) -> Tensor:
        """Apply the model to the whole graph of ``n`` nodes, and return their ``[n, d]`` rows."""
        device = self.hop_count.device
        graph = copy.copy(nodes.graph).to(device)
        arguments = self._select_edge_arguments(graph)
        if self.takes_data:
            output = self.backbone(graph.update(arguments))
        else:
            output = self.backbone(graph.x, graph.edge_index, **arguments)
        if not isinstance(output, Tensor) or output.dim() < 2 or len(output) != graph.num_nodes:
            raise InputError("A GNN backbone must return one tensor, with a row for each node.")
        return output.flatten(1).index_select(0, nodes.ids.to(device))

    @torch.no_grad()
    def encode(self, nodes: Nodes, device: torch.device) -> Tensor:
        encoder, nodes = copy.deepcopy(self).to(device).eval(), add_default_features(nodes)
        hop_count, graph = int(self.hop_count), nodes.graph
        is_small = graph.num_nodes + graph.edge_index.size(1) <= MAX_WHOLE_GRAPH_SIZE
        if is_small or hop_count == WHOLE_GRAPH:
            return encoder(nodes).float().cpu()
        chunks = (Nodes(graph, ids) for ids in nodes.ids.split(SEED_CHUNK_SIZE))
        blocks = (encoder(sample_neighborhood(chunk, hop_count)).float().cpu() for chunk in chunks)
        return concatenate_blocks(blocks, len(nodes))

    def _select_edge_arguments(self, graph: Data) -> dict[str, Tensor]:
        arguments = {name: graph[name] for name in self.edge_arguments if name in graph}
        senders, channels = graph.edge_index[0], self.empty_edge_attr.size(1)
        if "edge_weight" in self.required_arguments:
            arguments.setdefault("edge_weight", torch.ones_like(senders, dtype=torch.float32))
        if "edge_type" in self.edge_arguments:
            arguments.setdefault("edge_type", torch.zeros_like(senders))
        edge_attr = arguments.pop("edge_attr", self.empty_edge_attr)
        if channels:
            edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
            if edge_attr.shape[:2] != (len(senders), channels):
                raise InputError(
                    f"edge_attr must have the shape [{len(senders)}, {channels}], since the model "
                    "is fitted with that many channels."
                )
            arguments["edge_attr"] = edge_attr
        return arguments

    def _create_path(self, x: Tensor) -> Nodes:
        """Return a directed path whose random features have the width of ``x``."""
        ids = torch.arange(2 * MAX_HOP_COUNT + 1)
        path = Data(
            x=torch.rand(len(ids), *x.shape[1:]), edge_index=torch.stack([ids[:-1], ids[1:]])
        )
        path.edge_attr = self.empty_edge_attr.new_ones(
            len(ids) - 1, *self.empty_edge_attr.shape[1:]
        )
        return Nodes(path, ids)

    def _measure_hop_count(self, path: Nodes) -> int:
        """Put a NaN in the middle of ``path``, and return the distance that it spreads."""
        x = path.graph.x.clone()
        x[MAX_HOP_COUNT] = torch.nan
        distances = self(path.replace_features(x)).isnan().any(dim=1).nonzero() - MAX_HOP_COUNT
        if not len(distances) or distances.min() < 0:
            return WHOLE_GRAPH
        return int(distances.max())

    def _check_sparse_input(self, path: Nodes) -> bool:
        """Return whether the model gives the same output for a sparse ``x``, and trains on it."""
        encoder, sparse_path = copy.deepcopy(self), path.replace_features(path.graph.x.to_sparse())
        try:
            with warnings.catch_warnings(action="ignore"):
                is_equal = torch.allclose(encoder(sparse_path), encoder(path), atol=1e-4)
                encoder.train()(sparse_path).sum().backward()
        except Exception:  # an operation without a sparse kernel may raise any type
            return False
        return is_equal


def add_default_features(nodes: Nodes) -> Nodes:
    """Return ``nodes``, with the degree profile as ``x`` if their graph has no features."""
    return nodes if nodes.has_x else nodes.replace_features(compute_degree_profile(nodes.graph))


def _get_required_arguments(module: nn.Module) -> list[str]:
    return [name for name, required in get_forward_arguments(module).items() if required]


def _takes_data(module: nn.Module) -> bool:
    return _get_required_arguments(module) in (["data"], ["graph"], ["batch"])
