"""The table that each reader of a user's data returns, and the one rule that interprets it.

A column is the split if its cells name splits, and gives the groups if it is called `group`. Any
other meaning is the user's to state, so anything left over is a question before a split is drawn.
"""

import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from replaybench.data.readers.groups import NONE, question_of_columns, question_of_table
from replaybench.data.readers.pictures import DatasetCopy, Picture, label_order
from replaybench.data.readers.splits import SPLIT_NAMES, TEST_NAMES, TRAIN_NAMES, choose_splits
from replaybench.errors import ReplaybenchError, unknown
from replaybench.settings.datasets import Source

NO_LABEL = re.compile(
    r"|-(1|100|99+)(\.0*)?|nan|<?na>?|#?n/a|null|none|undefined|\\N|[-?]"
    r"|[\W_]*(un|not?)[ _-]?label(l?ed|s)?([\W_].*)?",
    re.IGNORECASE,
)
WRAPPED = "255"
"""What -1 becomes in an array of bytes."""
GROUP_HEADINGS = "group", "groups"
INNER_FOLDER = "folder"
"""The column that gives each image's folder inside its class's."""
Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class ImageTable:
    """What a dataset's files say, with a row for each image and every cell as text."""

    layout: str
    where: Path
    pictures: Iterable[Picture]
    labels: Sequence[str]
    splits: Sequence[str]
    """In lower case, as the files' or folders' names give them; "train" where they give none."""
    place: Callable[[int], str]
    """Where the user finds a row."""
    split_from: str = ""
    columns: Columns = field(default_factory=dict)
    """All else that is said of each image. A cell may be empty."""
    times: Sequence[float] | None = None
    paths: Sequence[str] = ()
    """Of the images, if they are files."""
    empty_classes: Collection[str] = ()
    class_names: Mapping[str, str] = field(default_factory=dict)
    """By label, where the labels are numbers that stand for names."""
    read: Collection[Path] = ()
    """The lists and tables that this was made from."""
    unread: Sequence[str] = ()
    """The names of tables or arrays that could not be made into columns."""
    incomplete: str | None = None
    """The name of a table whose columns are here, but that leaves out some training images."""
    notes: Sequence[str] = ()


def interpret(table: ImageTable, source: Source, official_names: Sequence[str]) -> DatasetCopy:
    """Decide each image's class, split and group, and what to ask before drawing a split."""
    if not table.labels:
        raise ReplaybenchError(f"{table.where} lists no image. Give each a path and a label.")
    splits, split_column = _splits(table, source)
    roles, notes = _roles(table, splits, source)
    kept = [split in roles for split in splits]
    rows = list(itertools.compress(range(len(kept)), kept))
    values = label_order({*(table.labels[r] for r in rows), *table.empty_classes}, official_names)
    ranks = {value: rank for rank, value in enumerate(values)}
    items = (
        (roles[splits[row]], ranks[table.labels[row]], picture)
        for row, picture in zip(rows, itertools.compress(table.pictures, kept), strict=True)
    )

    group_column = _group_column(table.columns, source.group)
    unused = unused_columns(table.columns, table.labels, splits)
    unused = [name for name in unused if name not in (split_column, group_column)]
    if left_out := [name for name in unused if name != INNER_FOLDER]:
        notes.append(f"Left out the columns {', '.join(left_out)} in {table.where}")
    groups = None
    if group_column:  # an empty cell stands alone, and spelling never parts a group
        groups = [_plain(table.columns[group_column][row]) or row for row in rows]
    return DatasetCopy(
        layout=table.layout,
        class_names=[table.class_names.get(value, value) for value in values],
        items=items,
        notes=[*table.notes, *notes],
        times=[table.times[row] for row in rows] if table.times else None,
        split_from=f"the column {split_column}" if split_column else table.split_from,
        groups=groups,
        question=_question(table, unused, group_column, source.group),
    )


def unused_columns(columns: Columns, *known: Sequence[str]) -> list[str]:
    """Return the columns that hold more than blanks, row numbers or a copy of one of `known`."""

    def says_more(cells: Sequence[str]) -> bool:
        if cells[0] in ("0", "1") and all(c == str(n) for n, c in enumerate(cells, int(cells[0]))):
            return False
        return all(
            any(
                cell and _plain(cell) != _plain(same)
                for cell, same in zip(cells, other, strict=True)
            )
            for other in known
        )

    return [name for name, cells in columns.items() if cells and says_more(cells)]


def _plain(cell: str) -> str:
    """Return a cell less what typing or saving may vary: case, width, and a final ".0" or "."."""
    return re.sub(r"(?<=\d)\.0+$|\.$", "", unicodedata.normalize("NFKC", cell).strip().casefold())


def _splits(table: ImageTable, source: Source) -> tuple[Sequence[str], str | None]:
    """Return each row's split, and the column that gave it if one did."""
    stated = dict(source.splits or {})
    if column := stated.pop("column", None):
        if column not in table.columns:
            raise unknown("column of splits", column, table.columns)
        roles = {_plain(value): role for role, value in stated.items()}
        splits = [roles.get(_plain(cell), _plain(cell)) for cell in table.columns[column]]
        if stated.keys() != {"train", "test"} or not stated.keys() <= set(splits):
            found = ", ".join(sorted(set(table.columns[column]))[:8])
            raise ReplaybenchError(
                f"'splits' must give train and test each a value of '{column}', which has {found}."
            )
    else:
        named = [name for name, cells in table.columns.items() if _names_splits(cells)]
        named = [name for name in named if name.lower() == "split"] or named
        if len(named) != 1 or not set(table.splits) <= set(TRAIN_NAMES):
            return table.splits, None
        column = named[0]
        splits = [_plain(cell) for cell in table.columns[column]]
        if odd := sorted(set(splits) - {"", *SPLIT_NAMES}):
            raise ReplaybenchError(
                f"{table.place(splits.index(odd[0]))}: '{odd[0]}' is no split. Correct it; or, to "
                "leave such images out, name the two to use in local.yaml, as in "
                "'reading: {DATASET: {splits: {column: NAME, train: train, test: test}}}'."
            )
    if "" in splits:
        raise ReplaybenchError(
            f"{table.place(splits.index(''))}: the {column} is empty. Fill it in."
        )
    return splits, column


def _names_splits(cells: Sequence[str]) -> bool:
    words = {_plain(cell) for cell in set(cells) if cell}
    has_test = not words.isdisjoint(TEST_NAMES)
    return not words.isdisjoint(TRAIN_NAMES) and (has_test or words <= set(SPLIT_NAMES))


def _roles(
    table: ImageTable, splits: Sequence[str], source: Source
) -> tuple[dict[str, str | None], list[str]]:
    """Return what each split serves as, and notes. One with no labels at all is left out."""
    missing = _stand_for_no_label(table)
    if source.exact_labels:
        missing &= {""}
    pairs = zip(splits, table.labels, strict=True)
    usable = {split for split, label in pairs if label not in missing or split in TRAIN_NAMES}
    roles, notes = choose_splits(usable, table.where)
    notes += [
        f"Left out {s} in {table.where}: it has no labels" for s in sorted({*splits} - usable)
    ]
    for row, label in enumerate(table.labels):
        if label in missing and splits[row] in roles:
            fault = "the label is empty. Label or remove that image"
            if label:
                fault = (
                    f"'{table.class_names.get(label, label)}' stands for no label. Label or remove "
                    "such images; or, if it is a class, put "
                    "'reading: {DATASET: {labels: exact}}' in local.yaml"
                )
            raise ReplaybenchError(f"{table.place(row)}: {fault}.")
    return roles, notes


def _stand_for_no_label(table: ImageTable) -> set[str]:
    """Return the labels that mark an image as unlabelled, themselves or by their class's name."""
    labels = set(table.labels)
    found = {each for each in labels if NO_LABEL.fullmatch(table.class_names.get(each, each))}
    if labels - set(map(str, range(len(labels)))) == {WRAPPED}:
        found.add(WRAPPED)
    return found


def _group_column(columns: Columns, chosen: str | None) -> str | None:
    if chosen == NONE:
        return None
    if chosen and chosen not in columns:
        raise unknown("column of groups", chosen, [*columns, NONE])
    return chosen or next((name for name in columns if name.lower() in GROUP_HEADINGS), None)


def _question(
    table: ImageTable, unused: list[str], group_column: str | None, answer: str | None
) -> str | None:
    if table.incomplete and answer != NONE:
        return question_of_table(table.incomplete)
    if answer:
        return None
    if not unused:
        return question_of_table(table.unread[0]) if table.unread else None
    counts = {name: len(set(table.columns[name])) for name in unused}
    repeating = [name for name in unused if counts[name] < len(table.labels)]
    example = group_column or max(repeating or unused, key=counts.__getitem__)
    return question_of_columns(unused, example)
