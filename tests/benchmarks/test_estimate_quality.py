import pytest
from samples import sample_blobs

from gda import DomainAdapter
from gda.benchmarks.estimate_quality import evaluate_estimates
from gda.errors import InputError

X, y = sample_blobs(240, classes=6)


@pytest.mark.slow
def test_only_pairs_whose_source_has_most_target_classes_are_evaluated():
    X_target, y_target = sample_blobs(360, classes=6, shift=0.5, seed=1)
    domains = {"all": (X, y), "half": (X_target[y_target < 3], y_target[y_target < 3])}
    summary = evaluate_estimates(domains, model=DomainAdapter(steps=40), draws=1)
    rows = [line for line in summary.splitlines() if line.startswith("| all → half")]
    assert len(rows) == 4
    assert rows[1].replace(" ", "") == "|all→half|3|0|0|0|0|"
    assert "half → all" not in summary


def test_domains_without_shared_classes_raise_input_error():
    with pytest.raises(InputError, match="share"):
        evaluate_estimates({"all": (X, y), "other": (X, y + 9)})
