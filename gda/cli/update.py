"""``gda update``, ``gda compare`` and ``gda deployment``."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from gda.cli import options
from gda.cli.failures import handle_interrupt
from gda.cli.models import load_model, load_models
from gda.errors import InputError

LABELED_HELP = "Labelled samples of the batch, such as a filled-in to_label.csv. May add classes."


def update_model(
    run: options.RunPath,
    batch: Annotated[Path, Argument(exists=True, help="To label. Its labels are only scored.")],
    out: Annotated[Path, Option(help="The new run directory.")],
    labeled: Annotated[Path | None, Option(exists=True, help=LABELED_HELP)] = None,
    budget: options.Budget = None,
    reject: options.Reject = False,
    label_column: options.LabelColumn = None,
    id_column: options.IdColumn = None,
    group_column: options.GroupColumn = None,
    time_column: options.TimeColumn = None,
    time_window: options.TimeWindow = None,
    method: options.CustomMethod = None,
    backbone: options.CustomBackbone = None,
    device: options.Device = None,
    skip_unreadable: options.SkipUnreadable = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Adapt a run's model to a new batch, without the source. The old run is only read."""
    if out.exists() and out.samefile(run):
        raise InputError(f"{out} is also the run to update: choose another --out.")

    from gda.data import ColumnRoles
    from gda.runs.updating import format_update, read_batch, update
    from gda.training import processes

    model = load_model(run, method, backbone, device)
    model.set_params(reject=model.reject or reject)
    columns = ColumnRoles(
        label_column, id_column, group=group_column, time=time_column, window=time_window
    )
    task = read_batch(model, batch, labeled, columns)
    with handle_interrupt(f"{run} is unchanged: run the same command again."):
        metrics = update(
            model, task, out, budget=budget, overwrite=overwrite, skip_unreadable=skip_unreadable
        )
    if processes.is_main():
        print(f"{format_update(metrics)}\nPredictions, model and report.html are in {out}")


def compare_runs(
    first: options.RunPath,
    second: options.RunPath,
    labeled: Annotated[Path, Argument(exists=True, help="Labelled samples to score on.")],
    label_column: options.LabelColumn = None,
    method: options.CustomMethod = None,
    backbone: options.CustomBackbone = None,
    device: options.Device = None,
    skip_unreadable: options.SkipUnreadable = False,
) -> None:
    """Say whether one run is more accurate than another, with a paired 95% confidence interval."""
    from gda.data import ColumnRoles
    from gda.runs.comparison import compare_models, format_comparison
    from gda.training import processes

    models = load_models([first, second], method, backbone, device)
    comparison = compare_models(
        models[0],
        models[1],
        labeled,
        skip_unreadable=skip_unreadable,
        columns=ColumnRoles(label_column),
    )
    if processes.is_main():
        print(format_comparison(comparison, str(first), str(second)))


def measure_deployment(
    measurement: Annotated[Literal["reject", "update", "drift", "select", "sources"], Argument()],
    dataset: Annotated[str, Argument(help="office31, or an .npz with X_<domain> and y_<domain>.")],
    data: options.Data = None,
) -> None:
    """Measure rejection, updates, sample selection or several sources, on labelled domains."""
    from gda.benchmarks.deployment import MEASUREMENTS, format_rows, load_domains
    from gda.training import Reporter

    rows = MEASUREMENTS[measurement](load_domains(dataset, data))
    print(format_rows(Reporter(True).track(rows, "Tasks", None)))
