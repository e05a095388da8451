"""Layers between the backbone and the losses, and the gradient reversal."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from gda.errors import InputError

Norm = Literal["batch", "layer", "none"]

# With a learnable scale, the adversarial gradient can increase the features until they overflow.
NORMS: dict[str, Callable[[int], nn.Module]] = {
    "batch": partial(nn.BatchNorm1d, affine=False),
    "layer": partial(nn.LayerNorm, elementwise_affine=False),
    "none": nn.Identity,
}
# Approximately that of ResNet features, for which the papers chose their learning rate.
STANDARDIZED_STD = 0.35


class Bottleneck(nn.Sequential):
    """Dropout, a linear layer and a normalization, from ``[n, in_features]`` to ``[n, width]``.

    Args:
        in_features: The input dimension.
        width: The output dimension.
        norm: ``"batch"``, ``"layer"`` or ``"none"``. The normalization has no affine parameters.
        dropout: The dropout probability of the inputs.
    """

    def __init__(self, in_features: int, width: int, norm: Norm, dropout: float) -> None:
        if norm not in NORMS:
            raise InputError(f"norm must be one of {tuple(NORMS)}, not {norm!r}.")
        super().__init__(nn.Dropout(dropout), nn.Linear(in_features, width), NORMS[norm](width))


class Discriminator(nn.Sequential):
    """A two-layer domain classifier from ``[n, in_features]`` to ``[n]`` logits of the source.

    Args:
        in_features: The input dimension.
        hidden: The number of hidden units.
    """

    def __init__(self, in_features: int, hidden: int = 1024) -> None:
        super().__init__(
            nn.Linear(in_features, hidden), nn.ReLU(), nn.Linear(hidden, 1), nn.Flatten(0)
        )


def reverse_gradient(x: Tensor, scale: float | Tensor) -> Tensor:
    """Apply the gradient reversal layer of `DANN <https://arxiv.org/abs/1505.07818>`_.

    Args:
        x: A tensor of any shape.
        scale: The gradient of ``x`` is multiplied by ``-scale``.

    Returns:
        A tensor equal to ``x``.
    """
    constant = x.detach()
    return constant - scale * (x - constant)


class Standardizer(nn.Module):
    """Centre features and divide them by one scalar, which preserves angles and distance ratios.

    The module is the identity until :meth:`fit` is called.

    Args:
        in_features: The feature dimension ``d``.
    """

    center: Tensor
    scale: Tensor

    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(in_features))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, features: Tensor) -> None:
        """Estimate the mean and the scale from ``[n, d]`` features."""
        variance, self.center = torch.var_mean(features, dim=0, correction=0)
        deviation = variance.mean().sqrt()
        self.scale = deviation.where(deviation > 0, 1) / STANDARDIZED_STD

    def forward(self, features: Tensor) -> Tensor:
        """Return the standardized ``[n, d]`` features."""
        return (features - self.center) / self.scale
