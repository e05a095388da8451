"""The default encoder of graphs, which needs no training."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from scipy import sparse
from sklearn.neighbors import KDTree
from sklearn.preprocessing import StandardScaler, normalize
from torch import Tensor
from torch_geometric.data import Data

from gda.data import Batch
from gda.data.graphs import Nodes
from gda.graph.structure import (
    average_neighbors,
    build_symmetric_adjacency,
    compute_node_statistics,
    diffuse_values,
)
from gda.nn.block_selection import select_blocks
from gda.nn.edge_trust import EdgeTrust
from gda.nn.node_encoder import NodeEncoder
from gda.nn.node_projection import NodeProjection, is_wide_and_sparse

DIFFUSION_STEPS = 10
MAX_SELECTION_ROWS = 4000
MIN_TARGET_TRUST = 0.5
DIFFUSION_BLOCK = 1  # after the neighbours' mean, and before the statistics


class StructureEncoder(NodeEncoder):
    """Encode the nodes of a graph without ``x`` by their degree, and by any better statistics.

    Attributes:
        columns: The selected columns of :func:`~gda.graph.structure.compute_node_statistics`.
        is_relative: Whether each graph's statistics are standardised. They are if that brings the
            target's nodes closer to the source's, as it does for graphs of different densities.
    """

    columns: Tensor
    is_relative: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(0, dtype=torch.long))
        self.register_buffer("is_relative", torch.tensor(True))

    def fit(self, domains: Batch) -> None:
        source, *target = _get_domains(domains)
        statistics = [self._compute_statistics(nodes) for nodes in (source, *target)]
        if target:
            relative = [StandardScaler().fit_transform(values) for values in statistics]
            self.is_relative.fill_(_measure_mismatch(*relative) < _measure_mismatch(*statistics))
        ids, labels = _sample_labeled_nodes(domains)
        degree, *others = np.hsplit(statistics[0][ids], statistics[0].shape[1])
        self.columns = torch.tensor([-1, *select_blocks(degree, others, labels)]) + 1

    def encode(self, nodes: Nodes, device: torch.device) -> Tensor:
        statistics = self._compute_statistics(nodes)[:, self.columns.tolist()]
        if self.is_relative:
            statistics = StandardScaler().fit_transform(statistics)
        return torch.from_numpy(statistics)[nodes.ids]

    def _compute_statistics(self, nodes: Nodes) -> np.ndarray:
        return compute_node_statistics(build_symmetric_adjacency(nodes.graph), triangles=True)


class DiffusionEncoder(NodeEncoder):
    """Append to a node's features those summaries of its neighbourhood that predict the labels.

    The candidate blocks are the neighbours' mean features, the features diffused over 10 hops, and
    each structural statistic. They are separate columns, so a classifier can give them any sign:
    homophily is not assumed. Cross-validation on the source selects among them.

    In a graph with the trust ``t``, the blocks are ``t · observed + (1 - t) · expected``, where the
    expectation is a regression on the node's own features. If the fitted target's trust is below
    0.5, no block is selected.

    A source without edges cannot select. Wide, sparse features are then replaced by their
    diffusion, if the target's features show homophily.

    Attributes:
        projection: Reduces the features to at most 64 columns.
        trust: Measures ``t``.
        blocks: The indices of the selected blocks.
        appends_projection: Whether the output has the projection of sparse features. It does
            unless the selected blocks make it redundant.
        regression: ``[rank + 1, columns]`` the weights and the intercept of the expectation.
    """

    blocks: Tensor
    appends_projection: Tensor
    regression: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.projection, self.trust = NodeProjection(), EdgeTrust()
        self.register_buffer("blocks", torch.zeros(0, dtype=torch.long))
        self.register_buffer("appends_projection", torch.tensor(False))
        self.register_buffer("regression", torch.zeros(0, 0))

    @property
    def accounts_for_edges(self) -> bool:
        """Whether a statistic is selected: the labels are then roles, which edges do not spread."""
        return bool((self.blocks > DIFFUSION_BLOCK).any())

    def fit(self, domains: Batch) -> None:
        graphs = [nodes.graph for nodes in _get_domains(domains)]
        adjacencies = [build_symmetric_adjacency(graph) for graph in graphs]
        self.projection.fit([graph.x for graph in graphs], adjacencies)
        self.blocks, adjacency = self.blocks[:0], adjacencies[0]
        self.appends_projection = self.projection.is_sparse.clone()
        ids, labels = _sample_labeled_nodes(domains)
        source, *target = (self.projection.project(graph.x) for graph in graphs)
        means = np.stack([source[ids[labels == label]].mean(axis=0) for label in np.unique(labels)])
        if not adjacency.nnz:
            if self.projection.is_sparse and adjacencies[-1].nnz:
                self._fit_to_target_edges(adjacencies[-1], target[0], means)
            return
        self.trust.fit(adjacency, source, means)
        if target and self.trust.measure_trust(adjacencies[1], *target) < MIN_TARGET_TRUST:
            return
        blocks = [block[ids] for block in self._compute_blocks(adjacency, source)]
        if selected := sorted(select_blocks(source[ids], blocks, labels)):
            inputs = np.pad(source[ids], [(0, 0), (0, 1)], constant_values=1)
            outputs = np.hstack([blocks[index] for index in selected])
            self.regression = torch.from_numpy(np.linalg.lstsq(inputs, outputs, rcond=1e-3)[0])
            self.blocks = torch.tensor(selected)
            self.appends_projection &= bool(select_blocks(outputs, [source[ids]], labels))

    def encode(self, nodes: Nodes, device: torch.device) -> Tensor:
        x = nodes.graph.x
        projected = self.projection.project(x)
        columns = [x.numpy()[:, self.projection.kept_columns.tolist()]]
        columns += [projected] if self.appends_projection else []
        if selected := self.blocks.tolist():
            adjacency = build_symmetric_adjacency(nodes.graph)
            blocks = self._compute_blocks(adjacency, projected)
            observed = np.hstack([blocks[index] for index in selected])
            if (trust := self.trust.measure_trust(adjacency, projected)) < 1:
                regression = self.regression.cpu().numpy()
                expected = projected @ regression[:-1] + regression[-1]
                observed = trust * observed + (1 - trust) * expected
            columns.append(observed)
        return torch.from_numpy(np.hstack(columns))[nodes.ids]

    def _fit_to_target_edges(
        self, adjacency: sparse.csr_array, target: np.ndarray, class_means: np.ndarray
    ) -> None:
        """Select the diffusion alone. Without edges, it is expected to equal the projection."""
        self.trust.fit(adjacency, target, class_means)
        if self.trust.reference.trace() > 0:
            self.blocks = torch.tensor([DIFFUSION_BLOCK])
            self.regression = torch.eye(target.shape[1] + 1, target.shape[1])
            self.appends_projection.fill_(False)

    def _compute_blocks(self, adjacency: sparse.csr_array, values: np.ndarray) -> list[np.ndarray]:
        # Dividing by the diffused weights gives a weighted mean, in which hubs count less.
        weights = (adjacency.sum(axis=1)[:, None] + 1) ** -0.5
        sums = diffuse_values(adjacency, np.hstack([weights * values, weights]), DIFFUSION_STEPS)
        means = [average_neighbors(adjacency, values), sums[:, :-1] / sums[:, -1:]]
        statistics = compute_node_statistics(adjacency, triangles=False)
        means = [normalize(mean) for mean in means] if self.projection.is_sparse else means
        return [*means, *np.hsplit(statistics, statistics.shape[1])]


NODE_ENCODERS = {"diffusion": DiffusionEncoder, "structure": StructureEncoder}


def select_node_encoder(source: object, target: object) -> str | None:
    """Select the default encoder for samples that are not images.

    Args:
        source: The source's ``Nodes``, or its rows.
        target: ``X_target`` as the user passed it.

    Returns:
        A key of ``NODE_ENCODERS``, or ``None`` if the features are used unchanged.
    """
    if not isinstance(source, Nodes):
        return "diffusion" if isinstance(target, Data) and is_wide_and_sparse(source) else None
    if not source.has_x:
        return "structure"
    is_useful = source.graph.edge_index.numel() or is_wide_and_sparse(source.graph.x)
    return "diffusion" if is_useful else None


def _get_domains(domains: Batch) -> Sequence[Nodes]:
    """Return the source, and the target if there is one."""
    return [cast(Nodes, nodes) for nodes in (domains.source, domains.target) if len(nodes)]


def _sample_labeled_nodes(domains: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Return the node indices and the labels of a random subset of the source."""
    rows = torch.randperm(len(domains.labels))[:MAX_SELECTION_ROWS]
    return cast(Nodes, domains.source).ids[rows].numpy(), domains.labels[rows].numpy()


def _measure_mismatch(source: np.ndarray, target: np.ndarray) -> float:
    """Sum both domains' mean distances to the other's nearest row, in standard deviations."""
    scaler = StandardScaler().fit(np.vstack([source, target]))
    source, target = (
        scaler.transform(rows[torch.randperm(len(rows))[:MAX_SELECTION_ROWS].numpy()])
        for rows in (source, target)
    )
    return float(KDTree(source).query(target)[0].mean() + KDTree(target).query(source)[0].mean())
