"""Checked, retried, atomic downloads."""

import hashlib
import logging
from pathlib import Path

from replaybench.data.catalog import Dataset
from replaybench.errors import ReplaybenchError

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 60


def passes_checksum(file: Path, md5: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        found = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
    return found.hexdigest() == md5


def download(name: str, dataset: Dataset, folder: Path, retries: int = 2) -> None:
    """Bring the dataset's official files into `folder`, unless they are there and whole."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    for file, md5 in dataset.checksums.items():
        if passes_checksum(folder / file, md5):
            continue
        faults = ["the copy already there fails its checksum"] if (folder / file).exists() else []
        for mirror in dataset.mirrors:
            log.info("Downloading %s%s", mirror, file)
            registry = {file: f"md5:{md5}"}
            remote = pooch.create(folder, mirror, registry=registry, retry_if_failed=retries)
            try:
                remote.fetch(file, downloader=pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS))
                break
            except ValueError:
                faults.append(f"{mirror} sent a file with the wrong checksum")
            except OSError as error:
                faults.append(f"{mirror} failed: {str(error)[:120]}")
        else:
            raise ReplaybenchError(
                f"could not download {file} ({'; '.join(faults)}). Put {file}, whose MD5 is "
                f"{md5}, at {folder / file}; or name a copy in local.yaml, as "
                f"'sources: {{{name}: PATH}}'."
            )
