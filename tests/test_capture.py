"""What a CPU can show of graph capture. A trace stands in for the CUDA graph: like one, it fixes
every shape and Python value, and it refuses to read a tensor back."""

import pytest
import torch
from support import METHODS, finish, flat_weights, outcome
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from replaybench.engine.capture import CapturingStepper
from replaybench.methods.base import Method
from replaybench.methods.er import ER
from replaybench.plan import parts

# Two tasks of ten steps: each has eager steps, checked replays and plain replays.
LONGER = {
    "train_per_class": 50,
    "stop_after_task": 2,
    "split": "validation",
    "buffer": 60,
    "mir.candidates": 15,
}
CAPTURABLE = [
    name
    for name, settings in METHODS.items()
    if "captured" in parts.find("method", settings["method"]).load(Method).executions
    and name not in ("er_adam_epochs", "task_replay", "fetril")  # the last takes no steps
]
# A CPU's Adam reads its step count back. A shared first task leaves one task to train.
PLAIN = {"optimizer": "sgd", "first_task.optimizer": "sgd", "first_task.milestones": []}


class NoReadBack(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}
        if operator is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on data
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits:
            raise RuntimeError(f"{operator} reads from the device")
        return operator(*args, **(kwargs or {}))


def traced(step, example):
    with NoReadBack():
        step(example)
    return torch.no_grad()(make_fx(step)(example))


@pytest.fixture
def replays(monkeypatch):
    """Counts the steps that ran from a trace."""
    calls = []

    def record(step, example):
        graph = traced(step, example)
        return lambda vector: (calls.append(1), graph(vector))[1]

    monkeypatch.setattr(CapturingStepper, "record", staticmethod(record))
    return calls


@pytest.mark.parametrize("name", CAPTURABLE)
def test_a_step_is_one_graph_that_trains_as_eager_steps_do(lab, replays, name):
    settings = METHODS[name] | LONGER | PLAIN
    captured, eager = lab.trained("captured", **settings), lab.trained("eager", **settings)
    assert captured.execution == "captured" and len(replays) >= 7
    assert outcome(captured) == outcome(eager)


def test_a_resumed_run_replays_the_same_steps(lab, replays):
    whole = outcome(lab.trained("captured", **LONGER))
    count, first, second = len(replays), *(lab.training("captured", **LONGER) for _ in range(2))
    list(zip(range(8), first, strict=False))
    second.restore(first.snapshot())
    assert outcome(finish(second)) == whole and len(replays) == 2 * count


def reads_back(method, loss):
    return loss * (1 + (loss.item() > 2))


def changes_in_python(method, loss):
    method.calls = getattr(method, "calls", 0) + 1
    return loss / method.calls


@pytest.mark.parametrize("twist", [reads_back, changes_in_python])
def test_a_step_that_cannot_be_captured_runs_eagerly_and_unchanged(
    lab, replays, monkeypatch, twist
):
    plain = ER.loss
    monkeypatch.setattr(ER, "loss", lambda self, *batches: twist(self, plain(self, *batches)))
    captured, eager = (lab.trained(execution, **LONGER) for execution in ("captured", "eager"))
    assert captured.execution == "eager"
    assert torch.equal(flat_weights(captured.model), flat_weights(eager.model))


def test_a_method_or_probe_may_decline_capture(lab):
    assert lab.training("captured", method="gdumb").execution == "eager"
    assert lab.training("captured", probes=["gradient_norm"]).execution == "eager"
