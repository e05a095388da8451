"""Read a directory tree of images, with one level of subdirectories as its classes."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

from gda.data.class_names import class_key, count_shared_classes
from gda.data.decoding import has_image_suffix
from gda.data.domain import Domain
from gda.errors import InputError

_SYSTEM_NAMES = {
    *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "desktop.ini"),
}
_SPLIT_KEY = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval)(set|data|images)?\d*")

Parts = tuple[str, ...]
"""The names of the subdirectories that lead from the domain's directory to an image."""


def read_directory(directory: Path, classes: Sequence[str] | None = None) -> Domain:
    """Read every image below ``directory``.

    Args:
        directory: The root of the tree.
        classes: The source's classes, if ``directory`` is a target. The class level is then the
            one that names most of them, and the target is unlabelled if none does.

    Returns:
        The images sorted by path, each labelled by its subdirectory at the class level.

    Raises:
        InputError: If two levels could be the class level.
    """
    files = sorted(walk_images(directory))
    subdirectories = {parts for _, parts in files}
    if classes is None:
        level = _infer_class_level(directory, subdirectories)
    else:
        level = _match_class_level(directory, subdirectories, classes)
    # Each split is a domain of its own, so train/Cat and val/cat are one class.
    splits = [
        Domain.of_files((path, parts[level] if len(parts) > level else None) for path, parts in run)
        for _, run in groupby(files, key=lambda file: file[1][:level])
    ]
    return Domain.concatenate(splits) if splits else Domain.of_files([])


def is_system_file(name: str) -> bool:
    """Return whether the file or directory ``name`` is hidden or operating system metadata."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def walk_images(
    directory: Path, parts: Parts = (), ancestors: frozenset[Path] = frozenset()
) -> Iterator[tuple[str, Parts]]:
    """Yield each image's path and subdirectories. Symbolic links are followed, except in cycles."""
    resolved = directory.resolve()
    if resolved in ancestors:
        return
    with os.scandir(directory) as scan:
        entries = [entry for entry in scan if not is_system_file(entry.name)]
    for entry in entries:
        if entry.is_dir():
            child = directory / entry.name
            yield from walk_images(child, (*parts, entry.name), ancestors | {resolved})
        elif has_image_suffix(entry.name):
            yield (entry.path if directory.parts else entry.name), parts


def _infer_class_level(root: Path, subdirectories: Collection[Parts], level: int = 0) -> int:
    """Return the first level that is neither a split nor a single enclosing directory."""
    names = _get_names(subdirectories, level)
    nested = [parts[level:] for parts in subdirectories if len(parts) > level + 1]
    container_count = sum(map(_is_container, names))
    if names and (container_count == len(names) or (len(names) == 1 and nested)):
        # Every split that has subdirectories must share one with another split.
        edges = {(parts[0], class_key(parts[1])) for parts in nested}
        splits, repeated = {split for split, _ in edges}, _find_repeated_children(edges)
        if len(splits) > 1 and splits != {split for split, key in edges if key in repeated}:
            raise _create_ambiguity_error(root, names, _get_names(nested, 1))
        return _infer_class_level(root, subdirectories, level + 1)
    # Intermediate levels are skipped, as in <domain>/images/<class> and <domain>/<domain>/<class>.
    edges = {
        (parent, child)
        for parent, *descendants in nested
        for child in islice((d for d in descendants if d != parent and not _is_container(d)), 1)
    }
    children = sorted({child for _, child in edges})
    is_repeated = len(_find_repeated_children(edges)) > max(1, len(children) / 2)
    # A split with classes beside a flat directory, as in train/<class> and unlabeled/.
    parents = {parent for parent, _ in edges}
    has_split = len(children) > 1 and all(map(_contains_split_name, parents))
    if is_repeated or (container_count > 1 and children) or (has_split and parents != set(names)):
        raise _create_ambiguity_error(root, names, children)
    return level


def _match_class_level(
    root: Path, subdirectories: Collection[Parts], classes: Sequence[str]
) -> int:
    """Return the level that names most of ``classes``, or one below every image if none does."""
    depth = max(map(len, subdirectories), default=0)
    names = [_get_names(subdirectories, level) for level in range(depth)]
    counts = [count_shared_classes(level_names, classes) for level_names in names]
    if not any(counts):
        return depth
    level, *tied_levels = (level for level, count in enumerate(counts) if count == max(counts))
    if tied_levels and max(counts) > 1:
        raise _create_ambiguity_error(root, names[level], names[tied_levels[0]])
    return level


def _find_repeated_children(edges: set[tuple[str, str]]) -> set[str]:
    """Return the children that have several parents among the ``(parent, child)`` pairs."""
    return {child for child, count in Counter(child for _, child in edges).items() if count > 1}


def _is_container(name: str) -> bool:
    """Return whether ``name`` is that of a split, or ``images`` as in Office-31."""
    return class_key(name) == "images" or bool(_SPLIT_KEY.fullmatch(class_key(name)))


def _contains_split_name(name: str) -> bool:
    return any(map(_SPLIT_KEY.fullmatch, re.split(r"[\W_]+", name.lower())))


def _get_names(subdirectories: Collection[Parts], level: int) -> list[str]:
    return sorted({parts[level] for parts in subdirectories if len(parts) > level})


def _create_ambiguity_error(root: Path, *readings: list[str]) -> InputError:
    outer, inner = (", ".join(names[:5]) + " etc" * (len(names) > 5) for names in readings)
    return InputError(
        f"The classes of {root} are ambiguous: they may be the directories {outer}, or their "
        f"subdirectories {inner}. Pass the directory that directly contains the classes, or a "
        "manifest with the columns 'path' and 'label'."
    )
