import numpy as np
import pytest

from gda.data import read_domain
from gda.data.reading import READERS
from gda.errors import InputError
from gda.runs import read_task

X = np.arange(6).reshape(3, 2)


@pytest.mark.parametrize(
    ("arrays", "classes", "labels"),
    [
        ({}, None, [None] * 3),
        ({"y": [-1, 0, 1]}, None, ["-1", "0", "1"]),
        ({"y": [-1, 0, 1]}, ["0", "1"], [None, "0", "1"]),
        ({"y": [-1, 0, 2]}, None, [None, "0", "2"]),
        ({"y": ["cat", np.nan, "NA"]}, None, ["cat", None, "NA"]),
        ({"y": np.array(["A", None, "a"]).astype(str)}, None, ["A", None, "a"]),
        ({"y": ["None", "Mild", "-1"]}, ["Mild", "None"], ["None", "Mild", None]),
        ({"y": [-1, 1, 1]}, ["-1", "1"], ["-1", "1", "1"]),
        ({"y": [[2.0], [np.nan], [0.0]]}, None, ["2", None, "0"]),
        ({"y": [b"Cat", b"", b"dog"]}, ["cat"], ["cat", None, "dog"]),
    ],
)
def test_vectors_and_their_labels(tmp_path, arrays, classes, labels):
    np.savez(tmp_path / "a.npz", X=X, **arrays)
    domain = read_domain(tmp_path / "a.npz", classes=classes)
    assert (domain.names, domain.labels) == (["0", "1", "2"], labels)
    np.testing.assert_array_equal(domain.samples, X.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"features": X}, "features"),
        ({"X": X, "Y": [0, 1, 2]}, "the labels y"),
        ({"X": X.ravel()}, "shape"),
        ({"X": [[0, 0], [1, np.nan]]}, "NaN.*row 1"),
        ({"X": X, "y": [0, 1]}, "3 rows"),
        ({"X": X, "y": np.array(["a", None, "b"], dtype=object)}, "pickle"),
    ],
)
def test_errors_name_their_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_domain(tmp_path / "a.npz")


def test_a_file_truncated_at_any_length_is_rejected(tmp_path):
    file = tmp_path / "a.npz"
    np.savez_compressed(file, X=X)
    content = file.read_bytes()
    for length in range(0, len(content), 7):
        file.write_bytes(content[:length])
        with pytest.raises(InputError, match="cannot be read"):
            read_domain(file)


def test_a_registered_reader_also_reads_the_labeled_target(tmp_path, monkeypatch):
    monkeypatch.setitem(READERS, ".vectors", READERS[".npz"])
    with (path := tmp_path / "a.vectors").open("wb") as file:
        np.savez(file, X=np.eye(2), y=["cat", "dog"])
    assert read_task([path], path, labeled=path).shots.labels == ["cat", "dog"]
