"""What a paper needs beside its tables: the settings, and references."""

import itertools
import re

from replaybench.config.project import SHIPPED
from replaybench.config.setting_sources import as_yaml
from replaybench.plan.grid import Plan
from replaybench.plugins import registry
from replaybench.report.stats.results import Result, StudyResults, group
from replaybench.report.tables.layout import TableLayout, text
from replaybench.report.wording import describe, in_prose
from replaybench.settings import affecting

OF_STEPS = {
    "batch_size",
    "replay_batch_size",
    "epochs",
    "optimizer",
    "lr",
    "momentum",
    "weight_decay",
}


def bibliography() -> list[tuple[set[str], str]]:
    """Each entry of workflow/references.bib, with the parts and datasets that it is for."""
    content = (SHIPPED / "workflow" / "references.bib").read_text(encoding="utf-8")
    entries = re.findall(r"^@.*?^}\n", content, re.DOTALL | re.MULTILINE)
    return [(set(re.findall(r"\w+", entry.partition("keywords =")[2])), entry) for entry in entries]


def references(plan: Plan) -> str:
    used = set()
    for cell in (cell for study in plan.studies for cell in study.cells):
        used |= {cell.settings.dataset, *(part.name for part in registry.of_run(cell.settings))}
    return "\n".join(entry for names, entry in bibliography() if names & used)


def settings_table(study: StudyResults) -> TableLayout:
    """Each setting that acts, with its values and, where they differ, whose each is."""
    values: dict[str, dict[str, list[Result]]] = {}
    axes = study.varying(study.results, but=["method"])
    for result in study.results:
        for key, value in _acting(result, axes).items():
            values.setdefault(key, {}).setdefault(value, []).append(result)
    body = []
    for key, holders in values.items():
        unset = any(
            r.settings.flat().get(key, "") is None and key not in r.cell.idle for r in study.results
        )
        for value, results in holders.items():
            named = _named(study, results, key) if len(holders) > 1 or unset else ""
            if key in axes:
                named += " (varied in the study)"
            body.append(([text(key), text(value), text(named.strip())], ""))
    head = [text("Setting"), text("Value"), text("Methods, where they differ")]
    return TableLayout(text(f"{study.title}: the settings."), "lll", head, body)


def _named(study: StudyResults, results: list[Result], key: str) -> str:
    """Their methods. Where only some of a method's cells are meant, those are named too."""
    by_condition: dict[str, list[str]] = {}
    for at, own in group(results, ["method"]):
        of_method = study.where(at)
        axes = study.varying(of_method, but=["method"])
        condition = "" if key in axes else _condition(own, of_method, axes)
        by_condition.setdefault(condition, []).append(in_prose(own[0].cell.label))
    pieces = []
    for condition, names in by_condition.items():
        if len(names) == len(group(study.results, ["method"])) > 2:
            names = ["all methods"]
        pieces.append(", ".join(names) + (f" ({condition})" if condition else ""))
    return "; ".join(pieces)


def _condition(chosen: list[Result], cells: list[Result], axes: list[str]) -> str:
    """The chosen cells' values on the fewest axes that set them apart from the other `cells`."""
    for keys in (each for n in range(len(axes) + 1) for each in itertools.combinations(axes, n)):
        places = [at for at, _ in group(chosen, keys)]
        if sum(len(own) for at, own in group(cells, keys) if at in places) == len(chosen):
            return "; ".join(map(describe, places))
    return ""


def _acting(result: Result, axes: list[str]) -> dict[str, str]:
    left_out = {"seed", *affecting("watching"), *result.cell.idle}
    if registry.method_of(result.settings).about.schedule == "per_task":
        left_out |= OF_STEPS
    flat = result.settings.flat()
    stated = (key for key in flat if flat[key] is not None or key in axes)
    return {key: as_yaml(flat[key]) for key in stated if key not in left_out}
