import json
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies
from samples import sample_blobs, write_color_images

from gda import DomainAdapter
from gda.errors import FinetuningWarning
from gda.names import METHOD_CLASSES
from gda.runs import read_task


def read_metrics():
    return json.loads(Path("run/metrics.json").read_text())


@pytest.mark.slow
def test_adapt_then_predict_and_evaluate(run_gda, adapt_images, image_directories, read_rows):
    exit_code, output = adapt_images()
    assert exit_code == 0
    assert "Method auto; backbone test_resnet, frozen; device" in output
    assert "% source only, 100.0% adapted" in output
    files = {"predictions.csv", "metrics.json", "config.json", "model.safetensors", "report.html"}
    assert {file.name for file in Path("run").iterdir()} == files | {"to_label.csv", ".gda"}
    predictions = read_rows("run/predictions.csv")
    assert list(predictions[0]) == ["path", "label", "confidence", "novelty"]
    assert [row["label"] for row in predictions] == [
        Path(r["path"]).parent.name for r in predictions
    ]
    assert read_metrics()["accuracy"] == read_metrics()["mean_class_accuracy"] == 1

    assert run_gda("predict", "run", image_directories[1], "--out=new.csv").exit_code == 0
    assert [row["label"] for row in read_rows("new.csv")] == [row["label"] for row in predictions]
    assert (
        "Accuracy: 100.0% (95% confidence interval 79.6% to 100.0%)"
        in run_gda("evaluate", "run", image_directories[1]).output
    )


@pytest.mark.slow
def test_predictions_follow_manifest_row_order(
    run_gda, image_directories, backbone_flags, read_rows
):
    images = sorted(map(str, image_directories[1].glob("*/*")))

    def predict_manifest(paths, *arguments, out):
        Path("target.csv").write_text("\n".join(["path", *paths]))
        assert run_gda(*arguments, "target.csv", "--overwrite").exit_code == 0
        assert [row["path"] for row in read_rows(out)] == paths
        return {row["path"]: (row["label"], row["confidence"]) for row in read_rows(out)}

    def predict_with_each_command(paths):
        return (
            predict_manifest(
                paths,
                "adapt",
                *backbone_flags,
                "--steps=2",
                image_directories[0],
                out="run/predictions.csv",
            ),
            predict_manifest(paths, "predict", "run", out="predictions.csv"),
        )

    expected = predict_with_each_command(images)
    assert all(label == Path(path).parent.name for path, (label, _) in expected[0].items())

    @settings(max_examples=4)
    @example(images[::-1])
    @given(strategies.permutations(images))
    def check_permutation(paths):
        for actual, reference in zip(predict_with_each_command(paths), expected, strict=True):
            for path, (label, confidence) in actual.items():
                assert label == reference[path][0]
                assert float(confidence) == pytest.approx(float(reference[path][1]), abs=1e-5)

    check_permutation()


@pytest.mark.slow
def test_report_metrics_and_predictions_agree_on_rejected_samples(run_gda, read_rows):
    (X, y), (X_target, y_target) = sample_blobs(90), sample_blobs(60, seed=1)
    X_target[:6] = 20 * np.random.default_rng(0).normal(size=(6, 8))  # outliers with known labels
    np.savez("source.npz", X=X, y=y)
    np.savez("target.npz", X=X_target, y=y_target)
    exit_code, output = run_gda("adapt", "source.npz", "target.npz", "--steps=30", "--reject")

    labels = np.array([row["label"] for row in read_rows("run/predictions.csv")])
    rejected_count, accuracy = (labels == "unknown").sum(), np.mean(labels == y_target.astype(str))
    assert exit_code == 0
    assert rejected_count >= 3
    assert read_metrics()["rejected"] == rejected_count
    assert read_metrics()["accuracy"] == pytest.approx(accuracy)
    assert f"Labelled unknown: {rejected_count} of 60" in output
    report = Path("run/report.html").read_text(encoding="utf-8")
    assert f"{accuracy:.1%}" in report
    assert re.search(rf"unknown\D+{rejected_count}\b", report)


@pytest.mark.slow
def test_new_process_gives_the_same_probabilities(adapt_images, image_directories):
    adapt_images("--method=spa", "--finetune", "--steps=2")
    script = "import sys, gda, numpy; model = gda.DomainAdapter.load('run'); "
    script += "numpy.save('p', model.predict_proba(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", script, image_directories[1]], check=True)
    assert np.array_equal(
        np.load("p.npy"), DomainAdapter.load("run").predict_proba(image_directories[1])
    )


@pytest.mark.slow
def test_unlabeled_target_gets_estimates_and_formulas_are_escaped(
    run_gda, image_directories, backbone_flags, read_rows
):
    Path("flat").mkdir()
    for file in image_directories[1].glob("*/*"):
        shutil.copy(file, "flat")
    Path("flat/red0.png").rename("=1+1.png")
    exit_code, output = run_gda(
        "adapt", image_directories[0], "flat", *backbone_flags, "--steps=30"
    )
    assert (exit_code, "accuracy" in read_metrics()) == (0, False)
    assert "Estimated accuracy" in output
    run_gda("predict", "run", "=1+1.png")
    assert [(row["path"], row["label"]) for row in read_rows("predictions.csv")] == [
        ("'=1+1.png", "red")
    ]


@pytest.mark.slow
def test_class_absent_from_source_is_reported_and_not_scored(
    adapt_images, image_directories, read_rows
):
    write_color_images(image_directories[1], 2, classes={"white": (250, 250, 250)})
    exit_code, output = adapt_images("--reject")
    assert (exit_code, read_metrics()["classes_not_in_source"]) == (0, ["white"])
    assert "H-score" in output
    assert len(read_rows("run/predictions.csv")) == 17


@pytest.mark.slow
def test_unreadable_images_of_both_domains_are_listed_or_skipped(
    adapt_images, image_directories, read_rows
):
    unreadable = [
        image_directories[0] / "red/empty.png",
        image_directories[1] / "blue/truncated.png",
    ]
    unreadable[0].touch()
    unreadable[1].write_bytes((image_directories[1] / "blue/blue0.png").read_bytes()[:200])
    exit_code, output = adapt_images()
    assert exit_code == 1
    assert all(str(file) in output for file in unreadable)
    assert adapt_images("--skip-unreadable").exit_code == 0
    assert [row["path"] for row in read_rows("run/skipped.csv")] == list(map(str, unreadable))
    assert len(read_rows("run/predictions.csv")) == 15


@pytest.mark.slow
def test_several_sources_and_labeled_manifest(
    run_gda, adapt_images, image_directories, backbone_flags, read_rows
):
    extra = write_color_images(
        Path("extra"), classes={"Red": (200, 50, 50), "grey": (120, 120, 120)}
    )
    run_gda(
        "adapt", image_directories[0], extra, image_directories[1], *backbone_flags, "--steps=30"
    )
    assert DomainAdapter.load("run").classes_.tolist() == ["blue", "green", "grey", "red"]
    selected_path = read_rows("run/to_label.csv")[0]["path"]
    Path("filled.csv").write_text(
        f"path,label\n{selected_path},{Path(selected_path).parent.name.upper()}\n"
    )
    assert adapt_images("--labeled=filled.csv", "--overwrite").exit_code == 0
    assert len(read_rows("run/predictions.csv")) == 15
    Path("filled.csv").write_text(f"path,label\n{selected_path},purple\n")
    assert "'purple'" in adapt_images("--labeled=filled.csv", "--overwrite").output


def test_labeled_copy_of_a_target_image_is_not_scored(image_directories, tmp_path):
    (tmp_path / "few/red").mkdir(parents=True)
    shutil.copy(image_directories[1] / "red/red1.png", tmp_path / "few/red/copy.png")
    (image_directories[1] / "blue/broken.png").symlink_to("absent")
    target = read_task([image_directories[0]], image_directories[1], tmp_path / "few").target
    unscored = [path.name for path, y in zip(target.samples, target.labels, strict=True) if not y]
    assert unscored == ["red1.png"]


@pytest.mark.slow
def test_labeled_vector_rows_are_not_scored(run_gda, read_rows):
    (X, y), (target, y_target) = sample_blobs(), sample_blobs(30, seed=1)
    np.savez("source.npz", X=X, y=y)
    np.savez("target.npz", X=target, y=np.where(np.arange(30) == 4, 0, y_target))  # row 4 is wrong
    Path("few.csv").write_text("path,label\n4,1\n5,\n")
    assert (
        run_gda("adapt", "source.npz", "target.npz", "--labeled=few.csv", "--steps=30").exit_code
        == 0
    )
    assert [int(row["label"]) for row in read_rows("run/predictions.csv")] == y_target.tolist()
    assert read_metrics()["accuracy"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method=spaa"], "no method 'spaa'"),
        (["--backbone=nothing"], "not a timm model"),
        (["--set", "kk=3"], "no option 'kk'"),
        (["--device=cuda:9"], "no GPU"),
        (["--target-class=purple"], "'purple', which is not a class"),
        (["--set", "learning_rate=..5"], "learning_rate must be a number"),
        (["--set", "finetune=no"], "finetune must be true or false"),
        (["--method=spa", "--set", "k=five"], "k must be an integer"),
        (["--method=spa", "--set", "beta=7"], "beta must be in the range [0, 1]"),
        (["--set", "log_with=tensorbord", "--method=dann"], "log_with must be one of"),
    ],
)
def test_invalid_setting_prints_one_error_line(adapt_images, arguments, message):
    exit_code, output = adapt_images(*arguments)
    assert exit_code == 1
    assert output.splitlines()[-1].startswith("Error: ")
    assert message in output.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--help"], "Usage"),
        (["adapt", "--help"], "Usage"),
        (["adapt", "--stps=3"], "Usage"),
        (["adpt"], "Usage"),
        (["adapt", ".", ".", "--method=sap"], "no method 'sap'"),
        (["adapt", ".", ".", "--device=gpu"], "not 'gpu'"),
    ],
)
def test_help_and_usage_errors_do_not_import_torch(arguments, expected):
    command = [sys.executable, "-X", "importtime", "-m", "gda", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert expected in process.stdout + process.stderr
    assert " torch" not in process.stderr


def test_help_lists_every_method(run_gda):
    assert set(METHOD_CLASSES) <= set(re.findall(r"\w+", run_gda("adapt", "--help").output))


@pytest.mark.slow
def test_rollback_is_in_the_output_the_metrics_and_the_report(adapt_images):
    with pytest.warns(FinetuningWarning) as records:
        result = adapt_images("--method=dann", "--finetune", "--set=backbone_rate=1e30")
    reason = read_metrics()["rollback_reason"]
    assert f"discarded because {reason}" in result.output
    assert f"discarded because {reason}" in Path("run/report.html").read_text("utf-8")
    # The baseline is frozen, so only the adapted model is rolled back.
    (message,) = (x.message for x in records if x.category is FinetuningWarning)
    assert warnings.formatwarning(message, FinetuningWarning, "a.py", 1) == f"Warning: {message}\n"
