"""Replay a step as a CUDA graph: one launch in place of several hundred."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from replaybench.engine import state
from replaybench.engine.images import upload
from replaybench.engine.stepper import Layout, Loss, Stepper

log = logging.getLogger(__name__)

EAGER_FIRST = 3  # steps of one shape before it is captured; rare shapes never are
CHECKED = 3  # replays of each graph that are compared with an eager step
MOST_GRAPHS = 8  # per segment, each holding its own memory
TOLERANCE = 1e-3  # of the size of the update

Step = Callable[[Tensor], Tensor | None]


def cuda_graph(step: Step, example: Tensor) -> Step:
    """Record `step` on the current stream, which must be the run's own."""
    graph, feed = torch.cuda.CUDAGraph(), example.clone()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        result = step(feed)

    def replay(vector: Tensor) -> Tensor | None:
        feed.copy_(vector)
        graph.replay()
        return result

    return replay


@dataclass
class Graph:
    replay: Step
    passes: int
    checks_left: int = CHECKED


class CapturingStepper(Stepper):
    """Falls back to eager steps, for good, if a capture fails or differs from an eager step."""

    record: Callable[[Step, Tensor], Step] = staticmethod(cuda_graph)
    _method: object

    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        self.capturing = True
        self._graphs: dict[str, Graph] = {}
        self.met: dict[str, int] = {}
        """Eager steps so far, by shape. A resumed run must replay the same steps."""

    def serve(self, method: object) -> None:
        """Name the object whose state an update may change."""
        self._method = method

    def begin_segment(self) -> None:
        self.met = {}
        self._graphs.clear()

    def update(self, loss: Loss, arguments: Sequence[Any], clip: float | None) -> Tensor | None:
        layout, numbers = self.encode(arguments)
        vector = upload(numbers, self.images.device)

        def eager(vector: Tensor) -> Tensor | None:
            return self.compute(loss, layout, vector, clip)

        key = self._key(loss, layout, clip)
        if key is None:
            return eager(vector)
        graph = self._graphs.get(key)
        if graph is None or graph.checks_left:
            return self._checked(key, eager, vector)
        self.model.meter.passes += graph.passes
        return graph.replay(vector)

    def _key(self, loss: Loss, layout: Layout, clip: float | None) -> str | None:
        """Everything that a graph fixes; None if this step is to run eagerly."""
        simple = all(isinstance(detail, str | float | int | None) for _, _, detail in layout)
        if not self.capturing or not simple:
            return None
        rates = [group["lr"] for group in self.optimizer.param_groups]
        key = repr((getattr(loss, "__qualname__", None), layout, clip, rates))
        if self.met.get(key, 0) >= EAGER_FIRST:
            return key
        if sum(count >= EAGER_FIRST for count in self.met.values()) < MOST_GRAPHS:
            self.met[key] = self.met.get(key, 0) + 1
        return None

    def _checked(self, key: str, eager: Step, vector: Tensor) -> Tensor | None:
        """Take the step both ways from one state. The replay stands if the two agree."""
        moving = {"method": self._method, "stepper": self, "meter": self.model.meter}
        before, passes = state.snapshot(moving), self.model.meter.passes
        result = eager(vector)
        after, passes = state.snapshot(moving), self.model.meter.passes - passes
        try:
            if key not in self._graphs:
                state.restore(moving, before, vector.device)
                self._graphs[key] = Graph(self.record(eager, vector), passes)
            state.restore(moving, before, vector.device)
            replayed = self._graphs[key].replay(vector)
            self.model.meter.passes += passes
            if name := _first_difference(before, after, state.snapshot(moving)):
                raise RuntimeError(f"a replay left {name} unlike an eager step")
            self._graphs[key].checks_left -= 1
            return replayed
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            log.warning("Running eagerly, as the step cannot be captured: %.200s", error)
        state.restore(moving, after, vector.device)
        self.capturing = False
        self._graphs.clear()
        return result


def _first_difference(before: state.State, wanted: state.State, got: state.State) -> str | None:
    for name, value in wanted.items():
        if not isinstance(value, Tensor):
            same = got.get(name) == value
        elif value.is_floating_point() and name in before:
            rounding = torch.finfo(value.dtype).eps * value.norm()
            allowed = TOLERANCE * (value - before[name]).norm() + rounding
            same = bool((got[name] - value).norm() <= allowed)
        else:
            same = torch.equal(got[name], value)
        if not same:
            return name
    return None
