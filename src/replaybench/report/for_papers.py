"""What a paper needs beside its tables: the settings, and references."""

import re

from replaybench.plan.grid import Plan
from replaybench.report.stats.results import Result, StudyResults
from replaybench.report.tables.layout import TableLayout, text
from replaybench.spec import parts
from replaybench.spec.explain import spelt
from replaybench.spec.project import SHIPPED
from replaybench.spec.settings import affecting


def bibliography() -> list[tuple[set[str], str]]:
    """Each entry of workflow/references.bib, with the parts and datasets that it is for."""
    content = (SHIPPED / "workflow" / "references.bib").read_text(encoding="utf-8")
    entries = re.findall(r"^@.*?^}\n", content, re.DOTALL | re.MULTILINE)
    return [(set(re.findall(r"\w+", entry.partition("keywords =")[2])), entry) for entry in entries]


def references(plan: Plan) -> str:
    used = set()
    for cell in (cell for study in plan.studies for cell in study.cells):
        used |= {cell.settings.dataset, *(part.name for part in parts.of_run(cell.settings))}
    return "\n".join(entry for names, entry in bibliography() if names & used)


def settings_table(study: StudyResults) -> TableLayout:
    """Each setting that acts, with its values and, where they differ, whose each is."""
    values: dict[str, dict[str, dict[str, None]]] = {}
    for result in study.results:
        for key, value in _acting(result).items():
            values.setdefault(key, {}).setdefault(value, {})[result.cell.label] = None
    body = []
    for key, methods in values.items():
        unset = any(
            r.settings.flat().get(key, "") is None and key not in r.cell.idle for r in study.results
        )
        for value, labels in methods.items():
            holders = ", ".join(labels) if len(methods) > 1 or unset else ""
            body.append(([text(key), text(value), text(holders)], ""))
    head = [text("Setting"), text("Value"), text("Methods, where they differ")]
    return TableLayout(text(f"{study.title}: the settings."), "lll", head, body)


def _acting(result: Result) -> dict[str, str]:
    left_out = {"method", "seed", *affecting("watching"), *result.cell.idle}
    flat = result.settings.flat()
    return {key: spelt(flat[key]) for key in flat if key not in left_out and flat[key] is not None}
