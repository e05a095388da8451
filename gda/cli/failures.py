"""Run a command, and report expected errors and interrupts without a traceback."""

import inspect
import logging
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import typer

from gda.errors import GDAError

INTERRUPT_EXIT_CODE = 130
RESUME_HINT = "Run the same command with --resume to continue."

create_app = partial(
    typer.Typer, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)


def run_app(app: Callable[[], object]) -> None:
    """Run a Typer application. An expected error prints one line and exits with status 1.

    A warning is printed without its source location.

    Args:
        app: The application.
    """
    logging.getLogger("gda").addHandler(logging.StreamHandler())
    logging.getLogger("gda").setLevel(logging.INFO)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except GDAError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        filename = f": {error.filename}" if error.filename else ""
        sys.exit(f"Error: {error.strerror or error}{filename}.")
    except MemoryError:
        sys.exit("Error: Out of memory: lower --batch-size or --image-size.")


def run_script(function: Callable[..., None]) -> None:
    """Parse ``sys.argv`` and call a script's main function.

    Args:
        function: Each of its parameters becomes a flag. If one is ``resume``, an interrupt prints
            how to resume.
    """
    app = create_app()
    is_resumable = "resume" in inspect.signature(function).parameters
    app.command()(handle_interrupt()(function) if is_resumable else function)
    run_app(app)


@contextmanager
def handle_interrupt(hint: str = RESUME_HINT) -> Iterator[None]:
    """On SIGINT or SIGTERM, print a message and exit with status 130.

    Args:
        hint: How to resume the interrupted work.
    """
    try:
        yield
    except KeyboardInterrupt as interrupt:
        print(f"{str(interrupt) or 'Interrupted.'} {hint}", file=sys.stderr)
        raise typer.Exit(INTERRUPT_EXIT_CODE) from None
