"""Swap the graph layer of GPDA, on printed digits and handwritten ones from 0 to 4 only.

Each layer gets one short run. Use more steps and several seeds to choose between them.
"""

from functools import partial

import numpy as np
from gda import DomainAdapter
from gda.data import font_digits, handwritten_digits
from sklearn.base import clone
from torch_geometric.nn import ChebConv, GATv2Conv, GCNConv, SAGEConv

LAYERS = {
    "GCN": GCNConv,  # takes the label graph's weights as edge_weight
    "GATv2": GATv2Conv,  # takes them as edge_attr
    "GraphSAGE": SAGEConv,  # takes no weights, so it gets the edges between equal labels
    "Chebyshev": partial(ChebConv, K=2),  # any function of (in_channels, out_channels) works
}

printed, handwritten = font_digits(per_class=50), handwritten_digits()
handwritten = handwritten.take(np.flatnonzero(np.array(handwritten.labels, dtype=int) < 5))
X, X_target = printed.samples.flatten(1), handwritten.samples.flatten(1)

options = {"width": 64, "channels": 32, "refresh_every": 25}
gpda = DomainAdapter("gpda", options=options, steps=150, batch_size=16)
models = {"Source only": gpda.source_only()} | {
    name: clone(gpda).set_params(conv=layer) for name, layer in LAYERS.items()
}
accuracies = {}
for name, model in models.items():
    model.fit(X, printed.labels, X_target=X_target)
    accuracies[name] = np.mean(model.transduction_ == handwritten.labels)
    print(f"{name:12} {accuracies[name]:.1%}")
