"""Forward selection of blocks of features, by cross-validation on labelled rows."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

FOLD_COUNT, SHRINKAGE = 5, 0.1
MIN_RELATIVE_GAIN, MIN_STANDARD_ERRORS = 0.05, 2


def select_blocks(base: np.ndarray, blocks: Sequence[np.ndarray], labels: np.ndarray) -> list[int]:
    """Add the best remaining block for as long as it lowers the Brier score significantly.

    A block must lower the score by 5%, and by two standard errors: one that helps less on the
    source is more likely to shift between domains than to help on the target.

    Args:
        base: ``[n, d]`` features that are always used.
        blocks: ``[n, ...]`` candidates.
        labels: ``[n]`` class indices.

    Returns:
        The indices of the selected blocks, in the order of selection.
    """
    selected: list[int] = []
    losses = _cross_validate(base, labels)
    while remaining := [index for index in range(len(blocks)) if index not in selected]:
        trials = {i: _cross_validate(np.hstack([base, blocks[i]]), labels) for i in remaining}
        best = min(remaining, key=lambda index: trials[index].mean())
        gains = losses - trials[best]
        noise = MIN_STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
        if gains.mean() <= max(noise, MIN_RELATIVE_GAIN * losses.mean()):
            break
        base, losses = np.hstack([base, blocks[best]]), trials[best]
        selected.append(best)
    return selected


def _cross_validate(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each row's out-of-fold Brier score under shrunken linear discriminant analysis."""
    features = features - features.mean(axis=0)
    features = features / np.maximum(features.std(axis=0), 1e-6)
    one_hot = (labels[:, None] == np.unique(labels)).astype(features.dtype)
    folds, gram = labels.argsort(stable=True).argsort() % FOLD_COUNT, features.T @ features
    losses = np.empty(len(labels))
    for is_held_out in (folds == fold for fold in np.unique(folds)):
        held_out, members = features[is_held_out], one_hot * ~is_held_out[:, None]
        counts = members.sum(axis=0).clip(1e-6)
        means = features.T @ members / counts
        covariance = (gram - held_out.T @ held_out - means * counts @ means.T) / counts.sum()
        weights = np.linalg.solve(covariance + SHRINKAGE * np.eye(len(gram)), means)
        logits = held_out @ weights - (means * weights).sum(axis=0) / 2 + np.log(counts)
        losses[is_held_out] = np.square(softmax(logits, axis=1) - one_hot[is_held_out]).sum(axis=1)
    return losses
