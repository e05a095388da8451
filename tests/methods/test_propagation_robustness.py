"""The default method on degenerate inputs, and across updates."""

import numpy as np
import pytest
import torch
from torch import nn

from gda import DomainAdapter
from gda.errors import InputError

LABELS = np.arange(200) % 4


@pytest.fixture
def domains():
    generator = np.random.default_rng(0)
    X, X_target = 3 * np.eye(4, 10)[LABELS] + 0.6 * generator.normal(size=(2, 200, 10))
    return X, X_target + 0.2


@pytest.mark.parametrize("value", [2**31 - 1, -1e15])
@pytest.mark.parametrize("domain", [0, 1], ids=["source", "target"])
def test_one_extreme_row_does_not_affect_the_others(domains, domain, value):
    domains[domain][0] = value
    X, X_target = domains
    assert DomainAdapter().fit(X, LABELS, X_target=X_target).score(X_target, LABELS) > 0.98


def test_binary_column_with_rounding_errors_is_not_corrupt(domains):
    generator = np.random.default_rng(1)
    flags = (generator.random((2, 200, 3)) < 0.2) + 1e-7 * generator.normal(size=(2, 200, 3))
    X, X_target = np.concatenate([domains, flags], axis=2)
    assert DomainAdapter().fit(X, LABELS, X_target=X_target).score(X_target, LABELS) > 0.98


@pytest.mark.parametrize("category_count", [4, 12, 30])
def test_unseen_category_of_equally_frequent_ones_is_undecided(category_count):
    categories = np.arange(20 * category_count) % category_count
    X = np.eye(category_count)[categories]
    model = DomainAdapter().fit(X, categories % 2, X_target=X)
    assert model.score(X, categories % 2) == 1
    np.testing.assert_allclose(model.predict_proba(0 * X[:1]), 0.5, atol=0.02)


@pytest.mark.parametrize("row_count", [1, 2])
def test_balanced_target_with_fewer_rows_than_classes(domains, row_count):
    X, X_target = domains
    model = DomainAdapter(balanced=True).fit(X, LABELS, X_target=X_target[:row_count])
    assert model.label_distributions_[np.arange(row_count), LABELS[:row_count]].min() > 0.8


def test_baseline_has_a_neighbor_graph(domains):
    X, X_target = domains
    graph = DomainAdapter().source_only().fit(X, LABELS, X_target=X_target).graph_
    senders, receivers = graph.edge_index.numpy()
    assert len(np.unique(receivers)) == len(X_target)
    assert np.mean(LABELS[senders] == LABELS[receivers]) > 0.95


@pytest.mark.parametrize(("fitted", "changed"), [(None, [0, 1]), ([0, 1], None), ([0, 1], [1, 2])])
def test_update_refuses_changed_target_classes(domains, fitted, changed):
    X, X_target = domains
    model = DomainAdapter(target_classes=fitted).fit(X, LABELS, X_target=X_target)
    with pytest.raises(InputError, match="target_classes"):
        model.set_params(target_classes=changed).fit_target(X_target)


def test_target_classes_persist_when_a_new_class_renumbers_them(domains, tmp_path):
    X, X_target = domains
    is_old, is_present = LABELS > 0, LABELS < 3
    model = DomainAdapter(target_classes=[2, 1]).fit(X[is_old], LABELS[is_old])
    model.fit_target(X_target[is_present], X_target[:12:4], LABELS[:12:4]).save(tmp_path)
    model = DomainAdapter.load(tmp_path).fit_target(X_target[is_present])
    assert model.score(X_target[is_present], LABELS[is_present]) > 0.98
    assert not model.predict_proba(X_target)[:, 3].any()


@pytest.mark.slow
def test_new_class_keeps_the_finetuned_head_and_the_random_state(domains):
    X, X_target = domains
    model = DomainAdapter(backbone=nn.Linear(10, 10), finetune=True, steps=2)
    model.fit(X[LABELS > 0], LABELS[LABELS > 0], X_target=X_target[LABELS > 0])
    weight, random_state = model.network_.method.classifier.weight, torch.get_rng_state()
    model.fit_target(X_target, X_target[:8], LABELS[:8])
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(model.network_.method.classifier.weight[1:], weight)
