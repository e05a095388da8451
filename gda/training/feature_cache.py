"""A content-addressed disk cache of a frozen encoder's features.

Each encoder has a directory of shards, and each shard is written atomically under a unique name.
Concurrent runs therefore need no locks, an interrupted run keeps its completed shards, and any
shard can be deleted. The modification time of a shard records its last use.
"""

import os
import uuid
from contextlib import closing, suppress
from itertools import batched, chain
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from gda.data import Images
from gda.errors import GDAError, InputError
from gda.files import get_cache_directory, write_bytes
from gda.nn import ImageEncoder
from gda.training import processes
from gda.training.checkpoint import hash_tensors, serialize_tensors
from gda.training.encoding import encode_batches, select_inference_dtype
from gda.training.reporting import SILENT, Reporter

SHARD_SIZE = 1024
SHARD_PATTERN = "[!.]*.safetensors"  # excludes files that are still being written
DEFAULT_LIMIT_GB = "10"


def cached_features(
    encoder: ImageEncoder, images: Images, device: torch.device, reporter: Reporter = SILENT
) -> Tensor:
    """Compute features like :func:`encode`, encoding only the images that are not cached.

    The cache is limited to ``$GDA_FEATURE_CACHE_GB`` gigabytes, 10 by default. Beyond that, the
    least recently used shards are deleted.

    Args:
        encoder: A frozen encoder. Its structure, weights and precision are part of the cache key.
        images: ``n`` images, which are identified by content.
        device: The device that runs the encoder.
        reporter: Displays the progress.

    Returns:
        ``[n, d]`` float32 features on the CPU.
    """
    root, size_limit = get_cache_directory() / "features", _get_size_limit()
    directory = root / hash_module(encoder, str(select_inference_dtype(encoder, device)))
    digests = images.digests()

    def load_features(ids: Tensor) -> Tensor:
        index_by_digest = {digests[index]: index for index in ids.tolist()}
        features = _read_shards(directory, set(index_by_digest))
        if missing := {key: index for key, index in index_by_digest.items() if key not in features}:
            missing_ids = torch.tensor(list(missing.values()))
            with closing(encode_batches(encoder, images, missing_ids, device, reporter)) as batches:
                rows = chain.from_iterable(batches)
                for shard in map(dict, batched(zip(missing, rows, strict=True), SHARD_SIZE)):
                    _write_shard(directory, shard)
                    features |= shard
        return torch.stack([features[digests[index]] for index in ids.tolist()])

    features = processes.compute_sharded(len(images), load_features, device)
    _evict_shards(root, size_limit)
    return features


def hash_module(module: torch.nn.Module, salt: str = "") -> str:
    """Return a hexadecimal digest of ``salt`` and the structure and weights of ``module``."""
    prefix = f"{salt}{type(module).__qualname__}{module!r}"
    tensors = (x for x in module.state_dict().values() if not torch.nn.parameter.is_lazy(x))
    return hash_tensors(tensors, prefix)


def _get_size_limit() -> float:
    value = os.environ.get("GDA_FEATURE_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(value) >= 0:
            return float(value) * 1e9
    raise InputError(f"GDA_FEATURE_CACHE_GB must be a non-negative number, not {value!r}.")


def _read_shards(directory: Path, requested: set[bytes]) -> dict[bytes, Tensor]:
    features: dict[bytes, Tensor] = {}
    for path in sorted(directory.glob(SHARD_PATTERN)):
        # Another process may evict the shard, and a shared cache may be read-only.
        with suppress(OSError):
            try:
                with safetensors.safe_open(path, "pt") as shard:
                    digests = (row.tobytes() for row in shard.get_tensor("digests").numpy())
                    if rows := {key: row for row, key in enumerate(digests) if key in requested}:
                        values = shard.get_tensor("features")[list(rows.values())]
                        features |= zip(rows, values, strict=True)
                        os.utime(path)
            except safetensors.SafetensorError:
                path.unlink()  # truncated; its images are encoded again
    return features


def _write_shard(directory: Path, features: dict[bytes, Tensor]) -> None:
    digests = torch.frombuffer(bytearray(b"".join(features)), dtype=torch.uint8)
    shard = {
        "digests": digests.view(len(features), -1),
        "features": torch.stack([*features.values()]),
    }
    try:
        write_bytes(directory / f"{uuid.uuid4().hex}.safetensors", serialize_tensors(shard))
    except OSError as error:
        raise GDAError(
            f"Could not cache features in {get_cache_directory()} ({error.strerror}): set "
            "GDA_CACHE to a writable directory with free space."
        ) from error


def _evict_shards(root: Path, size_limit: float) -> None:
    """Keep the most recently used shards of all encoders that fit in ``size_limit`` bytes."""
    statuses = {}
    for path in root.glob(f"*/{SHARD_PATTERN}"):
        with suppress(OSError):
            statuses[path] = path.stat()
    total_size = 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns, reverse=True):
        total_size += statuses[path].st_size
        if total_size > size_limit:
            with suppress(OSError):
                path.unlink()
