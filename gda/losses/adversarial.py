"""The domain-adversarial loss of DANN and CDAN."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda.data.batch import Batch
from gda.losses.classification import entropy_weights
from gda.nn import Discriminator, reverse_gradient

MAX_OUTER_PRODUCT, PROJECTED_FEATURES = 4096, 1024


class AdversarialLoss(nn.Module):
    """The loss of a domain discriminator ``D``, behind a gradient reversal.

    ``L = -mean(w · log D(source)) - mean(log(1 - D(target)))``

    See `DANN <https://arxiv.org/abs/1505.07818>`_ and `CDAN <https://arxiv.org/abs/1705.10667>`_.

    Args:
        in_features: The feature dimension ``d``.
        condition_classes: If not 0, the number of classes; ``D`` then receives the outer product
            of features and class probabilities, as in CDAN.
        entropy_weighting: Weight the samples of each domain by :func:`entropy_weights`.
        reference: Follow SPA's released code: halve ``L``, reverse the gradient of the entropy
            weights, and use the outer product at any size.
    """

    def __init__(
        self,
        in_features: int,
        condition_classes: int = 0,
        entropy_weighting: bool = False,
        reference: bool = False,
    ) -> None:
        super().__init__()
        self.entropy_weighting, self.reference = entropy_weighting, reference
        self.joint = None
        if condition_classes:
            self.joint = JointMap(in_features, condition_classes, exact=reference)
        self.discriminator = Discriminator(self.joint.out_features if self.joint else in_features)

    def forward(
        self,
        features: Batch,
        logits: Batch,
        reversal: float | Tensor,
        source_weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss.

        Args:
            features: Source ``[s, d]`` and target ``[t, d]`` features.
            logits: Source ``[s, num_classes]`` and target ``[t, num_classes]`` logits.
            reversal: The gradient of ``features`` is multiplied by ``-reversal``. The gradient of
                the discriminator is not scaled.
            source_weights: ``[s]`` weights ``w``, 1 by default.

        Returns:
            A scalar.
        """
        inputs = reverse_gradient(torch.cat([features.source, features.target]), reversal)
        if self.joint:
            probabilities = torch.cat([logits.source, logits.target]).detach().softmax(dim=1)
            inputs = self.joint(inputs, probabilities)
        source, target = self.discriminator(inputs).split([len(logits.source), len(logits.target)])
        source, target = F.softplus(-source), F.softplus(target)
        if self.entropy_weighting:
            entropy_reversal = reversal if self.reference else None
            source = source * entropy_weights(logits.source, entropy_reversal)
            target = target * entropy_weights(logits.target, entropy_reversal)
        if source_weights is not None:
            source = source_weights * source
        loss = source.mean() + target.mean()
        return loss / 2 if self.reference else loss


class JointMap(nn.Module):
    """The multilinear map of CDAN: ``f ⊗ p``, or a random projection of it above 4,096 entries.

    Args:
        in_features: The feature dimension ``d``.
        num_classes: The number of classes.
        exact: Disable the random projection.
    """

    feature_map: Tensor
    class_map: Tensor

    def __init__(self, in_features: int, num_classes: int, exact: bool = False) -> None:
        super().__init__()
        self.projected = not exact and in_features * num_classes > MAX_OUTER_PRODUCT
        self.out_features = PROJECTED_FEATURES if self.projected else in_features * num_classes
        if self.projected:
            self.register_buffer("feature_map", torch.randn(in_features, PROJECTED_FEATURES))
            self.register_buffer("class_map", torch.randn(num_classes, PROJECTED_FEATURES))

    def forward(self, features: Tensor, probabilities: Tensor) -> Tensor:
        """Map ``[n, d]`` features and ``[n, num_classes]`` probabilities to one row each."""
        if not self.projected:
            return (features[:, :, None] * probabilities[:, None]).flatten(1)
        product = (features @ self.feature_map) * (probabilities @ self.class_map)
        return product / math.sqrt(self.out_features)
