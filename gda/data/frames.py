"""Separate a data frame's features from its labels, ids and metadata."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gda.data.class_names import class_key
from gda.data.column_types import ColumnType, convert_to_text, parse_columns
from gda.data.columns import (
    LABEL_HEADERS,
    MIN_ID_COUNT,
    ColumnRoles,
    detect_id_columns,
    find_column,
    find_default_column,
    format_names,
    is_id_name,
    select_columns,
)
from gda.errors import InputError

logger = logging.getLogger(__name__)


def is_frame(values: Any) -> bool:
    """Return whether ``values`` is a pandas or Polars data frame, or an Arrow table."""
    return isinstance(values, pd.DataFrame) or all(
        hasattr(values, name) for name in ("columns", "to_pandas")
    )


def normalize_frame(values: Any) -> pd.DataFrame:
    """Return a pandas frame with text column names and numbered rows. A named index is a column."""
    frame = values if isinstance(values, pd.DataFrame) else values.to_pandas()
    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(index_names) if index_names else frame
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    frame.attrs = {"index_names": list(map(str, index_names))}
    return frame.reset_index(drop=True).rename_axis("row")


def select_features(
    frame: pd.DataFrame, columns: ColumnRoles, origin: object, default_point: bool = True
) -> tuple[pd.DataFrame, ColumnRoles]:
    """Select and parse the feature columns of a table.

    Args:
        frame: All columns, from :func:`normalize_frame` or a CSV file.
        columns: The known roles. With ``types``, exactly those columns are features.
        origin: The file or argument, for messages.
        default_point: See :func:`gda.data.column_types.parse_columns`.

    Returns:
        The features, and the roles in this table: ``id`` is ``None`` if it has no such column.
    """
    roles = (columns.label, columns.id, *columns.metadata_names)
    assigned = [find_column(frame, name) for name in roles]
    names = [name for name in frame if name not in assigned and name not in (columns.types or ())]
    others = frame.loc[:, ~frame.columns.duplicated()][list(dict.fromkeys(names))]
    index_names = [name for name in frame.attrs.get("index_names", ()) if name in others]
    ids = list(dict.fromkeys([*index_names, *detect_id_columns(others)]))
    id_name = assigned[1] or next((name for name in ids if name and others[name].is_unique), None)
    types = columns.types
    if types is None:
        features = select_columns(frame, [name for name in others if name not in ids], origin)
        if detected := format_names(name for name in ids if name and name not in index_names):
            logger.warning("Not used as features, since they are ids: %s in %s.", detected, origin)
        codes: dict[str, ColumnType] = {name: "category" for name in features if is_id_name(name)}
        features, types = parse_columns(features, origin, codes, default_point)
        types = {name: types[name] for name in features if features[name].notna().any()}
        if not types:
            raise InputError(f"{origin} has no feature column, only {format_names(frame)}.")
    else:
        features = select_columns(frame, types, origin)
        features = parse_columns(features, origin, types, default_point)[0]
    return features[list(types)], replace(columns, id=id_name, types=types)


def select_metadata(
    frame: pd.DataFrame, columns: ColumnRoles, origin: object, default_point: bool = True
) -> pd.DataFrame:
    """Return those of ``columns.metadata_names`` that ``frame`` has. Only ``time`` is parsed."""
    names = [name for name in columns.metadata_names if find_column(frame, name)]
    metadata = select_columns(frame, names, origin)
    if columns.time in metadata:
        times = parse_columns(metadata[[columns.time]], origin, None, default_point)[0]
        metadata[columns.time] = times[columns.time]
    return metadata


def split_source_frame(
    values: Any, y: Any, columns: ColumnRoles
) -> tuple[pd.DataFrame, Any, ColumnRoles]:
    """Split the source's data frame.

    Args:
        values: The frame.
        y: Its labels, or ``None`` if they are one of its columns.
        columns: The roles that the user has assigned.

    Returns:
        The parsed features, the labels, and the role of each column.
    """
    frame = normalize_frame(values)
    select_columns(frame, filter(None, [columns.id, columns.label if y is None else None]), "X")
    label = columns.label
    if y is None:
        label = label or find_default_column(frame, LABEL_HEADERS, "X")
        y = select_columns(frame, [label], "X")[label] if label else None
    elif label is None:
        label = _find_label_copy(frame, y)
    features, roles = select_features(frame, replace(columns, label=label), "X")
    return features, y, roles


def _find_label_copy(frame: pd.DataFrame, y: Any) -> str | None:
    """Return the column that ``y`` was taken from: it has the same values, or a label's name."""
    array = np.asarray(y.cpu() if hasattr(y, "cpu") else y, dtype=object)
    if array.size != len(frame) or frame.shape[1] < 2:
        return None
    labels = convert_to_text(pd.Series(array.ravel(), index=frame.index))
    codes = labels.factorize()[0]
    for name, column in frame.items():
        if name == getattr(y, "name", None) or class_key(name) in LABEL_HEADERS:
            if np.array_equal(convert_to_text(column).factorize()[0], codes):
                return name
        elif len(frame) >= MIN_ID_COUNT and all(
            convert_to_text(column.head(count)).equals(labels.head(count))
            for count in (MIN_ID_COUNT, len(frame))
        ):
            return name
    return None
