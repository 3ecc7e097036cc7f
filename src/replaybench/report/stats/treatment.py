"""Find the settings in which compared cells were not treated alike."""

from collections import Counter
from collections.abc import Iterable, Sequence

from replaybench.plan.grid import TUNED
from replaybench.plugins.declarations import NO_BUFFER
from replaybench.report.stats.results import Result, StudyResults, group, without_ceilings
from replaybench.report.wording import in_prose, listed, noun, spell
from replaybench.settings import affecting


def unequal_treatment(
    groups: Iterable[Sequence[Result]], shown: Sequence[str] = ()
) -> dict[str, str]:
    """Return, by key, a phrase for each setting that differs in a group without being under study.

    An example is "the head is cosine for ER-ACE, and linear for the others". Under study are the
    axes `shown`, and the plugins and options that define a variant. A setting that was tuned for
    all is equal treatment.
    """
    ignored = {"method", "seed", *affecting("watching")}
    values: dict[str, dict[str, dict[str, None]]] = {}  # by key, then by the cell's label
    sometimes_unused = set()
    for cells in groups:
        for key, having in _by_setting(cells).items():
            incidental = {value for result, value in having if not _defines(key, result)}
            if key in ignored or len(incidental) <= 1:
                continue
            if key in shown and all(value == spell(key, r.cell.value(key)) for r, value in having):
                continue
            if len(having) < len(cells):
                sometimes_unused.add(key)
            for result, value in having:
                values.setdefault(key, {}).setdefault(result.cell.label, {})[value] = None
    phrases = {key: _phrase(key, values[key], key in sometimes_unused) for key in values}
    return {key: phrase for key, phrase in phrases.items() if phrase}


def _defines(key: str, result: Result) -> bool:
    """Return whether the cell is a variant that chooses this plugin, or this option of one."""
    of_plugin = "." in key or key in ("selector", "adapter")
    return of_plugin and result.cell.origins.get(key) == f"the variant {result.cell.variant}"


def differences(study: StudyResults, results: Sequence[Result]) -> dict[str, str]:
    """Return the unequal treatment among those of these cells that are compared with each other."""
    return unequal_treatment(*compared(study, results))


def compared(
    study: StudyResults, results: Sequence[Result]
) -> tuple[list[list[Result]], list[str]]:
    """Return the groups of cells that are compared, and the axes that tell the groups apart."""
    rivals = without_ceilings(results)
    axes = study.varying(rivals, but=["method"])
    if len(group(rivals, ["method"])) == 1:
        return [rivals], axes
    return [cells for _, cells in group(rivals, axes)], axes


def varying_within(groups: Iterable[Sequence[Result]], shown: Sequence[str]) -> list[str]:
    """Name the settings, other than those `shown`, that differ within some group."""
    ignored, found = {"seed", *affecting("watching"), *shown}, []
    for cells in groups:
        for key, having in _by_setting(cells).items():
            if key not in ignored and len({value for _, value in having}) > 1:
                found.append(noun(key))
    return list(dict.fromkeys(found))


def _by_setting(cells: Sequence[Result]) -> dict[str, list[tuple[Result, str]]]:
    """Return, for each setting, the cells in which it has an effect, with their values."""
    having: dict[str, list[tuple[Result, str]]] = {}
    for result in cells:
        for key, value in _effective_settings(result).items():
            having.setdefault(key, []).append((result, value))
    return having


def _effective_settings(result: Result) -> dict[str, str]:
    """Return the settings that have an effect in the cell's runs, with their values in words."""
    flat, cell = result.settings.flat(), result.cell
    acting = {key: spell(key, value) for key, value in flat.items() if key not in cell.idle}
    if not result.settings.buffer:  # a method without replay is not treated unequally by that
        acting = {key: value for key, value in acting.items() if key not in NO_BUFFER}
    return acting | dict.fromkeys(cell.searched, TUNED)


def _phrase(key: str, by_label: dict[str, dict[str, None]], sometimes_unused: bool) -> str:
    """Say which methods have which values of a setting. Three or more may be "the others"."""
    switch = {"yes": "on", "no": "off"}
    said = {
        in_prose(label): listed((switch.get(value, value) for value in values), "or")
        for label, values in by_label.items()
    }
    ((usual, count),) = Counter(said.values()).most_common(1)
    has_usual = 3 <= count < len(said)
    pieces = []
    for value in dict.fromkeys(said.values()):
        labels = listed(label for label in said if said[label] == value)
        is_obvious = value.casefold() == labels.casefold()  # a row is named after its selector
        if not is_obvious and not (has_usual and value == usual):
            pieces.append(f"{value} for {labels}")
    if has_usual:
        pieces.append(f"{usual} for the others{' that have one' if sometimes_unused else ''}")
    if len(pieces) > 1:
        pieces[-1] = f"and {pieces[-1]}"
    return f"the {noun(key)} is {', '.join(pieces)}" if pieces else ""
