"""Read Parquet files as dataset hubs ship them: a column of encoded images, and one of labels."""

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
    for own in splits.values():
        if len(folders := {str(file.parent) for file in own}) > 1:
            raise ReplaybenchError(
                f"{root} holds one split in several folders: {', '.join(sorted(folders)[:4])}. "
                "Give the folder of one configuration as 'dataset'."
            )
    labels, split_of_row, starts = list[str](), [], {}
    for split, own in splits.items():
        for file in own:
            starts[file] = len(labels)
            labels += _labels(file)
            split_of_row += [split or "unnamed files"] * (len(labels) - starts[file])

    def place(row: int) -> str:
        file = [file for file, start in starts.items() if start <= row][-1]
        return f"{file}, row {row - starts[file]}"

    first = next(file for name in (*TRAIN_NAMES, *splits) for file in splits.get(name, ()))
    opened, label_column = _opened(first, LABEL_COLUMNS)
    read = label_column, _opened(first, IMAGE_COLUMNS)[1]
    others = [field for field in opened.schema_arrow if field.name not in read]
    plain = [field.name for field in others if _is_plain(field.type)]
    unread = [f"the column {field.name}" for field in others if field.name not in plain]
    return ImageTable(
        layout="parquet",
        where=root,
        pictures=(picture for file in starts for picture in _pictures(file)),
        labels=labels,
        splits=split_of_row,
        place=place,
        split_from="the files' names",
        columns={name: [cell for file in starts for cell in _column(file, name)] for name in plain},
        class_names=_class_names(first),
        read=files,
        unread=unread,
        notes=[f"Left out {', '.join(unread)} in {root}"] if unread else [],
    )


def _is_plain(kind: pyarrow.DataType) -> bool:
    return not (pyarrow.types.is_nested(kind) or pyarrow.types.is_binary(kind))


def _column(file: Path, name: str) -> list[str]:
    opened = _opened(file, IMAGE_COLUMNS)[0]
    if name not in opened.schema_arrow.names:
        return [""] * opened.metadata.num_rows
    cells = opened.read([name], use_threads=False)[name].to_pylist()
    return ["" if cell is None else str(cell) for cell in cells]


def _opened(file: Path, wanted: Sequence[str]) -> tuple[Any, str]:
    try:
        opened = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except pyarrow.ArrowException as error:
        raise ReplaybenchError(
            f"cannot read {file}: {error!s:.200} If it is a Git LFS pointer, run: git lfs pull"
        ) from error
    columns = {name.lower(): name for name in opened.schema_arrow.names}
    if not (name := next((name for name in wanted if name in columns), None)):
        raise ReplaybenchError(
            f"{file} has no column '{wanted[0]}' among {', '.join(columns.values())}. Rename one."
        )
    return opened, columns[name]


def _labels(file: Path) -> list[str]:
    opened, column = _opened(file, LABEL_COLUMNS)
    values = opened.read([column], use_threads=False)[column].to_pylist()
    if not all(isinstance(value, int | str | None) for value in values):
        raise ReplaybenchError(
            f"{file}: '{column}' must hold one whole number or text for each row."
        )
    return ["" if value is None else str(value) for value in values]


def _class_names(file: Path) -> dict[str, str]:
    opened, column = _opened(file, LABEL_COLUMNS)
    try:
        about = json.loads(opened.schema_arrow.metadata[b"huggingface"])
        return {str(n): name for n, name in enumerate(about["info"]["features"][column]["names"])}
    except (TypeError, KeyError, ValueError):
        return {}


def _pictures(file: Path) -> Iterator[Packed]:
    opened, column = _opened(file, IMAGE_COLUMNS)
    batches = opened.iter_batches(ROWS_AT_ONCE, columns=[column], use_threads=False)
    for row, value in enumerate(value for batch in batches for value in batch[column].to_pylist()):
        content = value.get("bytes") if isinstance(value, dict) else value
        if not isinstance(content, bytes):
            raise ReplaybenchError(
                f"{file}, row {row}: '{column}' holds no image's bytes. Embed the images, or list "
                "their paths in a CSV."
            )
        yield Packed(f"{file}, row {row}", content)
