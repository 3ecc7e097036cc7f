"""Replay a step as a CUDA graph: one launch in place of several hundred."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.core import state
from replaybench.core.augment import Policy
from replaybench.core.graphs import Work, attributes_read, cuda_graph, rehearse
from replaybench.core.inputs import upload
from replaybench.core.stepper import Layout, Loss, Stepper
from replaybench.models.backbone import Meter
from replaybench.models.counting import uncounted

log = logging.getLogger(__name__)

EAGER_FIRST = 3  # steps of one shape before it is captured; rare shapes never are
CHECKED = 3  # replays of a loss's first graph that are compared with an eager step; then 1
MOST_GRAPHS = 8  # at a time, each holding its own memory
TOLERANCE = 1e-3  # of the size of the update


@dataclass
class Graph:
    """A training step that has been recorded as a CUDA graph."""

    replay: Work
    cost: Meter
    """What one replay adds to the run's cost."""
    checks_left: int
    """How many more replays are to be compared with an eager step."""
    reads: dict[str, Any]
    """The method's attributes that the step reads. The graph has their values built in."""


class CapturingStepper(Stepper):
    """Takes training steps by replaying CUDA graphs, one for each loss and shape of its inputs.

    A new graph's first replays are compared with eager steps. If a capture fails, or the two
    differ, the rest of the run is eager.
    """

    record: Callable[[Work, Tensor], Work] = staticmethod(cuda_graph)

    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        self._graphs: dict[str, Graph] = {}
        self._scorers: dict[str, Work] = {}  # graphs for evaluation, by shape
        self._scored: dict[str, int] = {}  # evaluations so far, by shape
        self._trusted: set[str | None] = set()  # the losses whose first graph passed its checks
        # The rest is in checkpoints, since a resumed run must replay the same steps.
        self.capturing = True
        self.met: dict[str, int] = {}
        """Eager steps so far, by shape."""
        self.last_shape, self.in_a_row = "", 0
        self.rates: list[float] = []
        self.rates_vary = False
        """Whether the learning rates change. A graph would fix them, so it then ends early."""
        self.updates = self.replayed = 0

    def serve(self, mutable: dict[str, Any], baseline: state.Baseline) -> None:
        """Name the objects that a step may change, which are compared when a graph is checked."""
        self._mutable = mutable
        self._baseline = baseline

    def begin_segment(self) -> None:
        """Drop all graphs, and start counting shapes again."""
        self.met = {}
        self.rates = []
        self.rates_vary = False
        self.release()

    def release(self) -> None:
        """Free all graphs at once: freeing one may take its stream's workspace from the others."""
        on_gpu = self.images.device.type == "cuda" and bool(self._graphs or self._scorers)
        if on_gpu:
            torch.cuda.current_stream().synchronize()
        self._graphs.clear()
        self._scorers.clear()
        self._scored.clear()
        self.optimizer.zero_grad()
        if on_gpu:
            torch.cuda.empty_cache()

    def update(self, loss: Loss, arguments: Sequence[Any], clip: float | None) -> Tensor | None:
        """Take one step: by a replay if it has a checked graph, and otherwise eagerly."""
        layout, numbers = self.encode(arguments)
        vector = upload(numbers, self.images.device)
        self.updates += 1
        name = getattr(loss, "__qualname__", None)
        key = self._key(name, layout, clip)
        if key is None:
            return self.compute(loss, layout, vector, clip)
        graph = self._graphs.get(key)
        if graph and (changed := self._changed_attribute(graph)):
            self._fall_back(f"the loss reads self.{changed}, which changes. Pass it to `update`")
            return self.compute(loss, layout, vector, clip)
        if graph and not graph.checks_left:
            self.replayed += 1
            return self._replay(graph, vector)

        def work(vector: Tensor) -> tuple[Tensor | None, list[Tensor | None] | None]:
            if not self.rates_vary:
                return self.compute(loss, layout, vector, clip), None
            extra, _ = self.differentiate(loss, layout, vector, clip)
            return extra, [parameter.grad for parameter in self.parameters()]

        return self._step_and_check(key, name, work, vector)

    def score(self, shape: str, work: Work, numbers: np.ndarray) -> Tensor:
        """Return `work(numbers)`, by a replay once this `shape` has come often enough."""
        vector = upload(numbers, self.images.device)
        if replay := self._scorers.get(shape):
            return replay(vector).clone()
        self._scored[shape] = self._scored.get(shape, 0) + 1
        if not self.capturing or self._scored[shape] != EAGER_FIRST:
            return work(vector)
        counts, obstacle = rehearse(work, vector)
        if obstacle is None and len(self._scorers) < MOST_GRAPHS:
            try:
                replay = self.record(work, vector)
                self._scorers[shape] = replay
                if not torch.equal(replay(vector), counts):
                    raise RuntimeError("a replay scored unlike an eager pass")
            except RuntimeError as error:
                self._fall_back(error)
        return counts

    def _changed_attribute(self, graph: Graph) -> str | None:
        attributes = vars(self._mutable["method"])
        for name, then in graph.reads.items():
            now = attributes.get(name)
            if now is not then and not (isinstance(now, int | float | str) and now == then):
                return name
        return None

    def _replay(self, graph: Graph, vector: Tensor) -> Tensor | None:
        self.model.meter.add(graph.cost)
        with uncounted():
            return self._finish(graph.replay(vector))

    def _finish(self, result: tuple[Tensor | None, list[Tensor | None] | None]) -> Tensor | None:
        """Take the optimiser's step, if the graph left it out."""
        extra, gradients = result
        if gradients is not None:
            for parameter, gradient in zip(self.parameters(), gradients, strict=True):
                parameter.grad = gradient
            self.optimizer.step()
        return extra

    def _key(self, name: str | None, layout: Layout, clip: float | None) -> str | None:
        """Return a text of all that a graph of this step would fix; None to run it eagerly."""
        if not self.capturing or not all(_is_capturable(detail) for _, _, detail in layout):
            return None
        rates = [group["lr"] for group in self.optimizer.param_groups]
        if self.rates and rates != self.rates:
            self.rates_vary = True
        self.rates = rates
        key = repr((name, layout, clip, self.rates_vary))
        self.in_a_row = self.in_a_row + 1 if key == self.last_shape else 1
        self.last_shape = key
        if self.met.get(key, 0) >= EAGER_FIRST:
            return key
        if sum(count >= EAGER_FIRST for count in self.met.values()) < MOST_GRAPHS:
            self.met[key] = self.met.get(key, 0) + 1
        elif self.in_a_row >= EAGER_FIRST:  # the shapes have moved on, as a shrinking draw's do
            self.release()
            self.met = {key: EAGER_FIRST}
        return None

    def _step_and_check(
        self, key: str, name: str | None, work: Work, vector: Tensor
    ) -> Tensor | None:
        """Take the step eagerly and by a replay, from one state. Keep the replay if they agree."""
        meter = self.model.meter
        mutable = self._mutable
        snapshot = partial(state.snapshot, mutable, self._baseline, on_device=True)
        try:
            before = snapshot()
        except state.UnsaveableError as error:
            self._fall_back(error)
            return self._finish(work(vector))
        reading = replace(meter)
        with attributes_read(mutable["method"]) as names:
            if key in self._graphs:
                outcome, obstacle = work(vector), None
            else:
                outcome, obstacle = rehearse(work, vector)
        result = self._finish(outcome)
        if obstacle:
            self._fall_back(obstacle)
            return result
        try:
            after, cost = snapshot(), meter.since(reading)
        except state.UnsaveableError as error:
            self._fall_back(error)
            return result
        try:
            if key not in self._graphs:
                state.restore(mutable, before, vector.device)
                checks = 1 if name in self._trusted else CHECKED
                with uncounted():
                    self._graphs[key] = Graph(self.record(work, vector), cost, checks, {})
            state.restore(mutable, before, vector.device)
            graph = self._graphs[key]
            replayed = self._replay(graph, vector)
            if changed := first_difference(before, after, snapshot()):
                raise RuntimeError(f"a replay left {changed} unlike an eager step")
        except RuntimeError as error:  # such as running out of memory
            state.restore(mutable, after, vector.device)
            self._fall_back(error)
            return result
        graph.checks_left -= 1
        graph.reads = {name: vars(mutable["method"]).get(name) for name in names}
        if not graph.checks_left:
            self._trusted.add(name)
        self.replayed += 1
        return replayed

    def _fall_back(self, cause: object) -> None:
        log.warning("Running eagerly, as the step cannot be captured: %.200s", cause)
        self.capturing = False
        self.release()


def _is_capturable(detail: Any) -> bool:
    if isinstance(detail, Policy):
        return detail.capturable
    return isinstance(detail, str | float | int | None)


def first_difference(before: state.State, wanted: state.State, got: state.State) -> str | None:
    """Return the first path at which the snapshot `got` differs from `wanted`, if any does."""
    agree = {
        name: _agrees(before.get(name), value, got.get(name))
        for name, value in wanted.items()
        if "/meter/" not in name  # a backbone within another has a meter that nothing reads
    }
    on_gpu = [name for name, same in agree.items() if getattr(same, "is_cuda", False)]
    if on_gpu:  # read all back at once, since on a shared GPU each wait is a long one
        read_back = torch.stack([agree[name] for name in on_gpu]).tolist()
        agree.update(zip(on_gpu, read_back, strict=True))
    return next((name for name, same in agree.items() if not same), None)


def _agrees(before: Any, wanted: Any, got: Any) -> Any:
    """Compare two saved values. Floats may differ by a small share of their change."""
    if not isinstance(wanted, Tensor):
        return not isinstance(got, Tensor) and got == wanted
    if not _are_alike(wanted, got):
        return False
    if wanted.is_floating_point() and _are_alike(wanted, before):
        rounding = torch.finfo(wanted.dtype).eps * wanted.norm()
        return (got - wanted).norm() <= TOLERANCE * (wanted - before).norm() + rounding
    return (got == wanted).all()


def _are_alike(tensor: Tensor, other: Any) -> bool:
    same_shape = isinstance(other, Tensor) and other.shape == tensor.shape
    return same_shape and other.device == tensor.device
