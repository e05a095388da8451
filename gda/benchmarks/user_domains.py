"""A recipe whose domains are a user's files."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gda.benchmarks.recipe import Recipe, load_variants
from gda.data import ColumnRoles, Domain, Task, read_domain
from gda.data.arrays import list_arrays, read_npz
from gda.data.class_names import normalize_labels
from gda.data.decoding import IMAGE_SUFFIXES
from gda.data.directories import is_system_file
from gda.data.reading import READERS
from gda.data.tasks import sample_shots
from gda.errors import InputError
from gda.runs.tasks import read_task, require_columns

_DOMAIN_PREFIXES = ("X_", "x_", "edge_index_")
_DOCUMENT_NAMES = ("readme", "license", "licence")


@dataclass(frozen=True)
class UserRecipe(Recipe):
    """The default settings, on each ordered pair of the domains at the path ``dataset``.

    Attributes:
        columns: The roles of the columns of tables.
    """

    columns: ColumnRoles = field(default_factory=ColumnRoles)

    @cached_property
    def has_images(self) -> bool:
        path = Path(self.dataset)
        if not path.is_dir():
            return False
        first = _find_inputs(path)[self.domains[0]]
        return isinstance(read_domain(first, columns=self.columns).samples, list)

    def resolve_domain(self, name: str) -> str:
        if name not in self.domains:
            choices = ", ".join(self.domains)
            raise InputError(f"{self.dataset} has no domain {name!r}: choose from {choices}.")
        return name

    def load_task(self, source: str, target: str, **protocol: Any) -> Task:
        if protocol["partial"] or protocol["shot_list"]:
            raise InputError(
                f"--partial and --shot-list need a built-in recipe, not {self.dataset}."
            )
        if (path := Path(self.dataset)).is_dir():
            inputs = _find_inputs(path)
            task = read_task([inputs[source]], inputs[target], columns=self.columns)
        else:
            source_domain = self._read_archive(source, None).labeled()
            task = Task(source_domain, self._read_archive(target, source_domain.classes))
        return sample_shots(task, protocol["shots"], protocol["seed"])

    def _read_archive(self, name: str, classes: list[str] | None) -> Domain:
        domain = read_npz(path := Path(self.dataset), classes, self.columns, f"_{name}")
        if classes is not None:
            require_columns(self.columns, {path: domain})
        domain = replace(domain, labels=normalize_labels(domain.labels, classes))
        if not domain.classes:
            raise InputError(f"{path} has no labels for the domain {name}: add y_{name}.")
        return domain


def load_domains(path: str | Path, columns: ColumnRoles | None = None) -> Recipe:
    """Create a recipe for your own labelled domains.

    Args:
        path: A directory with one input of :func:`gda.data.read_domain` for each domain, or an
            ``.npz`` file with ``X_<domain>``, ``y_<domain>`` and any ``edge_index_<domain>``.
        columns: The roles of the columns of tables.

    Returns:
        A recipe with the default settings, in which each ordered pair of domains is a task.
    """
    if (path := Path(path)).is_dir():
        names = list(_find_inputs(path))
        layout = "a subdirectory or file for each"
    else:
        arrays = list_arrays(path)
        names = [
            x.removeprefix(key) for x in arrays for key in _DOMAIN_PREFIXES if x.startswith(key)
        ]
        layout = "the arrays X_<domain> and y_<domain> for each"
    if len(names := list(dict.fromkeys(names))) < 2:
        raise InputError(f"{path} has the domains {names}, but needs at least two, with {layout}.")
    return UserRecipe(str(path), names, variants=load_variants(), columns=columns or ColumnRoles())


def _find_inputs(directory: Path) -> dict[str, Path]:
    """Return each domain's path by name. A file replaces the directory of the same name."""
    paths = [
        path
        for path in sorted(directory.iterdir())
        if not is_system_file(path.name) and path.stem.lower() not in _DOCUMENT_NAMES
    ]
    # An output directory of gda has the subdirectory .gda.
    inputs = {path.name: path for path in paths if path.is_dir() and not (path / ".gda").exists()}
    suffixes = READERS.keys() - {"", *IMAGE_SUFFIXES}
    for path in paths:
        if path.is_file() and path.suffix.lower() in suffixes:
            if (other := inputs.get(path.stem)) and other.is_file():
                raise InputError(f"{other} and {path.name} name the same domain: remove one.")
            inputs[path.stem] = path
    return dict(sorted(inputs.items()))
