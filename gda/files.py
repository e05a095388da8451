"""The cache directory, atomic writes and content hashes."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import xxhash
from platformdirs import user_cache_path

STAGING_PREFIX = ".gda-staging-"


def get_cache_directory() -> Path:
    """Return ``$GDA_CACHE`` if it is set, otherwise the platform's user cache directory."""
    return Path(os.environ.get("GDA_CACHE") or user_cache_path("gda")).expanduser()


def write_bytes(path: Path, content: bytes) -> None:
    """Write ``content`` to ``path`` atomically, creating its parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        temporary.write_bytes(content)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files move into ``directory`` if the block succeeds."""
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=STAGING_PREFIX, dir=directory) as staging:
        yield Path(staging)
        # config.json marks a complete run, so it is deleted first and moved last.
        files = sorted(Path(staging).iterdir(), key=lambda file: file.name == "config.json")
        if files and files[-1].name == "config.json":
            (directory / "config.json").unlink(missing_ok=True)
        for file in files:
            file.replace(directory / file.name)


def write_json(path: Path, content: object) -> None:
    """Write ``content`` to ``path`` atomically, as indented JSON."""
    write_bytes(path, (json.dumps(content, indent=2) + "\n").encode())


# Some file systems have 2 s timestamps, so a newer file can change while its timestamps do not.
MIN_MEMOIZED_AGE_SECONDS = 3


def hash_file(path: Path) -> bytes:
    """Return the 16-byte XXH3 digest of a file, memoized until its size or timestamps change."""
    status = path.stat()
    if time.time() - max(status.st_mtime, status.st_ctime) < MIN_MEMOIZED_AGE_SECONDS:
        return _read_digest(path)
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime, status.st_ctime)
    return _read_memoized_digest(str(path), hash(version))  # a Path key doubles the memory


@lru_cache(maxsize=2**20)
def _read_memoized_digest(path: str, version: int) -> bytes:
    return _read_digest(Path(path))


def _read_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).digest()
