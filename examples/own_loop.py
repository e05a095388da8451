"""SPA in a plain PyTorch loop, with a custom encoder and optimiser."""

import torch
from gda.data import Batch, font_digits, handwritten_digits
from gda.methods import SPA
from torch import nn

STEPS, BATCH_SIZE = 300, 32

printed, handwritten = font_digits(per_class=100), handwritten_digits()
source, target = printed.samples / 255, handwritten.samples / 255
labels, target_labels = (torch.tensor([*map(int, d.labels)]) for d in (printed, handwritten))

torch.manual_seed(0)
encoder = nn.Sequential(nn.Flatten(), nn.Linear(16 * 16, 128), nn.BatchNorm1d(128), nn.ReLU())
# The target's classes are about equally frequent, so pseudo-labels are balanced over a batch.
options = {"alignment": "cdan", "sharpen_over": "batch", "neighbor_weight": 3.0}
method = SPA(in_features=128, num_classes=10, num_targets=len(target), width=64, **options)
network = nn.ModuleList([encoder, method])
optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)

for step in range(STEPS):
    source_ids, target_ids = (torch.randperm(len(x))[:BATCH_SIZE] for x in (source, target))
    batch = Batch(source[source_ids], labels[source_ids], target[target_ids], target_ids=target_ids)
    network.train()
    features = batch.map(encoder)
    losses = method(features, progress=step / STEPS)
    optimizer.zero_grad()
    sum(losses.values()).backward()
    optimizer.step()

    network.eval()
    with torch.no_grad():
        method.update(features)  # updates the memory bank
    if (step + 1) % 100 == 0:
        print(step + 1, {name: round(loss.item(), 3) for name, loss in losses.items()})

with torch.no_grad():
    predicted = method.predict(encoder(target)).argmax(dim=1)
accuracy = (predicted == target_labels).float().mean().item()
print(f"Accuracy on handwriting: {accuracy:.1%}")
