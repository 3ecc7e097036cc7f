"""A list of runs that any number of workers take from, each run once."""

import logging

from filelock import FileLock, Timeout

from replaybench.errors import DivergedError, UnavailableError, explain
from replaybench.jobs.paths import RunPaths
from replaybench.jobs.setbacks import Setbacks
from replaybench.jobs.workplan import QueuedRun
from replaybench.plan.records import Records
from replaybench.plan.runs import Run

log = logging.getLogger(__name__)
MOST_STARTS = 3  # of one run in one call


class Queue:
    """One worker's view. Workers share only files: records, locks and setbacks."""

    def __init__(self, records: Records, runs: list[QueuedRun], setbacks: Setbacks):
        self.records, self.project, self.setbacks = records, records.project, setbacks
        self.left = list(runs)
        self.failures: dict[str, str] = {}
        """This worker's own, kept here too since the disk may be full."""
        self._studies = {study.name: study for study in records.plan.studies}
        self._claims: dict[str, FileLock] = {}
        self._hopeless: set[str] = set()

    def claim_next(self) -> RunPaths | None:
        """The first run that can start now and that no other worker has."""
        self._hopeless = {*self.failures, *self.setbacks.failures(), *self.setbacks.unavailable()}
        for queued in list(self.left):
            run = self._decided(queued)
            if run is None:
                continue
            paths = None if self._is_hopeless(run) else self._first_to_train(run, queued)
            if paths is None:
                self.left.remove(queued)
            elif not self._inputs_are_being_made(paths.run) and self._claim(paths.run.name):
                return paths
        return None

    def begin(self, paths: RunPaths) -> bool:
        """Whether a claimed run may start. One that keeps killing its worker may not."""
        if self.setbacks.count_start(paths.run.name) <= MOST_STARTS:
            return True
        self.fail(paths, RuntimeError("the process that trained it died, again and again"))
        return False

    def release(self, name: str) -> None:
        if claim := self._claims.pop(name, None):
            claim.release()

    def release_all_but(self, names: set[str]) -> None:
        for name in self._claims.keys() - names:
            self.release(name)

    def fail(self, paths: RunPaths, error: Exception) -> None:
        name = paths.run.name
        if isinstance(error, DivergedError):
            log.warning("%s: %s", name, error)
            paths.note_divergence(str(error))
        elif isinstance(error, UnavailableError):
            self.setbacks.note_unavailable(error)
        else:
            self.failures[name] = explain(error)
            self.setbacks.note_failure(name, self.failures[name])
        self.release(name)

    def _decided(self, queued: QueuedRun) -> Run | None:
        """None while its search goes on. If the search cannot end, the run leaves the queue."""
        runs = self.records.plan.runs
        if queued.study is None:
            return runs[queued.options[0]]
        study = self._studies[queued.study]
        open_trials = [name for name in study.cells[queued.cell].trials if not self._ended(name)]
        if outcome := self.records.search(study, queued.cell):
            return runs[queued.options[outcome["winner"]]]
        if any(self._is_hopeless(runs[name]) for name in open_trials):
            self.left.remove(queued)
        return None

    def _ended(self, name: str) -> bool:
        if not self.records.has_ended(name):
            self.records.look_again(name)
        return self.records.has_ended(name)

    def _is_hopeless(self, run: Run) -> bool:
        names = {each.name for each in (run, *run.ancestors)}
        return not self._hopeless.isdisjoint(names | run.needs)

    def _first_to_train(self, run: Run, queued: QueuedRun) -> RunPaths | None:
        """The run, or its earliest ancestor whose weights are missing. None if it has ended."""
        suite = self.records.plan.name
        ended = self._ended(run.name)
        if self.records.divergence(run.name) or (ended and not queued.for_weights):
            return None
        paths = RunPaths.in_project(self.project, run, suite, queued.for_weights)
        if paths.deliver():
            return None
        for ancestor in run.ancestors:
            earlier = RunPaths.in_project(self.project, ancestor, suite, for_weights=True)
            if earlier.finished:
                break
            if earlier.divergence and earlier.divergence.exists():
                return None
            paths = earlier
        return None if paths.divergence and paths.divergence.exists() else paths

    def _inputs_are_being_made(self, run: Run) -> bool:
        """By another worker, for whom this one need not wait."""
        folders = [self.project.store(run.source.key)]
        if run.features:
            folders.append(self.project.features(run.features))
        return any(not f.exists() and self.project.is_locked(f.name) for f in folders)

    def _claim(self, name: str) -> bool:
        if name in self._claims:
            return False
        try:
            self._claims[name] = self.project.lock(f"claim-{name}")
            self._claims[name].acquire(timeout=0)
        except Timeout:
            del self._claims[name]
            return False
        return True
