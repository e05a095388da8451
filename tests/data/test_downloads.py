"""Downloads, from a server that each test starts on this machine."""

import gzip
import hashlib
import io
import os
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gda.data import DATASETS, downloads, load_task
from gda.data.downloads import Download, fetch_download
from gda.errors import InputError
from gda.files import get_cache_directory

IMAGES = ["cat/1.jpg", "cat/2.jpg", "dog/3.jpg"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.content is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.content) + self.server.missing_bytes)
        self.end_headers()
        return self.wfile.write(self.server.content)

    def log_message(self, *_):
        """Disable request logging."""


@pytest.fixture
def server(monkeypatch):
    """Serves ``server.content`` at every address, in place of Office-31's own source."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.content, server.missing_bytes, server.requests = create_zip(IMAGES), 0, []
        downloads = {
            name: replace(download, url=f"{server.url}/{name}", class_count=2, image_count=3)
            for name, download in DATASETS["office31"].downloads.items()
        }
        monkeypatch.setitem(
            DATASETS, "office31", replace(DATASETS["office31"], downloads=downloads)
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def create_zip(names, content=b"pixels"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


def create_tar(names, entry_type=tarfile.REGTYPE):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = entry_type, "elsewhere"
            archive.addfile(entry)
    return buffer.getvalue()


def load_office31(root):
    return load_task("office31", "amazon", "webcam", root=root)


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize("create_archive", [create_zip, create_tar])
@pytest.mark.parametrize("prefix", ["", "office/", "./office/images/"])
def test_concurrent_calls_download_each_domain_once(server, tmp_path, create_archive, prefix):
    server.content = create_archive([prefix + name for name in IMAGES])
    with ThreadPoolExecutor(2) as pool:
        tasks = list(pool.map(load_office31, [tmp_path / "new"] * 2))
    assert [task.target.labels for task in tasks] == [["cat", "cat", "dog"]] * 2
    assert server.requests == ["/amazon", "/webcam"]
    assert len(list_files(tmp_path)) == 6


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "HTTP status 404"),
        (b"<html>Quota exceeded</html>", "not a zip or tar"),
        (create_zip(IMAGES[:2]), "2 images in 1 classes, not 3 in 2"),
        (create_zip([*IMAGES, "../outside.jpg"]), "leads outside"),
        (create_zip([*IMAGES, "..\\outside.jpg"]), "leads outside"),
        (create_tar([*IMAGES, "cat/../../outside.jpg"]), "leads outside"),
        (create_tar(IMAGES, tarfile.SYMTYPE), "is a link"),
        (create_zip(IMAGES, bytes(10_000)), "archive limit"),
        (bytes(30_000), "archive limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_download_leaves_no_file_and_names_the_homepage(
    server, tmp_path, monkeypatch, content, cause
):
    monkeypatch.setattr(downloads, "MAX_ARCHIVE_BYTES", 20_000)
    server.content = content
    with pytest.raises(InputError, match=cause) as caught:
        load_office31(tmp_path)
    assert DATASETS["office31"].homepage in str(caught.value)
    assert str(tmp_path / "office31/amazon") in str(caught.value)
    assert not list_files(tmp_path)


def test_an_interrupted_download_restarts(server, tmp_path):
    server.missing_bytes = 100
    with pytest.raises(InputError, match="connection failed"):
        load_office31(tmp_path)
    server.missing_bytes = 0
    (tmp_path / "office31/.amazon.partial/result").mkdir(parents=True)
    (tmp_path / "office31/amazon").mkdir()
    assert len(load_office31(tmp_path).source) == 3


def test_a_read_only_root_sends_downloads_to_the_cache(server, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: path != tmp_path)
    assert (
        load_office31(tmp_path).source.samples[0]
        == get_cache_directory() / "office31/amazon/cat/1.jpg"
    )
    assert not list(tmp_path.iterdir())


def test_a_file_is_checked_by_its_checksum_and_decompressed(server, tmp_path):
    server.content = gzip.compress(b"digits")
    download = Download(f"{server.url}/a.gz", "raw/a", md5="0" * 32, is_archive=False)
    with pytest.raises(InputError, match="checksum"):
        fetch_download(download, tmp_path, "home")
    fetch_download(replace(download, md5=hashlib.md5(server.content).hexdigest()), tmp_path, "home")
    assert (tmp_path / "raw/a").read_bytes() == b"digits"


def test_a_list_is_checked_by_its_counts(server, tmp_path):
    server.content = b"cat/1.jpg 0\ndog/2.jpg 1\n"
    download = Download(
        f"{server.url}/a.txt", "a.txt", class_count=2, image_count=3, is_archive=False
    )
    with pytest.raises(InputError, match="2 images in 2 classes"):
        fetch_download(download, tmp_path, "home")
    fetch_download(replace(download, image_count=2), tmp_path, "home")
    assert (tmp_path / "a.txt").read_bytes() == server.content
