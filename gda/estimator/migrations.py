"""Opening what version 0.1 saved: format 1 of models.

Its ``auto`` was another model, whose state cannot be converted. It still predicts as it did.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gda.data import Batch
from gda.errors import InputError
from gda.methods import GuidedTraining, Method, Propagation

REMOVED_OPTIONS = ("merging", "hedging")
MARKER_KEY = "space.axes"
UPDATE_MESSAGE = (
    "This model was saved by gda 0.1, without the class statistics that an update needs: fit it "
    "again with the source, and update that model."
)


def migrate_config(config: dict[str, Any]) -> None:
    """Remove the options of a format 1 ``config.json`` that affected only the fit of ``auto``."""
    parameters = config["parameters"]
    if config["format_version"] == 1 and parameters["method"] == "auto" and parameters["options"]:
        options = parameters["options"].items()
        parameters["options"] = {name: x for name, x in options if name not in REMOVED_OPTIONS}


def migrate_method(method: Method, tensors: Mapping[str, Tensor]) -> Method:
    """Return ``method``, with the format 1 ``auto`` that the network's ``tensors`` may hold."""
    if isinstance(method, Propagation) and f"method.{MARKER_KEY}" in tensors:
        return Format1Propagation(method, tensors, "method.")
    if isinstance(method, GuidedTraining) and f"method.propagation.{MARKER_KEY}" in tensors:
        replacement = Format1Propagation(method.propagation, tensors, "method.propagation.")
        method.add_module("propagation", replacement)
    return method


class Format1Propagation(Method):
    """The prediction of ``auto`` in format 1. Its numbers are part of that format.

    Args:
        method: The unfitted method that it replaces, which has its sizes and options.
        tensors: The network's state.
        prefix: The prefix of this method's keys in it.
    """

    def __init__(self, method: Propagation, tensors: Mapping[str, Tensor], prefix: str) -> None:
        super().__init__(method.in_features, method.num_classes)
        for name in ("space", "probe", "plain", "means", "neighborhood"):
            self.add_module(name, torch.nn.Module())
        for key, tensor in tensors.items():
            if key.startswith(prefix):
                module, _, name = key.removeprefix(prefix).rpartition(".")
                self.get_submodule(module).register_buffer(name, tensor.clone())
        self.anchoring = method.settings.anchoring

    def adapt(self, domains: Batch) -> None:
        raise InputError(UPDATE_MESSAGE)

    def add_classes(self, old_positions: Tensor, num_classes: int) -> None:
        raise InputError(UPDATE_MESSAGE)

    def embed(self, features: Tensor) -> Tensor:
        state: Any = self
        points = (self._project(features) - state.means.center) @ state.means.span
        return F.normalize(F.pad(points, (0, 1), value=5.0))

    def predict(self, features: Tensor) -> Tensor:
        state: Any = self
        points, class_count = self._project(features), len(state.columns)
        logits = self.embed(features) @ state.means.directions.T
        logits = 8 * max(class_count / 32, 1) ** (1 / 3) * logits
        if self.anchoring:
            logits = logits + 70 / class_count * F.linear(
                points, state.probe.weight, state.probe.bias
            )
        logits = (self._add_votes(points, logits.softmax(dim=1)) + 1e-6).log() + state.bias
        plain = (12 * F.linear(points, state.plain.weight, state.plain.bias)).softmax(dim=1)
        return (logits / state.temperature).softmax(dim=1).lerp(plain, state.hedge) @ state.columns

    def _project(self, features: Tensor) -> Tensor:
        space: Any = self.space
        features = features.float()
        features = torch.where(space.directional > 0, F.normalize(features), features)
        return (features - space.center) @ space.axes / space.scales

    def _add_votes(self, points: Tensor, probabilities: Tensor) -> Tensor:
        """Mix in the probabilities of each point's mutual neighbours among the stored samples."""
        graph: Any = self.neighborhood
        if not len(graph.votes):
            return probabilities
        points = points - graph.center
        scaled = points / (2 * points.size(1)) ** 0.5
        points = torch.where(graph.directional > 0, F.normalize(points), scaled)
        scores = F.linear(points, graph.anchors, 1 - graph.anchors.square().sum(dim=1) / 2)
        scores, neighbors = scores.topk(min(17, len(graph.anchors)))
        similarities = scores - points.square().sum(dim=1, keepdim=True) / 2
        mutual = (1 + 100 * (similarities - graph.reach[neighbors])).clamp(0, 1)
        weights = mutual * (similarities.clamp_min(0) / 0.74) ** 7
        weights = 0.92 * weights / weights.sum(dim=1, keepdim=True).clamp_min(1)
        votes = (weights[..., None] * graph.votes[neighbors]).sum(dim=1)
        return F.normalize((1 - 0.92) * probabilities + votes, p=1)
