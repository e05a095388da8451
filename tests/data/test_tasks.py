import shutil
from collections import Counter

import pytest
import torch
from torchvision.datasets import MNIST, USPS
from trees import CLASSES, make_tree

from gda.data import DATASETS, load_task, read_domain
from gda.errors import InputError
from gda.files import get_cache_directory


@pytest.fixture(autouse=True)
def forbid_downloads(monkeypatch):
    monkeypatch.setattr(
        "gda.data.datasets.fetch_download", lambda *_: pytest.fail("tried to download")
    )


@pytest.mark.parametrize("dataset", DATASETS)
def test_each_distributed_layout(tmp_path, monkeypatch, dataset):
    monkeypatch.setenv("GDA_DATA", str(make_tree(dataset, tmp_path, per_class=3)))
    first, *_, last = DATASETS[dataset].domains
    task = load_task(dataset, first.upper(), last.replace(" ", "_"))
    for domain in (task.source, task.target):
        assert Counter(domain.labels) == dict.fromkeys(CLASSES[dataset], 3)
    assert (task.shots, task.notes) == (None, ())
    if dataset in ("domainnet", "digits"):
        assert Counter(task.test.labels) == dict.fromkeys(CLASSES[dataset], 2)
    else:
        assert task.test is None


@pytest.mark.parametrize(
    ("dataset", "expected_classes"),
    [
        ("office31", sorted(set(CLASSES["office31"]) - {"bookcase", "stapler"})),
        ("officehome", CLASSES["officehome"][:25]),
        ("visda", ["aeroplane", "bicycle", "bus", "car", "horse", "knife"]),
        ("digits", list("01234")),
    ],
)
def test_partial_splits_restrict_only_the_target(tmp_path, dataset, expected_classes):
    root = make_tree(dataset, tmp_path, per_class=2)
    task = load_task(dataset, *DATASETS[dataset].domains[:2], root=root, partial=True, shots=1)
    assert task.source.classes == CLASSES[dataset]
    assert (
        task.target.classes
        == task.shots.classes
        == (task.test or task.target).classes
        == expected_classes
    )


def test_drawn_shots_follow_the_seed_and_leave_the_target(tmp_path):
    make_tree("office31", tmp_path)
    task, again, other = (
        load_task("office31", "a", "w", root=tmp_path, shots=3, seed=seed) for seed in (1, 1, 2)
    )
    assert task.shots.names == again.shots.names != other.shots.names
    assert Counter(task.shots.labels) == dict.fromkeys(CLASSES["office31"], 3)
    complete = read_domain(tmp_path / "office31/webcam")
    assert sorted(task.shots.names + task.target.names) == complete.names
    assert "seed 1" in task.notes[0]


def test_a_public_shot_list_is_matched_by_file_not_by_class_number(tmp_path):
    make_tree("officehome", tmp_path, per_class=2)
    shot_list = tmp_path / "shots.txt"
    shot_list.write_text("Real/Thing_03/00001.jpg 0\nReal/Thing_00/00000.jpg 9\n")
    task = load_task("officehome", "art", "real", root=tmp_path, shot_list=shot_list)
    assert (task.shots.labels, len(task.target)) == (["Thing_00", "Thing_03"], 2 * 27 - 2)
    shot_list.write_text("Art/Thing_03/00001.jpg 3\n")
    with pytest.raises(InputError, match="not in the target"):
        load_task("officehome", "art", "real", root=tmp_path, shot_list=shot_list)


@pytest.mark.parametrize("directory", ["Real World", "Real_World", "Real"])
@pytest.mark.parametrize("name", ["Real", "Real World"])
def test_office_home_lists_call_real_world_real(tmp_path, directory, name):
    root = make_tree("officehome", tmp_path, per_class=2) / "OfficeHomeDataset_10072016"
    (root / "Real World").rename(root / directory)
    (tmp_path / "labeled_target_images_Real_1.txt").write_text("Real/Thing_03/00001.jpg 3\n")
    shot_list = tmp_path / f"labeled_target_images_{name}_1.txt"
    task = load_task("officehome", "art", "real", root=tmp_path, shot_list=shot_list)
    assert task.shots.samples == [root / directory / "Thing_03/00001.jpg"]


def test_domainnet_painting_lacks_t_shirt(tmp_path):
    root = make_tree("domainnet", tmp_path, per_class=2) / "domainnet"
    shutil.rmtree(root / "painting/t-shirt")
    for file in root.glob("painting_*.txt"):
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(line for line in lines if "t-shirt" not in line))
    expected_classes = [name for name in CLASSES["domainnet"] if name != "t-shirt"]
    task = load_task("domainnet", "real", "painting", root=root, shots=1)
    assert task.target.classes == task.test.classes == task.shots.classes == expected_classes
    task = load_task("domainnet", "painting", "real", root=root, shots=1)
    assert task.source.classes == task.shots.classes == expected_classes
    assert task.target.labels.count("t-shirt") == 2
    assert "lacks t-shirt" in task.notes[0]


def test_a_copy_with_list_files_and_no_images_directory(tmp_path):
    root = make_tree("office31", tmp_path, per_class=2) / "office31"
    root = root.rename(tmp_path / "Office-31")
    (root / "webcam/images").rename(root / "Webcam2")
    shutil.rmtree(root / "webcam")
    (root / "Webcam2").rename(root / "Webcam")
    (root / "webcam_list.txt").write_text(
        "/home/ann/webcam/images/mug/00001.jpg 0\n/home/ann/webcam/images/bike/00000.jpg 1\n"
    )
    for directory in (tmp_path, root):
        target = load_task("office31", "amazon", "webcam", root=directory).target
        assert target.samples == [root / "Webcam/mug/00001.jpg", root / "Webcam/bike/00000.jpg"]
        assert target.labels == ["mug", "bike"]


def test_digits_match_torchvision_and_a_truncated_cache_is_rebuilt(tmp_path):
    make_tree("digits", tmp_path)
    before = sorted(tmp_path.rglob("*"))
    mnist, usps = MNIST(tmp_path), USPS(tmp_path / "USPS", train=False)
    for truncate in (False, True, False):
        task = load_task("digits", "mnist", "usps", root=tmp_path)
        for domain, reference in [(task.source, mnist), (task.test, usps)]:
            assert torch.equal(domain.samples[:, 0], torch.as_tensor(reference.data))
            assert domain.labels == [str(int(label)) for label in reference.targets]
        for file in get_cache_directory().rglob("*.safetensors") if truncate else ():
            file.write_bytes(file.read_bytes()[:200])
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("name", ["USPS/usps.bz2", "MNIST/raw/train-images-idx3-ubyte"])
def test_a_truncated_digits_file_is_named(tmp_path, name):
    file = make_tree("digits", tmp_path) / name
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(InputError, match=file.name):
        load_task("digits", "mnist", "usps", root=tmp_path)


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (("office32", "a", "w"), {}, "choose from office31"),
        (("office31", "a", "phone"), {}, "amazon, dslr, webcam"),
        (("office31", "a", "w"), {"shots": -1}, "negative"),
        (("office31", "a", "w"), {"shots": 1}, "no image of webcam"),
        (("office31", "a", "w"), {"shot_list": "absent.txt"}, "absent.txt"),
        (("domainnet", "real", "sketch"), {"partial": True}, "no partial split"),
    ],
)
def test_errors_name_their_cause(tmp_path, names, options, cause):
    with pytest.raises(InputError, match=cause):
        load_task(*names, root=make_tree("office31", tmp_path, per_class=1), **options)


@pytest.mark.parametrize(("target", "size"), [("amazon", 958), ("dslr", 157), ("webcam", 295)])
def test_real_partial_office31_has_the_published_sizes(real_data, target, size):
    assert len(load_task("office31", "dslr", target, root=real_data, partial=True).target) == size
