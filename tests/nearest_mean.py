"""A minimal method that supports updates, new classes and rejection."""

import torch
import torch.nn.functional as F

from gda.methods import Method


class NearestMean(Method):
    """Moves each class mean to its labelled samples, and records the last domains."""

    def __init__(self, in_features, num_classes, *, reject: bool = False):
        super().__init__(in_features, num_classes)
        self.reject = reject
        self.register_buffer("means", torch.zeros(num_classes, in_features))

    def refresh(self, domains):
        self.domains = domains
        self.move_means(domains.source, domains.labels)

    def adapt(self, domains):
        self.domains = domains
        if domains.shots is not None:
            self.move_means(domains.shots, domains.shot_labels)
        if len(domains.target) == 1:
            raise RuntimeError("failed after changing the means")

    def move_means(self, features, labels):
        for label in labels.unique():
            self.means[label] = features[labels == label].mean(dim=0)

    def add_classes(self, old_positions, num_classes):
        means = torch.zeros(num_classes, self.in_features)
        self.means, self.num_classes = means.index_copy(0, old_positions, self.means), num_classes

    def embed(self, features):
        return features

    def compute_distances(self, features):
        return (features[:, None] - self.means).norm(dim=2)

    def predict(self, features):
        return F.softmin(self.compute_distances(features), dim=1)

    def predict_unknown(self, features):
        return (self.compute_distances(features).amin(dim=1) - 15).sigmoid()
