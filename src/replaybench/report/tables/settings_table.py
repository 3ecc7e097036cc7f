"""The table of every setting of a study, for a paper's appendix."""

import itertools

from replaybench.config.setting_sources import as_yaml
from replaybench.plugins import registry
from replaybench.report.stats.results import Result, StudyResults, group
from replaybench.report.tables.layout import TableLayout
from replaybench.report.tables.text import text
from replaybench.report.wording import describe, in_prose
from replaybench.settings import affecting

STEP_SETTINGS = "batch_size replay_batch_size epochs optimizer lr momentum weight_decay".split()
"""They do not apply to a method that is handed each task whole."""
UNUSED = {"adapter": "none", "decoder": "false", "prompt_pool": "0", "warm_first_task": "false"}
"""Features that few methods have. One is left out if it is off in every cell."""


def settings_table(study: StudyResults) -> TableLayout:
    """List each setting that has an effect, with its values and the methods that have each."""
    cells_by_value: dict[str, dict[str, list[Result]]] = {}
    for result in study.results:
        for key, value in _effective_settings(result, study.conditions).items():
            cells_by_value.setdefault(key, {}).setdefault(value, []).append(result)
    body = []
    for key, values in cells_by_value.items():
        if values.keys() == {UNUSED.get(key)}:
            continue
        using = [result for result in study.results if key not in result.cell.idle]
        is_unset_for_some = any(r.settings.flat().get(key, "") is None for r in using)
        if key == "method" or _is_plain_axis(study, key, using):
            words = ", ".join(values)
        elif len(values) > 1 or is_unset_for_some:
            named = (f"{value} for {_name_methods(study, rs, key)}" for value, rs in values.items())
            words = "; ".join(named)
        else:
            [words] = values
        body.append(([text(key), text(words)], ""))
    head = [text("Setting"), text("Value")]
    return TableLayout(text(f"{study.title}: the settings."), "ll", head, body)


def _is_plain_axis(study: StudyResults, key: str, cells: list[Result]) -> bool:
    """Return whether the study varies a setting, and every method that uses it has every value."""
    if key == "buffer":
        cells = [result for result in cells if result.settings.buffer]
    of_methods = (members for _, members in group(cells, ["method"]))
    values = [{repr(each.settings.flat().get(key)) for each in members} for members in of_methods]
    return key in study.conditions and all(each == values[0] for each in values)


def _name_methods(study: StudyResults, results: list[Result], key: str) -> str:
    """Name these cells' methods, with a condition where only some of their cells are meant."""
    by_condition: dict[str, list[str]] = {}
    for at, chosen in group(results, ["method"]):
        of_method = study.where(at)
        axes = study.varying(of_method, but=["method"])
        condition = "" if key in axes else _condition(chosen, of_method, axes)
        by_condition.setdefault(condition, []).append(in_prose(chosen[0].cell.label))
    pieces = []
    for condition, names in by_condition.items():
        if len(names) == len(group(study.results, ["method"])) > 2:
            names = ["all methods"]
        pieces.append(", ".join(names) + (f" ({condition})" if condition else ""))
    return ", ".join(pieces)


def _condition(chosen: list[Result], cells: list[Result], axes: list[str]) -> str:
    """Describe the chosen cells by the fewest axes that set them apart from the other `cells`."""
    for count in range(len(axes) + 1):
        for keys in itertools.combinations(axes, count):
            places = [at for at, _ in group(chosen, keys)]
            if sum(cell.at(keys) in places for cell in cells) == len(chosen):
                return "; ".join(map(describe, places))
    return ""


def _effective_settings(result: Result, axes: list[str]) -> dict[str, str]:
    left_out = {"seed", *affecting("watching"), *result.cell.idle}
    if registry.method_of(result.settings).about.schedule == "per_task":
        left_out.update(STEP_SETTINGS)
    flat = result.settings.flat()
    stated = (key for key in flat if flat[key] is not None or key in axes)
    return {key: as_yaml(flat[key]) for key in stated if key not in left_out}
