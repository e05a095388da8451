"""The ``gda`` command.

Each command imports the library inside its function, so that ``--help`` and usage errors do not
import torch. Typer shows a command's docstring and its parameters' annotations as its help text.
"""

import sys

from gda.cli import adapt, benchmark, update
from gda.cli.failures import create_app, run_app

app = create_app(
    help="Graph-based domain adaptation: label a target domain using a labelled source domain.",
    no_args_is_help=True,
)
app.command("adapt")(adapt.adapt_model)
app.command("predict")(adapt.predict_labels)
app.command("evaluate")(adapt.evaluate_model)
app.command("update")(update.update_model)
app.command("compare")(update.compare_runs)
app.command("export")(adapt.export_model)
app.command("benchmark")(benchmark.run_benchmark)
app.command("deployment")(update.measure_deployment)
app.command("no-harm")(benchmark.measure_negative_transfer)
app.command("trust")(benchmark.measure_estimate_quality)


def main() -> None:
    """Run the command in ``sys.argv``, and exit with its status."""
    # Redirected output on Windows uses a code page that cannot encode "→" or many class names.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    run_app(app)
