"""Reading the containers that hold samples: paths, arrays, data frames, datasets and graphs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from torch import Tensor
from torch.utils.data import Dataset, Subset
from torch_geometric.data import Data, HeteroData

from gda.data import Domain, read_domain
from gda.data.columns import ColumnRoles
from gda.data.frames import is_frame, normalize_frame, select_metadata
from gda.data.graphs import Nodes, read_graph
from gda.errors import InputError
from gda.estimator.inputs.edges import connect_rows


def read_samples(
    X: Any, classes: Sequence[Any] | np.ndarray | None = None, columns: ColumnRoles | None = None
) -> Any:
    """Return the samples of an input, without its labels.

    Args:
        X: A path, a ``Domain``, a PyG ``Data``, an iterator, or any container of samples.
        classes: The source's classes, which disambiguate the layout of a path.
        columns: The roles of the source's columns, which select those of a table's file.

    Returns:
        A container that has a length and can be indexed. A sparse matrix becomes dense, and
        a table with a group or time column becomes nodes.
    """
    X = read_path(X, classes, columns)
    if isinstance(X, Domain):
        return connect_rows(X.nodes or X.samples, X.metadata, X.columns)
    if is_frame(X) and columns and columns.edge_names:
        frame = normalize_frame(X)
        return connect_rows(frame, select_metadata(frame, columns, "X"), columns)
    if isinstance(X, HeteroData):
        raise InputError("A graph must be a Data, not a HeteroData: call its to_homogeneous().")
    if isinstance(X, list | tuple) and isinstance(get_first_sample(X), Data):
        raise InputError("Several graphs must be one Data: call Batch.from_data_list(graphs).")
    if isinstance(X, Data):
        return read_graph(X, read_samples(X.x, classes))
    if is_frame(X) and not hasattr(X, "iloc"):
        return X.to_pandas()
    if isinstance(X, Iterator):  # such as Path.glob()
        return list(X)
    if isinstance(X, Tensor):
        return X.detach().cpu().to_dense()
    if isinstance(X, np.ma.MaskedArray) and X.mask.any():  # else the masked values would be used
        return X.astype(np.float32).filled(np.nan)
    if isinstance(X, np.matrix):  # as a sparse matrix's todense() returns
        return np.asarray(X)
    return X.toarray() if scipy.sparse.issparse(X) else X


def take_rows(values: Any, row_ids: np.ndarray) -> Any:
    """Return the rows ``row_ids`` of an array, tensor, data frame, list or ``Dataset``."""
    if isinstance(values, Dataset):
        return Subset(values, row_ids.tolist())
    if isinstance(values, list | tuple):
        return [values[row] for row in row_ids]
    return getattr(values, "iloc", values)[row_ids]


def contains_images(values: Any, custom_backbone: bool = False) -> bool:
    """Return whether ``values`` need decoding and preprocessing.

    A ``custom_backbone`` receives arrays of floats unchanged, whatever their shape.
    """
    values = values.graph.x if isinstance(values, Nodes) else values
    first = get_first_sample(values)
    if isinstance(first, str | os.PathLike) or isinstance(values, Dataset):
        return True
    if hasattr(first, "getbands"):  # a PIL image
        return True
    is_uint8 = str(getattr(values, "dtype", "")).endswith("uint8")
    return np.ndim(first) >= 2 and (is_uint8 or not custom_backbone)


def read_path(
    X: Any, classes: Sequence[Any] | np.ndarray | None, columns: ColumnRoles | None
) -> Any:
    if not isinstance(X, str | os.PathLike):
        return X
    names = None if classes is None else list(map(str, classes))
    return read_domain(Path(X), classes=names, columns=columns)


def count_rows(values: Any) -> int:
    try:
        return len(values if hasattr(values, "__len__") else np.asarray(values))
    except TypeError:
        raise InputError(
            f"Samples must be a path, an array, a data frame, a list or a Dataset with a length, "
            f"not a {type(values).__name__}."
        ) from None


def get_first_sample(values: Any) -> Any:
    """Return the first row of a container that may hold images; ``None`` for a matrix."""
    is_array = getattr(values, "ndim", 0) in (1, 3, 4, 5) and hasattr(values, "__iter__")
    return next(iter(values), None) if is_array or isinstance(values, list | tuple) else None


def get_features(values: Any) -> Any:
    return values.graph.x if isinstance(values, Nodes) else values
