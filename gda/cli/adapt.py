"""``gda adapt``, and the commands that read its run directory."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from gda.cli import options
from gda.cli.failures import handle_interrupt
from gda.cli.models import load_model, resolve_backbone
from gda.cli.startup import defer_imports, pause_garbage_collection
from gda.errors import InputError

if TYPE_CHECKING:
    from gda.data import Task
    from gda.estimator import DomainAdapter
    from gda.runs.directory import RunDirectory

OutputFile = Annotated[Path, Option(dir_okay=False, help="Output file.")]


def adapt_model(
    context: Context,
    sources: Annotated[list[Path], Argument(exists=True, help=f"Labelled: {options.INPUTS_HELP}.")],
    target: Annotated[Path, Argument(exists=True, help="To label. Its labels are only scored.")],
    out: options.Out = Path("run"),
    labeled: Annotated[Path | None, Option(exists=True, help="Labelled target samples.")] = None,
    label_column: options.LabelColumn = None,
    id_column: options.IdColumn = None,
    ignore_column: options.IgnoreColumn = None,
    group_column: options.GroupColumn = None,
    time_column: options.TimeColumn = None,
    time_window: options.TimeWindow = None,
    target_class: Annotated[
        list[str] | None, Option(help="A class present in the target. Repeat it to list them all.")
    ] = None,
    balanced: Annotated[bool, Option("--balanced", help="Assume equal class frequencies.")] = False,
    reject: options.Reject = False,
    budget: options.Budget = None,
    method: options.Method = "auto",
    backbone: options.Backbone = None,
    finetune: options.Finetune = None,
    image_size: options.ImageSize = None,
    weights: options.Weights = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    conv: options.Conv = None,
    assignments: options.Settings = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    skip_unreadable: options.SkipUnreadable = False,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train on one or more labelled sources, and label the target."""
    overrides = options.get_shared_settings(context) | options.parse_settings(assignments)

    with pause_garbage_collection():
        from gda.data import ColumnRoles, unify_spellings
        from gda.estimator.adapter import create_adapter
        from gda.runs import read_task

    columns = ColumnRoles(
        label_column,
        id_column,
        ignore_column or (),
        group=group_column,
        time=time_column,
        window=time_window,
    )
    task = read_task(sources, target, labeled, columns)
    settings: dict[str, Any] = {"method": method, "balanced": balanced, "random_state": seed}
    if target_class:
        settings["target_classes"] = unify_spellings(target_class, task.source.classes)
    if "backbone" in overrides:
        overrides["backbone"] = resolve_backbone(overrides["backbone"], seed)
    flags = {"resume": resume, "overwrite": overwrite, "skip_unreadable": skip_unreadable}
    run_adaptation(
        create_adapter(settings | overrides), task, out, reject=reject, budget=budget, **flags
    )


def predict_labels(
    run: options.RunPath,
    samples: Annotated[Path, Argument(exists=True, help=f"To label: {options.INPUTS_HELP}.")],
    out: OutputFile = Path("predictions.csv"),
    id_column: options.IdColumn = None,
    group_column: options.GroupColumn = None,
    time_column: options.TimeColumn = None,
    time_window: options.TimeWindow = None,
    reject: options.Reject = False,
    method: options.CustomMethod = None,
    backbone: options.CustomBackbone = None,
    device: options.Device = None,
    skip_unreadable: options.SkipUnreadable = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Label new samples with a run's model."""
    if out.resolve() == samples.resolve():
        raise InputError(f"{out} is also the input: choose another --out.")
    with defer_imports(enabled=not (method or backbone)):
        output_directory = _prepare_output_file(out, "predict", overwrite)
        from gda.data import ColumnRoles
        from gda.runs import predict
        from gda.training import processes

    model = load_model(run, method, backbone, device)
    columns = ColumnRoles(id=id_column, group=group_column, time=time_column, window=time_window)
    predictions = predict(
        model, samples, reject=reject, skip_unreadable=skip_unreadable, columns=columns
    )
    if processes.is_main():
        with output_directory.publish_files({}) as staging_directory:
            predictions.write(staging_directory / out.name)
        print(f"{len(predictions.names):,} predictions are in {out}")


def evaluate_model(
    run: options.RunPath,
    labeled: Annotated[Path, Argument(exists=True, help="Labelled samples to score on.")],
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    time_column: options.TimeColumn = None,
    time_window: options.TimeWindow = None,
    method: options.CustomMethod = None,
    backbone: options.CustomBackbone = None,
    device: options.Device = None,
    skip_unreadable: options.SkipUnreadable = False,
) -> None:
    """Score a run's model on labelled samples, with 95% confidence intervals."""
    with defer_imports(enabled=not (method or backbone)):
        from gda.data import ColumnRoles
        from gda.runs.predictions import evaluate, format_score
        from gda.training import processes

    model = load_model(run, method, backbone, device)
    columns = ColumnRoles(label_column, group=group_column, time=time_column, window=time_window)
    result = evaluate(model, labeled, skip_unreadable=skip_unreadable, columns=columns)
    if processes.is_main():
        print(format_score(result, model.reject))


def export_model(
    run: options.RunPath,
    out: OutputFile = Path("model.onnx"),
    method: options.CustomMethod = None,
    backbone: options.CustomBackbone = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Export a run's model to ONNX, with its preprocessing and class names."""
    output_directory = _prepare_output_file(out, "export", overwrite)

    from gda.estimator.export import export_onnx
    from gda.training import processes

    model = load_model(run, method, backbone, "cpu")
    if processes.is_main():
        with output_directory.publish_files({}) as staging_directory:
            export_onnx(model, staging_directory / out.name)
        print(f"The model is in {out}")


def run_adaptation(model: "DomainAdapter", task: "Task", out: Path, **flags: Any) -> None:
    """Call :func:`gda.runs.adapt` with progress output, and print the summary.

    Args:
        model: The estimator.
        task: The task.
        out: The run directory.
        flags: Keyword arguments of :func:`gda.runs.adapt`.
    """
    from gda.runs import adapt, print_summary

    with handle_interrupt():
        print_summary(adapt(model.set_params(verbose=True), task, out, **flags), out)


def _prepare_output_file(out: Path, command: str, overwrite: bool) -> "RunDirectory":
    """Check that ``command`` may write ``out``. Return its directory, indexed for that file."""
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists: pass --overwrite, or choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out.parent).close()  # tests write permission before the model is loaded

    from gda.runs.directory import RunDirectory

    directory = RunDirectory(out.parent, f"{command}-{out.name}", [out.name])
    directory.require_replaceable_files()
    return directory
