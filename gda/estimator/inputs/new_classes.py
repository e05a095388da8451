"""Matching the labels of an update to a model's classes, to which they may add."""

import logging
from collections import Counter
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gda.data.class_names import class_key, format_value, is_integer_label, unify_spellings
from gda.data.column_types import find_missing_cells
from gda.errors import InputError
from gda.estimator.rejection import UNKNOWN_LABEL, encode_predictions, get_unknown_label

logger = logging.getLogger(__name__)

MIN_TYPO_SIMILARITY = 0.75  # difflib's ratio for two transposed letters of four


def extend_classes(
    classes: np.ndarray, labels: np.ndarray, reject: bool
) -> tuple[np.ndarray, Tensor]:
    """Match labels to classes in any spelling, and add the other labels as new classes.

    Args:
        classes: ``[c]`` sorted classes.
        labels: ``[n]`` labels. A new class gets its most frequent spelling.
        reject: Whether ``"unknown"`` gets ``UNKNOWN_INDEX``, instead of being an error.

    Returns:
        The sorted classes, and the ``[n]`` indices of ``labels`` in them.
    """
    known: dict[Any, Any] = {UNKNOWN_LABEL: None} if reject else {}
    known |= {format_value(label): label for label in classes.tolist()}
    texts, matches = list(map(format_value, labels.tolist())), {}
    for text, _ in Counter(sorted(texts)).most_common():
        name = text if text in known else unify_spellings([text.strip()], list(known))[0] or ""
        if name not in known:
            known[name] = _parse_new_class(name, classes, is_number=labels.dtype.kind in "biuf")
            classes = np.union1d(classes, [known[name]])
        matches[text] = known[name]
    indices = encode_predictions(np.array([matches[text] for text in texts], object), classes)
    return classes, torch.from_numpy(indices)


def _parse_new_class(name: str, classes: np.ndarray, is_number: bool) -> str | int:
    """Validate the label ``name``, which is not in ``classes``, and convert it to their type."""
    if class_key(name) == UNKNOWN_LABEL or find_missing_cells(pd.Series([name])).item():
        raise InputError(
            f"The label {name!r} cannot be a new class: leave the label empty to skip its sample, "
            f"or write {UNKNOWN_LABEL!r} and set reject (--reject) if the sample is of no class."
        )
    if get_unknown_label(classes) != UNKNOWN_LABEL:
        if not is_integer_label(name):
            raise InputError(
                f"y_labeled has the new class {name!r}, but the model's classes are numbers: "
                "label it with a new integer."
            )
        return int(class_key(name))
    names: list[str] = classes.tolist()
    if is_number and not any(map(is_integer_label, names)):
        raise InputError(
            f"y_labeled has the number {name}, but the model's classes are text, as {names[0]!r} "
            "is: pass class names, not indices."
        )
    by_key = {class_key(other): other for other in names if not is_integer_label(other)}
    for key in get_close_matches(class_key(name), by_key, 1, MIN_TYPO_SIMILARITY):
        logger.warning(
            "The new class %r resembles the class %r. If it is a typo, correct it and update the "
            "previous model again.",
            name,
            by_key[key],
        )
    return name
