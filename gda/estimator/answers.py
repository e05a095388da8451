"""The labels that a user has given to target samples, which accumulate over updates."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from gda.data import Images
from gda.data.graphs import Nodes, hash_nodes, hash_rows
from gda.estimator.inputs import EncoderInput, SortedSamples
from gda.estimator.rejection import UNKNOWN_INDEX


@dataclass(frozen=True)
class Answers:
    """Labels by the hash of their sample's content. The samples themselves are not stored.

    Attributes:
        keys: ``[l]`` distinct hashes, from :func:`hash_each_sample`.
        labels: ``[l]`` class indices, or ``UNKNOWN_INDEX`` for a sample of no class.
    """

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def add_samples(self, labeled: SortedSamples | None) -> "Answers":
        """Return these answers and those of ``labeled``, which replace any for the same sample."""
        if labeled is None or labeled.labels is None:
            return self
        keys = np.concatenate([hash_each_sample(labeled.samples), self.keys])
        keys, first = np.unique(keys, return_index=True)
        return Answers(keys, np.concatenate([labeled.labels.numpy(), self.labels])[first])

    def renumber_classes(self, new_indices: np.ndarray) -> "Answers":
        """Return the answers with each class index ``i`` replaced by ``new_indices[i]``."""
        return Answers(self.keys, np.append(new_indices, UNKNOWN_INDEX)[self.labels])

    def find_rows(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first index in ``keys`` of each answer that occurs there, and its label."""
        _, rows, indices = np.intersect1d(keys, self.keys, return_indices=True)
        return rows, self.labels[indices]

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the attributes under their keys in a saved model."""
        return {f"answers.{name}": torch.from_numpy(array) for name, array in vars(self).items()}

    @classmethod
    def pop_tensors(cls, tensors: dict[str, Tensor]) -> "Answers":
        """Remove the result of :meth:`get_tensors` from ``tensors``. Format 1 has no answers."""
        keys = [key for key in tensors if key.startswith("answers.")]
        return cls(**{key.removeprefix("answers."): tensors.pop(key).numpy() for key in keys})


def hash_each_sample(samples: EncoderInput) -> np.ndarray:
    """Return an int64 hash of the content of each image, row, or node with its neighbourhood."""
    if isinstance(samples, Images):
        return np.frombuffer(b"".join(digest[:8] for digest in samples.digests()), np.int64)
    hashes = hash_nodes(samples) if isinstance(samples, Nodes) else hash_rows(samples)
    return hashes.view(np.int64)
