"""The package's version, in a module that every tier may import."""

__version__ = "0.2.0"
