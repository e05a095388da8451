"""Run directories: adapt on a task and write the results, then predict, evaluate or update."""

from gda.runs.adaptation import Run, adapt, open_run, print_summary
from gda.runs.comparison import compare_models
from gda.runs.predictions import Predictions, evaluate, predict
from gda.runs.tasks import fit_task, read_task, score_task
from gda.runs.updating import read_batch, update

__all__ = [
    "Predictions",
    "Run",
    "adapt",
    "compare_models",
    "evaluate",
    "fit_task",
    "open_run",
    "predict",
    "print_summary",
    "read_batch",
    "read_task",
    "score_task",
    "update",
]
