"""Label-free estimates for a fitted model: accuracy, target classes and samples to label."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gda.analysis.sampling import (
    sample_balanced_indices,
    sample_indices,
    validate_vector,
)
from gda.data import Batch, Images
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.estimator.inputs import (
    InputSchema,
    LabeledSamples,
    convert_samples,
    encode_labels,
    read_labeled_samples,
    read_samples,
    take_rows,
)
from gda.methods import Propagation

MAX_SOURCE_SAMPLES, MAX_TARGET_SAMPLES = 3000, 4000
# On 9 in 10 tasks, the error rate is within this factor and this margin of its estimate.
ERROR_FACTOR, ERROR_MARGIN = 3, 0.02
SELECTED_SAMPLES_PER_CLASS = 2
# False positives of an absent class grow with the size of the present classes, up to a limit.
FALSE_POSITIVE_FRACTION, MAX_FALSE_POSITIVES = 0.015, 5


@dataclass(frozen=True)
class ModelOutputs:
    """One model's outputs on the data of an :class:`Assessment`.

    Attributes:
        model: The fitted estimator.
        features: The backbone's features of a subsample of each domain.
        target_indices: ``[m]`` indices of the target's subsample.
        probabilities: ``[n, c]`` class probabilities of the whole target.
    """

    model: DomainAdapter
    features: Batch
    target_indices: np.ndarray
    probabilities: np.ndarray

    def compute_embedding(self) -> Batch:
        """Return ``features`` mapped to the model's embedding space."""
        network = self.model.network_
        return self.features.map(lambda x: network.map_chunks(network.embed, x))

    def compute_novel_fraction(self) -> float:
        """Return the fraction of the target's subsample that exceeds the novelty threshold."""
        return float(self.model.network_.find_unknown(self.features.target).numpy().mean())


@dataclass(frozen=True)
class Assessment:
    """The result of :func:`assess`. No attribute depends on a target label.

    Attributes:
        estimated_accuracy: The model's estimated accuracy on the target, in ``[0, 1]``.
        estimated_source_only_accuracy: The same estimate for the baseline.
        target_classes: The classes detected in the target.
        novel_share: The fraction of the target that the model rejects as of no known class.
        to_label: Indices of the target samples to label next, two per class, best first.
        adapted: The model's features and probabilities, from which the estimates are computed.
        unadapted: The baseline's features and probabilities.
    """

    estimated_accuracy: float
    estimated_source_only_accuracy: float
    target_classes: list[str]
    novel_share: float
    to_label: np.ndarray
    adapted: ModelOutputs = field(repr=False)
    unadapted: ModelOutputs = field(repr=False)

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The bounds around ``estimated_accuracy`` that hold the accuracy on 9 in 10 tasks."""
        return compute_accuracy_interval(self.estimated_accuracy)


def compute_accuracy_interval(estimate: float) -> tuple[float, float]:
    """Return the lower and upper bound of the 90% interval around an accuracy ``estimate``."""
    error = 1 - estimate
    low, high = 1 - ERROR_FACTOR * error - ERROR_MARGIN, 1 - error / ERROR_FACTOR + ERROR_MARGIN
    return max(low, 0.0), min(high, 1.0)


def assess(
    model: DomainAdapter,
    baseline: DomainAdapter,
    X: Any,
    y: Any = None,
    *,
    X_target: Any,
    X_labeled: Any = None,
    y_labeled: Any = None,
    rejected: Any = None,
) -> Assessment:
    """Estimate a model's accuracy on its target, without target labels.

    The estimate is the mean probability that ``auto``, which calibrates itself on the target,
    assigns to the model's predictions. It uses at most 3,000 source and 4,000 target samples.

    Args:
        model: A fitted estimator.
        baseline: ``model.source_only()``, fitted to the same source.
        X: The source samples that ``model`` was fitted to.
        y: Their labels, unless ``X`` holds them.
        X_target: The ``n`` target samples that ``model`` was fitted to.
        X_labeled: The labelled target samples that ``model`` was fitted to, if any.
        y_labeled: Their labels, unless ``X_labeled`` holds them.
        rejected: ``[n]`` boolean mask of the target samples labelled unknown. They count towards
            ``novel_share``, and towards neither accuracy estimate nor ``target_classes``.

    Returns:
        The estimates, the detected classes and the samples to label next.

    Raises:
        InputError: If ``model`` or ``baseline`` was fitted to other data.
    """
    columns = model.schema_.columns
    source = read_labeled_samples(X, y, columns=replace(columns, id=None))
    target, labeled = read_samples(X_target, model.classes_, columns), None
    if X_labeled is not None:
        labeled = read_labeled_samples(
            X_labeled, y_labeled, model.classes_, source.class_names, columns
        )
    adapted, unadapted = _compute_outputs(model, baseline, source, target, labeled)
    indices = adapted.target_indices
    if rejected is None:
        accepted, novel_share = np.ones(len(indices), bool), adapted.compute_novel_fraction()
    else:
        rejected = validate_vector(rejected, len(target), "rejected").astype(bool)
        accepted, novel_share = ~rejected[indices], float(rejected.mean())

    features, posterior = unadapted.features, _estimate_posterior(adapted, unadapted)

    def estimate_accuracy(outputs: ModelOutputs) -> float:
        predicted = torch.from_numpy(outputs.probabilities[indices]).argmax(dim=1, keepdim=True)
        expected_correct = posterior.gather(1, predicted)[torch.from_numpy(accepted)]
        return float(expected_correct.mean()) if accepted.any() else 0.0

    predicted = torch.from_numpy(adapted.probabilities[indices]).argmax(dim=1)
    confidence = posterior[torch.arange(len(posterior)), predicted]
    is_present = detect_classes(
        predicted.numpy()[accepted], confidence.numpy()[accepted], len(model.classes_)
    )
    if features.shot_labels is not None:
        is_present[features.shot_labels.numpy()] = True
    label_count = SELECTED_SAMPLES_PER_CLASS * max(int(is_present.sum()), 1)
    return Assessment(
        estimated_accuracy=estimate_accuracy(adapted),
        estimated_source_only_accuracy=estimate_accuracy(unadapted),
        target_classes=model.classes_[is_present].astype(str).tolist(),
        novel_share=novel_share,
        to_label=model.select_samples(label_count),
        adapted=adapted,
        unadapted=unadapted,
    )


def detect_classes(predicted: np.ndarray, confidence: np.ndarray, class_count: int) -> np.ndarray:
    """Detect the classes with more correct predictions than false positives would explain.

    The threshold scales with the typical class size, so one sample suffices in a small target.

    Args:
        predicted: ``[n]`` predicted class indices.
        confidence: ``[n]`` the probability that each is correct.
        class_count: The number of source classes.

    Returns:
        ``[class_count]`` boolean mask. The most frequently predicted class is always set.
    """
    if not len(predicted):
        return np.zeros(class_count, bool)
    counts = np.bincount(predicted)
    typical_size = np.square(counts).sum() / counts.sum()
    threshold = min(FALSE_POSITIVE_FRACTION * typical_size, MAX_FALSE_POSITIVES)
    is_present = np.bincount(predicted, confidence, minlength=class_count) >= threshold
    is_present[counts.argmax()] = True
    return is_present


def _compute_outputs(
    model: DomainAdapter,
    baseline: DomainAdapter,
    source: LabeledSamples,
    target: Any,
    labeled_target: LabeledSamples | None,
) -> tuple[ModelOutputs, ModelOutputs]:
    """Run both models on one subsample."""
    if len(getattr(model, "label_distributions_", ())) != len(target):
        raise InputError("model was not fitted to this target: pass the X_target of its fit.")
    if not np.array_equal(model.classes_, getattr(baseline, "classes_", ())):
        raise InputError("baseline must be model.source_only(), fitted to the same source.")
    classes = model.classes_.astype(str)
    target_indices = sample_indices(len(target), MAX_TARGET_SAMPLES)
    source_schema = model.schema_
    if model.plan_.images:  # as in fit, each domain has its own value_range
        images = convert_samples(source.values, model.network_.encoder, InputSchema())
        assert isinstance(images, Images)
        source_schema = replace(source_schema, value_range=images.value_range)

    def extract_labeled(estimator: DomainAdapter, samples: LabeledSamples) -> tuple[Tensor, Tensor]:
        indices = sample_balanced_indices(samples.labels, max(MAX_SOURCE_SAMPLES, 2 * len(classes)))
        labels = encode_labels(samples.labels[indices].astype(str), classes, "y")
        return estimator.features(take_rows(samples.values, indices)), labels

    def extract_features(estimator: DomainAdapter) -> Batch:
        estimator = copy.copy(estimator)
        estimator.schema_ = source_schema
        source_features = extract_labeled(estimator, source)
        estimator.schema_ = model.schema_
        batch = Batch(*source_features, estimator.features(take_rows(target, target_indices)))
        if labeled_target is None:
            return batch
        features, labels = extract_labeled(estimator, labeled_target)
        return replace(batch, shots=features, shot_labels=labels)

    features = extract_features(model)
    adapted = ModelOutputs(model, features, target_indices, model.label_distributions_)
    if baseline is not model and (baseline.plan_.finetune or baseline.plan_ != model.plan_):
        features = extract_features(baseline)
    probabilities = getattr(baseline, "label_distributions_", np.empty(0))
    if len(probabilities) != len(target):
        probabilities = baseline.predict_proba(target)
    return adapted, ModelOutputs(baseline, features, target_indices, probabilities)


def _estimate_posterior(adapted: ModelOutputs, unadapted: ModelOutputs) -> Tensor:
    """Return the ``[m, c]`` probabilities that ``auto`` gives the target's subsample."""
    model, present = adapted.model, None
    if isinstance(method := model.network_.method, Propagation) and method.adapting:
        return torch.from_numpy(adapted.probabilities[adapted.target_indices])
    if model.target_classes is not None:
        present = encode_labels(model.target_classes, model.classes_, "target_classes").tolist()

    def predict_target(features: Batch) -> Tensor:
        sizes = features.target.size(1), len(model.classes_)
        method = Propagation(*sizes, present=present, balanced=model.balanced)
        method.refresh(features)
        return method.transduce(features.target)

    posterior = predict_target(adapted.features)
    if unadapted.features is adapted.features:
        return posterior
    # A trained backbone passes on its model's errors, so either one alone would favour its model.
    return (posterior + predict_target(unadapted.features)) / 2
