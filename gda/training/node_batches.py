"""Training batches of nodes, each with the neighbourhood that a GNN reads."""

from collections.abc import Iterator

import torch
import xxhash
from torch import Tensor

from gda.data import Batch
from gda.data.graphs import Nodes
from gda.graph.sampling import sample_neighborhood
from gda.nn.gnn_encoder import WHOLE_GRAPH, GNNEncoder, add_default_features
from gda.training.batches import BatchLoader, prefetch

MAX_SPARSE_DENSITY = 0.05


class NodeBatchLoader(BatchLoader):
    """A loader whose samples are ``Nodes`` in sampled subgraphs. The graphs stay on the CPU.

    Args:
        encoder: The GNN that receives the batches.
        domains: The nodes of each domain, in graphs whose edges are sorted by destination.
        size: The number of seed nodes from each domain.
        seed: The seed of the node order, which also determines the sampled neighbours.
        device: The device of the labels.
        with_target: If ``False``, batches contain no unlabelled target nodes.
    """

    def __init__(
        self,
        encoder: GNNEncoder,
        domains: Batch,
        size: int,
        seed: int,
        device: torch.device,
        with_target: bool = True,
    ) -> None:
        super().__init__(domains, size, seed, device, with_target)
        self.hop_count = int(encoder.hop_count)
        samples: list[object] = [domains.source, domains.target, domains.shots]
        self.prepared = {x: add_default_features(x) for x in samples if isinstance(x, Nodes)}
        matrices = [nodes.graph.x for nodes in self.prepared.values()]
        # With bag-of-words features, the first layer's dense product would dominate a step.
        if encoder.accepts_sparse and all(map(_is_mostly_zero, matrices)):
            for key, nodes in self.prepared.items():
                self.prepared[key] = nodes.replace_features(nodes.graph.x.to_sparse())

    def iterate_steps(self, steps: range) -> Iterator[Batch]:
        return (prefetch if self.device.type == "cuda" else map)(self.__getitem__, steps)

    def _select_rows(self, samples: Tensor, ids: Tensor) -> Tensor:
        if not isinstance(samples, Nodes):
            return super()._select_rows(samples, ids)
        nodes = self.prepared[samples][ids]
        if self.hop_count == WHOLE_GRAPH and len(ids):
            return nodes
        generator = torch.Generator().manual_seed(xxhash.xxh3_64_intdigest(ids.numpy().tobytes()))
        return sample_neighborhood(nodes, max(self.hop_count, 0), generator)


def _is_mostly_zero(x: Tensor) -> bool:
    return x.dim() == 2 and bool(x.count_nonzero() <= MAX_SPARSE_DENSITY * x.numel())
