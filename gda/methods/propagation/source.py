"""The model of the source, which holds all that adaptation needs of it."""

import math
import warnings

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch_geometric.utils import scatter

from gda.methods.propagation.constants import LABEL_NOISE, MIN_SQUARED_NORM
from gda.methods.propagation.means import ClassMeans, compute_whitening


class SourceModel(nn.Module):
    """The mean of two classifiers that err differently: class means and a logistic regression.

    Attributes:
        classifier: The class means, under the source's covariance.
        covariance: ``[r, r]`` the within-class covariance.
        row_count: The number of samples behind it.
        weight: ``[c, r]`` the regression's weights.
        bias: ``[c]`` its intercepts.
        expected_ratios: ``[c]`` each class's expected share of the target, times ``c``.
        is_regressed: ``[c]`` false for a class that was added after the regression was fitted.
        concentration: The factor that turns scores into calibrated logits on the source.
        similarity: A source sample's mean cosine to the nearest class mean.
    """

    covariance: Tensor
    row_count: Tensor
    weight: Tensor
    bias: Tensor
    expected_ratios: Tensor
    is_regressed: Tensor
    concentration: Tensor
    similarity: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.classifier = ClassMeans(torch.zeros(num_classes, 1), torch.ones(1, 1))
        self.register_buffer("covariance", torch.ones(1, 1))
        self.register_buffer("weight", torch.zeros(num_classes, 1))
        self.register_buffer("bias", torch.zeros(num_classes))
        self.register_buffer("expected_ratios", torch.ones(num_classes))
        self.register_buffer("is_regressed", torch.ones(num_classes, dtype=torch.bool))
        for name in ("row_count", "concentration", "similarity"):
            self.register_buffer(name, torch.ones(()))

    def forward(self, points: Tensor, scale: Tensor) -> Tensor:
        """Map ``[n, r]`` samples to ``[n, c]`` scores, with the regression's times ``scale``."""
        cosines = self.classifier(points)
        regression = scale * F.linear(points, self.weight, self.bias)
        regression = regression + cosines.mean(dim=1, keepdim=True)
        return torch.where(self.is_regressed, (cosines + regression) / 2, cosines)

    def match_scale(self, points: Tensor) -> Tensor:
        """Return the ``scale`` that gives both classifiers an equal spread on ``points``."""
        spreads = (self.classifier(points), F.linear(points, self.weight, self.bias))
        cosine, regression = (x.std(dim=1, correction=0).mean() for x in spreads)
        return (cosine / regression).nan_to_num(0, 0)

    def fit(self, points: Tensor, labels: Tensor, domains: Tensor | None, whiten: bool) -> None:
        """Estimate the model.

        Args:
            points: ``[n, r]`` samples.
            labels: ``[n]`` class indices, from 0 without gaps.
            domains: ``[n]`` domain indices. Each domain's shift is removed from the class means.
            whiten: Whether to use the whole covariance, or only its mean variance.
        """
        counts = labels.bincount()
        means = scatter(points, labels, reduce="mean")
        residuals = points - means[labels]
        self.covariance = residuals.T @ residuals / len(points)
        if domains is not None:
            points = points - _estimate_domain_shifts(points, labels, domains)[domains]
            means = scatter(points, labels, reduce="mean")
        self.row_count = points.new_tensor(len(points))
        self.classifier = ClassMeans(means, compute_whitening(self.covariance, whiten))
        self.weight, self.bias = _fit_regression(points, labels)
        self.is_regressed = torch.ones_like(counts, dtype=torch.bool)

        cosines = self.classifier(points, F.one_hot(labels) * (counts > 1) / counts)
        self.similarity = cosines.amax(dim=1).mean()
        self.concentration = points.new_tensor(_fit_concentration(cosines, labels))

    def embed_means(self) -> Tensor:
        """Return the ``[c, r + 1]`` unit vectors of the class means."""
        return self.classifier.embed(self.classifier.means)

    def measure_distance(self, steps: Tensor, shares: Tensor) -> Tensor:
        """Return the RMS length of ``[c, r]`` ``steps``, in units of the within-class RMS radius.

        Args:
            steps: The displacement of each class mean.
            shares: ``[c]`` the classes' weights, which sum to 1.
        """
        whitening = self.classifier.whitening
        squared_radius = (self.covariance @ whitening * whitening).sum().clamp_min(1)
        return (shares @ (steps @ whitening).square().sum(dim=1) / squared_radius).sqrt()

    def append_classes(self, means: Tensor) -> None:
        """Add classes with the ``[k, r]`` ``means``."""
        count = len(means)
        self.classifier.means = torch.cat([self.classifier.means, means])
        self.weight, self.bias = F.pad(self.weight, (0, 0, 0, count)), F.pad(self.bias, (0, count))
        self.expected_ratios = F.pad(self.expected_ratios, (0, count), value=1)
        self.is_regressed = F.pad(self.is_regressed, (0, count))


def _estimate_domain_shifts(points: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
    """Solve ``point = mean[label] + shift[domain]`` by least squares, with the smallest shifts."""
    indicators = F.one_hot(domains).to(points)
    indicators = indicators - scatter(indicators, labels, reduce="mean")[labels]
    identity = torch.eye(indicators.size(1)).to(points)
    return torch.linalg.solve(indicators.T @ indicators + identity, indicators.T @ points)


def _fit_regression(points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ``[c, r]`` weights and ``[c]`` intercepts of a class-balanced regression."""
    if not labels.any():
        return torch.zeros_like(points[:1]), points.new_zeros(1)
    regression = LogisticRegression(C=MIN_SQUARED_NORM / points.size(1), class_weight="balanced")
    with warnings.catch_warnings(action="ignore"):  # of slow convergence, and of small classes
        regression.fit(points.cpu().numpy(), labels.cpu().numpy())
    weight, bias = points.new_tensor(regression.coef_), points.new_tensor(regression.intercept_)
    if len(bias) == 1:
        return torch.cat([-weight, weight]), torch.cat([-bias, bias])
    return weight.contiguous(), bias


def _fit_concentration(cosines: Tensor, labels: Tensor) -> float:
    """Return the factor of ``cosines`` that minimises the class-balanced cross entropy."""
    weights = 1 / labels.bincount()[labels]

    def compute_loss(log_factor: float) -> float:
        logits = math.exp(log_factor) * cosines
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=LABEL_NOISE)
        return float(losses @ weights)

    bounds = (0, -2 * math.log(LABEL_NOISE))
    return math.exp(minimize_scalar(compute_loss, bounds=bounds, options={"xatol": LABEL_NOISE}).x)
