"""The contract between a method and the loop that trains it."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gda.data.batch import Batch
from gda.errors import InputError
from gda.graph import GraphBuilder, complete_graph, knn_graph, label_graph
from gda.graph.adjacency import get_weighted_edges
from gda.graph.numerics import allow_host_reads, concatenate_blocks
from gda.graph.pyg_transforms import apply_builder
from gda.nn import ImageEncoder
from gda.nn.memory import resize_buffers
from gda.parameters import Interval

Losses = dict[str, Tensor]
"""Named, already weighted terms. The trainer minimises their sum."""

PREDICTION_ROWS = 1024


class Method(nn.Module):
    """Base class of adaptation methods: every layer and loss after the backbone.

    A training loop calls :meth:`forward` in training mode, and the other methods in evaluation
    mode without gradients. A method without parameters takes no steps: :meth:`refresh` is its
    whole fit. State other than parameters is stored in buffers.

    The keyword arguments of a subclass's constructor are its ``options``. A constructor that has
    the parameter ``num_targets`` receives the target's row count.

    Args:
        in_features: The number of features that the backbone outputs.
        num_classes: The number of classes in the source.

    Attributes:
        parameter_constraints: The range of each numeric option. A subclass declares only its own
            and inherits the others. Types and choices are read from the annotations.
        finetunes_on_gpu: Whether a pretrained backbone is fine-tuned by default on a GPU.
        finetuning_class: The method, as ``"module:Class"``, that replaces this one when the
            backbone is fine-tuned. It is not inherited.
        baseline_options: The options with which this method does not adapt, and is its own
            baseline. ``None`` makes the baseline ``source_only`` with this method's head.
        refresh_every: Steps between calls of :meth:`refresh`; ``None`` if it needs none.
        refresh_reads_source: If false, the trainer does not encode the source for :meth:`refresh`.
        trains_on_target: If false, the trainer does not encode the target in each step.
        may_collapse: Whether the estimator fits again at progress 0 if few target classes are
            predicted. It suits adversarial methods that expect every class in the target.
        mixes_images: Whether the trainer must also call :meth:`image_losses`.
        separates_passes: Whether an image backbone runs once for each domain, which separates
            their batch statistics, and again in evaluation mode on the target for :meth:`update`.
    """

    parameter_constraints: ClassVar[Mapping[str, Interval]] = {}
    finetunes_on_gpu: ClassVar[bool] = True
    finetuning_class: ClassVar[str | None] = None
    baseline_options: ClassVar[Mapping[str, Any] | None] = None
    refresh_every: int | None = None
    refresh_reads_source: ClassVar[bool] = True
    trains_on_target: ClassVar[bool] = True
    may_collapse: ClassVar[bool] = False
    mixes_images: bool = False
    separates_passes: bool = False

    def __init__(self, in_features: int, num_classes: int) -> None:
        super().__init__()
        self.in_features, self.num_classes = in_features, num_classes
        self.register_load_state_dict_pre_hook(resize_buffers)

    @classmethod
    def count_dense_nodes(
        cls, options: Mapping[str, Any], batch_size: int, num_targets: int
    ) -> int:
        """Count the nodes of the largest dense graph, so that its limit is checked before the fit.

        Args:
            options: The constructor's keyword arguments, with their defaults filled in.
            batch_size: The samples of each domain in a step.
            num_targets: The target's row count.

        Returns:
            The node count, or 0 if the method allocates no ``[n, n]`` matrix.
        """
        return 0

    def forward(self, batch: Batch, progress: float) -> Losses:
        """Compute the losses of one step.

        Args:
            batch: The backbone's ``[batch_size, in_features]`` features of each domain.
            progress: The fraction of the steps that are complete, from 0 to 1.

        Returns:
            Weighted scalar losses, by name.
        """
        raise NotImplementedError

    def image_losses(self, images: Batch, encoder: ImageEncoder, progress: float) -> Losses:
        """Compute the losses that need images. It is called only if ``mixes_images`` is true.

        Args:
            images: The step's uint8 ``[batch_size, channels, height, width]`` images.
            encoder: The backbone, with its preprocessing.
            progress: The fraction of the steps that are complete, from 0 to 1.

        Returns:
            Weighted scalar losses, by name.
        """
        raise NotImplementedError

    def update(self, batch: Batch) -> None:
        """Update the buffers after an optimiser step.

        Args:
            batch: The step's detached features, gathered from every process.
        """

    def refresh(self, domains: Batch) -> None:
        """Recompute the state that depends on whole domains.

        Args:
            domains: The ``[n, in_features]`` features of every sample of each domain.
        """

    def adapt(self, domains: Batch) -> None:
        """Adapt the fitted method to a new target, without the source.

        Args:
            domains: The features of the new target and of its labelled samples. ``source`` is
                empty.
        """
        raise InputError(
            f"{type(self).__name__} needs the source to adapt: call fit with the source and the "
            "new target, or fit method='auto', which updates without the source."
        )

    def add_classes(self, old_positions: Tensor, num_classes: int) -> None:
        """Add classes, which the labelled samples of the next :meth:`adapt` define.

        Args:
            old_positions: ``[self.num_classes]`` the new index of each existing class.
            num_classes: The new class count.
        """
        raise InputError(f"{type(self).__name__} cannot add a class: fit method='auto' instead.")

    def embed(self, features: Tensor) -> Tensor:
        """Map features to the adapted space.

        Args:
            features: ``[n, in_features]``.

        Returns:
            ``[n, d]`` embeddings.
        """
        raise NotImplementedError

    def predict(self, features: Tensor) -> Tensor:
        """Classify samples, each independently of the others.

        Args:
            features: ``[n, in_features]``.

        Returns:
            ``[n, num_classes]`` probabilities.
        """
        raise NotImplementedError

    def predict_unknown(self, features: Tensor) -> Tensor:
        """Estimate the probability of belonging to no class, for a method that rejects samples.

        Args:
            features: ``[n, in_features]``.

        Returns:
            ``[n]`` probabilities; a sample is rejected above 0.5. By default, zeros.
        """
        return torch.zeros_like(features[:, 0])

    def transduce(self, features: Tensor) -> Tensor:
        """Classify the target that the method was fitted on.

        Args:
            features: ``[num_targets, in_features]``, in the row order of the fit.

        Returns:
            ``[num_targets, num_classes]`` probabilities.
        """
        return concatenate_blocks(map(self.predict, features.split(PREDICTION_ROWS)), len(features))

    def build_target_graph(self, nodes: Data) -> Data:
        """Return the graph of the fitted target, which the estimator shows as ``graph_``.

        Args:
            nodes: Every target sample in the row order of the fit, with its embedding as ``x``.

        Returns:
            The edges that the method used; by default, those of the 5 nearest neighbours.
        """
        return knn_graph(nodes)


def is_dense_builder(build: GraphBuilder | None) -> bool:
    """Return whether ``build`` is a graph function of :mod:`gda.graph` that connects all pairs."""
    return getattr(build, "func", build) in (complete_graph, label_graph)


def compute_ramp[Progress: (float, Tensor)](progress: Progress) -> Progress:
    """DANN's ``2 / (1 + exp(-10p)) - 1``, from 0 to nearly 1."""
    return (5 * progress).tanh() if isinstance(progress, Tensor) else math.tanh(5 * progress)


SOURCE, TARGET = 0, 1


def build_source_nodes(features: Batch, logits: Batch) -> Data:
    """Return the source samples as nodes, with one-hot ``probabilities``."""
    classes = torch.arange(logits.source.size(1), device=features.labels.device)
    labels = (features.labels[:, None] == classes).float()
    return _build_nodes(features.source, labels, SOURCE, features.source_ids)


def build_target_nodes(features: Batch, logits: Batch) -> Data:
    """Return the target samples as nodes, with the predicted ``probabilities``, detached."""
    probabilities = logits.target.detach().softmax(dim=1)
    return _build_nodes(features.target, probabilities, TARGET, features.target_ids)


def build_joint_nodes(features: Batch, logits: Batch) -> Data:
    """Return the source's nodes, followed by the target's."""
    source, target = build_source_nodes(features, logits), build_target_nodes(features, logits)
    return Data(**{name: torch.cat([values, target[name]]) for name, values in source})


def _build_nodes(x: Tensor, probabilities: Tensor, domain: int, ids: Tensor | None) -> Data:
    if ids is None:
        ids = torch.arange(len(x), device=x.device)
    return Data(
        x=x, probabilities=probabilities, domain=torch.full_like(ids, domain), sample_id=ids
    )


def build_graph(build: GraphBuilder, nodes: Data) -> Data:
    """Call a user's ``graph=`` function, which need only return the edges."""
    if is_dense_builder(build):
        return build(nodes)
    with allow_host_reads(True):
        return _validate_graph(apply_builder(build, nodes), nodes)


def _validate_graph(graph: Data, nodes: Data) -> Data:
    if not isinstance(graph, Data) or graph.edge_index is None:
        raise InputError("A graph function must return a PyG Data with edge_index.")
    edge_index, count = graph.edge_index, len(nodes.x)
    if edge_index.numel() and not 0 <= edge_index.min() <= edge_index.max() < count:
        raise InputError(
            f"edge_index must hold positions among the {count} nodes given, not their sample_id."
        )
    get_weighted_edges(graph)
    if graph.x is None:
        graph.x = nodes.x
    return graph
