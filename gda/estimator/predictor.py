"""The methods of the estimator that apply a fitted model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch_geometric.data import Data

from gda.data.graphs import Nodes, get_node_labels, sort_graph
from gda.estimator.config import (
    EncoderConfig,
)
from gda.estimator.fitting import (
    extract_features,
)
from gda.estimator.inputs import (
    InputSchema,
    convert_samples,
    read_samples,
    require_finite_rows,
    validate_labels,
)
from gda.estimator.network import Network, use_default_torch_state
from gda.estimator.rejection import UNKNOWN_INDEX, decode_labels, encode_predictions
from gda.training import Reporter, choose_device


class Predictor(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator):
    """Base class of :class:`~gda.DomainAdapter`, which sets and documents these attributes."""

    reject: bool
    device: str | None
    verbose: bool
    classes_: np.ndarray
    plan_: EncoderConfig
    schema_: InputSchema
    network_: Network

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute class probabilities.

        Args:
            X: ``n`` samples of the source's type.

        Returns:
            ``[n, classes]`` probabilities, in the order of ``classes_``. They assume that the
            sample is of a known class, even with ``reject``.
        """
        return self._classify_samples(X)[0].numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Classify samples.

        Args:
            X: ``n`` samples of the source's type.

        Returns:
            ``[n]`` the most probable label of each. With ``reject``, a sample of no class gets
            ``"unknown"``, or ``-1`` if the classes are numbers.
        """
        probabilities, features = self._classify_samples(X)
        indices = probabilities.argmax(dim=1)
        if self.reject:
            indices = indices.masked_fill(self.network_.find_unknown(features), UNKNOWN_INDEX)
        return decode_labels(indices.numpy(), self.classes_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the accuracy on the labelled samples.

        Args:
            X: ``n`` samples of the source's type.
            y: ``[n]`` labels; by default a graph's own. A graph's unlabelled nodes are not scored.
            sample_weight: ``[n]`` weights.

        Returns:
            The fraction of correct predictions. With ``reject``, a sample whose label is not in
            ``classes_`` is correct if it is rejected.
        """
        predicted = self.predict(X)
        if isinstance(X, Data):
            y = get_node_labels(X) if y is None else y
            y, rows = validate_labels(y, len(predicted), "y", self.classes_)
            predicted = predicted[rows]
            sample_weight = None if sample_weight is None else np.asarray(sample_weight)[rows]
        if self.reject:
            y, predicted = (encode_predictions(np.ravel(v), self.classes_) for v in (y, predicted))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def novelty(self, X: Any) -> np.ndarray:
        """Score how likely samples are to belong to no known class.

        Args:
            X: ``n`` samples of the source's type.

        Returns:
            ``[n]`` scores from 0 (known) to 1 (unknown).
        """
        check_is_fitted(self)
        return self._map_features(self.network_.score_novelty, self.features(X)).numpy()

    def transform(self, X: Any) -> np.ndarray:
        """Map samples to the adapted space.

        Args:
            X: ``n`` samples of the source's type.

        Returns:
            Float32 ``[n, d]`` embeddings, or the data frame that ``set_output`` selects.
        """
        check_is_fitted(self)
        return self._map_features(self.network_.embed, self.features(X)).numpy()

    @use_default_torch_state()
    def features(self, X: Any) -> Tensor:
        """Compute the backbone's output. That of a named, frozen backbone is cached.

        Args:
            X: ``n`` samples of the source's type.

        Returns:
            Float32 ``[n, d]`` features on the CPU.
        """
        check_is_fitted(self)
        encoder, device = self.network_.encoder, choose_device(self.device)
        values = read_samples(X, self.classes_, self.schema_.columns)
        samples = convert_samples(values, encoder, self.schema_)
        samples = sort_graph(samples) if isinstance(samples, Nodes) else samples
        features = extract_features(encoder, self.plan_, device, Reporter(self.verbose), samples)
        require_finite_rows(features, "The backbone's output for X")
        return features

    @property
    def n_features_in_(self) -> int:
        """The source's column count. The attribute is absent for images."""
        if self.schema_.sample_shape is None:
            raise AttributeError("n_features_in_ is not defined for images.")
        return len(self.schema_.feature_names or ()) or self.schema_.sample_shape[0]

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The source's feature columns. The attribute is absent unless it was a table."""
        if self.schema_.feature_names is None:
            raise AttributeError("feature_names_in_ is defined only for a table.")
        return np.array(self.schema_.feature_names, dtype=object)

    @property
    def _n_features_out(self) -> int:
        """The column count of :meth:`transform`, which ``get_feature_names_out`` reads."""
        row = torch.zeros(1, self.network_.method.in_features, dtype=torch.float32)
        return self.network_.map_chunks(self.network_.embed, row).size(1)

    def _classify_samples(self, X: Any) -> tuple[Tensor, Tensor]:
        """Return the ``[n, classes]`` probabilities of ``X``, and its ``[n, d]`` features."""
        check_is_fitted(self)
        samples, network = read_samples(X, self.classes_, self.schema_.columns), self.network_
        features = self.features(samples.select_all() if isinstance(samples, Nodes) else samples)
        probabilities = self._map_features(network.predict, features)
        if not isinstance(samples, Nodes):
            return probabilities, features
        probabilities = network.smooth_probabilities(probabilities, samples.graph)
        return probabilities[samples.ids], features[samples.ids]

    def _map_features(self, function: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        result = self.network_.map_chunks(function, features)
        require_finite_rows(result.reshape(len(result), -1), "The model's output for X")
        return result

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
