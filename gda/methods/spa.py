"""SPA: graph spectral alignment with neighbour-aware propagation."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Unpack, get_args

from torch import Tensor
from torch_geometric.data import Data

from gda.data.batch import Batch
from gda.errors import InputError
from gda.graph import (
    GraphBuilder,
    Normalization,
    Weight,
    edge_weights,
    knn_graph,
    spectral_distance,
)
from gda.losses import AdversarialLoss, NeighborLoss, mixmatch_losses
from gda.losses.pseudo_labels import SharpenOver
from gda.methods.classifier import Classifier, HeadOptions
from gda.methods.method import (
    Losses,
    build_graph,
    build_source_nodes,
    build_target_nodes,
    compute_ramp,
)
from gda.nn import ImageEncoder, MemoryBank
from gda.parameters import Interval

Alignment = Literal["dann", "cdan", "mixmatch", "none"]

MIXMATCH_WEIGHT = 100


class SPA(Classifier):
    """`A Graph Spectral Alignment Perspective for Domain Adaptation
    <https://arxiv.org/abs/2310.17594>`_, for a target with all the source classes.

    ``L = L_cls + L_adv + spectral_weight·L_gsa + neighbor_weight·p·L_nap`` at progress ``p``
    (Eq. 5). ``L_gsa = ‖Λs - Λt‖₂`` compares the Laplacian spectra of one graph per domain, and
    ``L_nap`` is :class:`~gda.losses.NeighborLoss`. A weight of 0 removes its term.

    Args:
        in_features: The dimension of the backbone's features.
        num_classes: The number of source classes.
        num_targets: The number of target samples, which is the size of the memory bank.
        alignment: The form of ``L_adv``: ``"dann"``, ``"cdan"``, ``"none"`` or ``"mixmatch"``,
            which requires fine-tuning on images.
        entropy_weighting: Give confident samples a higher weight in ``L_adv``.
        spectral_weight: The weight of ``L_gsa``.
        graph: A function that builds a domain's graph from its nodes, instead of the kNN graph.
            If it sets no ``edge_weight``, the edges are weighted by ``similarity``.
        k: The number of neighbours in the kNN graph.
        similarity: The edge weights: see :func:`~gda.graph.edge_weights`.
        laplacian: The normalization of the Laplacian: see :func:`~gda.graph.laplacian`.
        singular: Compare singular values instead of eigenvalues.
        neighbor_weight: The final weight of ``L_nap``.
        votes: The number of memory-bank neighbours that vote.
        beta: The weight of a new value in a memory-bank entry.
        sharpen_over: The axis of :func:`~gda.losses.sharpen`. ``"batch"`` requires a target in
            which all classes are about equally frequent.
        reference: Follow the authors' released code in what has no option of its own: the
            ``reference`` form of :class:`~gda.losses.AdversarialLoss`, confidences that are not
            normalized, ``separates_passes``, and ``L_cls`` as the sum of two means if there are
            labelled target samples.
        **head: The options of :class:`Classifier`.
    """

    may_collapse = True
    parameter_constraints: ClassVar = {
        "spectral_weight": Interval(0),
        "neighbor_weight": Interval(0),
        "k": Interval(1),
        "votes": Interval(1),
        "beta": Interval(0, 1),
    }

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        num_targets: int = 0,
        *,
        alignment: Alignment = "dann",
        entropy_weighting: bool = False,
        spectral_weight: float = 1.0,
        graph: GraphBuilder | None = None,
        k: int = 5,
        similarity: Weight = "gaussian",
        laplacian: Normalization = "sym",
        singular: bool = False,
        neighbor_weight: float = 0.2,
        votes: int = 5,
        beta: float = 0.7,
        sharpen_over: SharpenOver = "classes",
        reference: bool = False,
        **head: Unpack[HeadOptions],
    ) -> None:
        super().__init__(in_features, num_classes, **head)
        if alignment not in get_args(Alignment):
            raise InputError(f"alignment must be one of {get_args(Alignment)}, not {alignment!r}.")
        self.spectral_weight, self.neighbor_weight = spectral_weight, neighbor_weight
        self.graph: GraphBuilder = partial(knn_graph, k=k, weight=similarity, padded=True)
        if graph is not None:
            self.graph = partial(_build_weighted_graph, graph, similarity)
        self.distance = partial(spectral_distance, normalization=laplacian, singular=singular)
        self.mixes_images = alignment == "mixmatch"
        self.reference = self.separates_passes = reference
        self.adversarial = self.neighbors = None
        if alignment in ("dann", "cdan"):
            condition_classes = num_classes if alignment == "cdan" else 0
            self.adversarial = AdversarialLoss(
                self.width, condition_classes, entropy_weighting, reference
            )
        if neighbor_weight:
            bank = MemoryBank(num_targets, self.width, num_classes, beta)
            self.neighbors = NeighborLoss(
                bank, votes, sharpen_over=sharpen_over, normalize=not reference
            )

    @classmethod
    def count_dense_nodes(
        cls, options: Mapping[str, Any], batch_size: int, num_targets: int
    ) -> int:
        return batch_size if options.get("spectral_weight") else 0

    def forward(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.heads(batch)
        losses = {"classification": self.classification(logits)}
        if self.adversarial:
            losses["adversarial"] = self.adversarial(features, logits, compute_ramp(progress))
        if self.spectral_weight:
            source = self.graph(build_source_nodes(features, logits))
            target = self.graph(build_target_nodes(features, logits))
            losses["spectral"] = self.spectral_weight * self.distance(source, target)
        if self.neighbors:
            losses["neighbors"] = self.neighbor_weight * progress * self.neighbors(features, logits)
        return losses

    def classification(self, logits: Batch, class_weights: Tensor | None = None) -> Tensor:
        compute_loss = partial(super().classification, class_weights=class_weights)
        if not self.reference or logits.shots is None or logits.shot_labels is None:
            return compute_loss(logits)
        labeled_target = Batch(logits.shots, logits.shot_labels, logits.target)
        return compute_loss(replace(logits, shots=None)) + compute_loss(labeled_target)

    def image_losses(self, images: Batch, encoder: ImageEncoder, progress: float) -> Losses:
        def classify(views: Tensor) -> Tensor:
            return self.classifier(self.bottleneck(encoder.backbone(views).flatten(1))).float()

        labeled, unlabeled = mixmatch_losses(images, encoder.prepare, classify)
        return {"mixed_labeled": labeled, "mixed_target": MIXMATCH_WEIGHT * progress * unlabeled}

    def update(self, batch: Batch) -> None:
        if self.neighbors:
            self.neighbors.update(*self.heads(replace(batch, source=batch.source[:0], shots=None)))


def _build_weighted_graph(build: GraphBuilder, similarity: Weight, nodes: Data) -> Data:
    graph = build_graph(build, nodes)
    if graph.edge_weight is None:  # L_gsa is differentiable only through the weights
        graph.edge_weight = edge_weights(nodes.x, graph.edge_index, similarity)
    return graph
