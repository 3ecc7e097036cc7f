"""Draw a split that keeps given sets of images together, such as copies or a patient's scans."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

TEST_SHARE, VALIDATION_SHARE = 5, 10  # one image in this many


def units(*columns: Sequence[Hashable]) -> list[list[int]]:
    """Rows that share a value in any column, directly or through others, by their first row."""
    leaders = list(range(len(columns[0])))

    def leader(row: int) -> int:
        while leaders[row] != row:
            leaders[row] = row = leaders[leaders[row]]
        return row

    for column in columns:
        firsts: dict[Hashable, int] = {}
        for row, value in enumerate(column):
            low, high = sorted((leader(row), leader(firsts.setdefault(value, row))))
            leaders[high] = low
    found = defaultdict(list)
    for row in range(len(leaders)):
        found[leader(row)].append(row)
    return list(found.values())


def for_testing(labels: Sequence[int], together: list[list[int]]) -> set[int]:
    """Every fifth image of a class, or as near to that as whole units allow."""
    sizes, chosen = Counter(labels), set[int]()
    met, taken = Counter[int](), Counter[int]()
    for unit in together:
        own = Counter(labels[row] for row in unit)
        met.update(own)
        rarest = min(own, key=sizes.__getitem__)
        due = taken[rarest] + own[rarest] <= met[rarest] / TEST_SHARE
        last = (k for k in own if met[k] == sizes[k] >= TEST_SHARE and not taken[k])
        if due or any(own[label] < sizes[label] for label in last):
            chosen.update(unit)
            taken.update(own)
    return chosen


def for_validation(labels: Sequence[int], together: list[list[int]]) -> set[int]:
    """The last tenth of each class, with the rest of any unit that is in it."""
    sizes, taken, chosen = Counter(labels), Counter[int](), set[int]()
    for unit in reversed(together):
        own = Counter(labels[row] for row in unit)
        wanted = any(taken[k] < max(1, sizes[k] // VALIDATION_SHARE) for k in own)
        if wanted and all(taken[k] + own[k] < sizes[k] or sizes[k] == 1 for k in own):
            chosen.update(unit)
            taken.update(own)
    return chosen
