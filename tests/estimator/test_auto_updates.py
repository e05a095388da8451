"""The deployment loop with ``auto``."""

from pathlib import Path

import numpy as np
import pytest
from samples import sample_blobs

from gda import DomainAdapter
from gda.errors import InputError

SOURCE = sample_blobs(120, classes=4)
RELEASED_MODELS = Path(__file__).parent / "released_models"


def test_updates_follow_a_drift_that_defeats_the_initial_model():
    direction = SOURCE[0][SOURCE[1] == 1].mean(0) - SOURCE[0][SOURCE[1] == 0].mean(0)
    initial, model = (DomainAdapter().fit(*SOURCE) for _ in range(2))
    for month in range(1, 5):
        X, y = sample_blobs(120, classes=4, shift=month * direction / 4, seed=month)
        assert np.mean(model.fit_target(X).transduction_ == y) > 0.95
    assert initial.score(X, y) < 0.8


def test_repeated_updates_neither_drift_nor_grow_the_model(tmp_path):
    model, sizes = DomainAdapter().fit(*SOURCE), set()
    X, _ = sample_blobs(120, classes=4, shift=1.0, seed=1)
    first = model.fit_target(X).label_distributions_
    assert model.network_.method.movement > 0.5
    for _ in range(5):
        model.fit_target(X).save(tmp_path)
        model = DomainAdapter.load(tmp_path)
        sizes.add((tmp_path / "model.safetensors").stat().st_size)
    assert len(sizes) == 1
    assert model.network_.method.movement < 0.01
    np.testing.assert_allclose(model.predict_proba(X), first, atol=1e-3)


@pytest.mark.parametrize("reject", [False, True])
def test_class_that_one_batch_lacks_is_predicted_in_the_next(reject):
    X, y = sample_blobs(120, classes=4, shift=0.5, seed=1)
    model = DomainAdapter(reject=reject).fit(*SOURCE).fit_target(X[y > 0])
    assert np.mean(model.predict(X[y == 0]) == 0) > 0.9
    assert np.mean(model.fit_target(X).transduction_ == y) > 0.95


def test_answered_class_is_predicted_in_later_batches(tmp_path):
    (X, y), (later, truth) = (sample_blobs(150, 5, shift=0.5, seed=seed) for seed in (1, 2))
    model = DomainAdapter(reject=True).fit(*SOURCE, X_target=X)
    assert np.mean(model.transduction_ == np.where(y == 4, -1, y)) > 0.95
    rows = model.select_samples(5)
    model.fit_target(X, X[rows], y[rows]).save(tmp_path)
    assert np.mean(DomainAdapter.load(tmp_path).fit_target(later).transduction_ == truth) > 0.95


def test_format_1_model_says_how_to_update():
    model = DomainAdapter.load(RELEASED_MODELS / "format1_auto_vectors")
    with pytest.raises(InputError, match="fit it again with the source"):
        model.fit_target(np.zeros((5, model.n_features_in_)))
