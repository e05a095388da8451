"""The scikit-learn estimator: one fit, and saving, loading and exporting its result."""

from gda.estimator.adapter import DomainAdapter

__all__ = ["DomainAdapter"]
