"""The evidence of edges for class probabilities."""

import pytest
import torch
from torch_geometric.data import Data

from gda.graph.posteriors import apply_edge_evidence, estimate_homophily
from gda.graph.structure import build_symmetric_adjacency

LABELS = torch.arange(3000) % 3


def sample_task(homophily):
    """Return edges that keep the class with probability ``homophily``, and exact posteriors."""
    torch.manual_seed(0)
    senders, receivers = torch.arange(2997).repeat(3), torch.randint(2997, (3 * 2997,))
    is_kept = torch.rand(len(senders)) < homophily
    receivers += is_kept * (LABELS[senders] - LABELS[receivers])
    graph = Data(edge_index=torch.stack([senders, receivers]), num_nodes=3000)
    probabilities = (torch.eye(3)[LABELS] + torch.randn(3000, 3)).softmax(dim=1)
    return build_symmetric_adjacency(graph), probabilities


def compute_accuracy(probabilities):
    return float((probabilities.argmax(dim=1) == LABELS).float().mean())


@pytest.mark.parametrize("homophily", [0, 0.5, 1])
def test_estimate_recovers_the_generating_homophily(homophily):
    assert estimate_homophily(*sample_task(homophily)) == pytest.approx(homophily, abs=0.12)


@pytest.mark.parametrize(("homophily", "min_gain"), [(0, -0.01), (0.5, 0.1), (1, 0.33)])
def test_gain_follows_the_homophily(homophily, min_gain):
    adjacency, probabilities = sample_task(homophily)
    posteriors = apply_edge_evidence(adjacency, probabilities)
    assert compute_accuracy(posteriors) > compute_accuracy(probabilities) + min_gain
    torch.testing.assert_close(posteriors[-3:], probabilities[-3:])  # isolated nodes


def test_zero_probabilities_stay_zero():
    adjacency, one_hot = sample_task(1)[0], torch.eye(4)[LABELS]
    assert apply_edge_evidence(adjacency, one_hot).equal(one_hot)
