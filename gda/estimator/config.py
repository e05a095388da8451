"""Resolving the estimator's parameters to an encoder, a method and a schedule."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import nn

from gda.errors import InputError
from gda.estimator.inputs import LabeledSamples, contains_images, encode_labels
from gda.graph import COMPILED
from gda.methods import Classifier, Method, SourceOnly
from gda.methods.classifier import HeadOptions
from gda.names import METHOD_CLASSES, normalize_method_name, validate_method_name
from gda.nn import create_encoder
from gda.nn.backbones import DIGITS_CNN
from gda.nn.diffusion_encoder import NODE_ENCODERS, select_node_encoder
from gda.nn.gnn_encoder import GNN_BACKBONES, GNNEncoder, create_gnn, is_gnn
from gda.parameters import validate_parameters
from gda.training import Schedule, choose_device, processes
from gda.training.finetuning import has_trained_weights

Parameters = Mapping[str, Any]
"""The estimator's constructor arguments, as ``get_params(deep=False)`` returns them."""

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
CUSTOM_BACKBONE = "custom"
MIN_STEPS, MAX_STEPS, EPOCHS = 1500, 20_000, 2


@dataclass(frozen=True)
class EncoderConfig:
    """How samples become features. Its fields are the keys of ``plan`` in ``config.json``.

    Attributes:
        images: Whether the samples are images, as opposed to arrays that are not preprocessed.
        backbone: A name, ``"custom"`` for a module, or ``None`` for feature vectors.
        finetune: Whether the backbone is trained.
        rollback_reason: Why the trained backbone was replaced by the frozen one, if it was.
        collapse_reason: Why the method was fitted again without adversarial training, if it was.
    """

    images: bool
    backbone: str | None
    finetune: bool
    rollback_reason: str | None = None
    collapse_reason: str | None = None


@dataclass(frozen=True)
class FitConfig:
    """The parameters of one fit, validated and with their defaults resolved.

    Attributes:
        encoder: How samples become features.
        method_class: The method to instantiate.
        options: The keyword arguments of ``method_class``.
        schedule: The optimiser's settings.
        device: The device of this process.
        seed: The seed, which is equal in every process.
        fits_frozen_first: Whether fine-tuning is checked against a fit on the frozen backbone.
    """

    encoder: EncoderConfig
    method_class: type[Method]
    options: dict[str, Any]
    schedule: Schedule
    device: torch.device
    seed: int
    fits_frozen_first: bool = False


def resolve_config(parameters: Parameters, source: LabeledSamples, X_target: Any) -> FitConfig:
    """Resolve the parameters of one fit, before any backbone is downloaded.

    Args:
        parameters: The estimator's parameters.
        source: The source, whose type, classes and length determine defaults.
        X_target: The target as the user passed it, or ``None``.

    Returns:
        The configuration.
    """
    device = choose_device(parameters["device"])
    images = contains_images(source.values, isinstance(parameters["backbone"], nn.Module))
    encoder = resolve_encoder_config(parameters, images)
    if encoder.backbone is None:
        encoder = EncoderConfig(False, select_node_encoder(source.values, X_target), finetune=False)
    method_class, options = resolve_method_config(
        parameters, encoder.finetune, source.classes, has_target=X_target is not None
    )
    if encoder.backbone == "diffusion" and "source_prior" in get_option_types(method_class):
        # Under an even prior, edges let a small class spread into the large classes beside it.
        options = {"source_prior": True} | options
    is_pretrained = encoder.finetune and _is_pretrained(parameters)
    schedule = _resolve_schedule(parameters, len(source.labels), is_pretrained)
    seed = draw_seed(parameters["random_state"])
    fits_frozen_first = is_pretrained or schedule.encoder_optimizer == "lars"
    return FitConfig(encoder, method_class, options, schedule, device, seed, fits_frozen_first)


def describe_config(config: FitConfig, method: str | type[Method]) -> str:
    """Return the line that ``verbose`` shows, with ``method`` as the user named it."""
    backbone, mode = config.encoder.backbone, "fine-tuned" if config.encoder.finetune else "frozen"
    features = f"backbone {backbone}, {mode}" if backbone else "on the given features"
    compiled = "in use" if COMPILED else "not installed (see `make compiled`)"
    name = getattr(method, "__name__", method)
    return f"Method {name}; {features}; device {config.device}; compiled packages {compiled}."


def resolve_encoder_config(parameters: Parameters, images: bool) -> EncoderConfig:
    """Select the backbone, and decide whether to fine-tune it.

    Args:
        parameters: The estimator's parameters.
        images: Whether the samples are images.

    Returns:
        The encoder's configuration.
    """
    backbone, finetune = parameters["backbone"], parameters["finetune"]
    is_module = isinstance(backbone, nn.Module)
    if not (is_module or backbone is None or isinstance(backbone, str)):
        raise InputError(f"backbone must be a name or a torch.nn.Module, not {backbone!r}.")
    if images and is_gnn(backbone):
        raise InputError("A GNN backbone needs vectors as x, not images: encode the images first.")
    if not images:
        for name in ("weights", "image_size", "augmentation"):
            if parameters[name] is not None:
                raise InputError(f"The parameter {name} needs images, not vectors.")
        if not (is_module or is_gnn(backbone)):
            if finetune or backbone is not None:
                raise InputError(
                    "A named backbone, or finetune=True, needs images, not vectors: for a graph, "
                    f"choose a backbone from {', '.join(GNN_BACKBONES)}."
                )
            return EncoderConfig(images=False, backbone=None, finetune=False)
    if finetune is None:
        finetune = _may_be_untrained(backbone, parameters["pretrained"]) or (
            resolve_method(parameters["method"]).finetunes_on_gpu
            and choose_device(parameters["device"]).type == "cuda"
        )
    name = CUSTOM_BACKBONE if is_module else backbone or DEFAULT_BACKBONE
    return EncoderConfig(images, name, bool(finetune))


def build_encoder(
    config: EncoderConfig, parameters: Parameters, keep_head: bool = False
) -> nn.Module:
    """Build the module that maps samples to features.

    Args:
        config: The encoder's configuration.
        parameters: The estimator's parameters. A ``backbone`` module is copied.
        keep_head: Whether a torchvision or timm classifier keeps its head.

    Returns:
        A float32 module: an ``ImageEncoder`` for images, ``nn.Identity`` without a backbone.
    """
    if config.backbone is None:
        return nn.Identity()
    if config.backbone in NODE_ENCODERS and not config.images:
        return NODE_ENCODERS[config.backbone]()
    backbone = parameters["backbone"] if config.backbone == CUSTOM_BACKBONE else config.backbone
    if config.backbone in GNN_BACKBONES:
        return GNNEncoder(create_gnn(config.backbone))
    if not config.images:
        module = copy.deepcopy(parameters["backbone"]).float()
        return GNNEncoder(module) if is_gnn(module) else module
    return create_encoder(
        backbone,
        image_size=parameters["image_size"],
        weights=parameters["weights"],
        pretrained=parameters["pretrained"],
        augmentation=parameters["augmentation"],
        finetune=config.finetune,
        keep_head=keep_head,
    ).float()


def resolve_method(method: str | type[Method], finetune: bool = False) -> type[Method]:
    """Look up a method's class.

    Args:
        method: A built-in name, ``"package.module:Class"``, or a class.
        finetune: Whether the backbone is trained, which selects a declared ``finetuning_class``.

    Returns:
        A subclass of :class:`~gda.methods.Method`.
    """
    if isinstance(method, Method):
        name = type(method).__name__
        raise InputError(f"method must be the class {name}, with options, not an instance of it.")
    resolved: object = method
    if isinstance(method, str):
        path = METHOD_CLASSES.get(normalize_method_name(validate_method_name(method)), method)
        try:
            resolved = resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"The method {method!r} cannot be imported: {error}.") from error
    if not (isinstance(resolved, type) and issubclass(resolved, Method)):
        raise InputError(f"The method {method!r} is not a subclass of gda.methods.Method.")
    # An inherited replacement would discard the subclass's own code.
    replacement = vars(resolved).get("finetuning_class")
    return resolve_method(replacement) if finetune and replacement else resolved


def resolve_method_config(
    parameters: Parameters, finetune: bool, classes: np.ndarray, has_target: bool
) -> tuple[type[Method], dict[str, Any]]:
    """Select the method's class, and collect and validate its options.

    Args:
        parameters: The estimator's parameters.
        finetune: Whether the backbone is trained.
        classes: ``[classes]`` the source's labels, sorted.
        has_target: If false, a classifier that trains on the target is reduced to its head.

    Returns:
        The class and its keyword arguments.
    """
    method_class = resolve_method(parameters["method"], finetune)
    options = {name: parameters[name] for name in ("graph", "conv") if parameters[name] is not None}
    if (target_classes := parameters["target_classes"]) is not None:
        options["present"] = encode_labels(target_classes, classes, "target_classes").tolist()
    if parameters["balanced"]:
        options["balanced"] = True
    if parameters["reject"] and "reject" in get_option_types(method_class):
        options["reject"] = True
    for option, parameter in (("present", "target_classes"), ("balanced", "balanced")):
        if option in options and option not in get_option_types(method_class):
            supported = [x for x in METHOD_CLASSES if option in get_option_types(resolve_method(x))]
            raise InputError(
                f"{method_class.__name__} cannot use {parameter}: choose a method from {supported}."
            )
    options |= parameters["options"] or {}
    validate_options(method_class, options)
    if not has_target and issubclass(method_class, Classifier) and method_class.trains_on_target:
        return SourceOnly, select_head_options(options)
    return method_class, options


def get_option_types(method_class: type[Method]) -> dict[str, Any]:
    """Return the annotation of each option of ``method_class``, by name."""
    keywords = list(inspect.signature(method_class).parameters.values())[2:]
    types = {item.name: item.annotation for item in keywords if item.kind != item.VAR_KEYWORD}
    if issubclass(method_class, Classifier) and len(types) < len(keywords):
        types |= HeadOptions.__annotations__
    types.pop("num_targets", None)
    return types


def select_head_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the ``options`` that describe the head, which a source-only baseline shares."""
    head = HeadOptions.__annotations__
    return {name: value for name, value in (options or {}).items() if name in head}


def validate_options(method_class: type[Method], options: Mapping[str, Any]) -> None:
    """Raise ``InputError`` unless ``options`` satisfy the declarations of ``method_class``."""
    types = get_option_types(method_class)
    if unknown := sorted(set(options) - set(types)):
        raise InputError(
            f"{method_class.__name__} has no option {unknown[0]!r}: it takes "
            f"{', '.join(types) or 'none'}."
        )
    constraints: dict[str, Any] = {}
    for base in reversed(method_class.__mro__):
        constraints |= vars(base).get("parameter_constraints", {})
    validate_parameters(options, types, constraints)


def count_dense_nodes(config: FitConfig, num_targets: int) -> int:
    """Return the node count of the largest dense graph that a fit with ``config`` builds."""
    keywords = inspect.signature(config.method_class).parameters
    options = {name: item.default for name, item in keywords.items()} | config.options
    return config.method_class.count_dense_nodes(options, config.schedule.batch_size, num_targets)


def create_method(
    method_class: type[Method],
    in_features: int,
    num_classes: int,
    num_targets: int,
    options: Mapping[str, Any],
) -> Method:
    """Instantiate a method.

    Args:
        method_class: Its class.
        in_features: The number of features that the backbone outputs.
        num_classes: The number of classes in the source.
        num_targets: The target's row count, passed if the constructor has that parameter.
        options: Its keyword arguments.

    Returns:
        The unfitted method.
    """
    if "num_targets" in inspect.signature(method_class).parameters:
        options = {**options, "num_targets": num_targets}
    return method_class(in_features, num_classes, **options)


def _resolve_schedule(parameters: Parameters, num_sources: int, is_pretrained: bool) -> Schedule:
    steps, batch_size = parameters["steps"], parameters["batch_size"]
    if steps is None:
        steps = min(max(MIN_STEPS, EPOCHS * num_sources // batch_size), MAX_STEPS)
    backbone_rate = parameters["backbone_rate"]
    if backbone_rate is None:
        from_scratch = parameters["backbone"] == DIGITS_CNN or not parameters["pretrained"]
        from_scratch |= is_gnn(parameters["backbone"]) and not is_pretrained
        backbone_rate = 1.0 if from_scratch else 0.1
    optimizer: Any = parameters["backbone_optimizer"] or ("lars" if is_pretrained else "sgd")
    rate, weight_decay = parameters["learning_rate"], parameters["weight_decay"]
    return Schedule(steps, batch_size, rate, backbone_rate, weight_decay, optimizer)


def _is_pretrained(parameters: Parameters) -> bool:
    backbone = parameters["backbone"]
    if backbone in (DIGITS_CNN, *GNN_BACKBONES) or not parameters["pretrained"]:
        return False
    return not isinstance(backbone, nn.Module) or has_trained_weights(backbone)


def draw_seed(random_state: Any) -> int:
    """Draw a seed from ``random_state``. It is equal in every process."""
    try:
        seed = int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise InputError(f"random_state cannot be {random_state!r}: {error}.") from error
    return processes.broadcast_from_main(seed)


def _may_be_untrained(backbone: str | nn.Module | None, pretrained: bool) -> bool:
    """Return whether the backbone may have random weights, which are useless if frozen."""
    if isinstance(backbone, nn.Module):
        trainable = any(parameter.requires_grad for parameter in backbone.parameters())
        return trainable and "architecture" not in getattr(backbone, "pretrained_cfg", {})
    return backbone in (DIGITS_CNN, *GNN_BACKBONES) or not pretrained
