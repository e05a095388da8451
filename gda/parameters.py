"""Declared constraints on parameters, and their validation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from gda.errors import InputError

_SCALAR_TYPES: dict[Any, tuple[Any, str]] = {
    bool: ((bool, np.bool_), "true or false"),
    int: (Integral, "an integer"),
    float: (Real, "a number"),
    NoneType: (NoneType, "None"),
}


@dataclass(frozen=True)
class Interval:
    """The range of a numeric parameter.

    Args:
        low: The lower bound.
        high: The upper bound. An infinite value is never in the range.
        closed: Which of the bounds are in the range.

    Example:
        >>> 1 in Interval(0, 1), str(Interval(0, closed="neither"))
        (True, '(0, inf)')
    """

    low: float
    high: float = math.inf
    closed: Literal["both", "left", "right", "neither"] = "both"

    def __contains__(self, value: object) -> bool:
        if not isinstance(value, Real) or not math.isfinite(number := float(value)):
            return False
        opening, closing = self._get_brackets()
        above_low = number >= self.low if opening == "[" else number > self.low
        return above_low and (number <= self.high if closing == "]" else number < self.high)

    def __str__(self) -> str:
        opening, closing = self._get_brackets()
        return f"{opening}{self.low}, {self.high}{closing}"

    def _get_brackets(self) -> tuple[str, str]:
        includes_high = self.closed in ("both", "right") and self.high < math.inf
        return "[" if self.closed in ("both", "left") else "(", "]" if includes_high else ")"


def validate_parameters(
    values: Mapping[str, Any],
    annotations: Mapping[str, Any],
    constraints: Mapping[str, Interval] | None = None,
) -> None:
    """Validate parameters against their annotations and their declared ranges.

    Args:
        values: The parameters, by name.
        annotations: Their types. ``Literal``, ``bool``, ``int``, ``float`` and unions of the last
            three with ``None`` are enforced, so that the truthy string ``"no"`` is refused.
        constraints: The ranges of numeric parameters. They do not apply to ``None``.

    Raises:
        InputError: With the parameter's name, its constraint and its value.
    """
    for name, value in values.items():
        expected = _describe_type_mismatch(value, annotations.get(name))
        interval = (constraints or {}).get(name)
        if not expected and interval and value is not None and value not in interval:
            expected = f"in the range {interval}"
        if expected:
            raise InputError(f"{name} must be {expected}, not {value!r}.")


def _describe_type_mismatch(value: Any, annotation: Any) -> str | None:
    """Return the expected type in words if ``value`` violates ``annotation``, else ``None``."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return None if value in arguments else f"one of {arguments}"
    types = arguments if origin in (Union, UnionType) else (annotation,)
    if not all(member in _SCALAR_TYPES for member in types):
        return None
    if any(isinstance(value, _SCALAR_TYPES[member][0]) for member in types):
        return None
    return _SCALAR_TYPES[types[0]][1]
