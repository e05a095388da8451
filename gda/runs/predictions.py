"""A fitted model's predictions and scores for samples on disk."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gda.analysis import Score, score
from gda.data import ColumnRoles, Domain, read_domain, write_csv
from gda.data.graphs import Nodes
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.estimator.inputs import read_samples
from gda.estimator.rejection import (
    UNKNOWN_INDEX,
    UNKNOWN_LABEL,
    encode_predictions,
    require_no_unknown_class,
)
from gda.runs.tasks import (
    drop_files,
    find_missing_edge_columns,
    find_unreadable_images,
    require_columns,
)
from gda.training import Reporter

logger = logging.getLogger(__name__)

NO_LABELS_MESSAGE = (
    "{} has no sample whose label is one of the model's classes: for a table, pass --label-column."
)
UNSCORED_MESSAGE = "Not in the source, so not scored: "


@dataclass(frozen=True)
class Predictions:
    """The rows of ``predictions.csv``, in the order of the input.

    Attributes:
        names: The path, id or row index of each sample.
        labels: The predicted class, or ``"unknown"`` for a rejected sample.
        confidences: ``[n]`` the highest class probability.
        novelty: ``[n]`` scores from 0 to 1, high for a sample of no source class.
        rejected: ``[n]`` a mask of the rejected samples, or ``None`` if rejection is off.
        name_header: The header of ``names``.
    """

    names: list[str]
    labels: list[str]
    confidences: np.ndarray
    novelty: np.ndarray
    rejected: np.ndarray | None = None
    name_header: str = "path"

    def write(self, path: Path) -> None:
        """Write the predictions as CSV, atomically.

        Args:
            path: The output file.
        """
        scores = np.array([self.confidences, self.novelty], dtype=float).round(6).tolist()
        header = (self.name_header, "label", "confidence", "novelty")
        write_csv(path, header, zip(self.names, self.labels, *scores, strict=True))


def predict(
    model: DomainAdapter,
    samples: Path,
    *,
    reject: bool = False,
    skip_unreadable: bool = False,
    columns: ColumnRoles | None = None,
) -> Predictions:
    """Predict a label for each image or vector at a path.

    Args:
        model: A fitted estimator.
        samples: Any input of :func:`gda.data.read_domain`.
        reject: Label the samples of no class ``unknown``, even if ``model.reject`` is false.
        skip_unreadable: Skip images that cannot be decoded.
        columns: A table's id, group or time column. Default: those of the fit.

    Returns:
        One prediction for each sample, in the order of the input.
    """
    domain = read_model_input(model, samples, columns or ColumnRoles(), skip_unreadable)
    return create_predictions(model, domain, reject=reject)


def evaluate(
    model: DomainAdapter,
    labeled: Path,
    *,
    skip_unreadable: bool = False,
    columns: ColumnRoles | None = None,
) -> Score:
    """Score a model on the labelled images or vectors at a path.

    Args:
        model: A fitted estimator.
        labeled: Any input of :func:`gda.data.read_domain` that has labels.
        skip_unreadable: Skip images that cannot be decoded.
        columns: A table's label, group or time column. Default: those of the fit.

    Returns:
        The score on the samples whose label is in ``model.classes_``.
    """
    domain = read_model_input(model, labeled, columns or ColumnRoles(), skip_unreadable)
    if not domain.columns.edge_names:  # else unlabelled rows inform their neighbours
        domain = domain.labeled()
    result = score(domain.labels, model.predict(domain), model.classes_) if domain else None
    if result is None:
        raise InputError(NO_LABELS_MESSAGE.format(labeled))
    return result


def create_predictions(
    model: DomainAdapter, domain: Domain, *, is_fitted_target: bool = False, reject: bool = False
) -> Predictions:
    """Compute the label, confidence and novelty of each sample.

    Args:
        model: A fitted estimator.
        domain: The samples.
        is_fitted_target: Whether they are the model's target, which ``transduction_`` labels.
        reject: Label the samples of no class ``unknown``, even if ``model.reject`` is false.

    Returns:
        One prediction for each sample of ``domain``.
    """
    samples = read_samples(domain)
    network, features = model.network_, model.features(samples)
    if is_fitted_target:
        probabilities = model.label_distributions_
    elif isinstance(samples, Nodes):
        probabilities = model.predict_proba(samples)
    else:
        probabilities = network.map_chunks(network.predict, features).numpy()
    novelty = network.map_chunks(network.score_novelty, features).numpy()
    classes, rejected = model.classes_.astype(str), None
    labels = classes[probabilities.argmax(axis=1)]
    if reject or model.reject:
        require_no_unknown_class(classes)
        rejected = novelty > network.novelty_threshold
        if is_fitted_target and model.reject:  # the user's answers take precedence
            rejected = encode_predictions(model.transduction_, model.classes_) == UNKNOWN_INDEX
        labels = np.where(rejected, UNKNOWN_LABEL, labels)
    confidences = probabilities.max(axis=1)
    return Predictions(
        domain.names, labels.tolist(), confidences, novelty, rejected, domain.name_header
    )


def format_score(result: Score, reject: bool = False) -> str:
    """Format a score for the terminal.

    Args:
        result: From :func:`evaluate`.
        reject: Whether the model rejects samples, which adds the H-score if any is of no class.

    Returns:
        Accuracy and mean per-class accuracy, each with its 95% confidence interval.
    """
    template = "{}: {:.1%} (95% confidence interval {:.1%} to {:.1%})"
    class_interval = result.mean_class_accuracy_interval()
    lines = [
        template.format("Accuracy", result.accuracy, *result.accuracy_interval()),
        template.format("Mean per-class accuracy", result.mean_class_accuracy, *class_interval),
        f"Scored {result.totals.sum():,} samples of {len(result.classes)} classes",
    ]
    if result.left_out and reject:
        lines.append(format_rejection(result.unknown_recall, result.h_score))
    elif result.left_out:
        lines.append(UNSCORED_MESSAGE + ", ".join(result.left_out))
    return "\n".join(lines)


def format_rejection(unknown_recall: float, h_score: float) -> str:
    """Format those attributes of a :class:`~gda.analysis.Score` for the terminal."""
    return f"Samples of other classes: {unknown_recall:.1%} rejected, H-score {h_score:.1%}"


def read_model_input(
    model: DomainAdapter, path: Path, columns: ColumnRoles, skip_unreadable: bool
) -> Domain:
    """Read samples with a fitted model's classes and columns.

    Args:
        model: A fitted estimator.
        path: Any input of :func:`gda.data.read_domain`.
        columns: Roles that replace those of the fit.
        skip_unreadable: Skip images that cannot be decoded.

    Returns:
        The samples.
    """
    roles = model.schema_.columns.override(columns)
    domain = read_domain(path, classes=model.classes_.tolist(), columns=roles)
    require_columns(columns, {path: domain})
    for name in find_missing_edge_columns(roles, domain):
        logger.warning("%s has no column %r, which connected the rows in the fit.", path, name)
    if skip_unreadable:
        return drop_files(domain, find_unreadable_images([domain], Reporter(model.verbose)))
    return domain
