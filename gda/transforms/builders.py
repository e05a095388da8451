"""The transforms. Each adds at most ``k`` pairs for each node, so memory is linear in the nodes."""

import math
from abc import abstractmethod
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from gda.errors import InputError
from gda.graph import Weight, knn_graph
from gda.transforms.attributes import (
    convert_to_unit_vectors,
    encode_groups,
    find_missing,
    flatten_column,
    parse_times,
    read_attribute,
)
from gda.transforms.edges import add_edges
from gda.transforms.pairs import compute_median_gap, link_positions, link_successors, shuffle_rows

EARTH_RADIUS = 6_371_008.8
"""Mean radius in metres. The sphere's distances are within 0.6% of the ellipsoid's."""
DEFAULT_K = 16
DEFAULT_WINDOW_GAPS = 5


class _EdgeTransform(BaseTransform):
    """Base of the transforms that add edges."""

    def __init__(self, k: int, edge_type: int) -> None:
        for name, value, minimum in [("k", k, 1), ("edge_type", edge_type, 0)]:
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
                raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
        self.k = int(k)
        self.edge_type = int(edge_type)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"


class NeighborGraph(_EdgeTransform):
    """Add the weighted edges of :func:`~gda.graph.knn_graph` to those that the graph has.

    An edge that the graph already has keeps the larger weight.

    Args:
        k: The number of nearest neighbours in ``x``.
        weight: See :func:`~gda.graph.edge_weights`.
        edge_type: See :class:`GroupGraph`.

    Example:
        >>> graph = Data(x=torch.tensor([[0.0], [1.0], [8.0], [9.0]]), track=[0, 1, 1, 2])
        >>> NeighborGraph(k=1)(GroupGraph("track")(graph)).edge_index.tolist()
        [[1, 2, 0, 1, 2, 3], [2, 1, 1, 0, 3, 2]]
    """

    def __init__(self, k: int = 5, *, weight: Weight = "gaussian", edge_type: int = 0) -> None:
        super().__init__(k, edge_type)
        self.weight = weight

    def forward(self, data: Data) -> Data:
        """Return ``data`` with the new edges. Calling the transform leaves its input unchanged."""
        if getattr(data, "x", None) is None:
            raise InputError("NeighborGraph requires a PyG Data with node features as x.")
        graph = knn_graph(data, self.k, weight=self.weight)
        return add_edges(data, graph.edge_index, self.edge_type, graph.edge_weight)


class _AttributeGraph(_EdgeTransform):
    """Base of the transforms that derive edges of weight 1 from one node attribute."""

    def __init__(self, key: str, k: int, edge_type: int) -> None:
        if not isinstance(key, str):
            raise InputError(f"key must be the name of a node attribute, not {key!r}.")
        self.key = key
        super().__init__(k, edge_type)

    def forward(self, data: Data) -> Data:
        """Return ``data`` with the new edges. Calling the transform leaves its input unchanged."""
        values = read_attribute(data, self.key)
        if not any(name in data for name in ("x", "pos", "num_nodes")):
            data.num_nodes = len(values)
        if len(values) != data.num_nodes:
            raise InputError(
                f"Node attribute {self.key!r} has {len(values)} rows for {data.num_nodes} nodes."
            )
        graph_ids = np.zeros(len(values), int) if data.batch is None else data.batch.cpu().numpy()
        pairs = self._find_pairs(values, graph_ids, shuffle_rows(data.x, graph_ids))
        return add_edges(data, torch.from_numpy(pairs), self.edge_type)

    @abstractmethod
    def _find_pairs(
        self, values: np.ndarray, graph_ids: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Return ``[2, pairs]`` node indices. ``rows`` is the order in which to break ties."""


class GroupGraph(_AttributeGraph):
    """Connect nodes that have the same value, such as a track, a patient or a session.

    A group of up to ``k + 1`` nodes becomes a clique. A larger one is put in a pseudo-random order
    in which each node is connected to the next ``k``, so the group stays connected.

    Args:
        key: Name of the node attribute: ``[n]`` numbers, strings or datetimes in a tensor, array,
            list or series. ``None``, NaN, NaT and ``""`` are missing values, which get no edges.
        k: The largest number of pairs that each node adds.
        edge_type: The new edges' ``edge_type``. The attribute is created only if this is not 0,
            and the graph's existing edges then have type 0.

    Example:
        >>> GroupGraph("track")(Data(track=["a", "b", "a", None])).edge_index.tolist()
        [[0, 2], [2, 0]]
    """

    def __init__(self, key: str, *, k: int = DEFAULT_K, edge_type: int = 0) -> None:
        super().__init__(key, k, edge_type)

    def _find_pairs(
        self, values: np.ndarray, graph_ids: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        codes = encode_groups(flatten_column(values, self.key), self.key)
        return link_successors(codes, graph_ids, rows[codes[rows] >= 0], 0, self.k)


class WindowGraph(_AttributeGraph):
    """Connect nodes whose values differ by at most ``window``, such as frames close in time.

    With the nodes sorted by value, each is connected to those of the next ``k`` that are within
    the window. That is every such pair unless one window holds more than ``k + 1`` nodes.

    Args:
        key: Name of the node attribute: ``[n]`` numbers, datetimes, durations or ISO 8601 strings.
            ``None``, NaN, NaT and ``""`` are missing values, which get no edges.
        window: The largest difference, inclusive. A number is in the attribute's unit, or in
            seconds for datetimes and durations. A ``timedelta`` is converted to seconds.
            ``None`` selects 5 times the median difference between consecutive values.
        k: The largest number of pairs that each node adds.
        edge_type: See :class:`GroupGraph`.

    Example:
        >>> WindowGraph("time", window=5.0)(Data(time=[0, 20, 5])).edge_index.tolist()
        [[0, 2], [2, 0]]
    """

    def __init__(
        self,
        key: str,
        window: float | timedelta | np.timedelta64 | None = None,
        *,
        k: int = DEFAULT_K,
        edge_type: int = 0,
    ) -> None:
        super().__init__(key, k, edge_type)
        if isinstance(window, timedelta):
            window = window.total_seconds()
        elif isinstance(window, np.timedelta64):
            window = float(window / np.timedelta64(1, "s"))
        self.window = None if window is None else _validate_distance("window", window)

    def _find_pairs(
        self, values: np.ndarray, graph_ids: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        values = flatten_column(values, self.key)
        present = ~find_missing(values)
        times = parse_times(values[present], self.key)
        window = self.window
        if times.dtype.kind in "mM":
            # Nanoseconds cover only the years 1678 to 2262, so coarser units become microseconds.
            unit = "us" if np.can_cast(times.dtype, f"{times.dtype.kind}8[us]") else "ns"
            times = times.astype(f"{times.dtype.kind}8[{unit}]").view(np.int64)
            window = window and round(window * (1e6 if unit == "us" else 1e9), 3)
        values = np.zeros(len(values), times.dtype)
        values[present] = times
        rows = rows[present[rows]]
        if window is None:
            window = DEFAULT_WINDOW_GAPS * compute_median_gap(values[rows], graph_ids[rows])
        return link_successors(values, graph_ids, rows, window, self.k)


class GeoGraph(_AttributeGraph):
    """Connect nodes whose great-circle distance is at most ``radius``.

    Each node is connected to its ``k`` nearest nodes within the radius. Nodes at one position are
    connected as in :class:`GroupGraph`.

    Args:
        key: Name of the node attribute: ``[n, 2]`` latitudes and longitudes in degrees. A row with
            ``None`` or NaN gets no edges. float32 resolves about 2 m, so prefer float64.
        radius: The largest distance in metres, inclusive.
        k: The largest number of pairs that each node adds.
        edge_type: See :class:`GroupGraph`.

    Example:
        >>> pos = torch.tensor([[0.0, 179.9995], [0.0, -179.9995], [0.0, 0.0]])
        >>> GeoGraph("pos", radius=200.0)(Data(pos=pos)).edge_index.tolist()
        [[0, 1], [1, 0]]
    """

    def __init__(self, key: str, radius: float, *, k: int = DEFAULT_K, edge_type: int = 0) -> None:
        super().__init__(key, k, edge_type)
        self.radius = _validate_distance("radius", radius)

    def _find_pairs(
        self, values: np.ndarray, graph_ids: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        points = convert_to_unit_vectors(values, self.key)
        rows = rows[~np.isnan(points[rows]).any(axis=1)]
        if not len(rows):
            return np.empty((2, 0), np.int64)
        # No chord exceeds 2, so a fourth coordinate puts other graphs outside every radius.
        points = np.column_stack([points, 4 * graph_ids])
        # A tree of duplicates would take quadratic time and give each of them the same neighbours.
        positions, inverse = np.unique(points[rows], axis=0, return_inverse=True)
        codes = np.zeros(len(points), np.int64)
        codes[rows] = inverse.ravel()
        chord = 2 * math.sin(min(self.radius / EARTH_RADIUS, math.pi) / 2)
        chord += 8 * np.finfo(float).eps.item()  # the unit vectors' rounding error
        shared = link_successors(codes, graph_ids, rows, 0, self.k)
        return np.hstack([shared, link_positions(positions, codes, rows, chord, self.k)])


def _validate_distance(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a non-negative number, not {value!r}.")
    return float(value)
