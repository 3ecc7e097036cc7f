"""Train one run in this process: start or resume it, step it, save it and write its results."""

import contextlib
import itertools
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
from replaybench.plan.made_from import RECORD_FORMAT, origin_of
from replaybench.plan.records import checksum
from replaybench.plan.runs import MadeFrom, hash_of, kind_of, planned_origin
from replaybench.plugins import registry
from replaybench.plugins.run_inputs import InputRecorder
from replaybench.provenance.user_files import OBSERVED
from replaybench.runner import checkpoint, prepare
from replaybench.runner.devices import DeviceContext, Mode, choose_mode
from replaybench.runner.paths import RunPaths
from replaybench.runner.progress import ProgressMeter, Timing
from replaybench.runner.record_metadata import now, provenance
from replaybench.streams.stream import Stream
from replaybench.util.console import duration
from replaybench.util.files import write_json

log = logging.getLogger(__name__)
PROGRESS_SECONDS = 30


class RunSession:
    """A run that is being trained in this process. Call `advance` until it returns True.

    Args:
        paths: The run and its files.
        shares_gpu: Whether other runs use the GPU, if there is one.
        eager: Whether to do without CUDA graphs and the CPU kernels.
        recorder: For a run that has the process to itself, one that is recording already.

    Raises:
        RestartError: If the run must be opened again.
    """

    def __init__(
        self,
        paths: RunPaths,
        shares_gpu: bool = False,
        eager: bool = False,
        recorder: InputRecorder | None = None,
    ):
        self.paths, self.run, self.project = paths, paths.run, paths.project
        self._shares_gpu, self._eager = shares_gpu, eager
        self._has_own_process = recorder is not None
        self._has_warned = self.ended = False
        self.recorder = recorder or registry.recorder_for(registry.of_run(self.run.settings))
        with self.recorder.recording():
            self._open()

    def _open(self) -> None:
        run, project = self.run, self.project
        if planned_origin(run.settings, run.parent) != run.made_from:
            raise ReplaybenchError("the code changed after this run was planned. Run again.")
        cache = DatasetCache(prepare.ensure_cache(project, run.source))
        if any(plugin.kind == "scenario" for plugin in run.user_plugins):
            stream = prepare.stream_for(run, cache)  # a stored one would not say what it had read
        else:
            stream = Stream.load(prepare.ensure_stream(project, run))
        features = Features(prepare.ensure_features(project, run)) if run.features else None
        saved, metadata = checkpoint.load_checkpoint(self.paths)
        self.recorder.written.update(map(Path, metadata.get("written", ())))

        preferred = metadata["mode"] if saved else run.mode
        mode = choose_mode(project.machine, run.settings, Mode(**preferred) if preferred else None)
        self.device = DeviceContext(replace(mode, execution="eager") if self._eager else mode)
        try:
            self._build_training(cache, stream, features, saved)
            self._earlier_inputs = metadata.get("made_from", {}) | self._inherited_inputs()
            self.provenance = provenance(self.paths, self.mode, cache, features)
            if run.user_plugins:
                self.provenance["own_process"] = self._has_own_process
            self._start_steps(resumed=bool(saved))
            if saved:
                self._check_resumption(metadata)
        except BaseException:
            self.device.release()
            raise

    def _build_training(
        self,
        cache: DatasetCache,
        stream: Stream,
        features: Features | None,
        saved: state.State | None,
    ) -> None:
        run, mode = self.run, self.device.mode
        backbone = (run, *run.ancestors)[-1].backbone_model
        with self.device.entered(), prepare.pinned(self.project, backbone):
            self.training = Training(
                mode.apply(run.located),
                cache,
                stream,
                torch.device(mode.device),
                mode.execution,
                features=features,
                parent=self.paths.parent.folder if self.paths.parent else None,
                sharing=self._shares_gpu and mode.device == "cuda",
                modules=self.recorder.modules,
            )
            if saved:
                self._restore(saved)
        if run.settings.task_checkpoints:
            self.training.on_task_end = lambda task: self._save_weights(task_file(task))

    def _restore(self, saved: state.State) -> None:
        try:
            self.training.restore(saved)
        except (ReplaybenchError, AttributeError, LookupError, TypeError, ValueError) as error:
            if not self.run.user_plugins:
                raise
            log.warning("Its checkpoint cannot be restored (%s); starting afresh", explain(error))
            self.paths.checkpoint.unlink()
            raise RestartError from error

    def _inherited_inputs(self) -> MadeFrom:
        """Return what the run's parent read, and the revisions of its pretrained models."""
        run, parent = self.run, self.paths.parent
        inputs = origin_of(parent.result).entries("model", *OBSERVED) if parent else {}
        backbone = run.backbone_model if run.settings.pretrained else None
        for model in filter(None, [run.encoder_model, backbone]):
            inputs[f"model {model}"] = self.project.pinned_revision(model)
        return inputs

    def _start_steps(self, resumed: bool) -> None:
        final_only = registry.method_of(self.run.settings).about.final_only
        self._meter = ProgressMeter(self.training, steps_are_even=not final_only)
        verb = f"resumed at {self._meter.unit} {self._meter.done}" if resumed else "started"
        log.info("%s: %s (%s, %s)", self.run.name, verb, self.mode.device, self.mode.execution)
        self._steps = iter(self.training)
        self._saved_at = self._logged_at = time.monotonic()

    def _check_resumption(self, metadata: dict[str, Any]) -> None:
        """Add this resumption to the provenance and, where it can be exact, test that it is."""
        earlier, earlier_mode = metadata["provenance"], Mode(**metadata["mode"])
        resumption = {"step": self.training.progress.steps, **asdict(earlier_mode)}
        self.provenance["started"] = earlier["started"]
        self.provenance["resumed"] = [*earlier["resumed"], resumption]
        expected = metadata.get(checkpoint.EXPECTED_DIGEST)
        same_machine = all(earlier[k] == self.provenance[k] for k in ("processor", "versions"))
        if earlier_mode != self.mode:
            log.warning(
                "It began as %s and goes on as %s; rounding differs", earlier_mode, self.mode
            )
        elif expected and same_machine:
            try:
                if not checkpoint.resumed_exactly(self.paths, expected, self._digest_after_steps()):
                    resumption["exact"] = False
            except RestartError:
                self.close()
                raise

    def _digest_after_steps(self) -> str:
        """Take a few steps, and return the hash of the weights."""
        with self._entered():
            list(itertools.islice(self._steps, checkpoint.CHECKED_STEPS))
            return self.training.weights_digest()

    @property
    def mode(self) -> Mode:
        """How the run executes now, which is eagerly if its fast path has failed."""
        return replace(self.device.mode, execution=self.training.execution)

    @property
    def timing(self) -> Timing:
        """How much of the run is done, and how long that took."""
        return self._meter.timing(self.ended)

    @property
    def made_from(self) -> MadeFrom:
        """The inputs that this run has read so far, each with its hash."""
        read = self.recorder.entries(final=self._meter.done == self._meter.total)
        found = self.recorder.without_output(self._earlier_inputs) | read
        if any(kind_of(entry) in OBSERVED for entry in found):
            found |= self.recorder.places_of_plugins()
        return self.run.made_from | dict(sorted(found.items()))

    def advance(self) -> bool:
        """Take one step, and return whether the run has ended."""
        start = time.monotonic()
        with self._entered():
            ended = next(self._steps, False) is False
            clock = time.monotonic()
            self._meter.busy_seconds += clock - start
            if ended:
                self._finish()
                return True
        if clock - self._saved_at >= self.project.machine.checkpoint_seconds:
            self.save()
        if clock - self._logged_at >= PROGRESS_SECONDS:
            self._logged_at = clock
            log.info("%s: %s", self.run.name, self._meter.describe())
        return False

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        try:
            with self.device.entered(), self.recorder.recording():
                yield
        except DivergedError as error:
            error.made_from = self.made_from
            raise

    def save(self, last: bool = False) -> bool:
        """Write a checkpoint, and return whether the run's state could be saved.

        A run of user plugins then takes a few steps, and adds their outcome for a resumed run to
        compare with. The `last` checkpoint is also written before them, in case of a kill.
        """
        self._saved_at = time.monotonic()
        with self._entered():
            self.training.check_finite()
            try:
                snapshot = self.training.snapshot()
            except state.UnsaveableError as error:
                if not self._has_warned:
                    log.warning(
                        "%s: it will start again if it is interrupted: %s", self.run.name, error
                    )
                self._has_warned = True
                return False
        metadata: dict[str, Any] = {
            "run_id": self.run.run_id,
            "made_from": self.made_from,
            "mode": asdict(self.mode),
            "provenance": self.provenance,
            "written": sorted(map(str, self.recorder.written)),
        }
        if self.run.user_plugins:
            if last:
                state.save(snapshot, metadata, self.paths.checkpoint)
            metadata[checkpoint.EXPECTED_DIGEST] = self._digest_after_steps()
        state.save(snapshot, metadata, self.paths.checkpoint)
        self._saved_at = time.monotonic()
        return True

    def stop(self) -> None:
        """Save the run, which is about to be interrupted, and log where it stands."""
        place = f"{self._meter.unit} {self._meter.done}"
        if self.save(last=True):
            log.info("%s: saved at %s; run again to resume", self.run.name, place)

    def close(self) -> None:
        """Free the run's CUDA graphs and stream now, without waiting for garbage collection."""
        with self.device.entered():
            self.training.stepper.release()
        self.device.release()

    def _save_weights(self, name: str) -> None:
        file = self.paths.training_folder / name
        self.training.save_weights(file, self.run.settings, self.run.run_id)

    def _finish(self) -> None:
        """Write the weights, the predictions and, last, the record."""
        run, training, folder = self.run, self.training, self.paths.training_folder
        self._save_weights(WEIGHTS)
        training.save_predictions(folder / PREDICTIONS)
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
        write_json(folder / RESULT, record | {"checksum": checksum(record)})
        self.paths.move_into_place(hash_of(made_from))
        if changed := checkpoint.changed_inputs(self.paths, made_from):
            # The record is true, but it is not that of the run that was planned.
            raise ReplaybenchError(f"{changed} after this run was planned. Run again.")
        self.ended = True
        taken = duration(time.monotonic() - self._meter.began)
        log.info("%s: accuracy %.1f%%, after %s", run.name, record["final_acc"], taken)
