"""Detecting scikit-learn meta-estimators that pass ``fit`` a different target than intended.

scikit-learn treats ``X_target`` as metadata of the source's rows. A ``Pipeline`` does not transform
it unless ``transform_input`` names it, and cross-validation slices it with the source's folds if
the lengths are equal. Neither is visible in the arguments that ``fit`` receives, and scikit-learn
has no hook for either, so this module reads the arguments of the callers' stack frames.
"""

import inspect
from collections.abc import Mapping, Sized
from types import FrameType
from typing import Any

from sklearn.pipeline import Pipeline

from gda.errors import InputError


def validate_routing(**inputs: Any) -> None:
    """Raise ``InputError`` if a caller left a target untransformed, or sliced it.

    Args:
        inputs: The target-domain arguments that ``fit`` received, by name.
    """
    inputs = {name: value for name, value in inputs.items() if value is not None}
    frame = inspect.currentframe() if inputs else None
    callees: list[Any] = []  # the estimators between this call and ``frame``
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        module = frame.f_globals.get("__name__", "")
        if isinstance(caller, Pipeline) or module.startswith("sklearn."):
            data, parameters = _get_arguments(frame)
            for name, received in inputs.items():
                for key, passed in parameters:
                    if passed is None or (passed is not received and key.split("__")[-1] != name):
                        continue
                    if isinstance(caller, Pipeline):
                        _validate_pipeline(caller, name, callees)
                    elif module not in ("sklearn.base", "sklearn.pipeline"):  # these never slice
                        _validate_row_count(name, passed, received, data)
        callees.append(caller)


def _get_arguments(frame: FrameType) -> tuple[list[Any], list[tuple[str, Any]]]:
    """Return ``X`` and ``*args``, and the items of ``**kwargs`` and of dictionary arguments."""
    arguments = inspect.getargvalues(frame)
    positional = arguments.locals.get(arguments.varargs or "", ())
    keywords = arguments.locals.get(arguments.keywords or "", {})
    mappings = [v for v in (keywords, *positional, *keywords.values()) if isinstance(v, Mapping)]
    items = [(str(key), value) for mapping in mappings for key, value in mapping.items()]
    return [arguments.locals.get("X"), *positional], items


def _validate_row_count(name: str, passed: Any, received: Any, data: list[Any]) -> None:
    """scikit-learn slices only what is as long as ``X``, which is among ``data``."""
    passed_count, received_count = _get_row_count(passed), _get_row_count(received)
    if 0 < received_count < passed_count and passed_count in map(_get_row_count, data):
        raise InputError(
            f"Cross-validation sliced {name} from {passed_count} to {received_count} rows with the "
            f"source's folds, because it has as many rows as X: pass {name} as a path, or with a "
            "different row count."
        )


def _get_row_count(values: Any) -> int:
    if (shape := getattr(values, "shape", None)) is not None:
        return shape[0] if shape else 0
    return len(values) if isinstance(values, Sized) and not isinstance(values, str) else 0


def _validate_pipeline(pipeline: Pipeline, name: str, callees: list[Any]) -> None:
    # "passthrough" and imbalanced-learn's samplers have no transform, so the target needs none.
    *earlier, last = (step for _, step in pipeline.steps)
    first = next((step for step in earlier if hasattr(step, "transform")), last)
    # A pipeline with a memory fits a clone, which is identified by its type if that is unique.
    is_cloned = (
        pipeline.memory and [type(step) for _, step in pipeline.steps].count(type(first)) == 1
    )
    is_first = any(step is first or (is_cloned and type(step) is type(first)) for step in callees)
    if not is_first and name not in (pipeline.transform_input or ()):
        raise InputError(
            f"{name} would skip the pipeline's earlier steps: call sklearn.set_config("
            f"enable_metadata_routing=True), construct Pipeline(steps, transform_input=[{name!r}]) "
            f"and call fit(X, y, {name}=...)."
        )
