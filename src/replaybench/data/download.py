"""Checked downloads that log their progress, resume, and leave a very slow mirror for another."""

import contextlib
import email.utils
import hashlib
import http.client
import logging
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path

from replaybench.data.readers.pickles import is_whole_mini_imagenet
from replaybench.errors import UnavailableError, is_disk_full
from replaybench.settings.datasets import DATASETS, Dataset
from replaybench.util.files import read_json, write_json

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 60
PROGRESS_SECONDS = 2
TRIES = 3  # at each mirror, not counting those that got further than any before
LONGEST_WAIT_SECONDS = 600  # in all, for a mirror that sends Retry-After
SLOW_BYTES_PER_SECOND, SLOW_SECONDS = 300_000, 20

Check = Callable[[Path], bool]


class _SlowMirrorError(Exception):
    def __init__(self, rate: float):
        self.rate = rate


def is_official_copy(name: str, path: Path) -> bool:
    """Return whether a file or folder passes all published checksums of a named dataset."""
    checksums = DATASETS[name].checksums if name in DATASETS else {}
    return bool(checksums) and all(
        _has_md5(path if path.is_file() else path / file, md5) for file, md5 in checksums.items()
    )


def _has_md5(file: Path, md5: str | None) -> bool:
    return bool(md5) and file.is_file() and _md5(file) == md5


def _md5(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def download(
    name: str,
    dataset: Dataset,
    folder: Path,
    mirrors: Sequence[str] = (),
    record: Path | None = None,
) -> None:
    """Bring the dataset's official files into `folder`, unless they are there and whole.

    The user's `mirrors` are tried before the dataset's own. A file with no published checksum is
    checked by its structure the first time. Its MD5 is then written to `record`, by default a file
    in `folder`, and later copies must match it.
    """
    record = record or folder / "md5.json"
    recorded = read_json(record, "file", 1, "Delete it.")["md5"] if record.exists() else {}
    for file, published in dataset.checksums.items():
        target, md5 = folder / file, published or recorded.get(file)
        is_valid: Check = partial(is_whole_mini_imagenet, dataset=dataset)
        if md5:
            is_valid = partial(_has_md5, md5=md5)
        if not (target.is_file() and is_valid(target)):
            errors = ["the copy already there fails its check"] if target.exists() else []
            urls = [f"{mirror.rstrip('/')}/{file}" for mirror in (*mirrors, *dataset.mirrors)]
            if not _fetch_from_any(urls, target, is_valid, errors):
                wanted = f"{file}, whose MD5 is {md5}," if md5 else file
                origin = f" That MD5 is from {record}." if md5 and not published else ""
                raise UnavailableError(
                    name,
                    f"could not download {file} ({'; '.join(errors)}). Put {wanted} at {target}; "
                    f"or name a copy in local.yaml, as 'sources: {{{name}: PATH}}'.{origin}",
                )
        if not md5:
            recorded[file] = _md5(target)
            write_json(record, {"format": 1, "md5": recorded})


def _fetch_from_any(urls: list[str], target: Path, is_valid: Check, errors: list[str]) -> bool:
    """Return whether a mirror gave the file, adding to `errors` what went wrong at the others.

    Slow mirrors are put off. If no fast one has the file, the best of them is waited for.
    """
    rates: dict[str, float] = {}

    def succeeds(url: str, min_rate: float) -> bool:
        try:
            problem = _fetch(url, target, is_valid, min_rate)
        except _SlowMirrorError as slow:
            log.info("%s sends only %.0f kB/s, so another mirror is tried", url, slow.rate / 1e3)
            rates[url] = slow.rate
            return False
        if problem:
            log.info("%s %s", url, problem)
            errors.append(f"{url} {problem}")
        return not problem

    min_rate = SLOW_BYTES_PER_SECOND if len(urls) > 1 else 0
    if any(succeeds(url, min_rate) for url in urls):
        return True
    return any(succeeds(url, 0) for url in sorted(rates, key=rates.__getitem__, reverse=True))


def _fetch(url: str, target: Path, is_valid: Check, min_rate: float) -> str | None:
    """Return what went wrong. The bytes of a cut transfer stay, for the next try or mirror."""
    log.info("Downloading %s", url)
    part = target.with_name(f"{target.name}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    failures, waited, furthest = 0, 0.0, _size(part)
    while True:
        try:
            _resume(part, url, min_rate)
        except (OSError, ValueError, http.client.HTTPException) as error:
            if is_disk_full(error):
                raise
            problem = f"failed: {str(error)[:120]}"
            if seconds := _retry_after(error):
                waited += seconds
                if waited > LONGEST_WAIT_SECONDS:
                    return f"{problem}, and asks for a wait of {seconds:.0f} s"
                log.info("%s: the server asks for a wait of %.0f s", target.name, seconds)
                time.sleep(seconds)
                continue
        else:
            if is_valid(part):
                part.replace(target)
                return None
            part.unlink(missing_ok=True)
            problem = "sent a file that fails its check"
        if _size(part) > furthest:
            furthest = _size(part)
        else:
            failures += 1
        if failures == TRIES:
            return problem
        time.sleep(failures)


def _retry_after(error: Exception) -> float | None:
    """Return the seconds that a reply asks us to wait, which it gives as a number or a date."""
    if isinstance(error, urllib.error.HTTPError):
        text = error.headers.get("Retry-After", "").strip()
        if text.isdecimal():
            return max(1, int(text))
        with contextlib.suppress(ValueError):
            return max(1, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
    return None


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _resume(part: Path, url: str, min_rate: float) -> None:
    """Append the rest of a file to `part`, or start again if the server cannot resume."""
    request = urllib.request.Request(url, headers={"User-Agent": "replaybench"})
    if _size(part):
        request.add_header("Range", f"bytes={_size(part)}-")
    try:
        reply = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left to send
            return
        raise
    with reply, part.open("ab" if reply.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
        total = file.tell() + int(reply.headers.get("Content-Length", 0))
        since, size_then = time.monotonic(), file.tell()
        shown = since
        while block := reply.read1(1 << 16):
            file.write(block)
            now, size = time.monotonic(), file.tell()
            rate = (size - size_then) / max(now - since, 1e-3)
            if now - shown >= PROGRESS_SECONDS:
                shown = now
                of_total = f" of {total / 1e6:.1f}" if total >= size else ""
                log.info("%s: %.1f%s MB, %.2f MB/s", part.stem, size / 1e6, of_total, rate / 1e6)
            if now - since >= SLOW_SECONDS:
                if rate < min_rate and size != total:
                    raise _SlowMirrorError(rate)
                since, size_then = now, size
        if file.tell() < total:
            raise ConnectionError(f"the transfer was cut after {file.tell():,} of {total:,} bytes")
