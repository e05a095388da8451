"""``gda trust``: the error of the report's label-free estimates, measured with true labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from gda.analysis import Assessment, assess
from gda.benchmarks.no_harm import shuffle_classes, truncate_to_long_tail
from gda.benchmarks.tables import format_markdown_table
from gda.data import unify_spellings
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.training import Reporter

# The size of a long-tailed target's largest class, divided by that of its smallest.
IMBALANCE_RATIO = 10
NOVELTY_DRAWS = 3


@dataclass(frozen=True)
class _Experiment:
    """An unfitted estimator and one task's features. ``y_target`` is used only for scoring."""

    name: str
    model: DomainAdapter
    X: np.ndarray
    y: np.ndarray
    X_target: np.ndarray
    y_target: np.ndarray

    def fit_model(self, **labeled_target: np.ndarray) -> DomainAdapter:
        return clone(self.model).fit(self.X, self.y, X_target=self.X_target, **labeled_target)

    def assess_model(self, baseline: DomainAdapter) -> Assessment:
        return assess(self.fit_model(), baseline, self.X, self.y, X_target=self.X_target)

    def select_target_rows(self, indices: np.ndarray) -> Self:
        return replace(self, X_target=self.X_target[indices], y_target=self.y_target[indices])


def evaluate_estimates(
    domains: Mapping[str, tuple[Any, Any]],
    *,
    tasks: Sequence[tuple[str, str]] | None = None,
    model: DomainAdapter | None = None,
    draws: int = 10,
    verbose: bool = False,
) -> str:
    """Measure accuracy estimation, class detection, sample selection and novelty detection.

    Args:
        domains: Each domain's ``[n, d]`` features and ``[n]`` labels, by name.
        tasks: ``(source, target)`` pairs; by default all. A pair is used if its source has most of
            the target's classes, and target samples of the other classes are dropped.
        model: The estimator to clone. By default ``DomainAdapter()``.
        draws: The number of random selections that the suggested selection is compared with.
        verbose: Whether to show progress.

    Returns:
        Four Markdown tables, with one row per task.
    """
    experiments = list(_create_experiments(domains, tasks, model or DomainAdapter()))
    if not experiments:
        raise InputError("domains must include two that share most of the target's classes.")
    accuracy, classes, selection, novelty = {}, {}, {}, {}
    for experiment in Reporter(verbose).track(iter(experiments), "Measuring", len(experiments)):
        baseline = experiment.model.source_only().fit(experiment.X, experiment.y)
        assessment, name = experiment.assess_model(baseline), experiment.name
        accuracy[name] = _evaluate_accuracy_estimates(experiment, assessment)
        classes[name] = _evaluate_class_detection(experiment, assessment)
        selection[name] = _evaluate_sample_selection(experiment, assessment, draws)
        novelty[name] = _evaluate_novelty_detection(experiment, assessment)

    errors = np.abs([*accuracy.values()])[:, [2, 5]]
    baseline_error, adapted_error = errors.mean(axis=0)
    for rows in (selection, novelty):
        rows["Mean"] = np.mean([*rows.values()], axis=0).tolist()
    return "\n\n".join(
        [
            "### Estimated accuracy, %",
            _format_table("Source only|Estimate|Error|Adapted|Estimate|Error", accuracy),
            f"Mean absolute error: {baseline_error:.1f} points for source only, "
            f"{adapted_error:.1f} adapted. "
            f"Worst: {errors.max():.1f}, on {experiments[errors.max(axis=1).argmax()].name}.",
            "### Classes detected",
            _format_table("Present|Missed|Extra|Missed, long tail|Extra, long tail", classes),
            "### Points of accuracy gained by labelling",
            _format_table("Suggested|Random", selection),
            "### Novelty, %",
            _format_table(
                "AUROC|Novel rejected|Known rejected|Rejected when none is novel", novelty
            ),
        ]
    )


def _create_experiments(
    domains: Mapping[str, tuple[Any, Any]],
    tasks: Sequence[tuple[str, str]] | None,
    model: DomainAdapter,
) -> Iterator[_Experiment]:
    for source, target in dict.fromkeys(tasks or permutations(domains, 2)):
        X, y, X_target, y_target = map(np.asarray, (*domains[source], *domains[target]))
        y = y.astype(str)
        y_target = np.array(unify_spellings(y_target.astype(str).tolist(), np.unique(y).tolist()))
        if np.isin(np.unique(y_target), y).mean() > 0.5:
            experiment = _Experiment(f"{source} → {target}", model, X, y, X_target, y_target)
            yield experiment.select_target_rows(np.isin(y_target, y))


def _evaluate_accuracy_estimates(experiment: _Experiment, assessment: Assessment) -> list[float]:
    row = []
    for outputs, estimate in [
        (assessment.unadapted, assessment.estimated_source_only_accuracy),
        (assessment.adapted, assessment.estimated_accuracy),
    ]:
        predicted = outputs.model.classes_[outputs.probabilities.argmax(axis=1)]
        accuracy = (predicted == experiment.y_target).mean()
        row += [100 * accuracy, 100 * estimate, 100 * (estimate - accuracy)]
    return row


def _evaluate_class_detection(experiment: _Experiment, assessment: Assessment) -> list[float]:
    """Count the classes, then the missed and extra ones, without and with a long tail."""
    classes = np.unique(experiment.y_target)
    groups = shuffle_classes(experiment.y_target, classes, np.random.default_rng(0))
    indices = np.concatenate(truncate_to_long_tail(groups, IMBALANCE_RATIO))
    long_tailed = experiment.select_target_rows(indices).assess_model(assessment.unadapted.model)
    row: list[float] = [len(classes)]
    for detected in (set(assessment.target_classes), set(long_tailed.target_classes)):
        row += [len(set(classes) - detected), len(detected - set(classes))]
    return row


def _evaluate_sample_selection(
    experiment: _Experiment, assessment: Assessment, draws: int
) -> list[float]:
    """Return the gains from the suggested and from random labels, on samples in neither set."""
    X, y = experiment.X_target, experiment.y_target

    def score_with_labels(labeled: np.ndarray) -> np.ndarray:
        """Return 1 for a correct prediction, 0 for an error, and NaN for a ``labeled`` row."""
        unlabeled = np.setdiff1d(np.arange(len(y)), labeled)
        remainder = experiment.select_target_rows(unlabeled)
        model = remainder.fit_model(X_labeled=X[labeled], y_labeled=y[labeled])
        scores = np.full(len(y), np.nan)
        scores[unlabeled] = model.transduction_ == y[unlabeled]
        return scores

    unlabeled_scores = assessment.adapted.model.transduction_ == y
    suggested_scores, gains = score_with_labels(assessment.to_label), []
    for seed in range(draws):
        indices = np.random.default_rng(seed).permutation(len(y))[: len(assessment.to_label)]
        scores = np.stack([suggested_scores, score_with_labels(indices)])
        gains.append((scores - unlabeled_scores)[:, ~np.isnan(scores).any(axis=0)].mean(axis=1))
    return (100 * np.mean(gains, axis=0)).tolist()


def _evaluate_novelty_detection(experiment: _Experiment, assessment: Assessment) -> list[float]:
    """Score rejection with a third of the classes removed from the source, then with none."""
    classes, rows = np.unique(experiment.y_target), []
    for seed in range(NOVELTY_DRAWS):
        removed = np.random.default_rng(seed).permutation(classes)[: max(1, len(classes) // 3)]
        is_kept, is_novel = ~np.isin(experiment.y, removed), np.isin(experiment.y_target, removed)
        model = replace(experiment, X=experiment.X[is_kept], y=experiment.y[is_kept]).fit_model()
        scores = model.novelty(experiment.X_target)
        rejected = scores > model.network_.novelty_threshold
        auroc = roc_auc_score(is_novel, scores)
        rows.append([auroc, rejected[is_novel].mean(), rejected[~is_novel].mean()])
    return [*(100 * np.mean(rows, axis=0)), 100 * assessment.novel_share]


def _format_table(columns: str, rows: Mapping[str, list[float]]) -> str:
    cells = [[name, *row] for name, row in rows.items()]
    return format_markdown_table(["Task", *columns.split("|")], cells)
