"""Novelty scores for samples that belong to no source class."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.utils import scatter

from gda.data.batch import Batch
from gda.graph.clusters import find_centroids
from gda.nn.memory import resize_buffers

MAX_ANCHORS, MAX_RANK = 2048, 256
SAMPLES_PER_ANCHOR = 3  # a saved model must not hold a sample
NEIGHBOR_COUNT, SMOOTHING_STEPS, MIN_DENSITY = 10, 10, 0.8
# Added to each principal variance before whitening, as a multiple of the mean variance.
SHRINKAGE = 4.0
# The domain shift is shrunk, since unknown classes bias it and few samples make it noisy.
SHIFT_WEIGHT, SHIFT_PRIOR_COUNT = 0.75, 10
PROTOTYPE_STEP, PROTOTYPE_TEMPERATURE = 0.5, 0.05
# A sample is rejected if its similarity is below RATIO · upper quartile - MARGIN, or if its
# cosine distance exceeds MAX_DISTANCE_RATIO times the median, which applies to compact classes.
THRESHOLD_RATIO, THRESHOLD_MARGIN = 0.55, 0.07
MAX_DISTANCE_RATIO = 20
EPSILON = 1e-12


class Novelty(nn.Module):
    """Score samples from 0 to 1, where a high score indicates an unknown class.

    Features are whitened and projected onto a sphere. The score is ``(1 - s) / 2``, where ``s`` is
    the cosine similarity to the nearest class prototype, averaged with that of the sample's
    neighbours among anchors, the means of a few target samples. An outlier of a known class has
    neighbours with high similarity, and a member of an unknown class does not.

    Args:
        in_features: The feature dimension ``d``.
        num_classes: The number of source classes.

    Attributes:
        threshold: The score above which a sample is rejected as unknown.
    """

    center: Tensor
    scale: Tensor
    axes: Tensor
    gains: Tensor
    radius: Tensor
    curvature: Tensor
    prototypes: Tensor
    anchors: Tensor
    familiarity: Tensor  # the smoothed prototype similarity of each anchor
    reach: Tensor  # the median similarity between neighbouring anchors
    threshold: Tensor

    def __init__(self, in_features: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(in_features))
        self.register_buffer("axes", torch.zeros(in_features, 1))
        self.register_buffer("gains", torch.ones(1))
        self.register_buffer("prototypes", torch.zeros(num_classes, 2))
        self.register_buffer("anchors", torch.zeros(1, 2))
        self.register_buffer("familiarity", torch.zeros(1))
        for name in "scale", "radius", "curvature", "reach", "threshold":
            self.register_buffer(name, torch.ones(()))
        self.register_load_state_dict_pre_hook(resize_buffers)

    def fit(self, domains: Batch, target_probabilities: Tensor) -> None:
        """Estimate the projection, prototypes, anchors and threshold.

        Args:
            domains: All source ``[s, d]`` and target ``[t, d]`` features; ``t`` may be 0.
            target_probabilities: ``[t, num_classes]`` predictions for the target.
        """
        features, labels = domains.labeled()
        means = scatter(features, labels, dim_size=len(self.prototypes), reduce="mean")
        origin = self.center = means.mean(dim=0)
        source = anchors = _sample_anchors(features)
        if count := len(domains.target):
            shift = domains.target.mean(dim=0) - target_probabilities.mean(dim=0) @ means
            self.center = origin + SHIFT_WEIGHT * count / (count + SHIFT_PRIOR_COUNT) * shift
            anchors = _sample_anchors(domains.target)
        self._fit_sphere(torch.cat([source - origin, anchors - self.center]))

        sums = features.new_zeros(len(means), self.axes.size(1) + 1)
        for rows in torch.arange(len(labels), device=labels.device).split(MAX_ANCHORS):
            sums.index_add_(0, labels[rows], self._project_to_sphere(features[rows] - origin))
        self.anchors = self._project_to_sphere(anchors - self.center)
        self.prototypes = _refine_prototypes(F.normalize(sums), self.anchors)
        reference = self._fit_anchor_scores()
        if len(reference) <= NEIGHBOR_COUNT:  # too few anchors to estimate quantiles
            reference = self._score_prototypes(self._project_to_sphere(source - origin))
        self.threshold = _compute_threshold(reference)

    def add_classes(self, old_positions: Tensor, num_classes: int) -> None:
        """Add classes, whose prototypes are zero until :meth:`adapt` receives their samples.

        Args:
            old_positions: ``[c]`` the new index of each existing class.
            num_classes: The new class count.
        """
        prototypes = self.prototypes.new_zeros(num_classes, self.prototypes.size(1))
        self.prototypes = prototypes.index_copy(0, old_positions, self.prototypes)

    def adapt(self, domains: Batch) -> None:
        """Move the prototypes to a new target, whose centroids replace the oldest anchors.

        Args:
            domains: The ``[t, d]`` features of the target, and those of its labelled samples.
        """
        if domains.shots is not None and domains.shot_labels is not None:
            points = self._project_to_sphere(domains.shots - self.center)
            sums = self.prototypes.index_add(0, domains.shot_labels, points)
            self.prototypes = F.normalize(sums)
        points = self._project_to_sphere(_sample_anchors(domains.target) - self.center)
        self.prototypes = _refine_prototypes(self.prototypes, points)
        old_anchors, old_familiarity, self.anchors = self.anchors, self.familiarity, points
        if len(reference := self._fit_anchor_scores()) > NEIGHBOR_COUNT:
            self.threshold = _compute_threshold(reference)
        self.anchors = torch.cat([self.anchors, old_anchors])[: len(old_anchors)]
        self.familiarity = torch.cat([self.familiarity, old_familiarity])[: len(old_anchors)]

    def forward(self, features: Tensor) -> Tensor:
        """Score each row independently.

        Args:
            features: ``[n, d]`` features.

        Returns:
            ``[n]`` scores in [0, 1].
        """
        points = self._project_to_sphere(features - self.center)
        nearest = (points @ self.anchors.T).topk(min(NEIGHBOR_COUNT, len(self.anchors)))
        similarity = self._score_prototypes(points)
        # A sample far from every anchor is not smoothed with their scores.
        anchor_weight = (nearest.values[:, 0] / self.reach).clamp(0, 1) ** 3
        smoothed = self._smooth_similarity(similarity, *nearest)
        similarity = similarity + anchor_weight * (smoothed - similarity)
        return ((1 - similarity) / 2).clamp(0, 1)

    def rejects(self, scores: Tensor | np.ndarray) -> np.ndarray:
        """Compare scores with the threshold.

        Args:
            scores: ``[n]`` scores on the CPU.

        Returns:
            An ``[n]`` boolean mask of the unknown samples.
        """
        return np.asarray(scores) > float(self.threshold)

    def _fit_sphere(self, centered: Tensor) -> None:
        self.scale = centered.abs().max().clamp_min(EPSILON)
        centered = centered / self.scale
        _, values, axes = torch.svd_lowrank(centered, min(MAX_RANK, *centered.shape), niter=1)
        variances = values.square() + EPSILON
        self.axes = axes.contiguous()
        self.gains = (1 + variances / (SHRINKAGE * variances.mean())).rsqrt()
        self.radius = self._whiten(centered)[1].mean().clamp_min(EPSILON).sqrt()
        variances = variances * self.gains.square()
        dimensions = variances.sum().square() / variances.square().sum()
        self.curvature = (2 / dimensions).clamp_max(1)

    def _fit_anchor_scores(self) -> Tensor:
        """Score the samples in ``anchors``, replace them by centroids, and return their scores."""
        similarities = (self.anchors @ self.anchors.T).fill_diagonal_(0)
        nearest = similarities.topk(min(NEIGHBOR_COUNT, len(self.anchors)))
        # The lower bound stops sparse anchors from treating distant points as neighbours.
        self.reach = nearest.values.median().clamp_min(0.3)
        # A dense cluster of a known class is expected to be closer to its prototype.
        density = (nearest.values.mean(dim=1) / self.reach).clamp_min(MIN_DENSITY)
        similarity = (self._score_prototypes(self.anchors) / density).clamp(-1, 1)
        self.familiarity = similarity
        for _ in range(SMOOTHING_STEPS):
            self.familiarity = self._smooth_similarity(similarity, *nearest)
        samples, scores = self.anchors, self.familiarity
        centroids = find_centroids(samples, len(samples) // SAMPLES_PER_ANCHOR)
        self.anchors = centroids if len(centroids) else self.prototypes.clone()
        nearest_samples = (self.anchors @ samples.T).topk(min(2, len(samples))).indices
        self.familiarity = scores[nearest_samples].mean(dim=1)
        return scores

    def _whiten(self, centered: Tensor) -> tuple[Tensor, Tensor]:
        """Return the whitened principal components, and the squared norm with the residual."""
        components = centered @ self.axes
        whitened = components * self.gains
        removed = (components.square() - whitened.square()).sum(dim=1, keepdim=True)
        return whitened, centered.square().sum(dim=1, keepdim=True) - removed

    def _project_to_sphere(self, centered: Tensor) -> Tensor:
        # The norm is informative only in low dimensions. There the curvature is 1, which gives
        # the stereographic projection; in high dimensions this tends to L2 normalization.
        whitened, squared = self._whiten(centered / (self.scale * self.radius))
        height = self.curvature * (squared - 1) / 2
        return torch.cat([whitened, height], dim=1) / (squared + height.square()).sqrt()

    def _score_prototypes(self, points: Tensor) -> Tensor:
        return (points @ self.prototypes.T).amax(dim=1)

    def _smooth_similarity(
        self, similarity: Tensor, similarities: Tensor, neighbors: Tensor
    ) -> Tensor:
        weights = (similarities / self.reach).clamp_min(0) ** 3
        return (similarity + (weights * self.familiarity[neighbors]).sum(dim=1)) / (
            1 + weights.sum(dim=1)
        )


def _compute_threshold(similarities: Tensor) -> Tensor:
    """Return the score of the lowest similarity that is typical among ``similarities``."""
    min_similarity = THRESHOLD_RATIO * similarities.quantile(0.75) - THRESHOLD_MARGIN
    median_distance = (1 - similarities.median()).clamp_min(1e-3)
    return (1 - min_similarity.maximum(1 - MAX_DISTANCE_RATIO * median_distance)) / 2


def _sample_anchors(features: Tensor) -> Tensor:
    """Sample at most ``MAX_ANCHORS`` rows. A fixed stride could alias with the class order."""
    order = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))
    return features[order[:MAX_ANCHORS].to(features.device)]


def _refine_prototypes(prototypes: Tensor, points: Tensor) -> Tensor:
    """Move each prototype towards the most similar of the points that are assigned to it."""
    similarities = points @ prototypes.T
    is_nearest = similarities == similarities.amax(dim=1, keepdim=True)
    weights = (similarities / PROTOTYPE_TEMPERATURE).softmax(dim=0) * is_nearest
    return F.normalize(prototypes + PROTOTYPE_STEP * weights.T @ points)
