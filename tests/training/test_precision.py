import torch
from torch import nn

from gda.training.hardware import use_autocast


def test_autocast_uses_updated_weights_inside_an_outer_context():
    layer, inputs = nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    with torch.autocast("cpu", enabled=False):
        for weight in (1.0, 2.0):
            nn.init.constant_(layer.weight, weight)
            with use_autocast(inputs.device, torch.bfloat16):
                assert layer(inputs).item() == weight
