"""Measurements as Markdown tables."""

from collections.abc import Mapping, Sequence

from bench.measurement import Results, select_measurements
from gda.benchmarks.tables import format_markdown_table


def format_rows(rows: Sequence[Mapping[str, str | None]]) -> str:
    """Format rows of cells by column name, omitting the columns that are empty in every row."""
    if not rows:
        return ""
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    return format_markdown_table(header, [[row[name] for name in header] for row in rows])


def format_comparison(
    results: Results, baselines: Sequence[str] = (), work: tuple[int, str] | None = None
) -> str:
    """Format one row per program, followed by the errors of the programs that failed.

    Args:
        results: The output of ``compare_runtimes``.
        baselines: The programs that each get a column of relative speeds.
        work: The amount and unit of the timed work, to show a throughput instead of seconds.

    Returns:
        Markdown.
    """
    measurements, rows = select_measurements(results), []
    for name, result in measurements.items():
        speed = {"Seconds": f"{result.seconds:.2f}"}
        if work:
            speed = {f"{work[1]}/s": f"{work[0] / result.seconds:.4g}"}
        for baseline in filter(measurements.get, baselines):
            speed[f"Speed ÷ {baseline}"] = f"{measurements[baseline].seconds / result.seconds:.2f}×"
        details = {
            "Spread": _format_optional(result.spread, ".0%"),
            "Accuracy": result.format_accuracy(),
            "Peak GiB": format_gibibytes(result.memory),
            "GPU GiB": format_gibibytes(result.gpu_memory),
            "Start-up s": _format_optional(result.startup_seconds, ".1f"),
        }
        rows.append({"Program": name, **speed, **details})
    return format_rows(rows) + _format_errors(results)


def format_scaling(small_results: Results, large_results: Results) -> str:
    """Format each program's time and memory on an input and on one ten times as large."""
    large = select_measurements(large_results)
    rows = [
        {
            "Interface": name,
            "Seconds": f"{small.seconds:.3g}",
            "Seconds, tenfold": f"{large[name].seconds:.3g}",
            "Time ratio": f"{large[name].seconds / small.seconds:.1f}×",
            "Peak GiB": format_gibibytes(small.memory),
            "Peak GiB, tenfold": format_gibibytes(large[name].memory),
            "Memory ratio": f"{large[name].memory / small.memory:.1f}×",
        }
        for name, small in select_measurements(small_results).items()
        if name in large
    ]
    tenfold_results = {f"{name}, tenfold": result for name, result in large_results.items()}
    return format_rows(rows) + _format_errors(small_results | tenfold_results)


def format_gibibytes(byte_count: int) -> str | None:
    """Format a size in GiB, or return ``None`` for 0."""
    return f"{byte_count / 2**30:.2f}" if byte_count else None


def _format_optional(value: float | None, format_spec: str) -> str | None:
    return None if value is None else format(value, format_spec)


def _format_errors(results: Results) -> str:
    errors = {name: result for name, result in results.items() if isinstance(result, str)}
    return "".join(f"\n\n**{name} failed:** {error}" for name, error in errors.items())
