"""Train one run, or a whole suite, from the caller's process and without Snakemake."""

import logging
import os
import threading
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from replaybench.api.arguments import LATEST_PLUGINS
from replaybench.config.project import Project
from replaybench.config.resolve import resolve_unchecked
from replaybench.config.setting_sources import ignored_values
from replaybench.errors import ReplaybenchError
from replaybench.plan.checks import checked_plan
from replaybench.plan.freeze import frozen
from replaybench.plan.pending import runs_left
from replaybench.plan.records import Records, read_record
from replaybench.plan.runs import Run, make_run
from replaybench.plan.sources import Sources
from replaybench.plan.studies import Config, adopt_user_plugins, load_config
from replaybench.plan.tuning import tune_finished_searches
from replaybench.provenance.revision import warn_of_core_edits
from replaybench.runner import fork_server
from replaybench.runner.failures import FAILED, UNAVAILABLE, FailureLog
from replaybench.runner.queue import Queue
from replaybench.util.yamlfile import read_yaml

log = logging.getLogger(__name__)


def plan_run(project: Project, settings: Mapping[str, Any]) -> Run:
    """Return the run that these settings describe, and warn of those that will not act."""
    adopt_user_plugins(project.root)
    sources = Sources(project)
    run = make_run(settings, sources)
    dataset = sources.dataset(run.settings.dataset)
    for key, reason in ignored_values(resolve_unchecked(settings, dataset)).items():
        log.warning("'%s' %s.", key, reason)
    return run


def train_one(
    settings: Mapping[str, Any],
    out: str | os.PathLike[str] | None,
    stop: threading.Event | None = None,
    again: bool = False,
) -> dict[str, Any]:
    """Train one run unless it has finished, and return its record; or {} if `stop` ended it."""
    project, stop = Project.here(), stop or threading.Event()
    run = plan_run(project, settings)
    warn_of_core_edits(project.machine.core_edits)
    folders = None if out is None else {run.name: Path(out).expanduser()}
    queue = Queue.of(project, [run], folders)
    paths = queue.paths(run)
    paths.require_own_folder()
    result = paths.result
    if not paths.reuse_result() or again:
        if again:
            queue.records.again.add(run.name)
        _train(queue, stop)
        result = queue.paths(run).result
    if stop.is_set() or not result.exists():
        return {}
    record, names = read_record(result), list(run.source.class_names)
    if names and record.get("class_names", names) != names:
        log.warning("The classes were renamed after this run. For the new names, train it again.")
    return record


def study_config(project: Project, study: Mapping[str, Any], name: str) -> Config:
    """Return the project's configuration, if any, with this study as one more suite."""
    file = project.root / "params.yaml"
    params = read_yaml(file) if file.is_file() else {}
    suites, studies = params.get("suites") or {}, params.get("studies") or {}
    if name in suites or name in studies:
        raise ReplaybenchError(f"params.yaml already uses the name '{name}'. Give another `name`.")
    added = {"suites": suites | {name: [name]}, "studies": studies | {name: study}, "suite": name}
    return load_config(project.root, params | added)


def build_suite(project: Project, suite: str | None, config: Config | None) -> str:
    """Train a suite's missing runs, write its report, and return its name."""
    from replaybench.report.stages import whole_report  # slow to import
    from replaybench.report.staleness import stale_stages

    plan = checked_plan(project, suite, config)
    for reason in plan.skipped.values():
        log.warning("Some cells are left out: %s", reason)
    records, failures = Records(project, plan), FailureLog()
    if left := runs_left(records):
        _train(Queue(records, left, failures), threading.Event())
    if causes := failures.read(UNAVAILABLE) | failures.read(FAILED):
        lines = [f"{name}: {cause}" for name, cause in causes.items()]
        raise ReplaybenchError("\n  ".join(["some runs failed. The others are kept.", *lines]))
    Records(project, plan).gather_borrowed()
    records = Records(project, plan)
    tune_finished_searches(records)
    if stale_stages(records) - {"track"}:
        whole_report(records)
    return plan.name


def _train(queue: Queue, stop: threading.Event) -> None:
    # A class or module of the caller's may have patched this process. That must not reach a run
    # whose record will be used again, so from then on such runs get fresh processes.
    isolate_all = bool(LATEST_PLUGINS)
    runs = queue.records.plan.runs.values()
    if any(not plugin.call_id for run in runs for plugin in run.user_plugins):
        fork_server.start_early()
    from replaybench.runner.worker import Worker  # imports torch, while the fork server starts

    with frozen(queue.records, queue.project.work / "builds" / uuid.uuid4().hex[:8]):
        Worker(queue, isolate_all=isolate_all).run(stop)
