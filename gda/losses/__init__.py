"""Loss terms from which the methods are composed."""

from gda.losses.adversarial import AdversarialLoss
from gda.losses.classification import (
    class_confusion_loss,
    classification_loss,
    entropy,
    entropy_weights,
)
from gda.losses.geometry import CentroidSeparationLoss, batch_spectral_penalty
from gda.losses.pseudo_labels import NeighborLoss, mixmatch_losses, pseudo_label_loss, sharpen

__all__ = [
    "AdversarialLoss",
    "CentroidSeparationLoss",
    "NeighborLoss",
    "batch_spectral_penalty",
    "class_confusion_loss",
    "classification_loss",
    "entropy",
    "entropy_weights",
    "mixmatch_losses",
    "pseudo_label_loss",
    "sharpen",
]
