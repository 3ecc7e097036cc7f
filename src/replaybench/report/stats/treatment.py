"""The settings in which compared cells were not treated alike."""

from collections import Counter
from collections.abc import Iterable, Sequence

from replaybench.report.stats.results import Result
from replaybench.spec.explain import spelt
from replaybench.spec.settings import affecting

TUNED = "tuned"


def unequal_treatment(groups: Iterable[Sequence[Result]], shown: Sequence[str] = ()) -> list[str]:
    """A phrase for each setting that differs within some group, such as "lr 0.01 for ER-ACE,
    otherwise 0.1". One that was tuned for all is equal treatment. `shown` are the axes on which
    the cells are meant to differ."""
    ignored = {"method", "seed", *affecting("watching")}
    values: dict[str, dict[str, dict[str, None]]] = {}  # by key, then by the cell's label
    sometimes_idle = set()
    for group in groups:
        treatments = [(result, _treatment(result)) for result in group]
        for key in dict.fromkeys(key for _, own in treatments for key in own):
            having = [(result, own[key]) for result, own in treatments if key in own]
            if key in ignored or len({value for _, value in having}) == 1:
                continue
            if key in shown and all(value == spelt(r.cell.value(key)) for r, value in having):
                continue
            if len(having) < len(group):
                sometimes_idle.add(key)
            for result, value in having:
                values.setdefault(key, {}).setdefault(result.cell.label, {})[value] = None
    return [_phrase(key, by_label, key in sometimes_idle) for key, by_label in values.items()]


def _treatment(result: Result) -> dict[str, str]:
    """The settings that act in the cell's runs."""
    cell = result.cell
    settings = result.finished[0][0].settings if result.finished else cell.settings
    acting = {key: spelt(value) for key, value in settings.flat().items() if key not in cell.idle}
    return acting | dict.fromkeys(cell.searched, TUNED)


def _phrase(key: str, by_label: dict[str, dict[str, None]], sometimes_idle: bool) -> str:
    said = {label: " or ".join(sorted(values)) for label, values in by_label.items()}
    ((usual, count),) = Counter(said.values()).most_common(1)
    pieces = [
        f"{value} for {' and '.join(label for label in said if said[label] == value)}"
        for value in dict.fromkeys(said.values())
        if value != usual or count < 3 or count == len(said)
    ]
    if 3 <= count < len(said):
        pieces.append(f"otherwise {usual}" + (" where it acts" if sometimes_idle else ""))
    return f"{key} {', '.join(pieces)}"
