"""Choose the entries of workflow/references.bib that a report should cite."""

import re

from replaybench.config.project import SHIPPED
from replaybench.plan.grid import Plan
from replaybench.plugins import registry


def bibliography() -> list[tuple[set[str], str]]:
    """Return each BibTeX entry, after the names of the plugins and datasets that it is for."""
    content = (SHIPPED / "workflow" / "references.bib").read_text(encoding="utf-8")
    entries = re.findall(r"^@.*?^}\n", content, re.DOTALL | re.MULTILINE)
    return [(set(re.findall(r"\w+", entry.partition("keywords =")[2])), entry) for entry in entries]


def references(plan: Plan) -> str:
    """Return the BibTeX entries for the plugins and datasets that a suite uses."""
    used = set()
    for settings in (cell.settings for study in plan.studies for cell in study.cells):
        used |= {settings.dataset, *(plugin.name for plugin in registry.of_run(settings))}
    return "\n".join(entry for names, entry in bibliography() if names & used)
