"""Validating samples, and converting them to the input type of an encoder."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_array
from torch import Tensor, nn
from torch.utils.data import Dataset
from torch_geometric.data import Data

from gda.data import DatasetImages, ImageFiles, Images
from gda.data.arrays import require_float32_resolution
from gda.data.columns import ColumnRoles
from gda.data.graphs import Nodes, read_graph
from gda.errors import InputError, NonFiniteError
from gda.estimator.inputs.samples import (
    contains_images,
    count_rows,
    get_features,
    get_first_sample,
    take_rows,
)
from gda.estimator.table_encoding import TableEncoding, convert_table
from gda.nn import ImageEncoder
from gda.nn.node_encoder import NodeEncoder

MAX_MAGNITUDE = 1e15  # 10⁸ squares of it still sum to a finite float32

EncoderInput = Tensor | Images | Nodes
"""Validated samples, in the type that an encoder receives."""


@dataclass(frozen=True)
class InputSchema:
    """The properties of the fitted inputs that apply to every later input.

    Attributes:
        sample_shape: The shape of one row, after a table is encoded; ``None`` for images.
        feature_names: The names of a table's feature columns.
        value_range: The pixel values that map to black and white in high-bit-depth images: the
            target's, or the source's without a target. ``None`` for 8-bit images.
        columns: The role of each column of a table.
        table: The encoding of its feature columns.
    """

    sample_shape: list[int] | None = None
    feature_names: list[str] | None = None
    value_range: tuple[float, float] | None = None
    columns: ColumnRoles = field(default_factory=ColumnRoles)
    table: TableEncoding | None = None


def convert_samples(
    values: Any,
    encoder: nn.Module,
    schema: InputSchema,
    name: str = "X",
    row_ids: np.ndarray | None = None,
) -> EncoderInput:
    """Validate samples, and convert them to the input type of an encoder.

    Args:
        values: The result of :func:`read_samples`.
        encoder: The module that receives them.
        schema: The properties to enforce; empty for the source itself.
        name: The argument's name, for error messages.
        row_ids: ``[n]`` the user's index of each row, for error messages.

    Returns:
        ``Images`` for an ``ImageEncoder``, ``Nodes`` for a ``NodeEncoder``; else a finite float32
        ``[n, ...]`` tensor.
    """
    if isinstance(encoder, NodeEncoder):
        return _convert_nodes(values, schema, name)
    if isinstance(values, Nodes):
        if not values.has_x:
            raise InputError(f"{name} has 0 features: this backbone requires a graph with x.")
        values = take_rows(values.graph.x, values.ids.numpy())
    are_paths = isinstance(get_first_sample(values), str | os.PathLike)
    if not isinstance(encoder, ImageEncoder):
        if are_paths or isinstance(values, Dataset):
            raise InputError(f"{name} must be feature vectors, as the source is, not images.")
        allow_nd = not isinstance(encoder, nn.Identity)
        return _convert_array(values, schema, name, allow_nd, row_ids)
    if not count_rows(values):
        raise InputError(f"{name} has no images: at least one is required.")
    if not contains_images(values):
        raise InputError(f"{name} must be images, as the source is, not feature vectors.")
    preprocessing = encoder.preprocessing
    images_class = ImageFiles if are_paths else DatasetImages
    size, channels = preprocessing.resize, len(preprocessing.mean)
    return images_class(values, size, preprocessing.interpolation, channels, schema.value_range)


def require_finite_rows(tensor: Tensor, name: str, row_ids: np.ndarray | None = None) -> None:
    """Raise ``NonFiniteError`` with the user's index of the first row that is not finite."""
    if tensor.is_floating_point() and not tensor.sum().isfinite():  # a sum allocates no mask
        invalid = np.flatnonzero(~tensor.isfinite().flatten(1).all(dim=1).cpu().numpy())
        if len(invalid):
            row = (invalid if row_ids is None else row_ids[invalid]).min()
            raise NonFiniteError(f"{name} has a NaN or an infinity in row {row}.")


def _convert_nodes(values: Any, schema: InputSchema, name: str) -> Nodes:
    """Validate the features of every node. Rows of vectors become a graph without edges."""
    x = get_features(values)
    if contains_images(x, custom_backbone=True):
        raise InputError(f"{name} must be a graph of feature vectors, not of images.")
    if not isinstance(values, Nodes):
        return read_graph(Data(x=_convert_array(x, schema, name, True, None)))
    if values.has_x and schema.sample_shape == [0]:
        raise InputError(f"{name} has x, but the source has no features: delete its x.")
    if values.has_x:
        return values.replace_features(_convert_array(x, schema, name, True, None))
    if schema.sample_shape not in (None, [0]):
        raise InputError(f"{name} has 0 features, but the source has x: set its x.")
    return values


def _convert_array(
    values: Any, schema: InputSchema, name: str, allow_nd: bool, row_ids: np.ndarray | None
) -> Tensor:
    values = convert_table(values, schema.feature_names, schema.table, name)
    try:
        with np.errstate(over="ignore"):  # the resulting infinity is reported below
            array = check_array(
                values.float().numpy() if isinstance(values, Tensor) else values,
                dtype=np.float32,
                order="C",
                force_writeable=True,
                ensure_all_finite=False,
                allow_nd=allow_nd,
            )
    except ValueError as error:
        raise InputError(f"{name} is not a numeric matrix: {error}") from error
    shape, expected_shape = list(array.shape[1:]), schema.sample_shape
    if expected_shape not in (None, shape):
        found, expected = ("×".join(map(str, sizes or ())) for sizes in (shape, expected_shape))
        raise InputError(
            f"{name} has {found} features, but DomainAdapter is expecting {expected} features as "
            "input."
        )
    if not max(array.max(), -array.min()) <= MAX_MAGNITUDE:
        index = tuple(np.argwhere(~(np.abs(array) <= MAX_MAGNITUDE))[0])
        raise NonFiniteError(
            f"{name} has the value {array[index]:.3g} in row "
            f"{index[0] if row_ids is None else row_ids[index[0]]}: values must not be NaN or "
            f"exceed {MAX_MAGNITUDE:g} in magnitude."
        )
    if expected_shape is None and array.ndim == 2:  # the source
        require_float32_resolution(values, array, name)
    # An axis of length 1 can have a negative stride even in a contiguous array.
    return torch.from_numpy(array.copy() if min(array.strides) < 0 else array)
