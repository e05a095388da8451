import numpy as np
import pytest
from samples import sample_blobs

from gda.benchmarks.deployment import (
    MEASUREMENTS,
    format_rows,
    load_domains,
    split_universal_classes,
)
from gda.data import DATASETS
from gda.errors import InputError


def test_universal_splits_follow_the_protocol():
    assert split_universal_classes(range(65)) == (list(range(10)), list(range(10, 15)))
    shared, others = list(DATASETS["office31"].partial), [f"c{index:02d}" for index in range(21)]
    assert split_universal_classes(sorted(shared + others)) == (shared, others[:10])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measurement", "column", "task_count"),
    [
        ("reject", "H-score", 6),
        ("update", "Updated", 6),
        ("drift", "Updated", 2),
        ("select", "No labels", 6),
        ("sources", "source_domains", 3),
    ],
)
def test_separated_classes_score_high(measurement, column, task_count, tmp_path):
    arrays = {}
    for seed, name in enumerate("abc"):
        arrays[f"X_{name}"], arrays[f"y_{name}"] = sample_blobs(216, 18, 32, 0.3 * seed, seed)
    np.savez(tmp_path / "domains.npz", **arrays)
    rows = list(MEASUREMENTS[measurement](load_domains(str(tmp_path / "domains.npz"))))
    assert len(rows) == task_count
    assert min(figures[column] for _, figures in rows) > 0.9
    assert format_rows(iter(rows)).splitlines()[-1].startswith("| Mean")


def test_file_without_domains_is_refused(tmp_path):
    np.savez(tmp_path / "one.npz", X=np.eye(2), y=[0, 1])
    with pytest.raises(InputError, match="at least 2 domains"):
        load_domains(str(tmp_path / "one.npz"))
