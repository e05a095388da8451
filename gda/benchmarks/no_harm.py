"""``gda no-harm``: negative transfer of ``auto`` against a source-only linear baseline."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from gda.analysis import score
from gda.analysis.metrics import compute_calibration_error
from gda.benchmarks.tables import format_markdown_table
from gda.data import Batch, ImageFiles, data_folder, load_task, read_domain, unify_spellings
from gda.errors import InputError
from gda.methods import Propagation
from gda.nn import create_encoder
from gda.training import Reporter, cached_features, choose_device

LabeledFeatures = tuple[np.ndarray, np.ndarray]
"""``[n, d]`` features and their ``[n]`` class names, spelled alike in all domains."""

KINDS = (
    "complete",
    "partial",
    "10:1",
    "100:1",
    "one class",
    "30 samples",
    "unknown classes",
    "source itself",
    "held out",
)
"""The kinds of target that are sampled from each domain."""

# In percentage points below the baseline.
NEGATIVE_TRANSFER_THRESHOLD = 2.0
PARTIAL_CLASS_FRACTION, HOLDOUT_FRACTION = 0.4, 0.3
OFFICE31_DOMAINS = ("amazon", "dslr", "webcam")
OPTIONAL_DIRECTORIES = {"caltech": "caltech10", "photo": "pacs/photo", "sketch": "pacs/sketch"}
CLASS_SYNONYMS = {"laptop": "laptop_computer"}


@dataclass(frozen=True)
class CaseResult:
    """One case of the grid, averaged over its draws. Metrics are in percent.

    Attributes:
        backbone: The backbone that computed the features.
        source: The source domain.
        target: The target domain.
        class_count: The number of source classes.
        is_class_subset: Whether that is fewer than the two domains share.
        kind: One of :data:`KINDS`.
        baseline_accuracy: The accuracy of a logistic regression on L2-normalised source features.
        accuracy: The method's accuracy. For ``"held out"``, on samples outside the fit.
        transductive_accuracy: The method's accuracy on the samples in the fit.
        class_gain: The gain over the baseline in mean per-class accuracy.
        calibration_error: The expected calibration error.
    """

    backbone: str
    source: str
    target: str
    class_count: int
    is_class_subset: bool
    kind: str
    baseline_accuracy: float
    accuracy: float
    transductive_accuracy: float
    class_gain: float
    calibration_error: float

    @property
    def gain(self) -> float:
        """The gain in accuracy over the baseline, in percentage points."""
        return self.accuracy - self.baseline_accuracy

    def __str__(self) -> str:
        return (
            f"{self.backbone}, {self.source} → {self.target}, {self.class_count} classes, "
            f"{self.kind}: {self.accuracy:.1f} against {self.baseline_accuracy:.1f}"
        )


def load_domain_features(
    backbone: str, root: Path | None = None, device: str | None = None, verbose: bool = False
) -> dict[str, LabeledFeatures]:
    """Extract frozen features of Office-31, and of Caltech-10 and PACS if they are present.

    Args:
        backbone: A timm model name.
        root: The data sets' directory. By default ``$GDA_DATA``, or else the cache directory.
        device: The device to run the backbone on. By default a GPU if available.
        verbose: Whether to show progress and name the missing domains.

    Returns:
        The features and class names of each domain, by name.
    """
    root, reporter = root or data_folder(), Reporter(verbose)
    domains = {d: load_task("office31", d, d, root=root).source for d in OFFICE31_DOMAINS}
    for name, directory in OPTIONAL_DIRECTORIES.items():
        if (root / directory).is_dir():
            domains[name] = read_domain(root / directory)
        else:
            reporter.print_message(f"Skipping {name}: {root / directory} is not a directory.")

    encoder = create_encoder(backbone)
    config, features = encoder.preprocessing, {}
    for name, domain in domains.items():
        images = ImageFiles(domain.names, config.resize, config.interpolation, len(config.mean))
        labels = [CLASS_SYNONYMS.get(str(label), label) for label in domain.labels]
        features[name] = (
            cached_features(encoder, images, choose_device(device), reporter).numpy(),
            np.array(unify_spellings(labels, domains["amazon"].classes)),
        )
    return features


def run_grid(
    features: Mapping[str, Mapping[str, LabeledFeatures]],
    options: Mapping[str, Any] | None = None,
    *,
    class_counts: Sequence[int] = (2, 5, 10),
    kinds: Sequence[str] = KINDS,
    draws: int = 3,
    seed: int = 0,
) -> Iterator[CaseResult]:
    """Compare the method with the baseline on each pair of domains that share two classes.

    Args:
        features: ``{backbone: {domain: (features, class names)}}``.
        options: Passed to :class:`~gda.methods.Propagation`.
        class_counts: Sizes of random class subsets to run, besides all the shared classes.
        kinds: Which of :data:`KINDS` to run.
        draws: The number of random draws of each case's classes and samples.
        seed: The seed of those draws.

    Yields:
        One result per backbone, pair of domains, class count and kind of target.
    """
    if invalid := sorted(set(kinds) - set(KINDS)):
        raise InputError(f"kinds must be among {', '.join(KINDS)}; got {invalid[0]!r}.")
    for backbone, domains in features.items():
        pairs = [*permutations(domains, 2), *((name, name) for name in domains)]
        for pair_index, (source, target) in enumerate(pairs):
            shared = np.intersect1d(domains[source][1], domains[target][1])
            pair_kinds = [kind for kind in kinds if (kind == "source itself") == (source == target)]
            if len(shared) < 2 or not pair_kinds:
                continue
            for count in [*(count for count in class_counts if count < len(shared)), len(shared)]:
                metrics = defaultdict(list)
                for draw in range(draws):
                    seeds = [seed, pair_index, count, draw]
                    classes = np.sort(np.random.default_rng(seeds).permutation(shared)[:count])
                    task = domains[source], domains[target], classes
                    for kind, values in _evaluate_draw(*task, pair_kinds, options or {}, seeds):
                        metrics[kind].append(values)
                case = backbone, source, target, count, count < len(shared)
                for kind, rows in metrics.items():
                    yield CaseResult(*case, kind, *(100 * np.mean(rows, axis=0)).tolist())


def summarize_grid(results: Sequence[CaseResult]) -> str:
    """Summarise the output of :func:`run_grid`.

    Args:
        results: At least one case.

    Returns:
        Markdown: a table of gains per backbone, the worst case, and the gap on held-out samples.
    """
    if not results:
        raise InputError("The grid is empty: it requires two domains that share two classes.")
    groups: dict[str, dict[str, list[CaseResult]]] = defaultdict(lambda: {k: [] for k in KINDS})
    for result in results:
        groups[result.backbone][result.kind].append(result)
    paragraphs = []
    for backbone, by_kind in groups.items():
        rows = [_summarize_cases(cases) for cases in by_kind.values() if cases]
        table = format_markdown_table([*rows[0]], [row.values() for row in rows])
        paragraphs += [f"**{backbone}**", table]
    paragraphs.append(
        f"{_count_negative_transfers(results)} of {len(results)} cases are more than "
        f"{NEGATIVE_TRANSFER_THRESHOLD:g} points below the baseline. "
        f"The worst is {min(results, key=lambda result: result.gain)}."
    )
    if gaps := [r.accuracy - r.transductive_accuracy for r in results if r.kind == "held out"]:
        paragraphs.append(
            f"Samples held out of the fit score {fmean(gaps):+.1f} points against those in it, "
            f"from {min(gaps):+.1f} to {max(gaps):+.1f} by case."
        )
    return "\n\n".join(paragraphs) + "\n"


def sample_target(kind: str, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Sample a target of one kind from a domain.

    Args:
        kind: One of :data:`KINDS`.
        labels: ``[n]`` class indices, with -1 for the classes that the source lacks.
        generator: The source of randomness.

    Returns:
        The shuffled indices of the target's rows.
    """
    groups = shuffle_classes(labels, np.unique(labels[labels >= 0]), generator)
    match kind:
        case "partial":
            groups = groups[: max(1, round(PARTIAL_CLASS_FRACTION * len(groups)))]
        case "one class":
            groups = groups[:1]
        case "10:1" | "100:1":
            groups = truncate_to_long_tail(groups, int(kind.removesuffix(":1")))
        case "unknown classes":
            groups.append(generator.permutation(np.flatnonzero(labels < 0))[: (labels >= 0).sum()])
    indices = generator.permutation(np.concatenate(groups))
    return indices[:30] if kind == "30 samples" else indices


def shuffle_classes(
    labels: np.ndarray, classes: np.ndarray, generator: np.random.Generator
) -> list[np.ndarray]:
    """Return the row indices of each of ``classes``, with classes and rows in random order."""
    order = generator.permutation(classes)
    return [generator.permutation(np.flatnonzero(labels == label)) for label in order]


def truncate_to_long_tail(groups: Sequence[np.ndarray], ratio: int) -> list[np.ndarray]:
    """Truncate ``groups`` to sizes that decay geometrically from their median by ``ratio``."""
    median_size = np.median([len(group) for group in groups])
    sizes = np.geomspace(median_size, median_size / ratio, len(groups))
    return [group[: max(1, round(size))] for group, size in zip(groups, sizes, strict=True)]


def _evaluate_draw(
    source: LabeledFeatures,
    target: LabeledFeatures,
    classes: np.ndarray,
    kinds: Sequence[str],
    options: Mapping[str, Any],
    seeds: list[int],
) -> Iterator[tuple[str, list[float]]]:
    """Yield each kind of target with the metrics of a :class:`CaseResult`, as fractions."""
    X, y = np.asarray(source[0], np.float32), _encode_labels(source[1], classes)
    X_target, y_target = np.asarray(target[0], np.float32), _encode_labels(target[1], classes)
    if kinds == ["source itself"]:
        # A stratified split, so that both halves have every class.
        order = np.random.default_rng(seeds).permutation(len(y))
        order = order[np.argsort(y[order], kind="stable")]
        y[order[1::2]], y_target[order[::2]] = -1, -1
    X, y = X[y >= 0], y[y >= 0]
    baseline = LogisticRegression(max_iter=1000).fit(normalize(X), y)

    for kind in kinds:
        if kind == "unknown classes" and (y_target >= 0).all():
            continue
        generator = np.random.default_rng([*seeds, KINDS.index(kind)])
        train = test = sample_target(kind, y_target, generator)
        if holdout_count := int(HOLDOUT_FRACTION * len(train)) if kind == "held out" else 0:
            test, train = np.split(train, [holdout_count])
        domains = Batch(*map(torch.from_numpy, (X, y, X_target[train])))
        method = Propagation(X.shape[1], len(classes), **options)
        method.refresh(domains)
        probabilities = method.transduce(domains.target).numpy()
        transductive = score(y_target[train], probabilities.argmax(axis=1), range(len(classes)))
        if holdout_count:
            probabilities = method.predict(torch.from_numpy(X_target[test])).numpy()
        is_known = y_target[test] >= 0
        probabilities, test = probabilities[is_known], test[is_known]
        labels, predicted = y_target[test], probabilities.argmax(axis=1)
        adapted = score(labels, predicted, labels)
        unadapted = score(labels, baseline.predict(normalize(X_target[test])), labels)
        if not (transductive and adapted and unadapted):
            continue
        metrics = [
            unadapted.accuracy,
            adapted.accuracy,
            transductive.accuracy,
            adapted.mean_class_accuracy - unadapted.mean_class_accuracy,
            compute_calibration_error(probabilities.max(axis=1), predicted == labels),
        ]
        yield kind, metrics


def _encode_labels(names: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return np.where(np.isin(names, classes), np.searchsorted(classes, names), -1)


def _summarize_cases(cases: Sequence[CaseResult]) -> dict[str, str | float | None]:
    all_class_gains = [case.gain for case in cases if not case.is_class_subset]
    return {
        "Target": cases[0].kind,
        "Cases": len(cases),
        "Baseline": fmean(case.baseline_accuracy for case in cases),
        "auto": fmean(case.accuracy for case in cases),
        "Gain": fmean(case.gain for case in cases),
        "Gain, uncut": fmean(all_class_gains) if all_class_gains else None,
        "Worst": min(case.gain for case in cases),
        "Harmed": _count_negative_transfers(cases),
        "Class gain": fmean(case.class_gain for case in cases),
        "ECE": fmean(case.calibration_error for case in cases),
    }


def _count_negative_transfers(cases: Sequence[CaseResult]) -> int:
    return sum(case.gain < -NEGATIVE_TRANSFER_THRESHOLD for case in cases)
