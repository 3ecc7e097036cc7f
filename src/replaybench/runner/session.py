"""One run inside a process: start or resume it, advance it, save it, finish it."""

import contextlib
import itertools
import json
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from replaybench.config.project import PREDICTIONS, RESULT, WEIGHTS, task_file
from replaybench.core import state
from replaybench.data.cache import DatasetCache
from replaybench.data.features import Features
from replaybench.engine.loop import Training
from replaybench.errors import DivergedError, ReplaybenchError, RestartError, explain
from replaybench.plan.explain import describe_changes
from replaybench.plan.made_from import RECORD_FORMAT, Origin, origin_of
from replaybench.plan.records import checksum, read_record
from replaybench.plan.runs import MadeFrom, hash_of, kind_of, planned_origin
from replaybench.plugins import registry
from replaybench.plugins.run_inputs import InputRecorder
from replaybench.provenance.user_files import OBSERVED
from replaybench.runner.devices import DeviceContext, Mode, choose_mode
from replaybench.runner.paths import RunPaths
from replaybench.runner.prepare import (
    ensure_cache,
    ensure_features,
    ensure_stream,
    pinned,
    stream_for,
)
from replaybench.runner.record_metadata import now, provenance
from replaybench.streams.stream import Stream
from replaybench.util.console import duration
from replaybench.util.files import write_json

log = logging.getLogger(__name__)
PROGRESS_SECONDS = 30
FEWEST_TIMED_STEPS = 50
CHECKED_STEPS = 3  # after a checkpoint, which a resumed run should repeat bit for bit


class RunSession:
    """A run that is being trained in this process.

    `sharing` says that other runs use the GPU, if there is one. A run that has the process to
    itself is given a `recorder` that is recording already. Raises `RestartError` if the run must be
    opened again.
    """

    def __init__(
        self,
        paths: RunPaths,
        sharing: bool = False,
        eager: bool = False,
        recorder: InputRecorder | None = None,
    ):
        self.paths, self.project, self._eager = paths, paths.project, eager
        self._has_own_process, self._has_warned = recorder is not None, False
        self.recorder = recorder or registry.recorder_for(registry.of_run(paths.run.settings))
        with self.recorder.recording():
            self._open(sharing)

    def _open(self, sharing: bool) -> None:
        paths, run, project = self.paths, self.paths.run, self.project
        self.folder, self.ended = paths.training_folder, False
        if planned_origin(run.settings, run.parent) != run.made_from:
            raise ReplaybenchError("the code changed after this run was planned. Run again.")
        store = DatasetCache(ensure_cache(project, run.source))
        if any(part.kind == "scenario" for part in run.user_plugins):
            stream = stream_for(run, store)  # a stored one would not say what it was made from
        else:
            stream = Stream.load(ensure_stream(project, run))
        features = Features(ensure_features(project, run)) if run.features else None
        parent = paths.parent.folder if paths.parent else None
        saved, about = self._read_checkpoint()
        self._inherited = about.get("made_from", {})
        self.recorder.written.update(map(Path, about.get("written", ())))
        if parent:
            self._inherited |= origin_of(parent / RESULT).entries("model", *OBSERVED)
        earlier = Mode(**about["mode"]) if saved else None
        asked = Mode(**run.mode) if run.mode else None
        mode = choose_mode(project.machine, run.settings, earlier or asked)
        mode = replace(mode, execution="eager") if self._eager else mode
        self.slot = DeviceContext(mode)
        try:
            with self.slot.entered(), pinned(project, (run, *run.ancestors)[-1].backbone_model):
                self.training = Training(
                    mode.apply(run.located),
                    store,
                    stream,
                    torch.device(mode.device),
                    mode.execution,
                    features=features,
                    parent=parent,
                    sharing=sharing and mode.device == "cuda",
                    modules=self.recorder.modules,
                )
                if saved:
                    self._restore(saved)
        except BaseException:
            self.slot.release()
            raise
        used = [run.encoder_model, run.backbone_model if run.settings.pretrained else None]
        self._inherited |= {f"model {m}": project.pinned_revision(m) for m in used if m}
        self.provenance = provenance(run, self.mode, store.content)
        if run.user_plugins:
            self.provenance["own_process"] = self._has_own_process
        if project.is_smoke:
            self.provenance["smoke"] = True
        if features:
            self.provenance["encoder"] = features.made_with
        if parent:
            made = read_record(parent / RESULT)
            self.provenance["parent"] = {
                key: made[key] for key in ("run_id", "code_hash", "weights_sha256")
            }
        if run.settings.task_checkpoints:
            self.training.on_task_end = lambda task: self._save_weights(task_file(task))
        self._first_step = self.training.progress.steps
        if earlier:
            self.provenance["started"] = about["provenance"]["started"]
            resumed = {"step": self._first_step, **asdict(earlier)}
            self.provenance["resumed"] = [*about["provenance"]["resumed"], resumed]
            if earlier != self.mode:
                log.warning(
                    "It began as %s and goes on as %s; rounding differs", earlier, self.mode
                )
        unit, self._done_before, _ = self.place
        verb = f"resumed at {unit} {self._done_before}" if saved else "started"
        log.info("%s: %s (%s, %s)", run.name, verb, self.mode.device, self.mode.execution)
        self.busy_seconds = 0.0
        self._steps_tell_the_work = not registry.method_of(run.settings).about.final_only
        self._steps = iter(self.training)
        self._began = self._saved = self._shown = time.monotonic()
        alike = earlier == self.mode and all(
            about["provenance"][key] == self.provenance[key] for key in ("processor", "versions")
        )
        if alike and "witness" in about:
            self._check_resumption(about["witness"])

    def _restore(self, saved: state.State) -> None:
        try:
            self.training.restore(saved)
        except (ReplaybenchError, AttributeError, LookupError, TypeError, ValueError) as error:
            if not self.paths.run.user_plugins:
                raise
            log.warning("Its checkpoint cannot be restored (%s); starting afresh", explain(error))
            self.paths.checkpoint.unlink()
            raise RestartError from error

    def _check_resumption(self, expected: str) -> None:
        """Compare the first steps after a resumption with those that followed the checkpoint.

        If they differ, the run is resumed a second time. If that differs again, its steps do not
        repeat bit for bit, and it goes on. If it gives the same, the checkpoint lacks some state,
        and the run starts afresh; but only once, so that it ends under any time limit.
        """
        found, file = self._digest_after_steps(), self.paths.resume_check
        if found == expected:
            return
        earlier = json.loads(file.read_bytes()) if file.exists() else {}
        if not earlier.get("settled") and earlier.get("expected") != expected:
            write_json(file, {"expected": expected, "found": found})
        elif earlier.get("found") == found:
            log.warning(
                "%s: it goes on otherwise than it did after its checkpoint, so some of its state "
                "is in no attribute, as in a file or a tensor's hook; starting afresh",
                self.paths.run.name,
            )
            write_json(file, {"settled": True})
            self.paths.checkpoint.unlink()
        else:
            log.warning("%s: its steps do not repeat bit for bit; it goes on", self.paths.run.name)
            write_json(file, {"settled": True})
            self.provenance["resumed"][-1]["exact"] = False
            return
        self.close()
        raise RestartError

    def _digest_after_steps(self) -> str:
        """Take a few steps, and return the hash of the weights."""
        with self._entered():
            list(itertools.islice(self._steps, CHECKED_STEPS))
            return self.training.weights_digest()

    @property
    def mode(self) -> Mode:
        return replace(self.slot.mode, execution=self.training.execution)

    @property
    def made_from(self) -> MadeFrom:
        """The inputs that this run has read so far, each with its hash."""
        read = self.recorder.entries(final=self.share_done == 1)
        found = self.recorder.without_output(self._inherited) | read
        if any(kind_of(entry) in OBSERVED for entry in found):
            found |= self.recorder.places_of_plugins()
        return self.paths.run.made_from | dict(sorted(found.items()))

    @property
    def place(self) -> tuple[str, int, int]:
        """The unit of progress, how many are done, and of how many. Some runs take no steps."""
        now, steps = self.training.progress, self.training.schedule.steps
        return ("step", now.steps, sum(steps)) if any(steps) else ("task", now.segment, len(steps))

    @property
    def share_done(self) -> float:
        _, done, total = self.place
        return done / total

    @property
    def share_timed(self) -> float:
        """Of the run's work, what `busy_seconds` paid for; 0 if its steps do not tell."""
        if self._done_before == 0 and self.ended:
            return 1
        steps = self.training.progress.steps - self._first_step
        if steps < FEWEST_TIMED_STEPS or not self._steps_tell_the_work:
            return 0
        return steps / sum(self.training.schedule.steps)

    def advance(self) -> bool:
        """Take one step. Return whether the run has ended."""
        start = time.monotonic()
        with self._entered():
            ended = next(self._steps, False) is False
            clock = time.monotonic()
            self.busy_seconds += clock - start
            if ended:
                self._finish()
                return True
        if clock - self._saved >= self.project.machine.checkpoint_seconds:
            self.save()
        if clock - self._shown >= PROGRESS_SECONDS:
            self._show_progress(clock)
        return False

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        try:
            with self.slot.entered(), self.recorder.recording():
                yield
        except DivergedError as error:
            error.made_from = self.made_from
            raise

    def save(self, last: bool = False) -> bool:
        """Write a checkpoint, and return whether the run's state could be saved.

        If it is the `last`, the process may be killed at any moment.
        """
        self._saved, is_users = time.monotonic(), bool(self.paths.run.user_plugins)
        with self._entered():
            self.training.check_finite()
            try:
                snapshot = self.training.snapshot()
            except state.UnsaveableError as error:
                if not self._has_warned:
                    name = self.paths.run.name
                    log.warning("%s: it will start again if it is interrupted: %s", name, error)
                self._has_warned = True
                return False
        about: dict[str, Any] = {"run_id": self.paths.run.run_id, "made_from": self.made_from}
        about |= {"mode": asdict(self.mode), "provenance": self.provenance}
        about["written"] = sorted(map(str, self.recorder.written))
        if last or not is_users:
            state.save(snapshot, about, self.paths.checkpoint)
        if is_users:
            about["witness"] = self._digest_after_steps()
            state.save(snapshot, about, self.paths.checkpoint)
        self._saved = time.monotonic()
        return True

    def stop(self) -> None:
        """Save the run, which is about to be interrupted, and say where it stands."""
        place = self.place[:2]
        if self.save(last=True):
            log.info("%s: saved at %s %d; run again to resume", self.paths.run.name, *place)

    def close(self) -> None:
        """Free the run's graphs now, and not whenever the collector finds them."""
        with self.slot.entered():
            self.training.stepper.release()
        self.slot.release()

    def _read_checkpoint(self) -> tuple[state.State | None, dict[str, Any]]:
        try:
            saved, about = state.load(self.paths.checkpoint)
        except FileNotFoundError:
            return None, {}
        except state.DAMAGE as error:
            log.warning("%s is damaged (%s); starting afresh", self.paths.checkpoint, error)
            return None, {}
        if about["run_id"] != self.paths.run.run_id:
            raise self.paths.taken("settings")
        if "made_from" not in about or (changed := self._changes(about["made_from"])):
            cause = changed if "made_from" in about else "replaybench has been upgraded"
            log.warning("Since its checkpoint, %s; starting afresh", cause)
            return None, {}
        if parent := self.paths.parent:
            began_with = about["provenance"]["parent"]["weights_sha256"]
            if began_with != origin_of(parent.result).weights:
                log.warning("Since its checkpoint, its parent has other weights; starting afresh")
                return None, {}
        ended = int(saved["progress/segment"]) if self.paths.run.settings.task_checkpoints else 0
        if not all((self.folder / task_file(task)).exists() for task in range(ended)):
            log.warning("%s lacks its earlier tasks' weights; starting afresh", self.folder)
            return None, {}
        return saved, about

    def _changes(self, made_from: MadeFrom) -> str:
        registry.user_files().cached_hash.cache_clear()
        origin, run = Origin(made_from, {}), self.paths.run
        return describe_changes(origin.changes(run, self.project), origin, run)

    def _show_progress(self, clock: float) -> None:
        self._shown = clock
        unit, done, total = self.place
        rate = (done - self._done_before) / (clock - self._began)
        left = f"{duration((total - done) / rate)} left" if rate and done < total else "finishing"
        log.info("%s: %s %d of %d, %s", self.paths.run.name, unit, done, total, left)

    def _save_weights(self, name: str) -> None:
        self.training.save_weights(
            self.folder / name, self.paths.run.settings, self.paths.run.run_id
        )

    def _finish(self) -> None:
        run, training = self.paths.run, self.training
        self._save_weights(WEIGHTS)
        training.save_predictions(self.folder / PREDICTIONS)
        results = training.results()
        made_from = self.paths.with_attempt(self.made_from, results["weights_sha256"])
        ending = {"captured_share": training.captured_share, "finished": now()}
        record = {
            "format": RECORD_FORMAT,
            "run_id": run.run_id,
            "code_hash": hash_of(made_from),
            "made_from": made_from,
            "settings": run.settings.flat(),
            "provenance": self.provenance | asdict(self.mode) | ending,
            "class_names": training.class_names,
            **results,
        }
        write_json(self.folder / RESULT, record | {"checksum": checksum(record)})
        self.paths.keep(hash_of(made_from))
        if changed := self._changes(made_from):  # the record is true, but not of the planned run
            raise ReplaybenchError(f"{changed} after this run was planned. Run again.")
        self.ended = True
        taken = duration(time.monotonic() - self._began)
        log.info("%s: accuracy %.1f%%, after %s", run.name, record["final_acc"], taken)
