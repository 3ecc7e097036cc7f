"""Read Parquet files as dataset hubs ship them: a column of encoded images, and one of labels."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from replaybench.data.readers.groups import groups_among
from replaybench.data.readers.pictures import DatasetCopy, Item, Packed, label_order
from replaybench.data.readers.splits import TEST_NAMES, choose_splits, split_named
from replaybench.errors import ReplaybenchError

IMAGE_COLUMNS = ("image", "img", "images", "picture")
LABEL_COLUMNS = ("label", "fine_label", "labels", "class", "category", "target")
ROWS_AT_ONCE = 64


def read_parquet(
    root: Path, files: Sequence[Path], official_names: Sequence[str] = (), group: str | None = None
) -> DatasetCopy:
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
    labels = {file: _labels(file) for file in files}
    hidden = [
        n
        for n, own in splits.items()
        if n in TEST_NAMES and all(set(labels[f]) <= {None} for f in own)
    ]
    roles, notes = choose_splits(
        [name or "unnamed files" for name in splits if name not in hidden], root
    )
    notes += [f"Left out {name} in {root}: it has no labels" for name in hidden]
    used = [(role, file) for name, role in roles.items() for file in splits[name]]
    for _, file in used:
        if None in labels[file]:
            row = labels[file].index(None)
            raise ReplaybenchError(f"{file}, row {row} has no label. Label or remove it.")
    values = label_order({str(value) for _, file in used for value in labels[file]}, official_names)
    ranks = {value: rank for rank, value in enumerate(values)}

    def items() -> Iterator[Item]:
        for role, file in used:
            for row, picture in enumerate(_pictures(file)):
                yield role, ranks[str(labels[file][row])], picture

    names, first = _class_names(used[0][1]), used[0][1]
    opened, label_column = _opened(first, LABEL_COLUMNS)
    read = label_column, _opened(first, IMAGE_COLUMNS)[1]
    unused = [name for name in opened.schema_arrow.names if name not in read]
    class_names = [names.get(value, value) for value in values]
    plain = (
        name for name in unused if not pyarrow.types.is_nested(opened.schema_arrow.field(name).type)
    )
    others = {name: [cell for _, file in used for cell in _column(file, name)] for name in plain}
    groups = groups_among(others, [label for _, file in used for label in labels[file]], group)
    if left := [name for name in unused if name != groups.column]:
        notes.append(f"Left out the columns {', '.join(left)} in {root}")
    return DatasetCopy("parquet", class_names, items(), notes, None, "the files' names", groups)


def _column(file: Path, name: str) -> list[Any]:
    opened, column = _opened(file, [name.lower()])
    return opened.read([column], use_threads=False)[column].to_pylist()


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


def _labels(file: Path) -> list[int | str | None]:
    """Hubs write -1 where a label is withheld."""
    opened, column = _opened(file, LABEL_COLUMNS)
    values = opened.read([column], use_threads=False)[column].to_pylist()
    if not all(isinstance(value, int | str | None) for value in values):
        raise ReplaybenchError(
            f"{file}: '{column}' must hold one whole number or text for each row."
        )
    return [None if value == -1 else value for value in values]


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
