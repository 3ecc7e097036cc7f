"""Draw test and validation splits that keep related images, such as a patient's, on one side."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from replaybench.data.cache import VALIDATION_SHARE

TEST_SHARE = 5  # one image in this many
Units = list[list[int]]
"""Lists of row numbers. The rows of one unit must stay on one side of a split."""


class Row(NamedTuple):
    """An image. Rows sort into the order of the dataset cache."""

    label: int
    sha256: bytes
    """The hash of its pixels, at the size at which the split is drawn."""
    time: float
    position: int
    """Its index in reading order."""


class Draw(NamedTuple):
    """The outcome of drawing a split."""

    held_out: set[int]
    """Indices into the rows that it was drawn from."""
    moved: bool = False
    """Whether near-duplicates changed it."""
    unsplit_label: int | None = None
    """A class that near-duplicates keep wholly on one side."""


@dataclass(frozen=True)
class Splitter:
    """Draws splits that keep together equal images, near-duplicates and the images of one group."""

    groups: Sequence[Hashable] | None
    """The group of each image, by position."""
    near_copies: Mapping[int, int]
    """Maps the position of each image that has near-duplicates to one that they all share."""

    def test(self, rows: Sequence[Row]) -> Draw:
        """Draw about a fifth of each class from sorted rows."""
        return self._draw(_every_fifth, rows)

    def validation(self, rows: Sequence[Row]) -> Draw | None:
        """Draw about a tenth of each class, or return None if `default_validation` is sound."""
        if _keeps_together(default_validation(rows), self._units(rows, self.near_copies)):
            return None
        return self._draw(_last_tenth, rows)

    def _units(self, rows: Sequence[Row], near_copies: Mapping[int, int]) -> Units:
        columns: list[list[Hashable]] = [[row.sha256 for row in rows]]
        if self.groups:
            columns.append([self.groups[row.position] for row in rows])
        if near_copies:
            columns.append([near_copies.get(row.position, row.position) for row in rows])
        return _connected_rows(columns)

    def _draw(self, choose: Callable[[list[int], Units], set[int]], rows: Sequence[Row]) -> Draw:
        """Near-duplicates change a split only if it would otherwise separate some of them."""
        labels = [row.label for row in rows]
        chosen = choose(labels, self._units(rows, {}))
        if not self.near_copies:
            return Draw(chosen)
        units = self._units(rows, self.near_copies)
        if _keeps_together(chosen, units):
            return Draw(chosen)
        chosen = choose(labels, units)
        held = {labels[number] for number in chosen}
        kept = {label for number, label in enumerate(labels) if number not in chosen}
        unsplit = {row.label for row in rows if row.position in self.near_copies} - (held & kept)
        return Draw(chosen, moved=True, unsplit_label=min(unsplit, default=None))


def default_validation(rows: Sequence[Row]) -> set[int]:
    """Return the indices of the last tenth of each class, regardless of groups."""
    return _last_tenth([row.label for row in rows], [[n] for n in range(len(rows))])


def _keeps_together(chosen: set[int], units: Units) -> bool:
    return all(len(chosen.intersection(unit)) in (0, len(unit)) for unit in units)


def _connected_rows(columns: list[list[Hashable]]) -> Units:
    """Group the rows that share a value in any column, directly or through others (union-find)."""
    parents = list(range(len(columns[0])))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for column in columns:
        first_rows: dict[Hashable, int] = {}
        for row, value in enumerate(column):
            low, high = sorted((root(row), root(first_rows.setdefault(value, row))))
            parents[high] = low
    units = defaultdict(list)
    for row in range(len(parents)):
        units[root(row)].append(row)
    return list(units.values())


def _every_fifth(labels: list[int], units: Units) -> set[int]:
    """Choose every fifth image of each class, or as near to that as whole units allow."""
    sizes, chosen = Counter(labels), set[int]()
    seen, taken = Counter[int](), Counter[int]()
    for unit in units:
        counts = Counter(labels[row] for row in unit)
        seen.update(counts)
        rarest = min(counts, key=sizes.__getitem__)
        is_due = taken[rarest] + counts[rarest] <= seen[rarest] / TEST_SHARE
        last_chance = (k for k in counts if seen[k] == sizes[k] >= TEST_SHARE and not taken[k])
        if is_due or any(counts[label] < sizes[label] for label in last_chance):
            chosen.update(unit)
            taken.update(counts)
    return chosen


def _last_tenth(labels: list[int], units: Units) -> set[int]:
    """Choose the last tenth of each class, with the rest of any unit that reaches into it."""
    sizes, taken, chosen = Counter(labels), Counter[int](), set[int]()
    for unit in reversed(units):
        counts = Counter(labels[row] for row in unit)
        is_wanted = any(taken[k] < max(1, sizes[k] // VALIDATION_SHARE) for k in counts)
        if is_wanted and all(taken[k] + counts[k] < sizes[k] or sizes[k] == 1 for k in counts):
            chosen.update(unit)
            taken.update(counts)
    return chosen
