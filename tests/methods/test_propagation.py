"""The default method, fitted to generated domains."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch_geometric.data import Data

from gda import DomainAdapter
from gda.data.batch import Batch
from gda.errors import InputError
from gda.methods.propagation import Propagation

CLASSES, WIDTH = 6, 64


def sample_domains(counts=(40,) * CLASSES, shift=0.5, width=WIDTH, scale=0.6):
    """Gaussian classes; the shift moves each target class part of the way to the first."""
    generator = torch.Generator().manual_seed(0)
    means = scale * torch.randn(CLASSES, width, generator=generator)
    labels = torch.arange(CLASSES).repeat(30)
    truth = torch.arange(CLASSES).repeat_interleave(torch.tensor(counts))
    source = means[labels] + torch.randn(len(labels), width, generator=generator)
    target = means[truth] + shift * means[0] + torch.randn(len(truth), width, generator=generator)
    return Batch(source, labels, target), truth


def fit_method(batch, **options):
    method = Propagation(batch.source.size(1), int(batch.labeled()[1].max()) + 1, **options)
    method.refresh(batch)
    return method


def replace_target(batch, target, **fields):
    return Batch(batch.source, batch.labels, target, **fields)


def compute_accuracy(probabilities, truth):
    return float((probabilities.argmax(dim=1) == truth).float().mean())


def score_method(batch, truth, **options):
    return compute_accuracy(fit_method(batch, **options).transduce(batch.target), truth)


def test_adapting_beats_the_source_alone():
    batch, truth = sample_domains(shift=1.0)
    assert score_method(batch, truth, adapting=False) < 0.8
    assert score_method(batch, truth) > 0.92


@pytest.mark.parametrize(
    "counts", [(40,) * 6, (0, 60, 60, 0, 0, 0), (0, 0, 0, 80, 0, 0), (8, 80, 50, 30, 20, 12)]
)
def test_proportions_are_estimated(counts):
    batch, truth = sample_domains(counts, shift=0.3)
    method = fit_method(batch)
    assert method.proportions.numpy() == pytest.approx(np.array(counts) / sum(counts), abs=0.04)
    assert compute_accuracy(method.transduce(batch.target), truth) > 0.95


@pytest.mark.parametrize("width", [2, 31, 32, 300])
def test_units_and_origins_of_columns_change_no_prediction(width):
    batch, _ = sample_domains(width=width, scale=4 / width**0.5)
    generator = torch.Generator().manual_seed(1)
    scales = 10 ** (8 * torch.rand(width, generator=generator) - 4)
    origins = 20 * torch.randn(width, generator=generator)
    converted = batch.map(lambda x: (x + origins) * scales)
    expected = fit_method(batch).predict(batch.target)
    actual = fit_method(converted).predict(converted.target)
    assert torch.equal(actual.argmax(dim=1), expected.argmax(dim=1))
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("width", [5, 40])
@pytest.mark.parametrize("share", [0.05, 0.01])
def test_rare_class_keeps_the_recall_of_a_regression(share, width):
    generator, labels = np.random.default_rng(0), (np.arange(3000) < 3000 * share).astype(int)
    differences = []
    for _ in range(4):
        X, X_target = generator.normal(size=(2, 3000, width)) + labels[:, None] * 4 / width**0.5
        X_target += 0.15 * generator.normal(size=width)
        batch = Batch(torch.tensor(X).float(), torch.tensor(labels), torch.tensor(X_target).float())
        is_correct = fit_method(batch).predict(batch.target).argmax(dim=1).numpy() == labels
        is_expected = LogisticRegression().fit(X, labels).predict(X_target) == labels
        differences.append(is_correct.astype(int) - is_expected)
    assert np.mean(differences, axis=0)[labels == 1].mean() > -0.05
    assert np.mean(differences) > -0.015


def test_log_normal_columns_are_compressed():
    batch, truth = sample_domains(shift=0.3)
    assert score_method(batch.map(lambda x: (4 * x).exp()), truth) > 0.9


def test_baseline_matches_a_standardised_regression_on_unscaled_columns():
    batch, truth = sample_domains(shift=0.3)
    X, X_target = (x.numpy() * np.logspace(-3, 3, WIDTH) for x in (batch.source, batch.target))
    y = batch.labels.numpy()
    regression = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    baseline = DomainAdapter().source_only().fit(X, y, X_target=X_target)
    assert baseline.score(X_target, truth) >= regression.score(X_target, truth) - 0.02
    without_target = DomainAdapter().source_only().fit(X, y)
    np.testing.assert_array_equal(baseline.transduction_, without_target.predict(X_target))


@pytest.mark.parametrize(("class_count", "scale"), [(30, 0.3), (30, 0.5), (5, 0.2)])
def test_confidence_follows_accuracy(class_count, scale):
    generator = torch.Generator().manual_seed(0)
    means = scale * torch.randn(class_count, 64, generator=generator)
    labels = torch.arange(1500) % class_count
    source, target = means[labels] + torch.randn(2, len(labels), 64, generator=generator)
    target += 0.2 * torch.randn(64, generator=generator)
    probabilities = fit_method(Batch(source, labels, target)).predict(target)
    confidence = float(probabilities.amax(dim=1).mean())
    assert confidence == pytest.approx(compute_accuracy(probabilities, labels), abs=0.12)


@pytest.mark.parametrize("reject", [False, True])
def test_saved_model_holds_no_row(reject):
    batch, _ = sample_domains()
    target = torch.cat([batch.target, batch.target[:20].repeat(3, 1)])
    model = DomainAdapter(reject=reject).fit(batch.source, batch.labels, X_target=target)
    network, rows = model.network_, torch.cat([batch.source, target])
    points = network.method.projection(rows)
    views = [rows, points, network.embed(rows), network.method.source.classifier.embed(points)]
    if not reject:
        views.append(network.novelty._project_to_sphere(rows - network.novelty.center))
    stored = [x for x in network.state_dict().values() if x.dim() == 2 and x.is_floating_point()]
    distances = [
        float(torch.cdist(view, x).min() / view.norm(dim=1).mean())
        for view in views
        for x in stored
        if x.size(1) == view.size(1)
    ]
    assert len(distances) >= len(views)
    assert min(distances) > 0.1


def test_held_out_samples_are_predicted_alone_as_in_a_batch():
    batch, truth = sample_domains()
    method, held_out = fit_method(replace_target(batch, batch.target[::2])), batch.target[1::2]
    together = method.predict(held_out)
    assert compute_accuracy(together, truth[1::2]) > 0.93
    alone = torch.cat([method.predict(row) for row in held_out.split(1)])
    torch.testing.assert_close(alone, together, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("class_count", "present_count"), [(40, 40), (40, 15), (150, 150)])
def test_large_shift_is_not_taken_for_a_target_of_one_class(class_count, present_count):
    generator = torch.Generator().manual_seed(0)
    means = 0.7 * torch.randn(class_count, 32, generator=generator)
    labels, truth = torch.arange(class_count).repeat(15), torch.arange(600) % present_count
    source = means[labels] + torch.randn(len(labels), 32, generator=generator)
    target = means[truth] + torch.randn(len(truth), 32, generator=generator)
    batch = Batch(source, labels, target + 1.6 * torch.randn(32, generator=generator))
    accuracy = score_method(batch, truth)
    assert accuracy > score_method(batch, truth, adapting=False) + 0.2
    assert accuracy > score_method(batch, truth, restarting=False) + 0.02


def test_large_domains_are_fitted_on_a_sample():
    batch, truth = sample_domains((150,) * CLASSES)
    method = fit_method(batch, max_nodes=200)
    assert len(method.build_target_graph(Data()).edge_index.unique()) <= 200
    assert compute_accuracy(method.transduce(batch.target), truth) > 0.93


def test_only_present_classes_are_predicted():
    batch, truth = sample_domains((0, 40, 0, 40, 0, 0))
    probabilities = fit_method(batch, present=[1, 3]).transduce(batch.target)
    assert not probabilities[:, [0, 2, 4, 5]].any()
    assert compute_accuracy(probabilities, truth) > 0.95


def test_balanced_gives_equal_shares_without_moving_the_means():
    batch, _ = sample_domains(shift=2)
    balanced = fit_method(batch, balanced=True, shifting=False)
    assert balanced.proportions.numpy() == pytest.approx([1 / 6] * 6, abs=0.02)
    assert fit_method(batch, reweighting=False, shifting=False).proportions.max() > 0.5


def test_labelled_samples_locate_a_class_that_the_source_gets_wrong():
    batch, truth = sample_domains(shift=0)
    target = batch.target.clone()
    step = 0.7 * torch.randn(WIDTH, generator=torch.Generator().manual_seed(1))
    target[truth == 5] += step + target[truth == 4].mean(dim=0) - target[truth == 5].mean(dim=0)
    shots = {"shots": target[::14], "shot_labels": truth[::14]}
    assert score_method(replace_target(batch, target), truth) < 0.85
    assert score_method(replace_target(batch, target, **shots), truth) > 0.95


@pytest.mark.parametrize("max_nodes", [50, 10_000])
def test_users_graph_labels_what_features_cannot(max_nodes):
    batch, truth = sample_domains(shift=0)
    target = batch.target.clone()
    target[::10] = batch.source.mean(dim=0)

    def connect_cameras(nodes):
        assert nodes.probabilities.shape == (len(truth), CLASSES)
        assert nodes.domain.eq(1).all()
        camera = truth[nodes.sample_id]
        return Data(edge_index=(camera[:, None] == camera).nonzero().T)

    batch = replace_target(batch, target)
    assert score_method(batch, truth, max_nodes=max_nodes) < 0.95
    assert score_method(batch, truth, graph=connect_cameras, max_nodes=max_nodes) == 1


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("labeled_count", [5, 200])
def test_classes_on_a_line_beside_constant_columns(width, offset, labeled_count):
    labels = torch.arange(200) % 5
    noise = 0.1 * torch.randn(200, width, generator=torch.Generator().manual_seed(0))
    x = F.pad(labels[:, None] + noise, (0, 40)) + offset
    assert score_method(Batch(x[:labeled_count], labels[:labeled_count], x), labels) > 0.97


@given(
    class_count=st.integers(1, 5),
    class_size=st.integers(1, 3),
    target_count=st.integers(0, 5),
    width=st.sampled_from([1, 2, 40, 300]),
    scale=st.sampled_from([0, 1e-6, 1, 1e6]),
    reject=st.booleans(),
)
def test_any_vectors_give_probabilities(
    class_count, class_size, target_count, width, scale, reject
):
    labels = torch.arange(class_count).repeat(class_size)
    x = scale * torch.randn(len(labels) + 5, width, generator=torch.Generator().manual_seed(0))
    method = fit_method(Batch(x[5:], labels, x[:target_count]), reject=reject)
    torch.testing.assert_close(method.predict(x).sum(dim=1), torch.ones(len(x)))
    assert method.embed(x).isfinite().all()
    assert method.predict_unknown(x).isfinite().all()
    assert float(method.proportions.sum()) == pytest.approx(1)


def test_refresh_forgets_the_last_fit_and_its_state_loads():
    batch, _ = sample_domains(width=300)
    method = fit_method(replace_target(batch, -batch.target))
    method.refresh(batch)
    loaded = Propagation(300, CLASSES)
    loaded.load_state_dict(method.state_dict())
    assert torch.equal(loaded.predict(batch.target), fit_method(batch).predict(batch.target))


@pytest.mark.parametrize("part", ["whitening", "anchoring", "smoothing", "reweighting", "shifting"])
def test_each_switch_changes_the_fit(part):
    batch, _ = sample_domains((80, 40, 20, 10, 5, 0), scale=0.4)
    without = fit_method(batch, **{part: False}).predict(batch.target)
    assert not torch.allclose(without, fit_method(batch).predict(batch.target), atol=1e-2)


@pytest.mark.parametrize("options", [{"present": []}, {"present": [6]}, {"max_nodes": 0}])
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Propagation(WIDTH, CLASSES, **options)
