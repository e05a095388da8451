"""Selecting at most ``k`` pairs for each node, among nodes with equal or close values.

Where ``k`` forces a choice among nodes with equal values, a hash of their rows of ``x`` decides, so
reordering the nodes reorders the graph and changes nothing else. Without a dense ``x``, or among
equal rows, a hash of the index decides.
"""

from typing import Any

import numpy as np
import torch
from sklearn.neighbors import KDTree
from torch import Tensor

from gda.data.graphs import hash_rows, mix_bits


def shuffle_rows(x: Any, graph_ids: np.ndarray) -> np.ndarray:
    """Return the node indices in an order that depends on ``x`` first and on the index second.

    The input order would leak: in a file sorted by class, consecutive rows share a class.
    """
    by_graph = np.argsort(graph_ids, kind="stable")
    indices = np.empty(len(graph_ids), np.int64)
    indices[by_graph] = np.arange(len(indices)) - graph_ids[by_graph].searchsorted(
        graph_ids[by_graph]
    )
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        x = torch.tensor(np.ascontiguousarray(x))
    is_dense = isinstance(x, Tensor) and x.layout == torch.strided
    hashes = hash_rows(x) if is_dense else np.zeros(len(indices))
    return np.lexsort((mix_bits(indices.astype(np.uint64) + np.uint64(1)), hashes))


def link_successors(
    values: np.ndarray, graph_ids: np.ndarray, rows: np.ndarray, window: float, k: int
) -> np.ndarray:
    """Sort ``rows`` by graph and value, and pair each with the next ``k`` within ``window``."""
    rows = rows[np.lexsort((values[rows], graph_ids[rows]))]
    values, graph_ids = values[rows], graph_ids[rows]
    if values.dtype.kind in "iu":
        # Unsigned differences of sorted integers are exact, even where signed ones overflow.
        values, window = values.view(np.uint64), int(min(window, 2**64 - 1))
    pairs = [np.empty((2, 0), np.int64)]
    for step in range(1, min(k + 1, len(rows))):
        mask = values[step:] - values[:-step] <= window
        mask &= graph_ids[step:] == graph_ids[:-step]
        if not mask.any():
            break
        pairs.append(np.stack([rows[:-step][mask], rows[step:][mask]]))
    return np.hstack(pairs)


def compute_median_gap(values: np.ndarray, graph_ids: np.ndarray) -> float:
    """Return the median difference between consecutive values of one graph, or 0 without any."""
    order = np.lexsort((values, graph_ids))
    gaps = np.diff(values[order])[np.diff(graph_ids[order]) == 0]
    gaps = gaps.view(np.uint64) if gaps.dtype.kind == "i" else gaps  # undoes any overflow
    return float(np.median(gaps)) if len(gaps) else 0.0


def link_positions(
    positions: np.ndarray, codes: np.ndarray, rows: np.ndarray, chord: float, k: int
) -> np.ndarray:
    """Pair each row with rows at the nearest other positions, until it has ``k`` neighbours.

    Args:
        positions: ``[m, d]`` distinct points.
        codes: ``[n]`` index of each node's position.
        rows: The nodes that have a position, in the order that breaks ties.
        chord: The largest Euclidean distance.
        k: Neighbours for each row, including those at its own position.
    """
    rows = rows[np.argsort(codes[rows], kind="stable")]
    codes = codes[rows]
    counts = np.bincount(codes)
    starts = counts.cumsum() - counts
    distances, neighbors = KDTree(positions).query(positions, k=min(k + 1, len(positions)))
    available = counts[neighbors] * (distances <= chord)
    available[neighbors == np.arange(len(positions))[:, None]] = 0
    remaining = k - (counts[:, None] - 1) - (available.cumsum(axis=1) - available)
    pairs = []
    for neighbor, taken in zip(neighbors.T, remaining.clip(0, available).T, strict=True):
        taken = taken[codes]
        first = np.repeat(np.arange(len(rows)), taken)
        offset = np.arange(len(first)) - (taken.cumsum() - taken)[first]
        # Rows of one position start at different rows of the other, which spreads the degree.
        offset += first - starts[codes[first]]
        other = neighbor[codes[first]]
        pairs.append(np.stack([rows[first], rows[starts[other] + offset % counts[other]]]))
    return np.hstack(pairs)
