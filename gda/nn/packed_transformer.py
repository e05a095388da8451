"""Inference-only blocks for timm's ``VisionTransformer`` on an x86 CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda.nn.packed_linear import Int8Linear, PackedLinear

GELU_MINIMUM = -0.171
# The share of each channel's range that moves from the weights to the inputs, as in SmoothQuant.
SMOOTHING_EXPONENT = 0.75
# Above it, a matrix of attention scores takes too much memory.
MAX_DENSE_TOKENS = 1024
_BLOCK_LAYERS = {
    "": "Block",
    "attn": "Attention",
    "mlp": "Mlp",
    "mlp.act": "GELU",
    **dict.fromkeys(("norm1", "norm2"), "LayerNorm"),
    **dict.fromkeys(("ls1", "ls2"), "LayerScale"),
    **dict.fromkeys(("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2"), "Linear"),
}
_INACTIVE_LAYERS = ("Dropout", "DropPath", "Identity")


def is_packable(backbone: nn.Module) -> bool:
    """Return whether ``backbone`` is a timm ViT whose blocks :class:`PackedBlock` reproduces."""
    if type(backbone).__module__ != "timm.models.vision_transformer":
        return False
    if type(backbone).__name__ != "VisionTransformer" or any(map(_is_custom, backbone.modules())):
        return False
    return all(map(_is_plain_block, backbone.get_submodule("blocks").children()))


def pack_transformer(backbone: Any, dtype: torch.dtype) -> nn.Sequential:
    """Convert the blocks of a ViT, which is not modified.

    Args:
        backbone: A model that satisfies :func:`is_packable`.
        dtype: ``torch.float32``, ``torch.bfloat16`` or ``torch.int8``.

    Returns:
        A replacement for ``backbone.blocks``.
    """
    blocks = list(backbone.blocks)
    pools_first_token = backbone.global_pool == "token" and backbone.attn_pool is None
    return nn.Sequential(
        *(
            PackedBlock(block, dtype, block is blocks[0], block is blocks[-1] and pools_first_token)
            for block in blocks
        )
    )


class PackedBlock(nn.Module):
    """A transformer block whose norms' gains and layer scales are folded into its weights.

    Args:
        block: A timm ``Block``.
        dtype: ``torch.float32``, ``torch.bfloat16`` or ``torch.int8``.
        is_first: Keep the MLP out of int8, where the first block has most of the error.
        first_token_only: Compute only the class token's output.
    """

    @torch.no_grad()
    def __init__(
        self, block: Any, dtype: torch.dtype, is_first: bool, first_token_only: bool
    ) -> None:
        super().__init__()
        self.head_count, self.first_token_only = block.attn.num_heads, first_token_only
        self.scale = block.attn.scale
        self.approximate = getattr(block.mlp.act, "approximate", "none")  # timm's GELU has none
        # One token costs nothing in float32.
        float_dtype = torch.float32 if dtype == torch.int8 else dtype
        output_dtype = float_dtype if first_token_only else dtype
        mlp_dtype = float_dtype if is_first else output_dtype
        self.qkv = _fold_norm(block.norm1, block.attn.qkv, dtype)
        self.projection = _fold_scale(block.attn.proj, block.ls1, output_dtype)
        self.expansion = _fold_norm(block.norm2, block.mlp.fc1, mlp_dtype)
        self.contraction = _fold_scale(block.mlp.fc2, block.ls2, mlp_dtype, GELU_MINIMUM)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map ``[n, tokens, width]`` to the same shape, or to ``[n, 1, width]``."""
        count, length, width = tokens.shape
        qkv = self.qkv(tokens.reshape(-1, width)).view(count, length, 3, self.head_count, -1)
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        if self.first_token_only:
            query, tokens = query[:, :, :1], tokens[:, :1]
        if qkv.dtype == torch.bfloat16 and length <= MAX_DENSE_TOKENS:
            # Twice as fast as the fused kernel, whose products do not use AVX-512's bfloat16.
            attended = ((query * self.scale) @ key.contiguous().mT).softmax(dim=-1) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value, scale=self.scale)
        rows = tokens.reshape(-1, width).float()
        rows = rows + self.projection(attended.transpose(1, 2).reshape(len(rows), -1))
        rows += self.contraction(
            torch.ops.aten.gelu_(self.expansion(rows), approximate=self.approximate)
        )
        return rows.view(count, -1, width)


def _is_plain_block(block: nn.Module) -> bool:
    types = {name: type(layer).__name__ for name, layer in block.named_modules()}
    active = {name: kind for name, kind in types.items() if kind not in _INACTIVE_LAYERS}
    names = {name for name, _ in block.named_parameters()}
    layers = (name for name, kind in _BLOCK_LAYERS.items() if kind in ("Linear", "LayerNorm"))
    has_biases = all(f"{name}.bias" in names for name in layers)
    return has_biases and {"ls1": "LayerScale", "ls2": "LayerScale"} | active == _BLOCK_LAYERS


def _is_custom(layer: nn.Module) -> bool:
    """Return whether ``layer`` runs user code, as a LoRA subclass that is named ``Linear`` does."""
    is_patched = "forward" in vars(layer) or layer._forward_hooks or layer._forward_pre_hooks
    return bool(is_patched) or not type(layer).__module__.startswith(("timm.", "torch.nn."))


def _create_linear(
    weight: Tensor, bias: Tensor, dtype: torch.dtype, min_input: float | None = None
) -> nn.Module:
    if dtype == torch.int8:
        return Int8Linear(weight, bias, min_input)
    return PackedLinear(weight.to(dtype), bias)


def _fold_norm(norm: nn.LayerNorm, linear: nn.Linear, dtype: torch.dtype) -> nn.Sequential:
    """Return ``linear(norm(x))``, with gains that equalize the columns of the weights."""
    weight = (linear.weight * norm.weight).cpu()
    bias = (linear.bias + linear.weight @ norm.bias).cpu()
    gains = weight.square().sum(dim=0).clamp_min(1e-12) ** (SMOOTHING_EXPONENT / 2)
    folded_norm = nn.LayerNorm(len(gains), norm.eps)
    folded_norm.weight.copy_(gains)
    return nn.Sequential(folded_norm, _create_linear(weight.div_(gains), bias, dtype))


def _fold_scale(
    linear: nn.Linear, scale: nn.Module, dtype: torch.dtype, min_input: float | None = None
) -> nn.Module:
    """Return ``scale(linear(x))``, where ``scale`` is a ``LayerScale`` or the identity."""
    gamma = getattr(scale, "gamma", torch.ones(1)).cpu()
    weight, bias = linear.weight.cpu() * gamma[:, None], linear.bias.cpu() * gamma
    return _create_linear(weight, bias, dtype, min_input)
