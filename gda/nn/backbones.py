"""Construction of image encoders from timm names, the digit network or custom modules."""

import copy
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors import safe_open
from torch import nn

from gda.errors import GDAError, InputError
from gda.nn.image_encoder import ImageEncoder, Preprocessing

DIGITS_CNN = "digits_cnn"
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 16, 2048
MAX_HEAD_TENSORS = 8
IMAGENET_CONFIG = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "interpolation": "bilinear",
}


class DigitsCNN(nn.Sequential):
    """The digit network of `DANN <https://arxiv.org/abs/1505.07818>`_, with batch normalization.

    It ends at the first dense layer, and maps ``[n, 1, size, size]`` images to ``[n, 100]``.

    Args:
        size: The side length of the input, in pixels.
    """

    pretrained_cfg: ClassVar[dict[str, Any]] = {
        "input_size": (1, 28, 28),
        "crop_pct": 1.0,
        "mean": (0.5,),
        "std": (0.5,),
        "interpolation": "bilinear",
    }

    def __init__(self, size: int = 28) -> None:
        side = ((size - 4) // 2 - 4) // 2
        # Pooling before the normalization reduces its input to a quarter.
        super().__init__(
            *(nn.Conv2d(1, 32, 5), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.Conv2d(32, 48, 5), nn.MaxPool2d(2), nn.BatchNorm2d(48), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(48 * side**2, 100), nn.BatchNorm1d(100), nn.ReLU()),
        )


def create_encoder(
    backbone: str | nn.Module,
    *,
    image_size: int | None = None,
    weights: str | Path | None = None,
    pretrained: bool = True,
    augmentation: str | None = None,
    finetune: bool = False,
    keep_head: bool = False,
) -> ImageEncoder:
    """Create an image encoder with the preprocessing that the backbone's weights expect.

    Args:
        backbone: A timm model name, ``"digits_cnn"`` or a module, which is copied. A timm or
            torchvision classifier gives the features before its head, and any other module is
            used unchanged. A module without timm's ``pretrained_cfg`` gets ImageNet preprocessing.
        image_size: The side length of the input in pixels. Defaults to the pretraining size.
        weights: A ``.safetensors`` file to load instead of timm's download.
        pretrained: If ``False``, a timm model is initialized randomly.
        augmentation: ``"crop"`` (random crop and flip), ``"affine"`` or ``"none"``. Defaults to
            ``"affine"`` for the digit network and ``"crop"`` otherwise.
        finetune: Resize with a margin for random crops, even if the weights expect none.
        keep_head: Use a timm or torchvision module unchanged, with its classification head.

    Returns:
        An encoder from ``[n, channels, resize, resize]`` images to ``[n, d]`` features.

    Raises:
        InputError: If the backbone does not accept ``image_size``, with the nearest valid sizes.
    """
    if image_size is not None and not MIN_IMAGE_SIZE <= image_size <= MAX_IMAGE_SIZE:
        raise InputError(
            f"image_size must be from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}, not {image_size}."
        )
    if weights is not None and not pretrained:
        raise InputError("weights cannot be combined with pretrained=False.")
    if isinstance(backbone, str) and backbone != DIGITS_CNN:
        network, size = _create_timm_model(backbone, image_size, weights, pretrained)
    elif weights is not None:
        raise InputError("weights can only be loaded into a timm backbone, given by name.")
    elif isinstance(backbone, nn.Module):
        network = copy.deepcopy(backbone)
        if not keep_head:
            _remove_head(network)
        size = image_size or _get_config(network)["input_size"][-1]
        _validate_image_size(lambda _: network, size)
    else:
        size = image_size or 28
        network = DigitsCNN(size)

    config = _get_config(network)
    augmentation = augmentation or ("affine" if isinstance(network, DigitsCNN) else "crop")
    crop_ratio = config["crop_pct"]
    if finetune and augmentation == "crop":
        crop_ratio = min(crop_ratio, 0.875)
    resize = max(size, round(size / crop_ratio))
    mean, std = tuple(config["mean"]), tuple(config["std"])
    preprocessing = Preprocessing(size, resize, mean, std, config["interpolation"], augmentation)
    return ImageEncoder(network, preprocessing)


def _get_config(network: nn.Module) -> dict[str, Any]:
    return getattr(network, "pretrained_cfg", IMAGENET_CONFIG)


def _remove_head(network: Any) -> None:
    """Replace the output layer of a timm or torchvision classifier with the identity, in place."""
    # A subclass that overrides forward() is a custom module, whose output is its own choice.
    library = getattr(type(network).forward, "__module__", "")
    if library.startswith("timm.models.") and hasattr(network, "get_classifier"):
        head = network.get_classifier()  # a tuple in distilled models
    elif library.startswith("torchvision.models."):
        names = ("fc", "classifier", "heads", "head")
        head = next((getattr(network, name) for name in names if hasattr(network, name)), None)
        if isinstance(head, nn.Sequential) and len(head):
            head = head[1] if library.endswith("squeezenet") else head[-1]
        if not (isinstance(head, nn.Linear) or library.endswith("squeezenet")):
            return
        if hasattr(network, "aux_logits"):  # Inception and GoogLeNet return a tuple in training
            network.aux_logits = False
    else:
        return
    for name, module in list(network.named_modules()):
        if module in (head if isinstance(head, tuple) else [head]):
            network.set_submodule(name, nn.Identity())


def _create_timm_model(
    name: str, image_size: int | None, weights: str | Path | None, pretrained: bool
) -> tuple[nn.Module, int]:
    """Return the timm model ``name`` without its head, and its input size."""
    import timm

    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        raise InputError(f"{name!r} is not a timm model: try 'resnet50.tv_in1k'.")

    def create_model(size: int, **options: Any) -> nn.Module:
        if config.fixed_input_size:
            options["img_size"] = size
        return timm.create_model(name, num_classes=0, **options)

    # DINOv2 declares 518 pixels, at eight times the cost of the 224 that it is evaluated at.
    default_size = 224 if "dinov2" in name else config.input_size[-1]
    size = image_size or default_size
    options: dict[str, Any] = {"pretrained": pretrained}
    if weights is not None:
        if Path(weights).suffix != ".safetensors" or not Path(weights).is_file():
            raise InputError(
                f"{weights} is not a .safetensors file; pickled weights are refused, because they "
                "can execute code."
            )
        options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
    try:
        network = create_model(size, **options)
        if weights is not None:
            _require_same_layers(network, weights)
    except Exception as error:  # the hub, its HTTP client and safetensors share no exception type
        if size != default_size:
            _validate_image_size(create_model, size)
        cause = str(error).strip().partition("\n")[0]
        if weights is not None:
            raise InputError(f"{weights} does not hold weights for {name} ({cause}).") from error
        raise GDAError(
            f"Could not load {name} ({cause}): offline, fetch model.safetensors from "
            f"huggingface.co/{config.hf_hub_id} and pass it as --weights."
        ) from error
    if size != default_size and not _accepts_size(lambda _: network, size, "cpu"):
        _validate_image_size(create_model, size)
    return network, size


def _require_same_layers(network: nn.Module, weights: str | Path) -> None:
    # timm loads non-strictly to drop the head, so mismatched layers would stay random.
    with safe_open(weights, "pt") as file:
        saved = {name for name in file.keys() if "num_batches" not in name}  # noqa: SIM118
    expected = {name for name in network.state_dict() if "num_batches" not in name}
    if expected - saved or len(saved - expected) > MAX_HEAD_TENSORS:
        raise ValueError(f"they differ in {min(expected - saved or saved - expected)}")


def _accepts_size(create_model: Callable[[int], nn.Module], size: int, device: str) -> bool:
    """Return whether a copy of ``create_model(size)`` runs on images of that size."""
    try:
        with torch.random.fork_rng([]), torch.device(device), torch.no_grad():
            network = copy.deepcopy(create_model(size)).to(device).float().eval()
            network(torch.zeros(2, len(_get_config(network)["mean"]), size, size))
    except Exception:  # models report a size mismatch with assertions and several error types
        return False
    return True


def _validate_image_size(create_model: Callable[[int], nn.Module], size: int) -> None:
    """Raise ``InputError`` if the model fails at ``size`` and runs at another size.

    A model that fails at every size has another fault, which its own exception describes.
    """
    # The meta device computes only shapes, so the cost of a probe does not depend on the size.
    accepts = cache(lambda candidate: _accepts_size(create_model, candidate, "meta"))
    if _accepts_size(create_model, size, "cpu") or accepts(size):
        return
    valid_sizes = []
    for step, limit in ((-1, MIN_IMAGE_SIZE), (1, min(max(2 * size, 512), MAX_IMAGE_SIZE))):
        sizes = range(size + step, limit + step, step)
        # Beyond 16 pixels, try only multiples of common patch sizes, and then refine the match.
        coarse = (n for n in sizes if abs(n - size) <= 16 or n % 16 == 0 or n % 14 == 0)
        if match := next(filter(accepts, coarse), None):
            while match - step != size and accepts(match - step):
                match -= step
            valid_sizes.append(str(match))
    if valid_sizes:
        raise InputError(
            f"The backbone does not accept image_size={size}: use {' or '.join(valid_sizes)}."
        )
