"""The entry point of ``python -m gda``, ``torchrun -m gda`` and ``accelerate launch -m gda``."""

from gda.cli import main

main()
