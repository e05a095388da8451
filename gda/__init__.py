"""Graph-based domain adaptation on PyTorch Geometric."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gda.version import __version__ as __version__

if TYPE_CHECKING:
    from gda.estimator import DomainAdapter

__all__ = ["DomainAdapter"]

# PyG calls torch.jit.script on import, which warns users about code that they cannot change.
warnings.filterwarnings("ignore", r"`torch\.jit\.script` is (deprecated|not supported)")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `gda --help` does not import torch.
    if name not in __all__:
        raise AttributeError(f"module 'gda' has no attribute {name!r}")
    try:
        return getattr(import_module("gda.estimator"), name)
    except AttributeError as error:
        # `from gda import ...` would replace an AttributeError by "cannot import name".
        raise ImportError(f"Importing gda.{name} failed: {error}") from error
