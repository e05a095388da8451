"""``gda deployment``: rejection, updates, the labelling loop and several sources, measured."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gda.analysis import score
from gda.benchmarks.no_harm import OFFICE31_DOMAINS, LabeledFeatures, load_domain_features
from gda.benchmarks.tables import format_markdown_table
from gda.data import DATASETS
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.estimator.config import DEFAULT_BACKBONE

Domains = Mapping[str, LabeledFeatures]
Rows = Iterator[tuple[str, dict[str, float]]]
"""The name of each task, and its figures by column, from 0 to 1."""

LABELED_FRACTION, RANDOM_DRAWS = 0.05, 3
SHARED_CLASS_COUNT, SOURCE_CLASS_COUNT, OFFICE31_SOURCE_CLASS_COUNT = 10, 5, 10


def load_domains(dataset: str, root: Path | None = None) -> dict[str, LabeledFeatures]:
    """Load the DINOv2-S features of ``"office31"``, or an ``.npz`` file of domains.

    Args:
        dataset: ``"office31"``, or a file with the arrays ``X_<domain>`` and ``y_<domain>``.
        root: The directory that contains Office-31.

    Returns:
        The features and labels of each domain, in the file's order.
    """
    if dataset == "office31":
        features = load_domain_features(DEFAULT_BACKBONE, root, verbose=True)
        return {name: features[name] for name in OFFICE31_DOMAINS}
    try:
        with np.load(dataset) as arrays:
            names = [key.removeprefix("X_") for key in arrays if key.startswith("X_")]
            domains = {name: (arrays[f"X_{name}"], arrays[f"y_{name}"]) for name in names}
    except (ValueError, KeyError, TypeError, EOFError):
        domains = {}
    if len(domains) < 2:
        raise InputError(f"{dataset} must have X_<domain> and y_<domain> for at least 2 domains.")
    return domains


def split_universal_classes(classes: Sequence) -> tuple[list, list]:
    """Return the classes of both domains and those of the source alone; the rest are the target's.

    Office-31 shares its 10 partial classes, and the source has the next 10. Any other data set
    follows Office-Home, which shares its first 10 classes, and whose source has the next 5.
    """
    partial = DATASETS["office31"].partial
    if isinstance(partial, tuple) and set(partial) <= set(classes):
        others = [name for name in classes if name not in partial]
        return list(partial), others[:OFFICE31_SOURCE_CLASS_COUNT]
    if len(classes) <= (end := SHARED_CLASS_COUNT + SOURCE_CLASS_COUNT):
        raise InputError(f"The universal split needs over {end} classes, not {len(classes)}.")
    return list(classes[:SHARED_CLASS_COUNT]), list(classes[SHARED_CLASS_COUNT:end])


def measure_rejection(domains: Domains) -> Rows:
    """Score ``reject=True`` on the universal split, and on targets that have no unknown class."""
    for name, (X, y), (X_target, y_target) in _iterate_tasks(domains):
        shared, source_only = split_universal_classes(np.unique(y).tolist())
        source, target = np.isin(y, shared + source_only), ~np.isin(y_target, source_only)
        model = DomainAdapter(reject=True).fit(X[source], y[source], X_target[target])
        result = score(y_target[target], model.transduction_, model.classes_)
        assert result is not None
        figures = {
            "H-score": result.h_score,
            "Shared classes": result.mean_class_accuracy,
            "Unknown rejected": result.unknown_recall,
        }
        for column, reject in (("No unknown", False), ("No unknown, reject", True)):
            model = DomainAdapter(reject=reject).fit(X, y, X_target)
            figures[column] = np.mean(model.transduction_ == y_target)
        yield name, figures


def measure_update(domains: Domains) -> Rows:
    """Score a saved model without a target, then updated, against a fit with the source."""
    for name, source, (X_target, y_target) in _iterate_tasks(domains):
        model = _reload_model(DomainAdapter().fit(*source))
        predictions = {
            "Never updated": model.predict(X_target),
            "Updated": model.fit_target(X_target).transduction_,
            "Fit with the source": DomainAdapter().fit(*source, X_target).transduction_,
        }
        yield name, {column: np.mean(labels == y_target) for column, labels in predictions.items()}


def measure_drift(domains: Domains) -> Rows:
    """Fit the first domain, and update the model with each later one in order."""
    (_, source), *batches = domains.items()
    model = initial = DomainAdapter().fit(*source)
    for name, (X, y) in batches:
        model = _reload_model(model).fit_target(X)
        yield (
            name,
            {"Never updated": initial.score(X, y), "Updated": np.mean(model.transduction_ == y)},
        )


def measure_selection(domains: Domains) -> Rows:
    """Label 5% of the target, and score the gain on the rest: selected against random samples."""
    for name, source, (X, y) in _iterate_tasks(domains):
        model, count = DomainAdapter().fit(*source, X), round(LABELED_FRACTION * len(X))
        draws = [np.random.default_rng(seed).permutation(len(X)) for seed in range(RANDOM_DRAWS)]
        gains = []
        for rows in [model.select_samples(count), *(draw[:count] for draw in draws)]:
            labels = copy.copy(model).fit_target(X, X[rows], y[rows]).transduction_
            gains.append(
                np.delete((labels == y).astype(int) - (model.transduction_ == y), rows).mean()
            )
        yield (
            name,
            {
                "No labels": np.mean(model.transduction_ == y),
                "Gain, selected": gains[0],
                "Gain, random": np.mean(gains[1:]),
            },
        )


def measure_sources(domains: Domains) -> Rows:
    """Adapt from all other domains to each one: alone, pooled, and with ``source_domains``."""
    for name, (X_target, y_target) in domains.items():
        sources = [domain for key, domain in domains.items() if key != name]
        X, y = map(np.concatenate, zip(*sources, strict=True))
        indices = np.repeat(range(len(sources)), [len(labels) for _, labels in sources])
        models = [DomainAdapter().fit(*source, X_target) for source in sources]
        models += [DomainAdapter().fit(X, y, X_target, source_domains=d) for d in (None, indices)]
        *single, pooled, separate = (np.mean(model.transduction_ == y_target) for model in models)
        yield name, {"Best source": max(single), "Pooled": pooled, "source_domains": separate}


MEASUREMENTS: dict[str, Callable[[Domains], Rows]] = {
    "reject": measure_rejection,
    "update": measure_update,
    "drift": measure_drift,
    "select": measure_selection,
    "sources": measure_sources,
}


def format_rows(rows: Iterable[tuple[str, dict[str, float]]]) -> str:
    """Return a Markdown table of ``rows`` and their mean, in percent."""
    names, figures = zip(*rows, strict=True)
    values = 100 * np.array([list(row.values()) for row in figures])
    lines = zip([*names, "Mean"], [*values.tolist(), values.mean(axis=0).tolist()], strict=True)
    return format_markdown_table(["Task", *figures[0]], [[name, *row] for name, row in lines])


def _iterate_tasks(domains: Domains) -> Iterator[tuple[str, LabeledFeatures, LabeledFeatures]]:
    for source, target in permutations(domains, 2):
        yield f"{source} → {target}", domains[source], domains[target]


def _reload_model(model: DomainAdapter) -> DomainAdapter:
    with TemporaryDirectory() as directory:
        model.save(directory)
        return DomainAdapter.load(directory)
