"""Loading a run's model, with the code that the user names on the command line."""

import inspect
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from gda.errors import InputError

if TYPE_CHECKING:
    from gda.estimator import DomainAdapter

IMPORT_PATH = re.compile(r"(?!hf_hub:)[\w.]+:[\w.]+")  # "hf_hub:" is a prefix of timm's names


def resolve_backbone(backbone: Any, seed: int = 0) -> Any:
    """Call the function that ``package.module:function`` names.

    Args:
        backbone: The value of ``--backbone``. The working directory is searched last.
        seed: The seed of the initial weights.

    Returns:
        The function's module, or ``backbone`` itself if it is not an import path.
    """
    if not (isinstance(backbone, str) and IMPORT_PATH.fullmatch(backbone)):
        return backbone

    import torch

    sys.path.append(str(Path.cwd()))
    try:
        build = resolve_name(backbone)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The backbone {backbone!r} cannot be imported: {error}.") from error
    try:
        inspect.signature(build).bind()
    except (TypeError, ValueError):
        module = None
    else:
        torch.manual_seed(seed)
        module = None if isinstance(build, torch.nn.Module) else build()
    if not isinstance(module, torch.nn.Module):
        raise InputError(
            f"The backbone {backbone!r} must be a function or class that takes no argument and "
            "returns a torch.nn.Module."
        )
    return module


def load_model(
    run: Path, method: str | None, backbone: str | None, device: str | None
) -> "DomainAdapter":
    """Open a run's model, with progress output.

    Args:
        run: A run directory or a saved model.
        method: The value of ``--method``.
        backbone: The value of ``--backbone``.
        device: The value of ``--device``.

    Returns:
        The fitted estimator.
    """
    return load_models([run], method, backbone, device)[0]


def load_models(
    runs: Sequence[Path], method: str | None, backbone: str | None, device: str | None
) -> list["DomainAdapter"]:
    """Apply :func:`load_model` to each of ``runs``, of which only one need use ``backbone``."""
    from gda.estimator import DomainAdapter
    from gda.estimator.config import CUSTOM_BACKBONE

    if backbone and not IMPORT_PATH.fullmatch(backbone):
        raise InputError(
            f"--backbone must be package.module:function, not {backbone!r}: a named backbone is "
            "saved with its model."
        )
    code = {"method": method, "backbone": resolve_backbone(backbone)}
    parameters = {name: value for name, value in code.items() if value is not None}
    models = [DomainAdapter.load(run, verbose=True, device=device, **parameters) for run in runs]
    if backbone and all(model.plan_.backbone != CUSTOM_BACKBONE for model in models):
        raise InputError(f"{runs[0]} has no custom backbone: remove --backbone.")
    return models
