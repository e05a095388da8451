"""The programs that measure other libraries, on feature vectors and a CPU.

They train gda's layers with its optimiser and schedules. skada's DANN follows the schedules in each
step; pytorch-adapt's, and the loss weights of skada's SPA, can change only between epochs. Each
library is imported inside its program, so that an import error fails only that program.
"""

import sys
from collections import OrderedDict
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import torch
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from bench.measurement import Measurement, Program, get_time
from bench.reference_loop import LEARNING_RATE, SGD_OPTIONS, compute_decay, create_heads
from bench.workloads import TaskLoader, VectorTask
from gda.methods.method import compute_ramp
from gda.nn import reverse_gradient

BATCH_SIZE = 32
COMPATIBILITY_NOTES = (
    "pytorch-adapt does not import with current setuptools, which removed the `pkg_resources` "
    "that its pinned torchmetrics needs; it runs here with a stub of that module. skada 0.6's SPA "
    "drops the new values when it updates its memory bank, which reduces its accuracy to "
    "chance; it runs here with `reg_nap=0`, which takes the same time."
)


def count_epoch_steps(source_count: int, target_count: int) -> int:
    """Return the steps in one of skada's epochs. The other programs take the same number."""
    return max(source_count, target_count) // BATCH_SIZE


def create_training_programs(load_task: TaskLoader, epoch_count: int) -> dict[str, Program]:
    """Return the programs that train a network for ``epoch_count``, by name."""
    return {
        "skada DANN": partial(_measure_skada, "DANN", load_task, epoch_count),
        "pytorch-adapt DANN": partial(_measure_pytorch_adapt, load_task, epoch_count),
        "skada SPA": partial(_measure_skada, "SPA", load_task, epoch_count),
    }


def create_spreading_programs(load_task: TaskLoader) -> dict[str, Program]:
    """Return the programs that run scikit-learn's ``LabelSpreading``, by name."""
    return {
        f"LabelSpreading {kernel}": partial(_measure_label_spreading, kernel, load_task)
        for kernel in ("knn", "rbf")
    }


class _SkadaNetwork(nn.Sequential):
    def forward(self, x: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        return super().forward(x)


class _SkadaDiscriminator(nn.Module):
    """A discriminator that reverses the gradient and returns probabilities, as skada requires."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers, self.strength = layers, 1.0

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(reverse_gradient(features, self.strength)).sigmoid()


def _measure_skada(name: str, load_task: TaskLoader, epoch_count: int) -> Measurement:
    task = load_task().standardize_features()
    model = create_skada_model(name, task, epoch_count)
    X = np.concatenate([task.X, task.X_target])
    domains, start_time = np.repeat([1, -2], [len(task.X), len(task.X_target)]), get_time()
    model.fit(X, _mask_target_labels(task), sample_domain=domains)
    seconds = get_time() - start_time
    return Measurement(
        seconds, task.compute_accuracy(model.predict(task.X_target, domains[domains < 0]))
    )


def create_skada_model(name: str, task: VectorTask, epoch_count: int) -> Any:
    """Return skada's unfitted ``"DANN"`` or ``"SPA"``, with gda's layers and schedules."""
    import skada.deep
    from skorch.callbacks import Callback

    steps = epoch_count * count_epoch_steps(len(task.X), len(task.X_target))

    class StepSchedule(Callback):
        step = 0

        def on_batch_begin(self, net: Any, *_: Any, **__: Any) -> None:
            progress, self.step = self.step / steps, self.step + 1
            net.optimizer_.param_groups[0]["lr"] = LEARNING_RATE * compute_decay(progress)
            if name == "DANN":  # skada's SPA ramps up its whole adversarial loss instead
                net.module_.domain_classifier_.strength = compute_ramp(progress)

    bottleneck, classifier, discriminator = create_heads(task.X.shape[1], task.class_count)
    return getattr(skada.deep, name)(
        _SkadaNetwork(OrderedDict(bottleneck=bottleneck, classifier=classifier)),
        layer_name="bottleneck",
        domain_classifier=_SkadaDiscriminator(discriminator),
        base_criterion=nn.CrossEntropyLoss(label_smoothing=0.1),
        batch_size=BATCH_SIZE,
        max_epochs=epoch_count,
        lr=LEARNING_RATE,
        train_split=None,
        verbose=0,
        callbacks=[StepSchedule()],
        **({"reg_nap": 0} if name == "SPA" else {}),
        **{f"optimizer__{option}": value for option, value in SGD_OPTIONS.items()},
    )


def _measure_pytorch_adapt(load_task: TaskLoader, epoch_count: int) -> Measurement:
    _stub_pkg_resources()
    from pytorch_adapt.datasets import CombinedSourceAndTargetDataset, SourceDataset, TargetDataset
    from pytorch_adapt.hooks import CLossHook, DANNHook
    from pytorch_adapt.weighters import SumWeighter

    task = load_task().standardize_features()
    source, labels, target = map(torch.from_numpy, (task.X, task.y, task.X_target))
    start_time = get_time()
    models = nn.ModuleDict(
        dict(zip("GCD", create_heads(source.size(1), task.class_count), strict=True))
    )
    optimizer = torch.optim.SGD(models.parameters(), LEARNING_RATE, **SGD_OPTIONS)
    scheduler = LambdaLR(optimizer, lambda epoch: compute_decay(epoch / epoch_count))
    dataset = CombinedSourceAndTargetDataset(
        SourceDataset(TensorDataset(source, labels)), TargetDataset(target)
    )
    sampler = RandomSampler(
        dataset, num_samples=BATCH_SIZE * count_epoch_steps(len(source), len(target))
    )
    for epoch in range(epoch_count):
        hook = DANNHook(
            [optimizer],
            weighter=SumWeighter(),
            gradient_reversal_weight=compute_ramp(epoch / epoch_count),
            c_hook=CLossHook(nn.CrossEntropyLoss(reduction="none", label_smoothing=0.1)),
        )
        for batch in DataLoader(dataset, BATCH_SIZE, sampler=sampler):
            hook({**models, **batch})
        scheduler.step()
    seconds = get_time() - start_time
    return Measurement(
        seconds, task.compute_accuracy(models["C"](models["G"](target)).argmax(dim=1).numpy())
    )


def _stub_pkg_resources() -> None:
    if "pkg_resources" not in sys.modules and find_spec("pkg_resources") is None:
        module = sys.modules["pkg_resources"] = ModuleType("pkg_resources")
        vars(module).update(
            get_distribution=metadata.distribution,
            DistributionNotFound=metadata.PackageNotFoundError,
        )


def _measure_label_spreading(kernel: str, load_task: TaskLoader) -> Measurement:
    task, start_time = load_task(), get_time()
    # The default kernel width suits L2-normalised rows; on raw features every weight underflows.
    X = normalize(np.concatenate([task.X, task.X_target]))
    predicted = LabelSpreading(kernel, n_jobs=-1).fit(X, _mask_target_labels(task)).transduction_
    return Measurement(get_time() - start_time, task.compute_accuracy(predicted[len(task.X) :]))


def _mask_target_labels(task: VectorTask) -> np.ndarray:
    return np.concatenate([task.y, np.full(len(task.X_target), -1)])
