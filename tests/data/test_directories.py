from pathlib import Path

import pytest

from gda.data import read_domain
from gda.errors import InputError


@pytest.mark.parametrize("prefix", ["", "images/", "unzipped/images/"])
def test_class_directories_label_the_images_below_them(create_files, prefix):
    names = [f"d/{prefix}{name}" for name in ["cat/1.JPG", "cat/old/2.heic", "dog/3.webp"]]
    create_files(*reversed(names), "d/notes.txt")
    domain = read_domain("d")
    assert (domain.names, domain.labels) == (names, ["cat", "cat", "dog"])
    assert domain.samples == [Path(name) for name in names]


@pytest.mark.parametrize("names", [["1.jpg", "2.jpg"], ["mon/1.jpg", "tue/late/2.jpg"]])
def test_a_target_without_class_directories_is_unlabeled(create_files, names):
    create_files(*names)
    domain = read_domain(".", classes=["cat", "dog"])
    assert (domain.names, domain.labels) == (names, [None, None])


def test_missing_and_empty_class_directories_shift_no_label(create_files):
    create_files("d/cow/1.jpg")
    Path("d/ant").mkdir()
    assert read_domain("d", classes=["ant", "bee", "cow"]).labels == ["cow"]


def test_a_single_class_may_have_subdirectories(create_files):
    create_files("d/cat/a/1.jpg", "d/cat/b/2.jpg")
    assert read_domain("d", classes=["cat", "dog"]).labels == ["cat", "cat"]


def test_labels_take_the_source_spelling_if_it_has_the_class(create_files):
    create_files("d/Back Pack/1.jpg", "d/cafe\u0301/2.jpg", "d/zebra/3.jpg", "d/loose.jpg")
    labels = read_domain("d", classes=["back_pack", "caf\u00e9"]).labels
    assert labels == ["back_pack", "caf\u00e9", None, "zebra"]


@pytest.mark.parametrize("classes", [None, ["A", "a", "b"], ["A", "b"]])
def test_sibling_directories_are_distinct_classes(create_files, classes):
    create_files("d/A/1.jpg", "d/a/2.jpg", "d/b/3.jpg")
    assert read_domain("d", classes=classes).labels == ["A", "a", "b"]


@pytest.mark.parametrize("classes", [None, ["cat", "dog"]])
@pytest.mark.parametrize(
    "expected",
    [
        {"test/cat": "cat", "train/cat": "cat", "train/dog": "dog", "val/dog": "dog"},
        {"test": None, "train/cat": "cat", "train/dog": "dog"},
        {"": None, "train/cat": "cat", "train/dog": "dog", "valid/cat": "cat"},
        {
            "x/Test_Set/images/cat": "cat",
            "x/Training/images/dog": "dog",
            "x/val2/images/cat": "cat",
        },
        {"train/cat": "cat", "train/dog": "dog", "val/Cat": "cat", "val/dog": "dog"},
        {"cat/test": "cat", "cat/train": "cat", "dog/test": "dog", "dog/train": "dog"},
        {"cat/images": "cat", "dog/images": "dog"},
        {"cat/persian": "cat", "cat/siamese": "cat", "dog/pug": "dog"},
        {"cat": "cat", "dog": "dog", "train": "train"},
        {"train": None, "val": None},
    ],
)
def test_splits_are_not_classes(create_files, expected, classes):
    files = {Path("d", directory, "1.jpg"): label for directory, label in expected.items()}
    create_files(*files)
    domain = read_domain("d", classes=classes)
    assert dict(zip(domain.samples, domain.labels, strict=True)) == files


@pytest.mark.parametrize(
    ("directories", "classes", "readings"),
    [
        (["lab/cat", "lab/dog", "zoo/cat", "zoo/dog"], None, "lab, zoo, or .* cat, dog"),
        (["train/cat", "train/dog", "test/batch"], None, "test, train, or .* batch, cat, dog"),
        (["train/cat", "val/cat", "extra"], None, "extra, train, val, or .* cat"),
        (["a/images/x", "a/images/y", "b/train/x", "b/train/y"], None, "a, b, or .* x, y"),
        (["train/images/cat", "val/cat"], None, "train, val, or .* cat, images"),
        (["train/cat", "train/dog", "unlabeled"], None, "train, unlabeled, or .* cat, dog"),
        (["seg_train/x", "seg_train/y", "seg_pred"], None, "seg_pred, seg_train, or .* x, y"),
        (["a/a/x", "a/a/y", "b/b/x", "b/b/y"], None, "a, b, or .* x, y"),
        (["0/0", "0/1", "1/0"], ["0", "1"], "0, 1, or .* 0, 1"),
    ],
)
def test_an_ambiguous_class_level_names_both_readings(create_files, directories, classes, readings):
    create_files(*(f"d/{directory}/1.jpg" for directory in directories))
    with pytest.raises(InputError, match=f"ambiguous.*{readings}"):
        read_domain("d", classes=classes)


def test_source_classes_select_the_class_level_of_a_target(create_files):
    create_files("d/lab/cat/1.jpg", "d/lab/dog/1.jpg", "d/zoo/cat/1.jpg", "d/zoo/dog/1.jpg")
    assert read_domain("d", classes=["cat", "dog"]).labels == ["cat", "dog", "cat", "dog"]
    assert read_domain("d", classes=["lab", "zoo"]).labels == ["lab", "lab", "zoo", "zoo"]


def test_system_files_are_ignored(create_files):
    create_files("d/cat/1.jpg", "d/.DS_Store", "d/cat/Thumbs.db", "d/cat/._1.jpg")
    create_files("d/__MACOSX/cat/1.jpg", "d/.ipynb_checkpoints/1-checkpoint.jpg")
    domain = read_domain("d")
    assert (domain.names, domain.labels) == (["d/cat/1.jpg"], ["cat"])


def test_symbolic_links_are_followed_except_in_cycles(create_files, tmp_path):
    create_files("store/1.jpg", "d/dog/2.jpg")
    Path("d/cat").symlink_to(tmp_path / "store")
    Path("d/dog/3.jpg").symlink_to(tmp_path / "store/1.jpg")
    Path("d/dog/up").symlink_to(tmp_path / "d")
    assert read_domain("d").names == ["d/cat/1.jpg", "d/dog/2.jpg", "d/dog/3.jpg"]


def test_one_image(create_files):
    create_files("cat/1.png")
    domain = read_domain("cat/1.png")
    assert (domain.names, domain.labels) == (["cat/1.png"], [None])


@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent", "does not exist"), ("d", "no images"), ("d/a.xlsx", "unsupported suffix '.xlsx'")],
)
def test_errors_name_their_cause(create_files, path, cause):
    create_files("d/a.xlsx")
    with pytest.raises(InputError, match=cause):
        read_domain(path)
