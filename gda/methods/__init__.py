"""Adaptation methods: plain modules that return named losses."""

from gda.methods.baselines import BSP, CDAN, DANN, IWAN, MCC, NPL, PADA
from gda.methods.classifier import Classifier, SourceOnly
from gda.methods.gpda import GPDA
from gda.methods.guided import GuidedTraining
from gda.methods.method import Losses, Method
from gda.methods.propagation import Propagation
from gda.methods.spa import SPA

__all__ = [
    "BSP",
    "CDAN",
    "DANN",
    "GPDA",
    "IWAN",
    "MCC",
    "NPL",
    "PADA",
    "SPA",
    "Classifier",
    "GuidedTraining",
    "Losses",
    "Method",
    "Propagation",
    "SourceOnly",
]
