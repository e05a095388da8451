"""Graphs, and group and time columns, through ``gda adapt``, ``predict`` and ``evaluate``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from graph_samples import sample_graph, save_graph

from gda import DomainAdapter

SOURCE, TARGET = sample_graph(), sample_graph(90, shift=0.2, seed=1)

pytestmark = pytest.mark.slow


def read_predictions(path="run/predictions.csv"):
    return pd.read_csv(path)


def read_accuracy(run="run"):
    return json.loads(Path(run, "metrics.json").read_text())["accuracy"]


def create_table(graph):
    """Each track holds 5 rows of one class, at consecutive seconds."""
    rows = np.arange(graph.num_nodes)
    tracks = rows // 15 * 3 + rows % 3
    times = pd.Timestamp("2024-05-20") + pd.to_timedelta(600 * tracks + rows // 3 % 5, "s")
    table = pd.DataFrame(graph.x.numpy()).add_prefix("f")
    return table.assign(label=graph.y.numpy(), track=[f"t{i}" for i in tracks], time=times)


def test_graph_goes_through_every_command(run_gda):
    paths = save_graph("source.npz", SOURCE), save_graph("target.npz", TARGET)
    assert run_gda("adapt", *paths).exit_code == 0
    model, rows = DomainAdapter().fit(SOURCE, X_target=TARGET), read_predictions()
    assert rows.iloc[:, 0].tolist() == list(range(90))
    np.testing.assert_allclose(rows["confidence"], model.label_distributions_.max(1), atol=1e-4)
    assert "finished already" in run_gda("adapt", *paths, "--resume").output

    other = sample_graph(seed=2)
    other.y[40:] = -1
    save_graph("other.npz", other)
    assert run_gda("predict", "run", "other.npz").exit_code == 0
    confidences = read_predictions("predictions.csv")["confidence"]
    np.testing.assert_allclose(confidences, model.predict_proba(other).max(1), atol=1e-4)
    output = run_gda("evaluate", "run", "other.npz").output
    assert f"Accuracy: {model.score(other):.1%}" in output
    assert "Scored 40 samples" in output

    save_graph("target.npz", TARGET, edge_index=TARGET.edge_index[:, 1:])
    assert "the target" in run_gda("adapt", *paths, "--resume").output


def test_answers_name_nodes_of_a_graph_without_features(run_gda):
    paths = save_graph("source.npz", SOURCE, X=None), save_graph("target.npz", TARGET, X=None)
    Path("answers.csv").write_text("row,label\n4,1\n8,2\n")
    assert run_gda("adapt", *paths, "--labeled=answers.csv").exit_code == 0
    is_correct = (read_predictions()["label"] == TARGET.y.numpy()).drop([4, 8])
    assert read_accuracy() == pytest.approx(is_correct.mean())
    assert "input is a graph" in run_gda("export", "run").output


@pytest.mark.usefixtures("adapt_vectors")  # for its stub of the report
@pytest.mark.parametrize("column", ["track", "time"])
def test_column_connects_rows_in_adapt_and_predict(run_gda, column, caplog):
    create_table(SOURCE).drop(columns=["track", "time"]).to_csv("source.csv", index=False)
    target = create_table(sample_graph(300, seed=1)).sample(frac=1, random_state=0)
    target.to_csv("target.csv", index=False)
    flag = f"--{'group' if column == 'track' else 'time'}-column={column}"
    assert run_gda("adapt", "source.csv", "target.csv", flag).exit_code == 0
    assert run_gda("adapt", "source.csv", "target.csv", "--out=plain").exit_code == 0
    assert read_accuracy() > read_accuracy("plain") + 0.1
    assert (read_predictions()["label"] == target["label"].to_numpy()).mean() == read_accuracy()

    def predict_accuracy(*arguments):
        assert run_gda("predict", *arguments, "--overwrite").exit_code == 0
        return (read_predictions("predictions.csv")["label"] == target["label"].to_numpy()).mean()

    accuracy = predict_accuracy("run", "target.csv")
    labels = DomainAdapter.load("run").predict(target)
    assert (labels == target["label"].astype(str)).mean() == accuracy
    assert f"Accuracy: {accuracy:.1%}" in run_gda("evaluate", "run", "target.csv").output
    target.drop(columns=column).to_csv("short.csv", index=False)
    assert accuracy > predict_accuracy("run", "short.csv") + 0.1
    assert f"short.csv has no column '{column}'" in caplog.text
    assert predict_accuracy("plain", "target.csv", flag) > read_accuracy("plain") + 0.1


def test_manifest_column_connects_images(run_gda, image_directories, backbone_flags):
    source, target = image_directories
    paths = sorted(target.glob("*/*.png"), reverse=True)
    Path("broken.png").write_text("not an image")
    tracks = ["x", *(path.parent.name for path in paths)]
    pd.DataFrame({"path": ["broken.png", *paths], "track": tracks}).to_csv("field.csv", index=False)
    flags = "--group-column=track", "--skip-unreadable", *backbone_flags
    assert run_gda("adapt", source, "field.csv", *flags).exit_code == 0
    assert read_predictions()["label"].tolist() == tracks[1:]
    assert DomainAdapter.load("run").schema_.columns.group == "track"
    assert run_gda("predict", "run", "field.csv", "--skip-unreadable").exit_code == 0
    assert read_predictions("predictions.csv")["label"].tolist() == tracks[1:]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--group-column=trak", "no column 'trak' in target.csv"),
        ("--group-column=time", "no column 'time' in target.csv"),
        ("--group-column=label", "'label' holds the labels"),
        ("--time-column=track", "time column 'track' has 't0' in line 2"),
        ("--time-window=3", "--time-window requires --time-column"),
    ],
)
def test_invalid_edge_columns_are_refused(run_gda, flag, message):
    create_table(SOURCE).drop(columns="track").to_csv("source.csv", index=False)
    create_table(TARGET).drop(columns="time").to_csv("target.csv", index=False)
    flags = flag, "--label-column=label", "--ignore-column=time"
    exit_code, output = run_gda("adapt", "source.csv", "target.csv", *flags)
    assert exit_code == 1
    assert message in output


def test_update_uses_the_edges_of_a_new_graph(run_gda):
    DomainAdapter().fit(SOURCE, X_target=TARGET).save("run")
    other = sample_graph(seed=2)
    assert run_gda("update", "run", save_graph("new.npz", other), "--out=run2").exit_code == 0
    expected = DomainAdapter.load("run").fit_target(other).label_distributions_.max(axis=1)
    confidences = read_predictions("run2/predictions.csv")["confidence"]
    np.testing.assert_allclose(confidences, expected, atol=1e-4)
    assert "Homophily" in Path("run2/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("flag", ["--group-column=track", "--time-column=time"])
def test_update_connects_rows_by_the_saved_column(run_gda, flag):
    create_table(SOURCE).drop(columns=["track", "time"]).to_csv("source.csv", index=False)
    create_table(TARGET).to_csv("target.csv", index=False)
    batch = create_table(sample_graph(300, seed=2))
    batch.to_csv("batch.csv", index=False)
    batch.drop(columns=["track", "time"]).to_csv("short.csv", index=False)
    assert run_gda("adapt", "source.csv", "target.csv", flag).exit_code == 0
    assert run_gda("update", "run", "batch.csv", "--out=run2").exit_code == 0
    assert run_gda("update", "run", "short.csv", "--out=plain").exit_code == 0
    assert read_accuracy("run2") > read_accuracy("plain") + 0.1

    answers = pd.read_csv("run2/to_label.csv")
    rows = answers.iloc[:, 0].to_numpy()
    answers.assign(label=batch["label"].to_numpy()[rows]).to_csv("answers.csv", index=False)
    flags = "--labeled=answers.csv", "--out=run3"
    assert f"with an answer: {len(rows)}" in run_gda("update", "run2", "batch.csv", *flags).output
    assert run_gda("compare", "run2", "run3", "batch.csv").exit_code == 0
