"""Data frames as the estimator's inputs, and the encoding of their columns."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import sample_blobs
from tables import sample_patients
from torch_geometric.data import Data

from gda import DomainAdapter
from gda.errors import InputError
from gda.estimator.table_encoding import MAX_CATEGORIES, encode_table, fit_table_encoding

SOURCE, TARGET = sample_patients(), sample_patients(30, seed=1, shift=0.3)
FEATURES = ["dose", "income", "ward", "smoker", "visit"]


@pytest.fixture(scope="module")
def model():
    return DomainAdapter(label_column="diagnosis", id_column="patient").fit(SOURCE, X_target=TARGET)


def test_encoding_has_independently_derived_values():
    frame = pd.DataFrame({"size": [1.0, 3.0, np.nan, 2.0], "color": ["red", "red", "blue", "blue"]})
    encoding = fit_table_encoding(frame, {"size": "number", "color": "category"})
    new = pd.DataFrame({"size": [3.0, np.nan, 1.0], "color": ["RED", "green", None]})
    unit = 1.5**0.5  # the standard deviation of 1, 2, 3 is √(2/3)
    expected = [[unit, 0, 1], [0, 0.5, 0.5], [-unit, 0.5, 0.5]]
    np.testing.assert_allclose(encode_table(new, encoding, "X"), expected)


def test_later_dates_are_clipped_to_the_source_range(model):
    later, last = (TARGET.assign(visit=date) for date in ("2031-01-01", SOURCE["visit"].max()))
    np.testing.assert_array_equal(model.features(later), model.features(last))


def test_frame_of_numbers_gives_the_result_of_its_array():
    (X, y), (target, _) = sample_blobs(), sample_blobs(30, seed=1)
    frames = [pd.DataFrame(rows).add_prefix("x") for rows in (X, target)]
    fitted = DomainAdapter().fit(frames[0], y, frames[1])
    expected = DomainAdapter().fit(X, y, target)
    np.testing.assert_array_equal(fitted.label_distributions_, expected.label_distributions_)
    np.testing.assert_array_equal(fitted.predict_proba(target), expected.predict_proba(target))


@pytest.mark.parametrize(
    ("frame", "y"),
    [
        (SOURCE, SOURCE["diagnosis"]),
        (SOURCE, SOURCE["diagnosis"].tolist()),
        (SOURCE.rename(columns={"diagnosis": "Label"}), SOURCE["diagnosis"].factorize()[0]),
        (SOURCE.rename(columns={"diagnosis": "class"}), None),
        (SOURCE.set_index("patient").drop(columns="diagnosis"), SOURCE["diagnosis"]),
        (SOURCE.reset_index(), SOURCE["diagnosis"]),
    ],
)
def test_labels_and_ids_are_not_features_by_default(frame, y):
    fitted = DomainAdapter().fit(frame, y)
    assert (fitted.feature_names_in_.tolist(), fitted.n_features_in_) == (FEATURES, 5)


@pytest.mark.slow
@settings(max_examples=5, deadline=None)
@given(st.permutations(range(90)), st.permutations(range(30)), st.permutations(list(TARGET)))
def test_permuting_rows_and_columns_permutes_the_result(model, source_rows, rows, columns):
    target = TARGET.iloc[rows][columns].assign(extra="x")
    permuted = DomainAdapter(**model.get_params()).fit(SOURCE.iloc[source_rows], X_target=target)
    np.testing.assert_array_equal(permuted.label_distributions_, model.label_distributions_[rows])


def test_labeled_target_may_contain_its_label_column(model):
    labeled = TARGET.iloc[::7]
    fitted = [
        DomainAdapter(**model.get_params()).fit(SOURCE, None, TARGET, *arguments)
        for arguments in ([labeled], [labeled[FEATURES], labeled["diagnosis"]])
    ]
    np.testing.assert_array_equal(*(each.label_distributions_ for each in fitted))


def test_node_features_of_a_graph_may_be_a_table(model):
    edge_index = torch.tensor([[0], [1]])
    source, target = (Data(frame[FEATURES], edge_index) for frame in (SOURCE, TARGET))
    fitted = DomainAdapter().fit(source, SOURCE["diagnosis"], target)
    np.testing.assert_array_equal(fitted.features(target), model.features(TARGET))


def test_saved_model_predicts_alike_and_holds_no_id(model, tmp_path):
    model.save(tmp_path)
    loaded = DomainAdapter.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(TARGET), model.predict_proba(TARGET))
    text = (tmp_path / "config.json").read_text()
    assert list(json.loads(text)["table"]["ward"]["categories"]) == ["east", "north", "west"]
    assert not any(f'"{patient}"' in text for patient in SOURCE["patient"])


def test_high_cardinality_column_has_a_bounded_encoding():
    frame = pd.DataFrame({"word": [f"w{row // 10}" for row in range(5000)] + ["rare"]})
    encoding = fit_table_encoding(frame, {"word": "category"})
    assert encode_table(frame, encoding, "X").shape == (5001, MAX_CATEGORIES)
    assert "rare" not in encoding["word"].categories


def test_arrow_table_and_nullable_dtypes_are_read_as_a_frame_is(model):
    table = pytest.importorskip("pyarrow").Table.from_pandas(TARGET)
    for variant in (table, TARGET.convert_dtypes(), TARGET.astype(object), TARGET.astype(str)):
        np.testing.assert_array_equal(model.features(variant), model.features(TARGET))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (TARGET.drop(columns=["dose", "ward"]), "X has no column 'dose', 'ward'"),
        (TARGET.assign(dose="high"), "X, row 0, has 'high' in the column 'dose'"),
        (pd.concat([TARGET, TARGET["dose"]], axis=1), "several columns named 'dose'"),
        (np.zeros((3, 7)), "must be a table with the columns 'dose'"),
    ],
)
def test_errors_name_the_column(model, values, message):
    with pytest.raises(InputError, match=message):
        model.predict(values)
