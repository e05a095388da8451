"""The comparisons of start-up time, and of each interface at two input sizes."""

import math
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from bench import calls
from bench.launcher import MEMORY_LIMIT_BYTES, TIMEOUT_SECONDS
from bench.measurement import (
    Measurement,
    Results,
    compare_runtimes,
    measure_command,
    select_measurements,
)
from bench.options import Options
from bench.summary import Figure, Output
from bench.tables import format_comparison, format_gibibytes, format_rows, format_scaling
from bench.workloads import link_office31
from gda.data import MAX_PIXELS
from gda.data.downloads import MAX_ARCHIVE_BYTES
from gda.graph.numerics import MAX_DENSE_NODES
from gda.nn import create_encoder

# A small backbone and input, so that their cost does not dominate the commands' scaling.
COMMAND_BACKBONE, COMMAND_IMAGE_SIZE = "resnet18.a1_in1k", 64

Commands = dict[str, Sequence[str | Path]]
"""The interpreter's arguments, by name."""


def compare_startup(options: Options) -> Output:
    """Run ``gda predict`` on 100 vectors, and other short commands, against importing torch."""
    model, samples, output = (options.directory / x for x in ("model", "X.npy", "labels.csv"))
    calls.prepare_fit("vectors", 1000)().save(model)
    np.save(samples, calls.generate_inputs("vectors", 100)[2])
    baseline, predict = '`python -c "import torch"`', "`gda predict` on 100 vectors"
    commands: Commands = {
        baseline: ("-c", "import torch"),
        predict: ("-m", "gda", "predict", model, samples, "--out", output, "--overwrite"),
        "`gda --help`": ("-m", "gda", "--help"),
    }
    round_count = 1 if options.quick else 5
    yield f"Whole processes; {round_count} rounds after one of warm-up."
    programs = {name: partial(_measure_valid_command, value) for name, value in commands.items()}
    results = compare_runtimes(programs, round_count, warmup=True, shared=commands)
    yield format_comparison(results)
    if {baseline, predict} <= (measurements := select_measurements(results)).keys():
        ratio = measurements[predict].seconds / measurements[baseline].seconds
        yield Figure(predict, baseline, f"{ratio:.2f}× the time")


def compare_interfaces(options: Options) -> Output:
    """Run each command and function on an input and on one ten times as large."""
    source_count, target_count, row_count = (62, 8, 100) if options.quick else (280, 79, 2000)
    yield (
        f"Commands, with their imports and an empty cache. Images are {source_count} and "
        f"{target_count} of Office-31, on {COMMAND_BACKBONE} at {COMMAND_IMAGE_SIZE} pixels; "
        f"tables are CSV files of {row_count:,} rows."
    )
    create_encoder(COMMAND_BACKBONE)  # Downloads the weights outside the measurement.
    small, large = (
        _measure_commands(
            _prepare_image_commands(
                options.directory / f"images{n}", n * source_count, n * target_count
            )
            | _prepare_table_commands(options.directory / f"tables{n}", n * row_count)
        )
        for n in (1, 10)
    )
    yield from _summarize_scaling("Commands", small, large)

    for label, names, count, round_count in [
        ("Estimator methods", calls.ESTIMATOR_CALLS, row_count, 1),
        ("Sparse graph functions", calls.SPARSE_GRAPH_CALLS, row_count, 3),
        ("All-pairs graph functions", calls.PAIRWISE_GRAPH_CALLS, max(row_count // 10, 20), 3),
    ]:
        yield f"{label} on {count:,} generated rows."
        small, large = (
            compare_runtimes({x: partial(calls.measure_call, x, n) for x in names}, round_count)
            for n in (count, 10 * count)
        )
        yield from _summarize_scaling(label, small, large)


def compare_limits(options: Options) -> Output:
    """Pass an input of ten times each size limit, which must be refused before it is read."""
    yield f"Whole processes, limited to {MEMORY_LIMIT_BYTES // 2**30} GiB and {TIMEOUT_SECONDS} s."
    yield _measure_oversized_inputs(options.directory)


def _prepare_image_commands(directory: Path, source_count: int, target_count: int) -> Commands:
    task, run = link_office31(directory, source_count, target_count), directory / "run"
    backbone = ("--backbone", COMMAND_BACKBONE, "--image-size", str(COMMAND_IMAGE_SIZE))
    return {
        "`gda adapt`, images": ("adapt", task.source, task.target, "--out", run, *backbone),
        "`gda predict`, images": ("predict", run, task.source, "--out", directory / "labels.csv"),
    }


def _prepare_table_commands(directory: Path, row_count: int) -> Commands:
    directory.mkdir()
    source, target, run, updated = (directory / x for x in ("s.csv", "t.csv", "run", "updated"))
    X, y, X_target = calls.generate_inputs("tables", row_count)
    X.assign(label=y).to_csv(source, index=False)
    X_target.to_csv(target, index=False)
    return {
        "`gda adapt`, tables": ("adapt", source, target, "--label-column", "label", "--out", run),
        "`gda predict`, tables": ("predict", run, target, "--out", directory / "labels.csv"),
        "`gda evaluate`": ("evaluate", run, source),
        "`gda update`": ("update", run, target, "--out", updated),
        "`gda compare`": ("compare", run, updated, source),
    }


def _measure_commands(commands: Commands) -> Results:
    results = {name: measure_command("-m", "gda", *value) for name, value in commands.items()}
    return {name: error or measurement for name, (measurement, error) in results.items()}


def _measure_valid_command(arguments: Sequence[str | Path]) -> Measurement:
    measurement, error = measure_command(*arguments)
    if error:
        raise RuntimeError(error)
    return measurement


def _summarize_scaling(label: str, small: Results, large: Results) -> Output:
    yield format_scaling(small, large)
    before, after = select_measurements(small), select_measurements(large)
    if len(before) == len(after) == len(small):
        ratio, name = max((after[name].seconds / before[name].seconds, name) for name in before)
        work = f"{label} at ten times the input; the worst of {len(small)} is {name}"
        yield Figure(work, "the smaller input", f"{ratio:.1f}× the time")


def _measure_oversized_inputs(directory: Path) -> str:
    width, node_count = math.isqrt(10 * MAX_PIXELS), 10 * MAX_DENSE_NODES
    # Each file is only a header, because the limit must be enforced before any data is read.
    image_path, archive_path = directory / "huge.ppm", directory / "huge.tar"
    image_path.write_text(f"P6 {width} {width} 255\n")
    member = tarfile.TarInfo("huge.jpg")
    member.size = 10 * MAX_ARCHIVE_BYTES
    archive_path.write_bytes(member.tobuf())
    scripts = {
        f"An image of {width:,} × {width:,}": (
            f"from gda.data import decode_image; decode_image({str(image_path)!r}, 224)"
        ),
        f"A spectrum of {node_count:,} nodes": (
            "import torch; from torch_geometric.data import Data; from gda.graph import spectrum; "
            f"spectrum(Data(edge_index=torch.tensor([[0], [1]]), num_nodes={node_count}))"
        ),
        f"An archive of {member.size // 2**30} GiB": (
            "from pathlib import Path; from gda.data.downloads import extract_archive; "
            f"extract_archive(Path({str(archive_path)!r}), Path({str(directory / 'extracted')!r}))"
        ),
    }
    rows = []
    for name, script in scripts.items():
        measurement, error = measure_command("-c", script, limit_resources=True)
        error_type, _, message = (error or "").partition(": ")
        is_refused = error_type.startswith("gda.") and "limit" in message
        rows.append(
            {
                "Input": name,
                "Refused": "yes" if is_refused else "**no**",
                "Seconds": f"{measurement.seconds:.1f}",
                "Peak GiB": format_gibibytes(measurement.memory),
                "Message": message.replace(f"{directory}/", "") if is_refused else error,
            }
        )
    return format_rows(rows)
