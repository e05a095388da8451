"""The source and target samples of one training step, or of both whole domains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from gda.errors import InputError


@dataclass(frozen=True)
class Batch:
    """Source and target samples: images, features or logits.

    There is no field for the target's labels, so they cannot reach training.

    Attributes:
        source: ``[s, ...]`` labelled samples.
        labels: ``[s]`` their class indices.
        target: ``[t, ...]`` unlabelled samples.
        source_ids: ``[s]`` each sample's row index in the whole source.
        target_ids: ``[t]`` each sample's row index in the whole target.
        shots: ``[l, ...]`` labelled target samples, if the user has any.
        shot_labels: ``[l]`` their class indices.
        target_graph: The user's edges among the rows of ``target``, with their attributes. Only a
            batch of whole domains has them.
        source_domains: ``[s]`` the index of each sample's domain, if the source has several. Only
            a batch of whole domains has them.
    """

    source: Tensor
    labels: Tensor
    target: Tensor
    source_ids: Tensor | None = None
    target_ids: Tensor | None = None
    shots: Tensor | None = None
    shot_labels: Tensor | None = None
    target_graph: Data | None = None
    source_domains: Tensor | None = None

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """Transform all samples in a single call, so that they share batch statistics.

        Args:
            function: Maps the concatenated samples ``[s + t + l, ...]`` to as many rows.

        Returns:
            A batch with the transformed samples, and the same labels and indices.
        """
        parts = [self.source, self.target, *([] if self.shots is None else [self.shots])]
        concatenate = getattr(self.source, "concatenate", torch.cat)  # Nodes join their graphs
        source, target, *shots = function(concatenate(parts)).split([len(part) for part in parts])
        return replace(self, source=source, target=target, shots=shots[0] if shots else None)

    def map_fields(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """Transform each tensor separately, labels and indices included.

        Args:
            function: An operation such as detaching, moving to a device or gathering.

        Returns:
            A batch of the results. Any field that is not a tensor is unchanged.
        """
        fields: dict[str, Any] = {
            name: function(value) for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, **fields)

    def labeled(self) -> tuple[Tensor, Tensor]:
        """Return the labelled samples ``[s + l, ...]``, source first, and labels ``[s + l]``."""
        if self.shots is None or self.shot_labels is None:
            return self.source, self.labels
        return torch.cat([self.source, self.shots]), torch.cat([self.labels, self.shot_labels])

    def require_target_ids(self) -> Tensor:
        """Return ``target_ids`` ``[t]``, or raise :class:`InputError` if it is ``None``."""
        if self.target_ids is None:
            raise InputError("This method needs Batch.target_ids: each target sample's index.")
        return self.target_ids
