"""Refuse, before any training, a report that the planned runs could not fill."""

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
    """The plan that every command starts from. The user is told of what will not act."""
    sources = Sources(Project(project.root))
    plan = make_plan(config or load_config(project.root), sources, suite)
    check_report(plan, project)
    warn_of_core_edits(project.machine.core_edits)
    for study in plan.studies:
        for notice in study.notices() if study.own else ():  # the report has those of all
            log.warning("Study %s: %s", study.name, notice)
    _warn_of_unused_figures(plan, project)
    _skip_runs_without_data(plan, project)
    if not project.is_smoke:
        return plan
    small = smoke_plan(plan, sources)
    if not small.runs:
        raise ReplaybenchError(
            " ".join(["a smoke test has nothing to try.", *plan.skipped.values()])
        )
    return small


def _skip_runs_without_data(plan: Plan, project: Project) -> None:
    """Data with no download is planned for the sake of its records. Its other runs are left out."""
    records = functools.cache(lambda: Records(project, plan))
    for study in plan.studies:
        for index, cell in enumerate(study.cells):
            runs = [plan.runs[each.finals[0]] for each in cell.candidates[:1]]
            if not runs or not (error := missing_copy(Project(project.root), runs[0].source)):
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


def _warn_of_unused_figures(plan: Plan, project: Project) -> None:
    for name in {study.study.quoted for study in plan.studies if study.study.quoted}:
        quoting = (study for study in plan.studies if study.study.quoted == name)
        used = {each.line for study in quoting for each in quoted_by(study, project)}
        if lines := [q.line for q in read_quoted(locate(name, project.root)) if q.line not in used]:
            log.warning("%s: these lines agree with no cell, and are left out: %s", name, lines)


def check_report(plan: Plan, project: Project) -> None:
    for study in plan.studies:
        try:
            _check(study, project)
        except ReplaybenchError as error:
            raise ReplaybenchError(f"study {study.name}: {error}") from None


def _check(study: StudyPlan, project: Project) -> None:
    for reference in study.study.published:
        rows_of(project, reference)
    figures = study.study.figures
    for names in [t.name for t in study.study.tables], [f.name or f.kind for f in figures]:
        if len(set(names)) < len(names):
            twice = max(names, key=names.count)
            raise ReplaybenchError(f"two tables or figures are named '{twice}'. Rename one.")
    named = [each.metrics for each in study.study.tables] + [each.metrics for each in figures]
    for name in itertools.chain(*named, (claim.metric for claim in study.study.claims)):
        metrics.find(name)
    for table in study.study.tables:
        shown = (cell.settings for cell in study.cells if cell.matches(table.where))
        if "Class-IL" in table.headings.values() and any(s.predict_over == "task" for s in shown):
            raise ReplaybenchError(
                "a run with 'predict_over: task' has no Class-IL accuracy. Show Task-IL instead."
            )
    if study.study.quoted:
        quoted_by(study, project)
    for figure in figures:
        if figure.kind not in KINDS:
            raise unknown("kind of figure", figure.kind, KINDS)
        for cell in study.cells:
            if cell.matches(figure.where) and (need := KINDS[figure.kind].lacks(cell.settings)):
                raise ReplaybenchError(
                    f"the figure {figure.kind} needs '{need}'. Add that setting."
                )
