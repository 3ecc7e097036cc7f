"""Draw a dataset's test and validation images, or say why that cannot be done without a leak."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from replaybench.data import splitting
from replaybench.data.readers.groups import question_of_near_copies
from replaybench.data.readers.pictures import DatasetCopy


class Row(NamedTuple):
    """An image. Rows sort into the order in which they are stored."""

    label: int
    sha256: bytes
    """Of its pixels, at the side at which the split is drawn."""
    time: float
    place: int
    """In the order of reading."""


class Drawn(NamedTuple):
    """The outcome of drawing a split."""

    held_out: set[int]
    """Numbers among the rows that it was drawn from."""
    moved: bool
    """Whether near-copies made any difference to it."""
    question: str | None


@dataclass(frozen=True)
class Splitter:
    """Draws splits that keep together equal images, near-copies, and the images of one group."""

    copy: DatasetCopy
    near: Mapping[int, int]
    """For the place of each image that has near-copies, one place that they all share."""

    def test(self, rows: Sequence[Row]) -> Drawn:
        """Draw about a fifth of each class from sorted rows."""
        return self._draw(splitting.for_testing, rows)

    def validation(self, rows: Sequence[Row]) -> Drawn | None:
        """Draw about a tenth of each class, or return None if `last_tenth` parts nothing."""
        if _parts_none(last_tenth(rows), self._units(rows)):
            return None
        return self._draw(splitting.for_validation, rows)

    def _units(self, rows: Sequence[Row]) -> list[list[int]]:
        columns: list[list[Hashable]] = [[row.sha256 for row in rows]]
        if self.copy.groups:
            columns.append([self.copy.groups[row.place] for row in rows])
        if self.near:
            columns.append([self.near.get(row.place, row.place) for row in rows])
        return splitting.units(*columns)

    def _draw(
        self, choose: Callable[[list[int], list[list[int]]], set[int]], rows: Sequence[Row]
    ) -> Drawn:
        labels = [row.label for row in rows]
        chosen = choose(labels, replace(self, near={})._units(rows))
        if not self.near or _parts_none(chosen, together := self._units(rows)):
            return Drawn(chosen, moved=False, question=None)
        chosen = choose(labels, together)
        held = {labels[number] for number in chosen}
        kept = {label for number, label in enumerate(labels) if number not in chosen}
        unsplit = {row.label for row in rows if row.place in self.near} - (held & kept)
        question = question_of_near_copies(self.copy.class_names[min(unsplit)]) if unsplit else None
        return Drawn(chosen, moved=True, question=question)


def last_tenth(rows: Sequence[Row]) -> set[int]:
    """Return the numbers of the rows that validate unless a store names others."""
    return splitting.for_validation([row.label for row in rows], [[n] for n in range(len(rows))])


def _parts_none(chosen: set[int], units: list[list[int]]) -> bool:
    return all(len(chosen.intersection(unit)) in (0, len(unit)) for unit in units)
