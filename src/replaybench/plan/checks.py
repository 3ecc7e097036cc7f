"""Refuse, before any training, a report that the planned runs could not fill."""

import logging

from replaybench.errors import ReplaybenchError
from replaybench.plan.grid import Plan, StudyPlan, make_plan
from replaybench.plan.published import rows_of
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.spec.project import Project
from replaybench.spec.revision import warn_of_core_edits
from replaybench.spec.settings import Settings

log = logging.getLogger(__name__)
PROBE_FIGURES = {
    **{kind: kind for kind in ("drift", "gradient_norm", "features", "buffer_overlap")},
    **dict.fromkeys(("perturbation", "spectrum"), "perturbation"),
}


def checked_plan(project: Project, suite: str | None) -> Plan:
    """The plan that every command starts from. The user is told of what will not act."""
    plan = make_plan(load_config(project.root), Sources(project), suite)
    check_report(plan, project)
    warn_of_core_edits(project.machine.core_edits)
    for study in plan.studies:
        for notice in study.notices() if study.own else ():  # the report has those of all
            log.warning("Study %s: %s", study.name, notice)
    return plan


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
    for figure in figures:
        for cell in study.cells:
            if cell.matches(figure.where) and (need := _lacks(figure.kind, cell.settings)):
                raise ReplaybenchError(
                    f"the figure {figure.kind} needs '{need}'. Add that setting."
                )


def _lacks(kind: str, settings: Settings) -> str | None:
    if kind in PROBE_FIGURES and PROBE_FIGURES[kind] not in settings.probes:
        return f"probes: [{PROBE_FIGURES[kind]}]"
    if kind in ("task_switch", "current_task") and settings.anytime != "exact":
        return "anytime: exact"
    if kind == "incremental" and settings.anytime == "final":
        return "anytime: none"
    if kind == "compute" and settings.scored_within_tasks and settings.anytime_scope != "all":
        return "anytime_scope: all"
    return None
