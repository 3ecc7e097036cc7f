"""`replaybench explain`: a run's settings, and where each came from."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.grid import make_plan
from replaybench.plan.runs import identify
from replaybench.plan.sources import Sources
from replaybench.plan.studies import Suite, adopt_own_parts, load_config
from replaybench.spec.explain import origins, spelt, unheeded, without_effect
from replaybench.spec.project import Project
from replaybench.spec.resolve import check_keys, refuse_conflicts, resolve_unchecked
from replaybench.spec.settings import DEFAULTS, Settings


def explain_run(project: Project, given: dict[str, Any]) -> Iterator[str]:
    adopt_own_parts(project.root)
    sources = Sources(project)
    resolution = resolve_unchecked(
        given, sources.dataset(given.get("dataset", DEFAULTS["dataset"]))
    )
    refuse_conflicts(resolution)
    yield from _table(resolution.settings, origins(resolution), without_effect(resolution))
    yield from (f"'{key}' {reason}." for key, reason in unheeded(resolution).items())
    yield f"The run's id is {identify(resolution.settings, sources).run_id}."


def explain_study(project: Project, name: str, wanted: dict[str, Any]) -> Iterator[str]:
    config = load_config(project.root)
    if name not in config.studies:
        raise unknown("study", name, config.studies)
    check_keys(wanted)
    alone = replace(config, suites={name: Suite(studies=[name])})
    (study,) = make_plan(alone, Sources(project), name).studies
    if not (cells := [cell for cell in study.cells if cell.matches(wanted)]):
        raise ReplaybenchError(f"no cell of {name} has those settings. Give fewer.")
    for cell in cells:
        yield "Cell " + " ".join(f"{key}={spelt(cell.value(key))}" for key in study.axes)
        searched = dict.fromkeys(cell.searched, "until the study's search has chosen")
        yield from _table(cell.settings, cell.origins | searched, cell.idle)
        yield from (f"'{key}' {reason}." for key, reason in cell.notices.items())
        yield ""


def _table(settings: Settings, sources: dict[str, str], idle: Iterable[str]) -> Iterator[str]:
    """Settings that do nothing in the run are left out."""
    for key, value in settings.flat().items():
        if key not in idle:
            yield f"  {key:<24} {spelt(value):<20} {sources.get(key, 'the default')}"
