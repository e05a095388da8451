"""Batched inference of an encoder over all samples of a domain."""

import copy
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from gda.data import Images
from gda.data.graphs import Nodes
from gda.graph.numerics import concatenate_blocks
from gda.nn import ImageEncoder
from gda.nn.node_encoder import NodeEncoder
from gda.nn.packed_transformer import is_packable, pack_transformer
from gda.training import processes
from gda.training.batches import prefetch
from gda.training.hardware import (
    convert_to_channels_last,
    copy_to_device,
    get_requested_precision,
    select_fast_dtype,
    use_autocast,
    use_single_threaded_operators,
)
from gda.training.reporting import SILENT, Reporter

# Eight 256² images keep activations in the CPU cache; a GPU needs more to be saturated.
BATCH_ELEMENTS = {"cpu": 8 * 3 * 256**2, "cuda": 128 * 3 * 256**2}
MAX_BATCH_SIZE = 512
# Outliers in the activations make int8 unsafe in general, so only tested architectures use it.
INT8_ARCHITECTURES = ("vit_small_patch14_dinov2",)


def encode(
    encoder: nn.Module,
    samples: Tensor | Images | Nodes,
    device: torch.device,
    reporter: Reporter = SILENT,
) -> Tensor:
    """Compute features in evaluation mode, without modifying ``encoder``.

    Args:
        encoder: A module from a batch of samples to features.
        samples: ``n`` vectors, images or nodes. Multiple processes each encode a shard.
        device: The device that runs the encoder.
        reporter: Displays the progress.

    Returns:
        ``[n, d]`` float32 features on the CPU; ``samples`` itself if ``encoder`` is the identity.
    """
    if isinstance(samples, Nodes):
        return cast(NodeEncoder, encoder).encode(samples, device)
    if isinstance(encoder, nn.Identity) and isinstance(samples, Tensor):
        return samples

    def encode_shard(ids: Tensor) -> Tensor:
        batches = encode_batches(encoder, samples, ids, device, reporter)
        return concatenate_blocks(batches, len(ids))

    return processes.compute_sharded(len(samples), encode_shard, device)


def select_encoder_dtype(encoder: nn.Module, device: torch.device) -> torch.dtype:
    """Return the dtype that ``encoder`` runs in: only image encoders use reduced precision."""
    return select_fast_dtype(device) if isinstance(encoder, ImageEncoder) else torch.float32


def select_inference_dtype(encoder: nn.Module, device: torch.device) -> torch.dtype:
    """Return :func:`select_encoder_dtype`, or int8 instead of float32 for the default backbone."""
    dtype = select_encoder_dtype(encoder, device)
    may_quantize = dtype == torch.float32 and get_requested_precision() != torch.float32
    if not (may_quantize and _can_pack(encoder, device)):
        return dtype
    architecture = getattr(encoder.backbone, "pretrained_cfg", {}).get("architecture")
    return torch.int8 if architecture in INT8_ARCHITECTURES else dtype


def encode_batches(
    encoder: nn.Module,
    samples: Tensor | Images,
    ids: Tensor,
    device: torch.device,
    reporter: Reporter,
) -> Generator[Tensor, None, None]:
    """Yield the features of ``samples[ids]`` as ``[batch_size, d]`` tensors on the CPU."""
    dtype = select_inference_dtype(encoder, device)
    encoder = _optimize_for_inference(encoder, dtype, device)
    batch_size = BATCH_ELEMENTS[device.type] // samples[ids[:1]].numel()
    batch_size //= 8 if dtype == torch.int8 else 1  # it makes more passes over the activations
    id_batches = ids.split(max(1, min(batch_size, MAX_BATCH_SIZE)))

    def load_batch(batch_ids: Tensor) -> Tensor:
        return copy_to_device(samples[batch_ids], device)

    def encode_batch(batch: Tensor) -> Tensor:
        with torch.no_grad(), use_autocast(device, dtype):
            return encoder(batch).flatten(1).float().cpu()

    with ExitStack() as stack:
        batches = prefetch(load_batch, id_batches)
        features: Iterator[Tensor] = map(encode_batch, batches)
        # The operators of an int8 batch are too short to divide, so each thread takes a batch.
        if dtype == torch.int8 and 1 < torch.get_num_threads() <= len(id_batches):
            thread_count = stack.enter_context(use_single_threaded_operators())
            features = prefetch(encode_batch, batches, thread_count)
        yield from reporter.track(features, f"Encoding {len(ids):,} samples", len(id_batches))


def _can_pack(encoder: nn.Module, device: torch.device) -> bool:
    is_x86 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx2", False)
    return is_x86 and isinstance(encoder, ImageEncoder) and is_packable(encoder.backbone)


def _optimize_for_inference(encoder: Any, dtype: torch.dtype, device: torch.device) -> nn.Module:
    """Copy ``encoder`` to ``device``, with its norms folded and its weights cast to ``dtype``."""
    replacements = {}
    if _can_pack(encoder, device):
        replacements[id(encoder.backbone.blocks)] = pack_transformer(encoder.backbone, dtype)
    encoder = copy.deepcopy(encoder, replacements).eval().requires_grad_(False)
    for module in list(encoder.modules()):
        # Only in these modules is the declaration order known to be the execution order.
        cls = type(module)
        if cls.forward is nn.Sequential.forward or cls.__module__ == "timm.models.resnet":
            # named_children() would skip a layer that occurs twice.
            for (name, conv), (norm_name, norm) in list(pairwise(module._modules.items())):
                if type(conv) is not nn.Conv2d or type(norm) is not nn.BatchNorm2d:
                    continue
                if norm.track_running_stats:
                    setattr(module, name, fuse_conv_bn_eval(conv, norm))
                    setattr(module, norm_name, nn.Identity())
    for module in encoder.modules():
        if dtype == torch.bfloat16 and type(module) in (nn.Linear, nn.Conv2d):
            module.to(dtype)
    return convert_to_channels_last(encoder).to(device)
