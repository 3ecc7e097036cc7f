"""Checked downloads that show their progress, and go on from where they were cut."""

import hashlib
import http.client
import logging
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from replaybench.errors import UnavailableError, is_disk_full
from replaybench.spec.catalog import Dataset

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 60
PROGRESS_SECONDS = 10
TRIES = 3  # at each mirror, not counting those that got further than any before


def passes_checksum(file: Path, md5: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        found = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
    return found.hexdigest() == md5


def download(name: str, dataset: Dataset, folder: Path, mirrors: Sequence[str] = ()) -> None:
    """Bring the dataset's official files into `folder`, unless they are there and whole.

    The user's `mirrors` are tried before the dataset's own.
    """
    for file, md5 in dataset.checksums.items():
        target = folder / file
        if passes_checksum(target, md5):
            continue
        faults = ["the copy already there fails its checksum"] if target.exists() else []
        for mirror in (*mirrors, *dataset.mirrors):
            if not (fault := _fetch(f"{mirror.rstrip('/')}/{file}", target, md5)):
                break
            faults.append(f"{mirror} {fault}")
        else:
            raise UnavailableError(
                name,
                f"could not download {file} ({'; '.join(faults)}). Put {file}, whose MD5 is "
                f"{md5}, at {target}; or name a copy in local.yaml, as "
                f"'sources: {{{name}: PATH}}'.",
            )


def _fetch(url: str, target: Path, md5: str) -> str | None:
    """Return what went wrong. The bytes of a cut transfer stay, for the next try or mirror."""
    log.info("Downloading %s", url)
    partial = target.with_name(f"{target.name}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    failures, furthest = 0, _size(partial)
    while True:
        try:
            _extend(partial, url)
        except (OSError, ValueError, http.client.HTTPException) as error:
            if is_disk_full(error):
                raise
            fault = f"failed: {str(error)[:120]}"
        else:
            if passes_checksum(partial, md5):
                partial.replace(target)
                return None
            partial.unlink(missing_ok=True)
            fault = "sent a file with the wrong checksum"
        if _size(partial) > furthest:
            furthest = _size(partial)
        elif (failures := failures + 1) == TRIES:
            return fault
        time.sleep(failures)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _extend(partial: Path, url: str) -> None:
    request = urllib.request.Request(url, headers={"User-Agent": "replaybench"})
    if _size(partial):
        request.add_header("Range", f"bytes={_size(partial)}-")
    try:
        reply = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left to send
            return
        raise
    with reply, partial.open("ab" if reply.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
        total = file.tell() + int(reply.headers.get("Content-Length", 0))
        shown = time.monotonic()
        while block := reply.read(1 << 16):
            file.write(block)
            if time.monotonic() - shown >= PROGRESS_SECONDS:
                shown = time.monotonic()
                of_total = f" of {total / 1e6:.1f}" if total >= file.tell() else ""
                log.info("%s: %.1f%s MB", partial.stem, file.tell() / 1e6, of_total)
        if file.tell() < total:
            raise ConnectionError(f"the transfer was cut after {file.tell():,} of {total:,} bytes")
