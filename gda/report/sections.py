"""The data behind the report's summary, embedding plots and measured scores."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gda.analysis import Assessment, Score, a_distance, domain_spectra, score, tsne
from gda.analysis.assessment import ModelOutputs
from gda.analysis.diagnostics import MIN_DISTANCE_SAMPLES, compute_spectral_distance
from gda.data import Task
from gda.estimator import DomainAdapter
from gda.estimator.rejection import UNKNOWN_LABEL

MAX_CONFUSION_CELLS = 3000
MAX_POINTS_PER_DOMAIN = 350
GOOD_ACCURACY, FAIR_ACCURACY = 0.9, 0.75
MIN_RELIABLE_SAMPLES = 30
# A smaller difference in accuracy is within the error of the estimates.
MIN_ACCURACY_CHANGE = 0.02
# Domain shift alone, without new classes, marks a smaller fraction as novel.
NOVEL_FRACTION_THRESHOLD = 0.12


class ConfusionCell(NamedTuple):
    """The number and the fraction of the samples of class ``label`` predicted as ``predicted``."""

    label: str
    predicted: str
    sample_count: int
    fraction: float


@dataclass(frozen=True)
class Evaluation:
    """Scores against true labels.

    Attributes:
        unadapted: The baseline's score.
        adapted: The model's score, with rejected samples as errors.
        gain: The difference in accuracy before rejection, which the baseline does not apply.
        cells: The non-zero cells of the model's confusion matrix, largest first.
    """

    unadapted: Score
    adapted: Score
    gain: float
    cells: list[ConfusionCell]

    @property
    def axis_indices(self) -> dict[str, int]:
        """The row and column index of each class in ``cells``."""
        names = {name for cell in self.cells for name in (cell.label, cell.predicted)}
        return {name: index for index, name in enumerate(sorted(names))}

    @property
    def error_cells(self) -> list[ConfusionCell]:
        """The off-diagonal ``cells``."""
        return [cell for cell in self.cells if cell.label != cell.predicted]


@dataclass(frozen=True)
class Projection:
    """One model's embedding of both domains. Spectra and distances need 4 samples per domain.

    Attributes:
        source: ``(x, y, label)`` of a subsample, in the unit square.
        target: ``(x, y, prediction)`` of a subsample.
        spectra: The source's and the target's Laplacian eigenvalues.
        a_distance: The proxy A-distance between the domains.
        spectral_distance: The distance between ``spectra``.
    """

    source: list[tuple[float, float, str]]
    target: list[tuple[float, float, str]]
    spectra: tuple[np.ndarray, np.ndarray] | None = None
    a_distance: float | None = None
    spectral_distance: float | None = None


class Reliability(NamedTuple):
    """The report's header. ``grade`` is its CSS class, and the other fields are its text."""

    grade: Literal["good", "fair", "poor"]
    headline: str
    advice: str
    adaptation_effect: str


def predict_labels(
    model: DomainAdapter, probabilities: np.ndarray, rejected: np.ndarray | None = None
) -> np.ndarray:
    """Return ``[n]`` class names for ``[n, c]`` probabilities, or ``unknown`` if ``rejected``."""
    labels = model.classes_.astype(str)[probabilities.argmax(axis=1)]
    return labels if rejected is None else np.where(rejected, UNKNOWN_LABEL, labels)


def evaluate_predictions(
    task: Task, assessment: Assessment, rejected: np.ndarray | None
) -> Evaluation | None:
    """Score both models on ``task.test``, or else on ``task.target``.

    Args:
        task: The domains.
        assessment: Holds both models and their probabilities on the target.
        rejected: Boolean mask of the scored domain's samples that are labelled ``unknown``.

    Returns:
        The scores, or ``None`` if no label is a source class.
    """
    model, labels = assessment.adapted.model, (task.test or task.target).labels
    baseline_probabilities, probabilities = (
        outputs.model.predict_proba(task.test) if task.test else outputs.probabilities
        for outputs in (assessment.unadapted, assessment.adapted)
    )
    before, after = (predict_labels(model, p) for p in (baseline_probabilities, probabilities))
    predictions = predict_labels(model, probabilities, rejected)
    return evaluate_labels(model.classes_, labels, before, after, predictions)


def evaluate_labels(
    classes: np.ndarray,
    labels: list[str | None],
    before: np.ndarray,
    after: np.ndarray,
    predictions: np.ndarray,
) -> Evaluation | None:
    """Score the predictions before and after an adaptation.

    Args:
        classes: The model's classes.
        labels: ``[n]`` true labels, with ``None`` for an unlabelled sample.
        before: ``[n]`` labels predicted before the adaptation.
        after: ``[n]`` labels predicted after it, without rejection.
        predictions: ``after``, with ``unknown`` for a rejected sample.

    Returns:
        The scores, or ``None`` if no label is in ``classes``.
    """
    unadapted, unrejected, adapted = (
        score(labels, predicted, classes) for predicted in (before, after, predictions)
    )
    if not (unadapted and unrejected and adapted):
        return None
    totals = dict(zip(adapted.classes, adapted.totals.tolist(), strict=True))
    pairs = zip(labels, predictions.tolist(), strict=True)
    counts = Counter(pair for pair in pairs if pair[0] in totals)
    cells = [
        ConfusionCell(str(label), predicted, count, count / totals[str(label)])
        for (label, predicted), count in counts.most_common(MAX_CONFUSION_CELLS)
    ]
    return Evaluation(unadapted, adapted, unrejected.accuracy - unadapted.accuracy, cells)


def project_embedding(
    outputs: ModelOutputs, assessment: Assessment, predictions: np.ndarray
) -> Projection:
    """Project a model's embedding with t-SNE, and measure the distance between the domains.

    Args:
        outputs: The model and its features.
        assessment: Source classes outside its ``target_classes`` are excluded, because they would
            keep even aligned domains apart.
        predictions: ``[n]`` the model's label for each target sample.

    Returns:
        The points, spectra and distances.
    """
    embedding, classes = outputs.compute_embedding(), outputs.model.classes_.astype(str)
    labels = classes[embedding.labels.numpy()]
    is_shared = np.isin(labels, assessment.target_classes or classes)
    source, target = embedding.source[is_shared.tolist()], embedding.target
    plane = tsne(source, target, max_samples=MAX_POINTS_PER_DOMAIN)
    predictions = predictions[outputs.target_indices]
    source_points = [*zip(*plane.source.T, labels[is_shared][plane.source_rows], strict=True)]
    target_points = [*zip(*plane.target.T, predictions[plane.target_rows], strict=True)]
    if min(len(source), len(target)) < MIN_DISTANCE_SAMPLES:
        return Projection(source_points, target_points)
    spectra = domain_spectra(source, target)
    distances = a_distance(source, target), compute_spectral_distance(*spectra)
    return Projection(source_points, target_points, spectra, *distances)


def summarize_reliability(
    assessment: Assessment, evaluation: Evaluation | None, rejection_enabled: bool
) -> Reliability:
    """Grade the predictions by measured accuracy if enough labels exist, else by the estimate.

    Args:
        assessment: The label-free estimates.
        evaluation: The measured scores, if any.
        rejection_enabled: Whether novel samples are already labelled ``unknown``.

    Returns:
        The grade and the text of the report's header.
    """
    if evaluation and evaluation.adapted.totals.sum() >= MIN_RELIABLE_SAMPLES:
        accuracy, gain = evaluation.adapted.accuracy, evaluation.gain
        verb, qualifier, evidence = "are", "", f"Accuracy on labelled samples is {accuracy:.0%}."
    elif len(assessment.adapted.probabilities) >= MIN_RELIABLE_SAMPLES:
        accuracy = assessment.estimated_accuracy
        gain = accuracy - assessment.estimated_source_only_accuracy
        verb, qualifier, evidence = "look", "probably ", f"Estimated accuracy is {accuracy:.0%}."
    else:
        advice = f"Estimates need at least {MIN_RELIABLE_SAMPLES} samples. Check each prediction."
        return Reliability("fair", "The target is too small to assess", advice, "")

    effect = f"Adaptation {qualifier}made little difference."
    if assessment.adapted.model is assessment.unadapted.model:
        effect = "Nothing was adapted: this is the source-only model."
    elif gain >= MIN_ACCURACY_CHANGE:
        effect = f"Adaptation {qualifier}raised accuracy."
    elif gain <= -MIN_ACCURACY_CHANGE:
        effect = f"Adaptation {qualifier}lowered accuracy: compare with --method source_only."

    if assessment.novel_share >= NOVEL_FRACTION_THRESHOLD and accuracy >= FAIR_ACCURACY:
        action = "those are labelled" if rejection_enabled else "--reject labels those"
        advice = (
            f"{evidence} That is for known classes only, and {assessment.novel_share:.0%} of the "
            f"target resembles none of them: {action} {UNKNOWN_LABEL}."
        )
        headline = "The target may hold classes that the source lacks"
        return Reliability("fair", headline, advice, effect)
    if accuracy >= GOOD_ACCURACY:
        advice = f"{evidence} Review the least confident samples below."
        return Reliability("good", f"These predictions {verb} reliable", advice, effect)
    if accuracy >= FAIR_ACCURACY:
        advice = f"{evidence} A few labels should improve it."
        return Reliability("fair", f"These predictions {verb} usable, with care", advice, effect)
    advice = f"{evidence} Label the suggested samples and adapt again, or try another backbone."
    return Reliability("poor", "Do not rely on these predictions yet", advice, effect)
