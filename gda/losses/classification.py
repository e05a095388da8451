"""Losses and sample weights computed from logits: cross entropy, entropy and class confusion."""

import torch.nn.functional as F
from torch import Tensor

from gda.data.batch import Batch
from gda.nn import reverse_gradient


def classification_loss(
    logits: Batch, smoothing: float = 0.0, class_weights: Tensor | None = None
) -> Tensor:
    """Compute ``mean(γ[y] · CE(logits, y))`` over the source and labelled target samples.

    See Eq. 1 and 2 of `GPDA <https://arxiv.org/abs/2005.07858>`_.

    Args:
        logits: A batch of ``[n, num_classes]`` logits with their labels.
        smoothing: The label smoothing, in [0, 1].
        class_weights: ``[num_classes]`` weights ``γ``, 1 by default.

    Returns:
        A scalar.
    """
    scores, labels = logits.labeled()
    losses = F.cross_entropy(scores, labels, label_smoothing=smoothing, reduction="none")
    return (losses if class_weights is None else class_weights[labels] * losses).mean()


def entropy(logits: Tensor) -> Tensor:
    """Compute the entropy ``H = -Σ p log p`` of each prediction ``p = softmax(logits)``.

    Args:
        logits: ``[n, num_classes]`` logits.

    Returns:
        ``[n]`` entropies in nats.
    """
    return -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1)


def entropy_weights(logits: Tensor, reversal: float | Tensor | None = None) -> Tensor:
    """Compute the weights ``1 + exp(-H)`` of `CDAN <https://arxiv.org/abs/1705.10667>`_.

    Args:
        logits: ``[n, num_classes]`` logits, whose predictions have entropy ``H``.
        reversal: If given, the gradient of ``logits`` is multiplied by ``-reversal``, as in CDAN's
            released code. By default the weights are detached.

    Returns:
        ``[n]`` weights, divided by their detached mean.
    """
    logits = logits.detach() if reversal is None else reverse_gradient(logits, reversal)
    weights = 1 + (-entropy(logits)).exp()
    return weights / weights.detach().mean()


def class_confusion_loss(logits: Tensor, temperature: float = 2.5) -> Tensor:
    """Compute the minimum class confusion loss of `MCC <https://arxiv.org/abs/1912.03699>`_.

    ``L = (sum(C) - trace(C)) / num_classes``, where ``C`` is the row-normalized ``Pᵀ W P``, ``P``
    holds the probabilities and the diagonal matrix ``W`` holds their :func:`entropy_weights`.

    Args:
        logits: ``[n, num_classes]`` target logits.
        temperature: The softmax temperature of ``P``.

    Returns:
        A scalar in [0, 1].
    """
    logits = logits / temperature
    probabilities = logits.softmax(dim=1)
    confusion = F.normalize(probabilities.T * entropy_weights(logits) @ probabilities, p=1)
    return (confusion.sum() - confusion.diagonal().sum()) / len(confusion)
