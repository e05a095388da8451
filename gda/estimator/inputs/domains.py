"""All inputs of one fit or update, validated and in canonical order."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gda.data import Batch, Images, read_domain
from gda.errors import InputError
from gda.estimator.inputs.conversion import InputSchema, convert_samples
from gda.estimator.inputs.labels import LabeledSamples, encode_labels, read_labeled_samples
from gda.estimator.inputs.new_classes import extend_classes
from gda.estimator.inputs.samples import get_features, read_samples
from gda.estimator.inputs.sorting import (
    SortedSamples,
    attach_nodes,
    hash_samples,
    sort_samples,
    sort_target_files,
)
from gda.estimator.table_encoding import fit_table_encoding

NO_SAMPLES_MESSAGE = "y_labeled requires the samples that it labels, as X_labeled."
NEW_CLASS_HINT = " To add a class, pass its samples to fit_target."


@dataclass(frozen=True)
class Inputs:
    """The validated arguments of ``fit``."""

    schema: InputSchema
    classes: np.ndarray
    source: SortedSamples
    target: SortedSamples | None
    labeled_target: SortedSamples | None
    source_domains: Tensor | None = None

    @property
    def target_ids(self) -> np.ndarray:
        """Each target sample's row index in ``X_target``."""
        return self.target.row_ids if self.target else np.arange(0)

    def load_batch(self, convert: Callable[[Any], Tensor]) -> Batch:
        """Return all samples as one batch, with ``convert`` applied to each input."""
        source, labeled = self.source.load(convert), self.labeled_target
        assert self.source.labels is not None
        return Batch(
            source=source,
            labels=self.source.labels,
            target=self.target.load(convert) if self.target else source[:0],
            shots=labeled.load(convert) if labeled else None,
            shot_labels=labeled.labels if labeled else None,
            target_graph=self.target.graph if self.target else None,
            source_domains=self.source_domains,
        )

    def compute_hashes(self) -> dict[str, str | None]:
        """Return a hash of each input, under the keys that a checkpoint stores."""
        target, labeled = self.target, self.labeled_target
        return {
            "the source": hash_samples(self.source.samples),
            "the source's labels": hash_samples(self.source.labels),
            "the source's domains": hash_samples(self.source_domains),
            "the target": hash_samples(target.samples) if target else None,
            "the labelled target": hash_samples(labeled.samples) if labeled else None,
            "the labelled target's labels": hash_samples(labeled.labels) if labeled else None,
        }


@dataclass(frozen=True)
class TargetInputs:
    """The validated arguments of ``fit_target``. ``classes`` includes any new class."""

    schema: InputSchema
    classes: np.ndarray
    target: SortedSamples
    labeled_target: SortedSamples | None


def read_inputs(
    encoder: nn.Module,
    source: LabeledSamples,
    X_target: Any,
    X_labeled: Any,
    y_labeled: Any,
    source_domains: Any = None,
    legacy_order: bool = False,
) -> Inputs:
    """Read, validate and sort the inputs of one fit.

    Args:
        encoder: The module that the samples are converted for.
        source: The source's labelled rows.
        X_target: The target's samples, or ``None``.
        X_labeled: The labelled target samples, or ``None``.
        y_labeled: Their labels, unless ``X_labeled`` contains them.
        source_domains: The domain of each row of the source, labelled or not, or ``None``.
        legacy_order: Sort only a target of image files, to resume a checkpoint of version 0.1.

    Returns:
        The inputs, each in canonical order.
    """
    classes, target, labeled_target = source.classes, None, None
    sort = sort_target_files if legacy_order else sort_samples
    schema = InputSchema(columns=source.columns)
    if types := source.columns.types:
        table = fit_table_encoding(get_features(source.values), types)
        schema = replace(schema, feature_names=list(types), table=table)
    samples = convert_samples(source.values, encoder, schema, "X", source.row_ids)
    if len(classes) < 2:
        raise InputError(f"y has only one class, {classes[0]}: at least two are required.")
    if not isinstance(samples, Images):
        schema = replace(schema, sample_shape=list(get_features(samples).shape[1:]))
    indices = torch.from_numpy(np.searchsorted(classes, source.labels))
    sorted_source = attach_nodes(sort("X", samples, source.row_ids, indices), source.values)

    if X_target is not None:
        values = read_samples(X_target, list(source.class_names) or classes, schema.columns)
        samples = convert_samples(values, encoder, schema, "X_target")
        target = attach_nodes(sort("X_target", samples, np.arange(len(samples))), values)
    if isinstance(samples, Images):  # each domain has its own range; later inputs get the last
        schema = replace(schema, value_range=samples.value_range)

    if X_labeled is not None:
        labeled = read_labeled_samples(
            X_labeled, y_labeled, classes, source.class_names, schema.columns
        )
        samples = convert_samples(labeled.values, encoder, schema, "X_labeled", labeled.row_ids)
        indices = encode_labels(labeled.labels, classes, "y_labeled", NEW_CLASS_HINT)
        labeled_target = sort("X_labeled", samples, labeled.row_ids, indices)
    elif y_labeled is not None:
        raise InputError(NO_SAMPLES_MESSAGE)
    source_domains = None if legacy_order else source_domains  # version 0.1 pooled its sources
    domain_indices = _encode_domains(source_domains, source.row_count, sorted_source.row_ids)
    return Inputs(schema, classes, sorted_source, target, labeled_target, domain_indices)


def read_target_inputs(
    encoder: nn.Module,
    schema: InputSchema,
    classes: np.ndarray,
    reject: bool,
    X_target: Any,
    X_labeled: Any,
    y_labeled: Any,
) -> TargetInputs:
    """Read, validate and sort the inputs of one update.

    Args:
        encoder: The module that the samples are converted for.
        schema: The fitted model's schema.
        classes: Its classes.
        reject: Whether the label ``"unknown"`` means no class, instead of being an error.
        X_target: The new target's samples.
        X_labeled: Labelled samples, or ``None``.
        y_labeled: Their labels, unless ``X_labeled`` contains them.

    Returns:
        The inputs, each in canonical order.
    """
    if X_target is None:
        raise InputError("fit_target requires X_target, the samples to adapt to.")
    values, schema = (
        read_samples(X_target, classes, schema.columns),
        replace(schema, value_range=None),
    )
    samples = convert_samples(values, encoder, schema, "X_target")
    target = attach_nodes(sort_samples("X_target", samples, np.arange(len(samples))), values)
    if isinstance(samples, Images):
        schema = replace(schema, value_range=samples.value_range)
    if X_labeled is None:
        if y_labeled is not None:
            raise InputError(NO_SAMPLES_MESSAGE)
        return TargetInputs(schema, classes, target, None)
    if isinstance(X_labeled, str | os.PathLike) and Path(X_labeled).is_dir():
        X_labeled = read_domain(Path(X_labeled))  # as a source: all its classes may be new
    labeled = read_labeled_samples(
        X_labeled, y_labeled, classes, columns=schema.columns, allow_new_classes=True
    )
    samples = convert_samples(labeled.values, encoder, schema, "X_labeled", labeled.row_ids)
    classes, indices = extend_classes(classes, labeled.labels, reject)
    labeled_target = sort_samples("X_labeled", samples, labeled.row_ids, indices)
    return TargetInputs(schema, classes, target, labeled_target)


def _encode_domains(domains: Any, row_count: int, row_ids: np.ndarray) -> Tensor | None:
    """Return the domain index of the rows ``row_ids``, or ``None`` if they have one domain."""
    if domains is None:
        return None
    names = np.asarray(domains.cpu() if isinstance(domains, Tensor) else domains, dtype=object)
    if names.shape != (row_count,):
        raise InputError(
            f"source_domains must have one value for each of the {row_count} rows of X, not the "
            f"shape {list(names.shape)}."
        )
    indices, distinct = pd.factorize(names[row_ids], sort=True)
    if (indices < 0).any():
        raise InputError(f"source_domains has no value in row {row_ids[indices < 0].min()}.")
    return torch.from_numpy(indices) if len(distinct) > 1 else None
