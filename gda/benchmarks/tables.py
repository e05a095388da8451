"""Benchmark results as Markdown, CSV and LaTeX tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from gda.benchmarks.recipe import Recipe, Settings
from gda.data import write_csv
from gda.files import write_bytes
from gda.names import normalize_method_name

TABLE_FILENAMES = ("results.csv", "classes.csv", "table.md", "table.csv", "table.tex")


@dataclass(frozen=True)
class Result:
    """One finished run: its identity, resolved settings, accuracies in ``[0, 1]`` and duration."""

    method: str
    source: str
    target: str
    seed: int
    settings: Settings
    accuracy: float
    mean_class_accuracy: float
    class_accuracies: dict[str, float]
    seconds: float
    notes: list[str]

    def __str__(self) -> str:
        return (
            f"{self.method} {self.source}:{self.target} seed {self.seed}: "
            f"{self.accuracy:.1%} in {self.seconds:.0f} s"
        )


@dataclass(frozen=True)
class Table:
    """Results with one row per method and one column per task, above any published accuracies.

    Attributes:
        recipe: Defines the metric and the published accuracies.
        partial: Whether the target was restricted to the partial split.
        results: Every run of the grid.
        swept_names: The settings that have one row per value.
    """

    recipe: Recipe
    partial: bool
    results: Sequence[Result]
    swept_names: Sequence[str] = ()

    def write_files(self, output_directory: Path) -> None:
        """Write each of :data:`TABLE_FILENAMES` to ``output_directory``."""
        header, rows = self._build_cells()
        write_csv(output_directory / "table.csv", header, rows)
        write_bytes(output_directory / "table.md", self.format_markdown().encode())
        latex = pd.DataFrame(rows, columns=header).to_latex(index=False, escape=True)
        latex = latex.replace("±", r"$\pm$").replace("→", r"$\rightarrow$")
        write_bytes(output_directory / "table.tex", f"% {self._format_caption()}\n{latex}".encode())

        varying = self._find_varying_settings()
        key_columns = ["method", "source", "target", "seed", *varying]
        run_rows, class_rows = [], []
        for result in self.results:
            settings = (str(result.settings.get(name, "")) for name in varying)
            key = [result.method, result.source, result.target, result.seed, *settings]
            run_rows.append([*key, result.accuracy, result.mean_class_accuracy, result.seconds])
            class_rows += [[*key, *item] for item in result.class_accuracies.items()]
        metric_columns = ["accuracy", "mean_class_accuracy", "seconds"]
        write_csv(output_directory / "results.csv", [*key_columns, *metric_columns], run_rows)
        write_csv(output_directory / "classes.csv", [*key_columns, "class", "accuracy"], class_rows)

    def format_markdown(self) -> str:
        """Return the table and its caption as Markdown."""
        return f"{format_markdown_table(*self._build_cells())}\n\n{self._format_caption()}\n"

    def _format_caption(self) -> str:
        seed_count = len({result.seed for result in self.results})
        default = "the default backbone" if self.recipe.has_images else "the default encoder"
        backbones = dict.fromkeys(
            f"{result.settings.get('backbone', default)}, "
            f"{'fine-tuned' if result.settings['finetune'] else 'frozen'}"
            for result in self.results
        )
        phrases = [
            f"{self.recipe.metric.replace('_', ' ').capitalize()} in percent at the last step,",
            f"mean ± standard deviation over {seed_count} seeds;"
            if seed_count > 1
            else "one seed;",
            f"{'partial' if self.partial else 'complete'} target; {'; '.join(backbones)}.",
            *dict.fromkeys(note for result in self.results for note in result.notes),
        ]
        if any(self._get_published_accuracies(result.method) for result in self.results):
            phrases.append('Rows marked "paper" are quoted, and use the paper\'s trained backbone.')
        return " ".join(phrases)

    def _build_cells(self) -> tuple[list[str], list[list[str]]]:
        tasks = list(dict.fromkeys((result.source, result.target) for result in self.results))
        seeds = sorted({result.seed for result in self.results})
        # method -> row label -> (source, target, seed) -> metric
        groups: dict[str, dict[str, dict[tuple, float]]] = defaultdict(lambda: defaultdict(dict))
        for result in self.results:
            suffix = "".join(f" {name}={result.settings[name]}" for name in self.swept_names)
            values = groups[result.method][result.method + suffix]
            values[result.source, result.target, result.seed] = getattr(result, self.recipe.metric)

        rows = []
        for method, variants in groups.items():
            for label, values in variants.items():
                columns = [[values[*task, seed] for seed in seeds] for task in tasks]
                seed_means = [fmean(seed_values) for seed_values in zip(*columns, strict=True)]
                rows.append([label, *map(_format_mean_and_deviation, [*columns, seed_means])])
            rows += self._build_published_rows(method, tasks)
        return ["Method", *(f"{source}→{target}" for source, target in tasks), "Mean"], rows

    def _get_published_accuracies(self, method: str) -> list[float]:
        published = self.recipe.published.get("partial" if self.partial else "complete", {})
        return published.get(normalize_method_name(method), [])

    def _build_published_rows(self, method: str, tasks: list[tuple[str, str]]) -> list[list[str]]:
        accuracies = self._get_published_accuracies(method)
        by_task = dict(zip(self.recipe.get_task_pairs(), accuracies, strict=False))
        if not by_task.keys() >= set(tasks):
            return []
        values = [by_task[task] for task in tasks]
        has_published_mean = len(tasks) == len(by_task) < len(accuracies)
        mean = accuracies[-1] if has_published_mean else round(fmean(values), 2)
        return [[f"{method} (paper)", *map(str, [*values, mean])]]

    def _find_varying_settings(self) -> list[str]:
        names = dict.fromkeys(name for result in self.results for name in result.settings)
        return [
            name
            for name in names
            if name != "method" and len({repr(r.settings.get(name, "")) for r in self.results}) > 1
        ]


def format_markdown_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """Format a Markdown table, padded so that its columns also align in a terminal.

    Args:
        header: The column names.
        rows: The cells. A float gets one decimal, and ``None`` an empty cell.

    Returns:
        The table, with its first column aligned left and the others right.
    """

    def format_cell(value: Any) -> str:
        text = "" if value is None else format(value, "z.1f" if isinstance(value, float) else "")
        return text.replace("|", r"\|")

    lines = [[format_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(2, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(
        f"| {' | '.join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])} |"
        for line in lines
    )


def _format_mean_and_deviation(values: list[float]) -> str:
    mean = f"{100 * fmean(values):.1f}"
    return f"{mean} ± {100 * stdev(values):.1f}" if len(values) > 1 else mean
