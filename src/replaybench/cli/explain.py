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
    """Yield lines on one run's settings and status; with no settings, on the default suite."""
    adopt_user_plugins(project.root)
    sources = Sources(project)
    if not given and (project.root / "params.yaml").exists():
        config = load_config(project.root)
        if config.suite in config.suites:
            yield from _reasons(Records(project, make_plan(config, sources)))
            return
    dataset = sources.dataset(given.get("dataset", DEFAULTS["dataset"]))
    resolution = resolve_unchecked(given, dataset)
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
    """Yield lines on the settings and status of a study's cells that match `wanted`."""
    config = load_config(project.root)
    if name not in config.studies:
        raise unknown("study", name, config.studies)
    check_keys(wanted)
    # Plan the study alone, as part of a suite that has it: the default one, if possible.
    holding = [key for key, each in config.suites.items() if name in each.studies]
    suite = config.suite if config.suite in holding else next(iter(holding), name)
    whole = config.suites.get(suite, Suite(studies=[name]))
    narrowed = whole.model_copy(update={"studies": [name]})
    plan = make_plan(replace(config, suites={suite: narrowed}), Sources(project), suite)
    (study,) = plan.studies
    cells = [cell for cell in study.cells if cell.matches(wanted)]
    if not cells:
        raise ReplaybenchError(f"no cell of {name} has those settings. Give fewer.")
    for cell in cells:
        yield "Cell " + " ".join(f"{key}={as_yaml(cell.value(key))}" for key in study.axes)
        searched = dict.fromkeys(cell.searched, "until the study's search has chosen")
        yield from _table(cell.settings, cell.origins | searched, cell.idle)
        yield from (f"'{key}' {reason}." for key, reason in cell.notices.items())
        yield ""
    yield from _reasons(Records(project, plan), wanted)


def _reasons(records: Records, wanted: dict[str, Any] | None = None) -> Iterator[str]:
    """Yield a line for each study, method and cause of training."""
    counts = Counter[tuple[str, str, str]]()
    for study in records.plan.studies:
        for index, cell in enumerate(study.cells):
            if not cell.matches(wanted or {}):
                continue
            for needed in runs_of(records, study, index):
                if not records.status(needed.name).has_ended:
                    cause = retraining_reason(records, records.plan.runs[needed.name])
                    counts[study.name, cell.variant, cause] += 1
    for (name, method, cause), count in counts.items():
        runs = f"{name}: {count} run{'s' if count > 1 else ''} of {method}"
        yield f"{runs} would be trained again: {cause}." if cause else f"{runs} would be new."
    if not counts:
        yield f"Nothing of {'these' if wanted is not None else records.plan.name} is left to train."


def _table(settings: Settings, sources: dict[str, str], hidden: Iterable[str]) -> Iterator[str]:
    """Yield a line for each setting that has an effect, with its value and its source."""
    for key, value in settings.flat().items():
        if key not in hidden:
            yield f"  {key:<24} {as_yaml(value):<20} {sources.get(key, 'the default')}"
