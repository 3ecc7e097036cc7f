"""What a CPU can show of graph capture. A trace stands in for the CUDA graph: like one, it fixes
every shape and Python value."""

import pytest
import torch
from reference_runs import traced
from support import METHODS, finish, flat_weights, outcome

from replaybench.core import capture
from replaybench.core.capture import CapturingStepper
from replaybench.core.method import Method
from replaybench.methods.online.er import ER
from replaybench.plugins import registry

# Two tasks of ten steps: each has eager steps, checked replays and plain replays.
LONGER = {
    "backbone": "narrow_resnet10",
    "train_per_class": 50,
    "stop_after_task": 2,
    "split": "validation",
    "buffer": 60,
    "mir.candidates": 15,
    "gdumb.epochs": 12,
}
CAPTURABLE = [
    name
    for name, settings in METHODS.items()
    if "captured" in registry.find("method", settings["method"]).load(Method).executions
    and registry.find("method", settings["method"]).about.schedule != "per_task"
    and name not in ("rar", "er_adam_epochs", "task_replay", "fetril")  # the last takes no steps
]
# A CPU's Adam reads its step count back. A shared first task leaves one task to train.
PLAIN = {"optimizer": "sgd", "first_task.optimizer": "sgd", "first_task.milestones": []}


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
def test_a_step_is_one_graph_that_trains_as_eager_steps_do(request, replays, name):
    lab = request.getfixturevalue("lab" if name == "er_ace" else "shallow_lab")
    backbone = {key: METHODS[name][key] for key in METHODS[name].keys() & {"backbone"}}
    settings = METHODS[name] | LONGER | PLAIN | backbone
    settings |= {"epochs": 3} if name == "efc" else {}  # its steps have several shapes
    captured, eager = lab.trained("captured", **settings), lab.trained("eager", **settings)
    assert captured.execution == "captured" and len(replays) >= 7
    assert outcome(captured) == outcome(eager)


def test_a_resumed_run_replays_the_same_steps(shallow_lab, replays):
    lab = shallow_lab
    whole = outcome(lab.trained("captured", **LONGER))
    count, first, second = len(replays), *(lab.training("captured", **LONGER) for _ in range(2))
    list(zip(range(8), first, strict=False))
    second.restore(first.snapshot())
    assert outcome(finish(second)) == whole and len(replays) == 2 * count


def reads_back(method, loss):
    return loss * (1 + (loss.item() > 2))


def reads_a_mask(method, loss):
    return loss[None][loss[None] > 0].sum()


def draws_from_torch(method, loss):
    return loss * torch.rand(())


def changes_in_python(method, loss):
    method.calls = getattr(method, "calls", 0) + 1
    return loss / method.calls


def changes_late_in_the_task(method, loss):
    return loss * (1 + (method.position.step == 9))


IN_PYTHON = [changes_in_python, changes_late_in_the_task]


@pytest.mark.parametrize("twist", [reads_back, reads_a_mask, draws_from_torch, *IN_PYTHON])
def test_a_step_that_cannot_be_captured_runs_eagerly_and_unchanged(
    lab, replays, monkeypatch, twist
):
    plain = ER.loss
    monkeypatch.setattr(ER, "loss", lambda self, *batches: twist(self, plain(self, *batches)))
    captured, eager = (lab.trained(execution, **LONGER) for execution in ("captured", "eager"))
    assert captured.execution == "eager"
    assert bool(replays) == (twist in IN_PYTHON)  # the others are seen before a capture
    assert torch.equal(flat_weights(captured.model), flat_weights(eager.model))


def test_a_method_or_probe_may_decline_capture(lab):
    assert lab.training("captured", **METHODS["diet_er"]).execution == "eager"
    assert lab.training("captured", probes=["gradient_norm"]).execution == "eager"


@pytest.fixture
def recorded(monkeypatch):
    """Names what is recorded. A step's stand-in only takes the step again, which is quick."""
    names = []

    def record(stepper, work, example):
        names.append(work.__name__)

        def replay(vector):
            with stepper.model.meter.paused():
                return work(vector)

        return traced(work, example) if work.__name__ == "count" else replay

    monkeypatch.setattr(CapturingStepper, "record", record)
    return names


def test_anytime_points_are_one_graph_a_task_and_score_as_eager_ones(lab, recorded):
    settings = LONGER | {"anytime": "sampled", "anytime_every": 1, "anytime_images": 8}
    captured = lab.training("captured", **settings)
    assert outcome(finish(captured)) == outcome(lab.trained("eager", **settings))
    assert recorded.count("count") == 2 and captured.execution == "captured"


def test_a_methods_own_prediction_is_never_captured(lab, recorded):
    settings = LONGER | {"method": "icarl", "anytime": "sampled", "anytime_every": 1}
    captured = lab.training("captured", **settings)
    assert finish(captured).execution == "captured" and set(recorded) == {"work"}


def test_shapes_that_move_on_get_new_graphs_and_the_share_is_recorded(lab, recorded, monkeypatch):
    """Five shapes, each for ten steps, with room for two graphs: three steps of each are eager."""

    def learn(method, batch):
        return method.update(method.plain_loss, batch[: 2 + method.position.step // 10])

    monkeypatch.setattr(capture, "MOST_GRAPHS", 2)
    monkeypatch.setattr(ER, "learn", learn)
    captured = lab.training("captured", stop_after_task=1, train_per_class=50, epochs=5)
    assert finish(captured).captured_share == 35 / 50 and len(recorded) == 5
