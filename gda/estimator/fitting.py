"""The steps of a fit: extracting features, training the network and labelling the target."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gda.data import Batch, Images, decode_all
from gda.errors import FinetuningWarning
from gda.estimator.config import (
    CUSTOM_BACKBONE,
    EncoderConfig,
    FitConfig,
    Parameters,
    create_method,
)
from gda.estimator.inputs import EncoderInput, Inputs
from gda.estimator.network import Network
from gda.estimator.user_graph import UserGraphBuilder
from gda.methods import Method
from gda.nn import ImageEncoder
from gda.nn.node_encoder import NodeEncoder
from gda.training import Checkpoint, History, Reporter, Trainer, cached_features, encode
from gda.training.batches import use_seed
from gda.training.finetuning import finetune_encoder

# Each stage has its own random stream, so that none depends on what another one draws.
ENCODER_STREAM, METHOD_STREAM, TRANSDUCTION_STREAM = range(3)
# Novelty needs only a sample of the source, which saves encoding all of it after fine-tuning.
NOVELTY_SOURCE_ROWS = 20_000
ENCODING_CHUNK_ROWS = 2048

Extractor = Callable[[EncoderInput], Tensor]
"""A function from ``n`` samples to their ``[n, d]`` features."""


@dataclass(frozen=True)
class FitResult:
    """The outcome of :func:`fit_network`.

    Attributes:
        network: The trained network.
        history: Its losses and snapshots.
        features: Its encoder's ``[n, d]`` features of each domain.
        plan: The encoder's configuration, with the reason for any discarded training.
        probabilities: The result of :func:`label_target`.
    """

    network: Network
    history: History
    features: Batch
    plan: EncoderConfig
    probabilities: Tensor


def initialize_encoder(config: FitConfig, encoder: nn.Module, inputs: Inputs) -> None:
    """Fit a node encoder to ``inputs``, or initialize the lazy layers of any other encoder."""
    with use_seed(config.device, config.seed, ENCODER_STREAM):
        if isinstance(encoder, NodeEncoder):
            encoder.fit(inputs.load_batch(decode_images))
        elif any(map(nn.parameter.is_lazy, encoder.state_dict().values())):
            with torch.no_grad():
                encoder.eval()(inputs.load_batch(decode_images).source[:1])


def fit_network(
    config: FitConfig, trainer: Trainer, encoder: nn.Module, inputs: Inputs
) -> FitResult:
    """Build a network around ``encoder``, train it on ``inputs`` and label the target."""
    extract = partial(extract_features, encoder, config.encoder, config.device, trainer.reporter)
    if config.encoder.finetune:
        domains = inputs.load_batch(decode_images)
        network = build_network(config, encoder, inputs, extract(domains.source[:1]).size(1))
        history, features, plan = train_with_encoder(config, trainer, network, domains, extract)
    else:
        features = inputs.load_batch(extract)
        network = build_network(config, encoder, inputs, features.source.size(1))
        history, plan = train_on_features(trainer, network, features), config.encoder
    return FitResult(network, history, features, plan, label_target(config, network, features))


def extract_features(
    encoder: nn.Module,
    config: EncoderConfig,
    device: torch.device,
    reporter: Reporter,
    samples: EncoderInput,
) -> Tensor:
    """Encode samples, through the feature cache if the backbone is named and frozen.

    Args:
        encoder: The encoder, which is not modified.
        config: Its configuration.
        device: The device to run it on.
        reporter: Receives the progress.
        samples: ``n`` images or nodes, or a ``[n, ...]`` tensor.

    Returns:
        Float32 ``[n, d]`` features on the CPU.
    """
    if len(samples) == 1:  # a server that predicts single images would add a cache file per call
        return encode(encoder, samples, device)
    # The weights of a custom module do not determine its output, so they cannot key the cache.
    is_cacheable = not config.finetune and config.backbone != CUSTOM_BACKBONE
    if is_cacheable and isinstance(samples, Images) and isinstance(encoder, ImageEncoder):
        return cached_features(encoder, samples, device, reporter)
    return encode(encoder, samples, device, reporter)


def decode_images(samples: EncoderInput) -> Any:
    """Return images as uint8 ``[n, channels, height, width]``, and other samples unchanged."""
    return decode_all(samples) if isinstance(samples, Images) else samples


def build_network(
    config: FitConfig, encoder: nn.Module, inputs: Inputs, in_features: int
) -> Network:
    """Build the untrained network.

    Args:
        config: The fit's configuration.
        encoder: The network's encoder.
        inputs: The inputs, for their class count and row indices.
        in_features: The number of features that ``encoder`` outputs.

    Returns:
        The network, on the CPU.
    """
    options, target_ids = dict(config.options), inputs.target_ids
    if options.get("graph") is not None:
        options["graph"] = UserGraphBuilder(options["graph"], inputs.source, inputs.target)
    with use_seed(config.device, config.seed, METHOD_STREAM):
        method = create_method(
            config.method_class, in_features, len(inputs.classes), len(target_ids), options
        )
    return Network(encoder, method, options.get("reject", False))


def build_trainer(
    config: FitConfig, parameters: Parameters, identity: Mapping[str, Any] | None
) -> Trainer:
    """Build the trainer, with a checkpoint of the run ``identity`` unless that is ``None``."""
    return Trainer(
        config.schedule,
        config.device,
        config.seed,
        checkpoint=Checkpoint(Path(parameters["checkpoint"]), identity) if identity else None,
        snapshot_every=parameters["snapshot_every"],
        log_with=parameters["log_with"],
        log_dir=parameters["log_dir"],
        compile=parameters["compile"],
        reporter=Reporter(parameters["verbose"]),
    )


def train_on_features(trainer: Trainer, network: Network, features: Batch) -> History:
    """Train ``network.method`` on ``features``, which are standardised if it has parameters."""
    if _has_parameters(network.method):
        network.standardizer.fit(features.source)
        features = features.map(network.standardizer)
    graph = network.select_unused_graph(features.target_graph)
    return trainer.fit(network.method, replace(features, target_graph=graph))


def train_with_encoder(
    config: FitConfig, trainer: Trainer, network: Network, domains: Batch, extract: Extractor
) -> tuple[History, Batch, EncoderConfig]:
    """Train all of ``network``, and warn if a pretrained encoder is rolled back.

    Args:
        config: The fit's configuration.
        trainer: The trainer.
        network: The untrained network.
        domains: All decoded samples.
        extract: Applies ``network.encoder``.

    Returns:
        The history, the result of :func:`encode_domains`, and ``config.encoder`` with any
        ``rollback_reason``.
    """
    if not (config.fits_frozen_first and _has_parameters(network.method)):
        history = trainer.fit(network.method, domains, network.encoder)
        return history, encode_domains(extract, domains), config.encoder
    # A user's graph function receives row indices, which a subsample would shift.
    max_rows = NOVELTY_SOURCE_ROWS if config.options.get("graph") is None else len(domains.source)
    encode_all = partial(encode_domains, extract, max_source_rows=max_rows)
    result = finetune_encoder(trainer, network.method, network.encoder, domains, encode_all)
    network.method, network.standardizer = result.method, result.standardizer
    if reason := result.rollback_reason:
        message = (
            f"Fine-tuning was discarded because {reason}. The model uses the frozen backbone: "
            "lower backbone_rate to try again."
        )
        warnings.warn(message, FinetuningWarning, stacklevel=2)
    return result.history, result.features, replace(config.encoder, rollback_reason=reason)


def encode_domains(
    extract: Extractor, domains: Batch, max_source_rows: int = NOVELTY_SOURCE_ROWS
) -> Batch:
    """Encode the target, and a sample of the source with every class.

    Args:
        extract: The encoder.
        domains: All decoded samples.
        max_source_rows: The approximate size limit of the sample.

    Returns:
        Their ``[n, d]`` features.
    """
    labels = domains.labels
    first_of_class = torch.from_numpy(np.unique(labels.numpy(), return_index=True)[1])
    evenly_spaced = torch.arange(0, len(labels), -(-len(labels) // max_source_rows))
    rows = torch.cat([first_of_class, evenly_spaced]).unique()
    # In chunks, because indexing copies memory-mapped images into memory.
    chunks = rows.split(ENCODING_CHUNK_ROWS) if isinstance(domains.source, Tensor) else [rows]
    source = torch.cat([extract(domains.source[ids]) for ids in chunks])
    return replace(
        domains,
        source=source,
        labels=labels[rows],
        source_domains=None if domains.source_domains is None else domains.source_domains[rows],
        target=extract(domains.target) if len(domains.target) else source[:0],
        shots=None if domains.shots is None else extract(domains.shots),
    )


@torch.no_grad()
def label_target(config: FitConfig, network: Network, features: Batch) -> Tensor:
    """Label the fitted target, and fit ``network.novelty`` to the result.

    Args:
        config: The fit's configuration.
        network: The trained network. It is moved to the device and set to evaluation mode.
        features: The encoder's ``[n, d]`` features of each domain.

    Returns:
        ``[targets, classes]`` probabilities on the CPU, in the order of ``features.target``.
    """
    network.to(config.device).eval()
    features = features.map_fields(lambda tensor: tensor.to(config.device))
    with use_seed(config.device, config.seed, TRANSDUCTION_STREAM):
        probabilities = predict_target(network, features)
        if network.novelty is not None:
            network.novelty.fit(features, probabilities.to(config.device))
    return probabilities


def predict_target(network: Network, features: Batch) -> Tensor:
    """Return the ``[targets, classes]`` CPU probabilities of the target that was just fitted."""
    method, target = network.method, features.target
    if not len(target):
        return torch.empty(0, method.num_classes)
    target = network.standardizer(target) if _has_parameters(method) else target
    return network.smooth_probabilities(method.transduce(target).cpu(), features.target_graph)


def _has_parameters(method: Method) -> bool:
    return next(method.parameters(), None) is not None
