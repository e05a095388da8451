"""The baselines of the SPA and GPDA papers.

``L_cls`` is :func:`~gda.losses.classification_loss`, ``L_adv`` is
:class:`~gda.losses.AdversarialLoss`, and ``p`` is the training progress in [0, 1].
"""

from typing import ClassVar, Unpack

import torch

from gda.data.batch import Batch
from gda.losses import (
    AdversarialLoss,
    batch_spectral_penalty,
    class_confusion_loss,
    entropy,
    pseudo_label_loss,
)
from gda.methods.classifier import Classifier, ClassWeighted, HeadOptions
from gda.methods.method import Losses, compute_ramp
from gda.parameters import Interval


class DANN(Classifier):
    """`Domain-Adversarial Training of Neural Networks <https://arxiv.org/abs/1505.07818>`_.

    ``L = L_cls + L_adv``. The reversed gradient of the domain loss ``L_adv`` is scaled by
    ``2 / (1 + exp(-10p)) - 1`` at progress ``p``.

    Args:
        in_features: The dimension of the backbone's features.
        num_classes: The number of source classes.
        entropy_weighting: Give confident samples a higher weight in ``L_adv``.
        **head: The options of :class:`Classifier`.
    """

    may_collapse = True
    conditional: ClassVar[bool] = False

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        entropy_weighting: bool = False,
        **head: Unpack[HeadOptions],
    ) -> None:
        super().__init__(in_features, num_classes, **head)
        condition_classes = num_classes if self.conditional else 0
        self.adversarial = AdversarialLoss(self.width, condition_classes, entropy_weighting)

    def forward(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.heads(batch)
        return {
            "classification": self.classification(logits),
            "adversarial": self.adversarial(features, logits, compute_ramp(progress)),
        }


class CDAN(DANN):
    """`Conditional Adversarial Domain Adaptation <https://arxiv.org/abs/1705.10667>`_.

    ``L = L_cls + L_adv(f ⊗ g)``: the discriminator receives the outer product of the features
    ``f`` and the detached class probabilities ``g``. It takes the arguments of :class:`DANN`.
    """

    conditional = True


class BSP(Classifier):
    """`Batch Spectral Penalization <https://proceedings.mlr.press/v97/chen19i.html>`_.

    ``L = L_cls + L_adv + penalty_weight · (σ₁(Fs)² + σ₁(Ft)²)``, where ``σ₁`` is the largest
    singular value of a domain's batch of features.

    Args:
        in_features: The dimension of the backbone's features.
        num_classes: The number of source classes.
        penalty_weight: The weight of the penalty.
        **head: The options of :class:`Classifier`.
    """

    may_collapse = True
    parameter_constraints: ClassVar = {"penalty_weight": Interval(0)}

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        penalty_weight: float = 1e-4,
        **head: Unpack[HeadOptions],
    ) -> None:
        super().__init__(in_features, num_classes, **head)
        self.penalty_weight = penalty_weight
        self.adversarial = AdversarialLoss(self.width)

    def forward(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.heads(batch)
        return {
            "classification": self.classification(logits),
            "adversarial": self.adversarial(features, logits, compute_ramp(progress)),
            "penalty": self.penalty_weight * batch_spectral_penalty(features),
        }


class PADA(ClassWeighted):
    """`Partial Adversarial Domain Adaptation <https://arxiv.org/abs/1808.04205>`_.

    ``L = L_cls(γ) + L_adv(γ)``: both terms weight a source sample of class ``y`` by ``γ[y]``, the
    mean target probability of that class divided by the largest such mean.

    Args:
        in_features: The dimension of the backbone's features.
        num_classes: The number of source classes.
        refresh_every: The number of steps between estimates of ``γ``.
        **head: The options of :class:`Classifier`.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        refresh_every: int = 250,
        **head: Unpack[HeadOptions],
    ) -> None:
        super().__init__(in_features, num_classes, refresh_every=refresh_every, **head)
        self.adversarial = AdversarialLoss(self.width)

    def forward(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.heads(batch)
        weights = self.class_weights[batch.labels]
        return {
            "classification": self.classification(logits, self.class_weights),
            "adversarial": self.adversarial(features, logits, compute_ramp(progress), weights),
        }

    def refresh(self, domains: Batch) -> None:
        self.update_class_weights(self.transduce(domains.target), domains.shot_labels)


class IWAN(Classifier):
    """`Importance Weighted Adversarial Nets <https://arxiv.org/abs/1803.09210>`_.

    ``L = L_cls + L_D' + L_adv(w) + entropy_weight · mean(H(target))``. An auxiliary discriminator
    ``D'``, whose gradient does not reach the features, gives the source weights ``w ∝ 1 - D'(f)``.

    Args:
        in_features: The dimension of the backbone's features.
        num_classes: The number of source classes.
        entropy_weight: The weight of the entropy ``H`` of the target's predictions.
        **head: The options of :class:`Classifier`.
    """

    parameter_constraints: ClassVar = {"entropy_weight": Interval(0)}

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        entropy_weight: float = 0.1,
        **head: Unpack[HeadOptions],
    ) -> None:
        super().__init__(in_features, num_classes, **head)
        self.entropy_weight = entropy_weight
        self.importance, self.adversarial = AdversarialLoss(self.width), AdversarialLoss(self.width)

    def forward(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.heads(batch)
        with torch.no_grad():
            weights = (-self.importance.discriminator(features.source)).sigmoid()
            weights = weights / weights.mean().clamp_min(1e-12)
        return {
            "classification": self.classification(logits),
            "importance": self.importance(features, logits, reversal=0.0),
            "adversarial": self.adversarial(features, logits, compute_ramp(progress), weights),
            "entropy": self.entropy_weight * entropy(logits.target).mean(),
        }


class MCC(Classifier):
    """`Minimum Class Confusion <https://arxiv.org/abs/1912.03699>`_.

    ``L = L_cls + L_mcc``, where ``L_mcc`` is :func:`~gda.losses.class_confusion_loss` of the
    target's logits. It takes the arguments of :class:`Classifier`.
    """

    def forward(self, batch: Batch, progress: float) -> Losses:
        _, logits = self.heads(batch)
        return {
            "classification": self.classification(logits),
            "confusion": class_confusion_loss(logits.target),
        }


class NPL(Classifier):
    """Naive pseudo-labelling, a baseline of `SPA <https://arxiv.org/abs/2310.17594>`_.

    ``L = L_cls + 0.2·p·L_pl`` at progress ``p``, where ``L_pl`` is
    :func:`~gda.losses.pseudo_label_loss` with each target sample's own prediction as its votes.
    It takes the arguments of :class:`Classifier`.
    """

    def forward(self, batch: Batch, progress: float) -> Losses:
        _, logits = self.heads(batch)
        probabilities = logits.target.softmax(dim=1)
        return {
            "classification": self.classification(logits),
            "pseudo_labels": 0.2 * progress * pseudo_label_loss(logits.target, probabilities),
        }
