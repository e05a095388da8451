import torch

from gda.estimator.selection import select_samples

# Clusters 0 and 1 are uncertain, cluster 2 is not, and 3 is one very uncertain outlier.
CLUSTERS = torch.tensor([0] * 20 + [1] * 20 + [2] * 20 + [3])
NOISE = torch.randn(61, 4, generator=torch.Generator().manual_seed(0))
CONFIDENCES = torch.tensor([0.6, 0.65, 0.99, 0.5])[CLUSTERS]
NO_ROWS = torch.zeros(61, dtype=torch.bool)


def select_clusters(count, rejected=NO_ROWS, answered=NO_ROWS):
    embeddings = torch.eye(4)[CLUSTERS] + 0.01 * NOISE
    probabilities = torch.stack([CONFIDENCES, 1 - CONFIDENCES], dim=1)
    return CLUSTERS[select_samples(embeddings, probabilities, rejected, answered, count)].tolist()


def test_selection_prefers_distinct_uncertain_clusters_to_an_outlier():
    assert select_clusters(2) == [0, 1]


def test_rejected_cluster_comes_first():
    assert select_clusters(1, rejected=CLUSTERS == 2) == [2]


def test_earlier_answers_cover_their_cluster():
    assert select_clusters(1, answered=torch.arange(61) < 3) == [1]
