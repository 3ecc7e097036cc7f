"""Record device work as a CUDA graph, after checking that it can be recorded."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Work = Callable[[Tensor], Any]
"""A function of one vector, which holds all that varies between calls."""


def cuda_graph(work: Work, example: Tensor) -> Work:
    """Record `work` as a CUDA graph, and return a function that replays it on a new vector.

    The current stream must be the run's own. `torch.cuda.graph` is not used, since it would wait
    for every other run on the GPU.
    """
    torch.cuda.empty_cache()  # a graph has a pool of its own, and cannot use what is cached
    graph = torch.cuda.CUDAGraph()
    feed = example.clone()
    try:
        with _capturing(graph):
            result = work(feed)
    except RuntimeError:
        # In torch 2.11 the generator stays in capture mode until some capture succeeds.
        with contextlib.suppress(RuntimeError), _capturing(torch.cuda.CUDAGraph()):
            feed.add_(0)
        raise

    def replay(vector: Tensor) -> Any:
        feed.copy_(vector)
        graph.replay()
        return result

    return replay


@contextlib.contextmanager
def _capturing(graph: "torch.cuda.CUDAGraph") -> Iterator[None]:
    """Capture with garbage collection paused, since freeing another graph would spoil this one."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        graph.capture_begin()
        try:
            yield
        finally:
            graph.capture_end()
    finally:
        if was_collecting:
            gc.enable()


def rehearse(work: Work, vector: Tensor) -> tuple[Any, str | None]:
    """Do the work eagerly. Return its result, and why it cannot be a graph, if it cannot."""
    random_before = _random_state(vector.device)
    with _SyncDetector(vector.device) as detector:
        result = work(vector)
    if _random_state(vector.device) != random_before:
        # All graphs of a process read one seed, so interleaved runs would disturb each other.
        return result, "it draws random numbers from torch"
    return result, detector.obstacle


@contextlib.contextmanager
def attributes_read(owner: object) -> Iterator[set[str]]:
    """Collect the names of this object's attributes that are read within the block."""
    names: set[str] = set()
    usual = type(owner).__getattribute__

    def reading(self: Any, name: str) -> Any:
        if self is owner:
            names.add(name)
        return usual(self, name)

    with mock.patch.object(type(owner), "__getattribute__", reading):
        yield names


def _random_state(device: torch.device) -> list[bytes]:
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state())
    return [state.numpy().tobytes() for state in states]


class _SyncDetector(TorchDispatchMode):
    """Notes any operation that passes data between the host and the device."""

    def __init__(self, device: torch.device):
        super().__init__()
        self.device_type = device.type
        self.obstacle: str | None = None

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        if self._reads_back(operator, args) or self._crosses_devices(operator, args, result):
            self.obstacle = f"{operator} waits for the device"
        return result

    def _reads_back(self, operator: Any, args: Any) -> bool:
        if not args or not isinstance(args[0], Tensor) or args[0].device.type != self.device_type:
            return False
        if operator is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on data
            return any(index is not None and index.dtype == torch.bool for index in args[1])
        waiting = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape
        return any(tag in waiting for tag in operator.tags)

    def _crosses_devices(self, operator: Any, args: Any, result: Any) -> bool:
        if operator is torch.ops.aten._to_copy.default:
            return bool(args[0].device != result.device)
        if operator is torch.ops.aten.copy_.default:
            return isinstance(args[1], Tensor) and args[0].device != args[1].device
        return operator is torch.ops.aten.lift_fresh.default and result.is_cuda
