"""Pseudo-label losses: sharpening, neighbour voting and MixMatch."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda.data.batch import Batch
from gda.errors import InputError
from gda.nn import MemoryBank

SharpenOver = Literal["classes", "batch"]


def sharpen(probabilities: Tensor, temperature: float, over: SharpenOver = "classes") -> Tensor:
    """Sharpen probabilities to ``p^(1/τ) / Σ p^(1/τ)``.

    See Eq. 4 of `SPA <https://arxiv.org/abs/2310.17594>`_, whose printed exponent ``-τ`` would
    invert the ranking.

    Args:
        probabilities: ``[n, num_classes]`` probabilities ``p``.
        temperature: The temperature ``τ``; values below 1 sharpen.
        over: The axis of the sum. ``"batch"`` also balances the classes, which is incorrect for a
            partial or long-tailed target.

    Returns:
        ``[n, num_classes]`` scores that sum to 1 along that axis.
    """
    if over not in ("classes", "batch"):
        raise InputError(f"Sharpening must be over 'classes' or 'batch', not {over!r}.")
    return F.normalize(probabilities ** (1 / temperature), p=1, dim=1 if over == "classes" else 0)


def pseudo_label_loss(logits: Tensor, votes: Tensor, normalize: bool = True) -> Tensor:
    """Compute the confidence-weighted cross entropy ``Σ q · CE(logits, ŷ) / Σ q``.

    ``ŷ`` is the class with the most votes in a row, and ``q`` is its fraction of that row's votes.
    See Eq. 3 of `SPA <https://arxiv.org/abs/2310.17594>`_, which divides by the batch size.

    Args:
        logits: ``[n, num_classes]`` logits.
        votes: ``[n, num_classes]`` non-negative scores, detached here. Zero rows are ignored.
        normalize: If false, ``q`` is the score of ``ŷ`` itself, as in SPA's released code.

    Returns:
        A scalar.
    """
    scores = F.normalize(votes, p=1, dim=1) if normalize else votes
    confidence, labels = scores.detach().max(dim=1)
    losses = F.cross_entropy(logits, labels, reduction="none")
    return (confidence * losses).sum() / confidence.sum().clamp_min(1e-12)


class NeighborLoss(nn.Module):
    """The neighbour-aware propagation loss ``L_nap`` of `SPA <https://arxiv.org/abs/2310.17594>`_.

    It is :func:`pseudo_label_loss` with the votes ``Σ_j scores[j]``, summed over the ``k`` entries
    of the memory bank that are nearest to a target sample.

    Args:
        bank: A memory bank with one entry for each target sample.
        k: The number of neighbours that vote.
        temperature: The temperature of :func:`sharpen`, applied to the stored probabilities.
        sharpen_over: The axis of :func:`sharpen`.
        normalize: See :func:`pseudo_label_loss`.
    """

    def __init__(
        self,
        bank: MemoryBank,
        k: int = 5,
        temperature: float = 0.5,
        sharpen_over: SharpenOver = "classes",
        normalize: bool = True,
    ) -> None:
        super().__init__()
        if not len(bank.written):
            raise InputError(
                "The neighbour loss requires num_targets, the number of target samples."
            )
        self.bank, self.k, self.temperature, self.sharpen_over = bank, k, temperature, sharpen_over
        self.normalize = normalize

    def forward(self, features: Batch, logits: Batch) -> Tensor:
        """Compute the loss without writing to the bank.

        Args:
            features: A batch with ``[t, d]`` target features and ``target_ids``.
            logits: A batch with ``[t, num_classes]`` target logits.

        Returns:
            A scalar.
        """
        votes = self.bank.vote(features.require_target_ids(), features.target, self.k)
        return pseudo_label_loss(logits.target, votes, self.normalize)

    def update(self, features: Batch, logits: Batch) -> None:
        """Write the target's ``features`` and the sharpened softmax of ``logits`` to the bank."""
        scores = sharpen(logits.target.softmax(dim=1), self.temperature, self.sharpen_over)
        self.bank.write(features.require_target_ids(), features.target, scores)


def mixmatch_losses(
    images: Batch,
    augment: Callable[[Tensor], Tensor],
    classify: Callable[[Tensor], Tensor],
    temperature: float = 0.5,
    alpha: float = 0.75,
) -> tuple[Tensor, Tensor]:
    """Compute the two losses of `MixMatch <https://arxiv.org/abs/1905.02249>`_.

    The pseudo-label of a target image is the sharpened mean prediction for two augmented views.
    Each image and its label are then mixed with a random other one, ``λ·own + (1 - λ)·other``,
    where ``λ = max(b, 1 - b)`` and ``b ~ Beta(α, α)``.

    Args:
        images: A batch of ``[n, channels, height, width]`` images.
        augment: Maps images to random float views.
        classify: Maps views to ``[n, num_classes]`` logits.
        temperature: The temperature of :func:`sharpen`.
        alpha: The concentration ``α``.

    Returns:
        The cross entropy of the mixed labelled images, and the mean squared error of the
        probabilities of the mixed target images.
    """
    labeled, labels = images.labeled()
    views = augment(torch.cat([labeled, images.target, images.target]))
    with torch.no_grad():
        first, second = classify(views[len(labeled) :]).softmax(dim=1).chunk(2)
        pseudo_labels = sharpen((first + second) / 2, temperature)
    soft_labels = torch.cat(
        [F.one_hot(labels, pseudo_labels.size(1)), pseudo_labels, pseudo_labels]
    )

    mix_ratio = float(torch.distributions.Beta(alpha, alpha).sample())
    mix_ratio = min(mix_ratio, 1 - mix_ratio)  # 1 - λ
    permutation = torch.randperm(len(views), device=views.device)
    logits = classify(views.lerp(views[permutation], mix_ratio))
    soft_labels = soft_labels.lerp(soft_labels[permutation], mix_ratio)
    labeled_count = len(labeled)
    return (
        F.cross_entropy(logits[:labeled_count], soft_labels[:labeled_count]),
        F.mse_loss(logits[labeled_count:].softmax(dim=1), soft_labels[labeled_count:]),
    )
