"""Exporting ``predict_proba`` and ``novelty`` as an ONNX model."""

import copy
import json
import logging
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import torch
from sklearn.utils.validation import check_is_fitted

from gda.errors import GDAError, InputError
from gda.estimator.adapter import DomainAdapter
from gda.estimator.network import use_default_torch_state
from gda.estimator.table_encoding import TableEncoder
from gda.files import stage_directory
from gda.nn import ImageEncoder
from gda.nn.node_encoder import NodeEncoder

MAX_EMBEDDED_BYTES = 1536 * 2**20  # protobuf limits one file, graph included, to 2 GB


@use_default_torch_state()
def export_onnx(model: DomainAdapter, path: str | Path) -> None:
    """Write a fitted model as ONNX, with the outputs ``probabilities`` and ``novelty``.

    The input is ``images``, uint8 ``[n, channels, resize, resize]``, which the model crops and
    normalises; or ``features``, float32 ``[n, d]``. The metadata contains, as JSON, ``classes``,
    ``reject``, ``novelty_threshold`` and, for images, ``preprocessing`` and ``value_range``. For a
    table, it contains ``columns``, and ``features`` holds numbers, days since 1970 and category
    indices. With ``reject``, ``predict`` labels a sample unknown above the threshold.

    Args:
        model: A fitted estimator.
        path: The file to write. Weights of over 1.5 GiB are written to ``<path>.data``.
    """
    check_is_fitted(model)
    if isinstance(model.network_.encoder, NodeEncoder):
        raise InputError(
            f"ONNX export does not support {type(model.network_.encoder).__name__}, whose input is "
            "a graph: use save and DomainAdapter.load."
        )
    if find_spec("onnxscript") is None:
        raise GDAError("Exporting needs the 'export' extra: pip install onnx onnxscript.")
    network, path = copy.deepcopy(model.network_).cpu().eval(), Path(path)
    metadata = {
        "classes": model.classes_.tolist(),
        "reject": bool(model.reject),
        "novelty_threshold": network.novelty_threshold,
    }
    if isinstance(network.encoder, ImageEncoder):
        preprocessing = network.encoder.preprocessing
        metadata["preprocessing"] = vars(preprocessing)
        metadata["value_range"] = model.schema_.value_range
        shape = (2, len(preprocessing.mean), preprocessing.resize, preprocessing.resize)
        input_name, example = "images", torch.zeros(shape, dtype=torch.uint8)
    elif table := model.schema_.table:
        metadata["columns"] = {name: asdict(column) for name, column in table.items()}
        network.encoder = torch.nn.Sequential(TableEncoder(table).float(), network.encoder)
        input_name, example = "features", torch.zeros(2, len(table))
    else:
        input_name, example = "features", torch.zeros([2, *(model.schema_.sample_shape or ())])

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=[input_name],
            output_names=["probabilities", "novelty"],
            dynamic_shapes=({0: "n"},),
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the user's machine
    weight_bytes = sum(tensor.nbytes for tensor in network.state_dict().values())
    with stage_directory(path.parent) as staging:
        program.save(staging / path.name, external_data=weight_bytes > MAX_EMBEDDED_BYTES)
