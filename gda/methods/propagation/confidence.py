"""Calibrating the probabilities on a target without labels."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from gda.methods.propagation.constants import LABEL_NOISE, SHARPNESS


def estimate_accuracy(logits: Tensor, source_logits: Tensor, bias: Tensor) -> float:
    """Estimate the share of correct predictions.

    Self-training makes the model as sure of its errors as of the rest. Its confidence is therefore
    multiplied by its agreement with the source's class means, which falls as errors spread. That
    is averaged with and without the estimated prior, which may be what is wrong.

    Args:
        logits: ``[n, c]`` the adapted model's logits.
        source_logits: ``[n, c]`` the logits of the source's class means.
        bias: ``[c]`` the estimated log-prior.

    Returns:
        A value from 0 to 1.
    """
    confidence, labels = (SHARPNESS * logits).softmax(dim=1).max(dim=1)
    source_labels = torch.stack([source_logits, source_logits + bias]).argmax(dim=2)
    estimate = confidence.mean() * (labels == source_labels).float().mean()
    # Without a shift, the logits are calibrated as they are.
    return float(estimate.minimum(logits.softmax(dim=1).amax(dim=1).mean()))


def fit_temperature(logits: Tensor, accuracy: float) -> float:
    """Return the divisor of the ``[n, c]`` logits that makes the mean confidence ``accuracy``."""

    def compute_error(log_temperature: float) -> float:
        confidence = (logits / math.exp(log_temperature)).softmax(dim=1).amax(dim=1).mean()
        return abs(float(confidence) - accuracy)

    bounds = (0, -math.log(LABEL_NOISE))
    return math.exp(minimize_scalar(compute_error, bounds=bounds, options={"xatol": LABEL_NOISE}).x)
