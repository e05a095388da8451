"""``gda update``, ``gda compare``, ``--budget`` and ``--backbone package.module:function``."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nearest_mean import NearestMean
from samples import sample_blobs

from gda import DomainAdapter
from gda.runs import fit_task, read_task

pytestmark = pytest.mark.slow

NAMES = np.array(["cat", "dog", "owl", "<b>yak"])
METHOD = "--method=nearest_mean:NearestMean"
NETS = """
from torch import nn

def build():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU())

def build_text():
    return "resnet18"

def build_with_width(width):
    return nn.Linear(8, width)
"""


def write_table(path, seed, unknown_count=0, has_labels=True):
    X, y = sample_blobs(45, shift=0.5 * seed, seed=seed)
    X = np.concatenate([X, sample_blobs(unknown_count, classes=1, shift=20.0)[0]])
    table = pd.DataFrame(X).add_prefix("x").assign(id=[f"s{seed}-{row}" for row in range(len(X))])
    table = table.assign(species=NAMES[[*y, *[3] * unknown_count]])
    table.drop(columns=[] if has_labels else "species").to_csv(path, index=False)
    return table


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def update_run(run_gda):
    """Create ``run`` for ``first.csv``, and return a function that runs ``gda update``."""
    write_table("source.csv", 0)
    write_table("first.csv", 1)
    columns = "--label-column=species", "--id-column=id"
    assert (
        run_gda("adapt", "source.csv", "first.csv", *columns, METHOD, "--budget=7").exit_code == 0
    )
    Path("source.csv").unlink()
    return lambda *arguments: run_gda("update", *arguments, METHOD)


def test_loop_rejects_a_new_class_and_then_learns_it(update_run, run_gda, read_rows):
    assert len(read_rows("run/to_label.csv")) == 7
    truth, old_files = write_table("second.csv", 2, unknown_count=12), read_files("run")
    exit_code, output = update_run("run", "second.csv", "--out=run2", "--reject", "--budget=4")
    assert (exit_code, read_files("run")) == (0, old_files)
    assert "Labelled unknown: 12 of 57" in output
    predictions = pd.read_csv("run2/predictions.csv")
    assert predictions["id"].tolist() == truth["id"].tolist()
    assert predictions["label"].tolist() == [*truth["species"][:45], *["unknown"] * 12]
    assert 'title="unknown, group 1"' in Path("run2/report.html").read_text(encoding="utf-8")
    run_gda("predict", "run2", "second.csv", METHOD)
    assert pd.read_csv("predictions.csv")["label"].equals(predictions["label"])
    assert "100.0% rejected, H-score 100.0%" in run_gda("evaluate", "run2", "second.csv", METHOD)[1]

    answers = pd.read_csv("run2/to_label.csv")
    answers["label"] = truth.set_index("id")["species"][answers["id"]].tolist()
    answers.to_csv("run2/to_label.csv", index=False)
    output = update_run("run2", "second.csv", "--labeled=run2/to_label.csv", "--out=run3").output
    assert "New classes: <b>yak" in output
    assert "<b>yak" not in Path("run3/report.html").read_text(encoding="utf-8")
    assert pd.read_csv("run3/predictions.csv")["label"].tolist() == truth["species"].tolist()

    update_run("run3", "second.csv", "--out=run4", "--budget=100")
    assert json.loads(Path("run4/metrics.json").read_bytes())["answered"] == 4
    assert set(pd.read_csv("run4/to_label.csv")["id"]) == set(truth["id"]) - set(answers["id"])

    output = run_gda("compare", "run2", "run3", "second.csv", METHOD).output
    unanswered_count = 12 - answers["label"].eq("<b>yak").sum()
    assert "Accuracy on 53 samples" in output
    assert f"Correct in one run only: run2 0, run3 {unanswered_count}" in output
    assert "run3 is more accurate." in output
    output = run_gda("compare", "run", "run2", "first.csv", METHOD).output
    assert "do not show that either run is more accurate" in output
    # The class is in neither model, and only run2 rejects it.
    assert "run 0, run2 12" in run_gda("compare", "run", "run2", "second.csv", METHOD).output


def test_update_refuses_to_lose_or_mislabel_data(update_run):
    write_table("second.csv", 2, has_labels=False)
    assert "is also the run to update" in update_run("run", "second.csv", "--out=./run").output
    output = update_run("run", "second.csv", "--labeled=run/to_label.csv", "--out=run2").output
    assert "lists the rows of another batch" in output
    assert update_run("run", "second.csv", "--out=run2").exit_code == 0
    assert "pass --overwrite" in update_run("run", "first.csv", "--out=run2").output
    assert update_run("run", "first.csv", "--out=run2", "--overwrite").exit_code == 0
    Path("run2/to_label.csv").write_text("id,label\ns1-0,cat\n")
    assert "was edited" in update_run("run", "first.csv", "--out=run2", "--overwrite").output


@pytest.mark.parametrize("columns", [["id", "species"], slice(None)])
def test_answers_may_use_the_label_column_that_the_batch_lacks(update_run, run_gda, columns):
    write_table("source.csv", 0)
    truth = write_table("second.csv", 2, has_labels=False)
    truth.head(5).loc[:, columns].to_csv("answers.csv", index=False)
    output = update_run("run", "second.csv", "--labeled=answers.csv", "--out=run2").output
    assert "Samples with an answer: 5" in output
    flags = "--label-column=species", "--labeled=answers.csv", "--out=run3", METHOD
    assert run_gda("adapt", "source.csv", "second.csv", *flags).exit_code == 0
    model = DomainAdapter.load("run3", method=NearestMean)
    assert model.find_answered_rows(truth[::-1]).tolist() == [40, 41, 42, 43, 44]

    truth.head(5).to_csv("checked.csv", index=False)
    output = run_gda("compare", "run", "run2", "checked.csv", METHOD).output
    assert "A run was given every label in checked.csv" in output


def test_previous_accuracy_counts_rejected_samples_as_errors(update_run):
    table = write_table("second.csv", 2, unknown_count=5)
    update_run("run", "first.csv", "--reject", "--out=run2")
    model = DomainAdapter.load("run2", method=NearestMean)
    nearest_class = model.classes_[model.predict_proba(table.tail(5)).argmax(axis=1)]
    table.assign(species=[*table["species"][:45], *nearest_class]).to_csv("second.csv", index=False)
    output = update_run("run2", "second.csv", "--out=run3").output
    assert "Accuracy: 90.0% before, 90.0% updated" in output


def test_rows_without_ids_are_answered_by_index(update_run):
    truth = write_table("second.csv", 2)
    truth.drop(columns=["id", "species"]).to_csv("second.csv", index=False)
    update_run("run", "second.csv", "--out=run2", "--budget=1")
    answers = pd.read_csv("run2/to_label.csv")
    answers.assign(label="zebra").to_csv("run2/to_label.csv", index=False)
    update_run("run2", "second.csv", "--labeled=run2/to_label.csv", "--out=run3")
    labels = pd.read_csv("run3/predictions.csv", index_col="row")["label"]
    assert labels[answers["row"]].tolist() == ["zebra"]


def test_update_of_images_adds_a_class_directory(run_gda, adapt_images, image_directories):
    adapt_images(METHOD)
    target = image_directories[1]
    Path("answers/navy").mkdir(parents=True)
    Path("answers/navy/1.png").write_bytes((target / "blue/blue0.png").read_bytes())
    (target / "red/broken.png").write_text("not an image")
    flags = "--labeled=answers", "--out=run2", "--skip-unreadable", METHOD
    assert "New classes: navy" in run_gda("update", "run", target, *flags).output
    assert pd.read_csv("run2/predictions.csv")["label"][0] == "navy"
    assert len(pd.read_csv("run2/skipped.csv")) == 1


@pytest.fixture
def own_package(run_gda, monkeypatch):
    Path("own_nets.py").write_text(NETS)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("own_nets", None)


@pytest.mark.usefixtures("own_package")
def test_own_backbone_is_imported_only_when_the_user_names_it(adapt_vectors, run_gda):
    flag = "--backbone=own_nets:build"
    assert adapt_vectors(flag, "--method=source_only").exit_code == 0
    assert "finished already" in adapt_vectors(flag, "--method=source_only", "--resume").output
    del sys.modules["own_nets"]
    assert "--backbone package.module:name" in run_gda("predict", "run", "target.npz").output
    assert "own_nets" not in sys.modules
    assert run_gda("predict", "run", "target.npz", flag).exit_code == 0
    assert Path("predictions.csv").read_bytes() == Path("run/predictions.csv").read_bytes()
    DomainAdapter().fit(*sample_blobs()).save("plain")
    assert "Accuracy on" in run_gda("compare", "plain", "run", "source.npz", flag).output
    pytest.importorskip("onnxscript")
    assert run_gda("export", "run", flag).exit_code == 0


@pytest.mark.usefixtures("own_package")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("own_nets:missing", "cannot be imported"),
        ("own_nets:build_text", "returns a torch.nn.Module"),
        ("own_nets:build_with_width", "takes no argument"),
        ("own_nets:build", "has no custom backbone"),
        ("resnet18", "must be package.module:function"),
    ],
)
def test_invalid_backbone_is_refused(run_gda, name, message):
    DomainAdapter().fit(*sample_blobs()).save("run")
    exit_code, output = run_gda("export", "run", f"--backbone={name}")
    assert (exit_code, message in output) == (1, True)


def test_each_source_file_is_a_source_domain(tmp_path):
    X, y = sample_blobs(30)
    np.savez(tmp_path / "near.npz", X=X, y=np.where(np.arange(30) < 4, -1, y))
    np.savez(tmp_path / "far.npz", X=X + 100, y=y)
    task = read_task([tmp_path / "near.npz", tmp_path / "far.npz"], tmp_path / "far.npz")
    domains = fit_task(DomainAdapter(NearestMean), task).network_.method.domains
    assert domains.source_domains.tolist() == (domains.source[:, 0] > 50).tolist()
