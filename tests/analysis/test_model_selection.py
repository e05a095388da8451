import pandas as pd
import pytest
import torch
from sklearn.datasets import make_blobs

from gda import DomainAdapter
from gda.analysis import rank_settings, reverse_validation, source_accuracy
from gda.data import Domain
from gda.errors import InputError

X, y = make_blobs(150, n_features=8, centers=5, random_state=0)
MODEL = DomainAdapter("source_only", steps=40)


def test_a_model_that_learns_ranks_above_one_that_does_not():
    grid = {"learning_rate": [1e-9, 0.01]}
    (best, best_score), (_, worst_score) = rank_settings(MODEL, grid, X, y, X + 0.5)
    assert best == {"learning_rate": 0.01}
    assert best_score == 1 > worst_score
    assert not hasattr(MODEL, "network_")


def test_single_class_pseudo_labels_score_the_frequency_of_that_class():
    assert reverse_validation(MODEL, X, y, X[y == 0]) == pytest.approx(1 / 5)


def test_a_target_is_required():
    with pytest.raises(InputError, match="X_target"):
        reverse_validation(MODEL, X, y)


@pytest.mark.parametrize("convert", [pd.DataFrame, torch.tensor, list])
def test_source_accuracy_accepts_the_input_types_of_fit(convert):
    model = DomainAdapter("source_only", steps=40).fit(convert(X), y)
    assert source_accuracy(model, convert(X), y, max_samples=50) == 1
    assert source_accuracy(model, Domain.of_rows(X, (y + 1) % 5)) == 0
