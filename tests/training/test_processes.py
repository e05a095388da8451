import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

# Two processes would need two GPUs.
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hide_gpu")]

SCRIPT = str(Path(__file__).with_name("two_processes.py"))
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
TORCHRUN += ["--local-addr=127.0.0.1"]


def test_two_processes_reach_identical_state(tmp_path, monkeypatch):
    subprocess.run([*TORCHRUN, SCRIPT, tmp_path], check=True, timeout=300)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    # 2 steps of 4 samples in each of 2 processes, none drawn twice.
    assert first["trained"]["method.neighbors.bank.written"].sum() == 16
    seen_masks = [value for key, value in first["trained"].items() if key.endswith(".seen")]
    assert [bool(mask.any()) for mask in seen_masks] == [True, True]  # each domain's centroids
    assert len(first["trained"]["probabilities"]) == 17

    monkeypatch.setattr(sys, "argv", [SCRIPT, tmp_path])
    runpy.run_path(SCRIPT)
    expected = torch.load(tmp_path / "single.pt")["frozen"]["features"]
    torch.testing.assert_close(first["frozen"]["features"], expected, rtol=0.02, atol=0.01)


def test_the_command_runs_under_torchrun(image_directories, tiny_backbone, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in tiny_backbone.items()]
    command = [
        "-m",
        "gda",
        "adapt",
        *image_directories,
        "--method=spa",
        "--finetune",
        "--steps=3",
        *flags,
    ]
    result = subprocess.run(
        [*TORCHRUN, *command, "--device=cpu", "--out", tmp_path / "run"],
        check=True,
        timeout=300,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert result.stdout.count("Accuracy:") == 1
    assert len((tmp_path / "run/predictions.csv").read_text().splitlines()) == 1 + 15

    single_process_command = [sys.executable, *command, "--out", tmp_path / "run", "--resume"]
    error_output = subprocess.run(
        single_process_command, check=False, capture_output=True, text=True
    ).stderr
    assert "the number of processes (was 2, now 1)" in error_output
