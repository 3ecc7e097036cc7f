"""`replaybench explain`: a run's settings, and where each came from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from replaybench.config.project import RESULT, Project
from replaybench.config.resolve import check_keys, refuse_conflicts, resolve_unchecked
from replaybench.config.setting_sources import as_yaml, ignored_values, origins, without_effect
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.expand import make_plan
from replaybench.plan.explain import retraining_reason
from replaybench.plan.grid import Plan
from replaybench.plan.made_from import find_current
from replaybench.plan.progress import runs_of
from replaybench.plan.records import Records
from replaybench.plan.runs import identify
from replaybench.plan.sources import Sources
from replaybench.plan.studies import Suite, adopt_user_plugins, load_config
from replaybench.settings import DEFAULTS, Settings


def explain_run(project: Project, given: dict[str, Any]) -> Iterator[str]:
    adopt_user_plugins(project.root)
    sources = Sources(project)
    if not given and (project.root / "params.yaml").exists():
        if (config := load_config(project.root)).suite in config.suites:
            yield from _reasons(Records(project, make_plan(config, sources)))
            return
    resolution = resolve_unchecked(
        given, sources.dataset(given.get("dataset", DEFAULTS["dataset"]))
    )
    refuse_conflicts(resolution)
    yield from _table(resolution.settings, origins(resolution), without_effect(resolution))
    yield from (f"'{key}' {reason}." for key, reason in ignored_values(resolution).items())
    run = identify(resolution.settings, sources)
    yield f"The run's id is {run.run_id}."
    records = Records(project, Plan("-", Suite(studies=[""]), {}, runs={run.name: run}))
    if records.status(run.name).has_ended or find_current(project.runs, run, project, f"/{RESULT}"):
        yield "It has been trained."
    elif cause := retraining_reason(records, run):
        yield f"It would be trained again: {cause}."


def explain_study(project: Project, name: str, wanted: dict[str, Any]) -> Iterator[str]:
    config = load_config(project.root)
    if name not in config.studies:
        raise unknown("study", name, config.studies)
    check_keys(wanted)
    holding = (key for key in (config.suite, *config.suites) if key in config.suites)
    suite = next((key for key in holding if name in config.suites[key].studies), name)
    narrowed = config.suites.get(suite, Suite(studies=[name])).model_copy(
        update={"studies": [name]}
    )
    plan = make_plan(replace(config, suites={suite: narrowed}), Sources(project), suite)
    (study,) = plan.studies
    if not (cells := [cell for cell in study.cells if cell.matches(wanted)]):
        raise ReplaybenchError(f"no cell of {name} has those settings. Give fewer.")
    for cell in cells:
        yield "Cell " + " ".join(f"{key}={as_yaml(cell.value(key))}" for key in study.axes)
        searched = dict.fromkeys(cell.searched, "until the study's search has chosen")
        yield from _table(cell.settings, cell.origins | searched, cell.idle)
        yield from (f"'{key}' {reason}." for key, reason in cell.notices.items())
        yield ""
    yield from _reasons(Records(project, plan), wanted)


def _reasons(records: Records, wanted: dict[str, Any] | None = None) -> Iterator[str]:
    """A line for each study, method and cause."""
    counts = Counter[tuple[str, str, str]]()
    for study in records.plan.studies:
        for index, cell in enumerate(study.cells):
            for needed in runs_of(records, study, index) if cell.matches(wanted or {}) else ():
                if not records.status(needed.name).has_ended:
                    cause = retraining_reason(records, records.plan.runs[needed.name])
                    counts[study.name, cell.variant, cause] += 1
    for (name, method, cause), count in counts.items():
        runs = f"{name}: {count} run{'s' * (count > 1)} of {method}"
        yield f"{runs} would be trained again: {cause}." if cause else f"{runs} would be new."
    if not counts:
        yield f"Nothing of {'these' if wanted is not None else records.plan.name} is left to train."


def _table(settings: Settings, sources: dict[str, str], idle: Iterable[str]) -> Iterator[str]:
    """Settings that do nothing in the run are left out."""
    for key, value in settings.flat().items():
        if key not in idle:
            yield f"  {key:<24} {as_yaml(value):<20} {sources.get(key, 'the default')}"
