"""A plain PyG loop of the shape of `A2GNN <https://arxiv.org/abs/2402.05660>`_, and gda's default.

The settings are those of PyGDA's citation benchmark. Unlike PyGDA, the loop encodes each graph
once in an epoch, and computes distances with a matrix product.
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import APPNP, GCNConv

from bench.measurement import Measurement, get_time
from gda.estimator import DomainAdapter

EPOCH_COUNT, CHANNELS, TARGET_HOP_COUNT = 200, 128, 10
MMD_WEIGHT, MMD_DRAW_COUNT, MMD_SAMPLE_COUNT = 10, 5, 1000


class AsymmetricGNN(nn.Module):
    """Two linear layers, each followed by a given number of propagation steps, and a GCN head."""

    def __init__(self, in_channels: int, class_count: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(in_channels, CHANNELS), nn.Linear(CHANNELS, CHANNELS)
        self.head = GCNConv(CHANNELS, class_count)

    def forward(self, graph: Data, hop_count: int) -> Tensor:
        x, propagate = graph.x, APPNP(hop_count, alpha=0)
        for layer in (self.first, self.second):
            x = propagate(F.linear(x, layer.weight), graph.edge_index) + layer.bias
            x = F.dropout(x.relu(), 0.5, self.training)
        return x


def compute_mmd(source: Tensor, target: Tensor) -> Tensor:
    """Estimate the squared maximum mean discrepancy under five Gaussian kernels, on a sample."""
    count = min(MMD_SAMPLE_COUNT, len(source), len(target))
    x = torch.cat([rows[torch.randint(len(rows), (count,))] for rows in (source, target)])
    norms = x.square().sum(dim=1)
    squares = torch.addmm(norms[:, None] + norms, x, x.T, alpha=-2)
    bandwidth = squares.detach().mean() + 1e-12
    kernels = [torch.exp(squares / (-bandwidth * 2**power)) for power in range(-2, 3)]
    signs = torch.tensor([1.0, -1.0]).repeat_interleave(count) / count
    return signs @ sum(kernels[1:], kernels[0]) @ signs


def load_graph(file: Path, domain: str) -> Data:
    """Load ``X_<domain>``, ``y_<domain>`` and any ``edge_index_<domain>`` from an archive."""
    with np.load(file) as arrays:
        x, y = (torch.from_numpy(arrays[f"{key}_{domain}"]) for key in "Xy")
        edges = torch.from_numpy(arrays.get(f"edge_index_{domain}", np.empty((2, 0))))
    return Data(x=x.float(), y=y.long(), edge_index=edges.long())


def measure_peer(file: Path, domains: tuple[str, str], epoch_count: int) -> Measurement:
    """Load the source and the target, train on the whole graphs, and label the target."""
    start_time = get_time()
    source, target = (load_graph(file, domain) for domain in domains)
    model = AsymmetricGNN(source.num_features, int(source.y.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=0.005)
    for _ in range(epoch_count):
        features = model(source, 0), model(target, TARGET_HOP_COUNT)
        mmd = sum(compute_mmd(*features) for _ in range(MMD_DRAW_COUNT)) / MMD_DRAW_COUNT
        loss = F.cross_entropy(model.head(features[0], source.edge_index), source.y)
        optimizer.zero_grad()
        (loss + MMD_WEIGHT * mmd).backward()
        optimizer.step()
    with torch.no_grad():
        logits = model.head(model.eval()(target, TARGET_HOP_COUNT), target.edge_index)
    return _score(start_time, logits.argmax(dim=1).numpy(), target)


def measure_default(file: Path, domains: tuple[str, str]) -> Measurement:
    """Load the source and the target, and fit ``DomainAdapter()``."""
    start_time = get_time()
    source, target = (load_graph(file, domain) for domain in domains)
    model = DomainAdapter(device="cpu").fit(source, X_target=target)
    return _score(start_time, model.transduction_, target)


def _score(start_time: float, predicted: np.ndarray, target: Data) -> Measurement:
    return Measurement(get_time() - start_time, 100 * float(np.mean(predicted == target.y.numpy())))
