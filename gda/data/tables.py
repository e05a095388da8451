"""Read tables of features: CSV, Parquet and ``.npy`` files."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gda.data.column_types import convert_to_text, find_missing_cells
from gda.data.columns import (
    LABEL_HEADERS,
    ColumnRoles,
    find_column,
    find_default_column,
    select_columns,
)
from gda.data.decoding import has_image_suffix
from gda.data.delimited import HEAD_ROWS, detect_delimiter, drop_comments, read_cells, select_body
from gda.data.domain import Domain
from gda.data.frames import normalize_frame, select_features, select_metadata
from gda.data.list_files import Entry, resolve_labels
from gda.errors import InputError

logger = logging.getLogger(__name__)

_TOTALS_TITLE = re.compile(r"(?i)(?:(?:grand )?totals?|sum):?")


def read_csv_table(
    file: Path, text: str, classes: Sequence[str] | None, columns: ColumnRoles
) -> Domain:
    """Read CSV ``text`` as features. The other arguments are those of ``read_domain``."""
    delimiter = detect_delimiter(text)
    if (cells := read_cells(file, text, delimiter)).empty:
        raise InputError(f"{file} is empty.")
    cells = _drop_totals(file, cells)
    if (header_line := _find_header(cells, columns)) is None:
        cells = drop_comments(cells)
        frame, columns = _name_by_position(cells.loc[:, cells.ne("").any()[::-1].cummax()], columns)
    else:
        frame = select_body(file, cells, header_line)
    return _create_domain(file, frame, classes, columns, default_point=delimiter == ",")


def read_parquet(file: Path, classes: Sequence[str] | None, columns: ColumnRoles) -> Domain:
    """Read a Parquet file as features. The arguments are those of ``read_domain``."""
    try:
        frame = pd.read_parquet(file, dtype_backend="numpy_nullable")
    except ValueError as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from error
    return _create_domain(file, normalize_frame(frame), classes, columns)


def read_array_table(
    file: Path, array: np.ndarray, classes: Sequence[str] | None, columns: ColumnRoles
) -> Domain:
    """Read a structured array or a matrix as features. See ``read_domain``."""
    frame = pd.DataFrame(array).rename_axis("row")
    if array.dtype.names is None:
        frame, columns = _name_by_position(frame, columns)
    return _create_domain(file, frame, classes, columns)


def _create_domain(
    file: Path,
    frame: pd.DataFrame,
    classes: Sequence[str] | None,
    columns: ColumnRoles,
    default_point: bool = True,
) -> Domain:
    if not len(frame):
        raise InputError(f"{file} has no rows below its header.")
    label = find_column(frame, columns.label)
    if label is None and columns.label is not None and classes is None:
        select_columns(frame, [columns.label], file)  # raises the error for a missing column
    if label is None:
        excluded = columns.types or columns.metadata_names
        candidates = [name for name in frame if name not in excluded]
        label = find_default_column(candidates, LABEL_HEADERS, file)
    features, roles = select_features(frame, replace(columns, label=label), file, default_point)
    names = list(map(str, range(len(frame))))
    if roles.id is not None:
        names = convert_to_text(select_columns(frame, [roles.id], file)[roles.id]).tolist()
        if columns.id is None and columns.types is None and has_image_suffix(names[0]):
            raise InputError(
                f"{file} lists images in the column {roles.id!r}: name it 'path' to read the "
                f"images, or pass --id-column {roles.id} to use the other columns as features."
            )
    labels: list[str | None] = [None] * len(frame)
    if label is not None:
        texts = convert_to_text(select_columns(frame, [label], file)[label]).tolist()
        rows = zip(frame.index, texts, strict=True)
        entries = [Entry(line, "", text or None) for line, text in rows]
        labels = resolve_labels(file, entries, range(len(entries)), classes)
    metadata = select_metadata(frame, columns, file, default_point)
    return Domain(features, names, labels, roles, metadata)


def _drop_totals(file: Path, cells: pd.DataFrame) -> pd.DataFrame:
    """Remove a last row that starts with ``Total``, unless that is a value of its column."""
    last = cells.iloc[-1]
    column = last.ne("").idxmax()
    is_title = _TOTALS_TITLE.fullmatch(last[column]) and cells[column].eq(last[column]).sum() == 1
    if not is_title or len(cells) < 3:
        return cells
    logger.warning("Not used as a sample, since it holds totals: line %d of %s.", last.name, file)
    return cells[:-1]


def _find_header(cells: pd.DataFrame, columns: ColumnRoles) -> int | None:
    """Return the line number of the header, below any title rows. ``None`` if there is none."""
    head = cells.head(HEAD_ROWS)
    if len(head) < 2 and not columns.types:
        return head.index[0] if len(head) else None
    counts = head.ne("").sum(axis=1)
    counts += head[0].eq("") & head[0].ne("").any()  # pandas does not name its index column
    is_wide = counts > counts.max() / 2
    names = [name for name in (columns.label, *(columns.types or ())) if name]
    known = [name for name in names if not name.removeprefix("-").isdecimal()]
    has_name = head.isin([*known, *LABEL_HEADERS]).any(axis=1)
    line = (is_wide & (has_name | (counts >= counts.quantile(interpolation="lower")))).idxmax()
    if head.loc[line].isin(known).any():
        return line
    header = head.loc[line]
    written = header[header.ne("")]
    body = head.loc[line + 1 :]
    body = body[body.ne(header).any(axis=1)]
    if written.tolist() == list(map(str, range(len(written)))) or set(written) >= set(
        names or "\n"
    ):
        return line  # the numbers of pandas, or numeric names such as wavelengths
    is_number = written.str.fullmatch(r"[-+]?[0-9.,]*[0-9](?:[eE][-+]?[0-9]+)?")
    if all(is_number) or (is_number.any() and _are_values(written[~is_number], body)):
        return None
    return line


def _are_values(cells: pd.Series, body: pd.DataFrame) -> bool:
    """Return whether each of a row's ``cells`` is missing, or recurs in its column of ``body``."""
    recurs = body[cells.index].eq(cells).any()
    return bool((recurs | find_missing_cells(cells)).all())


def _name_by_position(
    frame: pd.DataFrame, columns: ColumnRoles
) -> tuple[pd.DataFrame, ColumnRoles]:
    """Give unnamed columns the source's feature names if the counts match, else their indices."""
    if columns.types is not None and len(columns.types) == frame.shape[1]:
        return frame.set_axis(list(columns.types), axis=1), replace(columns, label=None, id=None)
    names = list(map(str, range(frame.shape[1])))
    indices: dict[str | None, str] = {str(i - len(names)): name for i, name in enumerate(names)}
    label, id_name = (indices.get(name, name) for name in (columns.label, columns.id))
    return frame.set_axis(names, axis=1), replace(columns, label=label, id=id_name)
