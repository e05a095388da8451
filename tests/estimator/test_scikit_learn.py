"""The estimator contract, and the estimator inside pipelines and searches."""

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from samples import sample_blobs
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gda import DomainAdapter
from gda.errors import InputError

X, y = sample_blobs()
TARGET, TRUTH = sample_blobs(60, shift=1.0, seed=1)
ROUTING = {"enable_metadata_routing": True}


def create_pipeline(*later_steps, **parameters):
    steps = [("scaler", StandardScaler()), ("adapter", DomainAdapter()), *later_steps]
    return Pipeline(steps, **parameters)


@pytest.mark.slow
@parametrize_with_checks([DomainAdapter(), DomainAdapter("spa", steps=100)])
def test_estimator_contract(estimator, check):
    check(estimator)


def test_pipeline_transforms_the_inputs_that_transform_input_names():
    with sklearn.config_context(**ROUTING):
        pipeline = create_pipeline(transform_input=["X_target"]).fit(X, y, X_target=TARGET)
    scale = pipeline[0].transform
    expected = DomainAdapter().fit(scale(X), y, scale(TARGET)).label_distributions_
    np.testing.assert_allclose(pipeline[-1].label_distributions_, expected, atol=1e-4)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("later_steps", [[], [("classifier", LogisticRegression())]])
@pytest.mark.parametrize("call", ["fit", "fit_transform"])
def test_pipeline_without_transform_input_is_refused(routing, later_steps, call):
    pipeline = create_pipeline(*later_steps)
    key = "X_target" if routing else "adapter__X_target"
    with (
        sklearn.config_context(enable_metadata_routing=routing),
        pytest.raises(InputError, match=r"transform_input=\['X_target'\]"),
    ):
        getattr(pipeline, call, pipeline.fit)(X, y, **{key: TARGET})


def test_pipeline_must_transform_the_labeled_target_too():
    pipeline = create_pipeline(transform_input=["X_target"])
    with sklearn.config_context(**ROUTING), pytest.raises(InputError, match="X_labeled would skip"):
        pipeline.fit(X, y, X_target=TARGET, X_labeled=TARGET[:3], y_labeled=TRUTH[:3])


def test_nested_pipeline_is_refused_if_the_outer_one_skips_the_target():
    inner = create_pipeline(transform_input=["X_target"])
    outer = Pipeline([("outer_scaler", StandardScaler()), ("inner", inner)])
    with sklearn.config_context(**ROUTING), pytest.raises(InputError, match="transform_input"):
        outer.fit(X, y, X_target=TARGET)


def test_pipeline_without_an_earlier_step_or_a_target_needs_no_transform_input():
    pipeline = create_pipeline(("classifier", LogisticRegression()))
    assert pipeline.fit(X, y).score(TARGET, TRUTH) > 0.95
    pipeline.set_params(scaler="passthrough").fit(X, y, adapter__X_target=TARGET)
    assert pipeline["adapter"].transduction_.tolist() == TRUTH.tolist()


def test_cached_pipeline_may_start_with_the_adapter(tmp_path):
    pipeline = create_pipeline(("classifier", LogisticRegression()), memory=str(tmp_path))
    with pytest.raises(InputError, match="transform_input"):
        pipeline.fit(X, y, adapter__X_target=TARGET)
    pipeline.set_params(scaler="passthrough").fit(X, y, adapter__X_target=TARGET)
    assert pipeline["adapter"].transduction_.tolist() == TRUTH.tolist()


def test_transform_input_must_name_the_parameter_and_not_its_alias():
    with sklearn.config_context(**ROUTING):
        pipeline = create_pipeline(transform_input=["alias"])
        pipeline["adapter"].set_fit_request(X_target="alias")
        with pytest.raises(InputError, match=r"transform_input=\['X_target'\]"):
            pipeline.fit(X, y, alias=TARGET)
        pipeline.set_params(transform_input=["X_target"]).fit(X, y, alias=TARGET)
    assert pipeline["adapter"].transduction_.tolist() == TRUTH.tolist()


def test_wrapper_may_subsample_the_target():
    class SubsamplingAdapter(BaseEstimator):
        def fit(self, X, y, X_target):
            self.model_ = DomainAdapter().fit(X, y, X_target[:20])
            return self

        def score(self, X, y):
            return len(self.model_.transduction_)

    scores = cross_val_score(SubsamplingAdapter(), X, y, params={"X_target": TARGET[1:]}, cv=2)
    assert scores.tolist() == [20, 20]
    pipeline = Pipeline([("adapter", SubsamplingAdapter())]).fit(X, y, adapter__X_target=TARGET)
    assert pipeline.score(X, y) == 20


@pytest.mark.parametrize(
    "search",
    [
        lambda model, params: cross_val_score(model, X, y, params=params, cv=2),
        lambda model, params: cross_val_predict(model, X, y, params=params, cv=2),
        lambda model, params: GridSearchCV(model, {}, cv=2).fit(X, y, **params),
    ],
    ids=["cross_val_score", "cross_val_predict", "GridSearchCV"],
)
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_target_that_cross_validation_slices_is_refused(search, in_pipeline):
    model = create_pipeline(transform_input=["X_target"]) if in_pipeline else DomainAdapter()
    with (
        sklearn.config_context(enable_metadata_routing=in_pipeline),
        pytest.raises(ValueError, match="sliced X_target from 60 to 30 rows"),
    ):
        search(model, {"X_target": TARGET})


def test_sliced_target_is_refused_in_a_worker():
    with joblib.parallel_config("threading"), pytest.raises(ValueError, match="sliced X_target"):
        cross_val_score(DomainAdapter(), X, y, params={"X_target": TARGET}, cv=2, n_jobs=2)


@pytest.mark.parametrize("row_count", [30, 59], ids=["as long as a fold", "other"])
def test_each_fold_receives_a_whole_target_of_another_length(row_count):
    params = {"X_target": TARGET[:row_count]}
    result = cross_validate(DomainAdapter(), X, y, params=params, cv=2, return_estimator=True)
    assert [len(model.transduction_) for model in result["estimator"]] == [row_count] * 2


def test_grid_addresses_one_option():
    options = {"width": 8}
    model = DomainAdapter("spa", steps=1, options=options)
    search = GridSearchCV(model, {"options__k": [3]}, cv=2, error_score="raise")
    assert search.fit(X, y, X_target=TARGET[1:]).best_estimator_.options == {"width": 8, "k": 3}
    assert model.set_params(options__k=2).options == {"width": 8, "k": 2}
    assert options == {"width": 8}


def test_set_output_returns_a_data_frame():
    model = clone(
        DomainAdapter("dann", steps=1, options={"width": 2}).set_output(transform="pandas")
    )
    frame = pd.DataFrame(TARGET, index=range(100, 160))
    result = model.fit(X, y, TARGET).transform(frame)
    assert result.columns.tolist() == ["domainadapter0", "domainadapter1"]
    assert result.index.equals(frame.index)
    np.testing.assert_array_equal(result, model.set_output(transform="default").transform(frame))
