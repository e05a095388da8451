"""The names of methods and devices, which the command line validates without importing torch."""

import re

from gda.errors import InputError

METHOD_CLASSES = {
    "auto": "gda.methods.propagation:Propagation",
    "source_only": "gda.methods.classifier:SourceOnly",
    "spa": "gda.methods.spa:SPA",
    "gpda": "gda.methods.gpda:GPDA",
    "dann": "gda.methods.baselines:DANN",
    "cdan": "gda.methods.baselines:CDAN",
    "bsp": "gda.methods.baselines:BSP",
    "mcc": "gda.methods.baselines:MCC",
    "npl": "gda.methods.baselines:NPL",
    "pada": "gda.methods.baselines:PADA",
    "iwan": "gda.methods.baselines:IWAN",
}
"""The import path of each built-in method, by name. A new method needs only an entry here."""


def normalize_method_name(name: str) -> str:
    """Return ``"Source-Only"`` as ``"source_only"``, and an import path unchanged."""
    return name if ":" in name else name.lower().replace("-", "_")


def is_built_in(method: object) -> bool:
    """Return whether ``method`` is a key of :data:`METHOD_CLASSES`, in any spelling."""
    return isinstance(method, str) and normalize_method_name(method) in METHOD_CLASSES


def validate_method_name(name: str) -> str:
    """Return ``name`` if it is a built-in method or an import path; else raise ``InputError``."""
    if not (is_built_in(name) or ":" in name):
        raise InputError(
            f"There is no method {name!r}: choose from {', '.join(METHOD_CLASSES)}, or give your "
            "own as package.module:Class."
        )
    return name


def validate_device_name(name: str | None) -> str | None:
    """Return ``name`` if it is empty, a CPU or a CUDA device; else raise ``InputError``."""
    if name and not re.fullmatch(r"(cpu|cuda)(:(0|[1-9][0-9]?))?", name):
        raise InputError(f"The device must be 'cpu', 'cuda' or like 'cuda:1', not {name!r}.")
    return name
