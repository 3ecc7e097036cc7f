"""Downloading, against a server on loopback."""

import hashlib
import io
import logging
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from PIL import Image
from support import Lab, noise

from replaybench.data import download as downloads
from replaybench.data.download import download
from replaybench.errors import ReplaybenchError
from replaybench.spec.catalog import DATASETS, Dataset


def archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zipped:
        for number, image in enumerate(noise(10)):
            with zipped.open(f"pets/{'ab'[number % 2]}/{number}.png", "w") as file:
                Image.fromarray(image).save(file, "png")
    return content.getvalue()


CONTENT = archive()
MD5 = hashlib.md5(CONTENT).hexdigest()
REPLIES = {  # status, promised length, body
    "whole": (200, len(CONTENT), CONTENT),
    "cut": (200, len(CONTENT), CONTENT[:1000]),
    "short": (200, 1000, CONTENT[:1000]),
    "page": (200, 20, b"<html>Sign in</html>"),
    "ranges": (200, 0, b""),
    "gone": (404, 0, b""),
}


@pytest.fixture
def server(monkeypatch):
    """A mirror's path says how it replies; "cut,whole" is cut once, and whole from then on."""
    monkeypatch.setattr(time, "sleep", lambda seconds: None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            script = self.path.split("/")[1].split(",")
            status, length, body = REPLIES[
                script[min(httpd.asked.count(self.path), len(script) - 1)]
            ]
            httpd.asked.append(self.path)
            httpd.ranges.append(self.headers["Range"])
            if script == ["ranges"]:  # it sends 5,000 bytes from wherever it is asked, and hangs up
                start = int((self.headers["Range"] or "=0-").split("=")[1][:-1])
                status, length = 206 if start else 200, len(CONTENT) - start
                body = CONTENT[start : start + 5000]
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    def dataset(*mirrors):
        urls = tuple(f"http://127.0.0.1:{httpd.server_port}/{mirror}/" for mirror in mirrors)
        return Dataset("Pets", 2, 8, 32, 2, True, "0123456789abcdef", urls, {"pets.zip": MD5})

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.asked, httpd.ranges, httpd.dataset = [], [], dataset
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.mark.parametrize(
    "mirrors", [["whole"], ["cut,whole"], ["page,short,whole"], ["gone", "page", "whole"]]
)
def test_faults_are_retried_and_then_the_next_mirror_is_tried(server, tmp_path, mirrors):
    download("pets", server.dataset(*mirrors), tmp_path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [CONTENT]
    asked = len(server.asked)
    download("pets", server.dataset(*mirrors), tmp_path)
    assert len(server.asked) == asked


@pytest.mark.parametrize("fault", ["short", "page", "gone"])
def test_a_failure_leaves_nothing_and_says_which_file_to_put_where(server, tmp_path, fault):
    with pytest.raises(ReplaybenchError) as error:
        download("pets", server.dataset(fault), tmp_path)
    assert f"Put pets.zip, whose MD5 is {MD5}, at {tmp_path / 'pets.zip'}" in str(error.value)
    assert list(tmp_path.iterdir()) == [] and len(server.asked) == 3


def test_a_cut_transfer_goes_on_from_where_it_was_and_shows_its_progress(
    server, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(downloads, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("replaybench"), "propagate", True)
    with pytest.raises(ReplaybenchError, match=r"cut after 1,000 of .* Put pets\.zip"):
        download("pets", server.dataset("cut"), tmp_path)
    assert not (tmp_path / "pets.zip").exists()
    server.ranges.clear()
    with caplog.at_level(logging.INFO, "replaybench"):
        download("pets", server.dataset("ranges"), tmp_path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [CONTENT]
    assert server.ranges == [f"bytes={start}-" for start in range(1000, len(CONTENT), 5000)]
    assert "pets.zip: 0.0 of 0.0 MB" in caplog.text


def test_the_users_mirror_is_tried_first(server, tmp_path):
    download("pets", server.dataset("gone"), tmp_path, server.dataset("whole").mirrors)
    assert server.asked == ["/whole/pets.zip"]


def test_a_damaged_file_is_replaced(server, tmp_path):
    (tmp_path / "pets.zip").write_bytes(CONTENT[:-1])
    download("pets", server.dataset("whole"), tmp_path)
    assert (tmp_path / "pets.zip").read_bytes() == CONTENT


def test_an_archive_that_passes_its_checksum_is_the_official_data_wherever_it_is(
    server, tmp_path, monkeypatch
):
    monkeypatch.setitem(DATASETS, "pets", server.dataset("whole"))
    downloaded = Lab(tmp_path / "first")
    run = downloaded.run(dataset="pets", tasks=2, image_size=32)
    assert len(downloaded.inputs(run)[0].labels["train"]) == 8 and len(server.asked) == 1
    (tmp_path / "renamed.zip").write_bytes(CONTENT)
    monkeypatch.setenv("REPLAYBENCH_SOURCE_PETS", str(tmp_path / "renamed.zip"))
    local = Lab(tmp_path / "second")
    same = local.run(dataset="pets", tasks=2, image_size=32)
    assert same.name == run.name and same.source.variant is None
    assert local.inputs(same)[0].content == downloaded.inputs(run)[0].content
    assert len(server.asked) == 1
