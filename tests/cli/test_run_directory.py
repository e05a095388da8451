"""No command loses data: finished runs, corrupt files, edits, interrupts and full disks."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from gda.methods import SPA
from gda.runs.directory import RunDirectory

RESULT_FILES = [
    "config.json",
    "metrics.json",
    "model.safetensors",
    "predictions.csv",
    "report.html",
    "to_label.csv",
]


def read_files(directory="run"):
    return {file.name: file.read_bytes() for file in Path(directory).iterdir() if file.is_file()}


def call_midway_through_training(monkeypatch, callback):
    """Call ``callback`` once, at the middle step of the next SPA fit."""
    original_forward = SPA.forward

    def forward(self, batch, progress):
        if progress == 0.5:
            monkeypatch.setattr(SPA, "forward", original_forward)
            callback()
        return original_forward(self, batch, progress)

    monkeypatch.setattr(SPA, "forward", forward)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_resume_after_signal_matches_uninterrupted_run(
    signal_number, adapt_images, image_directories, monkeypatch
):
    def adapt_spa(*flags):
        return adapt_images("--method=spa", "--steps=6", *flags)

    adapt_spa("--out=uninterrupted")
    call_midway_through_training(monkeypatch, lambda: os.kill(os.getpid(), signal_number))
    exit_code, output = adapt_spa()
    assert exit_code == 130
    assert "after step 4" in output
    assert "Run the same command with --resume" in output
    assert "holds an unfinished run" in adapt_spa().output
    assert "random_state (was 0, now 1)" in adapt_spa("--resume", "--seed=1").output
    assert "method (was 'spa', now 'auto')" in adapt_spa("--resume", "--method=auto").output

    image = image_directories[1] / "red/red0.png"
    image.rename("moved.png")
    assert "changed: the target (" in adapt_spa("--resume").output
    Path("moved.png").rename(image)
    assert adapt_spa("--resume").exit_code == 0
    for name in ("predictions.csv", "model.safetensors"):
        assert read_files()[name] == read_files("uninterrupted")[name]


def test_finished_run_is_unchanged_without_overwrite(adapt_vectors):
    adapt_vectors()
    expected = read_files()
    assert "holds a finished run" in adapt_vectors().output
    assert "finished already" in adapt_vectors("--resume").output
    assert "method (was 'auto', now 'dann')" in adapt_vectors("--resume", "--method=dann").output
    assert read_files() == expected


def test_finished_run_with_a_moved_file_is_refused(adapt_vectors):
    adapt_vectors()
    for name in RESULT_FILES:
        Path("run", name).rename(name)
        expected = read_files()
        assert "holds a finished run" in adapt_vectors("--seed=1").output
        assert f"{Path('run', name)} is missing" in adapt_vectors("--resume").output
        assert read_files() == expected
        Path(name).rename(Path("run", name))
    Path("run/report.html").unlink()
    assert adapt_vectors("--overwrite").exit_code == 0
    assert sorted(read_files()) == RESULT_FILES


def test_directory_with_all_results_deleted_is_reused(adapt_vectors):
    adapt_vectors()
    for name in RESULT_FILES:
        Path("run", name).unlink()
    assert adapt_vectors("--seed=1").exit_code == 0
    assert sorted(read_files()) == RESULT_FILES


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_resume_names_a_truncated_file(adapt_vectors, kept_fraction):
    adapt_vectors()
    for name in [*RESULT_FILES, ".gda/run.json"]:
        content = (file := Path("run", name)).read_bytes()
        file.write_bytes(content[: int(kept_fraction * len(content))])
        exit_code, output = adapt_vectors("--resume")
        assert str(file) in output
        # Users are expected to edit to_label.csv, so a change to it is reported but accepted.
        assert exit_code == (0 if name == "to_label.csv" and kept_fraction else 1)
        file.write_bytes(content)


@pytest.mark.parametrize(
    "content", [b"[]", b"{}", b"\xff\x00\xfe", b'{"identity": {}, "hashes": {"a": 1}}']
)
@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
def test_malformed_hash_index_is_named(adapt_vectors, content, flag):
    hash_index = Path("run/.gda/run.json")
    hash_index.parent.mkdir(parents=True)
    hash_index.write_bytes(content)
    assert adapt_vectors(flag).output.startswith(f"Error: {hash_index} is corrupt")


@pytest.mark.parametrize("kept_fraction", [0, 0.9])
def test_resume_names_a_truncated_checkpoint(adapt_vectors, monkeypatch, kept_fraction):
    call_midway_through_training(monkeypatch, lambda: os.kill(os.getpid(), signal.SIGINT))
    adapt_vectors("--method=spa")
    content = (file := Path("run/.gda/run-checkpoints/model.safetensors")).read_bytes()
    file.write_bytes(content[: int(kept_fraction * len(content))])
    exit_code, output = adapt_vectors("--method=spa", "--resume")
    assert exit_code == 1
    assert str(file) in output


def test_overwrite_replaces_only_unedited_files_that_gda_wrote(adapt_vectors):
    adapt_vectors()
    Path("run/notes.txt").write_text("notes")
    assert adapt_vectors("--overwrite", "--seed=1").exit_code == 0
    assert Path("run/notes.txt").read_text() == "notes"
    Path("run/to_label.csv").write_text("path,label\n0,1\n")
    assert "to_label.csv was edited" in adapt_vectors("--overwrite").output

    Path("project").mkdir()
    Path("project/config.json").write_text("{}")
    assert "not written by this command" in adapt_vectors("--out=project", "--overwrite").output
    assert read_files("project") == {"config.json": b"{}"}


def test_run_copied_without_its_hash_index_is_not_overwritten(adapt_vectors):
    adapt_vectors()
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns(".gda"))
    for flag in ("--resume", "--overwrite"):
        assert "not written by this command" in adapt_vectors("--out=copy", "--seed=1", flag).output
    assert read_files("copy") == read_files()


def test_file_edited_during_training_is_kept(adapt_vectors, monkeypatch):
    adapt_vectors()
    call_midway_through_training(
        monkeypatch, lambda: Path("run/predictions.csv").write_text("edit")
    )
    expected = read_files() | {"predictions.csv": b"edit"}
    assert "predictions.csv was edited" in adapt_vectors("--overwrite", "--method=spa").output
    assert read_files() == expected


@pytest.mark.parametrize(
    ("arguments", "filename"),
    [
        (["predict", "run", "target.npz"], "predictions.csv"),
        pytest.param(["export", "run"], "model.onnx", marks=pytest.mark.slow),
    ],
)
def test_overwrite_refuses_an_edited_output_file(run_gda, adapt_vectors, arguments, filename):
    adapt_vectors()
    assert run_gda(*arguments).exit_code == 0
    assert "pass --overwrite" in run_gda(*arguments).output
    assert run_gda(*arguments, "--overwrite").exit_code == 0

    edited = (file := Path(filename)).read_bytes() + b"24,1,1.0,0.0\r\n"
    file.write_bytes(edited)
    assert f"{filename} was edited" in run_gda(*arguments, "--overwrite").output
    assert file.read_bytes() == edited
    file.unlink()
    assert run_gda(*arguments).exit_code == 0


@pytest.mark.parametrize("out", ["run/predictions.csv", "source.npz", "target.npz"])
def test_predict_never_replaces_another_file(run_gda, adapt_vectors, out):
    adapt_vectors()
    expected = Path(out).read_bytes()
    exit_code, output = run_gda("predict", "run", "target.npz", f"--out={out}", "--overwrite")
    assert (exit_code, Path(out).read_bytes()) == (1, expected)
    assert "choose another --out" in output


def test_full_disk_leaves_earlier_results_intact(adapt_vectors, monkeypatch):
    adapt_vectors()
    expected, original_write = read_files(), Path.write_bytes

    def write_bytes(path, content):
        if path.name.endswith("config.json"):
            original_write(path, content[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original_write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    exit_code, output = adapt_vectors("--overwrite", "--seed=1")
    assert (exit_code, read_files()) == (1, expected)
    assert "Error: No space left on device" in output


def test_unwritable_or_locked_directory_fails_before_training(adapt_vectors):
    Path("file").touch()
    assert adapt_vectors("--out=file/run").output.startswith("Error: Cannot write to file/run")
    with RunDirectory(Path("run"), "run", ()).acquire_lock():
        assert adapt_vectors().output.startswith("Error: Another run")


@pytest.mark.slow
def test_resume_refuses_different_weights_with_the_same_filename(adapt_images, tiny_backbone):
    adapt_images()
    weights = Path(tiny_backbone["weights"].name)
    save_file({name: 2 * x for name, x in load_file(tiny_backbone["weights"]).items()}, weights)
    assert "changed: the weights file (" in adapt_images("--resume", f"--weights={weights}").output
