"""``auto`` on frozen features: propagation over the whole target's graph."""

from gda.methods.propagation.method import Propagation

__all__ = ["Propagation"]
