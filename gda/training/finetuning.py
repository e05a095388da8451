"""Fine-tuning a pretrained encoder: the frozen fit, the regression check and the rollback."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gda.data import Batch
from gda.data.graphs import Nodes
from gda.errors import DivergenceError
from gda.graph import nearest
from gda.methods import Method
from gda.methods.method import PREDICTION_ROWS
from gda.nn import ImageEncoder, Standardizer
from gda.training import processes
from gda.training.encoding import encode
from gda.training.reporting import History
from gda.training.trainer import Trainer

MAX_FROZEN_STEPS = 3000
MAX_ACCURACY_DROP, MAX_AGREEMENT_DROP, MIN_CLASS_RATIO = 0.05, 0.1, 0.5
NEIGHBOR_COUNT, MAX_CHECKED_ROWS = 5, 5000
MATRIX_COUNT, MAX_MATRIX_SIZE, MIN_TRAINED_RATIO = 5, 512, 1.2


@dataclass(frozen=True)
class FinetuningResult:
    """The outcome of :func:`finetune_encoder`.

    Attributes:
        method: The trained method.
        standardizer: The module between the encoder and ``method``.
        history: The losses and snapshots of the run that trained ``method``.
        features: The final encoder's ``[n, d]`` features of each domain, not standardized.
        rollback_reason: Why fine-tuning was discarded, or ``None`` if it was kept.
    """

    method: Method
    standardizer: Standardizer
    history: History
    features: Batch
    rollback_reason: str | None = None


@dataclass(frozen=True)
class Diagnostics:
    """Measures of a model that need no target labels.

    Attributes:
        source_accuracy: The accuracy on the source, in evaluation mode.
        neighbor_agreement: Cohen's kappa between the predictions for target samples and those for
            their nearest neighbours in the frozen feature space.
        class_count: The perplexity of the distribution of the predicted target classes.
    """

    source_accuracy: float
    neighbor_agreement: float = 0.0
    class_count: float = 0.0


class StandardizedBackbone(nn.Module):
    """A backbone whose output equals the input of the frozen fit until its weights change.

    Its batch normalization layers use their stored statistics in training mode too.

    Args:
        backbone: The pretrained module, which is not copied.
        standardizer: Fitted to the frozen features.
    """

    def __init__(self, backbone: nn.Module, standardizer: Standardizer) -> None:
        super().__init__()
        self.backbone, self.standardizer = backbone, standardizer

    def forward(self, inputs: Tensor) -> Tensor:
        """Map ``n`` inputs to standardized ``[n, d]`` features."""
        return self.standardizer(self.backbone(inputs).flatten(1).float())

    def encode(self, nodes: Nodes, device: torch.device) -> Tensor:
        """Apply ``NodeEncoder.encode`` of a GNN backbone, and standardize the result."""
        features = encode(self.backbone, nodes, device)
        return self.standardizer(features.to(self.standardizer.center.device)).cpu()

    def train(self, mode: bool = True) -> "StandardizedBackbone":
        super().train(mode)
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self


def finetune_encoder(
    trainer: Trainer,
    method: Method,
    encoder: nn.Module,
    domains: Batch,
    encode_domains: Callable[[Batch], Batch],
) -> FinetuningResult:
    """Fit ``method`` on frozen features, fine-tune, and roll back if the result is worse.

    With the optimizer ``"lars"``, fine-tuning continues from the frozen fit. With ``"sgd"`` it
    starts from the untrained method, as in the papers, and the frozen fit is only the fallback.

    Args:
        trainer: Its schedule applies to both fits, the frozen one for at most 3,000 steps.
        method: The untrained method, which is modified.
        encoder: The pretrained encoder. It ends with the weights of the model that was kept.
        domains: The inputs of ``encoder`` for all samples of both domains.
        encode_domains: Applies ``encoder``, with its current weights, to ``domains``.

    Returns:
        The model that was kept.
    """
    frozen = _fit_frozen(trainer, copy.deepcopy(method), encode_domains(domains))
    pretrained_state = {name: x.to("cpu", copy=True) for name, x in encoder.state_dict().items()}
    standardizer, trained_encoder = Standardizer(method.in_features), encoder
    if trainer.schedule.encoder_optimizer == "lars":
        method.load_state_dict(frozen.method.state_dict())
        standardizer = frozen.standardizer
        trained_encoder = _append_standardizer(encoder, copy.deepcopy(standardizer))
    try:
        history = trainer.fit(method, domains, trained_encoder)
        result = FinetuningResult(method, standardizer, history, encode_domains(domains))
        diagnostics = (diagnose_model(x, frozen.features.target) for x in (frozen, result))
        reason = processes.broadcast_from_main(find_regression(*diagnostics))
    except DivergenceError as error:
        reason = error.cause
    if reason is None:
        return result
    encoder.load_state_dict(pretrained_state)
    encoder.eval().zero_grad()
    return replace(frozen, rollback_reason=reason)


@torch.no_grad()
def diagnose_model(model: FinetuningResult, frozen_target: Tensor) -> Diagnostics:
    """Measure a trained method on at most 5,000 evenly spaced samples of each domain.

    Args:
        model: The method, in evaluation mode, and its features.
        frozen_target: ``[t, d]`` target features of the frozen encoder.

    Returns:
        The measures. Without a target, those of the target are 0.
    """
    method, features = model.method, model.features
    device = next(method.parameters()).device

    def predict_classes(samples: Tensor) -> Tensor:
        chunks = model.standardizer(_subsample_rows(samples)).split(PREDICTION_ROWS)
        return torch.cat([method.predict(x.to(device)).argmax(dim=1).cpu() for x in chunks])

    is_correct = predict_classes(features.source) == _subsample_rows(features.labels)
    source_accuracy = float(is_correct.float().mean())
    if len(frozen_target) <= NEIGHBOR_COUNT:
        return Diagnostics(source_accuracy)
    labels, points = predict_classes(features.target), _subsample_rows(frozen_target)
    neighbors = nearest(F.normalize(points - points.mean(dim=0)), NEIGHBOR_COUNT, metric="dot")
    proportions = labels.bincount() / len(labels)
    observed = float((labels[neighbors] == labels[:, None]).float().mean())
    chance = float(proportions.square().sum())
    agreement = (observed - chance) / (1 - chance) if chance < 1 else 0.0
    return Diagnostics(source_accuracy, agreement, math.exp(torch.special.entr(proportions).sum()))


def find_regression(frozen: Diagnostics, finetuned: Diagnostics) -> str | None:
    """Return a clause that says how ``finetuned`` is worse than ``frozen``, or ``None``."""
    if finetuned.source_accuracy < frozen.source_accuracy - MAX_ACCURACY_DROP:
        return (
            f"the source accuracy fell from {frozen.source_accuracy:.1%} to "
            f"{finetuned.source_accuracy:.1%}"
        )
    if finetuned.class_count < MIN_CLASS_RATIO * frozen.class_count:
        return (
            f"the effective number of predicted classes fell from {frozen.class_count:.1f} to "
            f"{finetuned.class_count:.1f}"
        )
    if finetuned.neighbor_agreement < frozen.neighbor_agreement - MAX_AGREEMENT_DROP:
        return (
            "the agreement between neighbouring target samples fell from "
            f"{frozen.neighbor_agreement:.2f} to {finetuned.neighbor_agreement:.2f}"
        )
    return None


@torch.no_grad()
def has_trained_weights(module: nn.Module) -> bool:
    """Test whether most of the largest weight matrices of ``module`` are not random.

    The spectral norm of an ``m × n`` matrix of independent entries with standard deviation ``σ``
    is about ``σ(√m + √n)``. Training correlates the entries, which raises it.

    Args:
        module: Any module.

    Returns:
        Whether the norm is over 1.2 times that value in most of the five largest matrices.
    """
    weights = [p for p in module.parameters() if not nn.parameter.is_lazy(p) and p.dim() > 1]
    votes = []
    for weight in sorted(weights, key=Tensor.numel, reverse=True)[:MATRIX_COUNT]:
        matrix = weight.flatten(1)[:MAX_MATRIX_SIZE, :MAX_MATRIX_SIZE].float().cpu().nan_to_num()
        random_norm = matrix.square().mean().sqrt() * sum(map(math.sqrt, matrix.shape))
        votes.append(bool(torch.linalg.matrix_norm(matrix, 2) > MIN_TRAINED_RATIO * random_norm))
    return 2 * sum(votes) > len(votes)


def _fit_frozen(trainer: Trainer, method: Method, features: Batch) -> FinetuningResult:
    """Train ``method`` without its image losses, a checkpoint or trackers."""
    if trainer.checkpoint:
        trainer.checkpoint.require_same_run()
    schedule = replace(trainer.schedule, steps=min(trainer.schedule.steps, MAX_FROZEN_STEPS))
    trainer = replace(trainer, schedule=schedule, checkpoint=None, log_with=None)
    standardizer = Standardizer(method.in_features)
    standardizer.fit(features.source)
    method.mixes_images = False
    history = trainer.fit(method, features.map(standardizer))
    return FinetuningResult(method, standardizer, history, features)


def _append_standardizer(encoder: nn.Module, standardizer: Standardizer) -> nn.Module:
    """Return an encoder that shares the parameters of ``encoder`` and standardizes its output."""
    if not isinstance(encoder, ImageEncoder):
        return StandardizedBackbone(encoder, standardizer)
    result = ImageEncoder(
        StandardizedBackbone(encoder.backbone, standardizer), encoder.preprocessing
    )
    result.channels_last = encoder.channels_last
    return result


def _subsample_rows(values: Tensor) -> Tensor:
    return values[:: math.ceil(len(values) / MAX_CHECKED_ROWS)]
