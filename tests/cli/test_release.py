"""Run directories written by version 0.1.0.

``release_runs.zip`` holds ``source.npz``, ``target.npz`` and two outputs of ``ARGUMENTS``:
``finished``, and ``interrupted``, which received SIGINT at step 11.
"""

import shutil
from pathlib import Path

import pytest

ARGUMENTS = (
    "adapt",
    "source.npz",
    "target.npz",
    "--method=npl",
    "--steps=20",
    "--batch-size=8",
    "--set=width=8",
)


@pytest.fixture(autouse=True)
def unpack_runs(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("release_runs.zip"), tmp_path)


def test_finished_run_is_recognised(run_gda):
    assert "holds a finished run" in run_gda(*ARGUMENTS, "--out=finished").output
    exit_code, output = run_gda(*ARGUMENTS, "--out=finished", "--resume")
    assert exit_code == 0
    assert "finished already" in output
    assert "Accuracy: 79.2% source only, 70.8% adapted" in output


@pytest.mark.slow
@pytest.mark.usefixtures("hide_gpu")
def test_interrupted_run_resumes_to_the_same_predictions(run_gda, read_rows):
    assert "holds an unfinished run" in run_gda(*ARGUMENTS, "--out=interrupted").output
    assert run_gda(*ARGUMENTS, "--out=interrupted", "--resume").exit_code == 0
    assert run_gda("predict", "finished", "target.npz").exit_code == 0
    expected = read_rows("finished/predictions.csv")
    for path in ("interrupted/predictions.csv", "predictions.csv"):
        for row, expected_row in zip(read_rows(path), expected, strict=True):
            assert row["label"] == expected_row["label"]
            assert float(row["confidence"]) == pytest.approx(
                float(expected_row["confidence"]), abs=1e-5
            )
