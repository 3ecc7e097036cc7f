"""One run inside a process: start or resume it, advance it, save it, finish it."""

import logging
import time
from dataclasses import asdict, replace
from typing import Any

import torch

from replaybench.data.features import Features
from replaybench.data.store import Store
from replaybench.engine import state
from replaybench.engine.loop import Training
from replaybench.errors import ReplaybenchError
from replaybench.files import write_json
from replaybench.jobs.devices import Lane, Mode, choose_mode
from replaybench.jobs.order import Order
from replaybench.jobs.prepare import ensure_features, ensure_store, ensure_stream
from replaybench.jobs.provenance import now, provenance
from replaybench.plan.project import WEIGHTS, Project, task_file
from replaybench.plan.records import RECORD_FORMAT, checksum, read_record
from replaybench.plan.runs import code_of
from replaybench.streams.stream import Stream

log = logging.getLogger(__name__)
PROGRESS_SECONDS = 30


class Attempt:
    def __init__(self, order: Order, project: Project):
        self.order, self.project = order, project
        run = order.run
        if code_of(run.settings) != run.code_hash:
            raise ReplaybenchError("the code changed after this run was planned. Run again.")
        store = Store(ensure_store(project, run.source))
        stream = Stream.load(ensure_stream(project, run))
        features = Features(ensure_features(project, run)) if run.features else None
        parent = project.runs / run.parent.name if run.parent else None
        saved, about = self._read_checkpoint()
        earlier = Mode(**about["mode"]) if saved else None
        mode = choose_mode(project.machine, run.settings, earlier)
        self.lane = Lane(mode, run.settings)
        with self.lane.entered():
            device = torch.device(mode.device)
            self.training = Training(
                run.located, store, stream, device, mode.execution, features, parent
            )
            if saved:
                self.training.restore(saved)
        self.provenance = provenance(run, self.mode, store.content, project.root)
        if parent:
            made = read_record(parent / "result.json")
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
        verb = f"resumed at step {self._first_step}" if saved else "started"
        log.info("%s: %s (%s, %s)", run.name, verb, self.mode.device, self.mode.execution)
        self._steps = iter(self.training)
        self._began = self._saved = self._shown = time.monotonic()

    @property
    def mode(self) -> Mode:
        return replace(self.lane.mode, execution=self.training.execution)

    def advance(self) -> bool:
        """Take one step. Return whether the run has ended."""
        with self.lane.entered():
            if next(self._steps, "end") == "end":
                self._finish()
                return True
        clock = time.monotonic()
        if clock - self._saved >= self.project.machine.checkpoint_seconds:
            self.save()
        if clock - self._shown >= PROGRESS_SECONDS:
            self._show_progress(clock)
        return False

    def save(self) -> None:
        run = self.order.run
        about = {"run_id": run.run_id, "code_hash": run.code_hash, "mode": asdict(self.mode)}
        with self.lane.entered():
            self.training.check_finite()
            snapshot = self.training.snapshot()
        state.save(snapshot, about | {"provenance": self.provenance}, self.order.checkpoint)
        self._saved = time.monotonic()

    def _read_checkpoint(self) -> tuple[state.State | None, dict[str, Any]]:
        try:
            saved, about = state.load(self.order.checkpoint)
        except FileNotFoundError:
            return None, {}
        except state.DAMAGE as error:
            log.warning("%s is damaged (%s); starting afresh", self.order.checkpoint, error)
            return None, {}
        self.order.check_same(about["run_id"], about["code_hash"])
        ended = int(saved["progress/segment"]) * self.order.run.settings.task_checkpoints
        if not all((self.order.folder / task_file(task)).exists() for task in range(ended)):
            log.warning("%s lacks its earlier tasks' weights; starting afresh", self.order.folder)
            return None, {}
        return saved, about

    def _show_progress(self, clock: float) -> None:
        self._shown = clock
        done, total = self.training.progress.steps, sum(self.training.schedule.steps)
        rate = (done - self._first_step) / (clock - self._began)
        left = f"{duration((total - done) / rate)} left" if rate and done < total else "finishing"
        log.info("%s: step %d of %d, %s", self.order.run.name, done, total, left)

    def _save_weights(self, name: str) -> None:
        about = {
            "settings": self.order.run.settings.flat(),
            "class_order": self.training.stream.class_order.tolist(),
            "shape": self.training.model.shape,
        }
        state.save(self.training.weights(), about, self.order.folder / name)

    def _finish(self) -> None:
        run, training = self.order.run, self.training
        self._save_weights(WEIGHTS)
        record = {
            "format": RECORD_FORMAT,
            "run_id": run.run_id,
            "code_hash": run.code_hash,
            "settings": run.settings.flat(),
            "provenance": self.provenance | asdict(self.mode) | {"finished": now()},
            **training.results(),
        }
        write_json(self.order.result, record | {"checksum": checksum(record)})
        self.order.deliver()
        taken = duration(time.monotonic() - self._began)
        log.info("%s: accuracy %.1f%%, after %s", run.name, record["final_acc"], taken)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
