"""The mixture's components for samples that are in no class."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda.graph.clusters import find_centroids

CLUSTER_SIZE = 20
"""The mean size of a cluster, and the concentration of its votes."""

MIN_THRESHOLD, MAX_THRESHOLD = 0.35, 0.55
"""The familiarity below which a sample is rejected, if few or if many clusters are unfamiliar."""

MIN_GAP = 0.3
"""A sample this far below nearly all familiar ones is rejected, however few are like it."""

REFERENCE_QUANTILE = 0.8
"""The best matches of the classes have familiarity 1 here, even if most classes are absent."""


class UnknownComponent(nn.Module):
    """Cluster the target, and reject the clusters that resemble no class.

    A cluster's familiarity is its cosine to the nearest source mean, relative to the best matches.
    An outlier of a class joins a familiar cluster, whereas an unknown class forms its own. A sample
    gets the familiarity of the clusters near it, or less if it is far from all of them.

    Attributes:
        centroids: ``[k, r + 1]`` unit vectors, of the target's clusters and of the class means.
        familiarity: ``[k]`` their familiarity.
        similarity: The median cosine of a sample to its nearest centroid.
        threshold: The familiarity at which the probability of no class is 0.5.
    """

    centroids: Tensor
    familiarity: Tensor
    similarity: Tensor
    threshold: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centroids", torch.zeros(1, 1))
        for name in ("familiarity", "similarity", "threshold"):
            self.register_buffer(name, torch.ones(1))

    def forward(self, points: Tensor) -> Tensor:
        """Map ``[n, r + 1]`` unit vectors to their ``[n]`` probabilities of being in no class."""
        return (CLUSTER_SIZE * (self.threshold - self._compute_familiarity(points))).sigmoid()

    def reset(self, means: Tensor, similarity: Tensor) -> None:
        """Make the source's ``[c, r + 1]`` class means the only clusters."""
        self.centroids, self.familiarity = means, torch.ones_like(means[:, 0])
        self.similarity = similarity.view(1).clone()
        self.threshold = torch.full_like(self.similarity, MAX_THRESHOLD)

    def fit(self, points: Tensor, means: Tensor, similarity: Tensor) -> None:
        """Fit to the target.

        Args:
            points: ``[n, r + 1]`` unit vectors of the target.
            means: ``[c, r + 1]`` those of the source's class means.
            similarity: A source sample's mean cosine to the nearest class mean.
        """
        self.reset(means, similarity)
        if len(points) < CLUSTER_SIZE:
            return
        centroids = find_centroids(points, max(len(points) // CLUSTER_SIZE, 2 * len(means)))
        if not len(centroids):
            return
        cosines = centroids @ means.T
        # The lower bound rejects a target in which no class has a match.
        reference = cosines.amax(dim=0).quantile(REFERENCE_QUANTILE)
        reference = reference.maximum(MAX_THRESHOLD * similarity)
        self.familiarity = torch.cat([cosines.amax(dim=1) / reference, self.familiarity])
        self.centroids = torch.cat([centroids, means])  # the means serve a later sample's class
        self.similarity = (points @ centroids.T).amax(dim=1).quantile(0.5).view(1)

        # Hard samples of known classes are unfamiliar too. But they are a minority, and they are
        # not separated from the familiar samples by a gap.
        familiarity = self._compute_familiarity(points)
        familiar = familiarity[familiarity >= MAX_THRESHOLD]
        threshold = 2 * MAX_THRESHOLD * (1 - len(familiar) / len(points))
        if len(familiar):
            threshold = max(threshold, float(familiar.quantile(1 / CLUSTER_SIZE)) - MIN_GAP)
        self.threshold = points.new_tensor([threshold]).clamp(MIN_THRESHOLD, MAX_THRESHOLD)

    def _compute_familiarity(self, points: Tensor) -> Tensor:
        cosines = F.linear(points, self.centroids)
        votes = (CLUSTER_SIZE * cosines).softmax(dim=1) @ self.familiarity
        return votes.minimum(cosines.amax(dim=1) / self.similarity)
