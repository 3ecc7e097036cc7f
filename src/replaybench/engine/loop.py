"""The one training loop. It knows no method: it follows a schedule, and calls the parts' hooks."""

import contextlib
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

from replaybench.core import state
from replaybench.core.capture import CapturingStepper
from replaybench.core.inputs import inputs, with_own_input
from replaybench.core.method import Method
from replaybench.core.model_view import ModelView
from replaybench.core.optimizers import schedule_factor
from replaybench.core.own_steps import following_own_steps
from replaybench.core.probe import Probe, View
from replaybench.core.schedules import SCHEDULES
from replaybench.core.stepper import Stepper
from replaybench.data.cache import DatasetCache
from replaybench.data.features import Features
from replaybench.data.image_hashes import hash_training_images
from replaybench.engine import method_checks, weights
from replaybench.engine.adapted import AdaptedEvaluator
from replaybench.engine.assemble import make_method
from replaybench.engine.compute_limit import Allowance
from replaybench.engine.cost import Ledger
from replaybench.engine.curves import Curves
from replaybench.engine.evaluate import Evaluator
from replaybench.engine.peak_memory import PeakMemory
from replaybench.engine.predictions import by_class
from replaybench.engine.record import Progress, as_plain, results_of
from replaybench.engine.start import AlreadyTrained, StartingWeights
from replaybench.errors import DivergedError, ReplaybenchError
from replaybench.models.classifier import Classifier
from replaybench.plugins import registry
from replaybench.plugins.loader import PluginModules
from replaybench.settings import Settings
from replaybench.settings.stream import REPEATS
from replaybench.streams.stream import Stream
from replaybench.util.files import replacing

log = logging.getLogger(__name__)
P = ParamSpec("P")
R = TypeVar("R")


def with_plugins(
    function: Callable[Concatenate["Training", P], R],
) -> Callable[Concatenate["Training", P], R]:
    """Decorate a function of `Training` that calls plugins, so that the user's can be imported."""

    @functools.wraps(function)
    def entering(self: "Training", /, *arguments: P.args, **named: P.kwargs) -> R:
        with self.modules.entered():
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
        store: DatasetCache,
        stream: Stream,
        device: torch.device,
        execution: str,
        features: Features | None = None,
        parent: Path | None = None,
        sharing: bool = False,
        modules: PluginModules | None = None,
    ):
        self.peak_memory = PeakMemory(device, sharing)
        self.modules = modules or registry.modules_for(registry.of_run(settings))
        self.settings, self.stream, self.device = with_own_input(settings), stream, device
        self._features, self._sharing, labels = features, sharing, store.labels["train"]
        repeats = REPEATS in registry.find("scenario", settings.scenario).about.provides
        self._truth = np.tile(labels, settings.tasks) if repeats else labels
        alone_on_gpu = device.type == "cuda" and not sharing
        self._clock = _after_queued_work if alone_on_gpu else time.perf_counter
        self.class_names = store.class_names
        self._has_user_plugins = any(plugin.is_users for plugin in registry.of_run(settings))
        self.progress = Progress()
        self.on_task_end: Callable[[int], None] | None = None
        self._baseline = state.Baseline()
        self._set_up(store, execution, parent)

    @with_plugins
    def _set_up(self, store: DatasetCache, execution: str, parent: Path | None) -> None:
        settings, stream, device, features = self.settings, self.stream, self.device, self._features
        self._reseed("setup")
        for plugin in list(self.modules.plugins):
            self.modules.load(plugin)
        part = registry.method_of(settings)
        self.start = StartingWeights(settings, parent, len(stream.segment_ends))
        if self.start.inherited and not self.start.from_host:
            stream.require_every_class(settings.method)
        self.schedule = SCHEDULES[part.about.schedule](
            stream, settings, part.about, self.start.inherited
        )
        model = self.start.model(len(stream.class_order), features).to(device)
        met = np.concatenate([stream.ids, stream.unlabelled_ids])
        self._traces = hash_training_images(store.images["train"], met, self.start.trained_on)
        train = self._held_out = inputs(store, features, "train", settings, device)
        if settings.split == "test":
            self._held_out = inputs(store, features, "test", settings, device)

        kind = AlreadyTrained if self.start.from_host else part.load(Method)
        if self.start.from_host and weights.predicts_alone(part.load(Method)):
            raise ReplaybenchError(
                f"an adapter works on the head, and {settings.method} has its own `predict`. "
                "Put its layers into the model, or remove 'adapter'."
            )
        self._is_users_method = any(each.is_users for each in part.lineage)
        probe_kinds = {name: registry.find("probe", name).load(Probe) for name in settings.probes}
        limits = kind, model.backbone, *probe_kinds.values()
        if not train.resident or not all(execution in each.executions for each in limits):
            execution = "eager"
        if execution == "captured" and kind.before_update is not Method.before_update:
            execution = "eager"  # that hook is free to decide on the host
        self._execution = execution
        model.backbone.use_kernels(execution == "compiled")
        self.stepper = (CapturingStepper if execution == "captured" else Stepper)(
            model, train, settings
        )
        self._plain = weights.outline_of(model)
        self.method = make_method(kind, self.stepper, self._clock)
        self.ledger = Ledger(self.method, part.uses_public_api and not self.start.from_host)
        self.allowance = Allowance(settings, self.ledger)
        if settings.compute:
            self.method._affordable_updates = self.allowance.updates
        self.method.buffer.selector.model_view = ModelView(
            present=lambda: self.model,
            images=train,
            settings=settings,
            competing=self.method.competing,
            observed=self.method.observed,
            encoded=features.vectors if features else None,
        )
        evaluator = Evaluator if settings.adapter == "none" else AdaptedEvaluator
        self.evaluator = evaluator(self._held_out, stream, settings, self.stepper)
        self.curves = Curves(self.stepper, sum(self.schedule.steps))
        view = View(self.method, stream, train, self._held_out, self._truth)
        self.probes: dict[str, Probe] = {name: probe(view) for name, probe in probe_kinds.items()}
        self._namespaces = state.namespaces_of(self.modules)
        with contextlib.suppress(state.UnsaveableError):
            self.snapshot()  # the first notes what any run has once it is set up
        if isinstance(self.stepper, CapturingStepper):
            changing = {"method": self.method, "stepper": self.stepper, **self._namespaces}
            self.stepper.serve(changing, self._baseline)

    @property
    def model(self) -> Classifier:
        return self.method.model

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

    @with_plugins
    def _advance(self, steps: Iterator[None]) -> bool:
        paused = next(steps, False) is None
        self.peak_memory.update()
        return paused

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
            now.segment, now.segment_steps, now.begun = now.segment + 1, 0, False
            if not any(schedule.steps) and now.segment < len(schedule.steps):
                yield  # such a run has nowhere else to be stopped or saved

    def _begin_segment(self) -> None:
        self._reseed("begin")
        self.start.begin_segment(self.model, self.progress.segment)
        self.schedule.begin_segment(self.model.meter)
        self.stepper.begin_segment()
        with self._counted():
            self.method.begin_segment()
        self.progress.begun = True

    @contextlib.contextmanager
    def _in_method(self) -> Iterator[None]:
        """For each call of a hook in which the method may learn."""
        nothing = contextlib.nullcontext()
        with (
            self.ledger.counting(),
            following_own_steps(self.method) if self._is_users_method else nothing,
        ):
            yield

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        """For a hook at a segment's beginning or end, where a method may change its layers."""
        with self._in_method():
            yield
        self.method.adopt_modules()

    def _step(self) -> None:
        now, schedule, buffer = self.progress, self.schedule, self.method.buffer
        self._show_probes(lambda probe: probe.before_step())
        start = self._clock() - buffer.selection_seconds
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
        self._show_probes(lambda probe: probe.after_step(now.segment_steps))

    def _scheduled_rates(self) -> contextlib.AbstractContextManager[None]:
        if not self.settings.schedules_lr:
            return contextlib.nullcontext()
        position = self.method.position
        per_epoch = self.schedule.per_pass[position.segment]
        return self.method._scheduled(schedule_factor(self.settings, position, per_epoch))

    def _end_segment(self) -> Iterator[None]:
        now, start = self.progress, self._clock()
        self._reseed("end")
        self.ledger.weigh(self._namespaces)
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
        self.ledger.weigh(self._namespaces)
        with self.method.buffer.selecting() as selector:
            selector.end_segment(self.method.buffer, now.segment)
        self._show_probes(lambda probe: probe.end_segment())
        if self.method.segment.last or not self.schedule.final_only:
            self._evaluate(task_end=True)
            self.curves.note(now.steps + now.closing_steps, segment_ends=True)
        if self.on_task_end:
            self.on_task_end(now.segment)

    def _show_probes(self, hook: Callable[[Probe], R]) -> dict[str, R]:
        """A user's probe can neither change the model's statistics nor add to its cost."""
        found = {}
        for name, probe in self.probes.items():
            is_users = registry.find("probe", name).is_users
            with self.method.observed() if is_users else contextlib.nullcontext():
                found[name] = hook(probe)
        return found

    def _closing_steps(self) -> Iterator[None]:
        with self._counted():
            steps = iter(self.method.end_segment() or ())
        while True:
            with self._counted():
                if next(steps, steps) is steps:
                    return
            yield

    def _reseed(self, moment: str) -> None:
        """Dropout and the like draw from torch's global generators, which no checkpoint holds."""
        now = self.progress
        place = self.settings.seed, moment, now.segment, now.steps, now.closing_steps
        seed = zlib.crc32(repr(place).encode())
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        if self._has_user_plugins:  # our own parts use neither
            random.seed(seed)
            np.random.seed(seed)

    def _evaluate(self, task_end: bool) -> None:
        now, start = self.progress, self._clock()
        self._reseed("evaluation")
        arrived = self.schedule.arrived(now.segment, now.segment_steps)
        self.evaluator.score(self.method, arrived, task_end, step=now.steps, samples=now.samples)
        now.eval_seconds += self._clock() - start

    @with_plugins
    def weights_digest(self) -> str:
        return weights.digest_of(self.method, True)

    def check_finite(self) -> None:
        tensors = [*self.method.parameters(), *self.model.buffers()]
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise DivergedError(
                f"training diverged: the weights are not finite after step {self.progress.steps}. "
                f"Lower 'lr' from {self.settings.lr}."
            )

    def _remembered(self) -> dict[str, Any]:
        return {
            "progress": self.progress,
            "method": self.method,
            "stepper": self.stepper,
            "schedule": self.schedule,
            "evaluator": self.evaluator,
            "curves": self.curves,
            "ledger": self.ledger,
            "allowance": self.allowance,
            f"peak_memory.{self.device.type}": self.peak_memory,
            **{f"probe.{name}": probe for name, probe in self.probes.items()},
            **self._namespaces,
        }

    @with_plugins
    def snapshot(self) -> state.State:
        self.evaluator.settle()
        self.curves.settle()
        return state.snapshot(self._remembered(), self._baseline, self._has_user_plugins)

    @with_plugins
    def restore(self, saved: state.State) -> None:
        """The run may have begun on another device, or with other kernels."""
        flags = {
            "compiled": self._execution == "compiled",
            "capturable": self.device.type == "cuda",
        }
        without = [flag for flag, possible in flags.items() if not possible]
        state.restore(self._remembered(), saved, self.device, without)
        if f"peak_memory.{self.device.type}" not in saved:  # it began on another kind of device
            self.peak_memory.most_bytes = None
        self.method.adopt_modules()

    @with_plugins
    def save_weights(self, file: Path, settings: Settings, run_id: str | None = None) -> None:
        """Save the model for `load_model`, and for runs that start from this one.

        `settings` are as the user gave them. Loading the model back imports the user's plugins a
        second time, so that test is made only once it can no longer disturb the training.
        """
        looked_up = {key: getattr(self.settings, key) for key in ("input_size", "resize")}
        about = {
            "run_id": run_id,
            "settings": settings.flat() | looked_up,
            "class_order": self.stream.class_order.tolist(),
            "dataset_classes": int(self._truth.max()) + 1,
            "class_names": self.class_names,
            "moments": self._held_out.moments,
            "trained_on": self._traces,
        }
        sample = self._held_out.gather(torch.from_numpy(self.stream.scored_ids[:8]).to(self.device))
        held = {"method": self.method, **self._namespaces} if self._needs_its_method else {}
        attributes = state.snapshot(held, self._baseline, partial=self._has_user_plugins)
        test = not self._has_user_plugins or self.progress.segment == len(self.schedule.steps)
        weights.save(self.method, attributes, about, sample, file, self.start.pretrained, test)

    @property
    def _needs_its_method(self) -> bool:
        return weights.needs_its_method(self.method, self._plain)

    def save_predictions(self, file: Path) -> None:
        held = self.method.memory()
        kept: dict[str, Any] = {
            "buffer_image": held.ids,
            "buffer_label": self.stream.class_order[held.labels],
            "buffer_true_label": self._truth[held.ids],
            "format": 1,
            **self.evaluator.predictions,
        }
        with replacing(file) as partial, partial.open("wb") as opened:
            np.savez(opened, **kept)

    @with_plugins
    def results(self) -> dict[str, Any]:
        points = self.evaluator.settle()
        found = results_of(self.method, self.schedule, self.progress, points, self._truth)
        found |= by_class(self.evaluator.predictions)
        found |= self.ledger.costs(self.progress.samples, len(points))
        if self._sharing:
            found |= {"selection_seconds": None, "run_seconds": None}
        return found | {
            **self.curves.results(),
            "encoder_seconds": self._features.seconds if self._features else None,
            "peak_memory_mb": self.peak_memory.megabytes,
            "weights_sha256": weights.digest_of(self.method, self._needs_its_method),
            "probes": as_plain(self._show_probes(lambda probe: probe.result())),
        }


def _after_queued_work() -> float:
    torch.cuda.current_stream().synchronize()
    return time.perf_counter()
