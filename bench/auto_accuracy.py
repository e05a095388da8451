"""The default method against linear baselines and skada, on the domains of ``.npz`` files.

Usage: ``python -m bench.auto_accuracy [--ablation] FILE...``
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from gda.analysis.assessment import compute_accuracy_interval
from gda.benchmarks.tables import format_markdown_table
from gda.cli.failures import run_script
from gda.estimator import DomainAdapter

PAIR_COUNT, MIN_ROWS, MAX_ROWS = 8, 20, 1500
PARTIAL_SHARE, TAIL_RATIO, HARM_POINTS = 0.4, 10, 5
PEER_COMPONENTS = 256  # skada's covariance products are cubic in the column count
PARTS = ("whitening", "anchoring", "smoothing", "reweighting", "shifting", "restarting")


@dataclass(frozen=True)
class Task:
    """A source and a target. ``y_target`` only scores finished fits."""

    X: np.ndarray
    y: np.ndarray
    X_target: np.ndarray
    y_target: np.ndarray


def sample_tasks(path: Path) -> Iterator[Task]:
    """Yield a complete, a partial and a long-tailed target for each of 8 random domain pairs."""
    arrays, generator = dict(np.load(path)), np.random.default_rng(0)
    domains = [name.removeprefix("X_") for name in arrays if name.startswith("X_")]
    pairs = list(permutations(domains, 2))
    for index in generator.permutation(len(pairs))[:PAIR_COUNT]:
        (X, y), (X_target, y_target) = ((arrays[f"X_{d}"], arrays[f"y_{d}"]) for d in pairs[index])
        source_rows = generator.permutation(len(y))[:MAX_ROWS]
        source = X[source_rows].astype(np.float32), y[source_rows]
        class_count = max(source[1].max(), y_target.max()) + 1
        ranks = generator.permutation(class_count)[y_target]
        is_partial = ranks < max(1, round(PARTIAL_SHARE * class_count))
        is_tail = generator.random(len(ranks)) < (1 / TAIL_RATIO) ** (ranks / (class_count - 1))
        for mask in (True, is_partial, is_tail):
            rows = np.flatnonzero(mask & np.isin(y_target, source[1]))
            if len(rows := generator.permutation(rows)[:MAX_ROWS]) >= MIN_ROWS:
                yield Task(*source, X_target[rows].astype(np.float32), y_target[rows])


def score_regressions(task: Task) -> dict[str, float]:
    """Return the accuracy of a logistic regression on unit rows, and on standardised columns."""
    models = {
        "unit": make_pipeline(Normalizer(), LogisticRegression(C=100, max_iter=200)),
        "standard": make_pipeline(StandardScaler(), LogisticRegression(max_iter=200)),
    }
    return {
        name: model.fit(task.X, task.y).score(task.X_target, task.y_target)
        for name, model in models.items()
    }


def score_peers(task: Task) -> dict[str, float]:
    """Return the accuracy of skada's methods, on standardised principal components."""
    from skada import CORAL, LinearOTMapping

    X = StandardScaler().fit_transform(np.concatenate([task.X, task.X_target]))
    X = PCA(min(PEER_COMPONENTS, *X.shape), random_state=0).fit_transform(X).astype(float)
    y = np.concatenate([task.y.astype(int), np.full(len(task.y_target), -1)])
    domains, scores = np.where(y < 0, -1, 1), {}
    for name, peer in (("CORAL", CORAL), ("Linear OT", LinearOTMapping)):
        model = peer(base_estimator=LogisticRegression(max_iter=200))
        predicted = model.fit(X, y, sample_domain=domains).predict(X[y < 0])
        scores[name] = np.mean(predicted == task.y_target)
    return scores


def score_auto(task: Task) -> dict[str, float]:
    """Return the accuracy and confidence of ``auto``, and its accuracy on held-out rows."""
    model = DomainAdapter().fit(task.X, task.y, X_target=task.X_target)
    half = DomainAdapter().fit(task.X, task.y, X_target=task.X_target[::2])
    return {
        "auto": np.mean(model.transduction_ == task.y_target),
        "confidence": model.label_distributions_.max(axis=1).mean(),
        "fitted": np.mean(half.transduction_ == task.y_target[::2]),
        "held out": half.score(task.X_target[1::2], task.y_target[1::2]),
    }


def score_ablations(task: Task) -> dict[str, float]:
    """Return the accuracy of ``auto`` without each of its parts."""
    models = {part: DomainAdapter(options={part: False}) for part in (*PARTS, "adapting")}
    return {
        part: model.fit(task.X, task.y, X_target=task.X_target).score(task.X_target, task.y_target)
        for part, model in models.items()
    }


def summarize_file(path: Path, ablation: bool) -> dict[str, str]:
    """Return the cells of one row. The baseline is the regression that is better on this file."""
    scorers = [score_ablations] if ablation else [score_peers, score_auto]
    columns = defaultdict(list)
    for task in sample_tasks(path):
        for score in (score_regressions, *scorers):
            for name, value in score(task).items():
                columns[name].append(value)
    scores = {name: 100 * np.array(values) for name, values in columns.items()}
    baseline = max(scores["unit"], scores["standard"], key=np.mean)
    cells = {"Data": path.stem, "Tasks": str(len(baseline)), "Baseline": f"{baseline.mean():.1f}"}
    for name in (*PARTS, "adapting") if ablation else ("CORAL", "Linear OT", "auto"):
        gains = scores[name] - baseline
        cells[name] = f"{gains.mean():+.1f} ({(gains < -HARM_POINTS).sum()})"
    if ablation:
        return cells
    low, high = 100 * np.array([*map(compute_accuracy_interval, columns["confidence"])]).T
    return cells | {
        "Confidence gap": f"{np.abs(scores['confidence'] - scores['auto']).mean():.1f}",
        "In interval": str(((low <= scores["auto"]) & (scores["auto"] <= high)).sum()),
        "Held out": f"{(scores['held out'] - scores['fitted']).mean():+.1f}",
    }


def print_table(paths: list[Path], ablation: bool = False) -> None:
    """Print each method's mean gain, and the number of tasks on which it loses over 5 points."""
    with warnings.catch_warnings(action="ignore"):
        rows = [summarize_file(path, ablation) for path in paths]
    print(format_markdown_table([*rows[0]], [row.values() for row in rows]))


if __name__ == "__main__":
    run_script(print_table)
