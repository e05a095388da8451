"""Reading and validating labels, and dropping the rows that have none."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, Subset
from torch_geometric.data import Data

from gda.data import Domain
from gda.data.class_names import are_masked_binary_labels, find_unlabeled_rows, unify_spellings
from gda.data.columns import ColumnRoles, find_column
from gda.data.frames import is_frame, normalize_frame, select_features, split_source_frame
from gda.data.graphs import Nodes, get_node_labels
from gda.errors import InputError
from gda.estimator.inputs.samples import (
    count_rows,
    read_path,
    read_samples,
    take_rows,
)


@dataclass(frozen=True)
class LabeledSamples:
    """The rows of one input that have a label.

    Attributes:
        values: ``n`` samples, in the type that the user passed.
        labels: ``[n]`` their labels.
        row_ids: ``[n]`` their row indices in the input.
        row_count: The input's length, with its unlabelled rows.
        class_names: The label of each class name, if a ``Dataset`` named its class indices.
        columns: The role of each column of a table.
    """

    values: Any
    labels: np.ndarray
    row_ids: np.ndarray
    row_count: int
    class_names: dict[str, Any] = field(default_factory=dict)
    columns: ColumnRoles = field(default_factory=ColumnRoles)

    @cached_property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted."""
        return np.unique(self.labels)


def read_labeled_samples(
    X: Any,
    y: Any,
    classes: np.ndarray | None = None,
    class_names: Mapping[str, Any] | None = None,
    columns: ColumnRoles | None = None,
    allow_new_classes: bool = False,
) -> LabeledSamples:
    """Read the source or the labelled target, and drop its unlabelled rows.

    Args:
        X: The samples.
        y: ``[n]`` labels, or ``None`` to use those in ``X``.
        classes: The source's classes if ``X`` is the labelled target; else ``None``.
        class_names: The source's :attr:`LabeledSamples.class_names`.
        columns: The known roles of a table's columns.
        allow_new_classes: Whether ``X`` may name a class that is not in ``classes``.

    Returns:
        The rows that have a label, in their given order.
    """
    name = "y" if classes is None else "y_labeled"
    X = read_path(X, list(class_names) if class_names else classes, columns)
    # Group and time columns connect only the rows that are predicted.
    values: Any = (X.nodes or X.samples) if isinstance(X, Domain) else read_samples(X)
    columns = X.columns if isinstance(X, Domain) else columns or ColumnRoles()
    if is_frame(X) and classes is None:
        values, y, columns = split_source_frame(values, y, columns)
    elif is_frame(X) and y is None and (label := find_column(map(str, values), columns.label)):
        y = values[label]
    elif isinstance(X, Data | Nodes) and is_frame(values.graph.x) and classes is None:
        features, columns = select_features(normalize_frame(values.graph.x), columns, "X")
        values = values.replace_features(features)
    elif not is_frame(values):
        columns = replace(columns, types=None)
    own_names: list[str] = []
    if y is None or ((classes is None or class_names) and _are_own_targets(X, y)):
        y, own_names = _read_own_labels(X)
        if y is not None and classes is not None and not isinstance(X, Data):
            y = _match_class_names(y, own_names, classes, class_names or {}, allow_new_classes)
    row_count = count_rows(values)
    if isinstance(X, Data) and X.x is None and y is not None and count_rows(y) > row_count:
        raise InputError(
            f"The graph has {row_count} nodes, but {name} has {count_rows(y)} labels: set its "
            "num_nodes if the last nodes have no edges."
        )
    labels, row_ids = validate_labels(y, row_count, name, classes)
    if isinstance(X, Data) and classes is None and are_masked_binary_labels(np.unique(labels)):
        labels, row_ids = validate_labels(y, row_count, name, np.arange(2))
    if len(row_ids) < row_count:
        values = take_rows(values, row_ids)
    indices = {key: index for index, key in enumerate(own_names)}
    return LabeledSamples(values, labels, row_ids, row_count, indices, columns)


def validate_labels(
    labels: Any, row_count: int, name: str, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Validate labels, and drop the missing ones.

    Args:
        labels: One label for each row.
        row_count: The expected length.
        name: The argument's name, for error messages.
        classes: The source's classes, if known. They decide whether ``-1`` is a class.

    Returns:
        The labels that are not missing, and their row indices.
    """
    if labels is None:  # in the wording that scikit-learn's checks expect
        raise InputError(f"DomainAdapter requires {name} to be passed, but the target y is None.")
    if isinstance(labels, Tensor):
        labels = labels.detach().cpu()
    elif isinstance(labels, np.ma.MaskedArray):
        labels = np.array(labels.tolist(), dtype=object)  # a masked label becomes None
    elif isinstance(labels, list | tuple):
        labels = np.array(labels, dtype=object)  # else a NaN among strings becomes "nan"
    try:
        array = column_or_1d(labels, warn=True)
        row_ids = np.flatnonzero(~find_unlabeled_rows(array, classes))
        present = np.array(array[row_ids].tolist()) if array.dtype == object else array[row_ids]
        assert_all_finite(present, input_name=name)
        with warnings.catch_warnings():
            # One sample for each class is ordinary in a labelled target.
            warnings.filterwarnings("ignore", "The number of unique classes")
            check_classification_targets(present)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} must give each sample one class, all strings or all integers ({error})"
        ) from error
    if len(array) != row_count:
        raise InputError(f"There are {row_count} samples, but {name} has {len(array)} labels.")
    if not len(row_ids):
        raise InputError(f"{name} has no label: it is empty, or every row is NaN, None or ''.")
    return present, row_ids


def encode_labels(labels: Any, classes: np.ndarray, name: str, hint: str = "") -> Tensor:
    """Return the ``[n]`` indices of ``labels`` in ``classes``; an error names ``name``."""
    indices = {label: index for index, label in enumerate(classes.tolist())}
    try:
        encoded = [indices[label] for label in np.asarray(labels).tolist()]
    except KeyError as error:
        raise InputError(
            f"{name} contains {error}, which is not a class of the source, as "
            f"{next(iter(indices))!r} is.{hint}"
        ) from None
    return torch.tensor(encoded, dtype=torch.long)


def _are_own_targets(X: Any, y: Any) -> bool:
    """Return whether ``y`` is ``X.targets``, whose meaning depends on ``X.classes``."""
    if not isinstance(X, Dataset) or getattr(X, "target_transform", None) is not None:
        return False
    return np.array_equal(getattr(X, "targets", ()), y)


def _read_own_labels(X: Any) -> tuple[list[Any] | None, list[str]]:
    """Return the labels that ``X`` contains, and the class names if the labels index them."""
    if isinstance(X, Domain):
        return (X.labels if X.classes else None), []
    if isinstance(X, Data):
        return _read_training_labels(X), []
    if isinstance(X, Subset):
        labels, names = _read_own_labels(X.dataset)
        return (labels and [labels[row] for row in X.indices]), names
    if isinstance(X, ConcatDataset):
        parts = [_read_own_labels(part) for part in X.datasets]
        if any(labels is None for labels, _ in parts):
            return None, []
        names = parts[0][1]
        if all(own for _, own in parts) and any(own != names for _, own in parts):
            return [own[index] for labels, own in parts for index in labels or ()], []
        return [label for labels, _ in parts for label in labels or ()], names
    if not isinstance(X, Dataset):
        return None, []
    dataset: Any = X
    if hasattr(dataset, "targets") and getattr(dataset, "target_transform", None) is None:
        targets, names = np.asarray(dataset.targets), list(map(str, getattr(X, "classes", ())))
        are_indices = targets.dtype.kind in "iu" and np.isin(targets, range(len(names))).all()
        return targets.tolist(), names if are_indices else []
    if count_rows(dataset) and isinstance(dataset[0], tuple | list) and len(dataset[0]) > 1:
        return [np.asarray(dataset[row][1]).item() for row in range(len(dataset))], []
    return None, []


def _read_training_labels(graph: Data) -> Any:
    """Return ``graph.y``, with ``None`` for each node that is not in its ``train_mask``."""
    labels = get_node_labels(graph)
    if labels is None or "train_mask" not in graph:
        return labels
    mask, labels = (
        np.array(values.tolist() if isinstance(values, Tensor) else values, dtype)
        for values, dtype in [(graph.train_mask, None), (labels, object)]
    )
    if mask.shape != labels.shape[:1] or not np.isin(mask, [0, 1]).all() or not mask.any():
        raise InputError(
            f"train_mask must be a boolean mask of shape {list(labels.shape[:1])} that selects a "
            f"node, not {mask.dtype} of shape {list(mask.shape)}. To use every label, pass the "
            "graph's y as an argument."
        )
    labels[mask == 0] = None
    return labels


def _match_class_names(
    labels: list[Any],
    own_names: list[str],
    classes: np.ndarray,
    class_names: Mapping[str, Any],
    allow_new_classes: bool,
) -> list[Any]:
    """Translate the labels that ``X_labeled`` contains to the source's, by class name."""
    names = [own_names[index] for index in labels] if own_names else labels
    if not all(isinstance(name, str | None) for name in names):
        return labels
    known: dict[Any, Any] = dict(class_names) or {str(label): label for label in classes.tolist()}
    names = unify_spellings(names, list(known))
    unknown = [name for name in names if name is not None and name not in known]
    if not unknown:
        return [known.get(name) for name in names]
    if not class_names and classes.tolist() == list(range(len(own_names))):
        return labels  # the source has no names, and both number equally many classes
    if allow_new_classes:
        return names
    raise InputError(
        f"X_labeled has the class {unknown[0]!r}, which is not a class of the source, as "
        f"{next(iter(known))!r} is: rename it, or pass y_labeled."
    )
