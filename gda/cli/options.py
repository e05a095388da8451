"""The flags that the commands and the examples share, and the parser of ``--set``."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from gda.names import METHOD_CLASSES, validate_device_name, validate_method_name

INPUTS_HELP = (
    "an image directory, a list file, a CSV manifest, a CSV or Parquet table, .npy, or .npz, "
    "which is a graph if it has edge_index"
)
METHOD_HELP = f"{', '.join(METHOD_CLASSES)} or package.module:Class."
FINETUNE_HELP = "Whether to train the backbone. By default the papers' methods do, on a GPU."
DEVICE_HELP = "cpu or cuda. Default: cuda if available."

Method = Annotated[str, Option(help=METHOD_HELP, callback=validate_method_name)]
Backbone = Annotated[
    str | None,
    Option(
        help="A timm model name, digits_cnn or package.module:function; for graphs, also gcn, "
        "graphsage, gat or gin."
    ),
]
CustomMethod = Annotated[str | None, Option(help="package.module:Class of a run's custom method.")]
CustomBackbone = Annotated[
    str | None, Option(help="package.module:function that builds a run's custom backbone.")
]
RunPath = Annotated[Path, Argument(exists=True, help="A run directory or a saved model.")]
Budget = Annotated[
    int | None, Option(min=0, help="Number of samples in to_label.csv. Default: 2 per class.")
]
Finetune = Annotated[bool | None, Option("--finetune/--frozen", help=FINETUNE_HELP)]
Steps = Annotated[int | None, Option(min=1, help="Number of training steps.")]
BatchSize = Annotated[int | None, Option(min=2, help="Samples per domain per step.")]
ImageSize = Annotated[int | None, Option(help="Side length of the backbone's input, in pixels.")]
Weights = Annotated[Path | None, Option(help="A .safetensors file of the backbone's weights.")]
Conv = Annotated[str | None, Option(help="GPDA's PyG layer, such as GATv2Conv or SAGEConv.")]
Settings = Annotated[
    list[str] | None, Option("--set", help="name=value: an estimator parameter or method option.")
]
Seed = Annotated[int, Option(min=0, max=2**31, help="Random seed.")]
Device = Annotated[str | None, Option(help=DEVICE_HELP, callback=validate_device_name)]
Data = Annotated[Path | None, Option(help="Data directory. Default: $GDA_DATA, else the cache.")]
Out = Annotated[Path, Option(help="Output directory.")]
Resume = Annotated[bool, Option("--resume", help="Resume the run in --out.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace gda's unedited output at --out.")]
Reject = Annotated[bool, Option("--reject", help="Label samples of no source class 'unknown'.")]
SkipUnreadable = Annotated[bool, Option("--skip-unreadable", help="Skip undecodable images.")]
LabelColumn = Annotated[str | None, Option(help="The column of a table that holds the labels.")]
IdColumn = Annotated[str | None, Option(help="The column of a table that names its rows.")]
IgnoreColumn = Annotated[
    list[str] | None, Option(help="A column of a table that is not a feature. Repeatable.")
]
GroupColumn = Annotated[
    str | None, Option(help="A column whose equal values connect rows, such as a track's id.")
]
TimeColumn = Annotated[
    str | None, Option(help="A column whose close values connect rows, within any --group-column.")
]
TimeWindow = Annotated[
    float | None,
    Option(
        min=0,
        help="Largest difference in --time-column, in seconds for dates. Default: 5 median gaps.",
    ),
]

_SHARED = ("backbone", "finetune", "image_size", "weights", "steps", "batch_size", "conv", "device")


def get_shared_settings(context: Context) -> dict[str, Any]:
    """Collect the estimator parameters that both ``adapt`` and ``benchmark`` take as flags.

    Args:
        context: The running command's context.

    Returns:
        The value of each such flag that the user passed.
    """
    return {name: context.params[name] for name in _SHARED if context.params[name] is not None}


def parse_sweeps(assignments: list[str] | None) -> dict[str, list[Any]]:
    """Parse ``--set`` arguments that may have several values.

    Args:
        assignments: Strings of the form ``name=a,b``. A repeated name appends values.

    Returns:
        The values of each name, as numbers, booleans, ``None`` or strings.
    """
    sweeps: dict[str, list[Any]] = {}
    for assignment in assignments or []:
        name, _, text = assignment.partition("=")
        if not (name and text):
            raise BadParameter(f"expected name=value, got {assignment!r}.", param_hint="--set")
        values = [_parse_value(item.strip()) for item in text.split(",")]
        sweeps.setdefault(name.strip().replace("-", "_"), []).extend(values)
    return sweeps


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    """Parse ``--set`` arguments that must have one value each.

    Args:
        assignments: Strings of the form ``name=value``.

    Returns:
        The value of each name.
    """
    sweeps = parse_sweeps(assignments)
    for name, values in sweeps.items():
        if len(values) > 1:
            message = f"{name} has {len(values)} values, but only `gda benchmark` sweeps."
            raise BadParameter(message, param_hint="--set")
    return {name: values[0] for name, values in sweeps.items()}


def _parse_value(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return float(text) if text.removeprefix(".").isdecimal() else text
