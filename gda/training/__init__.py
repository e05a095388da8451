"""The training loop and its support: devices, sampling, feature extraction and checkpoints."""

from gda.training.checkpoint import Checkpoint, TrainingInterrupted
from gda.training.encoding import encode
from gda.training.feature_cache import cached_features
from gda.training.hardware import choose_device
from gda.training.reporting import History, Reporter
from gda.training.schedule import Schedule
from gda.training.trainer import Trainer

__all__ = [
    "Checkpoint",
    "History",
    "Reporter",
    "Schedule",
    "Trainer",
    "TrainingInterrupted",
    "cached_features",
    "choose_device",
    "encode",
]
