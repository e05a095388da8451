"""Tables through ``gda adapt``, ``predict``, ``evaluate`` and ``export``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import sample_blobs
from tables import sample_patients

from gda import DomainAdapter
from gda.data import ColumnRoles
from gda.errors import InputError
from gda.runs import read_task

COLUMNS = ColumnRoles("diagnosis", "patient")
FLAGS = ("--label-column=diagnosis", "--id-column=patient")
TARGET = sample_patients(60, seed=1, shift=0.3).sample(frac=1, random_state=0)


@pytest.fixture
def table_files(run_gda):
    sample_patients().to_csv("source.csv")  # with an unnamed index column
    TARGET.iloc[:, ::-1].assign(note="x").to_parquet("target.parquet")
    return Path("source.csv"), Path("target.parquet")


@pytest.mark.slow
def test_table_goes_through_every_command(run_gda, table_files, read_rows):
    assert run_gda("adapt", *table_files, *FLAGS).exit_code == 0
    rows = read_rows("run/predictions.csv")
    assert list(rows[0]) == ["patient", "label", "confidence", "novelty"]
    assert [row["patient"] for row in rows] == TARGET["patient"].tolist()
    assert json.loads(Path("run/metrics.json").read_text())["accuracy"] > 0.95
    features = DomainAdapter.load("run").feature_names_in_.tolist()
    assert features == ["dose", "income", "ward", "smoker", "visit"]
    assert "finished already" in run_gda("adapt", *table_files, *FLAGS, "--resume").output

    TARGET.to_csv("new.csv", sep=";", decimal=",", index=False, date_format="%d.%m.%Y")
    assert run_gda("predict", "run", "new.csv").exit_code == 0
    assert [list(row.values())[:2] for row in read_rows("predictions.csv")] == [
        list(row.values())[:2] for row in rows
    ]
    assert "Scored 60 samples" in run_gda("evaluate", "run", "new.csv").output

    TARGET.rename(columns={"diagnosis": "truth"}).to_csv("renamed.csv")
    assert "--label-column" in run_gda("evaluate", "run", "renamed.csv").output
    assert "Scored 60" in run_gda("evaluate", "run", "renamed.csv", "--label-column=truth").output
    TARGET.drop(columns="ward").to_csv("short.csv")
    assert "short.csv has no column 'ward'" in run_gda("evaluate", "run", "short.csv").output

    answers = pd.read_csv("run/to_label.csv", dtype=str)
    answers["label"] = TARGET.set_index("patient")["diagnosis"][answers["patient"]].tolist()
    answers.to_csv("answers.csv", index=False)
    assert run_gda("adapt", *table_files, *FLAGS, "--labeled=answers.csv", "--out=b").exit_code == 0


@pytest.mark.slow
def test_exported_table_model_takes_numbers_days_and_category_indices(run_gda, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = DomainAdapter(label_column="diagnosis").fit(sample_patients(), X_target=TARGET)
    model.save("run")
    assert run_gda("export", "run").exit_code == 0
    session = onnxruntime.InferenceSession("model.onnx")
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    new = TARGET.replace({"ward": {"west": "unseen"}})
    indices = {name: index for index, name in enumerate(columns["ward"]["categories"])}
    days = (new["visit"] - pd.Timestamp(0)).dt.days
    codes = new.assign(ward=new["ward"].map(indices), visit=days)[list(columns)]
    probabilities, _ = session.run(None, {"features": codes.to_numpy(np.float32)})
    np.testing.assert_allclose(probabilities, model.predict_proba(new), atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--label-column"),
        (["--label-column=result"], "source.csv has no column 'result': its columns are"),
        ([FLAGS[0], "--id-column=patinet"], "no column 'patinet' in source.csv or target.parquet"),
        ([FLAGS[0], "--ignore-column=wart"], "no column 'wart'"),
    ],
)
def test_column_errors_name_the_flag_or_the_column(run_gda, table_files, flags, message):
    exit_code, output = run_gda("adapt", *table_files, *flags)
    assert (exit_code, message in output) == (1, True)


@pytest.mark.parametrize("header", ["patient;label", "Patient;Diagnosis"])
def test_labeled_ids_match_after_a_spreadsheet_drops_their_zeros(table_files, header):
    Path("few.csv").write_text(f"{header}\n1030;FLU\n001002;cold\n001003;\n")
    task = read_task(table_files[:1], table_files[1], Path("few.csv"), COLUMNS)
    assert (task.shots.names, task.shots.labels) == (["001030", "001002"], ["flu", "cold"])
    unscored = {
        name for name, y in zip(task.target.names, task.target.labels, strict=True) if not y
    }
    assert unscored == {"001030", "001002"}
    Path("few.csv").write_text(f"{header}\n7;flu\n")
    with pytest.raises(InputError, match="line 2, names '7', which is the 'patient' of no target"):
        read_task(table_files[:1], table_files[1], Path("few.csv"), COLUMNS)


@pytest.mark.parametrize("name", ["few.csv", "few.parquet"])
def test_labeled_table_with_features_is_trained_on_and_not_scored(table_files, name):
    getattr(TARGET.head(4), f"to_{name[4:]}")(name, index=False)
    task = read_task(table_files[:1], table_files[1], Path(name), COLUMNS)
    assert task.shots.labels == TARGET["diagnosis"].head(4).tolist()
    assert task.target.labels[:5] == [None] * 4 + [TARGET["diagnosis"].iloc[4]]


def test_sources_are_concatenated_by_column_name(table_files):
    source = read_task(table_files, table_files[1], columns=COLUMNS).source
    assert source.samples["dose"].tolist() == [*sample_patients()["dose"], *TARGET["dose"]]


@pytest.mark.slow
def test_npy_columns_are_addressed_by_position(run_gda, read_rows):
    (X, y), (target, truth) = sample_blobs(), sample_blobs(30, seed=1)
    np.save("source.npy", np.c_[X, y])
    np.save("target.npy", target)
    assert run_gda("adapt", "source.npy", "target.npy", "--label-column=-1").exit_code == 0
    rows = read_rows("run/predictions.csv")
    assert [(int(row["row"]), int(row["label"])) for row in rows] == list(enumerate(truth))
