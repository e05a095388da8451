"""Run under torchrun by test_processes.py; saves the final state of this process."""

import os
import sys
from pathlib import Path

import torch
from accelerate import PartialState

from gda import DomainAdapter

torch.manual_seed(0)
images, labels = torch.randint(256, (37, 1, 28, 28)).byte(), torch.arange(20) % 3
options = {"channels": 8, "neighbor_weight": 0.5, "refresh_every": 3, "norm": "batch"}
trained = DomainAdapter("gpda", options=options, backbone="digits_cnn", steps=2, batch_size=4)
frozen = DomainAdapter(backbone="digits_cnn", finetune=False)
results = {}
for name, model in (("trained", trained), ("frozen", frozen)):
    model.set_params(device="cpu").fit(images[:20], labels, X_target=images[20:])
    results[name] = model.network_.state_dict() | {
        "probabilities": torch.tensor(model.label_distributions_),
        "features": model.features(images[20:]),
    }
assert not PartialState._shared_state
torch.save(results, Path(sys.argv[1]) / f"{os.environ.get('RANK', 'single')}.pt")
