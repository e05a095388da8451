"""Add edges from metadata that the features lack: which samples were captured together."""

import numpy as np
import torch
from gda import DomainAdapter
from gda.data import font_digits, handwritten_digits
from torch_geometric.data import Data

printed, handwritten = font_digits(per_class=50), handwritten_digits()
X, X_target = printed.samples.flatten(1), handwritten.samples.flatten(1)

# Replace this with your own metadata: one burst id for each target sample. These ids are simulated
# from the labels: as in a camera trap's bursts, nearly every group of four has a single class.
burst_ids = torch.from_numpy(np.argsort(handwritten.labels, stable=True).argsort() // 4)


def build_burst_graph(nodes: Data) -> Data:
    """Connect the samples of each burst. ``auto`` uses these edges beside its own kNN graph."""
    ids = burst_ids.to(nodes.x.device)[nodes.sample_id]
    return Data(edge_index=(ids[:, None] == ids).fill_diagonal_(False).nonzero().T)


accuracies, agreements = {}, {}
for name, graph in {"Default graph": None, "With bursts": build_burst_graph}.items():
    labels = DomainAdapter(graph=graph).fit(X, printed.labels, X_target=X_target).transduction_
    accuracy = accuracies[name] = np.mean(labels == handwritten.labels)
    agreements[name] = np.mean([len(set(labels[burst_ids == i])) == 1 for i in burst_ids.unique()])
    print(f"{name:14} accuracy {accuracy:.1%}, bursts with one label {agreements[name]:.0%}")
