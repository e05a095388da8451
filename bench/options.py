"""The settings that the command line passes to each comparison."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    """The argument of a comparison.

    Attributes:
        directory: An empty temporary directory.
        quick: Whether to use minimal sizes, as a smoke test.
        backbone: gda's backbone, except for fine-tuning.
        image_size: That backbone's input size in pixels.
    """

    directory: Path
    quick: bool
    backbone: str
    image_size: int
