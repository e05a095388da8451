"""Select the reader for a path. A new input format is one reader and one entry in ``READERS``."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from gda.data.arrays import convert_vectors, load_array, read_npz
from gda.data.class_names import class_key, normalize_labels
from gda.data.columns import ColumnRoles, find_column
from gda.data.decoding import IMAGE_SUFFIXES
from gda.data.delimited import CSV_SUFFIXES
from gda.data.directories import read_directory
from gda.data.domain import Domain
from gda.data.frames import select_metadata
from gda.data.list_files import (
    Entry,
    is_system_entry,
    name_class_indices,
    parse_list,
    read_text,
    resolve_entries,
    resolve_labels,
)
from gda.data.manifests import (
    PATH_HEADERS,
    find_label_column,
    get_entries,
    lists_images,
    read_manifest,
)
from gda.data.tables import read_array_table, read_csv_table, read_parquet
from gda.errors import InputError

Reader = Callable[[Path, Sequence[str] | None, ColumnRoles], Domain]
"""Takes ``read_domain``'s arguments, and returns the rows in order with labels as written."""


def read_domain(
    path: str | Path, *, classes: Sequence[str] | None = None, columns: ColumnRoles | None = None
) -> Domain:
    """Read an image, a directory of them, a list file, a manifest, a table, an array or a graph.

    Args:
        path: The directory or file. No image is decoded.
        classes: The source's classes, if ``path`` is a target. Labels then take the source's
            spelling, a label that the source lacks keeps its own, and subdirectories are labels
            only if one of them is a class.
        columns: The label, id and metadata columns of a table. For a target, pass the source's
            ``Domain.columns``, which also selects the features.

    Returns:
        The rows of a file in the file's order, or a directory's images sorted by path.

    Raises:
        InputError: If the input is missing, empty, malformed or ambiguous.
    """
    path = Path(path).expanduser()
    classes = None if classes is None else [str(name) for name in classes]
    try:
        domain = _select_reader(path)(path, classes, columns or ColumnRoles())
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}.") from error
    if not len(domain):
        raise InputError(f"{path} holds no images or vectors.")
    return replace(domain, labels=normalize_labels(domain.labels, classes))


def read_labeled_rows(file: Path, domain: Domain, classes: Sequence[str]) -> Domain:
    """Read labelled samples for a domain of vectors or table rows.

    Args:
        file: A CSV or list file of labels with ``domain``'s ids or row indices, such as a filled-in
            ``to_label.csv``; or any input that has both the features and the labels.
        domain: The target that the ids refer to.
        classes: The source's classes.

    Returns:
        The rows that ``file`` labels, in its order.
    """
    entries = _read_row_entries(file, domain, classes)
    if entries is None:
        return read_domain(file, classes=classes, columns=domain.columns).labeled()
    entries = [entry for entry in entries if entry.label is not None]
    rows = _find_rows(file, entries, domain)
    labels = normalize_labels(resolve_labels(file, entries, rows, classes), classes)
    known = {row: label for row, label in zip(rows, labels, strict=True) if label is not None}
    return replace(domain.take(known), labels=list(known.values()))


def read_entries(file: Path, classes: Sequence[str] | None = None) -> list[Entry]:
    """Parse a manifest or a list file, without accessing the files that it lists.

    Args:
        file: The manifest or list file.
        classes: The source's classes, if ``file`` is a target.

    Returns:
        Its entries in order. A manifest's labels are as written; a list file's class indices are
        replaced by directory names where they map one to one.
    """
    text = read_text(file)
    return _parse_entries(file, text, read_manifest(file, text), classes)


def _parse_entries(
    file: Path,
    text: str,
    manifest: pd.DataFrame | None,
    classes: Sequence[str] | None,
    label_column: str | None = None,
) -> list[Entry]:
    is_list = manifest is None
    entries = parse_list(file, text) if is_list else get_entries(file, manifest, label_column)
    entries = [entry for entry in entries if not is_system_entry(entry)]
    return name_class_indices(entries, classes) if is_list else entries


def _read_row_entries(file: Path, domain: Domain, classes: Sequence[str]) -> list[Entry] | None:
    """Return the ids and labels in ``file``, or ``None`` if it holds features instead."""
    if _select_reader(file) is not _read_text_file:
        return None
    text, key_headers = read_text(file), (class_key(domain.name_header), *PATH_HEADERS, "id", "row")
    manifest = read_manifest(file, text, key_headers)
    if manifest is None:
        return None if file.suffix.lower() in CSV_SUFFIXES else read_entries(file, classes)
    if (types := domain.columns.types) and all(find_column(manifest, name) for name in types):
        return None
    return get_entries(file, manifest, domain.columns.label, key_headers)


def _find_rows(file: Path, entries: Sequence[Entry], domain: Domain) -> list[int]:
    """Match ids exactly, or else by ``class_key``, since spreadsheets drop leading zeros."""
    by_name, by_key = defaultdict(list), defaultdict(list)
    for row, name in enumerate(domain.names):
        by_name[name].append(row)
        by_key[class_key(name)].append(row)
    matches = [by_name[entry.path] or by_key[class_key(entry.path)] for entry in entries]
    for entry, rows in zip(entries, matches, strict=True):
        if len(rows) != 1:
            cause = f"which is the {domain.columns.id!r} of {len(rows) or 'no'} target rows"
            if domain.columns.id is None:
                cause = f"not a row from 0 to {len(domain) - 1}"
            raise InputError(f"{file}, line {entry.line}, names {entry.path!r}, {cause}.")
    return [rows[0] for rows in matches]


def _read_text_file(file: Path, classes: Sequence[str] | None, columns: ColumnRoles) -> Domain:
    """Read a table of features, a manifest or a list file."""
    text = read_text(file)
    manifest = read_manifest(file, text)
    is_manifest = manifest is not None and lists_images(file, manifest, columns)
    if file.suffix.lower() in CSV_SUFFIXES and not is_manifest:
        return read_csv_table(file, text, classes, columns)
    entries = _parse_entries(file, text, manifest, classes, columns.label)
    domain = resolve_entries(file, entries, classes)
    if manifest is None:
        return domain
    metadata = select_metadata(manifest, columns, file).loc[[entry.line for entry in entries]]
    label = find_label_column(file, manifest, columns.label)
    roles = replace(columns, label=label, id=None, types=None)
    return replace(domain, columns=roles, metadata=metadata)


def _read_npy(file: Path, classes: Sequence[str] | None, columns: ColumnRoles) -> Domain:
    """Read vectors, or a table if the array has field names or any column has a role."""
    array = load_array(file)
    has_roles = columns.label or columns.id or columns.types or columns.edge_names
    if array.ndim == (1 if array.dtype.names else 2) and (array.dtype.names or has_roles):
        return read_array_table(file, array, classes, columns)
    return Domain.of_rows(convert_vectors(array, str(file), classes is None), [None] * len(array))


def _read_single_image(file: Path, classes: Sequence[str] | None, columns: ColumnRoles) -> Domain:
    return Domain.of_files([(str(file), None)])


READERS: dict[str, Reader] = {
    ".npz": read_npz,
    ".npy": _read_npy,
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((*CSV_SUFFIXES, ".txt", ".lst", ".list", ""), _read_text_file),
    **dict.fromkeys(IMAGE_SUFFIXES, _read_single_image),
}
"""The reader for each lower-case file suffix."""


def _select_reader(path: Path) -> Reader:
    if path.is_dir():
        return lambda directory, classes, columns: read_directory(directory, classes)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() not in READERS:
        suffixes = ", ".join(suffix for suffix in READERS if suffix not in ("", *IMAGE_SUFFIXES))
        raise InputError(
            f"{path} has the unsupported suffix {path.suffix!r}: pass a directory, an image, or "
            f"one of {suffixes}."
        )
    return READERS[path.suffix.lower()]
