"""The command line, and the description of the machine that heads its output."""

import logging
import platform
from dataclasses import astuple
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Annotated

import psutil
import torch
from typer import Argument, Option

from bench.comparisons import COMPARISONS, DEFAULT_COMPARISONS
from bench.measurement import logger
from bench.options import Options
from bench.summary import Figure, Row, format_summary, get_hardware_name, update_page
from gda.cli.failures import run_script
from gda.errors import InputError
from gda.estimator.config import DEFAULT_BACKBONE
from gda.training import choose_device
from gda.training.hardware import select_fast_dtype

PACKAGES = ("torch", "torch-geometric", "torch-cluster", "scikit-learn", "skada", "pytorch-adapt")
NAMES_HELP = f"Any of {', '.join(COMPARISONS)}. Default: {', '.join(DEFAULT_COMPARISONS)}."
DOCS_PAGE = Path(__file__).parents[1] / "docs" / "speed.md"


def run_comparisons(
    names: Annotated[list[str] | None, Argument(help=NAMES_HELP)] = None,
    quick: Annotated[bool, Option("--quick", help="Minimal sizes, as a smoke test.")] = False,
    backbone: Annotated[str, Option(help="gda's backbone, except in finetune.")] = DEFAULT_BACKBONE,
    image_size: Annotated[int, Option(help="Its input size in pixels.")] = 224,
    update_docs: Annotated[bool, Option("--update-docs", help="Rewrite docs/speed.md.")] = False,
    verbose: Annotated[bool, Option("--verbose", help="Log each round as it ends.")] = False,
) -> None:
    """Time gda, a reference loop and peer libraries; print Markdown. Reads data from $GDA_DATA."""
    names = names or DEFAULT_COMPARISONS
    if invalid := [name for name in names if name not in COMPARISONS]:
        raise InputError(f"names must be among {', '.join(COMPARISONS)}; got {invalid[0]!r}.")
    if quick and update_docs:
        raise InputError("--update-docs cannot be combined with --quick.")
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    rows: list[Row] = []
    print(describe_machine(), end="\n\n", flush=True)
    if quick:
        print("**Smoke test: these figures are not representative.**\n")
    for name in names:
        start_time = perf_counter()
        print(f"## {name}\n", flush=True)
        with TemporaryDirectory(prefix="gda-bench-") as directory:
            options = Options(Path(directory), quick, backbone, image_size)
            for item in COMPARISONS[name](options):
                if isinstance(item, Figure):
                    rows.append((f"`{name}`", get_hardware_name(), *astuple(item)))
                else:
                    print(item, end="\n\n", flush=True)
        print(f"This comparison took {perf_counter() - start_time:.0f} s.\n", flush=True)
        if update_docs:  # An interrupted run keeps the comparisons that it completed.
            update_page(DOCS_PAGE, rows, list(COMPARISONS))
    print(f"## Summary\n\n{format_summary(rows)}")


def describe_machine() -> str:
    """Return the hardware, package versions and measurement method as a paragraph."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu_names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    device = choose_device()
    gpu_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU"
    versions = (
        f"{name} {next((package.version for package in distributions(name=name)), 'not installed')}"
        for name in PACKAGES
    )
    return (
        f"{next(cpu_names, platform.machine())}, {torch.get_num_threads()} threads, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {gpu_name}; initial load average "
        f"{psutil.getloadavg()[0]:.1f}. gda computes in {select_fast_dtype(device)}.\n"
        f"Python {platform.python_version()}, {', '.join(versions)}.\n"
        "Programs run alternately. Times are medians and exclude imports, "
        "except for commands. Peak memory includes a program's imports and data, but neither "
        "its loader's workers nor library code that ran only before the fork."
    )


if __name__ == "__main__":
    run_script(run_comparisons)
