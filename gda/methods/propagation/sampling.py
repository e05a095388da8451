"""Selecting the rows of large domains that the default method is fitted to."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gda.errors import InputError
from gda.methods.propagation.constants import COMPONENT_COUNT


def sample_rows(samples: Tensor, count: int) -> Tensor:
    """Return at most ``count`` sorted row indices, which are equal in every process."""
    order = torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))
    return order[:count].sort().values.to(samples.device)


def sample_labeled_rows(
    labels: Tensor, source_count: int, present: Sequence[int] | None, max_count: int
) -> Tensor:
    """Sample the rows of the classes that can be predicted.

    Args:
        labels: ``[s + l]`` the classes of the source, and then of the labelled target samples.
        source_count: ``s``.
        present: If given, the only classes to keep, besides those of the labelled target samples.
        max_count: Divided equally among the classes. Each may keep ``COMPONENT_COUNT`` rows anyway.

    Returns:
        Row indices, grouped by class.
    """
    classes = labels.unique()
    if present is not None:
        allowed = torch.cat([labels.new_tensor(present), labels[source_count:]])
        classes = classes[torch.isin(classes, allowed)]
    if not len(classes):
        raise InputError("None of the present classes has a labelled sample: add some.")
    limit = max(max_count // len(classes), COMPONENT_COUNT)
    groups = ((labels == label).nonzero()[:, 0] for label in classes)
    return torch.cat([group[sample_rows(group, limit)] for group in groups])
