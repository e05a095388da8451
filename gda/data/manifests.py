"""Parse CSV manifests: tables whose rows name samples, with optional labels."""

from pathlib import Path

import pandas as pd

from gda.data.class_names import class_key
from gda.data.columns import LABEL_HEADERS, ColumnRoles, find_column, find_default_column
from gda.data.decoding import has_image_suffix
from gda.data.delimited import (
    CSV_SUFFIXES,
    DELIMITERS,
    HEAD_ROWS,
    drop_comments,
    get_head_lines,
    read_cells,
    select_body,
)
from gda.data.list_files import Entry
from gda.errors import InputError

PATH_HEADERS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img")
_MANIFEST_LABEL_HEADERS = (*LABEL_HEADERS, "category")


def read_manifest(
    file: Path, text: str, key_headers: tuple[str, ...] = PATH_HEADERS
) -> pd.DataFrame | None:
    """Read the rows of a CSV file that has a column of paths, or of other keys.

    Args:
        file: The file, for its suffix and for error messages.
        text: Its content.
        key_headers: The accepted :func:`class_key` of that column's name.

    Returns:
        The named columns as text, indexed by line number. ``None`` if no header has one of
        ``key_headers``, unless ``file`` is a CSV file of only image paths and labels.
    """
    for delimiter in DELIMITERS:
        for line in get_head_lines(text):
            names = [name.strip("\"' \t") for name in line.split(delimiter)]
            if any(map(has_image_suffix, names)):
                break
            if any(class_key(name) in key_headers for name in names):
                cells = read_cells(file, text, delimiter)
                for number, row in drop_comments(cells.head(HEAD_ROWS)).iterrows():
                    if any(class_key(name) in key_headers for name in row):
                        return select_body(file, cells, number)
    return _read_headerless_manifest(file, text) if file.suffix.lower() in CSV_SUFFIXES else None


def lists_images(file: Path, manifest: pd.DataFrame, columns: ColumnRoles) -> bool:
    """Return whether a table with a path column is a manifest, as opposed to features.

    Args:
        file: The file.
        manifest: The result of :func:`read_manifest`.
        columns: The roles that the user or the source has assigned.
    """
    name = find_default_column(manifest, PATH_HEADERS, file)
    if columns.types is not None or (columns.id and find_column(manifest, columns.id) == name):
        return False
    paths = [path for path in manifest[name].head(HEAD_ROWS) if path]
    candidates = (root / path for root in (file.parent, Path()) for path in paths[:1])
    return (
        not set(manifest) - {name, find_label_column(file, manifest, columns.label)}
        or any(map(has_image_suffix, paths))
        or any(not path.suffix and path.is_file() for path in candidates)
    )


def get_entries(
    file: Path,
    manifest: pd.DataFrame,
    label_column: str | None = None,
    key_headers: tuple[str, ...] = PATH_HEADERS,
) -> list[Entry]:
    """Extract each row's key and label.

    Args:
        file: The file, for error messages.
        manifest: The result of :func:`read_manifest`.
        label_column: The labels' column. If it is absent, a column such as ``label`` is used.
        key_headers: As passed to :func:`read_manifest`.

    Returns:
        An entry for each row that has a key, in order.
    """
    key_name = find_default_column(manifest, key_headers, file)
    label_name = find_label_column(file, manifest, label_column)
    labels = manifest[label_name].tolist() if label_name else [""] * len(manifest)
    entries = []
    for line, key, label in zip(manifest.index, manifest[key_name].tolist(), labels, strict=True):
        if "\n" in label:
            raise InputError(f"{file}, line {line}, has a multi-line label: close its quote.")
        if key:
            entries.append(Entry(line, key, label or None))
        elif label:
            raise InputError(
                f"{file}, line {line}, has the label {label!r} but no {key_name}: add one."
            )
    return entries


def find_label_column(file: Path, manifest: pd.DataFrame, name: str | None) -> str | None:
    """Return the column ``name`` of ``manifest``, or else one such as ``label``."""
    return find_column(manifest, name) or find_default_column(
        manifest, _MANIFEST_LABEL_HEADERS, file
    )


def _read_headerless_manifest(file: Path, text: str) -> pd.DataFrame | None:
    lines = [line for line in get_head_lines(text) if not line.startswith("# ")]
    for delimiter in DELIMITERS:
        if lines and not any(has_image_suffix(c.strip('" ')) for c in lines[0].split(delimiter)):
            continue
        cells = drop_comments(read_cells(file, text, delimiter))
        if all(map(has_image_suffix, cells[0])) and cells.iloc[:, 2:].eq("").all(axis=None):
            return cells.iloc[:, :2].set_axis(["path", "label"], axis=1)
    return None
