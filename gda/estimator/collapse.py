"""Detecting a collapse of adversarial training, and fitting again without it."""

import copy
import math
import warnings
from dataclasses import replace

import torch
from torch import Tensor, nn

from gda.errors import CollapseWarning
from gda.estimator.config import FitConfig
from gda.estimator.fitting import FitResult, fit_network
from gda.estimator.inputs import Inputs
from gda.training import Trainer, processes

# A shorter run may predict few classes only because its classifier is not trained yet.
MIN_CHECKED_STEPS = 50
# Both are fractions of the entropy of the source's labels.
MIN_ENTROPY_RATIO, MAX_ENTROPY_DROP = 0.65, 0.25


def fit_with_collapse_check(
    config: FitConfig, trainer: Trainer, encoder: nn.Module, inputs: Inputs
) -> FitResult:
    """Call :func:`fit_network`, and again with the ramp at 0 if it predicts few target classes.

    The second fit is kept only if it predicts far more classes, so a target that lacks classes
    keeps its adaptation.

    Args:
        config: The fit's configuration. Only a method with ``may_collapse`` is checked.
        trainer: The trainer.
        encoder: The encoder, which may be trained in place.
        inputs: The samples of both domains.

    Returns:
        The fit that was kept. If it is the second, its ``plan`` has a ``collapse_reason``.
    """
    if not config.method_class.may_collapse or config.schedule.steps < MIN_CHECKED_STEPS:
        return fit_network(config, trainer, encoder, inputs)
    initial_encoder = copy.deepcopy(encoder) if config.encoder.finetune else encoder
    adapted = fit_network(config, trainer, encoder, inputs)
    source_entropy = _compute_entropy(adapted.features.labels)
    entropy = _compute_entropy(adapted.probabilities.argmax(dim=1))
    if entropy >= MIN_ENTROPY_RATIO * source_entropy:
        return adapted

    trainer.reporter.print_message("Few target classes are predicted: checking for a collapse.")
    trainer = replace(trainer, checkpoint=None, log_with=None, ramps=False)
    fallback = fit_network(config, trainer, initial_encoder, inputs)
    fallback_entropy = _compute_entropy(fallback.probabilities.argmax(dim=1))
    if fallback_entropy - entropy <= MAX_ENTROPY_DROP * source_entropy:
        return adapted
    reason = (
        "it lowered the effective number of predicted classes from "
        f"{math.exp(fallback_entropy):.1f} to {math.exp(entropy):.1f}"
    )
    message = (
        f"Adversarial training was discarded because {reason}. The model was fitted again without "
        "it: use the method auto, or lower learning_rate."
    )
    warnings.warn(message, CollapseWarning, stacklevel=2)
    return replace(fallback, plan=replace(fallback.plan, collapse_reason=reason))


def _compute_entropy(labels: Tensor) -> float:
    """Return the entropy of the main process's ``[n]`` class indices, in nats."""
    entropy = torch.special.entr(labels.bincount() / len(labels)).sum()
    return processes.broadcast_from_main(float(entropy))
