"""Calling a user's ``graph`` function with the row indices and attributes of the user's inputs."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gda.data.graphs import select_edge_attributes
from gda.estimator.inputs import SortedSamples, take_rows
from gda.graph import GraphBuilder
from gda.graph.pyg_transforms import apply_builder
from gda.methods.method import SOURCE, TARGET, build_graph


class UserGraphBuilder:
    """A ``graph`` function that a method can call with samples in canonical order.

    Args:
        build: The user's function. It receives ``sample_id`` as row indices of the user's inputs,
            and each node attribute that the graphs of the nodes' domains all have.
        source: The source, except in an update.
        target: The target, if there is one.
    """

    def __init__(
        self, build: GraphBuilder, source: SortedSamples | None, target: SortedSamples | None
    ) -> None:
        self.build = build
        self.row_ids: dict[int, Tensor] = {}
        self.attributes: dict[int, dict[str, Any]] = {}
        for domain, samples in ((SOURCE, source), (TARGET, target)):
            if samples is None:
                continue
            self.row_ids[domain], self.attributes[domain] = torch.from_numpy(samples.row_ids), {}
            if nodes := samples.nodes:
                for name, values in nodes.attributes.items():
                    self.attributes[domain][name] = take_rows(values, nodes.ids.numpy())

    def __call__(self, nodes: Data) -> Data:
        domains, sorted_ids, device = nodes.domain.cpu(), nodes.sample_id.cpu(), nodes.x.device
        # A method lists the source's nodes before the target's.
        ids = {domain: sorted_ids[domains == domain] for domain in domains.unique().tolist()}
        nodes = copy.copy(nodes)
        nodes.sample_id = torch.cat([self.row_ids[key][ids[key]] for key in ids]).to(device)
        if list(ids) != [TARGET] or not sorted_ids.equal(torch.arange(len(self.row_ids[TARGET]))):
            return apply_builder(self.build, self._add_attributes(nodes, ids))
        # The whole target is passed in the user's order, so that a precomputed edge_index is valid.
        order = nodes.sample_id.argsort()
        reordered = Data(**{name: value[order] for name, value in nodes})
        reordered = self._add_attributes(reordered, {TARGET: order.cpu()})
        graph = build_graph(self.build, reordered)
        edge_attributes = select_edge_attributes(graph, slice(None))
        return nodes.update({"edge_index": order[graph.edge_index], **edge_attributes})

    def _add_attributes(self, nodes: Data, ids: dict[int, Tensor]) -> Data:
        names = set.intersection(*(set(self.attributes[domain]) for domain in ids))
        for name in sorted(names - set(nodes.keys())):
            parts = [take_rows(self.attributes[key][name], ids[key].numpy()) for key in ids]
            if all(isinstance(part, Tensor) for part in parts):
                nodes[name] = torch.cat([part.to(nodes.x.device) for part in parts])
            else:
                nodes[name] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return nodes
