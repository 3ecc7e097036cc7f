"""Read Parquet files as dataset hubs ship them: a column of encoded images, and one of labels."""

import bisect
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from replaybench.data.readers.pictures import Packed
from replaybench.data.readers.splits import TRAIN_NAMES, split_named
from replaybench.data.readers.table import ImageTable
from replaybench.errors import ReplaybenchError

IMAGE_COLUMNS = ("image", "img", "images", "picture")
LABEL_COLUMNS = ("label", "fine_label", "labels", "class", "category", "target")
ROWS_AT_ONCE = 64


def read_parquet(root: Path, files: Sequence[Path]) -> ImageTable:
    """Read Parquet files whose names, or whose folders' names, give their splits."""
    splits: defaultdict[str, list[Path]] = defaultdict(list)
    for file in files:
        splits[split_named(file, root)].append(file)
    if set(splits) == {""} or root.is_file():
        splits = defaultdict(list, train=list(files))
    for shards in splits.values():
        if len(folders := {str(file.parent) for file in shards}) > 1:
            raise ReplaybenchError(
                f"{root} holds one split in several folders: {', '.join(sorted(folders)[:4])}. "
                "Give the folder of one configuration as 'dataset'."
            )
    ordered = [file for shards in splits.values() for file in shards]
    labels, split_of_row, starts = list[str](), [], []
    for split, shards in splits.items():
        for file in shards:
            starts.append(len(labels))
            labels += _labels(file)
            split_of_row += [split or "unnamed files"] * (len(labels) - starts[-1])

    def place(row: int) -> str:
        index = bisect.bisect(starts, row) - 1
        return f"{ordered[index]}, row {row - starts[index]}"

    first = next(file for name in (*TRAIN_NAMES, *splits) for file in splits.get(name, ()))
    known = _column_name(first, LABEL_COLUMNS), _column_name(first, IMAGE_COLUMNS)
    columns, unread = {}, []
    for field in _open(first).schema_arrow:
        if field.name in known:
            continue
        if pyarrow.types.is_nested(field.type) or pyarrow.types.is_binary(field.type):
            unread.append(f"the column {field.name}")
        else:
            cells = (cell for file in ordered for cell in _cells(file, field.name))
            columns[field.name] = list(map(_as_text, cells))
    return ImageTable(
        layout="parquet",
        where=root,
        pictures=(picture for file in ordered for picture in _pictures(file)),
        labels=labels,
        splits=split_of_row,
        place=place,
        split_from="the files' names",
        columns=columns,
        class_names=_class_names(first),
        read=files,
        unread=unread,
        notes=[f"Left out {', '.join(unread)} in {root}"] if unread else [],
    )


def _open(file: Path) -> Any:
    try:
        return parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except pyarrow.ArrowException as error:
        raise ReplaybenchError(
            f"cannot read {file}: {error!s:.200} If it is a Git LFS pointer, run: git lfs pull"
        ) from error


def _column_name(file: Path, wanted: Sequence[str]) -> str:
    """Return the file's own spelling of the first wanted column that it has."""
    columns = {name.lower(): name for name in _open(file).schema_arrow.names}
    for name in wanted:
        if name in columns:
            return columns[name]
    raise ReplaybenchError(
        f"{file} has no column '{wanted[0]}' among {', '.join(columns.values())}. Rename one."
    )


def _cells(file: Path, column: str) -> list[Any]:
    opened = _open(file)
    if column not in opened.schema_arrow.names:
        return [None] * opened.metadata.num_rows
    return opened.read([column], use_threads=False)[column].to_pylist()


def _as_text(cell: Any) -> str:
    return "" if cell is None else str(cell)


def _labels(file: Path) -> list[str]:
    column = _column_name(file, LABEL_COLUMNS)
    values = _cells(file, column)
    if not all(isinstance(value, int | str | None) for value in values):
        raise ReplaybenchError(
            f"{file}: '{column}' must hold one whole number or text for each row."
        )
    return list(map(_as_text, values))


def _class_names(file: Path) -> dict[str, str]:
    """Return the name of each label, if the file has Hugging Face's metadata."""
    column = _column_name(file, LABEL_COLUMNS)
    try:
        about = json.loads(_open(file).schema_arrow.metadata[b"huggingface"])
        return {str(n): name for n, name in enumerate(about["info"]["features"][column]["names"])}
    except (TypeError, KeyError, ValueError):
        return {}


def _pictures(file: Path) -> Iterator[Packed]:
    column = _column_name(file, IMAGE_COLUMNS)
    batches = _open(file).iter_batches(ROWS_AT_ONCE, columns=[column], use_threads=False)
    for row, value in enumerate(value for batch in batches for value in batch[column].to_pylist()):
        content = value.get("bytes") if isinstance(value, dict) else value
        if not isinstance(content, bytes):
            raise ReplaybenchError(
                f"{file}, row {row}: '{column}' holds no image's bytes. Embed the images, or list "
                "their paths in a CSV."
            )
        yield Packed(f"{file}, row {row}", content)
