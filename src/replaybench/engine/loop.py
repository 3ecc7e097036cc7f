"""The one training loop. It knows no method: it follows a schedule, and calls the parts' hooks."""

import functools
import logging
import random
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch

from replaybench.core import own_modules, state
from replaybench.core.capture import CapturingStepper
from replaybench.core.inputs import inputs
from replaybench.core.method import Method
from replaybench.core.model_view import ModelView
from replaybench.core.probe import Probe, View
from replaybench.core.schedules import SCHEDULES
from replaybench.core.stepper import Stepper
from replaybench.data.features import Features
from replaybench.data.store import Store
from replaybench.engine import weights
from replaybench.engine.adapted import AdaptedEvaluator
from replaybench.engine.assemble import make_method
from replaybench.engine.evaluate import Evaluator
from replaybench.engine.loss_curve import LossCurve
from replaybench.engine.record import Progress, results_of
from replaybench.engine.start import AlreadyTrained, StartingWeights
from replaybench.errors import DivergedError
from replaybench.spec import parts
from replaybench.spec.own.observer import Observer
from replaybench.spec.settings import Settings
from replaybench.streams.stream import Stream

log = logging.getLogger(__name__)
P = ParamSpec("P")
R = TypeVar("R")


def observed(
    function: Callable[Concatenate["Training", P], R],
) -> Callable[Concatenate["Training", P], R]:
    """For each way into the parts' code."""

    @functools.wraps(function)
    def entering(self: "Training", /, *arguments: P.args, **named: P.kwargs) -> R:
        with self.observer.entered():
            return function(self, *arguments, **named)

    return entering


class Training:
    """One run. `execution` is "eager", "compiled" (CPU kernels) or "captured" (CUDA graphs).

    `parent` is the folder of the run that this one starts from, if it has one. If the run is
    `sharing` a GPU, its time cannot be told from that of the others, and is not reported.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        stream: Stream,
        device: torch.device,
        execution: str,
        features: Features | None = None,
        parent: Path | None = None,
        sharing: bool = False,
        observer: Observer | None = None,
    ):
        self.observer = observer or parts.observer_for(parts.of_run(settings))
        self.settings, self.stream, self.device = settings, stream, device
        self._truth, self._features, self._sharing = store.labels["train"], features, sharing
        alone_on_gpu = device.type == "cuda" and not sharing
        self._clock = _after_queued_work if alone_on_gpu else time.perf_counter
        self.progress = Progress()
        self.on_task_end: Callable[[int], None] | None = None
        self._named_idle: set[str] = set()
        self._baseline = state.Baseline()
        self._set_up(store, execution, parent)

    @observed
    def _set_up(self, store: Store, execution: str, parent: Path | None) -> None:
        settings, stream, device, features = self.settings, self.stream, self.device, self._features
        self._reseed("setup")
        for scope in list(self.observer.scopes.values()):
            scope.load()
        part = parts.find("method", settings.method)
        self.start = StartingWeights(settings, parent, len(stream.segment_ends))
        if self.start.inherited and not self.start.from_host:
            stream.require_every_class(settings.method)
        self.schedule = SCHEDULES[part.about.schedule](
            stream, settings, part.about, self.start.inherited
        )
        model = self.start.model(len(stream.class_order), features).to(device)
        train = self._held_out = inputs(store, features, "train", settings, device)
        if settings.split == "test":
            self._held_out = inputs(store, features, "test", settings, device)

        kind = AlreadyTrained if self.start.from_host else part.load(Method)
        probe_kinds = {name: parts.find("probe", name).load(Probe) for name in settings.probes}
        limits = kind, model.backbone, *probe_kinds.values()
        if not train.resident or not all(execution in each.executions for each in limits):
            execution = "eager"
        self._execution = execution
        model.backbone.use_kernels(execution == "compiled")
        self.stepper = (CapturingStepper if execution == "captured" else Stepper)(
            model, train, settings
        )
        plain_layers = weights.layers_of(model)
        self.method = make_method(kind, self.stepper, self._clock)
        self.model = self.method.model
        self._rebuilt_by_method = weights.needs_its_method(self.method, plain_layers)
        self.method.buffer.selector.model_view = ModelView(
            model=self.model,
            images=train,
            settings=settings,
            competing=self.method.competing,
            observed=self.method.observed,
            encoded=features.vectors if features else None,
        )
        evaluator = Evaluator if settings.adapter == "none" else AdaptedEvaluator
        self.evaluator = evaluator(self._held_out, stream, settings, self.stepper)
        self.loss_curve = LossCurve(self.stepper, sum(self.schedule.steps))
        view = View(self.method, stream, train, self._held_out, self._truth)
        self.probes: dict[str, Probe] = {name: probe(view) for name, probe in probe_kinds.items()}
        self._namespaces = state.namespaces_of(self.observer)
        self.snapshot()  # state that cannot be saved is refused before any training
        if isinstance(self.stepper, CapturingStepper):
            changing = {"method": self.method, "stepper": self.stepper, **self._namespaces}
            self.stepper.serve(changing, self._baseline)

    @property
    def execution(self) -> str:
        return self._execution if getattr(self.stepper, "capturing", True) else "eager"

    @property
    def captured_share(self) -> float | None:
        """Of the updates so far, those that were replayed from a graph."""
        if not isinstance(self.stepper, CapturingStepper) or not self.stepper.updates:
            return None
        return round(self.stepper.replayed / self.stepper.updates, 4)

    def __iter__(self) -> Iterator[None]:
        """Train, pausing wherever a snapshot would be whole."""
        steps = self._steps()
        while self._advance(steps):
            yield

    @observed
    def _advance(self, steps: Iterator[None]) -> bool:
        return next(steps, False) is None

    def _steps(self) -> Iterator[None]:
        now, schedule = self.progress, self.schedule
        while now.segment < len(schedule.steps):
            self.method.segment = schedule.segment(now.segment)
            if not now.begun:
                self._begin_segment()
            while now.segment_steps < schedule.steps[now.segment]:
                self._step()
                if now.segment_steps == 1:
                    self._try_saving()
                if schedule.is_anytime_point(now.segment, now.segment_steps):
                    self._evaluate(task_end=False)
                yield
            yield from self._end_segment()
            now.segment, now.segment_steps, now.begun = now.segment + 1, 0, False
            if not any(schedule.steps) and now.segment < len(schedule.steps):
                yield  # such a run has nowhere else to be stopped or saved

    def _begin_segment(self) -> None:
        self._reseed("begin")
        self.start.begin_segment(self.model, self.progress.segment)
        self.schedule.begin_segment(self.model.meter)
        self.stepper.begin_segment()
        self.method.begin_segment()
        self.progress.begun = True
        self._try_saving()

    def _try_saving(self) -> None:
        """A user's part that has made what cannot be saved is stopped now, and on every machine."""
        if self.observer.scopes:
            self.snapshot()

    def _step(self) -> None:
        now, schedule, buffer = self.progress, self.schedule, self.method.buffer
        for probe in self.probes.values():
            probe.before_step()
        start = self._clock() - buffer.selection_seconds
        batch = schedule.batch(now.segment, now.segment_steps, self.method.memory)
        self.method.position = schedule.position(now.segment, now.segment_steps)
        self._reseed("step")
        self.method.step(batch)
        schedule.check_spending(self.model.meter, now.segment)
        now.segment_steps += 1
        now.steps += 1
        self.loss_curve.note(now.steps + now.closing_steps)
        now.samples += schedule.samples_in(batch)
        now.distinct_labels += len(set(batch.labels.tolist()))
        now.train_seconds += self._clock() - buffer.selection_seconds - start
        for probe in self.probes.values():
            probe.after_step(now.segment_steps)

    def _end_segment(self) -> Iterator[None]:
        now, start = self.progress, self._clock()
        self._reseed("end")
        for _ in self.method.end_segment() or ():
            now.train_seconds += self._clock() - start
            now.closing_steps += 1
            self.loss_curve.note(now.steps + now.closing_steps)
            yield
            start = self._clock()
            self._reseed("end")
        now.train_seconds += self._clock() - start
        self.loss_curve.note(now.steps + now.closing_steps, segment_ends=True)
        now.samples += self.schedule.samples_at_end(now.segment)
        self.schedule.check_spending(self.model.meter, now.segment)
        self.check_finite()
        self._name_idle_modules()
        with self.method.buffer.selecting() as selector:
            selector.end_segment(self.method.buffer, now.segment)
        for probe in self.probes.values():
            probe.end_segment()
        if self.method.segment.last or not self.schedule.final_only:
            self._evaluate(task_end=True)
        if self.on_task_end:
            self.on_task_end(now.segment)

    def _reseed(self, moment: str) -> None:
        """Dropout and the like draw from torch's global generators, which no checkpoint holds."""
        now = self.progress
        place = self.settings.seed, moment, now.segment, now.steps, now.closing_steps
        seed = zlib.crc32(repr(place).encode())
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        if self.observer.scopes:  # our own parts use neither
            random.seed(seed)
            np.random.seed(seed)

    def _evaluate(self, task_end: bool) -> None:
        now, start = self.progress, self._clock()
        self._reseed("evaluation")
        arrived = self.schedule.arrived(now.segment, now.segment_steps)
        self.evaluator.score(self.method, arrived, task_end, step=now.steps, samples=now.samples)
        now.eval_seconds += self._clock() - start

    def check_finite(self) -> None:
        tensors = [*self.method.parameters(), *self.model.buffers()]
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise DivergedError(
                f"training diverged: the weights are not finite after step {self.progress.steps}. "
                f"Lower 'lr' from {self.settings.lr}."
            )

    def _name_idle_modules(self) -> None:
        for name in sorted(own_modules.never_moved(self.method) - self._named_idle):
            self._named_idle.add(name)
            log.warning(
                "%s's '%s' gets gradients, but no optimiser moves it. To train it, create it in "
                "`setup` and name it in any call of `optimize`; otherwise freeze it.",
                self.settings.method,
                name,
            )

    def _remembered(self) -> dict[str, Any]:
        return {
            "progress": self.progress,
            "method": self.method,
            "stepper": self.stepper,
            "schedule": self.schedule,
            "evaluator": self.evaluator,
            "loss_curve": self.loss_curve,
            **{f"probe.{name}": probe for name, probe in self.probes.items()},
            **self._namespaces,
        }

    @observed
    def snapshot(self) -> state.State:
        self.evaluator.settle()
        self.loss_curve.settle()
        return state.snapshot(self._remembered(), self._baseline, bool(self.observer.scopes))

    @observed
    def restore(self, saved: state.State) -> None:
        """The run may have begun on another device, or with other kernels."""
        flags = {
            "compiled": self._execution == "compiled",
            "capturable": self.device.type == "cuda",
        }
        without = [flag for flag, possible in flags.items() if not possible]
        state.restore(self._remembered(), saved, self.device, without)

    @observed
    def save_weights(self, file: Path, settings: Settings) -> None:
        """For `load_model`, and for runs that start from this one. `settings` are as given."""
        about = {
            "settings": settings.flat(),
            "class_order": self.stream.class_order.tolist(),
            "dataset_classes": int(self._truth.max()) + 1,
        }
        sample = torch.from_numpy(self.stream.scored_ids[:8]).to(self.device)
        held = {"method": self.method, **self._namespaces} if self._rebuilt_by_method else {}
        attributes = state.snapshot(held, self._baseline)
        weights.save(self.method, attributes, about, self._held_out.gather(sample), file)

    @observed
    def results(self) -> dict[str, Any]:
        found = results_of(
            self.method, self.schedule, self.progress, self.evaluator.settle(), self._truth
        )
        if self._sharing:
            found |= {"selection_seconds": None, "run_seconds": None}
        return found | {
            "loss_curve": self.loss_curve.settle(),
            "encoder_seconds": self._features.seconds if self._features else None,
            "weights_sha256": weights.digest_of(self.method, self._rebuilt_by_method),
            "probes": {name: probe.result() for name, probe in self.probes.items()},
        }


def _after_queued_work() -> float:
    torch.cuda.current_stream().synchronize()
    return time.perf_counter()
