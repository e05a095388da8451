"""The scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    clone,
)
from sklearn.utils.validation import check_is_fitted
from torch import nn
from torch_geometric.data import Data

from gda.data import ColumnRoles
from gda.errors import InputError
from gda.estimator.answers import Answers, hash_each_sample
from gda.estimator.collapse import fit_with_collapse_check
from gda.estimator.config import (
    build_encoder,
    count_dense_nodes,
    describe_config,
    resolve_config,
    resolve_method,
    select_head_options,
)
from gda.estimator.fitting import ENCODER_STREAM, build_trainer, initialize_encoder
from gda.estimator.inputs import (
    convert_samples,
    read_inputs,
    read_labeled_samples,
    read_samples,
    read_target_inputs,
)
from gda.estimator.meta_estimators import validate_routing
from gda.estimator.network import use_default_torch_state
from gda.estimator.predictor import Predictor
from gda.estimator.rejection import require_no_unknown_class
from gda.estimator.storage import (
    FittedState,
    compute_identity,
    is_legacy_checkpoint,
    load_model,
    save_model,
)
from gda.estimator.target import FittedTarget, build_fitted_target
from gda.estimator.updating import update_state
from gda.graph import GraphBuilder
from gda.graph.numerics import require_dense_size
from gda.methods import Method
from gda.nn import Conv
from gda.parameters import Interval, validate_parameters
from gda.training import History, Reporter
from gda.training.batches import use_seed
from gda.training.schedule import EncoderOptimizer


class DomainAdapter(Predictor):
    """A classifier for an unlabelled target domain, learnt from a labelled source.

    Samples are feature vectors (an array, sparse matrix or tensor), tables (a data frame, or a CSV
    or Parquet file), images (a directory, list file or manifest; a list of paths; a torch
    ``Dataset``; a tensor or array), or the nodes of a graph (a PyG ``Data``, whose ``x`` is any of
    those, or absent).
    Outputs are in the input's row order, and no result depends on that order.

    Args:
        method: A method's name, such as ``"auto"``, ``"spa"``, ``"gpda"`` or ``"source_only"``, or
            a subclass of :class:`~gda.methods.Method`, which may be written ``"module:Class"``.
        options: Keyword arguments for the method's class. ``set_params`` and parameter grids
            address one as ``options__k``.
        graph: The method's graph: a function from a ``Data`` of nodes to one with edges.
        conv: GPDA's layer: a function of ``(in_channels, out_channels)``, or a name in PyG.
        target_classes: For ``auto``, the classes that the target is known to be limited to.
        balanced: For ``auto``, that the target's classes are known to be equally frequent.
        reject: Whether samples of no class get the label ``"unknown"``, or ``-1`` if the classes
            are numbers. ``auto`` models them in the fit; other methods threshold :meth:`novelty`.
        label_column: The column of a table that holds the labels. It is never a feature.
        id_column: The column of a table that names its rows. It is never a feature.
        backbone: A timm name, ``"digits_cnn"``, or a module, which is copied. By default
            DINOv2-S. A module receives arrays of floats unchanged.
        finetune: Whether to train the backbone. By default an untrained backbone or a module of
            your own is trained, and so is any for the papers' methods on a GPU.
        pretrained: Whether a timm backbone starts from its published weights.
        weights: A ``.safetensors`` file of those weights, in place of the download.
        image_size: The side of the backbone's input, by default its own.
        augmentation: ``"crop"`` (and flip), ``"affine"`` or ``"none"``, when fine-tuning.
        steps: Training steps. By default two passes over the source, within 1,500 to 20,000.
        batch_size: Samples of each domain in a step.
        learning_rate: The initial learning rate of the new layers.
        backbone_rate: The backbone's multiplier of that rate. By default 0.1, or 1 from scratch.
        backbone_optimizer: ``"lars"``, the default for a pretrained backbone, fine-tunes from the
            frozen fit with steps relative to each tensor's norm. ``"sgd"`` is the papers' recipe.
        weight_decay: The weight decay of all layers.
        device: ``"cpu"`` or ``"cuda"``. By default the GPU, if there is one.
        compile: Whether to compile the backbone. By default, for long runs on a GPU.
        checkpoint: A file to save training to periodically, and to resume from if it exists.
        snapshot_every: Steps between snapshots of the target's predictions, in ``history_``.
        log_with: An Accelerate tracker, such as ``"tensorboard"`` or ``"wandb"``.
        log_dir: The directory that the tracker writes to.
        verbose: Whether to show the choices made, and progress.
        random_state: The seed.

    Attributes:
        classes_: ``[classes]`` the source's labels and any that ``fit_target`` added, sorted.
        transduction_: ``[targets]`` the predicted label of each sample of ``X_target``.
        label_distributions_: ``[targets, classes]`` their probabilities. Not saved.
        answered_: ``[targets]`` mask of the samples that were given a label. Not saved.
        history_: The :class:`~gda.training.History` of training. Not saved.
        plan_: The backbone chosen, whether it was fine-tuned, and any ``rollback_reason`` or
            ``collapse_reason``.
        schema_: The shape, columns and pixel range that apply to later inputs.
        network_: The torch module that predicts; ``network_.method`` is the fitted method.

    Example:
        >>> from sklearn.datasets import make_blobs
        >>> X, y = make_blobs(200, n_features=16, random_state=0)
        >>> model = DomainAdapter().fit(X[:100], y[:100], X_target=X[100:] + 1)
        >>> float((model.transduction_ == y[100:]).mean())
        1.0
    """

    transduction_: np.ndarray
    label_distributions_: np.ndarray
    answered_: np.ndarray
    history_: History

    parameter_constraints: ClassVar[Mapping[str, Interval]] = {
        "steps": Interval(1),
        "batch_size": Interval(2),
        "learning_rate": Interval(0, closed="neither"),
        "backbone_rate": Interval(0),
        "weight_decay": Interval(0),
        "snapshot_every": Interval(1),
    }
    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["X_target", "X_labeled", "y_labeled", "source_domains"], True
    )

    def __init__(
        self,
        method: str | type[Method] = "auto",
        *,
        options: Mapping[str, Any] | None = None,
        graph: GraphBuilder | None = None,
        conv: Conv | None = None,
        target_classes: Sequence[Any] | None = None,
        balanced: bool = False,
        reject: bool = False,
        label_column: str | None = None,
        id_column: str | None = None,
        backbone: str | nn.Module | None = None,
        finetune: bool | None = None,
        pretrained: bool = True,
        weights: str | Path | None = None,
        image_size: int | None = None,
        augmentation: str | None = None,
        steps: int | None = None,
        batch_size: int = 32,
        learning_rate: float = 0.01,
        backbone_rate: float | None = None,
        backbone_optimizer: EncoderOptimizer | None = None,
        weight_decay: float = 1e-3,
        device: str | None = None,
        compile: bool | None = None,
        checkpoint: str | Path | None = None,
        snapshot_every: int | None = None,
        log_with: Any = None,
        log_dir: str | Path = "logs",
        verbose: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.options = options
        self.graph = graph
        self.conv = conv
        self.target_classes = target_classes
        self.balanced = balanced
        self.reject = reject
        self.label_column = label_column
        self.id_column = id_column
        self.backbone = backbone
        self.finetune = finetune
        self.pretrained = pretrained
        self.weights = weights
        self.image_size = image_size
        self.augmentation = augmentation
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.backbone_rate = backbone_rate
        self.backbone_optimizer = backbone_optimizer
        self.weight_decay = weight_decay
        self.device = device
        self.compile = compile
        self.checkpoint = checkpoint
        self.snapshot_every = snapshot_every
        self.log_with = log_with
        self.log_dir = log_dir
        self.verbose = verbose
        self.random_state = random_state

    @use_default_torch_state()
    def fit(
        self,
        X: Any,
        y: Any = None,
        X_target: Any = None,
        X_labeled: Any = None,
        y_labeled: Any = None,
        source_domains: Any = None,
    ) -> Self:
        """Learn from the source, and adapt to the target if there is one.

        Args:
            X: The source's ``n`` samples.
            y: ``[n]`` labels, unless ``X`` contains them, as class directories do. Rows labelled
                ``NaN``, ``None`` or ``""`` are not used, nor is ``-1``, unless the labels are
                within ``{-1, 0, 1}`` or another is negative. A graph's own labels are limited to
                its ``train_mask``, and ``-1`` beside both 0 and 1 is an unlabelled node.
            X_target: The target's samples. Any labels that they contain are not used.
            X_labeled: A few labelled samples of the target.
            y_labeled: Their labels, unless ``X_labeled`` contains them.
            source_domains: ``[n]`` the domain of each row of ``X``, such as its site, if there are
                several. ``auto`` fits a shift for each.

        Returns:
            The fitted estimator.
        """
        parameters, reporter = self._validate_parameters(), Reporter(self.verbose)
        validate_routing(X_target=X_target, X_labeled=X_labeled)
        source = read_labeled_samples(X, y, columns=ColumnRoles(self.label_column, self.id_column))
        if self.reject:
            require_no_unknown_class(source.classes)
        legacy_order = is_legacy_checkpoint(self.checkpoint)
        overrides = {"backbone_optimizer": "sgd"} if legacy_order else {}  # as in version 0.1
        config = resolve_config(parameters | overrides, source, X_target)
        reporter.print_message(describe_config(config, self.method))
        with use_seed(config.device, config.seed, ENCODER_STREAM):
            encoder = build_encoder(config.encoder, parameters)
        inputs = read_inputs(
            encoder, source, X_target, X_labeled, y_labeled, source_domains, legacy_order
        )
        require_dense_size(count_dense_nodes(config, len(inputs.target_ids)), "dense graph")
        initialize_encoder(config, encoder, inputs)

        identity = compute_identity(parameters, config.encoder, inputs, legacy_order)
        trainer = build_trainer(config, parameters, identity)
        result = fit_with_collapse_check(config, trainer, encoder, inputs)
        network, history = result.network, result.history
        answers = Answers().add_samples(inputs.labeled_target)
        target = build_fitted_target(
            network,
            inputs.target,
            result.features.target,
            result.probabilities,
            answers,
            self.reject,
        )

        user_order = inputs.target_ids.argsort()
        history.snapshots = {step: labels[user_order] for step, labels in history.snapshots.items()}
        self.history_, labels = history, target.get_labels(inputs.classes)
        state = FittedState(network, result.plan, inputs.schema, inputs.classes, labels, answers)
        return self._set_state(state, target)

    @use_default_torch_state()
    def fit_target(self, X_target: Any, X_labeled: Any = None, y_labeled: Any = None) -> Self:
        """Adapt a fitted or loaded ``auto`` model to a new target, without the source.

        The backbone is not trained. If the update fails, the estimator is unchanged.

        Args:
            X_target: The new target's samples. Any labels that they contain are not used.
            X_labeled: Labelled samples. They add to the labels of earlier calls whose samples are
                in ``X_target``. A sample that is labelled again keeps only its new label.
            y_labeled: Their labels, unless ``X_labeled`` contains them. A label that is not in
                ``classes_`` adds a class, except for ``"unknown"`` with ``reject``.

        Returns:
            The updated estimator.
        """
        state, parameters = self._get_state(), self._validate_parameters()
        if self.reject:
            require_no_unknown_class(self.classes_)
        fitted = state.network.encoder, state.schema, state.classes, self.reject
        inputs = read_target_inputs(*fitted, X_target, X_labeled, y_labeled)
        return self._set_state(*update_state(parameters, state, inputs))

    def select_samples(self, count: int) -> np.ndarray:
        """Select the samples of the last target whose labels should improve the model most.

        Args:
            count: The number of samples. Those in ``answered_`` are never selected.

        Returns:
            At most ``count`` distinct row indices of ``X_target``, best first.
        """
        validate_parameters({"count": count}, {"count": int}, {"count": Interval(0)})
        check_is_fitted(self)
        if not len(getattr(self, "label_distributions_", ())):
            raise InputError(
                "select_samples requires a target, which is not saved: call fit_target first."
            )
        return self._target.select_samples(self.network_, count)

    def find_answered_rows(self, X: Any) -> np.ndarray:
        """Find the samples that the model was given as ``X_labeled``, to exclude them from a score.

        Args:
            X: Samples of the source's type.

        Returns:
            Sorted row indices of ``X``. Of rows with equal content, only the first is returned.
        """
        if not len(self._get_state().answers.keys):
            return np.arange(0)
        values = read_samples(X, self.classes_, self.schema_.columns)
        samples = convert_samples(values, self.network_.encoder, self.schema_)
        return np.sort(self._answers.find_rows(hash_each_sample(samples))[0])

    def source_only(self) -> Self:
        """Create the baseline that measures the gain from adaptation.

        Returns:
            An unfitted copy with the same backbone, head and schedule, which does not adapt.
            If fine-tuning was rolled back, its backbone is frozen too.
        """
        finetune = self.finetune
        if hasattr(self, "plan_"):
            finetune = self.plan_.finetune and not self.plan_.rollback_reason
        options = resolve_method(self.method, bool(finetune)).baseline_options
        return clone(self).set_params(
            method="source_only" if options is None else self.method,
            options=select_head_options(self.options) if options is None else dict(options),
            finetune=finetune,
            graph=None,
            conv=None,
            target_classes=None,
            balanced=False,
            reject=False,
            checkpoint=None,
            log_with=None,
        )

    def save(self, folder: str | Path) -> None:
        """Write ``config.json`` and ``model.safetensors``, which includes the backbone.

        Args:
            folder: The output directory, which is created if necessary.
        """
        save_model(Path(folder), self.get_params(deep=False), self._get_state())

    @classmethod
    @use_default_torch_state()
    def load(cls, folder: str | Path, **parameters: Any) -> Self:
        """Open a saved model, without network access or pickle.

        Args:
            folder: A directory that :meth:`save` wrote, or a run directory.
            parameters: ``device``, and again any custom ``method``, ``conv`` or ``backbone``:
                code is never imported from a name in a file.

        Returns:
            The fitted estimator.
        """
        parameters, state = load_model(Path(folder), cls().get_params(deep=False), parameters)
        return cls(**parameters)._set_state(state)

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters, as in scikit-learn.

        Args:
            parameters: Values by name. ``options__k`` sets the key ``k`` in a copy of ``options``.

        Returns:
            The estimator.
        """
        keys = [key for key in parameters if key.startswith("options__")]
        options = {key.removeprefix("options__"): parameters.pop(key) for key in keys}
        super().set_params(**parameters)
        if options:
            self.options = {**(self.options or {}), **options}
        return self

    @property
    def graph_(self) -> Data:
        """The fitted target's graph, in the row order of ``X_target``. It is not saved.

        It has the edges of ``X_target`` if there are any, and else those that the method built.
        ``x`` is the adapted space, and ``probabilities`` is ``label_distributions_``.
        """
        if not hasattr(self, "_target") or not len(self.transduction_):
            raise AttributeError(
                "graph_ is defined only after a fit with X_target; it is not saved."
            )
        return self._target.build_graph(self.network_)

    def _validate_parameters(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        annotations = type(self).__init__.__annotations__
        validate_parameters(parameters, annotations, self.parameter_constraints)
        return parameters

    def _get_state(self) -> FittedState:
        check_is_fitted(self)
        fields = self.network_, self.plan_, self.schema_, self.classes_, self.transduction_
        return FittedState(*fields, self._answers)

    def _set_state(self, state: FittedState, target: FittedTarget | None = None) -> Self:
        self.network_, self.plan_, self.schema_ = state.network, state.encoder_config, state.schema
        self.classes_, self.transduction_ = state.classes, state.transduction
        self._answers = state.answers
        if target is not None:
            self._target, self.answered_ = target, target.restore_order(target.answered)
            self.label_distributions_ = target.restore_order(target.probabilities)
        return self


def create_adapter(settings: Mapping[str, Any]) -> DomainAdapter:
    """Create an estimator from flat settings, as the command line and recipes give them.

    Args:
        settings: Parameters of the estimator. Any other key is an option of its method.

    Returns:
        The unfitted estimator, whose own parameters are validated.
    """
    model = DomainAdapter()
    names = model.get_params()
    model.set_params(
        **{key if key in names else f"options__{key}": value for key, value in settings.items()}
    )
    model._validate_parameters()
    return model
