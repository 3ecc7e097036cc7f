"""Downloading, against a server on loopback."""

import hashlib
import io
import logging
import pickle
import tarfile
import threading
import time
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from PIL import Image
from support import Lab, noise, write_images

from replaybench.config.machine import read_machine
from replaybench.data import download as downloads
from replaybench.data.download import download
from replaybench.errors import ReplaybenchError
from replaybench.plan.sources import missing_copy
from replaybench.settings.datasets import DATASETS, Dataset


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
    "busy": (429, 0, b""),
    "closed": (503, 0, b""),
    "slow": (200, len(CONTENT), CONTENT[:1000]),
}
WAITS = {"busy": "10", "closed": "Fri, 01 Jan 2100 00:00:00 GMT"}


@pytest.fixture
def server(monkeypatch):
    """A mirror's path says how it replies; "cut,whole" is cut once, and whole from then on."""
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            script = self.path.split("/")[1].split(",")
            reply = script[min(httpd.asked.count(self.path), len(script) - 1)]
            status, length, body = REPLIES.get(reply, (200, 0, b""))
            if reply == "files":
                body = httpd.files[self.path.split("/")[2]]
                length = len(body)
            httpd.asked.append(self.path)
            httpd.ranges.append(self.headers["Range"])
            if script == ["ranges"]:  # it sends 5,000 bytes from wherever it is asked, and hangs up
                start = int((self.headers["Range"] or "=0-").split("=")[1][:-1])
                status, length = 206 if start else 200, len(CONTENT) - start
                body = CONTENT[start : start + 5000]
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            if reply in WAITS:
                self.send_header("Retry-After", WAITS[reply])
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    def dataset(*mirrors):
        urls = tuple(f"http://127.0.0.1:{httpd.server_port}/{mirror}/" for mirror in mirrors)
        return Dataset("Pets", 2, 8, 32, 2, True, "0123456789abcdef", urls, {"pets.zip": MD5})

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.asked, httpd.ranges, httpd.dataset = [], [], dataset
        httpd.slept, httpd.files = slept, {}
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


@pytest.mark.parametrize(
    ("mirror", "advice"),
    [
        ("/mnt/datasets", "file://"),
        ("127.0.0.1:9/datasets", "http://"),
        ("http://me:secret@127.0.0.1:9/datasets", "password"),
    ],
)
def test_a_mirror_that_could_never_be_read_is_refused(tmp_path, mirror, advice):
    (tmp_path / "local.yaml").write_text(f"mirrors: ['{mirror}']")
    with pytest.raises(ReplaybenchError, match=advice) as error:
        read_machine(tmp_path / "local.yaml")
    assert "secret" not in str(error.value)


def test_a_mirror_may_be_a_shared_folder(server, tmp_path):
    (tmp_path / "pets.zip").write_bytes(CONTENT)
    (tmp_path / "local.yaml").write_text(f"mirrors: ['{tmp_path.as_uri()}']")
    mirrors = read_machine(tmp_path / "local.yaml").mirrors
    download("pets", server.dataset("gone"), tmp_path / "here", mirrors)
    assert (tmp_path / "here/pets.zip").read_bytes() == CONTENT and not server.asked


def test_why_a_mirror_was_left_is_logged_though_another_has_the_file(
    server, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(logging.getLogger("replaybench"), "propagate", True)
    with caplog.at_level(logging.INFO, "replaybench"):
        download("pets", server.dataset("gone", "whole"), tmp_path)
    assert "/gone/pets.zip failed: HTTP Error 404" in caplog.text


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


def test_a_server_that_asks_for_a_wait_gets_it(server, tmp_path):
    download("pets", server.dataset("closed", "busy,busy,busy,busy,whole"), tmp_path)
    assert (tmp_path / "pets.zip").read_bytes() == CONTENT
    assert server.slept == [10] * 4 and server.asked.count("/closed/pets.zip") == 1


@pytest.mark.parametrize(
    ("mirrors", "asked"),
    [(["slow", "whole"], "slow whole"), (["slow,whole", "gone"], "slow gone gone gone slow")],
)
def test_a_very_slow_mirror_is_left_unless_no_other_has_the_file(
    server, tmp_path, monkeypatch, mirrors, asked
):
    clock = iter(range(0, 10**6, 30))  # the slow mirror's 1,000 bytes take half a minute

    class Time:
        sleep = staticmethod(time.sleep)
        monotonic = staticmethod(lambda: next(clock) if len(server.asked) == 1 else 0)

    monkeypatch.setattr(downloads, "time", Time)
    download("pets", server.dataset(*mirrors), tmp_path)
    assert (tmp_path / "pets.zip").read_bytes() == CONTENT
    assert [path[1:].split("/")[0].split(",")[0] for path in server.asked] == asked.split()


def served_small(server, monkeypatch, name, **smaller):
    small = replace(DATASETS[name], mirrors=server.dataset("files").mirrors, side=12, **smaller)
    monkeypatch.setitem(DATASETS, name, small)
    return small


def few_shot_part(name, count=102, seed=0):
    content = {"image_data": noise(count, 12, seed), "class_dict": {name: list(range(count))}}
    return pickle.dumps(content, protocol=2)


def test_mini_imagenet_is_checked_by_its_structure_and_then_by_its_first_hash(
    server, tmp_path, monkeypatch
):
    small = served_small(server, monkeypatch, "mini_imagenet", classes=3, train_images=6)
    for seed, file in enumerate(small.checksums):
        server.files[file] = few_shot_part("abc"[seed], seed=seed)
    last, whole = "mini-imagenet-cache-test.pkl", server.files["mini-imagenet-cache-test.pkl"]
    for bad in b"<html>Sign in</html>", whole[:-500], few_shot_part("c", count=101):
        server.files[last] = bad
        with pytest.raises(ReplaybenchError, match=f"could not download {last}"):
            download("mini_imagenet", small, tmp_path / "files")
    server.files[last] = whole
    download("mini_imagenet", small, tmp_path / "files")
    assert hashlib.md5(whole).hexdigest() in (tmp_path / "files" / "md5.json").read_text()

    lab = Lab(tmp_path / "project")
    store = lab.inputs(lab.run(dataset="mini_imagenet", tasks=1, train_per_class=None))[0]
    assert [len(store.labels[split]) for split in ("train", "test")] == [6, 300]

    (tmp_path / "files" / last).unlink()
    server.files[last] = few_shot_part("c", seed=9)
    with pytest.raises(ReplaybenchError, match=r"That MD5 is from .*md5\.json"):
        download("mini_imagenet", small, tmp_path / "files")


def test_imagenet_r_is_downloaded_and_a_fifth_is_drawn_for_testing(server, tmp_path, monkeypatch):
    write_images(tmp_path / "imagenet-r", noise(20, 12), [0, 1] * 10, ["n01", "n02"], ".jpg")
    (tmp_path / "imagenet-r" / "README.txt").write_text("n01 goldfish\nn02 shark")
    with tarfile.open(tmp_path / "r.tar", "w") as archive:
        archive.add(tmp_path / "imagenet-r", "imagenet-r")
    server.files["imagenet-r.tar"] = content = (tmp_path / "r.tar").read_bytes()
    checksums = {"imagenet-r.tar": hashlib.md5(content).hexdigest()}
    served_small(server, monkeypatch, "imagenet_r", classes=2, checksums=checksums)
    lab = Lab(tmp_path / "project")
    store = lab.inputs(lab.run(dataset="imagenet_r", tasks=1, train_per_class=None))[0]
    assert store.class_names == ["n01", "n02"] and store.labels["test"].tolist() == [0, 0, 1, 1]


def test_pacs_can_be_planned_without_a_copy_but_not_trained(lab):
    assert "pacs has no stable download" in str(
        missing_copy(lab.project, lab.sources.source("pacs", 32))
    )
    for name in "cifar10", "digits":
        assert missing_copy(lab.project, lab.sources.source(name, 32)) is None
