"""Read the cells of a CSV file as text, for manifests and tables alike, and write CSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from gda.data.decoding import has_image_suffix
from gda.errors import InputError
from gda.files import write_bytes

CSV_SUFFIXES = (".csv", ".tsv")
DELIMITERS = ",;\t|"
HEAD_ROWS = 50
"""The number of leading rows that determine the delimiter and the header."""

_QUOTED_CELL = re.compile(r'"(?<![^,;\t|\n ]")[^"]*(?:""[^"]*)*"')
# A formula after apostrophes matches too, so that removing one apostrophe restores any text.
_FORMULA = re.compile(r"(?![+-]?\d+(?:\.\d+)?\Z)'*(?:[\t\r]|\s*[=+\-@])")


def get_head_lines(text: str) -> list[str]:
    """Return the first :data:`HEAD_ROWS` lines of ``text`` that have a non-empty cell."""
    lines = (match[0] for match in re.finditer(r".+", text))
    return list(islice((line for line in lines if line.strip(f" {DELIMITERS}")), HEAD_ROWS))


def detect_delimiter(text: str) -> str:
    """Return the delimiter that splits the most leading rows into equally many cells."""
    lines = get_head_lines(_QUOTED_CELL.sub("_", text))

    def count_consistent_rows(delimiter: str) -> int:
        widths = Counter(line.count(delimiter) for line in lines if delimiter in line)
        return max(widths.values(), default=0)

    # The comma loses a tie, because it is also a decimal separator.
    best = max(reversed(DELIMITERS), key=count_consistent_rows)
    return best if count_consistent_rows(best) else ","


def read_cells(file: Path, text: str, delimiter: str) -> pd.DataFrame:
    """Split CSV text into cells.

    Args:
        file: The file, for error messages.
        text: Its content.
        delimiter: The character between cells.

    Returns:
        The rows that are not empty, indexed by line number, with columns numbered from 0. Each
        cell is a string without surrounding whitespace, ``""`` where a row is short.
    """
    # Title rows are shorter than the rest, so pandas cannot take the width from the first row.
    width = 1 + max(line.count(delimiter) for line in _QUOTED_CELL.sub("", text).split("\n"))
    try:
        cells = pd.read_csv(
            io.BytesIO(f"{delimiter * width}\n{text}".encode()),
            sep=delimiter,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        row = re.search(r"starting at row (\d+)", str(error))
        cause = f"line {row[1]} opens a quote that is not closed" if row else str(error).strip()
        raise InputError(f"{file} is not valid CSV: {cause}.") from error
    if '"' in text:  # a quoted cell may span several lines
        newlines = cells.apply(lambda column: column.str.count("\n")).sum(axis=1).to_numpy(int)
        cells.index += newlines.cumsum() - newlines
    cells = cells.apply(_clean_cells).rename_axis("line")
    return cells[cells.ne("").any(axis=1)]


def select_body(file: Path, cells: pd.DataFrame, header_line: int) -> pd.DataFrame:
    """Return the rows of ``cells`` below the header, without comments and repeated headers.

    Raises:
        InputError: If a row has a value beyond the last column of the header.
    """
    header = cells.loc[header_line].tolist()
    body = drop_comments(cells.loc[header_line + 1 :])
    body = body[body.ne(header).any(axis=1)]
    width = 1 + max(index for index, name in enumerate(header) if name)
    if (is_too_long := body.iloc[:, width:].ne("").any(axis=1)).any():
        raise InputError(
            f"{file}, line {is_too_long.idxmax()}, has more cells than the header: name every "
            "column, and quote each value that contains the delimiter."
        )
    return body.iloc[:, :width].set_axis(header[:width], axis=1)


def drop_comments(cells: pd.DataFrame) -> pd.DataFrame:
    """Remove the rows that start with ``# `` and name no image."""
    rows = cells[cells[0].str.startswith("# ")].iterrows()
    return cells.drop([line for line, row in rows if not any(map(has_image_suffix, row))])


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file atomically.

    Text that a spreadsheet would evaluate as a formula is prefixed with ``'``, which gda's readers
    remove.

    Args:
        path: The output file.
        header: The column names.
        rows: The cells of each row.
    """
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in chain([header], rows))
    text = buffer.getvalue()
    # Excel needs a byte-order mark to detect UTF-8. Some parsers reject one, so ASCII has none.
    encoding = "utf-8" if text.isascii() else "utf-8-sig"
    write_bytes(Path(path), text.encode(encoding, errors="backslashreplace"))


def _clean_cells(column: pd.Series) -> pd.Series:
    column = column.str.strip()
    return column.map(_unescape_formula) if column.str.startswith("'").any() else column


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str | Path) and _FORMULA.match(str(cell)) else cell


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
