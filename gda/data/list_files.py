"""Read list files, and resolve the paths and labels that list files and manifests contain."""

import os
import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from gda.data.class_names import (
    class_key,
    count_shared_classes,
    find_unlabeled_rows,
    is_integer_label,
)
from gda.data.decoding import IMAGE_SUFFIXES, has_image_suffix
from gda.data.directories import is_system_file
from gda.data.domain import Domain
from gda.errors import InputError

# Paths and labels may both contain spaces, so the image suffix marks the end of the path.
_PATH_AND_LABEL = re.compile(
    rf"(.*(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))[\"']?[\s,;]+(.*)", re.IGNORECASE
)
# What Python, R, pandas, databases and spreadsheets write for a missing value.
_MISSING_VALUE = re.compile(r"None|(?i:na|nan|n/a|null|<na>|#n/a|#[a-z/0]+[!?])")
_AMBIGUOUS_THOUSANDS = re.compile(r"([1-9]\d{0,2})\.000")
_NUMBER_COLUMNS = re.compile(r"-?[\d.]+(?:[\s,;]+-?[\d.]+)+")
_ABSOLUTE_PATH = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


class Entry(NamedTuple):
    """One line of a list file or row of a manifest, as it is written."""

    line: int
    path: str
    label: str | None

    @property
    def parts(self) -> list[str]:
        """The directory names and the file name in ``path``, split at either kind of slash."""
        return self.path.replace("\\", "/").removeprefix("./").split("/")


def read_text(file: Path) -> str:
    """Return the content of a UTF-8 file, without a byte-order mark and with ``\\n`` line ends."""
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file} is not UTF-8 text: save it as UTF-8 (in Excel, as 'CSV UTF-8')."
        ) from error


def parse_list(file: Path, text: str) -> list[Entry]:
    """Return the ``path label`` or ``path`` lines of ``text``, without blanks and comments."""
    entries = []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        path, label = _split_line(line)
        is_comment = line.startswith("# ") or (line.startswith("#") and not has_image_suffix(path))
        if line and not is_comment:
            entries.append(Entry(number, path, label.strip('"') or None))
    labels = [entry.label or "" for entry in entries]
    if labels and all(_NUMBER_COLUMNS.fullmatch(x) and not is_integer_label(x) for x in labels):
        raise InputError(
            f"{file}, line {entries[0].line}, has several numbers after the path, {labels[0]!r}: "
            "keep only the label, or pass a manifest with the columns 'path' and 'label'."
        )
    return entries


def name_class_indices(entries: Sequence[Entry], classes: Sequence[str] | None) -> list[Entry]:
    """Replace a list file's class indices with directory names, where they map one to one.

    Published lists number the same classes in different orders, so only names are comparable.

    Args:
        entries: The lines of a list file.
        classes: The source's classes, if the list is a target.

    Returns:
        ``entries``, with directory names as labels or else unchanged.
    """
    labels = [None if _MISSING_VALUE.fullmatch(e.label or "") else e.label for e in entries]
    rows = zip(labels, find_unlabeled_rows(labels, classes), strict=True)
    present = {label for label, is_unlabeled in rows if label and not is_unlabeled}
    if not present or not all(map(is_integer_label, present)):
        return list(entries)
    indices: dict[str | None, str] = {label: class_key(label) for label in present}
    locations = {(indices[e.label], tuple(e.parts[:-1])) for e in entries if e.label in indices}
    depths = range(min(len(directories) for _, directories in locations))
    # The class is usually the innermost directory, but it may have subdirectories.
    for level in [*(-1 - depth for depth in depths), *depths]:
        pairs = {(index, directories[level]) for index, directories in locations}
        names = dict(pairs)
        if classes is None:
            is_class_level = len(names) > 1
        else:
            index_matches = count_shared_classes(present, classes)
            is_class_level = count_shared_classes(names.values(), classes) >= max(1, index_matches)
        if is_class_level and len(pairs) == len(names) == len(set(names.values())):
            return [e._replace(label=names.get(indices.get(e.label, ""))) for e in entries]
    return list(entries)


def resolve_entries(
    file: Path,
    entries: Sequence[Entry],
    classes: Sequence[str] | None = None,
    roots: Sequence[Path] = (),
) -> Domain:
    """Locate the listed images and validate their labels.

    One rule resolves every path: a common prefix is removed and one root is prepended.

    Args:
        file: The list file or manifest.
        entries: Its entries.
        classes: The source's classes, if ``file`` is a target.
        roots: The candidate roots, in order of priority. Default: directories near ``file``.

    Returns:
        The images, in the order of ``entries``.

    Raises:
        InputError: If the rule does not resolve an entry. The message gives its line.
    """
    parent = file.parent
    roots = roots or [
        parent,
        Path(),
        parent / "images",
        parent / file.stem,
        parent.resolve().parent,
    ]
    candidates = _generate_resolutions(entries, roots)
    paths = next(filter(any, candidates), [""] * len(entries))
    if missing := [entry for entry, path in zip(entries, paths, strict=True) if not path]:
        _validate_path_encoding(file, missing[0])
        raise InputError(
            f"{file} lists {len(missing)} of {len(entries)} files that cannot be found, the first "
            f"on line {missing[0].line}, {missing[0].path!r}: give every path relative to the "
            "list's directory."
        )
    return Domain.of_files(zip(paths, resolve_labels(file, entries, paths, classes), strict=True))


def resolve_labels(
    file: Path, entries: Sequence[Entry], samples: Sequence[Hashable], classes: Sequence[str] | None
) -> list[str | None]:
    """Validate the entries' labels, and convert missing values such as ``NA`` to ``None``.

    Args:
        file: The list file or manifest.
        entries: Its entries.
        samples: The file or row that each entry refers to. A sample may have only one label.
        classes: The source's classes, if ``file`` is a target.

    Returns:
        Each entry's label. Equal integers, such as ``7`` and ``7.0``, get their shortest notation.
    """
    labels = [None if _is_missing_value(entry, classes) else entry.label for entry in entries]
    integers = sorted(
        filter(is_integer_label, filter(None, set(labels))), key=lambda s: (len(s), s)
    )
    notations = {class_key(label): label for label in reversed(integers)}
    shortest: dict[str | None, str] = {label: notations[class_key(label)] for label in integers}
    has_plain_integers = any(map(str.isdecimal, integers))
    first_entries: dict[Hashable, Entry] = {}
    for entry, sample, label in zip(entries, samples, labels, strict=True):
        if label is None:
            continue
        if has_plain_integers and (number := _AMBIGUOUS_THOUSANDS.fullmatch(label)):
            raise InputError(
                f"{file}, line {entry.line}, has the label {label!r}: write it as {number[1]} or "
                f"as {number[1]}000."
            )
        first = first_entries.setdefault(sample, entry)
        if shortest.get(first.label, first.label) != shortest.get(label, label):
            raise InputError(
                f"{file} labels {entry.path!r} as {first.label!r} on line {first.line} and as "
                f"{label!r} on line {entry.line}: keep one of them."
            )
    return [shortest.get(label, label) for label in labels]


def is_system_entry(entry: Entry) -> bool:
    """Return whether ``entry`` is metadata that ``find`` lists and the directory reader skips."""
    *directories, name = entry.parts
    return is_system_file(name) or "__MACOSX" in directories or ".ipynb_checkpoints" in directories


def _split_line(line: str) -> tuple[str, str]:
    if has_image_suffix(path := line.strip('"')):
        return path, ""
    if match := _PATH_AND_LABEL.fullmatch(line):
        return match[1].lstrip('"'), match[2]
    words = line.rsplit(maxsplit=1)
    return (words[0], words[1]) if len(words) == 2 and words[1].isdecimal() else (line, "")


def _is_missing_value(entry: Entry, classes: Sequence[str] | None) -> bool:
    """A label such as ``NA`` is a class if the source or the entry's path has that name."""
    if not entry.label or not _MISSING_VALUE.fullmatch(entry.label):
        return False
    return not count_shared_classes([entry.label], [*entry.parts, *(classes or ())])


def _generate_resolutions(entries: Sequence[Entry], roots: Sequence[Path]) -> Iterator[list[str]]:
    """Yield the entries' paths under each rule, shortest prefix first; ``""`` is not found."""
    locations = [(tuple(parts[:-1]), parts[-1]) for parts in (entry.parts for entry in entries)]
    directories = {directory for directory, _ in locations}
    levels = map(set, zip(*directories, strict=False))
    max_prefix_length = len(list(takewhile(lambda names: len(names) == 1, levels)))
    if len(directories) == 1 and max_prefix_length and not _ABSOLUTE_PATH.match(entries[0].path):
        max_prefix_length -= 1  # cat/1.jpg never means 1.jpg.
    find_directory = cache(_find_directory)
    for length in range(max_prefix_length + 1):
        for root in roots:
            yield [
                _find_file(find_directory(root, directory[length:]), name)
                for directory, name in locations
            ]
        # A listed directory exists, so the files are missing from it and are not elsewhere.
        suffixes = filter(None, (directory[length:] for directory in directories))
        if any(find_directory(root, suffix) is not None for suffix in suffixes for root in roots):
            return


def _find_directory(root: Path, parts: tuple[str, ...]) -> str | None:
    """Return the directory as a prefix for file names, or ``None`` if it does not exist."""
    paths = (root / form for form in _get_unicode_forms("/".join([*parts, ""])))
    return next((str(path / "x")[:-1] for path in filter(os.path.isdir, paths)), None)


def _find_file(directory: str | None, name: str) -> str:
    if directory is None:
        return ""
    return next(filter(os.path.isfile, (directory + form for form in _get_unicode_forms(name))), "")


def _get_unicode_forms(text: str) -> tuple[str, ...]:
    """macOS stores file names decomposed (NFD), and other systems composed (NFC)."""
    if text.isascii():
        return (text,)
    return text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)


def _validate_path_encoding(file: Path, entry: Entry) -> None:
    try:
        os.fsencode(entry.path)
    except UnicodeEncodeError as error:
        raise InputError(
            f"{file}, line {entry.line}, lists {entry.path!r}, which this {error.encoding} locale "
            "cannot encode: set PYTHONUTF8=1."
        ) from error
