"""Adapting a fitted model to a new target, without the source."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from gda.data import Batch
from gda.estimator.answers import Answers, hash_each_sample
from gda.estimator.config import Parameters, draw_seed
from gda.estimator.fitting import (
    METHOD_STREAM,
    extract_features,
    predict_target,
)
from gda.estimator.inputs import SortedSamples, TargetInputs
from gda.estimator.network import Network
from gda.estimator.rejection import UNKNOWN_INDEX
from gda.estimator.storage import FittedState, restore_network
from gda.estimator.target import FittedTarget, build_fitted_target
from gda.estimator.user_graph import UserGraphBuilder
from gda.training import Reporter, choose_device
from gda.training.batches import use_seed


@torch.no_grad()
def update_state(
    parameters: Parameters, state: FittedState, inputs: TargetInputs
) -> tuple[FittedState, FittedTarget]:
    """Adapt a copy of a fitted model to a new target.

    Args:
        parameters: The estimator's parameters.
        state: Its fitted state, which is not modified. The result shares only the encoder.
        inputs: The new target and its labelled samples.

    Returns:
        The new state, and the target with its predictions.
    """
    device, encoder = choose_device(parameters["device"]), state.network.encoder
    if parameters["graph"] is not None:
        builder = UserGraphBuilder(parameters["graph"], None, inputs.target)
        parameters = {**parameters, "graph": builder}
    network = _copy_network(parameters, state)
    class_indices = np.searchsorted(inputs.classes, state.classes)
    if len(inputs.classes) > len(state.classes):
        network.add_classes(torch.from_numpy(class_indices).to(device), len(inputs.classes))

    reporter = Reporter(parameters["verbose"])
    extract = partial(extract_features, encoder, state.encoder_config, device, reporter)
    target = inputs.target.load(extract)
    graph = network.select_unused_graph(inputs.target.graph)
    features = Batch(target[:0], torch.arange(0), target, target_graph=graph)
    if labeled := inputs.labeled_target:
        features = replace(features, shots=labeled.load(extract), shot_labels=labeled.labels)
    answers = state.answers.renumber_classes(class_indices)
    features = _add_earlier_answers(features, answers, inputs.target, labeled)

    with use_seed(device, draw_seed(parameters["random_state"]), METHOD_STREAM):
        features = features.map_fields(lambda tensor: tensor.to(device))
        network.method.adapt(features.map(network.standardizer))
        probabilities = predict_target(network, features)
        if network.novelty is not None:
            network.novelty.adapt(features)

    answers = answers.add_samples(labeled)
    fitted = build_fitted_target(
        network, inputs.target, target, probabilities, answers, parameters["reject"]
    )
    transduction = fitted.get_labels(inputs.classes)
    config = state.encoder_config
    return FittedState(
        network, config, inputs.schema, inputs.classes, transduction, answers
    ), fitted


def _copy_network(parameters: Parameters, state: FittedState) -> Network:
    """Rebuild the method as ``load`` does, so that saving a model changes no later update."""
    network = state.network
    network = restore_network(
        parameters,
        state.encoder_config,
        network.encoder,
        state.classes,
        network.method.in_features,
        len(state.transduction),
        network.state_dict(),
    )
    if getattr(network.method, "reject", False):  # the update fits the unknown component
        network.novelty = None
    return network


def _add_earlier_answers(
    features: Batch, answers: Answers, target: SortedSamples, labeled: SortedSamples | None
) -> Batch:
    """Label the target rows that have an answer, and drop the labelled rows of no class."""
    keys = hash_each_sample(target.samples)
    rows, labels = answers.find_rows(keys)
    is_current = ~np.isin(keys[rows], hash_each_sample(labeled.samples) if labeled else [])
    shots, shot_labels = features.target[rows[is_current]], torch.from_numpy(labels[is_current])
    if features.shots is not None and features.shot_labels is not None:
        shots = torch.cat([shots, features.shots])
        shot_labels = torch.cat([shot_labels, features.shot_labels])
    if not (is_known := shot_labels != UNKNOWN_INDEX).any():
        return replace(features, shots=None, shot_labels=None)
    return replace(features, shots=shots[is_known], shot_labels=shot_labels[is_known])
