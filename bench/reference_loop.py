"""A typical PyTorch loop: eager float32, ``ImageFolder``, Pillow transforms, ``DataLoader``."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

from bench.measurement import (
    Measurement,
    Round,
    Timer,
    compare_runtimes,
    get_time,
    select_measurements,
)
from bench.workloads import ImageTask
from gda.methods import DANN
from gda.methods.method import compute_ramp
from gda.nn import reverse_gradient
from gda.training import choose_device

NORMALIZE = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
SGD_OPTIONS: dict[str, Any] = {"momentum": 0.9, "nesterov": True, "weight_decay": 1e-3}
LEARNING_RATE = 0.01


def compute_decay(progress: float) -> float:
    """Return DANN's learning rate factor for ``progress`` from 0 to 1."""
    return (1 + 10 * progress) ** -0.75


def create_heads(in_features: int, class_count: int) -> tuple[nn.Module, nn.Module, nn.Module]:
    """Return the bottleneck, classifier and discriminator of gda's DANN."""
    method = DANN(in_features, class_count)
    return method.bottleneck, method.classifier, method.adversarial.discriminator


def measure_finetuning(task: ImageTask, round_: Round, worker_count: int) -> Measurement:
    """Time one round of DANN, with both domains in one pass through the backbone."""
    timer, device, batch_size = Timer(round_), choose_device(task.device), round_.batch_size
    torch.backends.cudnn.benchmark = True
    datasets = [_create_dataset(path, task.image_size, True) for path in (task.source, task.target)]
    backbone = _create_backbone(task)
    heads = nn.ModuleList(create_heads(cast(int, backbone.num_features), len(datasets[0].classes)))
    bottleneck, classifier, discriminator = heads.to(device)
    parameter_groups: list[dict[str, Any]] = [
        {"params": backbone.parameters(), "lr": LEARNING_RATE / 10},
        {"params": heads.parameters()},
    ]
    optimizer = torch.optim.SGD(parameter_groups, LEARNING_RATE, **SGD_OPTIONS)
    scheduler = LambdaLR(optimizer, lambda step: compute_decay(step / round_.schedule_steps))
    # The samplers are effectively infinite, so the workers prefetch during every timed step.
    loaders = (
        _create_loader(dataset, worker_count, batch_size, RandomSampler(dataset, num_samples=2**31))
        for dataset in datasets
    )
    for step, ((x, y), (x_target, _)) in enumerate(timer.track(zip(*loaders, strict=True))):
        images = torch.cat([batch.to(device, non_blocking=True) for batch in (x, x_target)])
        features = bottleneck(backbone(images))
        reversal_weight = compute_ramp(step / round_.schedule_steps)
        logits = discriminator(reverse_gradient(features, reversal_weight))
        loss = F.cross_entropy(classifier(features[:batch_size]), y.to(device, non_blocking=True))
        loss += F.softplus(-logits[:batch_size]).mean() + F.softplus(logits[batch_size:]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    if not round_.is_scored:
        return timer.get_measurement()
    network = nn.Sequential(backbone, bottleneck, classifier)
    logits, labels = _run_inference(network, task.target, task.image_size, worker_count)
    return timer.get_measurement(100 * float((logits.argmax(dim=1) == labels).float().mean()))


def measure_extraction(task: ImageTask, worker_count: int) -> Measurement:
    """Time extracting the source's features."""
    creation_time = get_time()
    backbone, start_time = _create_backbone(task), get_time()
    _run_inference(backbone, task.source, task.image_size, worker_count)
    return Measurement(get_time() - start_time, startup_seconds=start_time - creation_time)


def export_features(task: ImageTask, worker_count: int, output_path: Path) -> Measurement:
    """Time loading the backbone and encoding both domains, then save them as a ``VectorTask``."""
    start_time, backbone = get_time(), _create_backbone(task)
    X, y = _run_inference(backbone, task.source, task.image_size, worker_count)
    X_target, y_target = _run_inference(backbone, task.target, task.image_size, worker_count)
    measurement = Measurement(get_time() - start_time)
    np.savez(output_path, X=X, y=y, X_target=X_target, y_target=y_target)
    return measurement


def tune_worker_count(program: Callable[[int], Measurement]) -> int:
    """Return the number of loader workers, up to one per core, at which ``program`` is fastest."""
    core_count = len(os.sched_getaffinity(0))
    counts = sorted({core_count // 4, core_count // 2, core_count})
    # The first run of the shared process also initializes the device and its libraries.
    programs = {"warm-up": partial(program, core_count)}
    programs |= {str(count): partial(program, count) for count in counts}
    results = select_measurements(compare_runtimes(programs, shared=programs))
    results.pop("warm-up", None)
    return int(min(results, key=lambda count: results[count].seconds, default=0))


def _create_backbone(task: ImageTask) -> nn.Module:
    is_fixed = timm.get_pretrained_cfg(task.backbone).fixed_input_size  # type: ignore[union-attr]
    options: dict[str, Any] = {"img_size": task.image_size} if is_fixed else {}
    backbone = timm.create_model(task.backbone, task.pretrained, num_classes=0, **options)
    return backbone.to(choose_device(task.device))


def _create_dataset(directory: Path, image_size: int, augment: bool) -> ImageFolder:
    augmentation = [transforms.RandomCrop(image_size), transforms.RandomHorizontalFlip()]
    crop = augmentation if augment else [transforms.CenterCrop(image_size)]
    resize = transforms.Resize((image_size * 8 // 7,) * 2)
    transform = transforms.Compose([resize, *crop, transforms.ToTensor(), NORMALIZE])
    return ImageFolder(directory, transform)


def _create_loader(
    dataset: ImageFolder, worker_count: int, batch_size: int, sampler: RandomSampler | None = None
) -> DataLoader:
    return DataLoader(
        dataset,
        batch_size,
        sampler=sampler,
        num_workers=worker_count,
        pin_memory=torch.cuda.is_available(),
        # Workers would otherwise inherit this process's slower start method, forkserver.
        multiprocessing_context="fork" if worker_count else None,
    )


@torch.no_grad()
def _run_inference(
    network: nn.Module, directory: Path, image_size: int, worker_count: int
) -> tuple[Tensor, Tensor]:
    """Return the network's ``[n, d]`` outputs and the ``[n]`` class indices of a directory."""
    dataset = _create_dataset(directory, image_size, augment=False)
    device, loader = next(network.parameters()).device, _create_loader(dataset, worker_count, 32)
    network.eval()
    outputs = [network(x.to(device, non_blocking=True)) for x, _ in loader]
    return torch.cat(outputs).cpu(), torch.tensor(dataset.targets)
