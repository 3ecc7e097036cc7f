"""Convert any copy of a dataset into its dataset cache. All equal copies give the same files."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from replaybench.data.cache import SPLITS
from replaybench.data.download import is_official_copy
from replaybench.data.index import Index, build_index
from replaybench.data.splitting import Row
from replaybench.data.writer import write_cache
from replaybench.errors import ReplaybenchError
from replaybench.settings.datasets import DATASETS, Source
from replaybench.util.files import replacing


def build_cache(source: Source, path: Path, target: Path, staging: Path) -> None:
    """Convert the dataset at `path` in the folder `staging`, and move the result to `target`."""
    with replacing(target, staging) as folder:
        folder.mkdir()
        with tempfile.TemporaryFile(dir=folder) as pixel_file:
            index = build_index(source, path, pixel_file)
            _check_unchanged(source, path, index)
            copy, rows = index.images.copy, index.images.rows
            write_cache(
                folder,
                {"fingerprint": source.fingerprint, "content": index.fingerprint},
                copy.class_names,
                images={split: _read(pixel_file, rows[split], source.side) for split in SPLITS},
                labels={split: [row.label for row in rows[split]] for split in SPLITS},
                times={split: [row.time for row in rows[split]] for split in SPLITS if copy.times},
                held=index.held,
            )


def _read(pixel_file: BinaryIO, rows: list[Row], side: int) -> Iterator[np.ndarray]:
    size = side * side * 3
    for row in rows:
        pixel_file.seek(row.position * size)
        yield np.frombuffer(pixel_file.read(size), np.uint8).reshape(side, side, 3)


def _check_unchanged(source: Source, path: Path, index: Index) -> None:
    """Official files are accepted whatever the JPEG decoder makes of them."""
    named = DATASETS.get(source.dataset)
    if named and named.checksums and not source.path:  # checked file by file when downloaded
        if (classes := len(set(index.images.copy.class_names))) != named.classes:
            raise ReplaybenchError(
                f"{path} has {classes} classes, but {source.dataset} has {named.classes}. Delete "
                "that folder, and run again."
            )
        return
    is_resized = named and source.sides != (named.side,)
    if index.fingerprint != source.fingerprint and not is_resized:
        if not is_official_copy(source.dataset, path):
            raise ReplaybenchError(f"{path} changed after the runs were planned. Run again.")
