"""GPDA: partial domain adaptation with a graph convolutional network."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal, Unpack, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from gda.data.batch import Batch
from gda.errors import InputError
from gda.graph import GraphBuilder, label_graph, propagate
from gda.losses import AdversarialLoss, CentroidSeparationLoss, NeighborLoss
from gda.methods.classifier import ClassWeighted, HeadOptions
from gda.methods.method import (
    Losses,
    build_graph,
    build_joint_nodes,
    compute_ramp,
    is_dense_builder,
)
from gda.nn import Conv, GraphEncoder, MemoryBank
from gda.nn.memory import MovingCalibration
from gda.parameters import Interval

WeightsFrom = Literal["source", "target", "none"]

OUTPUT_NORM = 8.0
PSEUDO_LABEL_TEMPERATURE, PROPORTION_TEMPERATURE = 0.5, 0.3
# A class has weight 1 from this fraction of the typical class proportion upwards.
SATURATION_RATIO = 0.7


class GPDA(ClassWeighted):
    """`Partial Domain Adaptation Using Graph Convolutional Networks
    <https://arxiv.org/abs/2005.07858>`_, for a target with a subset of the source classes.

    ``L = L_S + L_T(γ) + L_D(γ) + separation_weight·ramp·L_CS(γ) + graph_weight·c·p·L_G(γ)`` at
    progress ``p``. The first four terms are Eq. 5: ``L_S`` and ``L_T`` are the cross entropies of
    the classifiers ``F_s`` and ``F_t``, and the domain loss ``L_D`` and the centroid separation
    ``L_CS`` apply to the output of the graph network ``G``. ``L_G`` is not in the paper; see
    :meth:`classify_nodes`. :func:`estimate_class_weights` gives ``γ``. Only ``F_t``, the
    ``classifier`` attribute, is used for prediction, which therefore needs no graph.

    An undertrained classifier assigns the target to a few classes, and ``γ`` and ``L_G`` would
    reinforce that. So ``c`` in (0, 1], which rises as the confidence of ``F_s`` approaches its
    source accuracy, is the exponent of ``γ``, and scales ``L_G`` and the gradient reversal.

    Args:
        in_features: The dimension of the backbone's features.
        num_classes: The number of source classes.
        num_targets: The number of target samples; required only with ``neighbor_weight``.
        graph: A function that builds one graph from the nodes of both domains.
        conv: The layer of ``G``; see :class:`~gda.nn.GraphEncoder`.
        channels: The width of ``G``.
        layers: The depth of ``G``; 0 makes it the identity.
        graph_weight: The final weight of ``L_G``; 0 removes it.
        separation_weight: The weight of ``L_CS``; 0 removes it.
        neighbor_weight: The final weight of SPA's ``L_nap``, which is not part of the paper.
        weights_from: Estimate ``γ`` with ``F_s`` (``"source"``), as in the paper, or with ``F_t``
            (``"target"``), whose own errors then feed back into ``γ``. ``"none"`` keeps it at 1.
        refresh_every: The number of steps between estimates of ``γ``.
        calibration_gate: If false, ``c`` stays 1, as in the paper.
        **head: The options of :class:`Classifier`.
    """

    parameter_constraints: ClassVar = {
        "channels": Interval(1),
        "layers": Interval(0),
        "graph_weight": Interval(0),
        "separation_weight": Interval(0),
        "neighbor_weight": Interval(0),
    }

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        num_targets: int = 0,
        *,
        graph: GraphBuilder = label_graph,
        conv: Conv = GCNConv,
        channels: int = 1024,
        layers: int = 2,
        graph_weight: float = 1.0,
        separation_weight: float = 1.0,
        neighbor_weight: float = 0.0,
        weights_from: WeightsFrom = "source",
        refresh_every: int = 100,
        calibration_gate: bool = True,
        **head: Unpack[HeadOptions],
    ) -> None:
        super().__init__(in_features, num_classes, refresh_every=refresh_every, **head)
        if weights_from not in (choices := get_args(WeightsFrom)):
            raise InputError(f"weights_from must be one of {choices}, not {weights_from!r}.")
        self.graph, self.graph_weight, self.weights_from = graph, graph_weight, weights_from
        self.separation_weight, self.neighbor_weight = separation_weight, neighbor_weight
        self.source_classifier = nn.Linear(self.width, num_classes)
        self.calibration = MovingCalibration(self.smoothing)
        self.calibration_gate = calibration_gate
        self.graph_encoder = GraphEncoder(self.width, channels, layers, conv)
        self.adversarial = AdversarialLoss(self.graph_encoder.out_channels)
        self.separation = self.neighbors = None
        if separation_weight:
            self.separation = CentroidSeparationLoss(num_classes, self.graph_encoder.out_channels)
        if neighbor_weight:
            self.neighbors = NeighborLoss(MemoryBank(num_targets, self.width, num_classes))

    @classmethod
    def count_dense_nodes(
        cls, options: Mapping[str, Any], batch_size: int, num_targets: int
    ) -> int:
        return 2 * batch_size if is_dense_builder(options.get("graph")) else 0

    def forward(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.heads(batch)
        pseudo_logits = self.compute_pseudo_logits(logits)
        graph = build_graph(self.graph, build_joint_nodes(features, pseudo_logits))
        convolved = self._encode_graph(graph, features)
        ramp, weights = compute_ramp(progress), self.class_weights[batch.labels]
        calibration = self._compute_gate()
        losses = {
            "source": self.classification(features.map(self.source_classifier)),
            "target": self.classification(logits, self.class_weights),
            "adversarial": self.adversarial(convolved, logits, calibration * ramp, weights),
        }
        if self.graph_weight:
            node_loss = self.classify_nodes(graph, logits, pseudo_logits)
            losses["graph"] = self.graph_weight * calibration * progress * node_loss
        if self.separation:
            separation = self.separation(convolved, pseudo_logits, self.class_weights)
            losses["separation"] = self.separation_weight * ramp * separation
        if self.neighbors:
            losses["neighbors"] = self.neighbor_weight * progress * self.neighbors(features, logits)
        return losses

    def compute_pseudo_logits(self, logits: Batch) -> Batch:
        """Compute the logits of the target's pseudo-labels, ``(z + log(γ + 1/C)) / 0.5``.

        A weight in a loss barely moves the decision boundary of separable classes, so ``γ`` also
        acts as a prior. ``1/C`` bounds the correction, so that a confident prediction of a rare
        class is kept.

        Args:
            logits: A batch whose target holds the ``[t, C]`` logits ``z`` of ``F_t``.

        Returns:
            That batch with the corrected, detached target logits.
        """
        log_prior = (self.class_weights + 1 / self.num_classes).log()
        target = (logits.target.detach() + log_prior) / PSEUDO_LABEL_TEMPERATURE
        return replace(logits, target=target)

    def convolve(self, features: Batch, logits: Batch) -> Batch:
        """Apply the graph network ``G`` to one graph over both domains.

        Args:
            features: ``[n, width]`` bottleneck features of each domain.
            logits: ``[n, num_classes]`` logits, whose softmax gives the target's pseudo-labels.

        Returns:
            A batch of ``[n, graph_encoder.out_channels]`` node embeddings of constant norm.
        """
        return self._encode_graph(
            build_graph(self.graph, build_joint_nodes(features, logits)), features
        )

    def classify_nodes(self, graph: Data, logits: Batch, pseudo_logits: Batch) -> Tensor:
        """Compute ``L_G``, the cross entropy of ``F_t``'s logits after one hop, ``D⁻¹A Z``.

        It is the sum of the source's mean, weighted by ``γ``, and the target's mean against its
        pseudo-labels. In the paper the graph reaches ``F_t`` only through the features, which a
        frozen backbone does not change.

        Args:
            graph: One graph over the source samples, then the target samples.
            logits: Their ``[n, num_classes]`` logits ``Z``.
            pseudo_logits: The result of :meth:`compute_pseudo_logits`.

        Returns:
            A scalar.
        """
        averaged = propagate(graph, torch.cat([logits.source, logits.target]), alpha=1, steps=1)
        logits = _split_nodes(averaged, logits)
        target_loss = F.cross_entropy(logits.target, pseudo_logits.target.softmax(dim=1))
        return self.classification(logits, self.class_weights) + target_loss

    def update(self, batch: Batch) -> None:
        features, logits = self.heads(batch)
        if self.calibration_gate:
            self.calibration.update(self.source_classifier(features.source), batch.labels)
        if self.separation:
            pseudo_logits = self.compute_pseudo_logits(logits)
            self.separation.update(self.convolve(features, pseudo_logits), pseudo_logits)
        if self.neighbors:
            self.neighbors.update(features, logits)

    def refresh(self, domains: Batch) -> None:
        if self.weights_from == "none":
            return
        classifier = self.source_classifier if self.weights_from == "source" else self.classifier
        weights = estimate_class_weights(classifier(self.embed(domains.target)))
        self.class_weights = weights ** self._compute_gate()
        if domains.shot_labels is not None:
            self.class_weights[domains.shot_labels] = 1

    def _compute_gate(self) -> Tensor | float:
        return self.calibration() if self.calibration_gate else 1.0

    def _encode_graph(self, graph: Data, features: Batch) -> Batch:
        # Without a fixed norm, the adversarial gradient increases the output until it overflows.
        return _split_nodes(F.normalize(self.graph_encoder(graph)) * OUTPUT_NORM, features)


def estimate_class_weights(logits: Tensor) -> Tensor:
    """Estimate ``γ = min(1, m / (0.7·Σm²))²`` from the target's mean probabilities ``m`` (Eq. 3).

    ``Σm²`` is the proportion of the class of a typical sample. Saturation gives all classes of
    about that size one weight, and the square suppresses those that only collect errors.

    Args:
        logits: ``[t, num_classes]`` logits of the whole target, which are sharpened here.

    Returns:
        ``[num_classes]`` weights in [0, 1].
    """
    proportions = (logits / PROPORTION_TEMPERATURE).softmax(dim=1).mean(dim=0)
    return (proportions / (SATURATION_RATIO * proportions.square().sum())).clamp_max(1).square()


def _split_nodes(values: Tensor, batch: Batch) -> Batch:
    source, target = values.split([len(batch.source), len(batch.target)])
    return replace(batch, source=source, target=target, shots=None, shot_labels=None)
