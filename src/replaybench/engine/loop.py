"""The one training loop. It knows no method: it follows a schedule, and calls plugins' hooks."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import torch

from replaybench.core.optimizers import schedule_factor
from replaybench.core.own_steps import following_own_steps
from replaybench.core.probe import Probe
from replaybench.engine import method_checks, predictions, record
from replaybench.engine.run_state import RunState
from replaybench.errors import DivergedError
from replaybench.plugins import registry

T = TypeVar("T")
DONE = object()


class Training(RunState):
    """One run. Iterate over it to train it, and then ask for its `results`.

    `RunState` has the constructor's arguments, and saves checkpoints and weights.
    """

    on_task_end: Callable[[int], None] | None = None
    """If set, it is called with each task's index, after that task's evaluation."""

    def __iter__(self) -> Iterator[None]:
        """Train, and yield at each point where a snapshot can be taken."""
        steps = self._steps()
        while True:
            with self.modules.entered():
                ended = next(steps, DONE) is DONE
            self.peak_memory.update()
            if ended:
                return
            yield

    def _steps(self) -> Iterator[None]:
        now, schedule = self.progress, self.schedule
        while now.segment < len(schedule.steps):
            self.method.segment = schedule.segment(now.segment)
            self.method.buffer.segment = now.segment
            if not now.begun:
                self._begin_segment()
            while now.segment_steps < schedule.steps[now.segment]:
                self._step()
                if schedule.is_anytime_point(now.segment, now.segment_steps):
                    self._evaluate(task_end=False)
                yield
            yield from self._end_segment()
            now.segment += 1
            now.segment_steps = 0
            now.begun = False
            if not any(schedule.steps) and now.segment < len(schedule.steps):
                yield  # such a run has nowhere else to be stopped or saved

    def _begin_segment(self) -> None:
        self._reseed("begin")
        self.start.begin_segment(self.model, self.progress.segment)
        self.schedule.begin_segment(self.model.meter)
        self.stepper.begin_segment()
        with self._between_tasks():
            self.method.begin_segment()
        self.progress.begun = True

    @contextlib.contextmanager
    def _in_method(self) -> Iterator[None]:
        """Count the work of a method's hook, and follow any optimiser steps that it takes."""
        with self.ledger.counting():
            if self._is_users_method:
                with following_own_steps(self.method):
                    yield
            else:
                yield

    @contextlib.contextmanager
    def _between_tasks(self) -> Iterator[None]:
        """Run `begin_segment` or `end_segment`, and then take up any layers that it has added."""
        with self._in_method():
            yield
        self.method.adopt_modules()

    def _step(self) -> None:
        now, schedule, buffer = self.progress, self.schedule, self.method.buffer
        self._call_probes(lambda probe: probe.before_step())
        start = self._clock() - buffer.selection_seconds  # selection is timed apart
        batch = schedule.batch(now.segment, now.segment_steps, self.method.memory)
        self.method.position = schedule.position(now.segment, now.segment_steps)
        self._reseed("step")
        self.allowance.earn(len(batch))
        with self._in_method(), self._scheduled_rates():
            self.method.step(batch)
        schedule.check_spending(self.model.meter, now.segment)
        now.segment_steps += 1
        now.steps += 1
        self.curves.note(now.steps + now.closing_steps)
        now.samples += schedule.samples_in(batch)
        now.distinct_labels += len(set(batch.labels.tolist()))
        now.train_seconds += self._clock() - buffer.selection_seconds - start
        self._call_probes(lambda probe: probe.after_step(now.segment_steps))

    def _scheduled_rates(self) -> contextlib.AbstractContextManager[None]:
        if not self.settings.schedules_lr:
            return contextlib.nullcontext()
        position = self.method.position
        per_epoch = self.schedule.per_pass[position.segment]
        return self.method._scheduled(schedule_factor(self.settings, position, per_epoch))

    def _end_segment(self) -> Iterator[None]:
        now = self.progress
        start = self._clock()
        self._reseed("end")
        self.ledger.measure_memory(self._namespaces)
        for _ in self._closing_steps():
            now.train_seconds += self._clock() - start
            now.closing_steps += 1
            self.curves.note(now.steps + now.closing_steps)
            yield
            start = self._clock()
            self._reseed("end")
        now.train_seconds += self._clock() - start
        self.curves.note(now.steps + now.closing_steps, segment_ends=True)
        now.samples += self.schedule.samples_at_end(now.segment)
        self.schedule.check_spending(self.model.meter, now.segment)
        self.check_finite()
        self.allowance.end_task(self.method.segment.last)
        if self._has_user_plugins and not self.start.from_host:
            method_checks.check_task(self.method, self.curves, self.schedule.steps[now.segment])
        self.ledger.measure_memory(self._namespaces)
        with self.method.buffer.selecting() as selector:
            selector.end_segment(self.method.buffer, now.segment)
        self._call_probes(lambda probe: probe.end_segment())
        if self.method.segment.last or not self.schedule.final_only:
            self._evaluate(task_end=True)
            self.curves.note(now.steps + now.closing_steps, segment_ends=True)
        if self.on_task_end:
            self.on_task_end(now.segment)

    def _call_probes(self, hook: Callable[[Probe], T]) -> dict[str, T]:
        """Call a hook of each probe. A user's can neither move BatchNorm nor add to the cost."""
        found = {}
        for name, probe in self.probes.items():
            is_users = registry.find("probe", name).is_users
            with self.method.observed() if is_users else contextlib.nullcontext():
                found[name] = hook(probe)
        return found

    def _closing_steps(self) -> Iterator[None]:
        """Run the method's `end_segment`, and yield whenever it does."""
        with self._between_tasks():
            steps = iter(self.method.end_segment() or ())
        while True:
            with self._between_tasks():
                if next(steps, DONE) is DONE:
                    return
            yield

    def _evaluate(self, task_end: bool) -> None:
        now = self.progress
        start = self._clock()
        self._reseed("evaluation")
        arrived = self.schedule.arrived(now.segment, now.segment_steps)
        self.evaluator.score(self.method, arrived, task_end, step=now.steps, samples=now.samples)
        now.eval_seconds += self._clock() - start

    def check_finite(self) -> None:
        """Raise `DivergedError` if any weight is infinite or NaN."""
        tensors = [*self.method.parameters(), *self.model.buffers()]
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise DivergedError(
                f"training diverged: the weights are not finite after step {self.progress.steps}. "
                f"Lower 'lr' from {self.settings.lr}."
            )

    def save_predictions(self, file: Path) -> None:
        """Save the final predictions, and what the method holds in its memory."""
        held = self.method.memory()
        predictions.save(file, self.evaluator.predictions, held, self.stream, self.true_labels)

    def results(self) -> dict[str, Any]:
        """Return the finished run's metrics, costs and curves, for its record."""
        with self.modules.entered():
            found = record.results_of(self)
            found["probes"] = record.as_json(self._call_probes(lambda probe: probe.result()))
        return found
