"""Inference-only linear layers for an x86 CPU, with weights in oneDNN's packed layout."""

import torch
from torch import Tensor, nn

# Without VNNI, the sum of two products must fit in int16: 2 · 255 · 64 < 2¹⁵.
MAX_WEIGHT_LEVEL, MAX_INPUT_LEVEL = 64, 255
MIN_STEP = 1e-12
TYPICAL_ROW_COUNT = 2048


class PackedLinear(nn.Module):
    """``x @ weight.T + bias`` in the dtype of ``weight``.

    Args:
        weight: Float32 or bfloat16 ``[out_features, in_features]``.
        bias: ``[out_features]``.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROW_COUNT)
        self.bias = bias.to(weight.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Map ``[n, in_features]`` to ``[n, out_features]``."""
        multiply = torch.ops.mkldnn._linear_pointwise
        return multiply(x.to(self.bias.dtype), self.packed, self.bias, "none", [], "")


class Int8Linear(nn.Module):
    """``x @ weight.T + bias`` in int8, as in `ZeroQuant <https://arxiv.org/abs/2206.01861>`_.

    Each row of ``weight`` and each row of ``x`` has its own scale, so a row's output does not
    depend on the rest of its batch.

    Args:
        weight: Float32 ``[out_features, in_features]``.
        bias: ``[out_features]``.
        min_input: A lower bound of ``x``. By default a row's range is symmetric around 0.
    """

    def __init__(self, weight: Tensor, bias: Tensor, min_input: float | None = None) -> None:
        super().__init__()
        self.scales = (weight.abs().amax(dim=1) / MAX_WEIGHT_LEVEL).clamp_min(MIN_STEP)
        levels = (weight / self.scales[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.bias = bias + (min_input or 0) * self.scales * levels.sum(dim=1)
        self.min_input = min_input

    def forward(self, x: Tensor) -> Tensor:
        """Map float32 ``[n, in_features]`` to float32 ``[n, out_features]``."""
        high = x.amax(dim=1, keepdim=True)
        if self.min_input is None:
            zero_point, low = 128, 0.0
            step = high.maximum(-x.amin(dim=1, keepdim=True)) / (MAX_INPUT_LEVEL - zero_point)
        else:
            zero_point, low = 0, self.min_input
            step = (high - low) / MAX_INPUT_LEVEL
        gain = 1 / step.clamp_min_(MIN_STEP)
        offset = zero_point + 0.5 - low * gain  # the cast truncates
        levels = (x * gain).add_(offset).to(torch.uint8)
        weights = (self.packed, self.scales, self.zero_points)
        product = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, zero_point, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return product.mul_(step).add_(self.bias)
