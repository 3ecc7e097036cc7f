"""Make the plan that every command starts from, and refuse a report that it could not fill."""

import functools
import itertools
import logging
from dataclasses import replace

from replaybench.config import metrics
from replaybench.config.figures import KINDS
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.expand import make_plan
from replaybench.plan.grid import Plan, StudyPlan
from replaybench.plan.published import rows_of
from replaybench.plan.quoted import quoted_by, read_quoted
from replaybench.plan.records import Records
from replaybench.plan.smoke import smoke_plan
from replaybench.plan.sources import Sources, missing_copy
from replaybench.plan.studies import Config, load_config
from replaybench.provenance.revision import warn_of_core_edits
from replaybench.util.files import locate

log = logging.getLogger(__name__)


def checked_plan(project: Project, suite: str | None, config: Config | None = None) -> Plan:
    """Plan a suite, check its tables and claims, and warn of settings that will have no effect.

    `config` replaces the project's params.yaml. In a smoke test, the plan's runs are shrunk.
    """
    sources = Sources(Project(project.root))
    plan = make_plan(config or load_config(project.root), sources, suite)
    check_report(plan, project)
    warn_of_core_edits(project.machine.core_edits)
    for study in plan.studies:
        for notice in study.notices() if study.own else ():  # the report shows those of all
            log.warning("Study %s: %s", study.name, notice)
    _warn_of_unused_quotes(plan, project)
    _skip_runs_without_data(plan, project)
    if not project.is_smoke:
        return plan
    small = smoke_plan(plan, sources)
    if not small.runs:
        reasons = " ".join(plan.skipped.values())
        raise ReplaybenchError(f"a smoke test has nothing to try. {reasons}")
    return small


def _skip_runs_without_data(plan: Plan, project: Project) -> None:
    """Where a dataset has no download and no copy here, keep only the runs that have ended."""
    records = functools.cache(lambda: Records(project, plan))
    for study in plan.studies:
        for index, cell in enumerate(study.cells):
            if not cell.candidates:
                continue
            source = plan.runs[cell.candidates[0].finals[0]].source
            if not (error := missing_copy(Project(project.root), source)):
                continue
            chosen = records().chosen(study, index)
            ended = [records().status(n).has_ended for n in chosen.finals] if chosen else [False]
            if not all(ended):
                plan.skipped[error.needed] = str(error)
                kept = [
                    replace(each, finals=list(itertools.compress(each.finals, ended)))
                    for each in cell.candidates
                ]
                study.cells[index] = replace(cell, candidates=kept if any(ended) else [])


def _warn_of_unused_quotes(plan: Plan, project: Project) -> None:
    for name in {study.study.quoted for study in plan.studies if study.study.quoted}:
        quoting = (study for study in plan.studies if study.study.quoted == name)
        used = {each.line for study in quoting for each in quoted_by(study, project)}
        if lines := [q.line for q in read_quoted(locate(name, project.root)) if q.line not in used]:
            log.warning("%s: these lines agree with no cell, and are left out: %s", name, lines)


def check_report(plan: Plan, project: Project) -> None:
    """Refuse tables, figures, claims and quoted numbers that the planned runs cannot support."""
    for study in plan.studies:
        try:
            _check_study(study, project)
        except ReplaybenchError as error:
            raise ReplaybenchError(f"study {study.name}: {error}") from None


def _check_study(study: StudyPlan, project: Project) -> None:
    tables, figures = study.study.tables, study.study.figures
    for reference in study.study.published:
        rows_of(project, reference)
    quoted_by(study, project)
    for names in [t.name for t in tables], [f.name or f.kind for f in figures]:
        if len(set(names)) < len(names):
            twice = max(names, key=names.count)
            raise ReplaybenchError(f"two tables or figures are named '{twice}'. Rename one.")
    for name in itertools.chain(*(t.metrics for t in tables), *(f.metrics for f in figures)):
        metrics.find(name)
    for table in tables:
        shown = (cell.settings for cell in study.cells if cell.matches(table.where))
        if "Class-IL" in table.headings.values() and any(s.predict_over == "task" for s in shown):
            raise ReplaybenchError(
                "a run with 'predict_over: task' has no Class-IL accuracy. Show Task-IL instead."
            )
    for claim in study.study.claims:
        if metrics.find(claim.metric).better is None:
            raise ReplaybenchError(
                f"a claim cannot be about '{claim.metric}', since neither more nor less of it is "
                "better. Use another metric, and show this one in a table."
            )
    for figure in figures:
        if figure.kind not in KINDS:
            raise unknown("kind of figure", figure.kind, KINDS)
        for cell in study.cells:
            if cell.matches(figure.where) and (need := KINDS[figure.kind].lacks(cell.settings)):
                raise ReplaybenchError(
                    f"the figure {figure.kind} needs '{need}'. Add that setting."
                )
