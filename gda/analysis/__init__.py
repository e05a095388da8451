"""Metrics, label-free accuracy estimates, diagnostics and plots. No function modifies a model."""

from gda.analysis.assessment import Assessment, assess
from gda.analysis.comparison import Comparison, compare_predictions
from gda.analysis.diagnostics import (
    Plane,
    a_distance,
    domain_spectra,
    joint_error,
    neighbor_accuracy,
    rank_settings,
    reverse_validation,
    source_accuracy,
    tsne,
)
from gda.analysis.grouping import group_rejected
from gda.analysis.metrics import Score, score
from gda.analysis.plots import (
    convergence,
    plot_class_weights,
    plot_confusion,
    plot_convergence,
    plot_embedding,
    plot_graph,
    plot_spectra,
)

__all__ = [
    "Assessment",
    "Comparison",
    "Plane",
    "Score",
    "a_distance",
    "assess",
    "compare_predictions",
    "convergence",
    "domain_spectra",
    "group_rejected",
    "joint_error",
    "neighbor_accuracy",
    "plot_class_weights",
    "plot_confusion",
    "plot_convergence",
    "plot_embedding",
    "plot_graph",
    "plot_spectra",
    "rank_settings",
    "reverse_validation",
    "score",
    "source_accuracy",
    "tsne",
]
