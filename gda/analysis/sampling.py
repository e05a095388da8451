"""Seeded subsampling, which bounds the run time of each analysis, and input validation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gda.errors import InputError


def sample_indices(row_count: int, limit: int, seed: int = 0) -> np.ndarray:
    """Draw ``min(row_count, limit)`` distinct row indices, in ascending order."""
    generator = np.random.default_rng(seed)
    return np.sort(generator.choice(row_count, min(row_count, limit), replace=False))


def sample_balanced_indices(labels: Any, limit: int, seed: int = 0) -> np.ndarray:
    """Draw at most ``limit`` ascending row indices, as evenly by class as ``labels`` allows."""
    classes = np.unique(np.asarray(labels), return_inverse=True)[1]
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    indices = shuffled[np.argsort(classes[shuffled], stable=True)]
    rank_in_class = np.arange(len(indices)) - np.searchsorted(classes[indices], classes[indices])
    return np.sort(indices[np.argsort(rank_in_class, stable=True)[:limit]])


def sample_features(values: Any, name: str, limit: int) -> tuple[Tensor, np.ndarray]:
    """Validate the argument ``name``, and return at most ``limit`` rows and their indices."""
    features = validate_matrix(values, name)
    indices = sample_indices(len(features), limit)
    return features[indices], indices


def validate_matrix(values: Any, name: str) -> Tensor:
    """Convert the argument ``name`` to a non-empty float32 ``[n, d]`` tensor on the CPU."""
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
    if values.ndim != 2 or not values.numel():
        raise InputError(f"{name} must have shape [samples, features], got {[*values.shape]}.")
    return values.detach().cpu().float()


def validate_vector(values: Any, length: int, name: str) -> np.ndarray:
    """Convert the argument ``name`` to an array of shape ``[length]``."""
    array = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if array.shape != (length,):
        raise InputError(f"{name} must have shape [{length}], got {[*array.shape]}.")
    return array
