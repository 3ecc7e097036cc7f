"""The runs that any number of workers take from, each run once, and parents first."""

import logging
from dataclasses import dataclass
from pathlib import Path

from replaybench.config.project import Project
from replaybench.errors import DivergedError, UnavailableError, explain
from replaybench.plan.grid import Plan
from replaybench.plan.pending import QueuedRun, runs_left, without_repeats
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plan.studies import Suite
from replaybench.runner.failures import FAILED, RETRAINED, UNAVAILABLE, FailureLog
from replaybench.runner.linked_folders import mark_linked_folders
from replaybench.runner.paths import RunPaths
from replaybench.util.locks import Lock

log = logging.getLogger(__name__)


@dataclass
class Queue:
    """One worker's view of the runs that are `left`. Workers share only files and locks."""

    records: Records
    left: list[QueuedRun]
    failures: FailureLog
    out: dict[str, Path] | None = None
    """Folders of the user's choice, by the name of their run."""

    def __post_init__(self) -> None:
        self.project, self.left = self.records.project, list(self.left)
        self.error: BaseException | None = None
        """Outside a suite: the first error, which the worker raises at its end."""
        self._studies = {study.name: study for study in self.records.plan.studies}
        self._locks: dict[str, Lock] = {}
        self._causes: dict[str, str] = {}
        mark_linked_folders(self.project)

    @classmethod
    def of(cls, project: Project, runs: list[Run], out: dict[str, Path] | None = None) -> "Queue":
        """Return a queue of runs outside any suite, which need their weights to count as done."""
        planned = {each.name: each for run in runs for each in (run, *run.ancestors)}
        records = Records(project, Plan("", Suite(studies=[""]), {}, runs=planned))
        queued = [QueuedRun([run.name], for_weights=True) for run in runs]
        return cls(records, queued, FailureLog(), out)

    def claim_next(self) -> RunPaths | None:
        """Lock and return the first run that can start now. Runs that have ended are dropped."""
        self.read_failures()
        for queued in list(self.left):
            run = self._chosen_run(queued)
            if run is None:
                continue
            paths = self._first_to_train(run, queued)
            if paths is None:
                self.left.remove(queued)
            elif not self._inputs_are_being_made(paths.run) and self._claim(paths.run.name):
                if self._first_to_train(run, queued) == paths:  # or it has just ended elsewhere
                    return paths
                self.release(paths.run.name)
        return None

    def release(self, name: str) -> None:
        """Unlock a claimed run, so that any worker may take it."""
        self._locks.pop(name).release()

    def finish(self, name: str) -> None:
        """Unlock a claimed run that has ended."""
        if name in self.records.again:
            self.failures.add(RETRAINED, name)
        self._requeue_children(name)
        self.release(name)

    def _requeue_children(self, name: str) -> None:
        """If this run now has other weights, add the finished runs that began with its old ones."""
        before = self.records
        if not any(before.status(each).has_ended for each in before.children.get(name, ())):
            return
        planned = runs_left(before)
        self.records = Records(self.project, before.plan, before.again)
        added = without_repeats(planned + runs_left(self.records))[len(planned) :]
        if added:
            log.warning(
                "%s has other weights now. So that compared runs share them, %d more are trained "
                "again. 'dvc pull' before a build fetches the original weights, if they were kept.",
                name,
                len(added),
            )
            self.left = without_repeats(added + self.left)

    def fail(self, paths: RunPaths, error: BaseException) -> None:
        """Log the failure of a claimed run, and unlock it.

        Divergence counts as a result, unless the run has an earlier record.
        """
        name = paths.run.name
        if not self.records.plan.name:
            self.error = self.error or error
        if isinstance(error, UnavailableError):
            self.failures.add(UNAVAILABLE, error.needed, str(error))
        elif isinstance(error, DivergedError) and paths.record_divergence(
            str(error), error.made_from
        ):
            log.warning("%s: %s", name, error)
            return self.finish(name)
        else:
            self.failures.add(FAILED, name, explain(error))
        self.release(name)

    def paths(self, run: Run, for_weights: bool = True) -> RunPaths:
        """Return the places of a run's files."""
        if self.out and run.name in self.out:
            return RunPaths.in_folder(self.project, self.out[run.name], run)
        return RunPaths.in_project(self.project, run, self.records, for_weights)

    def _chosen_run(self, queued: QueuedRun) -> Run | None:
        """Return the run, or None while its search goes on. Drop it if that cannot end."""
        runs = self.records.plan.runs
        if queued.study is None:
            return runs[queued.options[0]]
        study = self._studies[queued.study]
        open_trials = [
            name for name in study.cells[queued.cell].trials if not self._has_ended(name)
        ]
        if outcome := self.records.search(study, queued.cell):
            return runs[queued.options[outcome["winner"]]]
        if any(self.failure_of(runs[name]) for name in open_trials):
            self.left.remove(queued)
        return None

    def _has_ended(self, name: str) -> bool:
        if not self.records.status(name).has_ended:
            self._refresh(name)
        return self.records.status(name).has_ended

    def _refresh(self, name: str) -> None:
        if self.records.again:
            self.records.again.difference_update(self.failures.read(RETRAINED))
        self.records.refresh(name)

    def read_failures(self) -> None:
        """Read the failures that all workers have logged so far, for `failure_of`."""
        self._causes = self.failures.causes()

    def failure_of(self, run: Run) -> str | None:
        """Return why the run cannot be trained: it, an ancestor or their data has failed."""
        names = [*(each.name for each in (run, *run.ancestors)), *run.needs]
        return next(filter(None, map(self._causes.get, names)), None)

    def _first_to_train(self, run: Run, queued: QueuedRun) -> RunPaths | None:
        """Return the run, or its earliest ancestor that lacks weights; None if it has ended."""
        if self.failure_of(run) or (self._has_ended(run.name) and not queued.for_weights):
            return None
        if queued.for_weights:
            self._refresh(run.name)
        first = None
        for each in (run, *run.ancestors):
            paths = self.paths(each, for_weights=queued.for_weights or each is not run)
            if each.name not in self.records.again:
                if paths.reuse_result():
                    if not paths.record:
                        self._requeue_children(each.name)
                    break
                if self.records.status(each.name).divergence:
                    return None
            first = paths
        return first

    def _inputs_are_being_made(self, run: Run) -> bool:
        """Return whether another worker is making the run's data, so that it would wait."""
        folders = [self.project.store(run.source.key)]
        if run.features:
            folders.append(self.project.features(run.features))
        return any(not f.exists() and self.project.is_locked(f.name) for f in folders)

    def _claim(self, name: str) -> bool:
        if name in self._locks:
            return False
        lock = self.project.lock(name)
        try:
            lock.acquire(timeout=0)
        except TimeoutError:
            return False
        self._locks[name] = lock
        return True
