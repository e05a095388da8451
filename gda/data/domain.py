"""The samples of one domain, with their names and labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from gda.data.class_names import unify_spellings
from gda.data.columns import ColumnRoles
from gda.data.graphs import Nodes, read_graph
from gda.errors import InputError

type Samples = list[Path] | np.ndarray | Tensor | pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """Samples in a fixed order, each with a name and an optional label.

    Attributes:
        samples: ``n`` image files, float32 vectors ``[n, d]``, uint8 images ``[n, c, h, w]``, or
            a data frame of a table's feature columns.
        names: Each file's path from the working directory, or each row's id or index.
        labels: Class names, with ``None`` for an unlabelled sample.
        columns: The role of each column of a table or manifest.
        metadata: ``n`` rows of those of ``columns.metadata_names`` that the file has. Cells of a
            CSV file are text, except in the time column.
        nodes: The same samples as nodes, if the file is a graph. Selecting rows keeps the whole
            graph, so that unlabelled nodes still pass messages.
        source_indices: ``[n]`` the index of each sample's source, if several were concatenated.
    """

    samples: Samples
    names: list[str]
    labels: list[str | None]
    columns: ColumnRoles = field(default_factory=ColumnRoles)
    metadata: pd.DataFrame | None = None
    nodes: Nodes | None = None
    source_indices: np.ndarray | None = None

    @classmethod
    def of_files(cls, files: Iterable[tuple[str, str | None]]) -> "Domain":
        """Create a domain of image files.

        Args:
            files: ``(path, label)`` pairs.

        Returns:
            The domain, in the order of ``files``.
        """
        pairs = list(files)
        names = [name for name, _ in pairs]
        return cls([Path(name) for name in names], names, [label for _, label in pairs])

    @classmethod
    def of_rows(cls, samples: np.ndarray | Tensor, labels: Iterable[str | None]) -> "Domain":
        """Create a domain of in-memory samples.

        Args:
            samples: Vectors ``[n, d]`` or images ``[n, c, h, w]``.
            labels: ``n`` class names, with ``None`` for an unlabelled sample.

        Returns:
            The domain, with the row indices as names.
        """
        return cls(samples, [str(row) for row in range(len(samples))], list(labels))

    @classmethod
    def concatenate(cls, domains: Sequence["Domain"]) -> "Domain":
        """Concatenate domains.

        Args:
            domains: Domains whose samples have the same type and shape.

        Returns:
            Their rows in order. A class has the spelling of the first domain that contains it.
        """
        if len(domains) == 1:
            return domains[0]
        if len(kinds := dict.fromkeys(domain._describe_samples() for domain in domains)) != 1:
            raise InputError(f"Domains must hold one kind of sample, not {' and '.join(kinds)}.")
        parts: list[Any] = [domain.samples for domain in domains]
        samples: Samples
        if isinstance(parts[0], list):
            samples = list(chain(*parts))
        elif isinstance(parts[0], pd.DataFrame):
            samples = pd.concat(parts)
        else:
            samples = torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)
        labels: list[str | None] = []
        classes: set[str] = set()
        for domain in domains:
            labels += (renamed := unify_spellings(domain.labels, list(classes)))
            classes.update(filter(None, renamed))
        names = [name for domain in domains for name in domain.names]
        frames = [domain.metadata for domain in domains if domain.metadata is not None]
        metadata = pd.concat(frames) if len(frames) == len(domains) else None
        nodes = None
        if any(domain.nodes for domain in domains):
            nodes = Nodes.concatenate([d.nodes or read_graph(Data(), d.samples) for d in domains])
        indices = np.repeat(range(len(domains)), list(map(len, domains)))
        return cls(samples, names, labels, domains[0].columns, metadata, nodes, indices)

    @property
    def classes(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted({label for label in self.labels if label is not None})

    @property
    def name_header(self) -> str:
        """The header of ``names`` in output files: ``path``, or a table's id or ``row``."""
        return self.columns.id or ("row" if self.columns.types else "path")

    def take(self, indices: Iterable[int]) -> "Domain":
        """Select rows.

        Args:
            indices: Row indices.

        Returns:
            The domain of those rows, in the order of ``indices``.
        """
        rows = [int(index) for index in indices]
        samples = getattr(self.samples, "iloc", self.samples)
        return replace(
            self,
            samples=[samples[row] for row in rows] if isinstance(samples, list) else samples[rows],
            names=[self.names[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            metadata=None if self.metadata is None else self.metadata.iloc[rows],
            nodes=None if self.nodes is None else self.nodes[rows],
            source_indices=None if self.source_indices is None else self.source_indices[rows],
        )

    def labeled(self) -> "Domain":
        """Return the domain of the rows that have a label."""
        rows = [row for row, label in enumerate(self.labels) if label is not None]
        return self if len(rows) == len(self) else self.take(rows)

    def drop_labels(self) -> "Domain":
        """Return the same rows without their labels."""
        return replace(self, labels=[None] * len(self))

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Domain({len(self)} {self._describe_samples()}, {len(self.classes)} classes)"

    def _describe_samples(self) -> str:
        if isinstance(self.samples, list):
            return "image files"
        if isinstance(self.samples, pd.DataFrame):
            return f"rows of {self.samples.shape[1]} columns"
        shape = "×".join(map(str, self.samples.shape[1:]))
        return f"images of {shape}" if isinstance(self.samples, Tensor) else f"vectors of {shape}"
