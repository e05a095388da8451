"""Exceptions that gda raises deliberately. Each message is one sentence addressed to the user."""


class GDAError(Exception):
    """Base class of the errors that the command line reports without a traceback."""


class InputError(GDAError, ValueError):
    """An invalid file, array or parameter."""


class NonFiniteError(InputError):
    """NaN or infinity in features or edge weights."""


class DivergenceError(GDAError):
    """Training produced NaN or infinity.

    Args:
        cause: A clause that names the non-finite quantity and the step.
    """

    def __init__(self, cause: str) -> None:
        super().__init__(f"Training diverged because {cause}: lower the learning rate.")
        self.cause = cause


class FinetuningWarning(UserWarning):
    """Fine-tuning made the model worse, so the fit on the frozen backbone was kept."""


class CollapseWarning(UserWarning):
    """Adversarial training collapsed the target's classes, so a fit without it was kept."""
