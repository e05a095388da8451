"""``gda benchmark``, ``gda no-harm`` and ``gda trust``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from gda.cli import options
from gda.cli.failures import handle_interrupt
from gda.cli.models import resolve_backbone
from gda.errors import InputError

RECIPE_HELP = (
    "office31, officehome, visda, domainnet, domainnet126, digits, a few-shot recipe or a .toml "
    "file; or your own labelled domains, as a directory of inputs or an .npz file."
)
BACKBONES = ["resnet50.tv_in1k", "vit_small_patch14_dinov2.lvd142m"]


def run_benchmark(
    context: Context,
    recipe: Annotated[str, Argument(help=RECIPE_HELP)],
    method: Annotated[
        list[str] | None, Option(help=f"{options.METHOD_HELP} Or an ablation. May be repeated.")
    ] = None,
    tasks: Annotated[
        list[str] | None, Option(help="Comma-separated source:target pairs. Default: all.")
    ] = None,
    partial: Annotated[
        bool, Option("--partial", help="Keep only the partial split's classes in the target.")
    ] = False,
    shots: Annotated[int | None, Option(min=0, help="Labelled target samples per class.")] = None,
    shot_list: Annotated[
        Path | None, Option(help="List file of those samples. Expands {target} and {shots}.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Number of seeds, starting at --seed.")] = 3,
    assignments: Annotated[
        list[str] | None, Option("--set", help="name=value, or name=a,b,c to sweep.")
    ] = None,
    label_column: options.LabelColumn = None,
    id_column: options.IdColumn = None,
    ignore_column: options.IgnoreColumn = None,
    group_column: options.GroupColumn = None,
    time_column: options.TimeColumn = None,
    time_window: options.TimeWindow = None,
    backbone: options.Backbone = None,
    finetune: options.Finetune = None,
    image_size: options.ImageSize = None,
    weights: options.Weights = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    conv: options.Conv = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    data: options.Data = None,
    out: options.Out = Path("table"),
) -> None:
    """Run each task and seed, and write the table. Finished runs are not repeated."""
    sweeps = options.parse_sweeps(assignments)

    from gda.benchmarks import Benchmark, list_recipes, load_domains, load_recipe
    from gda.data import ColumnRoles
    from gda.training import processes

    columns = ColumnRoles(
        label_column,
        id_column,
        ignore_column or (),
        group=group_column,
        time=time_column,
        window=time_window,
    )
    path = Path(recipe)
    has_domains = recipe not in list_recipes() and (path.is_dir() or path.suffix.lower() == ".npz")
    if not has_domains and columns != ColumnRoles():
        raise InputError(f"Column flags need your own domains, but {recipe} is a recipe.")
    overrides = options.get_shared_settings(context)
    if backbone:
        overrides["backbone"] = resolve_backbone(backbone, seed)
    benchmark = Benchmark(
        load_domains(path, columns) if has_domains else load_recipe(recipe),
        methods=method or ["auto"],
        tasks=tasks,
        seeds=range(seed, seed + seeds),
        partial=partial,
        shots=shots,
        shot_list=shot_list,
        overrides=overrides,
        sweeps=sweeps,
        data=data,
    )
    with handle_interrupt("Run the same command to continue."):
        table = benchmark.run(out, verbose=True)
    if processes.is_main():
        print(table.format_markdown())


def measure_negative_transfer(
    backbone: Annotated[
        list[str] | None, Option(help="May be repeated. Default: ResNet-50 and DINOv2-S.")
    ] = None,
    assignments: options.Settings = None,
    draws: Annotated[int, Option(min=1, help="Random draws per case.")] = 3,
    seed: options.Seed = 0,
    device: options.Device = None,
    data: options.Data = None,
) -> None:
    """Measure negative transfer: auto against source-only logistic regression."""
    settings = options.parse_settings(assignments)

    from gda.benchmarks.no_harm import load_domain_features, run_grid, summarize_grid
    from gda.estimator.config import validate_options
    from gda.methods import Propagation
    from gda.training import Reporter

    validate_options(Propagation, settings)
    features = {
        name: load_domain_features(name, data, device, True) for name in backbone or BACKBONES
    }
    rows = Reporter(True).track(run_grid(features, settings, draws=draws, seed=seed), "Cases", None)
    print(summarize_grid(list(rows)))


def measure_estimate_quality(
    backbone: options.Backbone = None, device: options.Device = None, data: options.Data = None
) -> None:
    """Measure the error of the report's label-free estimates."""
    from gda.benchmarks.estimate_quality import evaluate_estimates
    from gda.benchmarks.no_harm import load_domain_features
    from gda.estimator.config import DEFAULT_BACKBONE

    features = load_domain_features(backbone or DEFAULT_BACKBONE, data, device, verbose=True)
    print(evaluate_estimates(features, verbose=True))
