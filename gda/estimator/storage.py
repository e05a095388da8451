"""The saved form of a model, in JSON and safetensors, and the identity of a resumable run."""

import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import xxhash
from torch import Tensor, nn

from gda.data import ColumnRoles
from gda.errors import InputError
from gda.estimator.answers import Answers
from gda.estimator.config import (
    EncoderConfig,
    Parameters,
    build_encoder,
    create_method,
    resolve_method,
    resolve_method_config,
)
from gda.estimator.inputs import Inputs, InputSchema
from gda.estimator.migrations import migrate_config, migrate_method
from gda.estimator.network import Network
from gda.estimator.rejection import decode_labels, encode_predictions
from gda.estimator.table_encoding import ColumnEncoding
from gda.files import hash_file, stage_directory, write_bytes, write_json
from gda.names import is_built_in
from gda.nn import ImageEncoder, Preprocessing
from gda.training import choose_device, processes
from gda.training.checkpoint import serialize_tensors
from gda.training.feature_cache import hash_module
from gda.version import __version__

FORMAT_VERSION = 2
CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
RUNTIME_PARAMETERS = ("device", "compile", "checkpoint", "log_with", "log_dir", "verbose")
"""The parameters that affect no result, and are not saved."""
CODE_KEY, ROW_ORDER_KEY = "not_saved", "the row order"


@dataclass(frozen=True)
class FittedState:
    """What a saved model contains besides the estimator's parameters.

    Attributes:
        network: The trained network.
        encoder_config: The configuration of its encoder.
        schema: The properties that inputs must match.
        classes: ``[classes]`` the source's labels.
        transduction: ``[targets]`` the label of each row of the fitted target.
        answers: The labels that the user has given to target samples.
    """

    network: Network
    encoder_config: EncoderConfig
    schema: InputSchema
    classes: np.ndarray
    transduction: np.ndarray
    answers: Answers


def save_model(directory: Path, parameters: Parameters, state: FittedState) -> None:
    """Write ``config.json`` and ``model.safetensors``, in the main process only.

    Args:
        directory: The destination. Only a saved gda model is overwritten.
        parameters: The estimator's parameters.
        state: Its fitted state.
    """
    if not processes.is_main():
        return
    if (directory / CONFIG_FILE).exists() or (directory / WEIGHTS_FILE).exists():
        try:
            _read_config(directory)
        except InputError:
            message = f"Saving would replace files in {directory} that are not gda's."
            raise InputError(message) from None
    network, encoder = state.network, state.network.encoder
    config = {
        "format_version": FORMAT_VERSION,
        "gda_version": __version__,
        "parameters": get_result_parameters(parameters),
        "plan": vars(state.encoder_config),
        "classes": state.classes.tolist(),
        "in_features": network.method.in_features,
        **asdict(state.schema),
        "preprocessing": vars(encoder.preprocessing) if isinstance(encoder, ImageEncoder) else None,
    }
    transduction = torch.from_numpy(encode_predictions(state.transduction, state.classes))
    tensors = network.state_dict() | state.answers.get_tensors() | {"transduction": transduction}
    with stage_directory(directory) as staging:
        write_bytes(staging / WEIGHTS_FILE, serialize_tensors(tensors))
        write_json(staging / CONFIG_FILE, config)


def load_model(
    directory: Path, defaults: Parameters, overrides: Parameters
) -> tuple[dict[str, Any], FittedState]:
    """Read a saved model, without importing any code that it names.

    Args:
        directory: The directory that :func:`save_model` wrote.
        defaults: The default of each of the estimator's parameters.
        overrides: Parameters that replace the saved ones.

    Returns:
        The estimator's parameters, and its fitted state.
    """
    config = _read_config(directory)
    try:
        tensors = safetensors.torch.load((directory / WEIGHTS_FILE).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{directory / WEIGHTS_FILE} is missing, truncated or not a safetensors file; pickled "
            "weights are never opened."
        ) from error
    try:
        migrate_config(config)
        parameters = {**defaults, **_restore_parameters(config["parameters"], overrides)}
        if unknown := sorted(parameters.keys() - defaults.keys()):
            raise TypeError(f"unknown parameter {unknown[0]!r}")
        return parameters, _restore_state(parameters, config, tensors)
    except (KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"The model in {directory} does not match its {CONFIG_FILE} or the arguments of load "
            f"({cause})."
        ) from error


def restore_network(
    parameters: Parameters,
    encoder_config: EncoderConfig,
    encoder: nn.Module,
    classes: np.ndarray,
    in_features: int,
    num_targets: int,
    tensors: Mapping[str, Tensor],
) -> Network:
    """Build a network, and copy a fitted network's tensors into it.

    Args:
        parameters: The estimator's parameters.
        encoder_config: The configuration of ``encoder``.
        encoder: The network's encoder.
        classes: The fitted classes.
        in_features: The number of features that ``encoder`` outputs.
        num_targets: The fitted target's row count.
        tensors: The fitted network's ``state_dict``.

    Returns:
        The network, on its device and in evaluation mode.
    """
    models_unknown = not any(key.startswith("novelty.") for key in tensors)
    method_class, options = resolve_method_config(
        parameters, encoder_config.finetune, classes, has_target=num_targets > 0
    )
    options |= {"reject": True} if models_unknown else {}
    with torch.random.fork_rng([]):
        method = create_method(method_class, in_features, len(classes), num_targets, options)
    network = Network(encoder, migrate_method(method, tensors), models_unknown)
    network.load_state_dict(tensors)
    return network.to(choose_device(parameters["device"])).eval()


def get_result_parameters(parameters: Parameters) -> dict[str, Any]:
    """Return the ``parameters`` that affect the result, as JSON. Code becomes a name and a hash."""
    result = {
        name: _convert_to_json(value)
        for name, value in parameters.items()
        if name not in RUNTIME_PARAMETERS
    }
    if _is_import_path(method := parameters["method"]):
        result["method"] = {CODE_KEY: method}
    else:  # passing a method's own default is equivalent to passing nothing
        keywords = inspect.signature(resolve_method(method)).parameters
        for name in keywords.keys() & {"graph", "conv"}:
            if parameters[name] is keywords[name].default:
                result[name] = None
    if parameters["weights"] is not None:
        result["weights"] = Path(parameters["weights"]).name
    return result


def get_environment(weights: str | Path | None) -> dict[str, Any]:
    """Return what affects a result besides parameters and data, under a checkpoint's keys."""
    file = Path(weights or "")
    return {
        "the weights file": hash_file(file).hex() if file.is_file() else None,
        "the number of processes": processes.get_world_size(),
    }


def compute_identity(
    parameters: Parameters, config: EncoderConfig, inputs: Inputs, legacy_order: bool
) -> dict[str, Any] | None:
    """Return what must be unchanged to resume a fit, or ``None`` if it has no checkpoint."""
    if parameters["checkpoint"] is None:
        return None
    identity = get_result_parameters(parameters) | get_environment(parameters["weights"])
    identity |= vars(config) | inputs.compute_hashes()
    return identity | ({"reject": None} if legacy_order else {ROW_ORDER_KEY: "sorted"})


def is_legacy_checkpoint(path: str | Path | None) -> bool:
    """Return whether version 0.1 wrote ``path``, whose state then indexes unsorted rows."""
    if path is None:
        return False
    is_legacy = False
    unreadable = (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError)
    with suppress(*unreadable), safetensors.safe_open(path, "pt") as file:  # Trainer reports it
        is_legacy = ROW_ORDER_KEY not in json.loads(file.metadata()["state"])["identity"]
    return processes.broadcast_from_main(is_legacy)


def hash_code(code: Any) -> str:
    """Return a hash of a module's weights, or of the source text of a function or class."""
    if isinstance(code, nn.Module):
        return hash_module(code, hash_code(type(code)))[:16]
    text = ""
    if isinstance(code, partial):
        text = json.dumps(_convert_to_json([code.func, code.args, code.keywords]))
    with suppress(OSError, TypeError):  # defined interactively, or not a function or class
        text = inspect.getsource(code)
    return xxhash.xxh3_64_hexdigest(text.encode())


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if isinstance(value, Mapping):
        return {name: _convert_to_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_convert_to_json(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.random.RandomState):
        return None
    if isinstance(value, type) and value.__module__.startswith("torch_geometric.nn.conv."):
        return value.__name__
    return {CODE_KEY: getattr(value, "__name__", type(value).__name__), "hash": hash_code(value)}


def _is_import_path(method: object) -> bool:
    return isinstance(method, str) and not is_built_in(method)


def _read_config(directory: Path) -> dict[str, Any]:
    try:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
        is_newer = config["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{directory} is not a saved gda model: that is a directory with a valid {CONFIG_FILE} "
            f"and {WEIGHTS_FILE}, and never a pickle."
        ) from error
    if is_newer:
        raise InputError(
            f"{directory} has format version {config['format_version']}, and this gda reads up to "
            f"{FORMAT_VERSION}: upgrade graph-domain-adaptation."
        )
    return config


def _restore_parameters(saved: Mapping[str, Any], overrides: Parameters) -> dict[str, Any]:
    excluded = (*RUNTIME_PARAMETERS, *overrides)
    parameters = {name: value for name, value in saved.items() if name not in excluded}
    if _is_import_path(method := parameters.get("method")):
        parameters["method"] = {CODE_KEY: method}
    # Only fitting builds graphs, and the backbone's weights are in the saved tensors.
    parameters |= {"graph": None, "weights": None}
    for name, value in parameters.items():
        if f'"{CODE_KEY}":' in json.dumps(value):
            raise InputError(
                f"This model was fitted with custom code as {name} ({json.dumps(value)}), which "
                f"is never imported from a file: pass it again, as load(..., {name}=...)"
                + (f" or --{name} package.module:name." if name in ("method", "backbone") else ".")
            )
    return parameters | dict(overrides)


def _restore_state(
    parameters: Parameters, config: dict[str, Any], tensors: dict[str, Tensor]
) -> FittedState:
    encoder_config, classes = EncoderConfig(**config["plan"]), np.array(config["classes"])
    transduction = decode_labels(tensors.pop("transduction").numpy(), classes)
    answers = Answers.pop_tensors(tensors)
    # A classifier that was saved with its head predicts from its logits.
    keep_head = isinstance(backbone := parameters["backbone"], nn.Module) and all(
        f"encoder.backbone.{key}" in tensors for key in backbone.state_dict()
    )
    with torch.random.fork_rng([]):
        encoder = build_encoder(encoder_config, {**parameters, "pretrained": False}, keep_head)
    if isinstance(encoder, ImageEncoder):  # the saved preprocessing, even if timm's has changed
        fields = config["preprocessing"]
        fields |= {name: tuple(fields[name]) for name in ("mean", "std")}
        encoder = ImageEncoder(encoder.backbone, Preprocessing(**fields))
    sizes = config["in_features"], len(transduction)
    network = restore_network(parameters, encoder_config, encoder, classes, *sizes, tensors)
    low_high = config.get("value_range")
    value_range = (low_high[0], low_high[1]) if low_high else None
    columns, table = ColumnRoles(**config.get("columns", {})), config.get("table")
    table = table and {name: ColumnEncoding(**fields) for name, fields in table.items()}
    schema = InputSchema(
        config["sample_shape"], config["feature_names"], value_range, columns, table
    )
    return FittedState(network, encoder_config, schema, classes, transduction, answers)
