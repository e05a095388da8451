"""The classifier that every trained method extends, and the source-only baseline."""

from typing import ClassVar, TypedDict, Unpack

import torch
from torch import Tensor, nn

from gda.data.batch import Batch
from gda.losses import classification_loss
from gda.methods.method import Losses, Method
from gda.nn import Bottleneck, Norm
from gda.parameters import Interval


class HeadOptions(TypedDict, total=False):
    """The keyword arguments of :class:`Classifier`, which all of its subclasses accept."""

    width: int
    norm: Norm
    dropout: float
    smoothing: float


class Classifier(Method):
    """Base class with a linear bottleneck and a linear classifier.

    Args:
        in_features: The dimension of the backbone's features.
        num_classes: The number of source classes.
        width: The dimension of the bottleneck.
        norm: The normalization after the bottleneck: ``"layer"``, ``"batch"`` (with statistics
            over both domains) or ``"none"``.
        dropout: The dropout probability of the backbone's features.
        smoothing: The label smoothing of the cross entropy.
    """

    parameter_constraints: ClassVar = {
        "width": Interval(1),
        "dropout": Interval(0, 1),
        "smoothing": Interval(0, 1),
    }

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        width: int = 256,
        norm: Norm = "layer",
        dropout: float = 0.0,
        smoothing: float = 0.1,
    ) -> None:
        super().__init__(in_features, num_classes)
        self.width, self.smoothing = width, smoothing
        self.bottleneck = Bottleneck(in_features, width, norm, dropout)
        self.classifier = nn.Linear(width, num_classes)

    def heads(self, batch: Batch) -> tuple[Batch, Batch]:
        """Apply the bottleneck and the classifier.

        Args:
            batch: ``[n, in_features]`` features of each domain.

        Returns:
            A batch of ``[n, width]`` bottleneck features and one of ``[n, num_classes]`` logits.
        """
        features = batch.map(self.bottleneck)
        return features, features.map(self.classifier)

    def classification(self, logits: Batch, class_weights: Tensor | None = None) -> Tensor:
        """Compute :func:`~gda.losses.classification_loss` with this method's label smoothing.

        Args:
            logits: A batch of ``[n, num_classes]`` logits with their labels.
            class_weights: ``[num_classes]`` weights, 1 by default.

        Returns:
            A scalar.
        """
        return classification_loss(logits, self.smoothing, class_weights)

    def embed(self, features: Tensor) -> Tensor:
        return self.bottleneck(features)

    def predict(self, features: Tensor) -> Tensor:
        return self.classifier(self.bottleneck(features)).softmax(dim=1)


class ClassWeighted(Classifier):
    """Base class with class weights ``γ``, which approach 0 for classes absent from the target.

    Args:
        in_features: The dimension of the backbone's features.
        num_classes: The number of source classes.
        refresh_every: The number of steps between estimates of ``γ``.
        **head: The options of :class:`Classifier`.

    Attributes:
        class_weights: ``[num_classes]`` weights ``γ``, initially 1.
    """

    refresh_reads_source: ClassVar[bool] = False
    parameter_constraints: ClassVar = {"refresh_every": Interval(1)}
    class_weights: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        refresh_every: int = 250,
        **head: Unpack[HeadOptions],
    ) -> None:
        super().__init__(in_features, num_classes, **head)
        self.refresh_every = refresh_every
        self.register_buffer("class_weights", torch.ones(num_classes))

    def update_class_weights(
        self, probabilities: Tensor, known_labels: Tensor | None = None
    ) -> None:
        """Set ``γ`` to the mean of the target's probabilities, divided by its maximum.

        Args:
            probabilities: ``[t, num_classes]`` predictions for the whole target.
            known_labels: The classes of any labelled target samples, whose weight is set to 1.
        """
        mean_probabilities = probabilities.mean(dim=0)
        self.class_weights = mean_probabilities / mean_probabilities.max()
        if known_labels is not None:
            self.class_weights[known_labels] = 1


class SourceOnly(Classifier):
    """The baseline without adaptation: ``L = L_cls``, the cross entropy of the labelled samples.

    It takes the arguments of :class:`Classifier`.
    """

    trains_on_target = False

    def forward(self, batch: Batch, progress: float) -> Losses:
        return {"classification": self.classification(self.heads(batch)[1])}
