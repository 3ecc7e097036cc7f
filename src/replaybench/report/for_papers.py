"""What a paper needs beside its tables: the protocol in words, the settings, and references."""

import re
from collections.abc import Iterable

from replaybench.plan.grid import Plan
from replaybench.report.stats.results import Result, StudyResults
from replaybench.report.tables.layout import TableLayout, text
from replaybench.report.wording import spell
from replaybench.spec import parts
from replaybench.spec.explain import spelt
from replaybench.spec.project import SHIPPED
from replaybench.spec.settings import affecting

OPTIMISERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}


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


def _either(values: Iterable[object]) -> str:
    return " or ".join(dict.fromkeys(map(str, values)))


def protocol(study: StudyResults) -> str:
    """A paragraph. Where cells differ, it gives every value."""
    results = [result for result in study.results if not result.cell.is_ceiling] or study.results
    cells = [result.cell.settings for result in results]
    stream = _either(parts.find("scenario", s.scenario).about.label for s in cells)
    sentences = [
        f"We use {_either(spell('dataset', s.dataset) for s in cells)} at "
        f"{_either(s.side for s in cells)} px, in {_either(s.tasks for s in cells)} tasks "
        f"({stream}), with the backbone {_either(s.backbone for s in cells)}."
    ]
    schedules = [parts.find("method", s.method).about.schedule for s in cells]
    if stepped := [
        s for s, schedule in zip(cells, schedules, strict=True) if schedule != "per_task"
    ]:
        length = _either(
            f"{s.budget_steps} steps"
            if s.budget_steps
            else f"{s.epochs} pass{'es' if s.epochs > 1 else ''}"
            for s in stepped
        )
        sentences.append(
            f"Each task is trained for {length} in batches of "
            f"{_either(s.batch_size for s in stepped)}, with "
            f"{_either(OPTIMISERS[s.optimizer] for s in stepped)}."
        )
    if buffers := [s.buffer for s in cells if s.buffer]:
        sentences.append(f"The replay buffer has {_either(buffers)} slots in all.")
    if searched := dict.fromkeys(key for result in results for key in result.cell.searched):
        sentences.append(
            f"We chose {', '.join(searched)} on a held-out tenth of the training images, with "
            "seeds that the results do not use."
        )
    sentences.append(
        f"Results are on the {_either(s.split for s in cells)} split, over "
        f"{_either(len(result.counted) for result in results)} seeds, and for each seed all "
        "methods see the same stream."
    )
    return " ".join(sentences)


def settings_table(study: StudyResults) -> TableLayout:
    """Each setting that acts, with its values and, where they differ, whose each is."""
    values: dict[str, dict[str, dict[str, None]]] = {}
    for result in study.results:
        for key, value in _acting(result).items():
            values.setdefault(key, {}).setdefault(value, {})[result.cell.label] = None
    body = []
    for key, methods in values.items():
        for value, labels in methods.items():
            holders = ", ".join(labels) if len(methods) > 1 else ""
            body.append(([text(key), text(value), text(holders)], ""))
    head = [text("Setting"), text("Value"), text("Methods, where they differ")]
    return TableLayout(text(f"{study.title}: the settings."), "lll", head, body)


def _acting(result: Result) -> dict[str, str]:
    settings = result.finished[0][0].settings if result.finished else result.cell.settings
    left_out = {"method", "seed", *affecting("watching"), *result.cell.idle}
    flat = settings.flat()
    return {key: spelt(flat[key]) for key in flat if key not in left_out and flat[key] is not None}
