"""Tables of features in CSV, Parquet and ``.npy`` files."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tables import sample_patients

from gda.data import ColumnRoles, read_domain
from gda.errors import InputError

SHARED_FIXTURE = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15, deadline=None
)
PATIENTS, COLUMNS = sample_patients(30), ColumnRoles("diagnosis", "patient")


@pytest.fixture
def read_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_text(text, classes=None, **roles):
        Path("a.csv").write_bytes(text.encode())
        return read_domain("a.csv", classes=classes, columns=ColumnRoles(**roles))

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "id,size,color,label\n007,1.5,red,a\n08,1200,,b\n",
        "\ufeffid;size;color;label\r\n007;1,5;red;a\r\n;;;\r\n\r\n08;1.200;NA;b\r\n",
        'Export, May;;;\nBy:;Ann;;\n\nid;size;color;label\n007;"1,50 €";red;a\n08;1 200,00 €;?;b',
        'sep=,\n# note\nid, size, color, label,,\n"007", 1.5, red, a,,\n08,"1,200",N/A,b,,\n',
        "id\tsize\tcolor\tlabel\n007\t15e-1\tred\ta\nid\tsize\tcolor\tlabel\n08\t1200\t\tb\n",
        ",id,size,color,label\n0,007,1.5,red,a\n1,08,1200.0,,b\n",
    ],
)
def test_every_form_of_a_csv_table_reads_the_same(read_text, text):
    domain = read_text(text)
    assert (domain.names, domain.labels) == (["007", "08"], ["a", "b"])
    assert domain.samples.fillna("").to_dict("list") == {"size": [1.5, 1200], "color": ["red", ""]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRUE", "no", "Yes", ""], [1, 0, 1, None]),
        (["12%", "0,5 %", "\N{MINUS SIGN}3", "(4)"], [0.12, 0.005, -3, -4]),
        (["1.234", "0.5"], [1.234, 0.5]),
        (["1.234", "1.000.000"], [1234, 1e6]),
        (["$1,234.50", "1'000", "12,34,567"], [1234.5, 1000, 1234567]),
        (["01/02/2024", "13/02/2024"], ["2024-02-01", "2024-02-13"]),
        (["1/2/24", "2/13/99 6:30 PM"], ["2024-01-02", "1999-02-13 18:30"]),
        (["01.02.2024", "5 Mar 2024", "Mar 6, 2024"], ["2024-02-01", "2024-03-05", "2024-03-06"]),
        (["2024-01-02T03:00:00+02:00", "2024/01/03"], ["2024-01-02 01:00", "2024-01-03"]),
        (["01234", "10115"], ("01234", "10115")),
        (["1.2.10", "1.3.11"], ("1.2.10", "1.3.11")),
        (["1", "2", "3+"], ("1", "2", "3+")),
    ],
)
def test_cells_are_parsed_as_their_column_type(read_text, cells, expected):
    column = read_text("value;label\n" + "".join(f"{cell};a\n" for cell in cells)).samples["value"]
    if isinstance(expected, list) and isinstance(expected[0], str):
        expected = [pd.Timestamp(text, tz="UTC") for text in expected]
    assert [None if pd.isna(value) else value for value in column] == list(expected)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x,label\n1.234,a\n", 1.234),
        ("x;y;label\n1.234;0,5;a\n", 1234),
        ("x;y;label\n1,234;0,5;a\n", 1.234),
        ('x,y,label\n"1,234",0.5,a\n', 1234),
    ],
)
def test_other_columns_resolve_an_ambiguous_number(read_text, text, value):
    assert read_text(text).samples["x"].tolist() == [value]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;label\n7;a\n\n1.234;b\n", "line 4, has '1.234' in the column 'x'.*1.234 or 1234"),
        ('x,label\n"1,234",a\n', "line 2, has '1,234' in the column 'x'"),
        ('d,n,label\n02/02/2024,"a\nb",a\n01/02/2024,c,a\n', "line 4.*2024-02-01 or 2024-01-02"),
        ("x,label\n" + "".join(f"{i}.5,a\n" for i in range(12)) + "<1,a\n", "line 14, has '<1'"),
        ("x,x,label\n1,2,a\n", "several columns named 'x'"),
        ("x,label\n1,a,b\n", "line 2, has more cells"),
        ("id,label\n1,a\n", "no feature column"),
        ("x,label\n", "no rows"),
        ("", "holds no"),
    ],
)
def test_errors_name_their_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("number", range(500, 530), True),
        ("Customer No", [row**3 for row in range(30)], True),
        ("orderId", [row // 2 * 7 for row in range(29)] + [1], True),
        ("code", [f"a{row}" for row in range(30)], True),
        ("Unnamed: 0", [0, 1] * 15, True),
        ("store_id", [4, 9] * 15, False),
        ("income", [row**3 for row in range(30)], False),
        ("paid", [row + 0.5 for row in range(30)], False),
        ("day", pd.date_range("2024-01-01", periods=30), False),
    ],
)
def test_evident_id_is_not_a_feature(read_text, name, values, is_id):
    frame = pd.DataFrame({name: values, "x": 0.5, "label": "a"})
    assert (name not in read_text(frame.to_csv(index=False)).samples) == is_id


def test_target_takes_its_columns_and_types_from_the_source(read_text):
    columns = read_text("code,x,label\nA1,1,a\n2,2,b\n").columns
    target = read_text("when,X,code\n01/02/2024,3,2\n", ["a", "b"], **vars(columns))
    assert target.samples.to_dict("list") == {"code": ["2"], "x": [3]}


@pytest.mark.parametrize("text", ["1.5,2,a\n2.5,3,a\n", "1.5,2,0\n2.5,3,1\n"])
def test_first_row_of_a_headerless_table_is_kept(read_text, text):
    assert read_text(text, label="-1").samples.to_numpy().tolist() == [[1.5, 2], [2.5, 3]]


def test_path_column_makes_a_manifest_only_if_it_lists_images(read_text):
    Path("1.jpg").touch()
    assert read_text("file,x,label\n1.wav,0.5,a\n", id="file").samples["x"].tolist() == [0.5]
    assert read_text("file,x,label\n1.jpg,0.5,a\n", id="file").samples["x"].tolist() == [0.5]
    assert read_text("file,x,label\n1.jpg,0.5,a\n").samples == [Path("1.jpg")]
    assert read_text("path,x,label\nnorth,0.5,a\nnorth,1,b\n").columns.types["path"] == "category"


def test_metadata_columns_follow_their_rows_and_are_not_features(read_text):
    Path("1.jpg").touch()
    Path("2.jpg").touch()
    for text in ("path,track,kind\n1.jpg,07,a\n2.jpg,08,b\n", "x,track,kind\n1,07,a\n2,08,b\n"):
        domain = read_text(text, label="kind", metadata=["track"]).take([1])
        assert (domain.metadata["track"].tolist(), domain.labels) == (["08"], ["b"])
    assert list(domain.samples) == ["x"]


WRITERS = {
    "a.csv": lambda frame: frame.to_csv("a.csv"),
    "b.csv": lambda frame: frame.to_csv("b.csv", sep=";", decimal=",", index=False),
    "a.tsv": lambda frame: frame.to_csv("a.tsv", sep="\t", index=False),
    "a.parquet": lambda frame: frame.set_index("patient").to_parquet("a.parquet"),
    "a.npy": lambda frame: np.save(
        "a.npy",
        frame.to_records(False, dict.fromkeys(["patient", "ward", "diagnosis"], "U9")),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
@settings(SHARED_FIXTURE, max_examples=5)
@given(
    st.permutations(range(30)),
    st.permutations(list(PATIENTS)),
    st.lists(st.floats(allow_infinity=False), min_size=29, max_size=29),
)
def test_permuted_table_round_trips_through_each_format(read_text, name, rows, columns, doses):
    frame = PATIENTS.assign(dose=[0.5, *doses]).iloc[rows][columns]
    WRITERS[name](frame)
    domain = read_domain(name, columns=COLUMNS)
    assert domain.names == frame["patient"].tolist()
    assert domain.labels == frame["diagnosis"].tolist()
    expected = frame.drop(columns=["patient", "diagnosis"]).astype({"smoker": float})
    expected["visit"] = expected["visit"].dt.tz_localize("UTC")
    actual = domain.samples.set_axis(expected.index)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("name", ["a.npy", "a.parquet"])
def test_truncated_file_is_rejected(read_text, name):
    WRITERS[name](PATIENTS)
    Path(name).write_bytes(Path(name).read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read_domain(name)


@pytest.mark.slow
@settings(SHARED_FIXTURE, max_examples=60)
@given(st.lists(st.sampled_from([*'\n\n,,;"#\0 -', "x", "id", "label", "1", "1.234", "1/2/24"])))
def test_any_text_gives_a_table_or_input_error(read_text, tokens):
    with suppress(InputError):
        domain = read_text("".join(tokens))
        assert len(domain.samples) == len(domain.names) == len(domain.labels)


def test_totals_row_is_not_a_sample_unless_its_title_is_a_category(read_text):
    assert read_text("id,size\na,1\nb,2\nTotal,3\n").names == ["a", "b"]
    assert len(read_text("kind,size\ntotal,1\npartial,2\ntotal,3\n")) == 3


def test_trailing_minus_is_a_sign(read_text):
    assert read_text("id,size\na,1.5-\nb,2\n").samples["size"].tolist() == [-1.5, 2]


def test_empty_target_is_refused(read_text):
    with pytest.raises(InputError, match="is empty"):
        read_text("", classes=["a"], types={"size": "number"})
