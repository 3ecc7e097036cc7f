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
    """One worker's view. Workers share only files: records, locks and failures."""

    records: Records
    left: list[QueuedRun]
    failures: FailureLog
    out: dict[str, Path] | None = None
    """Folders of the user's choice, by the name of their run."""

    def __post_init__(self) -> None:
        self.project, self.left = self.records.project, list(self.left)
        self.error: BaseException | None = None
        """The first, if there is no suite: the worker raises it at its end."""
        self._studies = {study.name: study for study in self.records.plan.studies}
        self._locks: dict[str, Lock] = {}
        self._causes: dict[str, str] = {}
        mark_linked_folders(self.project)

    @classmethod
    def of(cls, project: Project, runs: list[Run], out: dict[str, Path] | None = None) -> "Queue":
        """Runs outside any suite. Only a folder with weights counts as finished."""
        planned = {each.name: each for run in runs for each in (run, *run.ancestors)}
        records = Records(project, Plan("", Suite(studies=[""]), {}, runs=planned))
        return cls(
            records, [QueuedRun([r.name], for_weights=True) for r in runs], FailureLog(), out
        )

    def claim_next(self) -> RunPaths | None:
        """The first run that can start now and that no other worker has."""
        self.read_failures()
        for queued in list(self.left):
            run = self._decided(queued)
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
        self._locks.pop(name).release()

    def finish(self, name: str) -> None:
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
        if added := without_repeats(planned + runs_left(self.records))[len(planned) :]:
            log.warning(
                "%s has other weights now. So that compared runs share them, %d more are trained "
                "again. 'dvc pull' before a build fetches the original weights, if they were kept.",
                name,
                len(added),
            )
            self.left = without_repeats(added + self.left)

    def fail(self, paths: RunPaths, error: BaseException) -> None:
        """Divergence is an outcome, unless it would stand against the run's earlier record."""
        name = paths.run.name
        if not self.records.plan.name:
            self.error = self.error or error
        if isinstance(error, UnavailableError):
            self.failures.add(UNAVAILABLE, error.needed, str(error))
        elif isinstance(error, DivergedError) and paths.note_divergence(
            str(error), error.made_from
        ):
            log.warning("%s: %s", name, error)
            return self.finish(name)
        else:
            self.failures.add(FAILED, name, explain(error))
        self.release(name)

    def paths(self, run: Run, for_weights: bool = True) -> RunPaths:
        if self.out and run.name in self.out:
            return RunPaths.in_folder(self.project, self.out[run.name], run)
        return RunPaths.in_project(self.project, run, self.records, for_weights)

    def _decided(self, queued: QueuedRun) -> Run | None:
        """None while its search goes on. If the search cannot end, the run leaves the queue."""
        runs = self.records.plan.runs
        if queued.study is None:
            return runs[queued.options[0]]
        study = self._studies[queued.study]
        open_trials = [name for name in study.cells[queued.cell].trials if not self._ended(name)]
        if outcome := self.records.search(study, queued.cell):
            return runs[queued.options[outcome["winner"]]]
        if any(self.failure_of(runs[name]) for name in open_trials):
            self.left.remove(queued)
        return None

    def _ended(self, name: str) -> bool:
        if not self.records.status(name).has_ended:
            self._look_again(name)
        return self.records.status(name).has_ended

    def _look_again(self, name: str) -> None:
        if self.records.again:
            self.records.again.difference_update(self.failures.read(RETRAINED))
        self.records.refresh(name)

    def read_failures(self) -> None:
        self._causes = self.failures.read(FAILED) | self.failures.read(UNAVAILABLE)

    def failure_of(self, run: Run) -> str | None:
        names = [*(each.name for each in (run, *run.ancestors)), *run.needs]
        return next(filter(None, map(self._causes.get, names)), None)

    def _first_to_train(self, run: Run, queued: QueuedRun) -> RunPaths | None:
        """The run, or its earliest ancestor whose weights are missing. None if it has ended."""
        if self.failure_of(run) or (self._ended(run.name) and not queued.for_weights):
            return None
        if queued.for_weights:
            self._look_again(run.name)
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
        """By another worker, for whom this one need not wait."""
        folders = [self.project.store(run.source.key)]
        if run.features:
            folders.append(self.project.features(run.features))
        return any(not f.exists() and self.project.is_locked(f.name) for f in folders)

    def _claim(self, name: str) -> bool:
        if name in self._locks:
            return False
        try:
            (lock := self.project.lock(name)).acquire(timeout=0)
        except TimeoutError:
            return False
        self._locks[name] = lock
        return True
