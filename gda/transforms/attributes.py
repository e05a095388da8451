"""Reading a node attribute of any container as groups, times or positions."""

from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch, Data

from gda.errors import InputError


def read_attribute(data: Data, key: str) -> np.ndarray:
    """Return the attribute ``key`` of a graph, or of a batch of graphs, with one row a node."""
    if not isinstance(data, Data):
        raise InputError(f"data must be a PyG Data or Batch, not {type(data).__name__}.")
    if key not in data:
        raise InputError(f"The graph has no attribute {key!r}; it has {sorted(data.keys())}.")
    values = data[key]
    # A Batch concatenates tensors, and keeps any other attribute as a list with one item a graph.
    if isinstance(data, Batch) and isinstance(values, list) and values and np.ndim(values[0]):
        arrays = [convert_to_array(part) for part in values]
        if len(arrays) == data.num_graphs and sum(map(len, arrays)) == data.num_nodes:
            if len({array.dtype.kind for array in arrays}) > 1:
                arrays = [array.astype(object) for array in arrays]
            return np.concatenate([array for array in arrays if len(array)] or arrays)
    array = convert_to_array(values)
    if not array.ndim:
        raise InputError(f"Node attribute {key!r} must have one value a node, not {values!r}.")
    return array


def convert_to_array(values: Any) -> np.ndarray:
    """Convert a tensor, series or list without rounding any value."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()
    if isinstance(values, np.ndarray):
        return values
    if hasattr(values, "to_list"):  # a series, whose array would round integers beside a null
        values = values.to_list()
    if isinstance(values, list | tuple):
        values = [value.tolist() if isinstance(value, Tensor) else value for value in values]
    return np.asarray(values, dtype=object)


def flatten_column(values: np.ndarray, key: str) -> np.ndarray:
    """Return ``[n]`` or ``[n, 1]`` values as ``[n]``."""
    if values.shape[1:] not in [(), (1,)]:
        raise InputError(f"Node attribute {key!r} must have shape (nodes,), not {values.shape}.")
    return values.ravel()


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value) or (isinstance(value, str) and not value)
    except TypeError:  # pandas.NA has no truth value
        return True


def find_missing(values: np.ndarray) -> np.ndarray:
    """Return a mask of ``None``, NaN, NaT, ``pandas.NA`` and the empty string."""
    if values.dtype.kind in "biufmM":
        return values != values
    return np.fromiter(map(_is_missing, values.flat), bool, values.size).reshape(values.shape)


def encode_groups(values: np.ndarray, key: str) -> np.ndarray:
    """Return one integer for each distinct value, and -1 for a missing one."""
    present = ~find_missing(values)
    codes = np.full(len(values), -1)
    if values.dtype != object:
        codes[present] = np.unique(values[present], return_inverse=True)[1]
        return codes
    indices: dict[Any, int] = {}
    try:
        codes[present] = [indices.setdefault(value, len(indices)) for value in values[present]]
    except TypeError as error:
        raise InputError(f"Node attribute {key!r} must hold hashable values: {error}.") from error
    return codes


def parse_times(values: np.ndarray, key: str) -> np.ndarray:
    """Return values, none of them missing, as 64-bit numbers, datetimes or durations."""
    if values.dtype.kind in "OUT":
        parsed = [_parse_time(value, key) for value in values.tolist()]
        kinds = sorted({kind for kind, _ in parsed})
        if len(kinds) > 1:
            raise InputError(f"Node attribute {key!r} mixes {' and '.join(kinds)}.")
        values = np.array([value for _, value in parsed])
    if values.dtype.kind in "mM" or values.dtype == np.uint64:
        return values
    if values.dtype.kind in "biu":
        return values.astype(np.int64)
    if values.dtype.kind != "f" or not np.isfinite(values).all():
        found = "an infinity" if values.dtype.kind == "f" else f"dtype {values.dtype}"
        raise InputError(f"Node attribute {key!r} must hold finite numbers or times, not {found}.")
    return values.astype(np.float64)


def _parse_time(value: Any, key: str) -> tuple[str, Any]:
    """Return the name of the kind of values that ``value`` is comparable to, and a scalar."""
    if isinstance(value, str):
        for parse in (int, float, datetime.fromisoformat):
            try:
                value = parse(value)
                break
            except ValueError:
                continue
    if isinstance(value, datetime) and value.utcoffset() is not None:
        naive = value.astimezone(UTC).replace(tzinfo=None)
        return "datetimes with a time zone", np.datetime64(naive)
    if isinstance(value, date | np.datetime64):
        return "datetimes without a time zone", np.datetime64(value)
    if isinstance(value, timedelta | np.timedelta64):
        return "durations", np.timedelta64(value)
    if isinstance(value, Real):
        return "numbers", value
    raise InputError(
        f"Node attribute {key!r} must hold numbers, datetimes or ISO 8601 strings, not {value!r}."
    )


def convert_to_unit_vectors(values: np.ndarray, key: str) -> np.ndarray:
    """Return ``[n, 3]`` points on the unit sphere, with NaN for a missing position."""
    if len(values) and values.shape[1:] != (2,):
        raise InputError(f"Node attribute {key!r} must have shape (nodes, 2), not {values.shape}.")
    try:
        degrees = np.where(find_missing(values), np.nan, values).astype(float).reshape(-1, 2)
    except (TypeError, ValueError) as error:
        raise InputError(f"Node attribute {key!r} must hold numbers: {error}.") from error
    invalid = np.flatnonzero((np.abs(degrees) > [90, 360]).any(axis=1))
    if len(invalid):
        raise InputError(
            f"Node attribute {key!r} must hold a latitude in [-90, 90] and then a longitude in "
            f"[-360, 360], but row {invalid[0]} is {degrees[invalid[0]].tolist()}."
        )
    latitude, longitude = np.radians(degrees).T
    cosine = np.cos(latitude)
    return np.column_stack(
        [cosine * np.cos(longitude), cosine * np.sin(longitude), np.sin(latitude)]
    )
