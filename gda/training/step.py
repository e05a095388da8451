"""One training step, and the module that it trains."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn

from gda.data import Batch
from gda.graph.numerics import allow_host_reads
from gda.methods import Losses, Method
from gda.nn import ImageEncoder
from gda.nn.gnn_encoder import GNNEncoder
from gda.training import hardware, processes
from gda.training.encoding import encode, select_encoder_dtype

LIBRARY_PACKAGES = ("gda", "timm", "torch", "torch_geometric")
NO_CONTEXT = nullcontext()


class TrainingModel(nn.Module):
    """An encoder and a method as one module, for data parallelism and checkpoints.

    Args:
        encoder: A module from samples to features.
        method: The method that receives the features.
        device: The device to which both are moved.

    Attributes:
        is_builtin: Whether it has no user-defined module or hook. Such code may keep state in
            Python, which a replayed step would not update, or pass invalid values to a graph.
    """

    def __init__(self, encoder: nn.Module, method: Method, device: torch.device) -> None:
        super().__init__()
        self.encoder, self.method = hardware.convert_to_channels_last(encoder), method
        self.device, self.dtype = device, select_encoder_dtype(encoder, device)
        self.run_encoder: Callable[[Tensor], Tensor] = encoder.__call__
        self.is_builtin = all(map(_is_library_module, self.modules()))
        self.separates_passes = method.separates_passes and isinstance(encoder, ImageEncoder)
        self.to(device)

    def compile_backbone(self, mode: str) -> None:
        """Compile the backbone of an image encoder in the ``mode`` of ``torch.compile``."""
        # Augmentation is not compiled, so that it draws the same random numbers as in eager mode.
        encoder = self.encoder
        if isinstance(encoder, ImageEncoder):
            backbone = torch.compile(encoder.backbone, mode=mode)
            self.run_encoder = lambda images: backbone(encoder.prepare(images))

    def forward(
        self, batch: Batch, progress: float, method_context: AbstractContextManager = NO_CONTEXT
    ) -> tuple[Losses, Batch]:
        """Return the losses of ``batch``, computed in ``method_context``, and its features."""
        features = batch if isinstance(self.encoder, nn.Identity) else self._encode_step(batch)
        with method_context:
            losses = self.method(features, progress)
            if self.method.mixes_images and isinstance(self.encoder, ImageEncoder):
                with hardware.use_autocast(self.device, self.dtype):
                    losses |= self.method.image_losses(batch, self.encoder, progress)
        return losses, features

    def update(self, batch: Batch, features: Batch) -> None:
        """Call ``method.update`` with the ``features`` of the ``batch`` of every process."""
        processes.average_norm_statistics(self)
        if type(self.method).update is not Method.update:
            with self._use_eval_mode():
                if self.separates_passes:
                    self.encoder.eval()
                    features = replace(features, target=self._encode_batch(batch.target))
                    self.encoder.train()
                self.method.update(features.map_fields(lambda x: processes.gather_rows(x.detach())))

    def refresh(self, domains: Batch) -> None:
        """Call ``method.refresh`` with the features of ``domains``, if the method overrides it."""
        if type(self.method).refresh is Method.refresh:
            return
        if not self.method.refresh_reads_source:
            domains = replace(domains, source=domains.source[:0], labels=domains.labels[:0])
        features = replace(
            domains,
            source=self._encode_domain(domains.source),
            target=self._encode_domain(domains.target),
            shots=None if domains.shots is None else self._encode_domain(domains.shots),
        )
        with self._use_eval_mode():
            self.method.refresh(features.map_fields(lambda tensor: tensor.to(self.device)))

    def predict_classes(self, target: Tensor) -> Tensor:
        """Return the ``[t]`` class indices currently predicted for the whole ``target``."""
        with self._use_eval_mode():
            return self.method.transduce(self._encode_domain(target)).argmax(dim=1)

    def _encode_step(self, batch: Batch) -> Batch:
        if not self.separates_passes:
            return batch.map(self._encode_batch)
        source = self._encode_batch(batch.source)
        target = replace(batch, source=batch.source[:0]).map(self._encode_batch)
        return replace(target, source=source)

    def _encode_batch(self, samples: Tensor) -> Tensor:
        with hardware.use_autocast(self.device, self.dtype):
            return self.run_encoder(samples).flatten(1).float()

    def _encode_domain(self, samples: Tensor) -> Tensor:
        if not len(samples):
            return torch.empty(0, self.method.in_features, device=self.device)
        return encode(self.encoder, samples, self.device).to(self.device)

    @contextmanager
    def _use_eval_mode(self) -> Iterator[None]:
        self.method.eval()
        with torch.no_grad():
            yield
        self.method.train()


class Step:
    """The forward pass, backward pass, optimizer step and ``method.update`` of one batch.

    Args:
        model: The model, in training mode.
        optimizer: The optimizer of its parameters.
    """

    def __init__(self, model: TrainingModel, optimizer: torch.optim.Optimizer) -> None:
        self.model, self.optimizer = model, optimizer
        self.parallel_model = processes.wrap_data_parallel(model)
        self.method_context: AbstractContextManager = NO_CONTEXT

    def __call__(self, batch: Batch, progress: float) -> Losses:
        """Train on ``batch`` at ``progress`` in [0, 1], and return its detached losses."""
        with allow_host_reads(not self.model.is_builtin):
            self.optimizer.zero_grad()
            losses, features = self.parallel_model(batch, progress, self.method_context)
            terms = torch.stack(list(losses.values()))
            terms.sum().backward()
            self.run_on_host(self.optimizer.step)
            with self.method_context:
                self.model.update(batch, features)
        return dict(zip(losses, terms.detach().clone(), strict=True))

    def run_on_host(self, action: Callable[[], object]) -> None:
        """Call ``action``, whose Python code must run in every step, even in a replayed one."""
        action()


def _is_library_module(module: nn.Module) -> bool:
    if isinstance(module, GNNEncoder):  # its subgraphs differ in shape, so no step can be replayed
        return False
    has_hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    return type(module).__module__.partition(".")[0] in LIBRARY_PACKAGES and not has_hooks
