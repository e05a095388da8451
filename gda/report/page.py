"""Rendering ``report.html`` and ``to_label.csv``."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gda.analysis import assess, group_rejected
from gda.analysis.sampling import validate_vector
from gda.data import Domain, Task, write_csv
from gda.estimator import DomainAdapter
from gda.estimator.rejection import UNKNOWN_LABEL
from gda.files import write_bytes
from gda.report.gallery import build_gallery
from gda.report.graphs import summarize_graphs
from gda.report.sections import (
    evaluate_predictions,
    predict_labels,
    project_embedding,
    summarize_reliability,
)
from gda.version import __version__

MAX_GROUPS = 60

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gda.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["percent"] = lambda fraction, digits=0: f"{fraction:.{digits}%}"
TEMPLATES.filters["number"] = "{:,}".format


def write_report(
    output_directory: Path,
    task: Task,
    model: DomainAdapter,
    baseline: DomainAdapter,
    *,
    rejected: np.ndarray | None = None,
    budget: int | None = None,
) -> dict[str, Any]:
    """Write ``report.html`` and ``to_label.csv`` for a fitted model.

    Args:
        output_directory: The directory to write to. It is created if missing.
        task: The domains. Labels of ``task.test``, or else of ``task.target``, add measured scores.
        model: An estimator fitted to ``task.source`` and ``task.target``.
        baseline: ``model.source_only()``, fitted.
        rejected: Boolean mask over ``task.test``, or else ``task.target``, of the samples labelled
            ``unknown``. They count towards no class, and as errors if their label is a known class.
        budget: The number of samples in ``to_label.csv``. Default: two per detected class.

    Returns:
        The JSON-serialisable estimates and distances. None depends on a target label.
    """
    if rejected is not None:
        rejected = validate_vector(rejected, len(task.test or task.target), "rejected").astype(bool)
    target_rejected = None if task.test else rejected
    assessment = assess(
        model,
        baseline,
        task.source,
        X_target=task.target,
        X_labeled=task.shots or None,
        rejected=target_rejected,
    )
    probabilities = assessment.adapted.probabilities
    predictions = predict_labels(model, probabilities, target_rejected)
    adapted = unadapted = project_embedding(assessment.adapted, assessment, predictions)
    if baseline is not model:
        baseline_predictions = predict_labels(baseline, assessment.unadapted.probabilities)
        unadapted = project_embedding(assessment.unadapted, assessment, baseline_predictions)
    metrics = {
        "estimated_accuracy": assessment.estimated_accuracy,
        "estimated_accuracy_interval": list(assessment.accuracy_interval),
        "estimated_source_only_accuracy": assessment.estimated_source_only_accuracy,
        "target_classes": assessment.target_classes,
        "novel_share": assessment.novel_share,
        "a_distance": adapted.a_distance,
        "source_only_a_distance": unadapted.a_distance,
        "spectral_distance": adapted.spectral_distance,
        "source_only_spectral_distance": unadapted.spectral_distance,
    }
    evaluation = evaluate_predictions(task, assessment, rejected)
    variables = metrics | {
        "rejected_count": None if rejected is None else int(rejected.sum()),
        "reliability": summarize_reliability(assessment, evaluation, rejected is not None),
        "projections": {"Before": unadapted, "After": adapted},
        "evaluation": evaluation,
    }
    selected = assessment.to_label if budget is None else model.select_samples(budget)
    write_page(
        output_directory, "report.html.jinja", variables, task, model, target_rejected, selected
    )
    return metrics


def write_page(
    output_directory: Path,
    template: str,
    variables: dict[str, Any],
    task: Task,
    model: DomainAdapter,
    rejected: np.ndarray | None,
    selected: np.ndarray,
) -> None:
    """Write ``report.html`` with the gallery of the model's target, and ``to_label.csv``.

    Args:
        output_directory: The directory to write to.
        template: The template's filename.
        variables: The variables that are particular to that template.
        task: The domains.
        model: An estimator fitted to ``task.target``.
        rejected: Boolean mask of the target's rejected samples, which the gallery shows in groups.
        selected: The indices of the samples to label next.
    """
    predictions = sections = predict_labels(model, model.label_distributions_, rejected)
    confidences = model.label_distributions_.max(axis=1)
    if rejected is not None and rejected.any():
        embeddings = np.asarray(model.transform(task.target.drop_labels()))
        groups = group_rejected(embeddings, predictions, rejected)
        is_grouped = (groups > 0) & (groups <= MAX_GROUPS)
        sections = np.where(
            is_grouped, f"{UNKNOWN_LABEL}, group " + groups.astype(str), predictions
        )
    page = TEMPLATES.get_template(template).render(
        variables,
        version=__version__,
        task=task,
        config=model.plan_,
        method=getattr(model.method, "__name__", model.method),
        class_indices={name: index for index, name in enumerate(model.classes_.astype(str))},
        gallery=build_gallery(task.target, selected, sections, confidences),
        graphs=summarize_graphs(model, task.source, task.target, predictions),
    )
    _write_selected_samples(
        Path(output_directory) / "to_label.csv",
        task.target.take(selected),
        predictions[selected],
        confidences[selected],
    )
    write_bytes(Path(output_directory) / "report.html", page.encode(errors="replace"))


def _write_selected_samples(
    path: Path, domain: Domain, predictions: np.ndarray, confidences: np.ndarray
) -> None:
    names = domain.names
    if isinstance(domain.samples, list):
        names = [str(Path(file).absolute()) for file in domain.samples]
    rows = (
        (name, "", predicted, f"{confidence:.4f}")
        for name, predicted, confidence in zip(names, predictions, confidences, strict=True)
    )
    write_csv(path, [domain.name_header, "label", "predicted", "confidence"], rows)
