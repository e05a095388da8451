"""The programs that measure gda."""

import os
from functools import cache
from pathlib import Path
from typing import cast
from unittest.mock import Mock, patch

import numpy as np
import torch

from bench.measurement import Measurement, Round, Timer, get_time, use_empty_cache
from bench.workloads import ImageTask, TaskLoader, VectorTask
from gda.data import Batch, Domain, ImageFiles, decode_all, read_domain
from gda.estimator import DomainAdapter
from gda.estimator.config import create_method
from gda.graph.neighbors import MAX_EXACT_NODES
from gda.methods import Method, Propagation, SourceOnly
from gda.nn import ImageEncoder, Preprocessing, create_encoder
from gda.training import Schedule, Trainer, cached_features, choose_device, encode
from gda.training.batches import BatchLoader
from gda.training.capture import HostReadCounter
from gda.training.step import Step, TrainingModel


class BackboneOnly(SourceOnly):
    """The lower bound on a step's cost: cross entropy, with both domains through the backbone."""

    trains_on_target = True


def measure_finetuning(
    method_class: type[Method], task: ImageTask, round_: Round, compile: bool | None = None
) -> Measurement:
    """Time one round of fine-tuning."""
    timer, encoder = Timer(round_), _create_encoder(task, finetune=True)
    source, target = read_domain(task.source), read_domain(task.target)
    classes, labels = np.unique(np.array(source.labels), return_inverse=True)
    source_images, target_images = _decode_task(task, encoder.preprocessing)
    in_features = cast(int, encoder.backbone.num_features)
    method = create_method(method_class, in_features, len(classes), len(target), {})
    schedule = Schedule(round_.schedule_steps, round_.batch_size)
    seed = torch.initial_seed()
    trainer = Trainer(schedule, task.device, seed, compile=compile, reporter=timer, capture=True)
    trainer.fit(method, Batch(source_images, torch.from_numpy(labels), target_images), encoder)
    if not round_.is_scored:
        return timer.get_measurement()
    device = choose_device(task.device)
    predicted = _predict_classes(method, encode(encoder, target_images, device).to(device))
    return timer.get_measurement(_compute_accuracy(classes[predicted], target))


def measure_extraction(task: ImageTask) -> Measurement:
    """Time extracting the source's features, including hashing files and writing the cache."""
    with use_empty_cache():
        creation_time = get_time()
        encoder, start_time = _create_encoder(task, finetune=False), get_time()
        images = _open_images(task.source, encoder.preprocessing)
        cached_features(encoder, images, choose_device(task.device))
        return Measurement(get_time() - start_time, startup_seconds=start_time - creation_time)


def measure_end_to_end(task: ImageTask, precision: str | None = None) -> Measurement:
    """Time the default method on a CPU, from loading the backbone to the last prediction."""
    environment = {"GDA_PRECISION": precision} if precision else {}
    with use_empty_cache(), patch.dict(os.environ, environment):
        start_time = get_time()
        model = DomainAdapter(backbone=task.backbone, image_size=task.image_size, device="cpu")
        predicted = model.fit(task.source, X_target=task.target).transduction_
        seconds = get_time() - start_time
    return Measurement(seconds, _compute_accuracy(predicted, read_domain(task.target)))


def measure_training(method_class: type[Method], load_task: TaskLoader, steps: int) -> Measurement:
    """Time ``steps`` of training on standardised feature vectors."""
    task = load_task().standardize_features()
    domains, start_time = _create_batch(task), get_time()
    method = create_method(method_class, task.X.shape[1], task.class_count, len(task.X_target), {})
    Trainer(Schedule(steps), "cpu", seed=torch.initial_seed()).fit(method, domains)
    seconds = get_time() - start_time
    return Measurement(seconds, task.compute_accuracy(_predict_classes(method, domains.target)))


def count_host_reads(method_class: type[Method], load_task: TaskLoader) -> int:
    """Return how often one training step would make the host wait for a GPU."""
    task, device = load_task(), torch.device("cpu")
    method = create_method(method_class, task.X.shape[1], task.class_count, len(task.X_target), {})
    model = TrainingModel(torch.nn.Identity(), method, device)
    run_step = Step(model, Schedule().create_optimizer(method, model.encoder))
    batch = BatchLoader(_create_batch(task), 32, 0, device)[0]
    run_solver = Mock(side_effect=lambda solve, *args, **kwargs: solve(*args, **kwargs))
    with HostReadCounter(run_solver) as counter:
        run_step(batch, 0.5)
    return run_solver.call_count + len(counter.reads)


def measure_fit(
    model: DomainAdapter, load_task: TaskLoader, scored_count: int | None = None
) -> Measurement:
    """Time a fit, which labels the whole target, and score its first ``scored_count`` rows."""
    task, start_time = load_task(), get_time()
    predicted = model.fit(task.X, task.y, X_target=task.X_target).transduction_
    return Measurement(get_time() - start_time, task.compute_accuracy(predicted[:scored_count]))


@torch.no_grad()
def measure_exact_propagation(load_task: TaskLoader, scored_count: int) -> Measurement:
    """Time propagation on an exact graph of every target row, excluding prediction."""
    task, start_time = load_task(), get_time()
    domains, node_count = _create_batch(task), len(task.X_target)
    method = Propagation(task.X.shape[1], task.class_count, max_nodes=node_count).eval()
    with patch.dict(MAX_EXACT_NODES, cpu=node_count):
        method.refresh(domains)
    seconds = get_time() - start_time
    predicted = _predict_classes(method, domains.target[:scored_count])
    return Measurement(seconds, task.compute_accuracy(predicted))


def _create_batch(task: VectorTask) -> Batch:
    return Batch(*map(torch.from_numpy, (task.X, task.y, task.X_target)))


def _create_encoder(task: ImageTask, finetune: bool) -> ImageEncoder:
    return create_encoder(
        task.backbone, image_size=task.image_size, pretrained=task.pretrained, finetune=finetune
    )


def _open_images(path: Path, preprocessing: Preprocessing) -> ImageFiles:
    return ImageFiles(read_domain(path).names, preprocessing.resize, preprocessing.interpolation)


@cache
def _decode_task(task: ImageTask, preprocessing: Preprocessing) -> list[torch.Tensor]:
    return [decode_all(_open_images(path, preprocessing)) for path in (task.source, task.target)]


@torch.no_grad()
def _predict_classes(method: Method, features: torch.Tensor) -> np.ndarray:
    return method.transduce(features).argmax(dim=1).cpu().numpy()


def _compute_accuracy(predicted: np.ndarray, target: Domain) -> float:
    return 100 * float((predicted == np.array(target.labels)).mean())
