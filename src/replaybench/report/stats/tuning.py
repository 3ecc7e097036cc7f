"""Describe a study's hyperparameter searches, as the rows of tuning.csv."""

from collections.abc import Iterator
from typing import Any

from replaybench.config.setting_sources import as_yaml
from replaybench.plan.grid import Cell
from replaybench.report.stats.results import Row, StudyResults
from replaybench.report.wording import describe

TUNING_COLUMNS = (
    "study method cell settings_tried choice validation_acc winner run_ids validation_labels "
    "grid at_edge"
).split()


def tuning(study: StudyResults) -> Iterator[Row]:
    """Yield a row for each candidate. A method that the search left alone has one, unscored."""
    if not study.plan.study.search:
        return
    for index, result in enumerate(study.results):
        if not (search := study.records.search(study.plan, index)):
            continue
        cell = result.cell
        grid = {key: _values_tried(cell, key) for key in cell.searched}
        for place, tried in enumerate(search["candidates"] or [{}] * len(cell.candidates)):
            choice = tried.get("choice", {})
            yield {
                "study": study.plan.name,
                "method": cell.label,
                "cell": study.condition_of(result),
                "settings_tried": len(cell.candidates),
                "choice": describe(choice),
                "validation_acc": tried.get("validation_acc"),
                "validation_labels": tried.get("validation_labels"),
                "winner": place == (search["winner"] or 0),
                "run_ids": " ".join(tried.get("run_ids", ())),
                "grid": "; ".join(f"{key} {', '.join(map(as_yaml, grid[key]))}" for key in grid),
                "at_edge": " ".join(key for key in grid if _is_at_edge(choice.get(key), grid[key])),
            }


def _values_tried(cell: Cell, key: str) -> list[Any]:
    values = (each.choice[key] for each in cell.candidates if key in each.choice)
    return list({repr(value): value for value in values}.values())


def _is_at_edge(value: Any, tried: list[Any]) -> bool:
    """Return whether a number is the least or greatest tried, so that a better may lie beyond."""
    return all(type(each) in (int, float) for each in tried) and value in (min(tried), max(tried))
