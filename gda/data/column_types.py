"""Infer each column's type, and parse numbers, booleans and dates that are written as text.

A value with two readings, such as ``1.234`` or ``01/02/2024``, takes the notation that the other
values of its column, or else of its table, establish. Without any, it is an error.
"""

from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from gda.data.class_names import format_value
from gda.errors import InputError

ColumnType = Literal["number", "date", "category"]
Readings = dict[str, pd.Series]
"""A column's values under each notation, missing where a cell does not fit it."""

# With more distinct numbers or dates than this, a few other texts are errors and not categories.
MAX_CATEGORY_NUMBERS = 10

_MISSING = r"|None|NaT|--?|–|—|\?|\.|\\N|(?i:na|nan|n/a|n\.a\.|null|<na>|#n/a|#[a-z/0]+[!?])"
_BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_SPACES, _CURRENCIES = " \u00a0\u202f\u2009", "$€£¥₹"
_PLAIN_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_THOUSANDS = r"[+-]?(?:[0-9]+|[1-9][0-9]{0,2}\.[0-9]{3})"
_DECIMAL = r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
_DECIMAL += r"(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][+-]?[0-9]+)?"
_GROUP_SEPARATORS = {".": f"[,'’{_SPACES}]", ",": f"[.'’{_SPACES}]"}
_TIME = r"(?:,?[T ]+\d{1,2}:\d\d.*)?"
_YEAR_LAST = rf"^(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}|\d\d)({_TIME})$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_UNAMBIGUOUS_DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}}){_TIME}"
)
_CONVERSIONS = {
    "number": "write decimal points in a comma-separated file with no thousands separators",
    "date": "write dates as YYYY-MM-DD",
}


def parse_columns(
    frame: pd.DataFrame,
    origin: object,
    types: Mapping[str, ColumnType] | None = None,
    default_point: bool = True,
) -> tuple[pd.DataFrame, dict[str, ColumnType]]:
    """Convert columns to float64 numbers, UTC dates or category names.

    Args:
        frame: Typed or text columns. Its index numbers the lines or rows, and its name says which.
        origin: The file or argument, for error messages.
        types: The type of each column. By default it is inferred.
        default_point: Whether ``1.234`` has a decimal point unless other values contradict it.

    Returns:
        The converted columns, with NaN for a missing value, and their types.

    Raises:
        InputError: If a value is ambiguous, or does not fit its column's type.
    """
    found: dict[str, ColumnType] = {}
    readings: dict[str, Readings] = {}
    for name, column in frame.items():
        found[name], readings[name] = _read_column(column, origin, (types or {}).get(name))
    established = {next(iter(options)) for options in readings.values() if len(options) == 1}
    if default_point and "," not in established:
        established.add("default")
    columns = {
        name: _select_reading(frame[name], options, established, origin, found[name])
        for name, options in readings.items()
    }
    return pd.DataFrame(columns, index=frame.index), found


def convert_to_text(column: pd.Series) -> pd.Series:
    """Return each value as a string without surrounding whitespace, ``""`` if it is missing."""
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(format_value, na_action="ignore").fillna("").astype(str)
    return column.fillna("").str.strip()


def find_missing_cells(texts: pd.Series) -> pd.Series:
    """Return a mask of the ``texts`` that mark a missing value, such as ``""``, ``NA`` or ``?``."""
    return texts.str.fullmatch(f"(?:{_MISSING})")


def _read_column(
    column: pd.Series, origin: object, expected: ColumnType | None
) -> tuple[ColumnType, Readings]:
    """Return a column's type, and its values under each notation that fits all its cells."""
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if is_numeric_dtype(column) and expected in (None, "number") and column.dtype.kind != "c":
        return "number", {"": column.astype("float64")}
    if is_datetime64_any_dtype(column) and expected in (None, "date"):
        return "date", {"": pd.to_datetime(column, utc=True)}
    texts = convert_to_text(column)
    present = texts[~find_missing_cells(texts)]
    if expected is None and (column.dtype == "category" or present.str.fullmatch(r"0\d+").any()):
        expected = "category"  # leading zeros mark codes, such as postal codes
    for column_type, parse in _PARSERS.items():
        if expected not in (None, column_type):
            continue
        readings = parse(present)
        if complete := {key: values for key, values in readings.items() if values.notna().all()}:
            return column_type, {key: complete[key].reindex(column.index) for key in complete}
        best = max(readings.values(), key=pd.Series.count)
        invalid = present[best.isna()]
        if expected or best.nunique() > max(MAX_CATEGORY_NUMBERS, 3 * invalid.nunique()):
            reason = "the source's values are" if expected else "most of that column's values are"
            raise InputError(
                f"{_describe_cell(invalid, origin)}, which is not a {column_type} as {reason}: "
                "correct it, empty the cell, or exclude the column with --ignore-column."
            )
    return "category", {"": present.reindex(column.index)}


def _select_reading(
    column: pd.Series, readings: Readings, established: set[str], origin: object, kind: ColumnType
) -> pd.Series:
    if len(readings) == 1:
        return next(iter(readings.values()))
    first, second = readings.values()
    differing = column[first.notna() & (first != second)]
    if differing.empty:
        return first
    if len(notations := established & readings.keys()) == 1:
        return readings[notations.pop()]
    if "default" in established and kind == "number" and "." in str(differing.iloc[0]):
        return readings["."]
    values = [reading[differing.index[0]] for reading in (first, second)]
    texts = [format_value(value) if kind == "number" else f"{value:%Y-%m-%d}" for value in values]
    raise InputError(
        f"{_describe_cell(differing, origin)}, which may mean {texts[0]} or {texts[1]}: "
        f"{_CONVERSIONS[kind]}, or use Parquet."
    )


def _parse_numbers(texts: pd.Series) -> Readings:
    """Parse ``texts`` with a decimal point and with a decimal comma."""
    if texts.str.fullmatch(r"[+-]?[0-9]+").all():
        return {"": texts.astype("float64")}
    if texts.str.fullmatch(_PLAIN_NUMBER).all() and not texts.str.fullmatch(_THOUSANDS).all():
        return {".": texts.astype("float64")}  # the common case needs none of the rewriting below
    if (lowercase := texts.str.lower()).isin(_BOOLEANS).all():
        return {"": lowercase.map(_BOOLEANS)}
    divisors = np.where(texts.str.endswith("%"), 100, 1)
    texts = texts.str.replace(f"[{_SPACES}]?(?:[{_CURRENCIES}][{_SPACES}]?|%$)", "", regex=True)
    texts = texts.str.replace("\N{MINUS SIGN}", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    texts = texts.str.replace(r"^(.+)-$", r"-\1", regex=True)  # as accounting systems export
    readings = {}
    for point, group in _GROUP_SEPARATORS.items():
        valid = texts.where(texts.str.fullmatch(_DECIMAL.format(group=group, point=point)))
        digits = valid.str.replace(group, "", regex=True).str.replace(point, ".")
        readings[point] = digits.astype("float64") / divisors
    return readings


def _parse_dates(texts: pd.Series) -> Readings:
    """Parse ``texts`` with the day first and with the month first."""
    # Without four digits of a year, 1.2.10 is a version number.
    is_year_last = texts.str.match(_YEAR_LAST) & ~texts.str.fullmatch(r"(\d\.\d+|\d+\.\d)\.\d\d")
    texts = texts.where(is_year_last | texts.str.fullmatch(_UNAMBIGUOUS_DATE))
    if not is_year_last.any():
        return {"": pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)}
    orders = {"day first": r"\3-\2-\1\4", "month first": r"\3-\1-\2\4"}
    if texts.str.match(r"\d\d?\.\d").any():  # no locale writes month.day.year
        del orders["month first"]
    readings = {}
    for order, template in orders.items():
        rewritten = texts.str.replace(_YEAR_LAST, template, regex=True)
        for pattern, century in ((r"[0-6]\d", "20"), (r"[7-9]\d", "19")):
            rewritten = rewritten.mask(rewritten.str.match(rf"{pattern}-\d"), century + rewritten)
        # pandas would swap the day with a month over 12.
        rewritten = rewritten.mask(rewritten.str.match(r"\d{4}-(?:1[3-9]|[2-9]\d)-"))
        readings[order] = pd.to_datetime(rewritten, format="mixed", errors="coerce", utc=True)
    return readings


_PARSERS: dict[ColumnType, Callable[[pd.Series], Readings]] = {
    "number": _parse_numbers,
    "date": _parse_dates,
}


def _describe_cell(cells: pd.Series, origin: object) -> str:
    location = f"{origin}, {cells.index.name} {cells.index[0]}"
    return f"{location}, has {cells.iloc[0]!r} in the column {cells.name!r}"
