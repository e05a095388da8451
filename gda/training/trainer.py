"""The training loop, which is shared by all methods."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import torch
from torch import nn
from torch.optim import SGD

from gda.data import Batch
from gda.errors import DivergenceError, InputError, NonFiniteError
from gda.methods import Method
from gda.nn import ImageEncoder
from gda.nn.gnn_encoder import GNNEncoder
from gda.training import hardware, processes
from gda.training.batches import BatchLoader, seed_generators, use_seed
from gda.training.capture import CapturedStep
from gda.training.checkpoint import Checkpoint, TrainingInterrupted, defer_interrupts
from gda.training.node_batches import NodeBatchLoader
from gda.training.reporting import SILENT, History, Reporter, start_trackers
from gda.training.schedule import Schedule
from gda.training.step import Step, TrainingModel

LOG_INTERVAL = 50
# Compilation takes about a minute, which only a long GPU run amortizes.
MIN_COMPILE_STEPS = 5000


@dataclass
class Trainer:
    """Train any :class:`~gda.methods.Method`, and optionally the encoder that feeds it.

    Attributes:
        schedule: The number of steps, batch size and learning rates.
        device: See :func:`choose_device`.
        seed: The seed of sampling, augmentation and dropout.
        checkpoint: Where to save the run periodically, and to resume it from.
        snapshot_every: The number of steps between snapshots of the target's predictions.
        log_with: An Accelerate tracker for the losses, such as ``"tensorboard"`` or ``"wandb"``.
        log_dir: The directory for trackers that write files.
        compile: Whether to compile the backbone. By default, for GPU runs of 5,000 steps or more.
            ``False`` also disables ``capture``.
        reporter: Displays the progress.
        capture: Whether a single GPU replays the step of a built-in method as CUDA graphs.
        ramps: If false, the method always receives the progress 0, which disables gradient
            reversal and every term that ramps.

    Example:
        >>> from gda.methods import DANN
        >>> domains = Batch(torch.randn(90, 8), torch.arange(90) % 3, torch.randn(70, 8))
        >>> list(Trainer(Schedule(steps=5)).fit(DANN(8, 3), domains).losses)
        ['classification', 'adversarial']
    """

    schedule: Schedule = field(default_factory=Schedule)
    device: str | torch.device | None = None
    seed: int = 0
    checkpoint: Checkpoint | None = None
    snapshot_every: int | None = None
    log_with: Any = None
    log_dir: str | Path = "logs"
    compile: bool | None = None
    reporter: Reporter = SILENT
    capture: bool = False
    ramps: bool = True

    def fit(self, method: Method, domains: Batch, encoder: nn.Module | None = None) -> History:
        """Train ``method`` and ``encoder`` in place, and leave them in evaluation mode.

        Args:
            method: The method. If it has no trainable parameters, only its ``refresh`` is called.
            domains: All samples of both domains: ``[n, d]`` features, or inputs of ``encoder``.
            encoder: A module from samples to ``[n, method.in_features]`` features.

        Returns:
            The losses of each step, and any snapshots.

        Raises:
            DivergenceError: If a loss or the features become NaN or infinite.
            TrainingInterrupted: On SIGINT or SIGTERM, if there is a ``checkpoint``.
        """
        if method.mixes_images and not isinstance(encoder, ImageEncoder):
            raise InputError("MixMatch requires image inputs and fine-tuning.")
        device = hardware.choose_device(self.device)
        model = TrainingModel(nn.Identity() if encoder is None else encoder, method, device)
        history, is_trainable = History(), any(p.requires_grad for p in method.parameters())
        if self.checkpoint:
            self.checkpoint.require_same_run()
        with hardware.explain_out_of_memory(is_trainable):
            if is_trainable:
                with use_seed(device, self.seed):
                    self._train(model, domains, history)
            # Reseed, so that a run resumed at its last step equals an uninterrupted run.
            last_step = self.schedule.steps - 1
            explain = _explain_divergence(history, last_step) if is_trainable else nullcontext()
            with use_seed(device, self.seed), explain:
                model.refresh(domains)
        model.eval().zero_grad()
        return history

    def _train(self, model: TrainingModel, domains: Batch, history: History) -> None:
        method, device, steps = model.method, model.device, self.schedule.steps
        if method.trains_on_target and not len(domains.target):
            raise InputError(f"{type(method).__name__} needs target samples to adapt to.")
        optimizer = self.schedule.create_optimizer(method, model.encoder)
        start = self.checkpoint.restore(model, optimizer, history) if self.checkpoint else 0
        size = self.schedule.batch_size
        gnn = next((x for x in model.encoder.modules() if isinstance(x, GNNEncoder)), None)
        create_loader = BatchLoader if gnn is None else partial(NodeBatchLoader, gnn)
        loader = create_loader(domains, size, self.seed, device, method.trains_on_target)

        with (
            start_trackers(self.log_with, self.log_dir, asdict(self.schedule)) as trackers,
            defer_interrupts(bool(self.checkpoint)) as stop,
            hardware.use_cudnn_benchmark(),
        ):
            run_step = self._create_step(model.train(), optimizer)
            batches = loader.iterate_steps(range(start, steps))
            label = f"Training {type(method).__name__}"
            for step, batch in enumerate(self.reporter.track(batches, label, steps - start), start):
                seed_generators(device, self.seed, step, processes.get_rank())
                self.schedule.set_learning_rate(optimizer, step / steps)
                with _explain_divergence(history, step):
                    with hardware.use_fast_matmul(device):
                        history.record(run_step(batch, step / steps if self.ramps else 0.0))
                    self._run_periodic_tasks(step + 1, model, loader.domains, history, trackers)
                if self.checkpoint:
                    self._save_or_stop(step + 1, model, optimizer, history, stop)

    def _create_step(self, model: TrainingModel, optimizer: SGD) -> Step:
        is_gpu = model.device.type == "cuda"
        is_single_gpu = is_gpu and processes.get_world_size() == 1
        captures = self.capture and self.compile is not False and is_single_gpu and model.is_builtin
        is_long_gpu_run = is_gpu and self.schedule.steps >= MIN_COMPILE_STEPS
        if self.compile or (self.compile is None and is_long_gpu_run and hardware.can_compile()):
            # "reduce-overhead" captures the backbone alone, and captures cannot be nested.
            model.compile_backbone("default" if captures else "reduce-overhead")
        return (CapturedStep if captures else Step)(model, optimizer)

    def _run_periodic_tasks(
        self, step: int, model: TrainingModel, domains: Batch, history: History, trackers: list
    ) -> None:
        """Log, refresh and take a snapshot, if they are due after ``step`` completed steps."""
        is_last = step == self.schedule.steps
        if is_last or _is_due(step, LOG_INTERVAL):
            history.flush()
            for tracker in trackers:
                tracker.log({name: x[-1] for name, x in history.losses.items()}, step=step)
        # Cap the interval, so that a short run is refreshed at least three times before its end.
        interval = min(model.method.refresh_every or 0, max(1, self.schedule.steps // 4))
        if not is_last and _is_due(step, interval):
            seed_generators(model.device, self.seed, step)  # identical in every process
            model.refresh(domains)
        if self.snapshot_every and (is_last or _is_due(step, self.snapshot_every)):
            history.snapshots[step] = model.predict_classes(domains.target).cpu().numpy()

    def _save_or_stop(
        self, step: int, model: TrainingModel, optimizer: SGD, history: History, stop: Event
    ) -> None:
        assert self.checkpoint
        should_stop = stop.is_set()
        if processes.get_world_size() > 1:
            # All processes must stop at the same step. Polling synchronizes, so it is infrequent.
            flag = torch.tensor([should_stop], dtype=torch.int32).to(model.device)
            should_stop = _is_due(step, 10) and bool(processes.gather_rows(flag).any())
        if should_stop or step == self.schedule.steps or _is_due(step, self.checkpoint.every):
            history.flush()
            self.checkpoint.save(step, model, optimizer, history)
        if should_stop:
            raise TrainingInterrupted(f"Stopped after step {step}, with a checkpoint saved.")


def _is_due(step: int, interval: int | None) -> bool:
    return bool(interval and step % interval == 0)


@contextmanager
def _explain_divergence(history: History, step: int) -> Iterator[None]:
    """Report non-finite features as divergence, naming the loss term if one caused them."""
    try:
        yield
    except (NonFiniteError, torch.linalg.LinAlgError) as error:
        history.flush()
        raise DivergenceError(f"the features stopped being finite at step {step + 1}") from error
