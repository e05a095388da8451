"""Read feature vectors and graphs from ``.npz`` and ``.npy`` files."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.npyio import NpzFile
from torch_geometric.data import Data

from gda.data.class_names import are_masked_binary_labels, format_value
from gda.data.columns import ColumnRoles
from gda.data.domain import Domain
from gda.data.frames import select_metadata
from gda.data.graphs import EDGE_ATTRIBUTES, Nodes, read_graph
from gda.errors import InputError, NonFiniteError

_ARRAY_NAMES = ("X", "x", "y", "edge_index", "num_nodes", *EDGE_ATTRIBUTES)
# What y.astype(str) and numpy.array(["cat", nan]) make of missing values.
_MISSING_VALUE_TEXTS = {"", "nan", "None", "<NA>"}
_MIN_FLOAT32_LEVELS = 8
_FLOAT64_NOISE = 1e-10  # A smaller relative variation is rounding error in a constant column.


def read_npz(
    file: Path,
    classes: Sequence[str] | None = None,
    columns: ColumnRoles | None = None,
    suffix: str = "",
) -> Domain:
    """Read the vectors ``X`` of shape ``[n, d]`` and the optional labels ``y`` of shape ``[n]``.

    With ``edge_index`` of shape ``[2, e]``, the rows are the nodes of a graph. ``X`` is then
    optional, and ``edge_weight``, ``edge_attr``, ``edge_type`` and ``num_nodes`` are read too.

    Args:
        file: An archive written by :func:`numpy.savez`. ``x`` is accepted for ``X``.
        classes: The source's classes, if ``file`` is a target.
        columns: Its ``metadata_names`` select further arrays of shape ``[n]``.
        suffix: The end of each array's name, such as ``"_dslr"`` in an archive of several domains.

    Returns:
        The rows of ``X`` as float32, in order.
    """
    columns = columns or ColumnRoles()
    names = [name.removesuffix(suffix) for name in list_arrays(file) if name.endswith(suffix)]
    known = [name for name in (*_ARRAY_NAMES, *columns.metadata_names) if name in names]
    with _open_archive(file) as archive:
        arrays = {name: np.asarray(archive[name + suffix]) for name in known}
    if "Y" in names and "y" not in names:
        raise InputError(f"{file} has an array 'Y{suffix}': name the vectors X and the labels y.")
    vectors = arrays.get("X", arrays.get("x"))
    # An array with an unknown name may be the features of a graph that seems to have none.
    if vectors is None and ("edge_index" not in arrays or not set(names) <= set(known)):
        raise InputError(f"{file} has no array 'X{suffix}', only {list_arrays(file)}.")
    if vectors is not None and vectors.shape[1:] == (0,) and "edge_index" in arrays:
        vectors = np.empty(vectors.shape, np.float32)
    elif vectors is not None:
        vectors = convert_vectors(vectors, f"X{suffix} in {file}", is_source=classes is None)
    nodes = _read_nodes(arrays, vectors, f"{file}{suffix and f', domain {suffix[1:]}'}")
    vectors = np.asarray(nodes.graph.x) if nodes else vectors
    assert vectors is not None

    def read_column(name: str) -> np.ndarray:
        if (shape := arrays[name].shape) not in [(len(vectors),), (len(vectors), 1)]:
            raise InputError(
                f"{name}{suffix} in {file} must hold one {'label' if name == 'y' else 'value'} for "
                f"each of X's {len(vectors)} rows, but has the shape {list(shape)}."
            )
        return arrays[name].ravel()

    missing = _MISSING_VALUE_TEXTS.difference(classes or ())
    labels = read_column("y").tolist() if "y" in arrays else [""] * len(vectors)
    texts = list(map(format_value, labels))
    if nodes and classes is None and are_masked_binary_labels(set(texts) - missing):
        missing.add("-1")
    domain = Domain.of_rows(vectors, [None if text in missing else text for text in texts])
    frame = pd.DataFrame(
        {name: read_column(name) for name in columns.metadata_names if name in known}
    )
    metadata = select_metadata(frame.rename_axis("row"), columns, file) if len(frame) else None
    roles = replace(columns, label="y" if columns.edge_names else None, id=None, types=None)
    return replace(domain, columns=roles, metadata=metadata, nodes=nodes)


def _read_nodes(
    arrays: dict[str, np.ndarray], vectors: np.ndarray | None, origin: str
) -> Nodes | None:
    if "edge_index" not in arrays:
        return None
    graph = Data(
        **{name: arrays[name] for name in ("edge_index", *EDGE_ATTRIBUTES) if name in arrays}
    )
    if "num_nodes" in arrays:
        if arrays["num_nodes"].size != 1 or arrays["num_nodes"].dtype.kind not in "iu":
            raise InputError(f"num_nodes in {origin} must be one integer.")
        graph.num_nodes = arrays["num_nodes"].item()
    elif vectors is None and "y" in arrays:  # the last nodes may have no edges
        graph.num_nodes = arrays["y"].size
    try:
        return read_graph(graph, vectors)
    except InputError as error:
        raise type(error)(f"{origin}: {error}") from error


def list_arrays(file: Path) -> list[str]:
    """Return the names of the arrays in an ``.npz`` file."""
    with _open_archive(file) as archive:
        return archive.files


@contextmanager
def _open_archive(file: Path) -> Iterator[NpzFile]:
    try:
        with file.open("rb") as stream, NpzFile(stream, allow_pickle=False) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{file} cannot be read ({error}): save arrays of numbers or strings with "
            "numpy.savez(file, X=..., y=...), after y.astype(str) if y holds Python objects."
        ) from error


def load_array(file: Path) -> np.ndarray:
    """Load an ``.npy`` file, without unpickling."""
    try:
        with file.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (EOFError, ValueError) as error:
        raise InputError(
            f"{file} cannot be read ({error}): save an array of numbers with numpy.save."
        ) from error


def convert_vectors(array: np.ndarray, name: str, is_source: bool) -> np.ndarray:
    """Convert the input ``name`` to finite float32 ``[n, d]``, or raise ``InputError``."""
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.shape[1]:
        raise InputError(
            f"{name} must be numbers of shape [samples, features], "
            f"not {array.dtype} of shape {list(array.shape)}."
        )
    with np.errstate(over="ignore"):
        vectors = np.ascontiguousarray(array, dtype=np.float32)
    if not (finite := np.isfinite(vectors).all(axis=1)).all():
        raise NonFiniteError(f"{name} has a NaN or an infinity in row {finite.argmin()}.")
    if is_source and len(vectors):
        require_float32_resolution(array, vectors, name)
    return vectors


def require_float32_resolution(values: Any, rounded: np.ndarray, name: str) -> None:
    """Raise ``InputError`` if a column's offset is so large that float32 loses its variation.

    Args:
        values: ``[n, d]`` numbers in their original precision.
        rounded: The same numbers as finite float32.
        name: The input's name, for the message.
    """
    high, low = rounded.max(axis=0), rounded.min(axis=0)
    magnitudes = np.maximum(high, -low)
    is_narrow = high.astype(float) - low < _MIN_FLOAT32_LEVELS * np.spacing(magnitudes)
    if not len(columns := np.flatnonzero(is_narrow & (magnitudes > 0))):
        return
    exact = np.asarray(values.detach().double() if hasattr(values, "detach") else values)
    exact = exact[:, columns].astype(float)
    errors = np.ptp(exact - rounded[:, columns], axis=0)
    if len(lost := columns[errors > _FLOAT64_NOISE * magnitudes[columns]]):
        raise InputError(
            f"Column {lost[0]} of {name} varies too little around {high[lost[0]]:.6g} for float32: "
            "subtract that offset in both domains."
        )
