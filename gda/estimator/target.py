"""The target of the last fit or update: its labels, its graph and the samples to label next."""

import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from gda.data.graphs import select_edge_attributes
from gda.estimator.answers import Answers, hash_each_sample
from gda.estimator.inputs import SortedSamples, require_finite_rows
from gda.estimator.network import Network, use_default_torch_state
from gda.estimator.rejection import UNKNOWN_INDEX, decode_labels
from gda.estimator.selection import select_samples
from gda.methods.method import TARGET


@dataclass(frozen=True)
class FittedTarget:
    """The target of the last fit or update. It is not saved.

    Attributes:
        features: The encoder's ``[t, d]`` features, in canonical order.
        graph: The edges that the user gave, in that order, or ``None``.
        probabilities: ``[t, classes]`` predictions in that order.
        row_ids: ``[t]`` each row's index in ``X_target``.
        rejected: ``[t]`` mask of the samples that are labelled unknown.
        answered: ``[t]`` mask of the samples that the user has labelled, and of their duplicates.
    """

    features: Tensor
    graph: Data | None
    probabilities: Tensor
    row_ids: Tensor
    rejected: Tensor
    answered: Tensor

    def restore_order(self, values: Tensor) -> np.ndarray:
        """Return ``[t, ...]`` values in the row order of ``X_target``."""
        return values[self.row_ids.argsort()].numpy()

    def get_labels(self, classes: np.ndarray) -> np.ndarray:
        """Return the ``[t]`` predicted labels, in the row order of ``X_target``."""
        indices = self.probabilities.argmax(dim=1).masked_fill(self.rejected, UNKNOWN_INDEX)
        return decode_labels(self.restore_order(indices), classes)

    @use_default_torch_state()
    @torch.no_grad()
    def select_samples(self, network: Network, count: int) -> np.ndarray:
        """Return the indices in ``X_target`` of at most ``count`` rows to label, best first."""
        embeddings = network.map_chunks(network.embed, self.features)
        rows = select_samples(embeddings, self.probabilities, self.rejected, self.answered, count)
        return self.row_ids[rows].numpy()

    @use_default_torch_state()
    @torch.no_grad()
    def build_graph(self, network: Network) -> Data:
        """Return the target's own edges, or else the method's, with embeddings as ``x``."""
        x, graph = network.map_chunks(network.embed, self.features), self.graph
        if graph is None:
            ids = torch.arange(len(x))
            nodes = Data(x=x, probabilities=self.probabilities, sample_id=ids)
            nodes.domain = torch.full_like(ids, TARGET)
            graph = network.method.build_target_graph(nodes.to(network.standardizer.center.device))
        graph, order = copy.copy(graph).cpu(), self.row_ids.argsort()
        return Data(
            x=x[order],
            edge_index=self.row_ids[graph.edge_index],
            probabilities=self.probabilities[order],
            **select_edge_attributes(graph, slice(None)),
        )


def build_fitted_target(
    network: Network,
    target: SortedSamples | None,
    features: Tensor,
    probabilities: Tensor,
    answers: Answers,
    reject: bool,
) -> FittedTarget:
    """Reject the unknown samples of a target, and give each answered sample its answer.

    Args:
        network: The fitted network.
        target: The ``t`` samples, or ``None`` after a fit without a target.
        features: The encoder's ``[t, d]`` features.
        probabilities: The network's ``[t, classes]`` predictions.
        answers: The user's labels.
        reject: Whether to reject samples.

    Returns:
        The fitted target.
    """
    rejected = answered = torch.zeros(len(features), dtype=torch.bool)
    if target is None:
        return FittedTarget(features, None, probabilities, torch.arange(0), rejected, answered)
    require_finite_rows(probabilities, "The prediction for X_target", target.row_ids)
    rejected = network.find_unknown(features) if reject else rejected
    if len(answers.keys):
        keys = hash_each_sample(target.samples)
        answered = torch.from_numpy(np.isin(keys, answers.keys))
        rows, labels = map(torch.from_numpy, answers.find_rows(keys))
        # Equal rows of a table may be different objects, so one answer does not decide them.
        is_unique = torch.from_numpy(~pd.Index(keys).duplicated(keep=False))[rows]
        is_known = labels != UNKNOWN_INDEX
        rejected = rejected.index_put([rows[is_unique]], ~is_known[is_unique] & bool(reject))
        rows, labels = rows[is_unique & is_known], labels[is_unique & is_known]
        one_hot = F.one_hot(labels, probabilities.size(1)).to(probabilities.dtype)
        probabilities = probabilities.index_put([rows], one_hot)
    row_ids = torch.from_numpy(target.row_ids)
    return FittedTarget(features, target.graph, probabilities, row_ids, rejected, answered)
