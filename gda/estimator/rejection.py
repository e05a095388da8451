"""The label of a sample that belongs to no class, and its class index."""

from typing import Any

import numpy as np

from gda.errors import InputError

UNKNOWN_LABEL, UNKNOWN_INDEX = "unknown", -1


def get_unknown_label(classes: np.ndarray) -> Any:
    """Return ``"unknown"`` if ``classes`` are text, and ``-1`` if they are numbers."""
    return UNKNOWN_LABEL if classes.dtype.kind in "OSU" else -1


def require_no_unknown_class(classes: Any) -> None:
    """Raise ``InputError`` if the label of rejected samples is also one of ``classes``."""
    classes = np.asarray(classes)
    if (label := get_unknown_label(classes)) in classes.tolist():
        raise InputError(f"reject assigns {label!r}, which is a source class: rename it.")


def decode_labels(indices: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the labels of ``[n]`` indices in ``classes``, which may be ``UNKNOWN_INDEX``."""
    if (indices == UNKNOWN_INDEX).any():
        require_no_unknown_class(classes)
        classes = np.append(classes, get_unknown_label(classes))
    return classes[indices]


def encode_predictions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the ``[n]`` indices of ``labels`` in ``classes``, or else ``UNKNOWN_INDEX``."""
    indices = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([indices.get(label, UNKNOWN_INDEX) for label in labels.tolist()], np.int64)
