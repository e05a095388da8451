"""Read a task from a user's files, and hash, fit and score any task."""

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xxhash

from gda.analysis import Score, score
from gda.data import ColumnRoles, Domain, ImageFiles, Task, read_domain, unreadable_images
from gda.data.columns import find_column
from gda.data.decoding import map_in_threads
from gda.data.graphs import Nodes
from gda.data.reading import read_labeled_rows
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.estimator.inputs import hash_samples, read_samples
from gda.files import hash_file
from gda.training import Reporter


def read_task(
    sources: Sequence[Path],
    target: Path,
    labeled: Path | None = None,
    columns: ColumnRoles | None = None,
) -> Task:
    """Read a task from paths, each an input of :func:`gda.data.read_domain`.

    Args:
        sources: One or more labelled domains, which are concatenated. Samples without a label
            are dropped, with an entry in ``Task.notes``.
        target: The domain to adapt to. Its labels, if any, are used only for scoring.
        labeled: Labelled target samples to train on. Target samples with the same content are
            predicted but not scored.
        columns: The roles of the columns of tables. The first source sets the features.

    Returns:
        The task.
    """
    columns = columns or ColumnRoles()
    first = read_domain(sources[0], columns=columns)
    roles = first.columns.override(replace(columns, label=None))
    domains = [first, *(read_domain(path, columns=roles) for path in sources[1:])]
    for path, domain in zip(sources, domains, strict=True):
        if not domain.classes:
            raise InputError(
                f"The source {path} has no labels: pass a directory with a subdirectory for each "
                "class, a list file or manifest with labels, an .npz file with y, or a table with "
                "--label-column."
            )
    combined = replace(Domain.concatenate(domains), columns=roles)
    source, notes = combined.labeled(), []
    if count := len(combined) - len(source):
        name = combined.names[combined.labels.index(None)]
        notes.append(f"{count:,} source samples, such as {name}, have no label and are not used.")
    target_domain = read_domain(target, classes=source.classes, columns=roles)
    require_columns(columns, {sources[0]: first, target: target_domain})
    task = Task(source, target_domain, notes=tuple(notes))
    return task if labeled is None else add_labeled_target(task, labeled)


def require_columns(columns: ColumnRoles, domains: Mapping[Path, Domain]) -> None:
    """Check that each column that the user has named was found, so that a typo has no effect.

    Args:
        columns: The user's column names.
        domains: The domains, by path. One of them must have each column, and the last one must
            have the group and time columns.
    """
    if columns.window is not None and not any(domain.columns.time for domain in domains.values()):
        raise InputError("--time-window requires --time-column.")
    last_path, last = list(domains.items())[-1]
    if missing := find_missing_edge_columns(columns, last):
        raise InputError(f"There is no column {missing[0]!r} in {last_path}.")
    found = [
        name
        for domain in domains.values()
        for name in (
            domain.columns.label,
            domain.columns.id,
            *getattr(domain.metadata, "columns", ()),
        )
        if name
    ]
    for name in (columns.label, columns.id, *columns.metadata):
        is_position = name and name.removeprefix("-").isdecimal()  # checked by the reader
        if name and not is_position and not find_column(set(found), name):
            raise InputError(f"There is no column {name!r} in {' or '.join(map(str, domains))}.")


def find_missing_edge_columns(columns: ColumnRoles, domain: Domain) -> list[str]:
    """Return those of the group and time columns that ``domain`` lacks."""
    return [
        name for name in columns.edge_names if name not in getattr(domain.metadata, "columns", ())
    ]


def fit_task(model: DomainAdapter, task: Task) -> DomainAdapter:
    """Fit a model to a task, without passing it the target's labels.

    Args:
        model: The estimator, which is fitted in place.
        task: The task.

    Returns:
        ``model``.
    """
    source, target = task.source, task.target.drop_labels()
    return model.fit(
        source, X_target=target, X_labeled=task.shots, source_domains=source.source_indices
    )


def predict_task(model: DomainAdapter, task: Task) -> tuple[Domain, np.ndarray]:
    """Predict the samples that a task is scored on.

    Args:
        model: An estimator fitted to ``task``.
        task: The task.

    Returns:
        ``task.test``, or else ``task.target``, and its ``[n, classes]`` probabilities.
    """
    if task.test is None:
        return task.target, model.label_distributions_
    return task.test, model.predict_proba(task.test)


def score_task(model: DomainAdapter, task: Task) -> Score | None:
    """Score a model on ``task.test``, or else on ``task.target``.

    Args:
        model: An estimator fitted to ``task``.
        task: The task.

    Returns:
        The score, or ``None`` if no sample is labelled with a source class.
    """
    domain, probabilities = predict_task(model, task)
    return score(domain.labels, model.classes_[probabilities.argmax(axis=1)], model.classes_)


def hash_task(task: Task, scoring_labels: bool = False) -> dict[str, str | None]:
    """Hash the content of each domain of a task.

    Args:
        task: The task.
        scoring_labels: Also hash the labels of ``target`` and ``test``, which training never reads.

    Returns:
        A hash for each domain, or ``None`` if it is absent. Hash indexes store the keys.
    """
    return {
        "the source": _hash_domain(task.source, include_labels=True),
        "the target": _hash_domain(task.target, scoring_labels),
        "the test set": _hash_domain(task.test, scoring_labels),
        "the labelled target": _hash_domain(task.shots, include_labels=True),
    }


def drop_unreadable_images(task: Task, reporter: Reporter) -> tuple[Task, dict[Path, str]]:
    """Remove the images that cannot be decoded from each domain of a task.

    Args:
        task: The task.
        reporter: Prints a line for each removed image.

    Returns:
        The remaining task, and the decoding error of each removed image.
    """
    domains = {name: value for name, value in vars(task).items() if isinstance(value, Domain)}
    errors = find_unreadable_images(domains.values(), reporter)
    readable = {name: drop_files(domain, errors) for name, domain in domains.items()}
    return replace(task, **readable), errors  # type: ignore[arg-type]


def find_unreadable_images(domains: Iterable[Domain], reporter: Reporter) -> dict[Path, str]:
    """Try to decode each image file.

    Args:
        domains: The domains. Those that hold arrays are ignored.
        reporter: Prints a line for each failure.

    Returns:
        The decoding error of each file that failed.
    """
    errors = unreadable_images(p for d in domains if isinstance(d.samples, list) for p in d.samples)
    for path, reason in errors.items():
        reporter.print_message(f"Skipped {path}: {reason}")
    return errors


def drop_files(domain: Domain, paths: Container[Path]) -> Domain:
    """Remove image files from a domain.

    Args:
        domain: The domain.
        paths: The files to remove.

    Returns:
        The other samples, in their original order.
    """
    if not isinstance(domain.samples, list):
        return domain
    return domain.take(index for index, path in enumerate(domain.samples) if path not in paths)


def add_labeled_target(task: Task, path: Path, model_classes: Sequence[str] = ()) -> Task:
    """Read labelled target samples into ``task.shots``, and exclude them from scoring.

    Args:
        task: The task.
        path: Labelled samples, or labels for rows of ``task.target``.
        model_classes: In an update, the model's classes, to which the labels may add.

    Returns:
        The new task.
    """
    classes = model_classes or task.source.classes
    # An unlabelled target has no label column, but the file may have the source's.
    label = task.target.columns.label or task.source.columns.label
    target = replace(task.target, columns=replace(task.target.columns, label=label))
    if isinstance(target.samples, list):
        # Given classes, subdirectories are labels only if one is a class; here all may be new.
        known = None if model_classes and path.is_dir() else classes
        labeled_target = read_domain(path, classes=known, columns=target.columns).labeled()
    else:
        labeled_target = read_labeled_rows(path, target, classes)
    if not len(labeled_target):
        raise InputError(
            f"{path} has no labels: fill in its label column, or use class directories."
        )
    if not model_classes and (unknown_labels := sorted(set(labeled_target.classes) - set(classes))):
        raise InputError(
            f"{path} has the label {unknown_labels[0]!r}, which is not a source class: correct "
            "it, or add the class with `gda update`."
        )

    # Training samples are excluded from scoring. They are matched by content, because users label
    # images by copying them into class directories.
    training_hashes = set(_hash_each_sample(labeled_target))
    pairs = zip(_hash_each_sample(target), target.labels, strict=True)
    labels = [None if digest in training_hashes else label for digest, label in pairs]
    return replace(task, target=replace(task.target, labels=labels), shots=labeled_target)


def _hash_each_sample(domain: Domain) -> list[bytes]:
    if isinstance(domain.samples, list):
        return map_in_threads(_hash_file_or_path, domain.samples)
    if isinstance(domain.samples, pd.DataFrame):
        # Rows of a few categories are often equal, so a table's ids are part of its content.
        frame = domain.samples.set_axis(domain.names)
        hashes = pd.util.hash_pandas_object(frame, index=domain.columns.id is not None)
        return [value.tobytes() for value in hashes.to_numpy()]
    if not domain.samples.shape[1]:  # nodes without features
        return [name.encode() for name in domain.names]
    return [xxhash.xxh3_128_digest(np.asarray(row).tobytes()) for row in domain.samples]


def _hash_file_or_path(path: Path) -> bytes:
    try:
        return hash_file(path)
    except OSError:  # reported later, with the other unreadable images
        return bytes(path)


def _hash_domain(domain: Domain | None, include_labels: bool) -> str | None:
    if domain is None:
        return None
    if isinstance(domain.samples, pd.DataFrame):
        digest: object = [b"".join(_hash_each_sample(domain)).hex(), *domain.samples]
    elif isinstance(domain.samples, list):
        digest = hash_samples(ImageFiles(domain.names, 1))
    else:
        digest = hash_samples(torch.as_tensor(domain.samples))
    content = [digest, include_labels and domain.labels]
    if isinstance(nodes := read_samples(domain), Nodes):
        content.append(hash_samples(nodes.replace_features(None)))
    return xxhash.xxh3_64_hexdigest(json.dumps(content).encode())
