"""Checkpoints, and the deferred signal handling that saves one before a run stops."""

import json
import signal
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash
from torch import Tensor, nn

from gda.errors import GDAError, InputError
from gda.files import write_bytes
from gda.training import processes
from gda.training.reporting import History


def serialize_tensors(
    tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> bytes:
    """Return ``tensors`` and ``metadata`` in safetensors format, as contiguous, unshared copies."""
    layout = torch.contiguous_format
    copies = {name: x.to("cpu", copy=True, memory_format=layout) for name, x in tensors.items()}
    return safetensors.torch.save(copies, metadata)


def hash_tensors(tensors: Iterable[Tensor], prefix: str = "") -> str:
    """Return the hexadecimal XXH3 digest of ``prefix`` and the bytes of ``tensors``."""
    digest = xxhash.xxh3_128(prefix.encode())
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """A safetensors file with the state that a run needs to resume exactly.

    Attributes:
        path: The file.
        identity: The run's parameters and data hashes, as JSON values. A file that was written
            with a different identity is refused.
        every: The number of steps between saves.
    """

    path: Path
    identity: Mapping[str, Any] = field(default_factory=dict)
    every: int = 500

    def save(
        self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer, history: History
    ) -> None:
        """Write the state after ``step`` steps, unless a tensor in it is not finite."""
        if not processes.is_main():
            return
        tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            if (momentum := optimizer.state[parameter].get("momentum_buffer")) is not None:
                tensors[f"momentum/{name}"] = momentum
        tensors |= {f"snapshot/{n}": torch.tensor(y) for n, y in history.snapshots.items()}
        if not all(value.isfinite().all() for value in tensors.values()):
            return  # keep the last finite checkpoint; the next loss raises DivergenceError
        state = {"step": step, "identity": self.identity, "losses": history.losses}
        state["checksum"] = _compute_checksum(tensors)
        write_bytes(self.path, serialize_tensors(tensors, {"state": json.dumps(state)}))

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer, history: History) -> int:
        """Load the saved state in place, if the file exists.

        Args:
            model: Receives the parameters and buffers.
            optimizer: Receives the momentum buffers.
            history: Receives the losses and snapshots.

        Returns:
            The number of completed steps, or 0 without a file.

        Raises:
            GDAError: If the file is empty, corrupt or not a checkpoint.
        """
        state, tensors = self._read_file(with_tensors=True)
        if not state:
            return 0
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        model.load_state_dict(groups["model"])
        for name, momentum in groups["momentum"].items():
            parameter = model.get_parameter(name)
            # The fused optimizer requires the memory layout of the parameter.
            buffer = torch.empty_like(parameter).copy_(momentum)
            optimizer.state[parameter]["momentum_buffer"] = buffer
        history.losses = state["losses"]
        history.snapshots = dict(sorted((int(n), y.numpy()) for n, y in groups["snapshot"].items()))
        return state["step"]

    def require_same_run(self) -> None:
        """Raise ``InputError`` if the file exists and has a different ``identity``."""
        if state := self._read_file(with_tensors=False)[0]:
            require_same_run(state["identity"], self.identity)

    def _read_file(self, with_tensors: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
        state, tensors = {}, {}
        if processes.is_main() and self.path.exists():
            try:
                with safetensors.safe_open(self.path, "pt") as file:
                    saved = json.loads(file.metadata()["state"])
                state = {key: saved[key] for key in ("step", "identity", "losses")}
                if with_tensors:
                    tensors = safetensors.torch.load(self.path.read_bytes())
                    if saved.get("checksum") not in (None, _compute_checksum(tensors)):
                        raise ValueError("The checksum does not match.")
            except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
                raise GDAError(
                    f"{self.path} is empty, corrupt or not a gda checkpoint: delete it to restart."
                ) from error
        # Other machines may not have access to the file system of the main process.
        return processes.broadcast_from_main((state, tensors))


def _compute_checksum(tensors: Mapping[str, Tensor]) -> str:
    return hash_tensors(tensors[name] for name in sorted(tensors))


def require_same_run(saved: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Raise ``InputError``, naming each change, if ``saved`` and ``current`` differ."""
    current = json.loads(json.dumps(current))
    changes = [
        f"{name} (was {saved.get(name)!r}, now {current.get(name)!r})"
        for name in {**saved, **current}
        if saved.get(name) != current.get(name)
    ]
    if changes:
        raise InputError(f"Cannot resume, because these have changed: {', '.join(changes)}.")


class TrainingInterrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM stopped the run, after a checkpoint was saved."""


@contextmanager
def defer_interrupts(enabled: bool) -> Iterator[threading.Event]:
    """Yield an event that SIGINT and SIGTERM set. A second SIGINT stops a single process."""
    requested = threading.Event()
    if not enabled or threading.current_thread() is not threading.main_thread():
        yield requested
        return

    def handle_signal(signum: int, _: Any) -> None:
        if requested.is_set() and signum == signal.SIGINT and processes.get_world_size() == 1:
            raise KeyboardInterrupt
        requested.set()

    previous = {n: signal.signal(n, handle_signal) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested
    finally:
        for signal_number, handler in previous.items():
            signal.signal(signal_number, handler)
