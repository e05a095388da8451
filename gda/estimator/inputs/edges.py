"""Connecting the rows of a table or manifest by its group and time columns."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from gda.data.column_types import convert_to_text, find_missing_cells
from gda.data.columns import ColumnRoles, find_column
from gda.data.graphs import Nodes, read_graph
from gda.errors import InputError
from gda.transforms import GroupGraph, WindowGraph
from gda.transforms.edges import add_edges

CLOCK_TIME = r"\d+:\d\d:\d\d(?:\.\d+)?"


def connect_rows(samples: Any, metadata: pd.DataFrame | None, columns: ColumnRoles) -> Any:
    """Add the edges that ``columns.group`` and ``columns.time`` define.

    Args:
        samples: ``n`` rows, paths or nodes.
        metadata: ``n`` rows of the result of ``select_metadata``.
        columns: The roles. A column that ``metadata`` lacks is not used.

    Returns:
        The samples as nodes, or unchanged if ``metadata`` has neither column.
    """
    if metadata is None or not any(name in metadata for name in columns.edge_names):
        return samples
    if label := find_column(columns.edge_names, columns.label):
        raise InputError(f"The column {label!r} holds the labels, so it must not define edges.")
    nodes = samples if isinstance(samples, Nodes) else read_graph(Data(), samples)
    # The transforms break ties by x, so that the edges do not depend on the order of the rows.
    rows = Data(x=_select_sort_keys(nodes))
    groups = np.zeros(len(nodes), int)
    if columns.group in metadata:
        texts = convert_to_text(metadata[columns.group])
        groups = texts.mask(find_missing_cells(texts)).factorize()[0]
    if columns.time in metadata:
        rows.time, rows.batch = _convert_times(metadata[columns.time], groups), torch.tensor(groups)
        rows = WindowGraph("time", columns.window)(rows)
    else:
        rows = GroupGraph("group")(rows.update({"group": np.where(groups < 0, np.nan, groups)}))
    return replace(nodes, graph=add_edges(copy.copy(nodes.graph), nodes.ids[rows.edge_index], 0))


def _select_sort_keys(nodes: Nodes) -> Any:
    x, ids = nodes.graph.x, nodes.ids.numpy()
    if isinstance(x, np.ndarray | torch.Tensor):
        return x[ids]
    hashes = pd.util.hash_pandas_object(pd.DataFrame(x), index=False)
    return hashes.to_numpy().view(np.int64)[ids, None]


def _convert_times(times: pd.Series, groups: np.ndarray) -> np.ndarray:
    """Return a parsed column as numbers or times, missing for a row without a group."""
    if times.dtype.kind == "M":
        times = times.dt.tz_localize(None)
    elif times.dtype.kind != "f":  # zero-padded frame numbers, and times without a date
        texts = times.dropna()
        is_valid = texts.str.fullmatch(CLOCK_TIME if ":" in "".join(texts[:1]) else r"\d+")
        if not is_valid.all():
            raise InputError(
                f"The time column {times.name!r} has {texts[~is_valid].iloc[0]!r} in "
                f"{times.index.name} {is_valid.idxmin()}: write numbers, dates or HH:MM:SS."
            )
        times = pd.to_timedelta(times) if texts.str.contains(":").any() else times.astype(float)
    return times.where(groups >= 0).to_numpy()
