"""The one training loop."""

import hashlib
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from replaybench.batches import NOTHING
from replaybench.data.features import Features
from replaybench.data.store import Store
from replaybench.engine import state
from replaybench.engine.adapted import AdaptedEvaluator
from replaybench.engine.capture import CapturingStepper
from replaybench.engine.cost import costs
from replaybench.engine.evaluate import Evaluator
from replaybench.engine.images import inputs
from replaybench.engine.ledger import Ledger
from replaybench.engine.metrics import kept, summarise
from replaybench.engine.origin import Finished, Origin
from replaybench.engine.schedule import Schedule
from replaybench.engine.stepper import Stepper
from replaybench.errors import DivergedError
from replaybench.memory.buffer import Buffer
from replaybench.memory.learner import Learner
from replaybench.memory.selector import Selector
from replaybench.methods.base import Method
from replaybench.models.backbone import seeded
from replaybench.plan import parts
from replaybench.plan.settings import Settings
from replaybench.probes.base import Probe, View
from replaybench.randomness import generator
from replaybench.streams.stream import Stream


@dataclass
class Progress:
    segment: int = 0
    segment_steps: int = 0
    steps: int = 0
    closing_steps: int = 0
    """Those that `end_segment` took."""
    samples: int = 0
    distinct_labels: int = 0
    train_seconds: float = 0.0
    eval_seconds: float = 0.0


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
    ):
        self._sharing = sharing
        alone_on_gpu = device.type == "cuda" and not sharing
        self._clock = _after_queued_work if alone_on_gpu else time.perf_counter
        self.settings, self.stream, self.device = settings, stream, device
        self._truth, self._features = store.labels["train"], features
        self.progress, self.origin = Progress(), Origin(settings, parent)
        self.on_task_end: Callable[[int], None] | None = None
        classes = len(stream.class_order)
        part = parts.find("method", settings.method)
        self.about, kind = part.about, Finished if self.origin.is_host else part.load(Method)
        if self.origin.role == "first_task":
            stream.require_every_class(settings.method)
        inherited = self.origin.segments(len(stream.segment_ends))
        self.schedule = Schedule(stream, settings, inherited, self.about.joins_memory)
        self.model = self.origin.model(classes, features).to(device)
        self.ledger = Ledger(self.model.meter, settings)
        train = inputs(store, features, "train", settings, device)
        held_out = train
        if settings.split == "test":
            held_out = inputs(store, features, "test", settings, device)

        probe_kinds = {name: parts.find("probe", name).load(Probe) for name in settings.probes}
        limits = kind, self.model.backbone, *probe_kinds.values()
        if not train.resident or not all(execution in each.executions for each in limits):
            execution = "eager"
        self._execution = execution
        self.model.backbone.use_kernels(execution == "compiled")
        stepper = CapturingStepper if execution == "captured" else Stepper
        self.stepper = stepper(self.model, train, settings)
        options = settings.of(part.name, part.options)
        with seeded(settings.seed, "method's layers"):
            self.method: Method = kind(
                self.stepper, _buffer(settings, classes, self._clock), options, self.about
            )
        self.method.buffer.selector.learner = Learner(
            self.model, train, settings, self.method.competing, self.method.observed,
            features.vectors if features else None,
        )  # fmt: skip
        if isinstance(self.stepper, CapturingStepper):
            self.stepper.serve(self.method)
        evaluator = Evaluator if settings.adapter == "none" else AdaptedEvaluator
        self.evaluator = evaluator(held_out, stream, settings, self.stepper)
        view = View(self.method, stream, train, held_out, self._truth)
        self.probes: dict[str, Probe] = {name: probe(view) for name, probe in probe_kinds.items()}
        self.snapshot()  # state that cannot be saved is refused before any training

    @property
    def execution(self) -> str:
        return self._execution if getattr(self.stepper, "capturing", True) else "eager"

    @property
    def captured_share(self) -> float | None:
        """Of the updates so far, those that were replayed from a graph."""
        if not isinstance(self.stepper, CapturingStepper) or not self.stepper.updates:
            return None
        return round(self.stepper.replayed / self.stepper.updates, 4)

    @property
    def _final_only(self) -> bool:
        return self.about.final_only or self.settings.anytime == "final"

    def __iter__(self) -> Iterator[None]:
        """Train, pausing wherever a snapshot would be whole."""
        now, schedule = self.progress, self.schedule
        while now.segment < len(schedule.steps):
            segment = schedule.segment(now.segment, self.about.sees_segment)
            self.method.segment = segment
            if now.segment_steps == 0:
                self._reseed("begin")
                self.origin.begin_segment(self.model, now.segment)
                self.ledger.open()
                self.stepper.begin_segment()
                self.method.begin_segment()
            while now.segment_steps < schedule.steps[now.segment]:
                self._step()
                if schedule.is_anytime_point(now.segment, now.segment_steps):
                    self._evaluate(task_end=False)
                yield
            start = self._clock()
            self._reseed("end")
            for _ in self.method.end_segment():
                now.train_seconds += self._clock() - start
                now.closing_steps += 1
                yield
                start = self._clock()
                self._reseed("end")
            now.train_seconds += self._clock() - start
            self.ledger.check(now.segment)
            self.check_finite()
            with self.method.buffer.selecting() as selector:
                selector.end_segment(self.method.buffer, now.segment)
            for probe in self.probes.values():
                probe.end_segment()
            if segment.last or not self._final_only:
                self._evaluate(task_end=schedule.ends[now.segment] in self.stream.task_ends)
            if self.on_task_end:
                self.on_task_end(now.segment)
            now.segment, now.segment_steps = now.segment + 1, 0

    def _step(self) -> None:
        now = self.progress
        for probe in self.probes.values():
            probe.before_step()
        buffer = self.method.buffer
        start = self._clock() - buffer.selection_seconds
        memory = self.method.memory() if self.about.joins_memory else NOTHING
        batch = self.schedule.batch(now.segment, now.segment_steps, memory)
        self.method.turn = self.schedule.turn(now.segment, now.segment_steps)
        self._reseed("step")
        self.method.step(batch)
        self.ledger.check(now.segment)
        now.segment_steps += 1
        now.steps += 1
        now.samples += self.settings.batch_size if self.about.budgeted else len(batch)
        now.distinct_labels += len(set(batch.labels.tolist()))
        now.train_seconds += self._clock() - buffer.selection_seconds - start
        for probe in self.probes.values():
            probe.after_step(now.segment_steps)

    def _reseed(self, moment: str) -> None:
        """Dropout and the like draw from torch's global generators, which no checkpoint holds."""
        now = self.progress
        place = self.settings.seed, moment, now.segment, now.steps, now.closing_steps
        seed = zlib.crc32(repr(place).encode())
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _evaluate(self, task_end: bool) -> None:
        now, start = self.progress, self._clock()
        self._reseed("evaluation")
        position = self.schedule.position(now.segment, now.segment_steps)
        self.evaluator.score(self.method, position, task_end, step=now.steps, samples=now.samples)
        now.eval_seconds += self._clock() - start

    def check_finite(self) -> None:
        tensors = self.model.state_dict().values()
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
            "ledger": self.ledger,
            "meter": self.model.meter,
            "dice": self.model.dice,
            "evaluator": self.evaluator,
            **{f"probe.{name}": probe for name, probe in self.probes.items()},
        }

    def snapshot(self) -> state.State:
        self.evaluator.settle()
        return state.snapshot(self._remembered())

    def restore(self, saved: state.State) -> None:
        state.restore(self._remembered(), saved, self.device)

    def weights(self) -> state.State:
        """The finished model, its outputs in the stream's class order."""
        return state.snapshot(self.method.export().state_dict())

    def results(self) -> dict[str, Any]:
        now, stream, points = self.progress, self.stream, self.evaluator.settle()
        digest = hashlib.sha256()
        for name, tensor in sorted(self.weights().items()):
            digest.update(name.encode() + tensor.numpy().tobytes())
        tasks, buffer = range(len(stream.task_starts)), self.method.buffer
        held, s = self.method.memory(), self.settings
        run_seconds = now.train_seconds + buffer.selection_seconds
        return {
            **summarise(points, s.scored_within_tasks, stream.by_class, self._final_only),
            "task_classes": [stream.class_order[stream.class_tasks == j].tolist() for j in tasks],
            "steps": now.steps,
            "samples_seen": now.samples,
            "labels_per_batch": now.distinct_labels / now.steps if now.distinct_labels else None,
            "budget_used": self.ledger.most_used,
            "validation_labels": len(stream.scored_ids) if s.split == "validation" else None,
            **costs(self.method, now.samples, len(points)),
            **kept(held.ids, held.labels, stream, self._truth),
            "train_seconds": round(now.train_seconds, 3),
            "selection_seconds": None if self._sharing else round(buffer.selection_seconds, 3),
            "run_seconds": None if self._sharing else round(run_seconds, 3),
            "encoder_seconds": self._features.seconds if self._features else None,
            "eval_seconds": round(now.eval_seconds, 3),
            "weights_sha256": digest.hexdigest(),
            "probes": {name: probe.result() for name, probe in self.probes.items()},
        }


def _after_queued_work() -> float:
    torch.cuda.current_stream().synchronize()
    return time.perf_counter()


def _buffer(settings: Settings, classes: int, clock: Callable[[], float]) -> Buffer:
    part = parts.find("selector", settings.selector)
    options, rng = settings.of(part.name, part.options), generator(settings.seed, "memory")
    selector = part.load(Selector)(settings, classes, options, rng)
    return Buffer(settings.slots, selector, generator(settings.seed, "replay"), clock)
