"""Run time and memory of gda, a reference loop and peer libraries: ``python -m bench --help``."""
