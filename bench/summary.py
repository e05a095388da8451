"""The headline figures of the comparisons, and the table of them in ``docs/speed.md``."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from bench.measurement import Results, select_measurements
from gda.training import choose_device

HEADER = ("Comparison", "Hardware", "Work", "Against", "Result", "Accuracy, %")
TABLE_PATTERN = re.compile(r"^\| Comparison \| Hardware \|.*\n\|.*\n((?:\|.*\n)*)", re.MULTILINE)

Row = tuple[str, ...]
"""One cell for each column of :data:`HEADER`."""


@dataclass(frozen=True)
class Figure:
    """One headline result. The fields are the last four columns of the table."""

    work: str
    baseline: str
    result: str
    accuracy: str = ""


Output = Iterator[str | Figure]
"""What a comparison yields: paragraphs of Markdown, and figures for the summary."""


def summarize_speed(results: Results, name: str, baseline: str, work: str) -> Iterator[Figure]:
    """Yield the speed of the program ``name`` relative to ``baseline``, unless either failed."""
    measurements = select_measurements(results)
    if name in measurements and baseline in measurements:
        ours, theirs = measurements[name], measurements[baseline]
        accuracy = ""
        if ours.accuracy is not None and theirs.accuracy is not None:
            accuracy = f"{ours.format_accuracy()} against {theirs.format_accuracy()}"
        yield Figure(work, baseline, f"{theirs.seconds / ours.seconds:.2f}× the speed", accuracy)


def get_hardware_name() -> str:
    """Return the name of the GPU, or else the instruction set that torch uses on the CPU."""
    if (device := choose_device()).type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, {torch.backends.cpu.get_cpu_capability()}"


def format_summary(rows: Sequence[Row]) -> str:
    """Format ``rows`` as a Markdown table without padding, so that a diff shows only changes."""
    return "".join(f"| {' | '.join(row)} |\n" for row in (HEADER, ["---"] * len(HEADER), *rows))


def update_page(page: Path, rows: Sequence[Row], order: Sequence[str]) -> None:
    """Replace the rows of the table in ``page`` that were measured again, and keep the others.

    Args:
        page: A Markdown file with a table that has :data:`HEADER`.
        rows: The new rows. They replace those with the same comparison and hardware.
        order: The names of all comparisons, which determine the order of the rows.
    """
    text = page.read_text(encoding="utf-8")
    table = TABLE_PATTERN.search(text)
    if table is None:
        raise ValueError(f"{page} has no table with the columns {HEADER}.")
    old_rows = [tuple(map(str.strip, line.split("|")[1:-1])) for line in table[1].splitlines()]
    measured = {row[:2] for row in rows}
    merged = [*(row for row in old_rows if row[:2] not in measured), *rows]
    merged.sort(key=lambda row: (order.index(row[0].strip("`")), row[1]))
    page.write_text(text.replace(table[0], format_summary(merged)), encoding="utf-8")
