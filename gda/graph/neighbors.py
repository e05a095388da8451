"""Nearest-neighbour search with torch-cluster, blocked matrix products or FAISS."""

import math
from importlib.util import find_spec
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from gda.errors import InputError
from gda.graph.numerics import (
    are_host_reads_allowed,
    concatenate_blocks,
    convert_to_matrix,
    use_full_precision,
)

COMPILED = find_spec("torch_cluster") is not None
"""Whether torch-cluster is installed, in which case it searches mini-batches."""
HAS_FAISS = find_spec("faiss") is not None

# Beyond a mini-batch a matrix product is faster, and the CUDA kernel supports only k <= 100.
MAX_CLUSTER_NODES, MAX_CLUSTER_K = 128, 100
MAX_EXACT_NODES = {"cpu": 50_000, "cuda": 500_000}
BLOCK_SCORES = 2**22
INDEX_PROBES = 48


@torch.no_grad()
def nearest(
    x: Tensor,
    k: int,
    *,
    among: Tensor | None = None,
    metric: Literal["euclidean", "cosine", "dot"] = "euclidean",
    allowed: Tensor | None = None,
    exact: bool = False,
) -> Tensor:
    """Find the ``k`` nearest candidates of each query.

    The search is exact, in quadratic time and linear memory. With the ``ann`` extra (FAISS), it is
    approximate once both queries and candidates exceed 50,000 rows, or 500,000 on a GPU.

    Args:
        x: ``[n, d]`` queries.
        k: The number of neighbours; reduced to the number of candidates if that is smaller.
        among: ``[m, d]`` candidates. Defaults to the rows of ``x``, excluding the query itself.
        metric: ``"euclidean"``, ``"cosine"`` or ``"dot"``, the inner product.
        allowed: ``[m]`` boolean mask. Candidates that are ``False`` rank after all others.
        exact: Never use the approximate search.

    Returns:
        ``[n, k]`` candidate indices, nearest first.
    """
    if k < 1:
        raise InputError(f"k must be at least 1, not {k}.")
    queries = convert_to_matrix(x)
    candidates = queries if among is None else convert_to_matrix(among).to(queries.dtype)
    count = min(k + (among is None), len(candidates))
    if not count or not len(queries):
        return torch.empty(len(queries), count, dtype=torch.long, device=queries.device)

    with use_full_precision(queries):
        if metric != "dot":
            queries, candidates = _convert_to_euclidean(queries, candidates, metric)
        is_euclidean = metric != "dot" and allowed is None
        smaller, larger = sorted([len(queries), len(candidates)])
        is_small = larger <= MAX_CLUSTER_NODES and count <= MAX_CLUSTER_K
        is_large = smaller > MAX_EXACT_NODES["cuda" if queries.is_cuda else "cpu"]
        # torch-cluster's CUDA kernel reads the number of results.
        can_use_cluster = COMPILED and (queries.is_cpu or are_host_reads_allowed())
        if is_euclidean and is_small and can_use_cluster:
            indices = _search_torch_cluster(queries, candidates, count)
        elif is_euclidean and is_large and HAS_FAISS and not exact:
            indices = _search_faiss(queries, candidates, count)
        else:
            indices = _search_blocks(queries, candidates, count, metric == "dot", allowed)
    return indices if among is not None else _remove_self(indices)


def _convert_to_euclidean(
    queries: Tensor, candidates: Tensor, metric: str
) -> tuple[Tensor, Tensor]:
    """Transform the points so that float32 Euclidean distances rank them by ``metric``."""
    is_self_search = queries is candidates
    if metric == "cosine":
        candidates = _project_to_sphere(candidates)
        queries = candidates if is_self_search else _project_to_sphere(queries)
    elif metric != "euclidean":
        raise InputError(f"metric must be 'euclidean', 'cosine' or 'dot', not {metric!r}.")
    # Centring avoids cancellation in the products, and a median is robust to outliers. It is taken
    # by sorting, because median(dim=...) has no deterministic CUDA kernel.
    sample = candidates[:: math.ceil(len(candidates) / 15)]
    center = sample.sort(dim=0).values[(len(sample) - 1) // 2]
    candidates = candidates - center
    return candidates if is_self_search else queries - center, candidates


def _project_to_sphere(x: Tensor) -> Tensor:
    # A zero row gets a separate axis, so that its cosine with every non-zero row is 0.
    return torch.cat([F.normalize(x), ~x.any(dim=1, keepdim=True)], dim=1)


def _remove_self(indices: Tensor) -> Tensor:
    # Among duplicates a query can rank anywhere, or be absent; then the last column is dropped.
    is_self = indices == torch.arange(len(indices), device=indices.device)[:, None]
    return torch.where(is_self.cumsum(dim=1)[:, :-1] > 0, indices[:, 1:], indices[:, :-1])


def _search_torch_cluster(queries: Tensor, candidates: Tensor, k: int) -> Tensor:
    from torch_cluster import knn

    # The CUDA kernel ignores squared distances above 1e10.
    scale = torch.maximum(queries.abs().max(), candidates.abs().max()).clamp_min(1e-30)
    # It returns fewer results for a NaN, which reaches it when training diverges.
    candidates, queries = (candidates / scale).nan_to_num(), (queries / scale).nan_to_num()
    return knn(candidates, queries, k)[1].view(len(queries), k)


def _search_blocks(
    queries: Tensor, candidates: Tensor, k: int, dot: bool = False, allowed: Tensor | None = None
) -> Tensor:
    # q·c - ‖c‖²/2 ranks the candidates as -‖q - c‖² does.
    offset = queries.new_zeros(len(candidates)) if dot else -0.5 * candidates.square().sum(dim=1)
    if allowed is not None:
        offset = offset.masked_fill(~allowed, -math.inf)
    blocks = queries.split(max(64, BLOCK_SCORES // len(candidates)))
    indices = (F.linear(block, candidates, offset).topk(k).indices for block in blocks)
    return concatenate_blocks(indices, len(queries))


def _search_faiss(queries: Tensor, candidates: Tensor, k: int) -> Tensor:
    import faiss

    cell_count = int(4 * math.sqrt(len(candidates)))
    index: Any = faiss.index_factory(candidates.size(1), f"IVF{cell_count},Flat")
    index.cp.niter, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 5, 1, 20
    index.nprobe = INDEX_PROBES
    points = candidates.float().cpu().numpy()
    index.train(points)
    index.add(points)
    indices = torch.from_numpy(index.search(queries.float().cpu().numpy(), k)[1]).to(queries.device)
    incomplete = indices[:, -1] < 0  # the probed cells contain fewer than k points
    if incomplete.any():
        indices[incomplete] = _search_blocks(queries[incomplete], candidates, k)
    return indices
