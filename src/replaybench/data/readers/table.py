"""The table that every reader returns, and the one rule that interprets it.

A column is the split if its cells name splits, and gives the groups if it is called `group`. Any
other meaning is the user's to state, so anything left over is a question before a split is drawn.
"""

import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from replaybench.data.readers.pictures import Picture
from replaybench.data.readers.questions import NONE, question_of_columns, question_of_table
from replaybench.data.readers.splits import SPLIT_NAMES, TEST_NAMES, TRAIN_NAMES, choose_splits
from replaybench.errors import ReplaybenchError, unknown
from replaybench.settings.datasets import Source

NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
NO_LABEL = re.compile(
    r"|-(1|100|99+)(\.0*)?|nan|<?na>?|#?n/a|null|none|undefined|\\N|[-?]"
    r"|[\W_]*(un|not?)[ _-]?label(l?ed|s)?([\W_].*)?",
    re.IGNORECASE,
)
MINUS_ONE_AS_BYTE = "255"
GROUP_HEADINGS = "group", "groups"
INNER_FOLDER = "folder"
"""The column that gives each image's folder inside its class's."""
Columns = Mapping[str, Sequence[str]]
Item = tuple[str | None, int, Picture]
"""An image's split ("train", "test", or None if one must be drawn), label and picture."""


@dataclass(frozen=True, kw_only=True)
class ImageTable:
    """What a dataset's files say, with a row for each image and every cell as text."""

    layout: str
    """The kind of files, such as "folder" or "csv"."""
    where: Path
    pictures: Iterable[Picture]
    labels: Sequence[str]
    splits: Sequence[str]
    """In lower case, as the files' or folders' names give them; "train" where they give none."""
    place: Callable[[int], str]
    """Returns where the user can find a row, for messages."""
    split_from: str = "the dataset's own files"
    """What gave the splits, for messages."""
    columns: Columns = field(default_factory=dict)
    """All else that is said of each image. A cell may be empty."""
    times: Sequence[float] | None = None
    paths: Sequence[str] = ()
    """The images' files, if they are files."""
    empty_classes: Collection[str] = ()
    """Labels that are classes even if no row has them."""
    class_names: Mapping[str, str] = field(default_factory=dict)
    """By label, where the labels are numbers that stand for names."""
    read: Collection[Path] = ()
    """The lists and tables that this was made from."""
    unread: Sequence[str] = ()
    """The names of tables or arrays that could not be made into columns."""
    incomplete: str | None = None
    """The name of a table whose columns are here, but that leaves out some training images."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class DatasetCopy:
    """An `ImageTable` once each image's class, split and group have been decided."""

    layout: str
    class_names: list[str]
    items: Iterable[Item]
    notes: list[str] = field(default_factory=list)
    """Warnings of what was left out."""
    times: Sequence[float] | None = None
    split_from: str = ""
    groups: Sequence[Hashable] | None = None
    """The group of each item. A group stays on one side of every split."""
    question: str | None = None
    """What the user must answer before a split is drawn."""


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
        _refuse_group_in_both_splits(table, group_column, {row: roles[splits[row]] for row in rows})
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


def label_order(names: Collection[str], official: Sequence[str] = ()) -> list[str]:
    """Sort class names: by value if all are numbers, else as the `official` names, else by name."""
    if all(NUMBER.fullmatch(name) for name in names):
        return sorted(sorted(names), key=Decimal)
    rank = {_letters(name): label for label, name in enumerate(official)}
    if sorted(map(_letters, names)) == sorted(rank):
        return sorted(names, key=lambda name: rank[_letters(name)])
    return sorted(names)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def unused_columns(columns: Columns, *known: Sequence[str]) -> list[str]:
    """Return the columns that hold more than blanks, row numbers or a copy of one of `known`."""

    def is_row_number(cells: Sequence[str]) -> bool:
        start = 1 if cells[0] == "1" else 0
        return all(cell == str(number) for number, cell in enumerate(cells, start))

    def repeats(cells: Sequence[str], other: Sequence[str]) -> bool:
        return all(not a or _plain(a) == _plain(b) for a, b in zip(cells, other, strict=True))

    return [
        name
        for name, cells in columns.items()
        if cells and not is_row_number(cells) and not any(repeats(cells, each) for each in known)
    ]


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
            problem = "the label is empty. Label or remove that image"
            if label:
                problem = (
                    f"'{table.class_names.get(label, label)}' stands for no label. Label or remove "
                    "such images; or, if it is a class, put "
                    "'reading: {DATASET: {labels: exact}}' in local.yaml"
                )
            raise ReplaybenchError(f"{table.place(row)}: {problem}.")
    return roles, notes


def _stand_for_no_label(table: ImageTable) -> set[str]:
    """Return the labels that mark an image as unlabelled, themselves or by their class's name."""
    labels = set(table.labels)
    found = {each for each in labels if NO_LABEL.fullmatch(table.class_names.get(each, each))}
    if labels - set(map(str, range(len(labels)))) == {MINUS_ONE_AS_BYTE}:
        found.add(MINUS_ONE_AS_BYTE)
    return found


def _group_column(columns: Columns, chosen: str | None) -> str | None:
    if chosen == NONE:
        return None
    if chosen and chosen not in columns:
        raise unknown("column of groups", chosen, [*columns, NONE])
    return chosen or next((name for name in columns if name.lower() in GROUP_HEADINGS), None)


def _refuse_group_in_both_splits(
    table: ImageTable, column: str, splits: Mapping[int, str | None]
) -> None:
    """Refuse a ready split that tests on a group which it also trains on. `splits` is by row."""
    cells = table.columns[column]
    trained = {_plain(cells[row]): row for row, split in splits.items() if split == "train"}
    trained.pop("", None)
    leaked = [row for row in splits if splits[row] == "test" and _plain(cells[row]) in trained]
    if leaked:
        first = leaked[0]
        raise ReplaybenchError(
            f"the split of {table.where} leaks: {len(leaked)} test images share their '{column}' "
            f"with training images, such as '{cells[first]}' ({table.place(first)} and "
            f"{table.place(trained[_plain(cells[first])])}). Put each group in one split; or, if "
            f"the images are independent, put 'reading: {{DATASET: {{group: {NONE}}}}}' in "
            "local.yaml."
        )


def _question(
    table: ImageTable, unused: list[str], group_column: str | None, answer: str | None
) -> str | None:
    """Return what to ask before drawing a split. `answer` is the user's `group`, if given."""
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
