"""List files and CSV manifests."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gda.data import Domain, read_domain, write_csv
from gda.data.reading import read_labeled_rows
from gda.errors import InputError

CAT, DOG = "d/big cat/a 1.jpg", "d/dog/b.JPG"
SHARED_FIXTURE = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read_rows(create_files):
    create_files(CAT, DOG, "d/1.jpg", "d/2.jpg", "d/caf\u00e9.jpg")

    def read_rows(name, text, classes=None):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        domain = read_domain(name, classes=classes)
        return list(zip(domain.names, domain.labels, strict=True))

    return read_rows


@pytest.mark.parametrize(
    "text",
    [
        "big cat/a 1.jpg 0\ndog/b.JPG 1\n",
        "\ufeffbig cat\\a 1.jpg 0\r\n\r\n  \r\ndog\\b.JPG\t1 \r\n",
        "big cat/a 1.jpg 17\rdog/b.JPG 3",
        "# images\n./big cat/a 1.jpg big cat\ndog/b.JPG dog\ndog/._b.JPG dog\n",
        "/home/ann/data/big cat/a 1.jpg 0\n/home/ann/data/dog/b.JPG 1\n",
        '"C:\\My Data\\big cat\\a 1.jpg" 0\n"C:\\My Data\\dog\\b.JPG" 1\n',
        "../../data/big cat/a 1.jpg 0\n../../data/dog/b.JPG 1\n",
        "d/big cat/a 1.jpg,0\nd/dog/b.JPG,1\n",
        "Path\tLabel\nbig cat/a 1.jpg\tbig cat\ndog/b.JPG\tdog\n",
    ],
)
def test_every_form_of_a_list_reads_the_same(read_rows, text):
    assert read_rows("d/list.txt", text) == [(CAT, "big cat"), (DOG, "dog")]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nbig cat/a 1.jpg,big cat\ndog/b.JPG,\n",
        "\ufeffPATH;Label;note\r\nbig cat\\a 1.jpg;big cat;a,b\r\n;;\r\ndog/b.JPG;;\r\n",
        'sep=,\nMy images\n\nid, Class, File Name\n1, "big cat", big cat/a 1.jpg\n2, ,dog/b.JPG',
        "label\tpath\tcategory\nbig cat\tbig cat/a 1.jpg\tx\nNA\tdog/b.JPG\ty\n",
        "path,label,confidence\nd/big cat/a 1.jpg,big cat,0.5\nd/dog/b.JPG\n",
        "big cat/a 1.jpg;big cat\ndog/b.JPG;#N/A\n",
    ],
)
def test_every_form_of_a_manifest_reads_the_same(read_rows, text):
    assert read_rows("d/list.csv", text) == [(CAT, "big cat"), (DOG, None)]


def test_a_list_without_labels_is_unlabelled(read_rows):
    assert read_rows("d/list.txt", "dog/b.JPG\nbig cat/a 1.jpg\n") == [(DOG, None), (CAT, None)]


def test_class_indices_become_directory_names_in_the_source_spelling(read_rows):
    text = "big cat/a 1.jpg 1\ndog/b.JPG 0\n1.jpg -1\n"
    expected = [(CAT, "Big_Cat"), (DOG, "Dog"), ("d/1.jpg", None)]
    assert read_rows("d/list.txt", text, ["Big_Cat", "Dog"]) == expected


@pytest.mark.parametrize(
    ("text", "classes", "labels"),
    [
        ("d/1.jpg 0\nd/2.jpg 5\n", None, ["0", "5"]),
        (f"{CAT} 0\n{DOG} 0\n", None, ["0", "0"]),
        (f"{CAT} 1.0\n{DOG} 00\n", ["0", "1"], ["1", "0"]),
        ("d/1.jpg NA\n", ["EU", "NA"], ["NA"]),
    ],
)
def test_labels_are_kept_if_directories_do_not_map_to_them(read_rows, text, classes, labels):
    assert [label for _, label in read_rows("list.txt", text, classes)] == labels


@pytest.mark.parametrize(
    "numbers",
    [
        ("1", "1,000", "-1"),
        ("1", "1\u00a0000", "-1"),
        ("1,0", "1000,0", "-1,0"),
        ("1.0", "1000.0", "-1.0"),
        ("1", "1000", "\N{MINUS SIGN}1"),
        ("1.000", "1000.000", "-1.000"),
    ],
)
def test_class_numbers_may_be_written_as_spreadsheets_and_pandas_do(read_rows, numbers):
    text = "path;label\n1.jpg;{}\n2.jpg;{}\ndog/b.JPG;{}\n".format(*numbers)
    assert [label for _, label in read_rows("d/a.csv", text, ["1", "1000"])] == ["1", "1000", None]


def test_a_locale_that_cannot_encode_a_path_is_named(read_rows, monkeypatch):
    monkeypatch.setattr("os.fsencode", lambda path: path.encode("ascii"))
    with pytest.raises(InputError, match=r"line 2.*ascii locale.*PYTHONUTF8=1"):
        read_rows("d/a.txt", "1.jpg 0\nth\u00e9.jpg 1\n")


def test_labels_for_rows_of_vectors_follow_the_same_rules(tmp_path):
    file, vectors = tmp_path / "few.csv", Domain.of_rows(np.eye(5), [None] * 5)
    file.write_text("path,label\n3,CAT\n0,NA\n1,-1\n3,CAT\n4.0,dog\n")
    rows = read_labeled_rows(file, vectors, ["cat", "dog"])
    assert (rows.names, rows.labels) == (["3", "4"], ["cat", "dog"])
    file.write_text("path,label\n3,cat\n03,dog\n")
    with pytest.raises(InputError, match="'cat' on line 2 and as 'dog' on line 3"):
        read_labeled_rows(file, vectors, ["cat", "dog"])


def test_paths_may_use_another_root_or_unicode_form(read_rows):
    assert read_rows("lists/a.txt", "d/cafe\u0301.jpg\n") == [("d/caf\u00e9.jpg", None)]
    assert read_rows("d.csv", "image\n1.jpg\n") == [("d/1.jpg", None)]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "1.jpg 0\ndog/1.jpg 1\nfox/2.jpg 2", "2 of 3 files.*line 2, 'dog/1.jpg'"),
        ("a.txt", "1.jpg cat\n./1.jpg dog", "'cat' on line 1 and as 'dog' on line 2"),
        ("a.txt", "1.jpg 0".encode("utf-16"), "not UTF-8"),
        ("a.txt", "1.jpg 1 0.3\n2.jpg 0 0.5", "line 1, has several numbers.*'1 0.3'"),
        ("a.csv", "path,label\n", "no images"),
        ("a.csv", "path;label\n1.jpg;1\n2.jpg;1.000\n", "line 3.*as 1 or as 1000"),
        ("a.csv", "photo,size\n" + "".join(f"{i}.jpg,1\n" for i in range(20)), "name it 'path'"),
        ("a.csv", "path,class,category\n1.jpg,a,b\n", "'class' and 'category'"),
        ("a.csv", "path,label\n1.jpg,cat, small\n", "line 2, has more cells"),
        ("a.csv", "path,label\n\n,cat\n", "line 3, has the label 'cat' but no path"),
        ("a.csv", 'path,label\n1.jpg,"cat\n2.jpg,dog\n', "line 2.*quote"),
    ],
)
def test_errors_name_their_cause(read_rows, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_rows(f"d/{name}", text)


@pytest.mark.parametrize("header", ["path,label\n", ""])
@pytest.mark.parametrize("classes", [None, ["3", "5"], ["big cat", "dog"]])
def test_a_manifest_keeps_numeric_labels_that_map_to_directories(read_rows, header, classes):
    rows = read_rows("a.csv", f"{header}{DOG},3\n{CAT},5\n", classes)
    assert rows == [(DOG, "3"), (CAT, "5")]


def test_a_list_keeps_indices_that_match_the_source_better(read_rows, create_files):
    create_files("e/1/a.jpg", "e/2/a.jpg")
    rows = read_rows("e/a.txt", "1/a.jpg 0\n2/a.jpg 1\n", ["0", "1"])
    assert [label for _, label in rows] == ["0", "1"]


@pytest.mark.parametrize("name", ["d/a.txt", "d/a.csv"])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["0", "2", "-1", "1"], ["0", "2", None, "1"]),
        (["0", "1", "-1", "1"], ["0", "1", "-1", "1"]),
        (["1.0", "-1.0", "nan", "1"], ["1", "-1.0", None, "1"]),
        (["none", "None", "NaN", ""], ["none", None, None, None]),
        (["A", "a", "-1", "A"], ["A", "a", None, "A"]),
    ],
)
def test_source_labels_that_mean_unlabeled(read_rows, name, labels, expected):
    paths = ["1.jpg", "2.jpg", "dog/b.JPG", "big cat/a 1.jpg"]
    text = "".join(f"{path},{label}\n" for path, label in zip(paths, labels, strict=True))
    assert [label for _, label in read_rows(name, text)] == expected


@pytest.mark.parametrize(
    "text",
    [
        "{root}/d/dog/b.JPG\n{root}/d/fox/1.jpg\n",
        "/home/ann/dog/b.JPG\n/home/ann/fox/1.jpg\n",
        "dog/b.JPG\nold/big cat/a 1.jpg\n",
        "/home/ann/dog/b.JPG\n/home/bob/big cat/a 1.jpg\n",
        "2.jpg\nabove.jpg\n",
    ],
)
def test_a_missing_file_is_not_replaced_by_one_higher_up(read_rows, create_files, tmp_path, text):
    create_files("above.jpg", "2.jpg")
    with pytest.raises(InputError, match=r"cannot be found, the first on line [12]"):
        read_rows("d/a.txt", text.format(root=tmp_path))


def test_no_prefix_is_removed_if_the_listed_directory_exists(read_rows, create_files):
    create_files("d/train/dog/other.jpg")
    with pytest.raises(InputError, match=r"line 1, 'train/dog/b\.JPG'"):
        read_rows("d/a.txt", "train/dog/b.JPG 0\n")


@SHARED_FIXTURE
@given(
    st.sampled_from(["a.txt", "a.csv", "a.npz"]),
    st.lists(st.sampled_from(["0", "1", "1.0", "2", "-1", "A", "a", "nan"]), min_size=6, max_size=6)
    | st.just(list("001122")),
    st.permutations(range(6)),
    st.sampled_from([None, ["0", "1"], ["a", "Class 1"]]),
)
def test_permuting_rows_permutes_the_domain(create_files, name, labels, order, classes):
    paths = [f"class_{row // 2}/{row}.jpg" for row in range(6)]
    create_files(*paths)

    def read_in_order(rows):
        if name == "a.npz":
            np.savez(name, X=np.eye(6)[rows], y=np.array(labels)[rows])
        else:
            Path(name).write_text("".join(f"{paths[row]},{labels[row]}\n" for row in rows))
        return read_domain(name, classes=classes)

    expected, permuted = read_in_order(list(range(6))).take(order), read_in_order(order)
    assert permuted.labels == expected.labels
    np.testing.assert_array_equal(permuted.samples, expected.samples)


def test_formulas_are_written_as_text_and_numbers_as_they_are(tmp_path):
    write_csv(tmp_path / "a.csv", ["@a", "b", "c"], [["=1+1.jpg", -0.5, "-1"], ["-x", None, 2]])
    assert (tmp_path / "a.csv").read_bytes() == b"'@a,b,c\r\n'=1+1.jpg,-0.5,-1\r\n'-x,,2\r\n"


def test_non_ascii_output_has_a_byte_order_mark(tmp_path):
    write_csv(tmp_path / "a.csv", ["é"], [])
    assert (tmp_path / "a.csv").read_bytes() == "\ufeffé\r\n".encode()


@SHARED_FIXTURE
@given(st.text("=+-@',;\"é1", min_size=1, max_size=6))
def test_written_csv_round_trips(create_files, text):
    create_files(f"{text}.jpg")
    write_csv(Path("run/out.csv"), ["path", "label", "confidence"], [[f"{text}.jpg", text, 0.5]])
    domain = read_domain("run/out.csv")
    assert (domain.names, domain.labels) == ([f"{text}.jpg"], [text])


TOKENS = st.sampled_from([*'\n\r\0 ,;"/\\01', "path", "label", "1.jpg", "dog/b.JPG", "x" * 300])


@pytest.mark.slow
@settings(SHARED_FIXTURE, max_examples=200)
@given(st.sampled_from(["d/a.txt", "d/a.csv"]), st.lists(TOKENS | st.text(max_size=3)))
def test_any_text_gives_existing_files_or_input_error(read_rows, name, tokens):
    with suppress(InputError):
        rows = read_rows(name, "".join(tokens))
        assert read_domain(name).columns.types or all(Path(path).is_file() for path, _ in rows)
