"""Rules for labels: which mark a row as unlabelled, and which spell the same class."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gda.errors import InputError

_INTEGER = re.compile(r"(-?)0*(\d+)(?:\.0*|,0+)?")
_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}(?:[,\u00a0\u202f]\d{3})+")  # Or no-break spaces.
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?e\+\d\d")  # The default format of numpy.savetxt.
_SEPARATORS = re.compile(r"[\s_]+|(?<=\w)-(?=\w)")
_SPACE_NOT_BETWEEN_DIGITS = re.compile(r"(?<!\d) | (?!\d)")


def class_key(name: str) -> str:
    """Normalize a class name, so that spellings from different domains can be compared.

    Args:
        name: A class name.

    Returns:
        A key that ignores case, separators, Unicode normal form and integer notation:
        ``Back Pack`` and ``back_pack`` have the same key, and so do ``07`` and ``7.0``.
    """
    if _GROUPED_INTEGER.fullmatch(name):
        name = "".join(filter(str.isdecimal, name))
    text = unicodedata.normalize("NFKC", name).casefold().strip().replace("\N{MINUS SIGN}", "-")
    if _SCIENTIFIC.fullmatch(text):
        text = str(float(text))
    if number := _INTEGER.fullmatch(text):
        return number[1] + number[2]
    return _SPACE_NOT_BETWEEN_DIGITS.sub("", _SEPARATORS.sub(" ", text))


def format_value(value: object) -> str:
    """Return a label, id or category as text. ``7.0`` becomes ``7``, and bytes are decoded."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_integer_label(label: str) -> bool:
    """Return whether ``label`` is an integer in any notation that :func:`class_key` reads."""
    return class_key(label).removeprefix("-").isdecimal()


def count_shared_classes(names: Iterable[str], classes: Iterable[str]) -> int:
    """Return how many class keys ``names`` and ``classes`` have in common."""
    return len(set(map(class_key, names)) & set(map(class_key, classes)))


def unify_spellings(labels: Sequence[str | None], classes: Sequence[str] = ()) -> list[str | None]:
    """Rename one domain's labels to the spelling of another domain's classes.

    Labels that differ stay different: a domain with both ``A`` and ``a`` has two classes.

    Args:
        labels: One domain's labels, with ``None`` for an unlabelled row.
        classes: The other domain's class names.

    Returns:
        ``labels``, each replaced by the class with the same :func:`class_key` if there is one.

    Raises:
        InputError: If a label equals no class and has the key of several.
    """
    classes_by_key = _group_by_key(classes)
    renamed: dict[str | None, str] = {}
    for key, (label, *other_labels) in _group_by_key(filter(None, labels)).items():
        matches = classes_by_key.get(key)
        if other_labels or not matches or label in matches:
            continue
        if len(matches) > 1:
            raise InputError(f"The label {label!r} matches the classes {matches}: use one of them.")
        renamed[label] = matches[0]
    return [renamed.get(label, label) for label in labels]


def find_unlabeled_rows(labels: Any, classes: Iterable[Any] | None = None) -> np.ndarray:
    """Find the rows whose label means "no label".

    ``None``, NaN, ``pandas.NA`` and ``""`` always do. So does ``-1``, as in scikit-learn's
    semi-supervised estimators, unless the labels form a signed scale: the others are all 0 or 1,
    as in ``{-1, 1}`` and ``{-1, 0, 1}``, or one of them is negative too.

    Args:
        labels: ``[n]`` numbers or strings, in a sequence, array, series or tensor.
        classes: The source's classes, if ``labels`` belong to a target. ``-1`` then means
            "no label" unless it is one of them.

    Returns:
        A boolean mask of shape ``[n]``.
    """
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    # Strings, because NaN is not equal to itself and pandas.NA has no truth value.
    texts = ["" if _is_missing(value) else str(value) for value in values]
    keys = {text: class_key(text) for text in set(texts) if text}
    if classes is None:
        others = set(keys.values()) - {"-1"}
        has_negative = any(re.match(r"-\d", key) for key in others)
        is_class = has_negative or (bool(others) and others <= {"0", "1"})
    else:
        is_class = "-1" in map(class_key, map(str, classes))
    markers = {""} | {text for text, key in keys.items() if key == "-1" and not is_class}
    return np.array([text in markers for text in texts], dtype=bool)


def are_masked_binary_labels(labels: Iterable[Any]) -> bool:
    """Return whether ``labels`` are -1, 0 and 1. In a graph, -1 then marks an unlabelled node."""
    keys = {class_key(str(label)) for label in set(labels) if not _is_missing(label)}
    return keys == {"-1", "0", "1"}


def normalize_labels(
    labels: Sequence[str | None], classes: Sequence[str] | None
) -> list[str | None]:
    """Apply :func:`find_unlabeled_rows` and :func:`unify_spellings` to a file's labels.

    Args:
        labels: The labels as they are written.
        classes: The source's classes, or ``None`` if ``labels`` are the source's.

    Returns:
        A class name or ``None`` for each row.
    """
    rows = zip(labels, find_unlabeled_rows(labels, classes), strict=True)
    return unify_spellings([None if masked else label for label, masked in rows], classes or ())


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "NaN", "<NA>", "NaT")


def _group_by_key(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in sorted(set(names)):
        groups[class_key(name)].append(name)
    return groups
