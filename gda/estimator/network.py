"""The module that a fit produces, which is saved and exported."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gda.graph.numerics import concatenate_blocks
from gda.graph.posteriors import apply_edge_evidence
from gda.graph.structure import build_symmetric_adjacency
from gda.methods import Method
from gda.methods.method import PREDICTION_ROWS
from gda.nn import Novelty, Standardizer
from gda.nn.memory import resize_buffers
from gda.training.hardware import explain_out_of_memory

UNKNOWN_PROBABILITY_THRESHOLD = 0.5


@contextmanager
def use_default_torch_state() -> Iterator[None]:
    """Suspend the caller's default dtype, ``no_grad``, ``inference_mode`` and ``autocast``."""
    caller_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            # Only the outermost autocast clears the cache of cast weights, so with the cache
            # enabled, every training step would reuse the weights of the first.
            torch.autocast("cpu", enabled=False, cache_enabled=False),
            torch.autocast("cuda", enabled=False, cache_enabled=False),
            explain_out_of_memory(),
        ):
            yield
    finally:
        torch.set_default_dtype(caller_dtype)


class Network(nn.Module):
    """The module that is saved and exported. Its attribute names are keys in saved models.

    Args:
        encoder: Maps samples to ``[n, d]`` features.
        method: Maps standardised features to probabilities.
        models_unknown: Whether ``method`` has an unknown component, which replaces ``novelty``.
    """

    def __init__(self, encoder: nn.Module, method: Method, models_unknown: bool = False) -> None:
        super().__init__()
        self.encoder, self.method = encoder, method
        self.standardizer = Standardizer(method.in_features)
        self.novelty = None if models_unknown else Novelty(method.in_features, method.num_classes)
        self.register_load_state_dict_pre_hook(resize_buffers)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Map ``n`` samples to ``[n, classes]`` probabilities and ``[n]`` novelty scores."""
        features = self.encoder(inputs).flatten(1)
        return self.predict(features), self.score_novelty(features)

    def predict(self, features: Tensor) -> Tensor:
        """Map the encoder's ``[n, d]`` features to ``[n, classes]`` probabilities."""
        return self.method.predict(self.standardizer(features))

    def score_novelty(self, features: Tensor) -> Tensor:
        """Map the encoder's ``[n, d]`` features to ``[n]`` scores from 0 (known) to 1 (unknown)."""
        if self.novelty is None:
            return self.method.predict_unknown(self.standardizer(features))
        return self.novelty(features)

    @property
    def novelty_threshold(self) -> float:
        """The novelty score above which a sample is rejected."""
        if self.novelty is None:
            return UNKNOWN_PROBABILITY_THRESHOLD
        return float(self.novelty.threshold)

    def find_unknown(self, features: Tensor) -> Tensor:
        """Map the encoder's ``[n, d]`` features to an ``[n]`` CPU mask of the samples to reject."""
        return self.map_chunks(self.score_novelty, features) > self.novelty_threshold

    def add_classes(self, old_positions: Tensor, num_classes: int) -> None:
        """Add classes, with the arguments of :meth:`~gda.methods.Method.add_classes`."""
        self.method.add_classes(old_positions, num_classes)
        if self.novelty is not None:
            self.novelty.add_classes(old_positions, num_classes)

    def embed(self, features: Tensor) -> Tensor:
        """Map the encoder's ``[n, d]`` features to the adapted space."""
        return self.method.embed(self.standardizer(features))

    def select_unused_graph(self, graph: Data | None) -> Data | None:
        """Return the user's ``graph``, or ``None`` if the encoder accounts for its edges."""
        return None if getattr(self.encoder, "accounts_for_edges", False) else graph

    @use_default_torch_state()
    def smooth_probabilities(self, probabilities: Tensor, graph: Data | None) -> Tensor:
        """Update predictions with the user's edges, unless the encoder accounts for them.

        Args:
            probabilities: ``[n, classes]`` on the CPU, one row for each node of ``graph``.
            graph: The edges, or ``None``.

        Returns:
            ``[n, classes]`` probabilities.
        """
        if (graph := self.select_unused_graph(graph)) is None:
            return probabilities
        return apply_edge_evidence(build_symmetric_adjacency(graph), probabilities)

    @use_default_torch_state()
    @torch.no_grad()
    def map_chunks(self, function: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        """Apply a row-wise function to a whole domain in bounded device memory.

        Args:
            function: :meth:`predict`, :meth:`embed` or :meth:`score_novelty`.
            features: ``[n, d]``, on any device.

        Returns:
            ``[n, ...]`` results, on the CPU.
        """
        device = self.standardizer.center.device
        results = (function(chunk.to(device)).cpu() for chunk in features.split(PREDICTION_ROWS))
        return concatenate_blocks(results, len(features))
