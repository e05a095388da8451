"""The default method on frozen features."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from gda.data.batch import Batch
from gda.errors import InputError
from gda.graph import GraphBuilder
from gda.graph.numerics import convert_to_matrix, use_full_precision
from gda.graph.posteriors import apply_edge_evidence
from gda.graph.structure import build_symmetric_adjacency
from gda.methods.method import TARGET, Method, build_graph, is_dense_builder
from gda.methods.propagation.confidence import estimate_accuracy, fit_temperature
from gda.methods.propagation.neighbors import (
    connect_neighbors,
    select_adjacency,
    smooth_over_graphs,
)
from gda.methods.propagation.projection import Projection
from gda.methods.propagation.rounds import (
    Settings,
    Target,
    TargetModel,
    estimate_bias,
    fit_target_model,
)
from gda.methods.propagation.sampling import sample_labeled_rows, sample_rows
from gda.methods.propagation.source import SourceModel
from gda.methods.propagation.unknown import UnknownComponent
from gda.parameters import Interval


class Propagation(Method):
    """Label the whole target at once, without being told which classes it holds.

    The target is a mixture whose class means are the source's, plus one shared shift, plus an
    offset for each class. Expectation maximisation estimates these with the class proportions,
    and propagates its memberships over the target's graph. The logits are
    ``κ·(w·source(x) + (1 - w)·cos(x, mean)) + log prior``; ``docs/auto.md`` has the equations.
    There are no parameters and no steps: :meth:`refresh` is the whole fit, and stores no sample.

    Args:
        in_features: The number of features.
        num_classes: The number of classes in the source.
        graph: Builds further edges over the target. It is called once, on every target sample,
            with whitened ``x`` and source-only ``probabilities``.
        present: The classes that the target is known to hold. No other is predicted, except
            those of labelled target samples. It cannot change between the fit and an update.
        balanced: Whether the target's classes are known to be equally frequent.
        source_prior: Whether the target's proportions are estimated relative to the source's,
            rather than to equal ones. It is the default for a source graph with features.
        reject: Whether to model samples of no class, for :meth:`predict_unknown`.
        max_nodes: A larger domain is fitted on a sample of about this size. The source keeps up to
            256 rows of each class in any case.
        adapting: If false, the target is not used: this is the source-only baseline.
        whitening: Whiten by the within-class covariance.
        anchoring: Mix the source model's scores into every round's.
        smoothing: Propagate over the nearest-neighbour graph.
        reweighting: Estimate the class proportions.
        shifting: Move the class means to the target.
        restarting: Also start from the target's own centre, and keep the likelier result.

    Attributes:
        proportions: ``[num_classes]`` each class's estimated share of the target.
        movement: How far the last fit or update moved the class means, relative to the RMS
            distance of a source sample from its class mean.

    Example:
        >>> source, target = torch.tensor([[0.0], [1], [8], [9]]), torch.tensor([[2.0], [11]])
        >>> method = Propagation(1, 2)
        >>> method.refresh(Batch(source, torch.tensor([0, 0, 1, 1]), target))
        >>> method.predict(target).argmax(dim=1).tolist()
        [0, 1]
    """

    parameter_constraints: ClassVar = {"max_nodes": Interval(1)}
    finetunes_on_gpu = False  # frozen features give it the best accuracy per unit of time
    finetuning_class = "gda.methods.guided:GuidedTraining"
    baseline_options: ClassVar = {"adapting": False}

    columns: Tensor
    fitted_present: Tensor
    temperature: Tensor
    proportions: Tensor
    movement: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        graph: GraphBuilder | None = None,
        present: Sequence[int] | None = None,
        balanced: bool = False,
        source_prior: bool = False,
        reject: bool = False,
        max_nodes: int = 10_000,
        adapting: bool = True,
        whitening: bool = True,
        anchoring: bool = True,
        smoothing: bool = True,
        reweighting: bool = True,
        shifting: bool = True,
        restarting: bool = True,
    ) -> None:
        super().__init__(in_features, num_classes)
        if present is not None and not (len(present) and set(present) <= set(range(num_classes))):
            raise InputError(
                f"present must list class indices from 0 to {num_classes - 1}, not {list(present)}."
            )
        if max_nodes < 1:
            raise InputError(f"max_nodes must be at least 1, not {max_nodes}.")
        self.graph, self.present, self.reject = graph, present, reject
        self.source_prior, self.max_nodes, self.adapting = source_prior, max_nodes, adapting
        self.settings = Settings(
            balanced, whitening, anchoring, smoothing, reweighting, shifting, restarting
        )

        self.projection, self.source = Projection(in_features), SourceModel(num_classes)
        self.target = TargetModel.from_source(self.source, torch.ones(()), torch.zeros(num_classes))
        self.unknown = UnknownComponent()
        # The parts see only the classes that can be predicted; these rows give their indices.
        self.register_buffer("columns", torch.eye(num_classes))
        self.register_buffer("fitted_present", torch.arange(0))
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("proportions", torch.full((num_classes,), 1 / num_classes))
        self.register_buffer("movement", torch.zeros(()))
        # The graphs of the last target, which are not saved.
        self.target_rows, self.neighbor_edges = torch.arange(0), torch.arange(0).view(2, 0)
        self.user_graph: Data | None = None

    @classmethod
    def count_dense_nodes(
        cls, options: Mapping[str, Any], batch_size: int, num_targets: int
    ) -> int:
        return num_targets if is_dense_builder(options.get("graph")) else 0

    @torch.no_grad()
    def refresh(self, domains: Batch) -> None:
        labeled, labels = domains.labeled()
        rows = sample_labeled_rows(labels, len(domains.source), self.present, self.max_nodes)
        target_rows = sample_rows(domains.target, self.max_nodes if self.adapting else 0)
        features = convert_to_matrix(torch.cat([labeled[rows], domains.target[target_rows]]))
        source_domains = domains.source_domains
        if source_domains is not None:  # the labelled target samples are one more domain
            source_domains = F.pad(source_domains + 1, (0, len(labels) - len(source_domains)))[rows]
        classes, indices = labels[rows].unique(return_inverse=True)
        with use_full_precision(features):
            points = self.projection.fit(features.float())[: len(rows)]
            self.source.fit(points, indices, source_domains, self.settings.whitening)
            self.columns = F.one_hot(classes, self.num_classes).float()
            self.fitted_present = classes.new_tensor(self._list_present_classes())
            counts = labels.bincount()[classes].float()
            self.source.expected_ratios = (counts / counts.mean()) ** int(self.source_prior)
            bias = estimate_bias(counts, resemblance=counts.new_ones(()))
            self.target = TargetModel.from_source(
                self.source, self.source.match_scale(points), bias
            )
            self.temperature = points.new_ones(())
            self.proportions = counts / counts.sum() @ self.columns
            self.unknown.reset(self.source.embed_means(), self.source.similarity)
            self.movement = points.new_zeros(())
            self._fit_target(domains)

    @torch.no_grad()
    def adapt(self, domains: Batch) -> None:
        if self._list_present_classes() != self.fitted_present.tolist():
            raise InputError(
                "target_classes (the option present) has changed since the fit, which kept only "
                "those classes: restore it, or call fit with the source."
            )
        with use_full_precision(domains.target):
            if domains.shots is not None and domains.shot_labels is not None:
                self._append_classes(self.projection(domains.shots), domains.shot_labels)
            self._fit_target(domains)

    def add_classes(self, old_positions: Tensor, num_classes: int) -> None:
        columns = F.one_hot(old_positions, num_classes).float()
        self.num_classes, self.columns = num_classes, self.columns @ columns
        self.proportions = self.proportions @ columns
        self.fitted_present = old_positions[self.fitted_present].sort().values
        if self.present is not None:
            self.present = old_positions[list(self.present)].tolist()

    def embed(self, features: Tensor) -> Tensor:
        return self.target.classifier.embed(self.projection(features))

    def predict(self, features: Tensor) -> Tensor:
        logits = self.target(self.projection(features), self.source)
        return (logits / self.temperature).softmax(dim=1) @ self.columns

    def predict_unknown(self, features: Tensor) -> Tensor:
        return self.unknown(self.source.classifier.embed(self.projection(features)))

    def transduce(self, features: Tensor) -> Tensor:
        probabilities = super().transduce(features)
        if self.user_graph is None:
            return probabilities
        return apply_edge_evidence(build_symmetric_adjacency(self.user_graph), probabilities)

    def build_target_graph(self, nodes: Data) -> Data:
        if self.user_graph is not None:
            return self.user_graph
        if not self.adapting:
            return super().build_target_graph(nodes)
        return Data(edge_index=self.target_rows[self.neighbor_edges])

    def _list_present_classes(self) -> list[int]:
        """Return ``present`` sorted, or an empty list if it is ``None``."""
        return [] if self.present is None else sorted(set(self.present))

    def _append_classes(self, points: Tensor, labels: Tensor) -> None:
        """Define each class that only ``labels`` name by the mean of its ``points``."""
        if not (is_new := ~self.columns.any(dim=0)[labels]).any():
            return
        classes, indices = labels[is_new].unique(return_inverse=True)
        means = scatter(points[is_new], indices, reduce="mean")
        shift = (self.target.classifier.means - self.source.classifier.means).mean(dim=0)
        self.source.append_classes(means - shift)
        self.target.append_classes(means)
        self.columns = torch.cat([self.columns, F.one_hot(classes, self.num_classes).float()])

    def _fit_target(self, domains: Batch) -> None:
        self.user_graph = None
        if not (self.adapting and len(domains.target)):
            return
        target, source, previous = self._build_target(domains), self.source, self.target
        self.target = fit_target_model(source, target, self.settings)

        unlabeled = target.points[: len(target.weights)]
        logits = self.target(unlabeled, source)
        source_logits = source.concentration * source.classifier(unlabeled - self.target.offset)
        accuracy = estimate_accuracy(logits, source_logits, self.target.bias)
        self.temperature = logits.new_tensor(fit_temperature(logits, accuracy))

        counts = target.weights @ F.one_hot(logits.argmax(dim=1), logits.size(1)).float()
        shares = F.normalize(counts, p=1, dim=0)
        self.proportions = shares @ self.columns
        steps = self.target.classifier.means - previous.classifier.means
        self.movement = source.measure_distance(steps, shares)

    def _build_target(self, domains: Batch) -> Target:
        """Sample and project the target, and build its graphs."""
        rows = sample_rows(domains.target, self.max_nodes)
        points = self.projection(convert_to_matrix(domains.target[rows]))
        answers = self.columns.T[:0]
        if domains.shots is not None and domains.shot_labels is not None:
            points = torch.cat([points, self.projection(domains.shots)])
            answers = self.columns.T[domains.shot_labels]
        neighbors = connect_neighbors(points @ self.source.classifier.whitening)
        edges = neighbors.edge_index
        self.neighbor_edges = edges[:, (edges[0] != edges[1]) & (edges < len(rows)).all(dim=0)]
        self.target_rows = rows
        if self.graph:
            self.user_graph = build_graph(self.graph, self._build_nodes(domains)).cpu()
        graphs = [graph for graph in (self.user_graph, domains.target_graph) if graph is not None]
        adjacencies = [select_adjacency(graph, rows, len(points)) for graph in graphs]
        smooth = partial(
            smooth_over_graphs, neighbors if self.settings.smoothing else None, adjacencies
        )
        weights = points.new_ones(len(rows))
        if self.reject:
            directions = self.source.classifier.embed(points[: len(rows)])
            self.unknown.fit(directions, self.source.embed_means(), self.source.similarity)
            weights = 1 - self.unknown(directions)
        return Target(points, answers, smooth, weights)

    def _build_nodes(self, domains: Batch) -> Data:
        """Return the whole target as the argument of ``graph``."""
        x, ids = self.embed(domains.target), domains.target_ids
        ids = torch.arange(len(x), device=x.device) if ids is None else ids
        probabilities, domain = self.predict(domains.target), torch.full_like(ids, TARGET)
        return Data(x=x, probabilities=probabilities, domain=domain, sample_id=ids)
