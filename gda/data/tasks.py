"""Load a benchmark task: its source, its target and its evaluation split."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gda.data.class_names import class_key, count_shared_classes, normalize_labels, unify_spellings
from gda.data.datasets import DATASETS, DatasetInfo, Layout, data_folder
from gda.data.digits import read_digits
from gda.data.domain import Domain
from gda.data.list_files import resolve_entries
from gda.data.reading import read_domain, read_entries
from gda.errors import InputError


@dataclass(frozen=True)
class Task:
    """The domains of one task. The labels of ``target`` and ``test`` are used only for scoring.

    Attributes:
        source: Labelled samples to train on.
        target: Samples to adapt to.
        test: Held-out target samples, scored instead of ``target`` if the protocol is inductive.
        shots: Labelled target samples. They are not in ``target``, and are never scored.
        notes: Remarks on the split, to be shown with the result.
    """

    source: Domain
    target: Domain
    test: Domain | None = None
    shots: Domain | None = None
    notes: tuple[str, ...] = ()


def load_task(
    dataset: str,
    source: str,
    target: str,
    *,
    root: Path | None = None,
    partial: bool = False,
    shots: int = 0,
    shot_list: Path | None = None,
    seed: int = 0,
) -> Task:
    """Load a task from one of :data:`DATASETS`, and download the files that are absent.

    Args:
        dataset: The data set's name, such as ``office31``.
        source: The labelled domain, such as ``amazon``.
        target: The domain to adapt to.
        root: The directory that contains the data sets, or this data set's own directory.
            Default: :func:`data_folder`.
        partial: Whether to restrict the target to the classes of the data set's partial split.
        shots: The number of target samples to label in each of the source's classes.
        shot_list: A list file of the labelled target samples, used instead of sampling them.
        seed: The random seed for sampling ``shots``.

    Returns:
        The task, with the target's labels in the source's spelling.
    """
    if (info := DATASETS.get(class_key(dataset))) is None:
        raise InputError(f"There is no data set {dataset!r}: choose from {', '.join(DATASETS)}.")
    source, target = info.domain(source), info.domain(target)
    if partial and info.partial is None:
        raise InputError(f"{info.title} has no partial split.")
    if shots < 0:
        raise InputError(f"shots must not be negative, but is {shots}.")
    if shot_list and info is DATASETS["digits"]:
        raise InputError("shot_list needs image files, which digits lacks: pass shots instead.")

    layout = Layout(info, Path(root or data_folder()).expanduser())
    task = _read_task(layout, source, target)
    if shot_list:
        file = Path(shot_list)
        file = file if file.exists() else layout.find_child(file.parent, file.name) or file
        rows = _find_listed_rows(task.target, _read_list(file, layout.require_path(target)))
        task = _split_target(task, rows, f"The labelled target samples are those in {file.name}.")
    else:
        task = sample_shots(task, shots, seed)
    if partial:
        task = _restrict_target(task, _get_partial_classes(info, task.source.classes))
    if not len(task.target):
        raise InputError(f"This split leaves no image of {target} to adapt to.")
    return task


def sample_shots(task: Task, shots: int, seed: int) -> Task:
    """Move ``shots`` random target samples of each class to ``task.shots``."""
    if not shots:
        return task
    note = f"The {shots}-shot split was drawn with seed {seed}, not read from a public list."
    return _split_target(task, _sample_rows(task.target, shots, seed), note)


def _read_task(layout: Layout, source_name: str, target_name: str) -> Task:
    info = layout.info
    if info is DATASETS["digits"]:
        return Task(
            read_digits(layout, source_name, test=False),
            read_digits(layout, target_name, test=False),
            read_digits(layout, target_name, test=True),
        )
    source = _read_images(layout, source_name, info.lists, None)
    target = _read_images(layout, target_name, info.lists, source.classes)
    if not count_shared_classes(target.classes, source.classes):
        raise InputError(
            f"{layout.require_path(source_name)} and {layout.require_path(target_name)} share no "
            "class: each needs a subdirectory for each class."
        )
    if info.test_list is None:
        return Task(source, target)
    return Task(source, target, _read_images(layout, target_name, [info.test_list], source.classes))


def _read_images(
    layout: Layout, domain: str, list_templates: Sequence[str], classes: Sequence[str] | None
) -> Domain:
    """Read a domain from its list file, or from its directory if the data set needs no list."""
    directory = layout.require_path(domain)
    for name in (template.format(domain) for template in list_templates):
        file = layout.find_path(name, directory)
        if file or name in layout.info.downloads:
            return _read_list(file or layout.require_path(name), directory, classes)
    return read_domain(directory, classes=classes)


def _read_list(file: Path, directory: Path, classes: Sequence[str] | None = None) -> Domain:
    roots = [directory.parent, directory, directory / "images"]
    domain = resolve_entries(file, read_entries(file, classes), classes, roots)
    if not len(domain):
        raise InputError(f"{file} lists no images.")
    return replace(domain, labels=normalize_labels(domain.labels, classes))


def _sample_rows(target: Domain, per_class: int, seed: int) -> set[int]:
    """Sample ``per_class`` rows of each class. A seed's smaller sample is part of its larger."""
    rows = defaultdict(list)
    for row in np.random.default_rng(seed).permutation(len(target)).tolist():
        rows[target.labels[row]].append(row)
    return {row for label in target.classes for row in rows[label][:per_class]}


def _find_listed_rows(target: Domain, listed: Domain) -> set[int]:
    # Path.resolve is slow, so only files with a listed name are resolved.
    names = {Path(name).name for name in listed.names}
    files = enumerate(map(Path, target.names))
    rows = {file.resolve(): row for row, file in files if file.name in names}
    listed_files = [Path(name).resolve() for name in listed.names]
    if missing := [file for file in listed_files if file not in rows]:
        raise InputError(f"shot_list names {missing[0]}, which is not in the target.")
    return {rows[file] for file in listed_files}


def _split_target(task: Task, rows: Collection[int], note: str) -> Task:
    """Move ``rows`` from the target to ``shots``, except those of a class that the source lacks."""
    target, classes = task.target, set(task.source.classes)
    labeled = {row for row in rows if target.labels[row] in classes}
    if excluded := sorted({str(target.labels[row]) for row in rows} - classes):
        note += f" The source lacks {', '.join(excluded)}, so no sample of that is labelled."
    unlabeled = target.take(row for row in range(len(target)) if row not in labeled)
    return replace(
        task, target=unlabeled, shots=target.take(sorted(labeled)), notes=(*task.notes, note)
    )


def _get_partial_classes(info: DatasetInfo, classes: Sequence[str]) -> Collection[str | None]:
    if isinstance(info.partial, int):
        return sorted(classes, key=str.casefold)[: info.partial]
    return unify_spellings(info.partial or (), classes)


def _restrict_target(task: Task, classes: Collection[str | None]) -> Task:
    def select_classes(domain: Domain) -> Domain:
        return domain.take(row for row, label in enumerate(domain.labels) if label in classes)

    return replace(
        task,
        target=select_classes(task.target),
        test=select_classes(task.test) if task.test else None,
        shots=select_classes(task.shots) if task.shots else None,
    )
