"""The role of each column of a table: label, id, metadata, group, time or feature."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from gda.data.class_names import class_key
from gda.data.column_types import (
    ColumnType,
    convert_to_text,
    find_missing_cells,
    parse_columns,
)
from gda.errors import InputError

LABEL_HEADERS = ("label", "labels", "class", "classname", "target")
# With fewer rows or values than this, distinct values are no evidence of an id.
MIN_ID_COUNT = 20

_INDEX_NAME = re.compile(r"|Unnamed: \d+(?:\.\d+)?|__index_level_\d+__|level_\d")
_ID_NAME = re.compile(r"(?i:(?:.*[\W_])?(?:uu|gu)?id|id[\W_].*|identifier|idx)|.*[a-z]I[Dd]")
_ENTITY_NAME = re.compile(
    r"(?i)(?:patient|subject|participant|sample|customer|client|user|account|record|row|case"
    r"|order|serial|key|name|no|nr|#)[\W_]*(?:id|number|num|no|nr|code|key|name)?\.?"
)


@dataclass(frozen=True)
class ColumnRoles:
    """The names of a table's columns, by role. Only the columns in ``types`` are features.

    Attributes:
        label: The labels. Default: a column named ``label``, ``class`` or ``target``.
        id: The rows' names. Default: a column whose name or values identify the rows.
        metadata: Columns that are kept as they are read, in ``Domain.metadata``.
        types: The source's features in order, each a ``"number"``, ``"date"`` or ``"category"``.
            Default: all other columns, with inferred types.
        group: A column whose equal values connect the rows of a target, such as a track's id.
        time: A column of numbers or times whose close values connect the rows of a target. With
            ``group``, only rows of one group are connected.
        window: The largest difference in ``time``; see :class:`~gda.transforms.WindowGraph`.
    """

    label: str | None = None
    id: str | None = None
    metadata: Sequence[str] = ()
    types: Mapping[str, ColumnType] | None = None
    group: str | None = None
    time: str | None = None
    window: float | None = None

    @property
    def edge_names(self) -> list[str]:
        """Those of ``group`` and ``time`` that are set."""
        return [name for name in (self.group, self.time) if name is not None]

    @property
    def metadata_names(self) -> list[str]:
        """The columns of ``Domain.metadata``."""
        return list(dict.fromkeys([*self.metadata, *self.edge_names]))

    def override(self, other: "ColumnRoles") -> "ColumnRoles":
        """Return a copy in which each role that ``other`` sets replaces this one's."""
        roles = {name: value for name, value in vars(other).items() if value not in (None, ())}
        return replace(self, **roles)


def find_column(names: Iterable[str], name: str | None) -> str | None:
    """Return ``name`` if it is in ``names``, or else the only one with its :func:`class_key`."""
    names = list(names)
    if name is None or name in names:
        return name
    matches = [other for other in names if class_key(other) == class_key(name)]
    return matches[0] if len(matches) == 1 else None


def find_default_column(names: Iterable[str], keys: Sequence[str], origin: object) -> str | None:
    """Return the name whose :func:`class_key` is ``keys[0]``, or else is among ``keys``.

    Raises:
        InputError: If there are several.
    """
    matches = [name for name in names if class_key(name) in keys]
    matches = [name for name in matches if class_key(name) == keys[0]] or matches
    if len(matches) > 1:
        flag = ", or pass --label-column" if keys[0] == "label" else ""
        raise InputError(
            f"{origin} has the columns {' and '.join(map(repr, matches))}: "
            f"name exactly one of them {keys[0]!r}{flag}."
        )
    return matches[0] if matches else None


def select_columns(frame: pd.DataFrame, names: Iterable[str], origin: object) -> pd.DataFrame:
    """Return the columns ``names`` of ``frame``, in that order and spelling.

    Raises:
        InputError: If one is missing.
    """
    found = {name: name if name in frame else find_column(frame, name) for name in names}
    if missing := [name for name, column in found.items() if column is None]:
        raise InputError(
            f"{origin} has no column {format_names(missing)}: its columns are "
            f"{format_names(frame)}."
        )
    selected = frame[list(found.values())]
    if selected.columns.has_duplicates:
        name = selected.columns[selected.columns.duplicated()][0]
        raise InputError(f"{origin} has several columns named {name!r}: rename all but one.")
    return selected.set_axis(list(found), axis=1)


def format_names(names: Iterable[str], limit: int = 12) -> str:
    """Return the first ``limit`` of ``names``, quoted, and the number of the others."""
    texts = list(map(repr, names))
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if texts[limit:] else "")


def detect_id_columns(frame: pd.DataFrame) -> list[str]:
    """Find the columns that identify rows instead of describing them.

    Args:
        frame: Typed or text columns with distinct names.

    Returns:
        Their names: first those that are named like an id, then those with the values of one,
        then a saved pandas index. The result does not depend on the order of the rows.
    """
    ranks = {name: _rank_id_column(name, column) for name, column in frame.items()}
    return sorted((name for name in ranks if ranks[name]), key=lambda name: (ranks[name], name))


def _rank_id_column(name: str, column: pd.Series) -> int:
    """Return 0 unless ``column`` is an id, else its priority: 1 is the highest."""
    if _INDEX_NAME.fullmatch(name):
        return 3
    if column.dtype.kind in "bmM" or (column.dtype.kind == "f" and (column % 1 > 0).any()):
        return 0
    if _ID_NAME.fullmatch(name):  # product_id with a few values is a category
        is_row_id = name.lower() == "id" or column.nunique() > min(MIN_ID_COUNT, len(column) / 2)
        return int(is_row_id)
    head = convert_to_text(column.head(2 * MIN_ID_COUNT))
    if head.str.fullmatch(r"[+-]?[0-9]*[.,][0-9]+").any() or not column.is_unique:
        return 0
    if _ENTITY_NAME.fullmatch(name) or name == "index":
        return 3 if name == "index" else 1
    texts = convert_to_text(column)
    if len(texts) < MIN_ID_COUNT or find_missing_cells(texts).any():
        return 0
    if texts.str.fullmatch(r"[1-9][0-9]*|0").all():
        numbers = sorted(map(int, texts))
        is_evenly_spaced = pd.Series(numbers).diff().nunique() == 1
        return 2 * (is_evenly_spaced or numbers[-1] - numbers[0] < 2 * len(numbers))
    try:
        types = parse_columns(column.reset_index(drop=True).to_frame(), name)[1]
    except InputError:  # reported with its line when the features are parsed
        return 0
    return 2 * (types[name] == "category")


def is_id_name(name: str) -> bool:
    """Return whether ``name`` is that of a code, such as ``store_id``, which has no magnitude."""
    return bool(_ID_NAME.fullmatch(name))
