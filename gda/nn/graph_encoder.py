"""A stack of PyG message-passing layers over a weighted graph."""

import inspect
from collections.abc import Callable

import torch
import torch_geometric.nn.conv
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, GINEConv, MessagePassing, NNConv, Sequential
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.utils import scatter

from gda.errors import InputError
from gda.graph.adjacency import MIN_WEIGHT, build_adjacency, get_weighted_edges, multiply_adjacency

Conv = Callable[[int, int], nn.Module] | str
"""``(in_channels, out_channels)`` to a PyG layer, or the name of one, such as ``"GATv2Conv"``."""


class GraphEncoder(nn.Module):
    """The graph network ``G`` of `GPDA <https://arxiv.org/abs/2005.07858>`_, with any PyG layer.

    With ``GCNConv`` each layer computes ``D^-½ Ã D^-½ X W``, and ReLU is applied between layers.

    A layer receives each of ``edge_weight``, ``edge_attr`` and ``edge_type`` that it accepts.
    Without ``edge_attr`` the weights serve as one, and without ``edge_type`` all edges have type 0.
    A complete label graph carries no information for a layer that receives no weights, so if the
    nodes have labels ``y``, such a layer receives only the edges between equal labels.

    Args:
        in_channels: The dimension of the node features.
        channels: The ``out_channels`` argument of each layer.
        layers: The number of layers; 0 gives the identity.
        conv: A layer class, its name in PyG, or a function of ``(in_channels, out_channels)``.

    Attributes:
        out_channels: The output dimension, which exceeds ``channels`` for concatenated heads.
    """

    def __init__(
        self, in_channels: int, channels: int, layers: int = 2, conv: Conv = GCNConv
    ) -> None:
        super().__init__()
        factory = _get_layer_class(conv) if isinstance(conv, str) else conv
        self.shares_adjacency = factory is GCNConv
        self.convs = nn.ModuleList()
        self.out_channels = in_channels
        for _ in range(layers):
            self.convs.append(_create_layer(factory, self.out_channels, channels))
            # A forward pass over one edge measures the output and initializes lazy layers.
            probe = Data(x=torch.zeros(2, in_channels), edge_index=torch.tensor([[0], [1]]))
            probe.edge_attr = torch.zeros(1, _count_edge_channels(self.convs[0]) or 1)
            with torch.no_grad():
                self.out_channels = self.eval()(probe).size(1)
        self.train()

    def forward(self, graph: Data) -> Tensor:
        """Compute node embeddings.

        Args:
            graph: A graph with ``x`` ``[n, in_channels]``, ``edge_index`` and, optionally,
                ``edge_weight``, ``edge_attr``, ``edge_type`` and ``y``.

        Returns:
            ``[n, out_channels]`` embeddings.
        """
        x = graph.x
        edge_index, weight = get_weighted_edges(graph)
        adjacency = None
        if self.shares_adjacency and self.convs:
            # Normalize once for all layers. A matrix product avoids materializing the messages.
            adjacency = _build_gcn_adjacency(edge_index, weight, len(x))
        for depth, conv in enumerate(self.convs):
            x = x.relu() if depth else x
            if adjacency is None:
                x = _apply_layer(conv, x, graph, weight)
            else:
                with torch.autocast(x.device.type, enabled=False):  # no half-precision kernel
                    x = conv(x.to(adjacency.dtype), adjacency)
        return x


def accepts_edge_attribute(module: nn.Module, name: str) -> bool:
    """Return whether a PyG layer or model uses the argument ``name``, such as ``"edge_attr"``."""
    if isinstance(module, BasicGNN):  # its forward() has both arguments, whatever its layers take
        supported = getattr(module, f"supports_{name}", False)
        return supported and accepts_edge_attribute(module.convs[0], name)
    if name == "edge_attr" and getattr(module, "edge_dim", 1) is None:
        return False
    return name in get_forward_arguments(module)


def get_forward_arguments(module: nn.Module) -> dict[str, bool]:
    """Return whether each named argument of ``module.forward`` is required."""
    if isinstance(module, Sequential):
        return dict.fromkeys(module.signature.param_dict, True)
    parameters = inspect.signature(module.forward).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {p.name: p.default is p.empty for p in named}


class _MatrixGCNConv(GCNConv):
    """A ``GCNConv`` whose second argument is a normalized adjacency matrix, dense or sparse."""

    def propagate(self, adjacency: Tensor, x: Tensor, **_: object) -> Tensor:
        return multiply_adjacency(adjacency, x)


def _build_gcn_adjacency(edge_index: Tensor, weight: Tensor, num_nodes: int) -> Tensor:
    """Compute PyG's ``gcn_norm`` with shapes that do not depend on the number of self-loops."""
    senders, receivers = edge_index = edge_index.long()
    loop_counts = scatter((senders == receivers).to(weight.dtype), receivers, dim_size=num_nodes)
    loops = torch.arange(num_nodes, device=weight.device).expand(2, -1)
    senders, receivers = edge_index = torch.cat([edge_index, loops], dim=1)
    weight = torch.cat([weight, loop_counts == 0])
    adjacency = build_adjacency(edge_index, weight, num_nodes)
    is_dense = adjacency.layout == torch.strided
    degree = adjacency.sum(dim=1) if is_dense else scatter(weight, receivers, dim_size=num_nodes)
    scale = degree.clamp_min(MIN_WEIGHT).rsqrt() * (degree > 0)
    if is_dense:
        return scale[:, None] * adjacency * scale
    return build_adjacency(edge_index, scale[senders] * weight * scale[receivers], num_nodes)


def _get_layer_class(name: str) -> Callable[[int, int], nn.Module]:
    layer = getattr(torch_geometric.nn.conv, name, None)
    if not (isinstance(layer, type) and issubclass(layer, MessagePassing)):
        raise InputError(f"{name!r} is not a PyG layer: try GCNConv, GATv2Conv or SAGEConv.")
    return layer


def _create_layer(
    layer: Callable[..., nn.Module], in_channels: int, out_channels: int
) -> nn.Module:
    if isinstance(layer, nn.Module):
        raise InputError(f"conv must be a class, such as {type(layer).__name__}, not an instance.")
    if layer is GCNConv:
        return _MatrixGCNConv(in_channels, out_channels, normalize=False)
    options = {"edge_dim": 1} if "edge_dim" in inspect.signature(layer).parameters else {}
    try:
        return layer(in_channels, out_channels, **options)
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"{getattr(layer, '__name__', layer)} cannot be built from (in_channels, out_channels) "
            f"alone ({error}): wrap it in a function that supplies the rest."
        ) from error


def _count_edge_channels(conv: nn.Module) -> int | None:
    """Return the width of the ``edge_attr`` that a layer expects, if it declares one."""
    if isinstance(conv, NNConv):
        return next((x.in_features for x in conv.nn.modules() if isinstance(x, nn.Linear)), None)
    if isinstance(conv, GINEConv):
        return getattr(conv.lin, "in_channels", None)
    count = getattr(conv, "edge_dim", None)
    return count if count and count > 0 else None


def _apply_layer(conv: nn.Module, x: Tensor, graph: Data, weight: Tensor) -> Tensor:
    edge_attr = weight if graph.edge_attr is None else graph.edge_attr.to(weight.dtype)
    edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
    edge_index = graph.edge_index
    edge_type = graph.edge_type if "edge_type" in graph else torch.zeros_like(edge_index[0])
    available = {"edge_weight": weight, "edge_attr": edge_attr, "edge_type": edge_type}
    arguments = {name: x for name, x in available.items() if accepts_edge_attribute(conv, name)}
    if "edge_weight" in arguments and graph.edge_attr is None:
        arguments.pop("edge_attr", None)
    if "edge_attr" in arguments and _count_edge_channels(conv) not in (None, edge_attr.size(1)):
        raise InputError(
            f"{type(conv).__name__} expects edge_attr of width {_count_edge_channels(conv)}, not "
            f"{edge_attr.size(1)}: pass conv as a function that sets edge_dim={edge_attr.size(1)}."
        )
    if graph.y is not None and not arguments.keys() - {"edge_type"} and "edge_type" not in graph:
        is_kept = graph.y[edge_index[0]] == graph.y[edge_index[1]]
        edge_index = edge_index[:, is_kept]
        arguments = {name: values[is_kept] for name, values in arguments.items()}
    return conv(x, edge_index, **arguments)
