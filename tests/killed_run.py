"""The ``gda`` command with frequent checkpoints, so that a short run can be killed many times."""

import itertools
import os
import signal
import sys
from functools import partial
from pathlib import Path

from gda import cli, report, runs  # noqa: F401  # imported once, by the fork server
from gda.estimator import fitting


def run_command(arguments):
    fitting.Checkpoint = partial(fitting.Checkpoint, every=10)
    sys.argv = ["gda", *arguments]
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    cli.main()


def run_until_move(arguments, working_directory, move_count):
    """Run a command, and send it SIGKILL once it has moved ``move_count`` files into place."""
    replace, counter = Path.replace, itertools.count(1)

    def replace_and_kill(path, target):
        replace(path, target)
        if next(counter) == move_count:
            os.kill(os.getpid(), signal.SIGKILL)

    Path.replace = replace_and_kill
    os.chdir(working_directory)
    run_command(arguments)
