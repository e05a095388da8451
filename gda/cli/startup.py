"""Fast start-up for the commands that only run a saved model.

PyG takes as long to import as torch, and a model on vectors uses none of it. The library keeps its
ordinary imports, and :func:`defer_imports` makes some of them lazy, as Python 3.15's
``sys.set_lazy_imports`` does.
"""

import builtins
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Union

DEFERRED_MODULES = (
    "scipy.optimize",
    "sklearn.cluster",
    "sklearn.linear_model",
    "sklearn.metrics",
    "sklearn.model_selection",
    "sklearn.neighbors",
    "sklearn.pipeline",
    "sklearn.preprocessing",
    "torch_geometric",
    # These subclass PyG's classes, or compare them by identity.
    "gda.methods.gpda",
    "gda.nn.graph_encoder",
    "gda.transforms",
)


class DeferredName:
    """A proxy for ``from module import name``, which imports ``module`` on first use.

    Neither an annotation nor ``isinstance`` is a use: a class that is not loaded has no instances.
    """

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    def _import_value(self) -> Any:
        return getattr(__import__(self._module, fromlist=[self._name]), self._name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._import_value()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # typing probes each annotation for private attributes
            raise AttributeError(name)
        return getattr(self._import_value(), name)

    def __mro_entries__(self, bases: tuple) -> tuple[type]:
        return (self._import_value(),)

    def __instancecheck__(self, instance: object) -> bool:
        return self.__subclasscheck__(instance.__class__)

    def __subclasscheck__(self, subclass: type) -> bool:
        return self._module in sys.modules and issubclass(subclass, self._import_value())

    def __or__(self, other: Any) -> Any:
        return Union[self, other]  # noqa: UP007

    __ror__ = __or__


@contextmanager
def defer_imports(enabled: bool = True) -> Iterator[None]:
    """Defer gda's ``from`` imports of :data:`DEFERRED_MODULES`, and pause garbage collection.

    Args:
        enabled: Pass ``False`` if user code will run. gda's packages re-export the proxies, which
            differ from their classes in ``is``, ``super`` and private attributes.
    """
    original_import = builtins.__import__

    def import_lazily(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        importer = (globals or {}).get("__name__", "")
        is_eligible = fromlist and importer.startswith("gda.") and not _is_deferred(importer)
        if is_eligible and _is_deferred(name) and name not in sys.modules:
            return SimpleNamespace(**{item: DeferredName(name, item) for item in fromlist})
        return original_import(name, globals, locals, fromlist, level)

    builtins.__import__ = import_lazily if enabled else original_import
    try:
        with pause_garbage_collection():
            yield
    finally:
        builtins.__import__ = original_import


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Exempt the objects of imported modules from collection, which takes a third of an import."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _is_deferred(module: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in DEFERRED_MODULES)
