"""The default method for a trainable backbone: training on propagated pseudo-labels."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Unpack

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gda.data.batch import Batch
from gda.graph import GraphBuilder
from gda.losses import AdversarialLoss, pseudo_label_loss
from gda.methods.classifier import ClassWeighted, HeadOptions
from gda.methods.method import Losses, compute_ramp
from gda.methods.propagation import Propagation
from gda.parameters import Interval


class GuidedTraining(ClassWeighted):
    """Fine-tune with class weights and pseudo-labels that :class:`Propagation` computes.

    ``L = L_cls + adversarial_weight·L_adv(γ) + pseudo_label_weight·ramp·L_pl``. ``L_adv(γ)`` is
    the class-weighted domain loss of `GPDA <https://arxiv.org/abs/2005.07858>`_, and ``L_pl``
    is the pseudo-label loss of `SPA <https://arxiv.org/abs/2310.17594>`_. Predictions come from
    the last propagation.

    Args:
        in_features: The dimension of the backbone's features.
        num_classes: The number of source classes.
        num_targets: The number of target samples.
        graph: See :class:`Propagation`.
        present: See :class:`Propagation`.
        balanced: See :class:`Propagation`.
        reject: See :class:`Propagation`.
        adversarial_weight: The weight of ``L_adv``; 0 removes it.
        pseudo_label_weight: The final weight of ``L_pl``; 0 removes it.
        refresh_every: The number of steps between propagations.
        **head: The options of :class:`Classifier`.
    """

    refresh_reads_source: ClassVar[bool] = True
    parameter_constraints: ClassVar = {
        "adversarial_weight": Interval(0),
        "pseudo_label_weight": Interval(0),
    }
    votes: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        num_targets: int = 0,
        *,
        graph: GraphBuilder | None = None,
        present: Sequence[int] | None = None,
        balanced: bool = False,
        reject: bool = False,
        adversarial_weight: float = 1.0,
        pseudo_label_weight: float = 1.0,
        refresh_every: int = 500,
        **head: Unpack[HeadOptions],
    ) -> None:
        super().__init__(in_features, num_classes, refresh_every=refresh_every, **head)
        self.adversarial_weight, self.pseudo_label_weight = adversarial_weight, pseudo_label_weight
        self.adversarial = AdversarialLoss(self.width) if adversarial_weight else None
        self.propagation = Propagation(
            in_features, num_classes, graph=graph, present=present, balanced=balanced, reject=reject
        )
        self.reject = reject
        self.register_load_state_dict_pre_hook(_replace_outdated_propagation)
        self.register_buffer("votes", torch.zeros(num_targets, num_classes))

    @classmethod
    def count_dense_nodes(
        cls, options: Mapping[str, Any], batch_size: int, num_targets: int
    ) -> int:
        return Propagation.count_dense_nodes(options, batch_size, num_targets)

    def forward(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.heads(batch)
        losses = {"classification": self.classification(logits)}
        if self.adversarial:
            # The target's classes are unknown before the first propagation, so nothing is reversed.
            reversal = compute_ramp(progress) * self.votes[0].any()
            weights = self.class_weights[batch.labels] / self.class_weights.mean()
            adversarial = self.adversarial(features, logits, reversal, weights)
            losses["adversarial"] = self.adversarial_weight * adversarial
        if self.pseudo_label_weight:
            guided = pseudo_label_loss(logits.target, self.votes[batch.require_target_ids()])
            losses["pseudo_labels"] = self.pseudo_label_weight * compute_ramp(progress) * guided
        return losses

    def refresh(self, domains: Batch) -> None:
        self.propagation.refresh(domains)
        self.votes = self.propagation.transduce(domains.target)
        self.update_class_weights(self.votes, domains.shot_labels)

    def adapt(self, domains: Batch) -> None:
        self.propagation.adapt(domains)
        self.votes = self.votes[:0]  # only training reads them

    def add_classes(self, old_positions: Tensor, num_classes: int) -> None:
        self.propagation.add_classes(old_positions, num_classes)
        # Only training reads the head, but its shape must match for the state to load.
        self.num_classes = self.classifier.out_features = num_classes
        for name, old in list(self.classifier.named_parameters()):
            new = old.new_zeros(num_classes, *old.shape[1:]).index_copy(0, old_positions, old)
            self.classifier.register_parameter(name, nn.Parameter(new))

    @property
    def movement(self) -> Tensor:
        """See :class:`Propagation`."""
        return self.propagation.movement

    def predict_unknown(self, features: Tensor) -> Tensor:
        return self.propagation.predict_unknown(features)

    def embed(self, features: Tensor) -> Tensor:
        return self.propagation.embed(features)

    def predict(self, features: Tensor) -> Tensor:
        return self.propagation.predict(features)

    def transduce(self, features: Tensor) -> Tensor:
        return self.propagation.transduce(features)

    def build_target_graph(self, nodes: Data) -> Data:
        return self.propagation.build_target_graph(nodes)


def _replace_outdated_propagation(
    method: GuidedTraining, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Open a checkpoint of version 0.1. The next refresh fits the propagation anew."""
    prefix += "propagation."
    current = method.propagation.state_dict(prefix=prefix)
    saved_keys = {key for key in state if key.startswith(prefix)}
    if f"{prefix}space.axes" in saved_keys - current.keys():
        for key in saved_keys:
            del state[key]
        state.update(current)
