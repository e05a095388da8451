import itertools
import multiprocessing
import os
import random
import time
from pathlib import Path

import killed_run
import numpy as np
import pytest
from nearest_mean import NearestMean
from samples import sample_blobs

from gda import DomainAdapter

KILL_COUNT = 20


@pytest.fixture
def context(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(killed_run.__file__).parent), prepend=os.pathsep)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["killed_run", "torch._dynamo"])
    return context


@pytest.mark.slow
@pytest.mark.usefixtures("hide_gpu")
def test_run_killed_at_random_times_matches_uninterrupted_run(tmp_path, context):
    (X, y), (target, _) = sample_blobs(), sample_blobs(45, shift=1.0, seed=1)
    np.savez(tmp_path / "source.npz", X=X, y=y)
    np.savez(tmp_path / "target.npz", X=target)

    def run_with_timeout(out, timeout=None):
        """Return whether the run finished before it was killed at ``timeout`` seconds."""
        arguments = ["adapt", str(tmp_path / "source.npz"), str(tmp_path / "target.npz")]
        arguments += ["--method=gpda", "--steps=100", "--device=cpu", "--resume", f"--out={out}"]
        arguments += [
            "--set=channels=16",
            "--batch-size=8",
            "--set=neighbor_weight=0.5",
            "--set=refresh_every=25",
        ]
        process = context.Process(target=killed_run.run_command, args=(arguments,))
        process.start()
        start_times.append(time.monotonic())
        process.join(timeout)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        return process.exitcode == 0

    def read_results(out):
        return [(out / name).read_bytes() for name in ("predictions.csv", "model.safetensors")]

    start_times = []
    assert run_with_timeout(tmp_path / "uninterrupted")
    duration, generator, kill_count = time.monotonic() - start_times[0], random.Random(0), 0
    while kill_count < KILL_COUNT:
        out = tmp_path / f"run{len(start_times)}"
        while not run_with_timeout(
            out, generator.uniform(0, duration / 2) if kill_count < KILL_COUNT else None
        ):
            kill_count += 1
        assert read_results(out) == read_results(tmp_path / "uninterrupted")


@pytest.mark.slow
@pytest.mark.usefixtures("hide_gpu")
def test_update_killed_after_any_file_move_keeps_the_old_run(run_gda, context):
    def read_files(directory):
        return {
            path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()
        }

    DomainAdapter(NearestMean).fit(*sample_blobs()).save("run")
    np.savez("batch.npz", X=sample_blobs(45, shift=1.0, seed=1)[0])
    arguments = ["update", "run", "batch.npz", "--method=nearest_mean:NearestMean"]
    old_files = read_files("run")
    assert run_gda(*arguments, "--out=uninterrupted").exit_code == 0

    for move_count in itertools.count(1):
        out = f"--out=killed{move_count}"
        process = context.Process(
            target=killed_run.run_until_move, args=([*arguments, out], Path.cwd(), move_count)
        )
        process.start()
        process.join()
        assert read_files("run") == old_files
        if process.exitcode == 0:
            break
        assert process.exitcode == -9
        exit_code, output = run_gda(*arguments, out)
        assert exit_code == 0 or "holds a run" in output
        assert read_files(f"killed{move_count}") == read_files("uninterrupted")
    assert move_count > len(read_files("uninterrupted"))
