"""The optimizer and the learning-rate schedule."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from gda.errors import InputError

EncoderOptimizer = Literal["sgd", "lars"]

TRUST_COEFFICIENT = 0.05
# Later layers amplify a change of the first ones, which makes adversarial training collapse.
FIRST_LAYER_RATIO = 0.02
# Without a lower bound, a tensor that is initialized to 0 would never change.
MIN_WEIGHT_RMS = 1e-3
WARMUP_FRACTION = 0.1


@dataclass(frozen=True)
class Schedule:
    """SGD with Nesterov momentum 0.9, and the schedule of `DANN <https://arxiv.org/abs/1505.07818>`_.

    At progress ``p`` in [0, 1], the rate is ``learning_rate · (1 + 10p)^-0.75``.

    Attributes:
        steps: The number of optimizer steps.
        batch_size: The number of samples from each domain, in each process.
        learning_rate: The initial learning rate of the method's parameters.
        encoder_rate: The multiplier of the encoder's rate: 0.1 if it is pretrained, 1 if not.
        weight_decay: The L2 penalty.
        encoder_optimizer: ``"sgd"``, or ``"lars"``, which applies :func:`normalize_gradients` to
            the encoder and raises its rate linearly over the first tenth of the steps.
    """

    steps: int = 1500
    batch_size: int = 32
    learning_rate: float = 0.01
    encoder_rate: float = 0.1
    weight_decay: float = 1e-3
    encoder_optimizer: EncoderOptimizer = "sgd"

    def __post_init__(self) -> None:
        for name, minimum in (("steps", 1), ("batch_size", 2)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or value < minimum:
                raise InputError(f"{name} must be an integer >= {minimum}, not {value!r}.")
        if not (self.learning_rate > 0 and self.weight_decay >= 0):
            raise InputError("learning_rate must be positive, and weight_decay non-negative.")
        if self.encoder_optimizer not in (choices := get_args(EncoderOptimizer)):
            raise InputError(
                f"The optimizer must be one of {choices}, not {self.encoder_optimizer!r}."
            )

    def create_optimizer(self, method: nn.Module, encoder: nn.Module) -> torch.optim.SGD:
        """Return SGD with one parameter group each for ``method`` and ``encoder``."""
        uses_lars = self.encoder_optimizer == "lars"
        groups: list[dict[str, Any]] = [
            {"params": parameters, "lr_scale": lr_scale, "lars": lars}
            for module, lr_scale, lars in (
                (method, 1.0, False),
                (encoder, self.encoder_rate, uses_lars),
            )
            if (parameters := [p for p in module.parameters() if p.requires_grad])
        ]
        optimizer = torch.optim.SGD(
            groups, momentum=0.9, nesterov=True, weight_decay=self.weight_decay, fused=True
        )
        if groups[-1]["lars"]:
            optimizer.register_step_pre_hook(lambda *_: normalize_gradients(groups[-1]["params"]))
        return optimizer

    def set_learning_rate(self, optimizer: torch.optim.Optimizer, progress: float) -> None:
        """Set the learning rates of ``optimizer`` for ``progress`` in [0, 1]."""
        rate = self.learning_rate * (1 + 10 * progress) ** -0.75
        warmup = min(1, (progress + 1 / self.steps) / WARMUP_FRACTION)
        for group in optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"] * (warmup if group["lars"] else 1)


@torch.no_grad()
def normalize_gradients(parameters: list[Tensor]) -> None:
    """Scale each gradient in place to ``η·‖w‖``, as in `LARS <https://arxiv.org/abs/1708.03888>`_.

    The relative change of each tensor then depends neither on the architecture nor on the size of
    a loss. The ``i``-th of ``n`` tensors has ``η = 0.05 · 0.02^(1 - i/n)``, a layer-wise decay
    towards the input. No value is read by the host.

    Args:
        parameters: The weights ``w``, from input to output. Those without a gradient are skipped.
    """
    weights = [p for p in parameters if p.grad is not None]
    if not weights:
        return
    gradients = [p.grad for p in weights if p.grad is not None]
    min_norms = [MIN_WEIGHT_RMS * p.numel() ** 0.5 for p in weights]
    weight_norms = torch.stack(torch._foreach_clamp_min(torch._foreach_norm(weights), min_norms))
    gradient_norms = torch.stack(torch._foreach_norm(gradients)).clamp_min(1e-12)
    depths = torch.arange(1, len(weights) + 1, device=weight_norms.device) / len(weights)
    coefficients = TRUST_COEFFICIENT * FIRST_LAYER_RATIO ** (1 - depths)
    torch._foreach_mul_(gradients, (coefficients * weight_norms / gradient_norms).unbind())
