"""A benchmark's protocol and settings, read from a TOML file."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path
from typing import Any, Literal

from gda.data import DATASETS, Task, load_task
from gda.errors import InputError
from gda.estimator import DomainAdapter
from gda.estimator.adapter import create_adapter
from gda.estimator.config import resolve_encoder_config, resolve_method, select_head_options
from gda.methods import Classifier
from gda.names import normalize_method_name
from gda.parameters import validate_parameters

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"

Settings = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """One configuration for all of a benchmark's tasks. The attributes are the TOML file's keys.

    Attributes:
        dataset: A key of :data:`gda.data.DATASETS`.
        domains: Each ordered pair of these is a task, unless ``tasks`` is set.
        tasks: ``source:target`` pairs.
        metric: The metric in the tables.
        shots: Labelled target samples per class.
        settings: Estimator parameters and head options. A nested table that is named after a
            method applies to that method and its variants; its key ``variant`` names a variant
            whose settings it starts from.
        frozen: Overrides of ``settings`` for a frozen backbone.
        finetuned: Overrides of ``settings`` for a fine-tuned backbone.
        complete: Overrides of ``settings`` for a target that has every class.
        variants: Additional method names, each a ``method`` and the settings that differ from it.
        published: The paper's accuracies in percent, under ``complete`` or ``partial`` and then by
            method: one per task, optionally followed by their mean.
    """

    dataset: str
    domains: list[str] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)
    metric: Literal["accuracy", "mean_class_accuracy"] = "accuracy"
    shots: int = 0
    settings: Settings = field(default_factory=dict)
    frozen: Settings = field(default_factory=dict)
    finetuned: Settings = field(default_factory=dict)
    complete: Settings = field(default_factory=dict)
    variants: dict[str, Settings] = field(default_factory=dict)
    published: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    @property
    def has_images(self) -> bool:
        """Whether the domains hold images."""
        return True

    def resolve_domain(self, name: str) -> str:
        """Look up a domain.

        Args:
            name: Its name. For a built-in data set, a unique prefix suffices.

        Returns:
            Its full name.
        """
        return DATASETS[self.dataset].domain(name)

    def load_task(self, source: str, target: str, **protocol: Any) -> Task:
        """Load one task.

        Args:
            source: The labelled domain.
            target: The domain to adapt to.
            **protocol: Keyword arguments of :func:`gda.data.load_task`.

        Returns:
            The task.
        """
        return load_task(self.dataset, source, target, **protocol)

    def get_task_pairs(self, tasks: list[str] | None = None) -> list[tuple[str, str]]:
        """Parse tasks into pairs of full domain names.

        Args:
            tasks: Strings of comma-separated ``source:target`` pairs. By default the recipe's.

        Returns:
            The distinct ``(source, target)`` pairs, in order.
        """
        names = [name.strip() for group in tasks or self.tasks for name in group.split(",")]
        if not names:
            return list(permutations(self.domains or DATASETS[self.dataset].domains, 2))
        for name in names:
            if name.count(":") != 1:
                raise InputError(f"A task must have the form source:target, got {name!r}.")
        pairs = (name.split(":") for name in names)
        resolve = self.resolve_domain
        return list(dict.fromkeys((resolve(source), resolve(target)) for source, target in pairs))

    def adapter(self, method: str, *, partial: bool = False, **overrides: Any) -> DomainAdapter:
        """Create an estimator with the recipe's settings.

        Args:
            method: The name of a method or variant.
            partial: Whether the target lacks some of the source's classes.
            **overrides: Estimator parameters or method options. ``None`` keeps the recipe's value.

        Returns:
            The unfitted estimator.
        """
        overrides = {name: value for name, value in overrides.items() if value is not None}
        return create_adapter(self.resolve_settings(method, partial, overrides))

    def resolve_settings(
        self, method: str, partial: bool, overrides: Mapping[str, Any]
    ) -> Settings:
        """Merge the settings of one run. A more specific table takes precedence.

        Args:
            method: The name of a method or variant.
            partial: Whether the target lacks some of the source's classes.
            overrides: Settings that take precedence over all of the recipe's.

        Returns:
            Estimator parameters and method options by name, including ``method`` and ``finetune``.
        """
        method = method if method in self.variants else normalize_method_name(method)
        tables = [self.settings] if partial else [self.settings, self.complete]
        model = create_adapter(self._merge_tables(method, tables) | dict(overrides))
        finetune = resolve_encoder_config(model.get_params(deep=False), self.has_images).finetune
        settings = self._merge_tables(
            method, [*tables, self.finetuned if finetune else self.frozen]
        )
        if not issubclass(resolve_method(model.method, finetune), Classifier):
            settings = {k: v for k, v in settings.items() if k not in select_head_options(settings)}
        return settings | {"finetune": finetune} | dict(overrides)

    def _merge_tables(self, method: str, tables: list[Settings]) -> Settings:
        variant = dict(self.variants.get(method, {}))
        if (parent := variant.pop("method", method)) != method:
            inherited = self._merge_tables(parent, tables)
        else:
            inherited = {k: v for t in tables for k, v in t.items() if not isinstance(v, dict)}
            inherited["method"] = method
        own = {k: v for t in tables for k, v in t.get(method, {}).items()}
        if (name := own.pop("variant", None)) is not None:
            if name not in self.variants:
                raise InputError(f"variant must be one of {list(self.variants)}, not {name!r}.")
            own = self.variants[name] | own
        return inherited | variant | own


def list_recipes() -> list[str]:
    """Return the sorted names of the built-in recipes."""
    return sorted(file.stem for file in RECIPE_DIRECTORY.glob("*.toml") if file.stem != "variants")


def load_recipe(name: str | Path) -> Recipe:
    """Read and validate a recipe.

    Args:
        name: One of :func:`list_recipes`, or the path of a TOML file.

    Returns:
        The recipe, with the papers' ablations added to its ``variants``.

    Raises:
        InputError: If the recipe does not exist or is invalid.
    """
    path = RECIPE_DIRECTORY / f"{name}.toml" if name in list_recipes() else Path(name)
    if not path.is_file():
        raise InputError(
            f"There is no recipe {str(name)!r}: choose from {', '.join(list_recipes())}, or pass "
            "the path of a TOML file, or a directory or .npz file of domains."
        )
    try:
        recipe = Recipe(**_read_toml(path))
        validate_parameters(vars(recipe), Recipe.__annotations__)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a valid recipe: {str(error).rstrip('.')}.") from error
    if recipe.dataset not in DATASETS:
        raise InputError(
            f"dataset in {path} must be one of {', '.join(DATASETS)}; got {recipe.dataset!r}."
        )
    return replace(recipe, variants=load_variants() | recipe.variants)


def load_variants() -> dict[str, Settings]:
    """Return the papers' ablations, which every recipe has."""
    return _read_toml(RECIPE_DIRECTORY / "variants.toml")


def _read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))
