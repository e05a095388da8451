"""An output directory in which gda replaces only unmodified files that it wrote."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gda.errors import InputError
from gda.files import STAGING_PREFIX, hash_file, stage_directory, write_json

Identity = dict[str, Any]


class RunDirectory:
    """A directory of result files, with an index of their hashes in ``.gda/``.

    The index is ``{"identity": ..., "hashes": {filename: [hash, ...]}}``. While files are being
    replaced, the identity is ``null`` and each file has both its old and its new hash.

    Args:
        path: The directory.
        kind: The kind of results, such as ``"run"``. Each kind has its own index and checkpoints.
        filenames: The result files that may be written.
    """

    def __init__(self, path: Path, kind: str, filenames: Sequence[str]) -> None:
        self.path, self.filenames = path, filenames
        self.metadata_directory = path / ".gda"
        self.checkpoint_directory = self.metadata_directory / f"{kind}-checkpoints"
        self._hash_index_path = self.metadata_directory / f"{kind}.json"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory, and delete the staging directories of killed processes.

        Raises:
            InputError: If the directory is not writable, or another process holds the lock.
        """
        lock = FileLock(self.metadata_directory / "lock", blocking=False)
        try:
            self.metadata_directory.mkdir(parents=True, exist_ok=True)
            (self.path / STAGING_PREFIX).mkdir(exist_ok=True)  # tests write permission
            lock.acquire()
        except Timeout:
            raise InputError(f"Another run is writing to {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            for staging_directory in self.path.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(staging_directory)
            yield
        finally:
            lock.release()

    def read_identity(self) -> Identity | None:
        """Read the identity of the last published results.

        Returns:
            The identity, or ``None`` if publication is incomplete or no result file remains.
        """
        identity, hashes = self._read_hash_index()
        return identity if any((self.path / name).exists() for name in hashes) else None

    def has_checkpoints(self) -> bool:
        """Return whether an unfinished run has saved a checkpoint."""
        return any(self.checkpoint_directory.glob("*.safetensors"))

    def delete_checkpoints(self) -> None:
        """Delete all checkpoints of this kind."""
        shutil.rmtree(self.checkpoint_directory, ignore_errors=True)

    def find_changed_files(self) -> dict[Path, str]:
        """Compare each published file with its hash in the hash index.

        Returns:
            For each file that differs, its state: ``"missing"``, ``"empty"`` or ``"modified"``.
        """
        changes = {}
        for name, hashes in self._read_hash_index()[1].items():
            if not (file := self.path / name).is_file():
                changes[file] = "missing"
            elif hash_file(file).hex() not in hashes:
                changes[file] = "modified" if file.stat().st_size else "empty"
        return changes

    def require_replaceable_files(self, extra_filenames: Iterable[str] = ()) -> None:
        """Check that publishing would lose no data.

        Args:
            extra_filenames: Files to check in addition to ``filenames``.

        Raises:
            InputError: If a file exists and its hash is not in the hash index.
        """
        hashes = self._read_hash_index()[1]
        for name in (*self.filenames, *extra_filenames):
            file = self.path / name
            is_unedited = file.is_file() and hash_file(file).hex() in hashes.get(name, [])
            if file.exists() and not is_unedited:
                cause = "edited or corrupt" if name in hashes else "not written by this command"
                raise InputError(f"{file} was {cause}: move it, or choose another --out.")

    @contextmanager
    def publish_files(self, identity: Identity) -> Iterator[Path]:
        """Replace the result files once all the new ones are written.

        Args:
            identity: The settings and data hashes that produced the results, as JSON values.

        Yields:
            The staging directory to write the new files to.
        """
        with stage_directory(self.path) as staging_directory:
            yield staging_directory
            new = {file.name: [hash_file(file).hex()] for file in staging_directory.iterdir()}
            self.require_replaceable_files(new)
            old = self._read_hash_index()[1]
            merged = {name: old.get(name, []) + new.get(name, []) for name in old | new}
            write_json(self._hash_index_path, {"identity": None, "hashes": merged})
        for name in set(self.filenames) - set(new):
            (self.path / name).unlink(missing_ok=True)
        write_json(self._hash_index_path, {"identity": identity, "hashes": new})

    def _read_hash_index(self) -> tuple[Identity | None, dict[str, list[str]]]:
        if not self._hash_index_path.exists():
            return None, {}
        with suppress(ValueError):
            match json.loads(self._hash_index_path.read_bytes()):
                case {"identity": dict() | None as identity, "hashes": dict() as hashes}:
                    if all(isinstance(values, list) for values in hashes.values()):
                        return identity, hashes
        raise InputError(
            f"{self._hash_index_path} is corrupt, so the files that it lists cannot be verified: "
            "delete it and move them, or choose another --out."
        )
