"""Expectation maximisation of the target's shift, covariance and class proportions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda.methods.propagation.constants import (
    LABELED_WEIGHT,
    MAX_PRIOR_POWER,
    NEIGHBOR_COUNT,
    PRIOR_SLOPE,
    ROUND_COUNT,
    SHARPNESS,
    SOURCE_WEIGHT,
)
from gda.methods.propagation.means import ClassMeans, compute_whitening
from gda.methods.propagation.source import SourceModel


@dataclass(frozen=True)
class Settings:
    """The options of :class:`~gda.methods.Propagation` that the rounds read."""

    balanced: bool
    whitening: bool
    anchoring: bool
    smoothing: bool
    reweighting: bool
    shifting: bool
    restarting: bool


@dataclass(frozen=True)
class Target:
    """The samples that the rounds are fitted to.

    Attributes:
        points: ``[t + l, r]`` unlabelled samples, followed by labelled ones.
        answers: ``[l, c]`` one-hot classes of the labelled ones.
        smooth: Propagates ``[t + l, c]`` probabilities over the target's graph.
        weights: ``[t]`` each unlabelled sample's probability of being in a class.
    """

    points: Tensor
    answers: Tensor
    smooth: Callable[[Tensor], Tensor]
    weights: Tensor

    @property
    def normalized_weights(self) -> Tensor:
        """``[t]`` the ``weights``, divided by their sum."""
        return F.normalize(self.weights, p=1, dim=0)


class TargetModel(nn.Module):
    """The adapted classifier, except for the source model that it is anchored to.

    Args:
        classifier: The target's class means, under the covariance of both domains.
        offset: ``[r]`` subtracted from a sample before the source model scores it.
        scale: The argument of :class:`SourceModel`.
        source_weight: The source model's share of a score.
        bias: ``[c]`` the logarithm of the prior.
    """

    offset: Tensor
    scale: Tensor
    source_weight: Tensor
    bias: Tensor

    def __init__(
        self,
        classifier: ClassMeans,
        offset: Tensor,
        scale: Tensor,
        source_weight: Tensor,
        bias: Tensor,
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("offset", offset)
        self.register_buffer("scale", scale)
        self.register_buffer("source_weight", source_weight)
        self.register_buffer("bias", bias)

    @classmethod
    def from_source(cls, source: SourceModel, scale: Tensor, bias: Tensor) -> Self:
        """Create the model whose scores are those of ``source``."""
        means, whitening = source.classifier.means.clone(), source.classifier.whitening.clone()
        offset, source_weight = torch.zeros_like(means[0]), torch.ones_like(scale)
        return cls(ClassMeans(means, whitening), offset, scale, source_weight, bias)

    def append_classes(self, means: Tensor) -> None:
        """Add classes with the ``[k, r]`` ``means``, and the mean of the others' log-priors."""
        self.classifier.means = torch.cat([self.classifier.means, means])
        self.bias = F.pad(self.bias, (0, len(means)), value=float(self.bias.mean()))

    def forward(self, points: Tensor, source: SourceModel) -> Tensor:
        """Map ``[n, r]`` samples to ``[n, c]`` logits."""
        anchors = source(points - self.offset, self.scale)
        scores = self.classifier(points).lerp(anchors, self.source_weight)
        return source.concentration * scores + self.bias


def fit_target_model(source: SourceModel, target: Target, settings: Settings) -> TargetModel:
    """Run the rounds from no shift and from the target's own centre, and keep the likelier fit."""
    unlabeled = target.points[: len(target.weights)]
    offsets = [torch.zeros_like(unlabeled[0])]
    if settings.restarting and settings.shifting:
        offsets.append(target.normalized_weights @ unlabeled - source.classifier.means.mean(dim=0))
    fits = [run_rounds(source, target, offset, settings) for offset in offsets]
    return max(fits, key=lambda fit: fit[1])[0]


def run_rounds(
    source: SourceModel, target: Target, offset: Tensor, settings: Settings
) -> tuple[TargetModel, float]:
    """Fit the target's model from one start.

    Args:
        source: The source's model.
        target: The target.
        offset: ``[r]`` the shift that is assumed at the start.
        settings: The parts to use.

    Returns:
        The model, and the target's mean log-likelihood under its shared shift and proportions.
    """
    points, count = target.points, len(target.weights)
    unlabeled, prior_means = points[:count], source.classifier.means + offset
    scale = source.match_scale(unlabeled - offset)
    scores = anchors = source(unlabeled - offset, scale)
    similarity = source.classifier(unlabeled - offset).amax(dim=1) @ target.normalized_weights
    resemblance = (similarity / source.similarity).nan_to_num(1).clamp(0, 1).square()
    bias = torch.zeros_like(source.bias)
    answer_counts = target.answers.sum(dim=0)
    # Labelled samples replace the source as the anchor: one for each class halves its weight.
    source_weight = SOURCE_WEIGHT * settings.anchoring / (1 + answer_counts.mean())
    if settings.shifting and len(target.answers):
        centroids = F.normalize(target.answers, p=1, dim=0).T @ points[count:]
        prior_means, _ = estimate_means(prior_means, centroids, answer_counts)
        scores = ClassMeans(prior_means, source.classifier.whitening)(unlabeled)
        scores = scores.lerp(anchors, source_weight)

    for _ in range(ROUND_COUNT):
        probabilities = (SHARPNESS * (source.concentration * scores + bias)).softmax(dim=1)
        probabilities = target.smooth(torch.cat([probabilities, target.answers]))[:count]
        members = F.normalize(probabilities**SHARPNESS, p=1) * target.weights[:, None]
        if settings.reweighting:
            counts = members.sum(dim=0) + answer_counts
            ratios = source.expected_ratios
            bias = (bias + ratios.log() + estimate_bias(counts / ratios, resemblance)) / 2
        members = torch.cat([members, LABELED_WEIGHT * target.answers])
        counts = members.sum(dim=0)
        centroids = F.normalize(members, p=1, dim=0).T @ points
        means, shift, shares = prior_means, torch.zeros_like(offset), None
        if settings.shifting:
            means, shift = estimate_means(prior_means, centroids, counts)
            shares = members[:count] / (counts + NEIGHBOR_COUNT)
        covariance = _pool_covariance(source, points, members, centroids)
        whitening = compute_whitening(covariance, settings.whitening)
        classifier = ClassMeans(means, whitening)
        scores = classifier(unlabeled, shares).lerp(anchors, source_weight)
        if settings.balanced and count >= len(bias):  # fewer samples cannot fill every class
            bias = balance_classes(source.concentration * scores)

    # The classes' own offsets are left out, since they would fit any labelling equally well.
    logits = source.concentration * source.classifier(points - offset - shift)
    logits = logits + F.normalize(counts, p=1, dim=0).log()
    likelihood = logits[:count].logsumexp(dim=1) @ target.weights
    likelihood += logits[count:].nan_to_num().mul(target.answers).sum()
    model = TargetModel(classifier, offset, scale, source_weight, bias)
    return model, float(likelihood) / len(points)


def estimate_means(prior_means: Tensor, centroids: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Move the class means by one shared shift, and each by a shrunken offset of its own.

    A class is one observation of the shared shift, however large, and its prior is one more. An
    absent class gets the shared shift alone.

    Args:
        prior_means: ``[c, r]`` the means before the shift.
        centroids: ``[c, r]`` the means of the target samples of each class.
        counts: ``[c]`` their numbers.

    Returns:
        The ``[c, r]`` means and the ``[r]`` shared shift.
    """
    weights = counts / (counts + NEIGHBOR_COUNT)
    shift = weights @ (centroids - prior_means) / (weights.sum() + 1)
    return (prior_means + shift).lerp(centroids, weights[:, None]), shift


def estimate_bias(counts: Tensor, resemblance: Tensor) -> Tensor:
    """Estimate the log-prior from the predicted class counts.

    A shift makes counts uneven too. Unevenness that the shift explains is corrected, and the rest
    is taken for the target's proportions, a little short of Bayes' rule.

    Args:
        counts: ``[c]`` the samples predicted in each class.
        resemblance: From 0 for a target that is far from the source, to 1 without a shift.

    Returns:
        ``[c]`` values to add to the logits.
    """
    counts = counts + 1 / 4
    typical_count = counts.square().sum() / counts.sum()
    evenness = (counts.sum() / typical_count - 1) / max(len(counts) - 1, 1)
    power = (PRIOR_SLOPE * (resemblance - evenness)).clamp(-1, MAX_PRIOR_POWER)
    # The ratio saturates, so that the largest class does not absorb others that are present.
    return power * (counts / (counts + typical_count)).log()


def balance_classes(logits: Tensor) -> Tensor:
    """Return the ``[c]`` bias of ``[n, c]`` logits that equalises the counts, by Sinkhorn steps."""
    bias = torch.zeros_like(logits[0])
    for _ in range(ROUND_COUNT**2):
        bias = bias - (SHARPNESS * (logits + bias)).log_softmax(dim=1).logsumexp(dim=0) / SHARPNESS
    return bias - bias.mean()


def _pool_covariance(
    source: SourceModel, points: Tensor, members: Tensor, centroids: Tensor
) -> Tensor:
    """Return the within-class covariance over the samples of both domains."""
    weights = members.sum(dim=1, keepdim=True)
    residuals = (points - F.normalize(members, p=1) @ centroids) * weights.sqrt()
    scatter = source.row_count * source.covariance + residuals.T @ residuals
    return scatter / (source.row_count + weights.sum())
