"""Losses on the geometry of the features: centroid separation and batch spectral penalization."""

import torch
from torch import Tensor, nn

from gda.data.batch import Batch
from gda.graph.numerics import convert_to_matrix, use_full_precision
from gda.nn import MovingCentroids


class CentroidSeparationLoss(nn.Module):
    """Moving-average centroid separation, Eq. 10 of `GPDA <https://arxiv.org/abs/2005.07858>`_.

    ``L = -mean_k ‖cˢ[k] - cᵗ[(k + i) mod C]‖²``

    ``cˢ`` and ``cᵗ`` are the class centroids of the two domains, and each call draws ``i`` from
    ``1 … C - 1``. Classes without a centroid are skipped. Features are normalized to unit length,
    so ``L >= -4``; the equation as printed is unbounded and diverges.

    Args:
        num_classes: The number of classes ``C``.
        num_features: The feature dimension ``d``.
        momentum: The weight of the previous centroid in the moving average.
    """

    def __init__(self, num_classes: int, num_features: int, momentum: float = 0.7) -> None:
        super().__init__()
        self.source = MovingCentroids(num_classes, num_features, momentum)
        self.target = MovingCentroids(num_classes, num_features, momentum)

    def forward(
        self, features: Batch, logits: Batch, class_weights: Tensor | None = None
    ) -> Tensor:
        """Compute the loss without storing the new centroids.

        Args:
            features: Source ``[s, d]`` and target ``[t, d]`` features, with the source labels.
            logits: A batch whose ``[t, C]`` target logits give the target's pseudo-labels.
            class_weights: ``[C]`` weights of the target centroids in the mean, 1 by default.

        Returns:
            A scalar in [-4, 0].
        """
        source, source_seen = self.source(features.source, features.labels)
        target, target_seen = self.target(features.target, logits.target.argmax(dim=1))
        classes = torch.arange(len(source), device=source.device)
        paired = (classes + torch.randint(1, len(source), (), device=source.device)) % len(source)
        target_weights = target_seen if class_weights is None else target_seen * class_weights
        pairs = source_seen * target_weights[paired]
        distances = (source - target.index_select(0, paired)).square().sum(dim=1)
        return -(distances * pairs).sum() / pairs.sum().clamp_min(1)

    def update(self, features: Batch, logits: Batch) -> None:
        """Store the centroids that :meth:`forward` computes for the same arguments."""
        self.source.update(features.source, features.labels)
        self.target.update(features.target, logits.target.argmax(dim=1))


def batch_spectral_penalty(features: Batch) -> Tensor:
    """Compute the penalty ``σ₁(Fs)² + σ₁(Ft)²`` on the largest singular value in each domain.

    See `BSP <https://proceedings.mlr.press/v97/chen19i.html>`_.

    Args:
        features: Source ``[s, d]`` and target ``[t, d]`` features.

    Returns:
        A scalar.
    """
    source, target = (convert_to_matrix(x) for x in (features.source, features.target))
    # The eigenvalues of the batch-sized Gram matrix are the squared singular values.
    with use_full_precision(source):
        first, second = (torch.linalg.eigvalsh(x @ x.T)[-1] for x in (source, target))
    return first + second
