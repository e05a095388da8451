import csv
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from samples import sample_blobs

from gda.cli import main


class CommandResult(NamedTuple):
    exit_code: int
    output: str


@pytest.fixture
def run_gda(monkeypatch, capsys, tmp_path):
    """Run ``gda`` in this process, with ``tmp_path`` as the working directory."""
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["gda", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        code, output = exit_info.value.code, "".join(capsys.readouterr())
        return (
            CommandResult(1, output + code)
            if isinstance(code, str)
            else CommandResult(code, output)
        )

    yield run_command
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def backbone_flags(tiny_backbone):
    return [f"--{name.replace('_', '-')}={value}" for name, value in tiny_backbone.items()]


@pytest.fixture
def adapt_images(run_gda, image_directories, backbone_flags):
    """Run ``gda adapt`` on the colour images."""
    return lambda *flags: run_gda(
        "adapt", *image_directories, *backbone_flags, "--steps=30", *flags
    )


@pytest.fixture
def adapt_vectors(run_gda, monkeypatch):
    """Run ``gda adapt`` on ``source.npz`` and ``target.npz``, with a stub for the report."""

    def write_stub_report(directory, *_, **__):
        for name in ("report.html", "to_label.csv"):
            (directory / name).write_text("stub")
        return {"estimated_accuracy": 1.0, "estimated_source_only_accuracy": 1.0}

    monkeypatch.setattr("gda.runs.adaptation.write_report", write_stub_report)
    for name, (X, y) in {"source": sample_blobs(30), "target": sample_blobs(24, seed=1)}.items():
        np.savez(f"{name}.npz", X=X, y=y)
    return lambda *flags: run_gda("adapt", "source.npz", "target.npz", "--steps=2", *flags)


@pytest.fixture
def read_rows():
    def read_csv(path):
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return read_csv
