"""Graph Laplacians, their spectra and the spectral distance."""

from functools import partial
from itertools import product
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from gda.errors import InputError
from gda.graph.adjacency import MIN_WEIGHT, get_weighted_edges, scatter_to_matrix
from gda.graph.batches import is_batch, split_batch
from gda.graph.numerics import require_dense_size, require_finite, use_full_precision

Normalization = Literal["sym", "rw", "transition"] | None


def laplacian(graph: Data, normalization: Normalization = "sym") -> Tensor:
    """Build the dense Laplacian of a graph, symmetrized and without self-loops.

    Args:
        graph: A graph with ``n <= 10,000`` nodes.
        normalization: ``"sym"`` for ``I - D^-½ A D^-½``, ``"rw"`` for ``I - D⁻¹A``, ``None`` for
            ``D - A``, or ``"transition"`` for ``D⁻¹A``, which SPA calls the random-walk Laplacian.
            As in PyG, an isolated node has 1 on the diagonal of ``"sym"`` and ``"rw"``.

    Returns:
        An ``[n, n]`` matrix, differentiable in the edge weights.
    """
    return _build_laplacians([graph], normalization)[0]


def spectrum(
    graph: Data, normalization: Normalization = "sym", *, singular: bool = False
) -> Tensor:
    """Compute the eigenvalues of a graph's Laplacian.

    Args:
        graph: A graph with ``n <= 10,000`` nodes.
        normalization: See :func:`laplacian`. ``"sym"`` and ``"rw"`` give similar matrices, which
            have the same eigenvalues.
        singular: Return singular values. They equal the eigenvalues for ``"sym"`` and ``None``.

    Returns:
        ``[n]`` values in ascending order, differentiable in the edge weights. For a ``Batch``,
        ``[graphs, n]``, or a nested tensor if the sizes differ, with one row for each graph.

    Example:
        >>> path = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=3)
        >>> spectrum(path, None).round().abs().tolist()
        [0.0, 1.0, 3.0]
    """
    if not is_batch(graph):
        return _compute_spectra([graph], normalization, singular)[0]
    spectra = _compute_spectra(split_batch(graph), normalization, singular)
    if len(set(map(len, spectra))) == 1:
        return torch.stack(spectra)
    return torch.nested.as_nested_tensor(spectra, layout=torch.jagged)


def spectral_distance(
    source: Data,
    target: Data,
    normalization: Normalization = "sym",
    *,
    p: float = 2,
    singular: bool = False,
) -> Tensor:
    """Compute the distance ``‖Λs - Λt‖_p`` between the Laplacian spectra of two graphs.

    See Eq. 2 of `SPA <https://arxiv.org/abs/2310.17594>`_. If the graphs differ in size, the
    longer spectrum is interpolated linearly at the quantiles of the shorter one.

    Args:
        source: The first graph.
        target: The second graph.
        normalization: See :func:`laplacian`.
        p: The order of the norm, at least 1.
        singular: See :func:`spectrum`.

    Returns:
        A scalar, differentiable in the edge weights of both graphs. If either is a ``Batch``,
        ``[graphs]`` distances, to the corresponding graph of the other or to its only one.
    """
    if p < 1:
        raise InputError(f"The spectral distance needs p >= 1, not {p}.")
    if is_batch(source) or is_batch(target):
        sources, targets = (split_batch(x) if is_batch(x) else [x] for x in (source, target))
        if len({len(sources), len(targets)} - {1}) > 1:
            raise InputError(f"source has {len(sources)} graphs, but target has {len(targets)}.")
        distance = partial(spectral_distance, normalization=normalization, p=p, singular=singular)
        pairs = (
            zip(sources, targets, strict=True)
            if len(sources) == len(targets)
            else product(sources, targets)
        )
        return torch.stack([distance(*pair) for pair in pairs])
    short, long = sorted(_compute_spectra([source, target], normalization, singular), key=len)
    if len(short) < len(long):
        long = _resample_linear(long, len(short))
    return torch.linalg.vector_norm(short - long, ord=p)


def _resample_linear(values: Tensor, size: int) -> Tensor:
    # The backward pass of F.interpolate has no deterministic CUDA kernel.
    positions = torch.linspace(0, len(values) - 1, size, dtype=values.dtype, device=values.device)
    return values[positions.long()].lerp(values[positions.ceil().long()], positions.frac())


def _compute_spectra(
    graphs: list[Data], normalization: Normalization, singular: bool
) -> list[Tensor]:
    # eigvalsh reads one triangle, so it is incorrect for the asymmetric matrices.
    if normalization == "transition" and not singular:
        return [1 - values.flip(0) for values in _compute_spectra(graphs, "sym", False)]
    if normalization == "rw" and not singular:
        normalization = "sym"
    if len({getattr(graph, "num_nodes", None) for graph in graphs}) > 1:
        return [spectrum(graph, normalization, singular=singular) for graph in graphs]
    matrices = _build_laplacians(graphs, normalization)

    def solve(batch: Tensor) -> Tensor:
        return torch.linalg.svdvals(batch).flip(-1) if singular else torch.linalg.eigvalsh(batch)

    # One batched call synchronizes a GPU once. But MKL's rounding depends on the address, so equal
    # graphs have bitwise equal spectra only if each matrix is aligned to 64 bytes.
    is_misaligned = matrices.is_cpu and matrices.size(-1) % 4
    with use_full_precision(matrices):
        return list(map(solve, matrices) if is_misaligned else solve(matrices))


def _build_laplacians(graphs: list[Data], normalization: Normalization) -> Tensor:
    """Build the ``[len(graphs), n, n]`` Laplacians of equally sized graphs.

    They equal PyG's ``get_laplacian``, whose removal of self-loops synchronizes with a GPU.
    """
    if normalization not in ("sym", "rw", "transition", None):
        raise InputError(
            f"normalization must be 'sym', 'rw', 'transition' or None, not {normalization!r}."
        )
    upper = torch.stack([_build_upper_triangle(graph) for graph in graphs]).triu(1)
    adjacency = upper + upper.mT
    degree = adjacency.sum(dim=-1, keepdim=True)
    if normalization is None:
        return degree.squeeze(-1).diag_embed() - adjacency
    degree = degree.clamp_min(MIN_WEIGHT)
    if normalization == "transition":
        return adjacency / degree
    identity = torch.eye(upper.size(-1), dtype=upper.dtype, device=upper.device)
    if normalization == "rw":
        return identity - adjacency / degree
    scale = degree.rsqrt()
    return identity - scale * adjacency * scale.mT


def _build_upper_triangle(graph: Data) -> Tensor:
    """Build the upper triangle of ``max(A, Aᵀ)``, without the edges of zero weight."""
    edge_index, weight = get_weighted_edges(graph)
    require_dense_size(size := graph.num_nodes, "dense spectrum")
    if graph.x is not None:
        require_finite(graph.x, "features")
    low, high = edge_index.aminmax(dim=0)
    return scatter_to_matrix(low, high, F.threshold(weight, MIN_WEIGHT, 0), size, "amax")
