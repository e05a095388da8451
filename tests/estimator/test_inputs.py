"""Labels, values and row orders that ``fit`` must read correctly or refuse by name."""

import contextlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from samples import COLORS, sample_blobs
from torch import nn
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torch_geometric.data import Data
from torchvision.datasets import ImageFolder

from gda import DomainAdapter
from gda.data import font_digits
from gda.errors import InputError
from gda.estimator.inputs import read_labeled_samples, sort_samples
from gda.graph import knn_graph

X, y = sample_blobs()
TARGET, TRUTH = sample_blobs(45, shift=1.0, seed=1)
NAMES = np.array(["cat", "dog", "eel"])
POOLING = {
    "backbone": nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten()),
    "image_size": 16,
}
"""A backbone without weights, which separates plain colours."""


def predict_target(*arguments, **parameters):
    return DomainAdapter(**parameters).fit(*arguments).label_distributions_


def list_images(directory):
    paths = sorted(directory.glob("*/*"))
    return np.array(paths, dtype=object), np.array([path.parent.name for path in paths])


# Row order


def assert_equivariant(data, model, source, labels, target, target_labels):
    """Assert that permuting every input permutes the outputs alike."""
    inputs = source, labels, target, target[:4], target_labels[:4]
    expected = model.fit(*inputs).label_distributions_
    expected_snapshots, predicted = model.history_.snapshots, model.predict_proba(target)
    of_source, of_target, of_labeled, of_predict = (
        list(data.draw(st.permutations(range(count))))
        for count in (len(source), len(target), 4, len(target))
    )
    orders = of_source, of_source, of_target, of_labeled, of_labeled
    model.fit(*(values[order] for values, order in zip(inputs, orders, strict=True)))
    np.testing.assert_array_equal(model.label_distributions_, expected[of_target])
    np.testing.assert_array_equal(
        model.transduction_, model.classes_[expected.argmax(1)[of_target]]
    )
    for step, snapshot in expected_snapshots.items():
        np.testing.assert_array_equal(model.history_.snapshots[step], snapshot[of_target])
    actual = model.predict_proba(target[of_predict])
    np.testing.assert_allclose(actual, predicted[of_predict], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "spa"])
@settings(max_examples=3)
@given(data=st.data())
def test_permuting_vectors_permutes_the_outputs(method, data):
    source = np.concatenate([X[:18], X[:2]])  # duplicates, with conflicting labels
    model = DomainAdapter(method, steps=2, batch_size=4, snapshot_every=1)
    assert_equivariant(data, model, source, np.r_[y[:18], 1, 2], TARGET, TRUTH)


@pytest.mark.slow
@pytest.mark.parametrize("in_memory", [False, True], ids=["files", "arrays"])
@pytest.mark.parametrize(("method", "finetune"), [("auto", False), ("spa", False), ("spa", True)])
@settings(max_examples=3)
@given(data=st.data())
def test_permuting_images_permutes_the_outputs(method, finetune, in_memory, image_root, data):
    (source, labels), (target, truth) = (list_images(image_root / d) for d in ("source", "target"))
    if in_memory:
        source, target = (np.stack(list(map(Image.open, paths))) for paths in (source, target))
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(2), nn.Flatten())
    model = DomainAdapter(
        method, backbone=backbone, image_size=16, finetune=finetune, steps=2, batch_size=4
    )
    assert_equivariant(data, model, source, labels, target, truth)


@given(
    arrays(
        np.float32, (9, 10), elements=st.sampled_from([-2.5, -(2.0**-99), -0.0, 0.0, 1.0, 256.0])
    )
)
def test_canonical_order_is_lexicographic_then_by_label(rows):
    labels = np.arange(9)[::-1] % 3
    result = sort_samples("X", torch.from_numpy(rows), np.arange(9), torch.from_numpy(labels))
    expected = sorted(range(9), key=lambda row: (rows[row].tolist(), labels[row]))
    assert result.row_ids.tolist() == expected


def test_unsorted_manifest_keeps_its_row_order(image_root, tmp_path):
    def write_manifest(name):
        paths, labels = list_images(image_root / name)
        order = np.random.default_rng(0).permutation(len(paths))
        pd.DataFrame({"path": paths[order]}).to_csv(tmp_path / f"{name}.csv", index=False)
        return tmp_path / f"{name}.csv", labels[order].tolist()

    (source, labels), (target, truth) = write_manifest("source"), write_manifest("target")
    model = DomainAdapter(**POOLING).fit(source, labels, target)
    assert model.transduction_.tolist() == model.predict(target).tolist() == truth


def test_sample_id_indexes_the_users_rows_despite_unlabeled_ones():
    graphs = []
    labels = np.where(np.arange(60) % 5, y, -1)
    model = DomainAdapter(
        "spa", steps=1, graph=lambda nodes: graphs.append(nodes) or knn_graph(nodes)
    )
    model.fit(X, labels, TARGET)
    source = graphs[0]
    assert source.probabilities.argmax(dim=1).tolist() == labels[source.sample_id].tolist()


def test_precomputed_edges_of_the_whole_target_refer_to_the_users_rows():
    target = TARGET.copy()
    target[0] = (TARGET[1] + TARGET[2] + TARGET[3]) / 3  # ambiguous without its edges
    for label in range(3):
        groups = torch.tensor([label, *TRUTH[1:]])
        edge_index = (groups[:, None] == groups).nonzero().T
        model = DomainAdapter(graph=lambda nodes, edges=edge_index: Data(edge_index=edges))
        assert model.fit(X, y, target).transduction_[0] == label


def test_sample_ids_of_image_files_are_the_users(image_root):
    graphs = []
    model = DomainAdapter(graph=lambda nodes: graphs.append(nodes) or knn_graph(nodes), **POOLING)
    model.fit(image_root / "source", X_target=image_root / "target")
    assert graphs[0].sample_id.tolist() == list(range(9))
    assert graphs[0].probabilities.argmax(dim=1).tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_target_directories_do_not_affect_the_result(image_root, tmp_path):
    paths, _ = list_images(image_root / "target")
    for index, path in enumerate(paths):
        (directory := tmp_path / list(COLORS)[index % 3]).mkdir(exist_ok=True)
        shutil.copy(path, directory)

    def predict_by_file(target):
        rows = predict_target(image_root / "source", None, target, method="spa", steps=2, **POOLING)
        return dict(zip((path.name for path in list_images(target)[0]), rows.tolist(), strict=True))

    assert predict_by_file(tmp_path) == predict_by_file(image_root / "target")


# Labels


@pytest.mark.parametrize(
    ("classes", "marker", "container"),
    [
        ([0, 1, 2], -1, np.array),
        ([0, 1, 2], -1, torch.tensor),
        ([0, 1, 2], np.nan, np.array),
        ([0, 1, 2], None, list),
        (NAMES.tolist(), np.nan, list),
        (NAMES.tolist(), None, pd.Series),
        (NAMES.tolist(), "", np.array),
        (NAMES.tolist(), None, pd.Categorical),
        ([0, 1, 2], None, lambda labels: pd.Series(labels, dtype="Int64")),
    ],
)
def test_unlabeled_source_rows_are_ignored(classes, marker, container):
    is_labeled = np.arange(60) % 4 > 0
    labels = [classes[index] if keep else marker for index, keep in zip(y, is_labeled, strict=True)]
    model = DomainAdapter().fit(X, container(labels), TARGET)
    assert model.classes_.tolist() == classes
    expected = predict_target(X[is_labeled], y[is_labeled], TARGET)
    np.testing.assert_array_equal(model.label_distributions_, expected)


@pytest.mark.parametrize("classes", [[-1, 1], [-1, 0, 1]])
def test_minus_one_is_a_class_of_a_signed_scale(classes):
    features, indices = sample_blobs(classes=len(classes))
    labels = np.array(classes)[indices]
    model = DomainAdapter().fit(features, labels, features, features[:1], [-1])
    assert model.transduction_.tolist() == labels.tolist()


def test_partly_filled_y_labeled_uses_its_filled_rows():
    partial_labels = np.where(np.arange(45) < 2, TRUTH, -1)
    expected = predict_target(X, y, TARGET, TARGET[:2], TRUTH[:2])
    np.testing.assert_array_equal(predict_target(X, y, TARGET, TARGET, partial_labels), expected)


def test_partly_filled_manifest_labels_its_filled_rows(image_root, tmp_path):
    first, second = list_images(image_root / "target")[0][-2:]
    (tmp_path / "few.csv").write_text(f"path,label\n{first},\n{second},Red\n")
    labeled = read_labeled_samples(tmp_path / "few.csv", None, np.array(list(COLORS)))
    assert (labeled.labels.tolist(), labeled.values) == (["red"], [second])


@pytest.mark.parametrize("source_type", [str, ImageFolder])
@pytest.mark.parametrize(
    "read_labeled",
    [
        str,
        ImageFolder,
        lambda root: Subset(ImageFolder(root), [3, 1, 0, 2]),
        lambda root: ConcatDataset([ImageFolder(root), ImageFolder(root.parent / "target")]),
    ],
    ids=["path", "ImageFolder", "Subset", "ConcatDataset"],
)
def test_labeled_target_that_lacks_a_class_is_matched_by_name(
    source_type, read_labeled, image_root
):
    source = read_labeled_samples(source_type(image_root / "source"), None)
    labeled = read_labeled_samples(
        read_labeled(image_root / "no_blue"), None, source.classes, source.class_names
    )
    images = [item[0] if isinstance(item, tuple) else Image.open(item) for item in labeled.values]
    brightest = [np.asarray(image).mean(axis=(0, 1)).argmax() for image in images]
    assert labeled.labels.tolist() == [source.classes[2 - channel] for channel in brightest]


def test_image_folders_fit_like_their_paths(image_root):
    paths = [image_root / name for name in ("source", "target", "no_blue")]
    source, target, labeled = map(ImageFolder, paths)
    model = DomainAdapter(**POOLING).fit(source, None, target, labeled)
    assert model.transduction_.tolist() == target.targets
    expected = predict_target(paths[0], None, *paths[1:], **POOLING)
    np.testing.assert_allclose(model.label_distributions_, expected, atol=1e-3)


def test_class_names_that_cannot_be_matched_are_refused(image_root):
    paths, names = list_images(image_root / "source")
    labeled = ImageFolder(image_root / "no_blue")
    with pytest.raises(InputError, match=r"X_labeled has the class 'green'.*pass y_labeled"):
        predict_target(paths, np.unique(names, return_inverse=True)[1], paths, labeled, **POOLING)


def test_targets_passed_beside_their_dataset_are_matched_by_name(image_root):
    dataset, labeled = ImageFolder(image_root / "source"), ImageFolder(image_root / "no_blue")
    for source_labels in (None, dataset.targets):
        source = read_labeled_samples(dataset, source_labels)
        result = read_labeled_samples(labeled, labeled.targets, source.classes, source.class_names)
        assert result.labels.tolist() == [1, 1, 2, 2]


def test_dataset_of_pairs_drops_its_unlabeled_items(image_root):
    paths, names = list_images(image_root / "source")
    pixels = torch.from_numpy(np.stack(list(map(Image.open, paths))))
    truth = torch.from_numpy(np.unique(names, return_inverse=True)[1])
    dataset = TensorDataset(pixels, torch.where(torch.arange(12) % 2 == 0, truth, -1))
    model = DomainAdapter(**POOLING).fit(dataset, X_target=dataset)
    assert model.transduction_.tolist() == truth.tolist()


def test_shuffled_frame_index_does_not_misalign_dropped_rows():
    frame = pd.DataFrame(X).assign(label=pd.array(NAMES[y], dtype="string"))
    frame.loc[::7, "label"] = pd.NA
    frame = frame.sample(frac=1, random_state=0)
    actual = predict_target(frame.drop(columns="label"), frame["label"], TARGET)
    is_labeled = np.arange(60) % 7 > 0
    np.testing.assert_array_equal(actual, predict_target(X[is_labeled], y[is_labeled], TARGET))


def test_masked_label_is_missing_and_masked_value_is_refused_by_row():
    labels = np.ma.masked_array(np.r_[9, y[1:]], mask=np.arange(60) == 0)
    assert DomainAdapter().fit(X, labels).classes_.tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="X_target has the value nan in row 7"):
        DomainAdapter().fit(X, y, np.ma.masked_equal(TARGET, TARGET[7, 2]))


# Values


def make_read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "convert",
    [
        scipy.sparse.csr_matrix,
        scipy.sparse.coo_array,
        make_read_only,
        lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
        lambda array: np.asfortranarray(array.astype(">f8")),
        lambda array: torch.tensor(array).to_sparse(),
        lambda array: torch.tensor(array, requires_grad=True),
        np.ndarray.tolist,
        lambda array: array.view(np.matrix),
    ],
    ids=[
        "csr",
        "coo",
        "read-only",
        "reversed",
        "big-endian",
        "sparse tensor",
        "grad",
        "list",
        "mat",
    ],
)
def test_array_type_does_not_affect_the_result(convert):
    labels = make_read_only(np.where(np.arange(60) > 0, y, -1)[::-1].copy()[::-1])
    expected = DomainAdapter().fit(X[1:], y[1:], TARGET)
    model = DomainAdapter().fit(convert(X), labels, convert(TARGET))
    np.testing.assert_array_equal(model.label_distributions_, expected.label_distributions_)
    for rows in (TARGET, TARGET[:1]):
        actual = model.predict_proba(convert(rows))
        np.testing.assert_array_equal(actual, expected.predict_proba(rows))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [3e38, -3e38, 1e300, np.nan])
@pytest.mark.parametrize("name", ["X", "X_target", "X_labeled"])
def test_value_that_overflows_is_refused_by_row(name, value):
    arguments = {"X": X, "y": y, "X_target": TARGET, "X_labeled": TARGET, "y_labeled": TRUTH}
    arguments[name] = arguments[name].astype(float)
    arguments[name][7, 2] = value
    with pytest.raises(InputError, match=f"{name} has the value .* in row 7"):
        DomainAdapter().fit(**arguments)


@pytest.mark.parametrize("method", ["auto", "dann"])
@pytest.mark.parametrize("scale", [1, 1e-12])
def test_prediction_for_an_extreme_row_is_finite_or_refused_by_row(method, scale):
    model = DomainAdapter(method, steps=2).fit(X * scale, y, TARGET * scale)
    for value in (1e14, 3e38):
        rows = TARGET * scale
        rows[7] = value
        for function in (model.predict_proba, model.novelty, model.transform):
            try:
                assert np.isfinite(function(rows)).all()
            except InputError as error:
                assert "in row 7" in str(error)  # noqa: PT017  # either outcome is correct


def test_data_frame_columns_must_match_the_sources():
    source, target = (pd.DataFrame(rows, columns=list("abcdefgh")) for rows in (X, TARGET))
    model = DomainAdapter().fit(source, pd.Series(NAMES[y]), target)
    assert model.transduction_.tolist() == NAMES[TRUTH].tolist()
    assert model.feature_names_in_.tolist() == list("abcdefgh")
    assert model.predict(target.iloc[:, ::-1]).tolist() == NAMES[TRUTH].tolist()
    with pytest.raises(InputError, match="X has no column 'c'"):
        model.predict(target.drop(columns="c"))
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_high_bit_depth_range_is_saved_and_reused(tmp_path):
    def write_images(name, levels):
        (tmp_path / name).mkdir()
        paths = [tmp_path / name / f"{index}.png" for index in range(len(levels))]
        for path, level in zip(paths, levels, strict=True):
            noise = np.random.default_rng(level).integers(50, size=(20, 20))
            Image.fromarray((level + noise).astype(np.uint16)).save(path)
        return paths

    source = write_images("source", [100, 110, 120, 880, 890, 900])  # 10 bits
    target = write_images("target", [400, 480, 3500, 3600])  # 12 bits
    model = DomainAdapter(**POOLING).fit(source, [0, 0, 0, 1, 1, 1], target)
    model.save(tmp_path / "model")
    assert json.loads((tmp_path / "model/config.json").read_text())["value_range"][1] >= 3600
    loaded = DomainAdapter.load(tmp_path / "model", backbone=POOLING["backbone"])
    single_predictions = [loaded.predict([path])[0] for path in target]
    assert single_predictions == model.transduction_.tolist() == [0, 0, 1, 1]


@pytest.mark.slow
def test_image_container_does_not_affect_the_features(image_root, tiny_backbone):
    target = image_root / "target"
    model = DomainAdapter(**tiny_backbone).fit(image_root / "source", X_target=target)
    paths, dataset = list_images(target)[0], ImageFolder(target)
    images = [image for image, _ in dataset]
    pixels, expected = np.stack(images), model.features(target)
    floats = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
    names = list(map(str, paths))
    for samples in (names, iter(paths), pd.Series(paths), dataset, pixels, images, floats):
        torch.testing.assert_close(model.features(samples), expected, rtol=0.05, atol=0.01)


# The caller's torch state


@contextlib.contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def get_torch_state():
    return (
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_rng_state().tolist(),
    )


@pytest.mark.parametrize("method", ["auto", "spa"])
@pytest.mark.parametrize(
    "context", [use_float64, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_callers_torch_state_has_no_effect_and_is_restored(method, context, tmp_path):
    def run_every_call(source, target):
        DomainAdapter(method, steps=2).fit(source, y, target).save(tmp_path)
        model = DomainAdapter.load(tmp_path)
        return [call(target) for call in (model.predict_proba, model.novelty, model.transform)]

    expected = run_every_call(X, TARGET)
    with context():
        state = get_torch_state()
        actual = run_every_call(torch.tensor(X), torch.tensor(TARGET))
        with pytest.raises(InputError):
            DomainAdapter(method).fit(X, y[1:])
        assert get_torch_state() == state
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("context", [use_float64, torch.inference_mode])
def test_backbone_created_under_the_callers_state_is_trained(context):
    with context():
        backbone = nn.Linear(8, 8)
        model = DomainAdapter("dann", backbone=backbone, steps=2).fit(X, y, TARGET)
    assert not torch.equal(model.network_.encoder.weight.cpu(), backbone.weight.float())


@pytest.mark.slow
@pytest.mark.parametrize("caller_autocast", [False, True])
def test_bfloat16_finetuning_uses_the_updated_weights(caller_autocast, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": True})
    digits = font_digits(per_class=30)
    model = DomainAdapter(
        "source_only", backbone="digits_cnn", image_size=16, augmentation="none", steps=40
    )
    with torch.autocast("cpu") if caller_autocast else contextlib.nullcontext():
        assert model.fit(digits).score(digits, digits.labels) > 0.95


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, np.ndarray.tolist])
def test_offset_that_float32_cannot_resolve_is_refused_by_column(convert):
    values = np.array(X, dtype=np.float64)
    values[:, 0] = 1.7e9 + 1e-6 * (np.arange(len(values)) % 2)  # constant but for rounding error
    assert DomainAdapter().fit(convert(values), y).score(values, y) > 0.9
    values[:, 2] += 1.7e9
    with pytest.raises(InputError, match=r"Column 2 of X varies too little around 1\.7e\+09"):
        DomainAdapter().fit(convert(values), y)
