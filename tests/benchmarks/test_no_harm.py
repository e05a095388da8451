import numpy as np
import pytest

from gda.benchmarks.no_harm import KINDS, CaseResult, run_grid, sample_target, summarize_grid
from gda.errors import InputError

LABELS = np.repeat(np.arange(-1, 5), 100)


def make_domain(names, seed):
    means = np.random.default_rng(0).normal(size=(len(names), 40))
    generator, labels = np.random.default_rng(seed), np.arange(60) % len(names)
    return means[labels] + 0.5 * generator.normal(size=(60, 40)), np.array(list(names))[labels]


FEATURES = {
    "net": {"a": make_domain("xyz", 1), "b": make_domain("xyz", 2), "other": make_domain("pq", 3)}
}


@pytest.mark.parametrize(
    ("kind", "counts"),
    [
        ("complete", [100] * 5),
        ("partial", [100, 100]),
        ("10:1", [10, 18, 32, 56, 100]),
        ("100:1", [1, 3, 10, 32, 100]),
        ("one class", [100]),
        ("unknown classes", [100] * 6),
    ],
)
def test_sample_target_returns_expected_class_sizes(kind, counts):
    indices = sample_target(kind, LABELS, np.random.default_rng(0))
    assert len(set(indices)) == len(indices)
    assert sorted(np.unique(LABELS[indices], return_counts=True)[1]) == counts
    assert (LABELS[indices] < 0).any() == (kind == "unknown classes")


def test_a_small_target_has_30_samples():
    assert len(sample_target("30 samples", LABELS, np.random.default_rng(0))) == 30


@pytest.mark.slow
def test_the_grid_covers_the_pairs_that_share_classes():
    results = list(run_grid(FEATURES, draws=1))
    assert {
        (result.source, result.target) for result in results if result.kind != "source itself"
    } == {
        ("a", "b"),
        ("b", "a"),
    }
    assert {result.kind for result in results} == set(KINDS)
    assert {
        (result.class_count, result.is_class_subset) for result in results if result.source == "a"
    } == {(2, True), (3, False)}
    assert all(result.accuracy == 100 for result in results)


def test_options_are_passed_to_the_method():
    results = run_grid(FEATURES, {"present": [0]}, class_counts=[], kinds=["complete"], draws=2)
    assert [result.gain for result in results] == pytest.approx([-200 / 3] * 2)


def test_summary_reports_means_and_worst_case():
    results = [
        CaseResult("net", "a", "b", 5, False, "partial", 80, 90, 90, 1, 4),
        CaseResult("net", "b", "a", 2, True, "partial", 70, 66, 66, 3, 6),
        CaseResult("net", "b", "a", 2, True, "held out", 70, 75, 76.5, 3, 6),
    ]
    summary = summarize_grid(results)
    line = next(line for line in summary.splitlines() if line.startswith("| partial"))
    assert [float(cell) for cell in line.split("|")[2:-1]] == [2, 75, 78, 3, 10, -4, 1, 2, 5]
    assert "1 of 3 cases" in summary
    assert "net, b → a, 2 classes, partial: 66.0 against 70.0" in summary
    assert "score -1.5 points" in summary


def test_invalid_kind_and_empty_grid_raise_input_error():
    with pytest.raises(InputError, match="got 'tiny'"):
        list(run_grid(FEATURES, kinds=["tiny"]))
    with pytest.raises(InputError, match="two domains"):
        summarize_grid([])
