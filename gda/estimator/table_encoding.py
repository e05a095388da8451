"""The fitted encoding of a table's columns as feature vectors."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gda.data.class_names import class_key
from gda.data.column_types import ColumnType, parse_columns
from gda.data.columns import format_names, select_columns
from gda.data.frames import is_frame, normalize_frame
from gda.errors import InputError

logger = logging.getLogger(__name__)

MAX_CATEGORIES = 64
MIN_CATEGORY_ROWS = 5
MISSING_CATEGORY = ""
EPOCH = pd.Timestamp(0, tz="UTC")


@dataclass(frozen=True)
class ColumnEncoding:
    """The source's statistics for one column. Its fields are keys in ``config.json``.

    Attributes:
        type: ``"number"``, ``"date"`` (days since 1970) or ``"category"``.
        fill: The median, which replaces a missing number or date.
        center: The value that is subtracted from it.
        scale: The value that it is then divided by.
        bounds: The range that dates are clipped to, since later ones would be extrapolated.
        categories: The relative frequency of each category that has an indicator feature.
    """

    type: ColumnType
    fill: float = 0.0
    center: float = 0.0
    scale: float = 1.0
    bounds: list[float] | None = None
    categories: dict[str, float] | None = None


TableEncoding = Mapping[str, ColumnEncoding]
"""The encoding of each feature column, in the source's order."""


def fit_table_encoding(frame: pd.DataFrame, types: Mapping[str, ColumnType]) -> TableEncoding:
    """Compute the statistics of the source's columns, independently of the order of its rows.

    A table of only numbers keeps its values, as an array does. In any other, numbers and dates are
    standardised, to the scale of the indicator features.

    Args:
        frame: The source's parsed features.
        types: The type of each.

    Returns:
        The encoding.
    """
    is_mixed = set(types.values()) != {"number"}
    encoding = {
        name: _fit_categories(frame[name])
        if column_type == "category"
        else _fit_numbers(_convert_to_numbers(frame[name], column_type), column_type, is_mixed)
        for name, column_type in types.items()
    }
    if all(column.categories == {} for column in encoding.values()):
        raise InputError("X has no feature: no value of its text columns is frequent enough.")
    return encoding


def convert_table(
    values: Any, names: list[str] | None, encoding: TableEncoding | None, name: str
) -> Any:
    """Match an input to the columns of a source that was a table.

    Args:
        values: A data frame, whose columns are matched by name. Those of an array, or of a frame
            with numbered columns, are matched by position.
        names: The source's feature columns, or ``None`` if it had no column names.
        encoding: Their encoding. A model of format 1 has none.
        name: The argument's name, for error messages.

    Returns:
        The encoded ``[n, d]`` features, or ``values`` unchanged if they need no encoding.
    """
    if names is None:
        return values
    if not (is_frame(values) and any(isinstance(column, str) for column in values.columns)):
        if np.shape(values)[1:] == (len(names),):
            values = pd.DataFrame(values if is_frame(values) else np.asarray(values))
            values = values.set_axis(names, axis=1)
        elif not is_frame(values):
            if all(item.type == "number" for item in (encoding or {}).values()):
                return values  # reported as any array of the wrong shape is
            raise InputError(f"{name} must be a table with the columns {format_names(names)}.")
    frame = select_columns(normalize_frame(values), names, name)
    return frame if encoding is None else encode_table(frame, encoding, name)


def encode_table(frame: pd.DataFrame, encoding: TableEncoding, name: str) -> np.ndarray:
    """Encode a data frame.

    Args:
        frame: ``n`` rows of the source's feature columns.
        encoding: The result of :func:`fit_table_encoding`.
        name: The argument's name, for error messages.

    Returns:
        Float64 ``[n, d]`` features.
    """
    types = {column: item.type for column, item in encoding.items()}
    frame = parse_columns(frame, name, types)[0]
    # Only a fit or update warns, since a prediction may be for one row.
    if name == "X_target" and (empty := format_names(frame.columns[frame.isna().all()])):
        logger.warning("Every value of %s is missing in the target.", empty)
    codes = np.empty((len(frame), len(encoding)), order="F")
    for index, (column, item) in enumerate(encoding.items()):
        if item.categories is None:
            codes[:, index] = _convert_to_numbers(frame[column], item.type)
        else:
            codes[:, index] = _index_categories(frame[column], list(item.categories))
    return TableEncoder(encoding)(torch.from_numpy(codes)).numpy()


class TableEncoder(nn.Module):
    """Map ``[n, columns]`` numbers and category indices to ``[n, d]`` features.

    NaN stands for a missing number or an unknown category. The latter is encoded as the source's
    category frequencies, which favour no class. As a module, it can be exported with the model.

    Args:
        encoding: The result of :func:`fit_table_encoding`.
    """

    statistics: Tensor

    def __init__(self, encoding: TableEncoding) -> None:
        super().__init__()
        features = []
        for index, item in enumerate(encoding.values()):
            low, high = item.bounds or (-np.inf, np.inf)
            fills = [(-1, item.fill)]
            if item.categories is not None:
                fills = list(enumerate(item.categories.values()))
            features += [[index, *pair, low, high, item.center, item.scale] for pair in fills]
        self.register_buffer("statistics", torch.tensor(features, dtype=torch.float64).T)

    def forward(self, codes: Tensor) -> Tensor:
        columns, categories, fill, low, high, center, scale = self.statistics.to(codes.dtype)
        codes = codes[:, columns.long()]
        values = torch.where(categories < 0, codes, (codes == categories).to(codes.dtype))
        return (torch.where(codes.isnan(), fill, values).clamp(low, high) - center) / scale


def _fit_numbers(values: np.ndarray, column_type: ColumnType, standardize: bool) -> ColumnEncoding:
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return ColumnEncoding(column_type)
    center, scale = 0.0, 1.0
    if standardize:
        center, scale = float(values.mean()), float(values.std()) if np.ptp(values) else 1.0
    bounds = values[[0, -1]].tolist() if column_type == "date" else None
    return ColumnEncoding(column_type, float(np.median(values)), center, scale, bounds)


def _fit_categories(column: pd.Series) -> ColumnEncoding:
    counts = column.fillna(MISSING_CATEGORY).value_counts().sort_index()
    # The threshold is lower for fewer than 100 rows, but no category is a single row's value.
    counts = counts[counts >= np.clip(len(column) // 20, 2, MIN_CATEGORY_ROWS)]
    frequencies = counts.nlargest(MAX_CATEGORIES).sort_index() / len(column)
    return ColumnEncoding("category", categories=frequencies.to_dict())


def _convert_to_numbers(column: pd.Series, column_type: ColumnType) -> np.ndarray:
    if column_type == "date":
        column = (column - EPOCH) / pd.Timedelta(days=1)
    return column.to_numpy(np.float64, na_value=np.nan)


def _index_categories(column: pd.Series, categories: list[str]) -> np.ndarray:
    """Match each value exactly, or else by its ``class_key`` if only one category has it."""
    indices = {category: index for index, category in enumerate(categories)}
    keys = list(map(class_key, categories))
    by_key = {key: index for index, key in enumerate(keys) if keys.count(key) == 1}
    codes, texts = column.fillna(MISSING_CATEGORY).factorize()
    matches = [indices.get(text, by_key.get(class_key(text), np.nan)) for text in texts.tolist()]
    return np.array(matches, dtype=np.float64)[codes]
