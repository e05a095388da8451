"""Running state in buffers: the memory bank, centroids, calibration, and resizing on load."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda.graph import nearest
from gda.graph.numerics import use_full_precision

CALIBRATION_MOMENTUM, CALIBRATION_EXPONENT, CALIBRATED_RATIO = 0.9, 4, 0.8
# An untrained classifier is as confident as it is accurate: both are at chance level.
MIN_CALIBRATED_CONFIDENCE = 0.25


class MemoryBank(nn.Module):
    """The memory bank of `SPA <https://arxiv.org/abs/2310.17594>`_, Section 3.3.

    It stores a unit-length feature and class scores for each target sample, and updates both as
    ``(1 - β)·old + β·new``.

    Args:
        size: The number of target samples.
        num_features: The feature dimension ``d``.
        num_classes: The number of classes.
        beta: The weight ``β`` of a new value.
    """

    features: Tensor
    scores: Tensor
    written: Tensor

    def __init__(self, size: int, num_features: int, num_classes: int, beta: float = 0.7) -> None:
        super().__init__()
        self.beta = beta
        self.register_buffer("features", torch.zeros(size, num_features))
        self.register_buffer("scores", torch.zeros(size, num_classes))
        self.register_buffer("written", torch.zeros(size, dtype=torch.bool))

    @torch.no_grad()
    def write(self, ids: Tensor, features: Tensor, scores: Tensor) -> None:
        """Update entries. The first value written to an entry is stored with weight 1.

        Args:
            ids: ``[n]`` sample indices.
            features: ``[n, d]`` features, which are normalized here.
            scores: ``[n, num_classes]`` class scores.
        """
        # A batch from a small domain repeats ids. Averaging makes the write order irrelevant.
        averaging = F.normalize((ids[:, None] == ids).to(self.features.dtype), p=1)
        update_weight = torch.where(self.written[ids], self.beta, 1.0)[:, None]
        blended = self.features[ids].lerp(averaging @ F.normalize(features), update_weight)
        self.features[ids] = F.normalize(blended)
        self.scores[ids] = self.scores[ids].lerp(averaging @ scores, update_weight)
        self.written.index_fill_(0, ids, True)

    @torch.no_grad()
    def vote(self, ids: Tensor, features: Tensor, k: int) -> Tensor:
        """Sum the scores of the written entries that are nearest to each sample, by cosine.

        Args:
            ids: ``[n]`` sample indices. A sample's own entry is excluded from its neighbours.
            features: ``[n, d]`` query features.
            k: The number of neighbours.

        Returns:
            ``[n, num_classes]`` summed scores, which are 0 while the bank is empty.
        """
        neighbors = nearest(
            features, k + 1, among=self.features, metric="dot", allowed=self.written
        )
        is_other = neighbors != ids[:, None]
        is_voter = is_other & (is_other.cumsum(dim=1) <= k)
        return (self.scores[neighbors] * is_voter[..., None]).sum(dim=1)


class MovingCentroids(nn.Module):
    """Class means of unit-length features, updated as ``momentum·old + (1 - momentum)·new``.

    Args:
        num_classes: The number of classes.
        num_features: The feature dimension ``d``.
        momentum: The weight of the previous centroid.
    """

    centroids: Tensor
    seen: Tensor

    def __init__(self, num_classes: int, num_features: int, momentum: float = 0.7) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("centroids", torch.zeros(num_classes, num_features))
        self.register_buffer("seen", torch.zeros(num_classes, dtype=torch.bool))

    def forward(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the updated centroids without storing them.

        Args:
            features: ``[n, d]`` features.
            labels: ``[n]`` class indices.

        Returns:
            ``[num_classes, d]`` centroids, differentiable in ``features``, and a ``[num_classes]``
            mask of the classes that have one.
        """
        # Unlike a scatter, a matrix product is deterministic on a GPU.
        members = torch.arange(len(self.seen), device=labels.device)[:, None] == labels
        present = members.any(dim=1)
        with use_full_precision(features):
            unit_features = F.normalize(features.to(self.centroids.dtype))
            means = F.normalize(members.to(unit_features.dtype), p=1) @ unit_features
        update_weight = torch.where(self.seen, 1 - self.momentum, 1.0) * present
        return self.centroids.lerp(means, update_weight[:, None].to(means)), self.seen | present

    @torch.no_grad()
    def update(self, features: Tensor, labels: Tensor) -> None:
        """Store the result of :meth:`forward` for the same arguments."""
        centroids, seen = self(features, labels)
        self.centroids.copy_(centroids)
        self.seen.copy_(seen)


class MovingCalibration(nn.Module):
    """How far a classifier is trained: ``min(1, confidence / max(0.8·(1 - ε)·accuracy, ¼))⁴``.

    Accuracy rises long before confidence does, so the value is near 0 early in training. It
    reaches 1 before convergence, even with noisy labels. Before any update it is 1.

    Args:
        smoothing: The label smoothing ``ε``, which lowers the confidence at convergence.
    """

    means: Tensor

    def __init__(self, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.register_buffer("means", torch.zeros(2))
        self.register_load_state_dict_pre_hook(_add_missing_means)

    def forward(self) -> Tensor:
        """Return the scalar in (0, 1], from the moving averages of confidence and accuracy."""
        confidence, accuracy = self.means
        expected = CALIBRATED_RATIO * (1 - self.smoothing) * accuracy
        ratio = confidence / expected.clamp_min(MIN_CALIBRATED_CONFIDENCE)
        return ratio.clamp_max(1).where(confidence > 0, 1) ** CALIBRATION_EXPONENT

    @torch.no_grad()
    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Add ``[n, num_classes]`` ``logits`` and their ``[n]`` ``labels`` to the averages."""
        if not len(labels):
            return
        confidence, predicted = logits.float().softmax(dim=1).max(dim=1)
        means = torch.stack([confidence, predicted == labels]).mean(dim=1)
        update_weight = torch.where(self.means[0] > 0, 1 - CALIBRATION_MOMENTUM, 1.0)
        self.means += update_weight * (means - self.means)


def _add_missing_means(_module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Open a model or checkpoint of version 0.1, whose GPDA has no calibration."""
    state.setdefault(f"{prefix}means", torch.zeros(2))


def resize_buffers(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Resize the buffers of ``module`` to match ``state``; a ``load_state_dict`` pre-hook."""
    for name, buffer in module.named_buffers():
        saved = state.get(prefix + name)
        if saved is not None and saved.shape != buffer.shape:
            buffer.data = buffer.new_empty(saved.shape)
