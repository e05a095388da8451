"""Domain discrepancy measures, t-SNE, and model selection by reverse validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from torch import Tensor

from gda.analysis.sampling import (
    sample_balanced_indices,
    sample_features,
    sample_indices,
    validate_matrix,
    validate_vector,
)
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.estimator.inputs import read_labeled_samples, read_samples, take_rows
from gda.graph import knn_graph, nearest, spectrum

MIN_DISTANCE_SAMPLES = 4
# Per sample, in units of the mean feature variance.
RIDGE_PENALTY = 0.1
TSNE_PERPLEXITY, TSNE_ITERATIONS, MIN_TSNE_SAMPLES = 25, 400, 8
HOLDOUT_STRIDE = 5


@dataclass(frozen=True)
class Plane:
    """A two-dimensional embedding of both domains, scaled to the unit square.

    Attributes:
        source: ``[n, 2]`` coordinates of the sampled source rows.
        target: ``[m, 2]`` coordinates of the sampled target rows.
        source_rows: ``[n]`` indices of those source rows.
        target_rows: ``[m]`` indices of those target rows.
    """

    source: np.ndarray
    target: np.ndarray
    source_rows: np.ndarray
    target_rows: np.ndarray


def a_distance(source: Any, target: Any, *, max_samples: int = 1000) -> float:
    """Compute the proxy A-distance ``2 (1 − 2ε)`` between two domains.

    ``ε`` is the leave-one-out error of a ridge classifier that separates equally many source and
    target samples. See Ganin et al. (2016), https://arxiv.org/abs/1505.07818.

    Args:
        source: ``[n, d]`` features.
        target: ``[m, d]`` features.
        max_samples: The maximum number of samples per domain.

    Returns:
        The distance: 0 for indistinguishable domains, 2 for linearly separable ones.
    """
    source, target = _sample_equal_sizes(source, target, max_samples)
    if len(source) < MIN_DISTANCE_SAMPLES:
        raise InputError(
            f"a_distance requires at least {MIN_DISTANCE_SAMPLES} samples per domain, "
            f"got {len(source)}."
        )
    domain_labels = torch.arange(2).repeat_interleave(len(source))
    error = _compute_leave_one_out_errors(torch.cat([source, target]), domain_labels).mean()
    return max(0.0, float(2 * (1 - 2 * error)))


def joint_error(
    source: Any, source_labels: Any, target: Any, target_labels: Any, *, max_samples: int = 2000
) -> float:
    """Compute the joint error ``λ = ε_s + ε_t`` of one classifier fitted to both domains.

    ``ε_s`` and ``ε_t`` are the leave-one-out errors of a ridge classifier. Adaptation cannot
    remove this error while the features are fixed.

    Args:
        source: ``[n, d]`` features.
        source_labels: ``[n]`` labels.
        target: ``[m, d]`` features.
        target_labels: ``[m]`` labels.
        max_samples: The maximum number of samples per domain.

    Returns:
        The sum of both error rates, in ``[0, 2]``.
    """
    source, source_names = _sample_labeled_features(source, source_labels, "source", max_samples)
    target, target_names = _sample_labeled_features(target, target_labels, "target", max_samples)
    labels = np.unique(np.concatenate([source_names, target_names]), return_inverse=True)[1]
    errors = _compute_leave_one_out_errors(torch.cat([source, target]), torch.from_numpy(labels))
    return float(errors[: len(source)].mean()) + float(errors[len(source) :].mean())


def domain_spectra(
    source: Any, target: Any, *, k: int = 5, max_samples: int = 400
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the Laplacian spectrum of each domain's k-nearest-neighbour graph.

    SPA aligns these spectra: Xiao et al. (2023), https://arxiv.org/abs/2310.17594.

    Args:
        source: ``[n, d]`` features.
        target: ``[m, d]`` features.
        k: The number of neighbours per node.
        max_samples: The maximum number of nodes per graph.

    Returns:
        The source's and the target's ascending eigenvalues, each ``[min(n, m, max_samples)]``.
    """
    source, target = _sample_equal_sizes(source, target, max_samples)
    return spectrum(knn_graph(source, k)).numpy(), spectrum(knn_graph(target, k)).numpy()


def compute_spectral_distance(source_spectrum: np.ndarray, target_spectrum: np.ndarray) -> float:
    """Return the Euclidean distance between the two ``[n]`` results of :func:`domain_spectra`."""
    return float(np.linalg.norm(source_spectrum - target_spectrum))


def source_accuracy(
    model: DomainAdapter, X: Any, y: Any = None, *, max_samples: int = 5000
) -> float:
    """Compute a model's accuracy on its source, which adaptation should preserve.

    Args:
        model: A fitted estimator.
        X: Source samples, in any form that ``fit`` accepts.
        y: Their labels, unless ``X`` holds them.
        max_samples: The maximum number of samples to score.

    Returns:
        The accuracy, in ``[0, 1]``.
    """
    source = read_labeled_samples(X, y)
    indices = sample_indices(len(source.labels), max_samples)
    predicted = model.predict(take_rows(source.values, indices))
    return float((predicted == source.labels[indices]).mean())


def neighbor_accuracy(
    features: Any,
    probabilities: Any,
    labels: Any,
    classes: Any,
    *,
    k: int = 5,
    max_samples: int = 5000,
) -> float:
    """Compute the accuracy of pseudo-labels aggregated from each sample's nearest neighbours.

    SPA's neighbour term can help where this exceeds the model's own accuracy, which is the
    accuracy of naive pseudo-labels (NPL).

    Args:
        features: ``[n, d]`` embedding of the target.
        probabilities: ``[n, c]`` predicted class probabilities.
        labels: ``[n]`` true labels.
        classes: ``[c]`` class of each column of ``probabilities``.
        k: The number of neighbours, by cosine similarity.
        max_samples: The maximum number of samples to score.

    Returns:
        The accuracy, in ``[0, 1]``.
    """
    subsample, indices = sample_features(features, "features", max_samples)
    probabilities = validate_matrix(probabilities, "probabilities")
    if len(subsample) < 2:
        raise InputError(f"neighbor_accuracy requires at least 2 samples, got {len(subsample)}.")
    if (shape := [*probabilities.shape]) != (expected := [len(features), len(classes)]):
        raise InputError(f"probabilities must have shape {expected}, got {shape}.")
    votes = probabilities[indices][nearest(subsample, k, metric="cosine")].sum(dim=1)
    labels = validate_vector(labels, len(features), "labels")[indices].astype(str)
    return float((np.asarray(classes).astype(str)[votes.argmax(dim=1).numpy()] == labels).mean())


def tsne(source: Any, target: Any, *, max_samples: int = 500) -> Plane:
    """Embed both domains in two dimensions with one t-SNE, initialised by PCA.

    Args:
        source: ``[n, d]`` features.
        target: ``[m, d]`` features.
        max_samples: The maximum number of samples per domain.

    Returns:
        The coordinates and indices of the sampled rows. Fewer than 8 samples get PCA alone.
    """
    from sklearn.manifold import TSNE

    source, source_rows = sample_features(source, "source", max_samples)
    target, target_rows = sample_features(target, "target", max_samples)
    features = torch.cat([source, target]).double()
    features -= features.mean(dim=0)
    features /= features.abs().max().clamp_min(1e-30)
    # The Gram matrix yields two principal components even for one-dimensional features.
    eigenvalues, eigenvectors = torch.linalg.eigh(features @ features.T)
    points = (eigenvectors[:, -2:] * eigenvalues[-2:].clamp_min(0).sqrt()).numpy()
    if len(points) >= MIN_TSNE_SAMPLES and points.any():
        points = TSNE(
            perplexity=min(TSNE_PERPLEXITY, (len(points) - 1) / 3),
            max_iter=TSNE_ITERATIONS,
            init=1e-4 * points / points.std(),
            angle=0.8,
            random_state=0,
        ).fit_transform(features.numpy())
    points = points - (points.min(axis=0) + points.max(axis=0)) / 2
    points = 0.5 + points / np.ptp(points, axis=0).clip(min=1e-30)
    return Plane(points[: len(source)], points[len(source) :], source_rows, target_rows)


def reverse_validation(
    model: DomainAdapter, X: Any, y: Any = None, X_target: Any = None, *, max_samples: int = 5000
) -> float:
    """Score hyperparameters without target labels, by adapting to the target and back.

    One clone of ``model`` labels the target. A second is fitted to those labels, adapted to the
    source, and scored on a held-out fifth of it. The score ranks hyperparameters; it does not
    estimate the target accuracy. See Ganin et al. (2016), https://arxiv.org/abs/1505.07818.

    Args:
        model: The estimator to clone. It is not modified.
        X: Source samples, in any form that ``fit`` accepts.
        y: Their labels, unless ``X`` holds them.
        X_target: Target samples. Required.
        max_samples: The maximum number of samples per domain.

    Returns:
        The reverse model's accuracy on the held-out source samples, in ``[0, 1]``.
    """
    if X_target is None:
        raise InputError("reverse_validation requires X_target, got None.")
    labeled = read_labeled_samples(X, y)
    samples, labels = labeled.values, labeled.labels
    indices = np.random.default_rng(0).permutation(sample_balanced_indices(labels, max_samples))
    test = indices[np.argsort(labels[indices], stable=True)][1::HOLDOUT_STRIDE]
    train = np.setdiff1d(indices, test)
    source, target = take_rows(samples, train), read_samples(X_target)
    target = take_rows(target, sample_indices(len(target), max_samples))

    forward_model = clone(model).set_params(checkpoint=None, log_with=None)
    pseudo_labels = forward_model.fit(source, labels[train], X_target=target).transduction_
    if len(np.unique(pseudo_labels)) == 1:
        return float((labels[test] == pseudo_labels[0]).mean())
    # The prior on the target's classes does not apply to the source.
    reverse_model = clone(forward_model).set_params(target_classes=None, balanced=False)
    reverse_model.fit(target, pseudo_labels, X_target=source)
    return float((reverse_model.predict(take_rows(samples, test)) == labels[test]).mean())


def rank_settings(
    model: DomainAdapter,
    grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]],
    X: Any,
    y: Any = None,
    X_target: Any = None,
    *,
    max_samples: int = 5000,
) -> list[tuple[dict[str, Any], float]]:
    """Rank the points of a parameter grid by :func:`reverse_validation`, at two fits each.

    Args:
        model: The estimator to clone. It is not modified.
        grid: Values of its parameters, as for scikit-learn's ``ParameterGrid``.
        X: Source samples, in any form that ``fit`` accepts.
        y: Their labels, unless ``X`` holds them.
        X_target: Target samples. Required.
        max_samples: The maximum number of samples per domain.

    Returns:
        ``(parameters, score)`` pairs, highest score first.
    """

    def score_parameters(parameters: dict[str, Any]) -> float:
        candidate = clone(model).set_params(**parameters)
        return reverse_validation(candidate, X, y, X_target, max_samples=max_samples)

    scores = [(parameters, score_parameters(parameters)) for parameters in ParameterGrid(grid)]
    return sorted(scores, key=lambda pair: -pair[1])


def _sample_equal_sizes(source: Any, target: Any, limit: int) -> tuple[Tensor, Tensor]:
    source, target = validate_matrix(source, "source"), validate_matrix(target, "target")
    if source.size(1) != target.size(1):
        raise InputError(f"source has {source.size(1)} features, but target has {target.size(1)}.")
    limit = min(limit, len(source), len(target))
    return source[sample_indices(len(source), limit)], target[sample_indices(len(target), limit)]


def _sample_labeled_features(
    values: Any, labels: Any, name: str, limit: int
) -> tuple[Tensor, np.ndarray]:
    features, indices = sample_features(values, name, limit)
    return features, validate_vector(labels, len(values), f"{name}_labels")[indices].astype(str)


def _compute_leave_one_out_errors(features: Tensor, labels: Tensor) -> Tensor:
    """Return ``[n]`` 0/1 errors of a ridge classifier, in closed form from the leverages."""
    features, one_hot = (features - features.mean(dim=0)).double(), F.one_hot(labels).double()
    features /= features.square().mean().sqrt().clamp_min(1e-30)
    if features.size(1) > len(features):  # QR preserves inner products in fewer columns.
        features = torch.linalg.qr(features.T, mode="r").R.T
    scatter = features.T @ features + RIDGE_PENALTY * len(features) * torch.eye(features.size(1))
    pseudoinverse = torch.linalg.solve(scatter, features.T)
    residuals = one_hot - one_hot.mean(dim=0) - features @ (pseudoinverse @ one_hot)
    leverage = (features * pseudoinverse.T).sum(dim=1, keepdim=True) + 1 / len(features)
    return ((one_hot - residuals / (1 - leverage)).argmax(dim=1) != labels).float()
