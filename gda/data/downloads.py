"""Download, verify and extract the files of a data set atomically."""

import gzip
import hashlib
import logging
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from http.client import HTTPException, IncompleteRead
from io import BufferedIOBase
from pathlib import Path, PureWindowsPath
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

from filelock import FileLock
from rich.console import Console
from rich.progress import Progress

from gda.data.directories import is_system_file, walk_images
from gda.data.reading import read_entries
from gda.errors import InputError

logger = logging.getLogger(__name__)

MAX_ARCHIVE_BYTES = 32 * 2**30
MAX_ARCHIVE_ENTRIES = 2_000_000

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**20
_ARCHIVE_ERRORS = (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Download:
    """A remote file or archive, and the values that verify it.

    Attributes:
        url: Its address.
        path: Its destination, relative to the data directory.
        md5: The checksum of the file as it is served, if known.
        class_count: How many classes it contains or lists, if no checksum is known.
        image_count: How many images it contains or lists, if no checksum is known.
        is_archive: Whether to extract it into a directory.
    """

    url: str
    path: str
    md5: str | None = None
    class_count: int | None = None
    image_count: int | None = None
    is_archive: bool = True


def fetch_download(download: Download, root: Path, homepage: str) -> None:
    """Create ``root / download.path`` if it is absent. Concurrent calls download it once.

    Args:
        download: The file or archive.
        root: The data directory.
        homepage: Where to get the data manually, for the error message.

    Raises:
        InputError: If the transfer or a check fails. No partial result remains.
    """
    destination = root / download.path
    staging = destination.with_name(f".{destination.name}.partial")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(destination.with_name(f".{destination.name}.lock")):
            if destination.is_file() or any(destination.glob("*")):
                return
            shutil.rmtree(staging, ignore_errors=True)  # Left by a killed process.
            staging.mkdir()
            try:
                logger.info("Downloading %s to %s", download.url, destination)
                _download_file(download, staging / "download")
                result = _decompress_file(download, staging / "download")
                _validate_counts(download, result)
                result.replace(destination)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except (OSError, HTTPException, InputError, *_ARCHIVE_ERRORS) as error:
        raise InputError(
            f"{destination} is missing, and {download.url} could not be downloaded "
            f"({_describe_error(error)}): get it from {homepage} and put it there, "
            "or set --data or GDA_DATA to your copy."
        ) from error


def extract_archive(archive: Path, directory: Path) -> None:
    """Extract a zip or tar file, after validating every entry's path, type and size.

    Args:
        archive: The zip or tar file.
        directory: The output directory.
    """
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            _validate_entries((item.filename, item.file_size, True) for item in zipped.infolist())
            zipped.extractall(directory)
    elif tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            _validate_entries((item.name, item.size, item.isfile() or item.isdir()) for item in tar)
            tar.extractall(directory, filter="data")
    else:
        raise InputError("it is not a zip or tar archive")


def _download_file(download: Download, file: Path) -> None:
    with urlopen(download.url, timeout=_TIMEOUT_SECONDS) as response:
        _copy_stream(response, file, response.length)
        if response.length:  # The part of Content-Length that did not arrive.
            raise IncompleteRead(b"", response.length)
    with file.open("rb") as stream:
        if download.md5 and hashlib.file_digest(stream, "md5").hexdigest() != download.md5:
            raise InputError(f"its MD5 checksum is not {download.md5}")


def _copy_stream(source: BufferedIOBase, file: Path, byte_count: int | None = None) -> None:
    progress = Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )
    with progress, file.open("wb") as output:
        task = progress.add_task("Downloading", total=byte_count)
        while chunk := source.read(_CHUNK_BYTES):
            _validate_size(output.tell() + len(chunk))
            progress.advance(task, output.write(chunk))


def _decompress_file(download: Download, file: Path) -> Path:
    """Return the file or directory that the downloaded ``file`` contains."""
    result = file.with_name("result")
    if download.is_archive:
        result.mkdir()
        extract_archive(file, result)
        children = [child for child in result.iterdir() if not is_system_file(child.name)]
        return children[0] if len(children) == 1 and children[0].is_dir() else result
    if download.url.endswith(".gz"):
        with gzip.open(file) as stream:
            _copy_stream(stream, result)
        return result
    return file


def _validate_counts(download: Download, result: Path) -> None:
    if download.image_count is None:
        return
    if download.is_archive:
        labels: list[object] = [parts[-1:] for _, parts in walk_images(result)]
    else:
        labels = [entry.label for entry in read_entries(result)]
    if (len(labels), len(set(labels))) != (download.image_count, download.class_count):
        raise InputError(
            f"it has {len(labels):,} images in {len(set(labels))} classes, "
            f"not {download.image_count:,} in {download.class_count}"
        )


def _validate_entries(entries: Iterable[tuple[str, int, bool]]) -> None:
    total_bytes = 0
    for count, (name, byte_count, is_regular) in enumerate(entries, start=1):
        path = PureWindowsPath(name)  # Parses both kinds of slash, and drive letters.
        if path.anchor or ".." in path.parts or not is_regular:
            raise InputError(f"its entry {name!r} is a link or leads outside its directory")
        if count > MAX_ARCHIVE_ENTRIES:
            raise InputError(f"it is over the archive limit of {MAX_ARCHIVE_ENTRIES:,} entries")
        _validate_size(total_bytes := total_bytes + byte_count)


def _validate_size(byte_count: int) -> None:
    if byte_count > MAX_ARCHIVE_BYTES:
        raise InputError(f"it is over the archive limit of {MAX_ARCHIVE_BYTES / 2**30:g} GiB")


def _describe_error(error: Exception) -> str:
    if isinstance(error, HTTPError):
        error.close()
        return f"HTTP status {error.code}"
    if isinstance(error, URLError | HTTPException):
        return f"the connection failed: {getattr(error, 'reason', error)}"
    return getattr(error, "strerror", None) or str(error).rstrip(".")
