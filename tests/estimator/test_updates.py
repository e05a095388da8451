"""``fit_target``, ``reject``, ``select_samples`` and ``source_domains``, apart from any method."""

import numpy as np
import pandas as pd
import pytest
import torch
from graph_samples import permute_graph, sample_graph
from nearest_mean import NearestMean
from samples import sample_blobs
from tables import sample_patients
from torch_geometric.data import Data

from gda import DomainAdapter
from gda.errors import InputError

X, y = sample_blobs(60)
TARGET, TRUTH = sample_blobs(45, shift=1.0, seed=1)
NAMES = np.array(["cat", "dog", "owl"])
UNKNOWN = sample_blobs(10, classes=1, shift=20.0, seed=2)[0]
WITH_UNKNOWN = np.concatenate([TARGET, UNKNOWN])


def fit_model(labels=y, target=TARGET, **parameters):
    return DomainAdapter(NearestMean, **parameters).fit(X, labels, X_target=target)


def reload_model(model, directory):
    model.save(directory)
    return DomainAdapter.load(directory, method=NearestMean)


def get_labeled_rows(model):
    """Return the label that the method received for each row index of ``TARGET``."""
    domains = model.network_.method.domains
    rows = torch.cdist(domains.shots.cpu(), torch.tensor(TARGET)).argmin(dim=1)
    labels = model.classes_[domains.shot_labels.cpu().numpy()]
    return sorted(zip(rows.tolist(), labels.tolist(), strict=True))


def test_update_passes_no_source_and_keeps_the_row_order():
    model = fit_model(target=None)
    assert model.fit_target(TARGET) is model
    assert len(model.network_.method.domains.source) == 0
    assert model.transduction_.tolist() == TRUTH.tolist()
    np.testing.assert_allclose(model.label_distributions_, model.predict_proba(TARGET), atol=1e-6)
    assert model.graph_.num_nodes == len(TARGET)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((TARGET[:1], UNKNOWN, [7] * 10), RuntimeError),
        ((TARGET[:, :3],), InputError),
        ((TARGET, None, [0]), InputError),
        ((TARGET, TARGET[:1], ["zebra"]), InputError),
        ((None,), InputError),
    ],
)
def test_failed_update_leaves_the_estimator_unchanged(arguments, error, tmp_path):
    model = fit_model()
    model.save(tmp_path / "before")
    with pytest.raises(error):
        model.fit_target(*arguments)
    model.save(tmp_path / "after")
    for name in ("config.json", "model.safetensors"):
        assert (tmp_path / "after" / name).read_bytes() == (tmp_path / "before" / name).read_bytes()


def test_method_that_needs_the_source_says_so():
    model = DomainAdapter("dann", steps=1).fit(X, y, X_target=TARGET)
    with pytest.raises(InputError, match="DANN needs the source to adapt: call fit"):
        model.fit_target(TARGET)


def test_answers_accumulate_through_saving_and_the_last_one_counts(tmp_path):
    model = DomainAdapter(NearestMean).fit(X, NAMES[y], TARGET, TARGET[[0]], ["cat"])
    model = reload_model(model, tmp_path).fit_target(TARGET, TARGET[[1, 2]], ["dog", "dog"])
    model = reload_model(model, tmp_path).fit_target(TARGET[::-1], TARGET[[2, 3]], ["owl", "Ant"])
    assert model.classes_.tolist() == ["Ant", "cat", "dog", "owl"]
    assert get_labeled_rows(model) == [(0, "cat"), (1, "dog"), (2, "owl"), (3, "Ant")]
    assert np.flatnonzero(model.answered_[::-1]).tolist() == [0, 1, 2, 3]
    assert model.transduction_[::-1][:4].tolist() == ["cat", "dog", "owl", "Ant"]
    assert model.fit_target(TARGET[4:]).network_.method.domains.shots is None


def test_an_answer_overrides_the_prediction_unless_its_row_has_duplicates():
    target = np.concatenate([TARGET, TARGET[[3]]])
    model = DomainAdapter(NearestMean).fit(X, y, target, TARGET[[0, 3]], [2, 2])
    assert model.transduction_[[0, 3, 45]].tolist() == [2, 0, 0]
    assert model.label_distributions_[0].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("labels", "answers", "classes"),
    [
        (y, ["2", "7"], [0, 1, 2, 7]),
        (y.astype(str), [2.0, 7.0], ["0", "1", "2", "7"]),
        (NAMES[y], ["OWL", "a_longer_name"], ["a_longer_name", "cat", "dog", "owl"]),
    ],
)
def test_answers_take_the_type_and_spelling_of_the_classes(labels, answers, classes, tmp_path):
    model = fit_model(labels).fit_target(WITH_UNKNOWN, WITH_UNKNOWN[[2, 50]], answers)
    model = reload_model(model, tmp_path)
    assert model.classes_.tolist() == classes
    (new_class,) = set(classes) - set(labels.tolist())
    assert model.predict(WITH_UNKNOWN).tolist() == [*labels[:45].tolist(), *[new_class] * 10]
    assert model.novelty(UNKNOWN).max() < fit_model(labels).novelty(UNKNOWN).min()


def test_spellings_of_one_answer_are_one_class(caplog):
    answers = ["DOG", "Dog ", "dog", "Sea lion", " sea_lion", " sea_lion"]
    model = fit_model(NAMES[y]).fit_target(TARGET, TARGET[:6], answers)
    assert model.classes_.tolist() == ["cat", "dog", "owl", "sea_lion"]
    assert model.transduction_[:6].tolist() == ["dog"] * 3 + ["sea_lion"] * 3
    assert not caplog.messages


def test_new_class_that_resembles_a_class_is_reported(caplog):
    fit_model(NAMES[y]).fit_target(TARGET, TARGET[:1], ["dogg"])
    assert "The new class 'dogg' resembles the class 'dog'" in caplog.text


@pytest.mark.parametrize(
    ("answer", "message"),
    [*((text, "cannot be a new class") for text in ("?", " ", "Unknown")), (0, "not indices")],
)
def test_answer_that_names_no_class_is_refused(answer, message):
    with pytest.raises(InputError, match=message):
        fit_model(NAMES[y]).fit_target(TARGET, TARGET[:1], [answer])


def test_empty_column_of_a_batch_is_reported(caplog):
    source, batch = (pd.DataFrame(values).add_prefix("x") for values in (X, TARGET))
    model = DomainAdapter(NearestMean).fit(source, y).fit_target(batch)
    model.predict(batch.assign(x2=np.nan))
    assert not caplog.messages
    model.fit_target(batch.assign(x2=np.nan))
    assert caplog.messages == ["Every value of 'x2' is missing in the target."]


def test_table_is_updated_with_columns_in_another_order():
    model = DomainAdapter(NearestMean, label_column="diagnosis", id_column="patient")
    batch = sample_patients(30, seed=1).iloc[:, ::-1]
    answers = batch.iloc[[4]].assign(diagnosis="rash")
    model.fit(sample_patients()).fit_target(batch, X_labeled=answers)
    assert np.flatnonzero(model.fit_target(batch).answered_).tolist() == [4]
    assert model.transduction_[4] == "rash"


def test_image_answers_follow_the_content(image_root, tiny_backbone):
    model = DomainAdapter(NearestMean, **tiny_backbone).fit(image_root / "source")
    paths = sorted((image_root / "target").rglob("*.png"))
    model.fit_target(paths, paths[:1], ["navy"]).fit_target(paths[::-1])
    assert np.flatnonzero(model.answered_).tolist() == [8]
    assert model.transduction_[8] == "navy"


def test_node_answers_follow_the_node():
    def remove_features(graph, labels):
        return Data(edge_index=graph.edge_index, y=labels, num_nodes=graph.num_nodes)

    graph = sample_graph(seed=1)
    labels = torch.full((120,), -1).index_put([torch.tensor([5])], torch.tensor(2))
    model = DomainAdapter(NearestMean).fit(remove_features(graph, graph.y))
    model.fit_target(remove_features(graph, None), X_labeled=remove_features(graph, labels))
    permuted, order = permute_graph(graph)
    assert order[model.fit_target(remove_features(permuted, None)).answered_].tolist() == [5]


@pytest.mark.parametrize(("labels", "unknown"), [(y, -1), (NAMES[y], "unknown")])
def test_rejected_samples_have_one_label_everywhere(labels, unknown, tmp_path):
    expected = [*labels[:45].tolist(), *[unknown] * 10]
    model = fit_model(labels, WITH_UNKNOWN, reject=True)
    for estimator in (model, reload_model(model, tmp_path)):
        assert estimator.transduction_.tolist() == expected
        assert estimator.predict(WITH_UNKNOWN).tolist() == expected
        assert (estimator.novelty(WITH_UNKNOWN) > 0.5).tolist() == [False] * 45 + [True] * 10
    assert model.score(WITH_UNKNOWN, [*labels[:45], *[labels.dtype.type(9)] * 10]) == 1
    assert unknown not in fit_model(labels, WITH_UNKNOWN).transduction_.tolist()


def test_reject_can_start_with_an_update():
    model = fit_model().set_params(reject=True).fit_target(WITH_UNKNOWN)
    assert model.transduction_.tolist() == [*TRUTH, *[-1] * 10]


def test_method_without_an_unknown_component_rejects_by_novelty():
    model = DomainAdapter("source_only", steps=30, reject=True).fit(X, y, X_target=WITH_UNKNOWN)
    rejected = model.novelty(WITH_UNKNOWN) > model.network_.novelty_threshold
    assert rejected.any()
    assert np.array_equal(model.transduction_ == -1, rejected)


@pytest.mark.parametrize("labels", [y - 1, np.array(["a", "b", "unknown"])[y]])
def test_reject_is_refused_if_its_label_is_a_class(labels):
    with pytest.raises(InputError, match="which is a source class"):
        fit_model(labels, reject=True)


def test_the_answer_unknown_rejects_its_sample_and_adds_no_class():
    model = fit_model(NAMES[y], reject=True).fit_target(TARGET, TARGET[:2], ["Unknown", "dog"])
    assert model.classes_.tolist() == NAMES.tolist()
    assert model.fit_target(TARGET).transduction_[:3].tolist() == ["unknown", "dog", "owl"]
    assert get_labeled_rows(model) == [(1, "dog")]


def test_selection_skips_answered_rows_and_ignores_the_row_order():
    model = fit_model().fit_target(TARGET, TARGET[:5], TRUTH[:5])
    selected = model.select_samples(100)
    assert sorted(selected) == list(range(5, 45))
    assert model.select_samples(0).tolist() == []
    reordered = fit_model().fit_target(TARGET[::-1], TARGET[:5], TRUTH[:5])
    assert (44 - reordered.select_samples(100)).tolist() == selected.tolist()


@pytest.mark.parametrize("count", [-1, 0.05, "3"])
def test_selection_validates_the_count(count):
    with pytest.raises(InputError, match="count must be"):
        fit_model().select_samples(count)


def test_selection_requires_a_target(tmp_path):
    for model in (fit_model(target=None), reload_model(fit_model(), tmp_path)):
        with pytest.raises(InputError, match="call fit_target first"):
            model.select_samples(3)


def test_source_domains_follow_their_rows():
    sites = np.where(X[:, 0] > np.median(X[:, 0]), "west", "east")
    labels = np.where(np.arange(60) % 7, y, -1)
    model = DomainAdapter(NearestMean).fit(X, labels, source_domains=sites)
    domains = model.network_.method.domains
    assert domains.source_domains.tolist() == (domains.source[:, 0] > np.median(X[:, 0])).tolist()
    model.fit(X, y, source_domains=["east"] * 60)
    assert model.network_.method.domains.source_domains is None


@pytest.mark.parametrize(
    ("sites", "message"), [([0] * 59, "each of the 60 rows"), ([0] * 59 + [None], "in row 59")]
)
def test_invalid_source_domains_are_refused(sites, message):
    with pytest.raises(InputError, match=message):
        DomainAdapter().fit(X, y, source_domains=sites)
