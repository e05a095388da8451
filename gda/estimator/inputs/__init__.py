"""Validating samples and labels, and sorting rows into an order that depends only on content."""

from gda.estimator.inputs.conversion import (
    EncoderInput,
    InputSchema,
    convert_samples,
    require_finite_rows,
)
from gda.estimator.inputs.domains import Inputs, TargetInputs, read_inputs, read_target_inputs
from gda.estimator.inputs.labels import (
    LabeledSamples,
    encode_labels,
    read_labeled_samples,
    validate_labels,
)
from gda.estimator.inputs.samples import contains_images, read_samples, take_rows
from gda.estimator.inputs.sorting import SortedSamples, hash_samples, sort_samples

__all__ = [
    "EncoderInput",
    "InputSchema",
    "Inputs",
    "LabeledSamples",
    "SortedSamples",
    "TargetInputs",
    "contains_images",
    "convert_samples",
    "encode_labels",
    "hash_samples",
    "read_inputs",
    "read_labeled_samples",
    "read_samples",
    "read_target_inputs",
    "require_finite_rows",
    "sort_samples",
    "take_rows",
    "validate_labels",
]
