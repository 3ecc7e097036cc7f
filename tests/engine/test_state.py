"""A checkpoint holds all of a method's state, or the run has no checkpoints."""

import json

import pytest
import torch
from own_project import FAST
from support import finish, outcome
from typer.testing import CliRunner

import replaybench
from replaybench.cli import app
from replaybench.core import state
from replaybench.errors import ReplaybenchError
from replaybench.plan.studies import adopt_user_plugins

SOURCE = """
import collections, copy, dataclasses, enum, itertools, random, signal, threading, time
import numpy as np, torch
from torch import nn
from replaybench.declare import About
from replaybench.extend import Method, cross_entropy
ABOUT = About("Mine")
COUNT = [0]

class Hidden:
    def __init__(self): self.__steps = iter(range(999)); self._n = 0
    def tick(self): self._n = next(self.__steps) + 1; return self._n
    def state_dict(self): return dict(n=self._n)
    def load_state_dict(self, saved): self._n = saved["n"]; self.__steps = iter(range(self._n, 999))

class Slotted:
    __slots__ = "_n",
    def __init__(self): self._n = 0
    def tick(self): self._n += 1; return self._n

@dataclasses.dataclass(frozen=True)
class Frozen:
    seen: list

class Phase(enum.Enum):
    EARLY, LATE = 1, 2

class Scaled(nn.Module):
    def __init__(self): super().__init__(); self.scale = 1; self.w = nn.Parameter(torch.ones(()))
    def forward(self, x): return x * self.w

def counter():
    n = 0
    def tick():
        nonlocal n
        n += 1
        return n
    return tick

def add(container, value):
    container.append(value)
    return sum(map(float, container))

class Mine(Method):
    shared = 0

    def setup(self):
        {setup}

    def begin_segment(self):
        {begin}

    def learn(self, batch):
        {step}
        return self.update(self.loss, batch, np.array([1 + float(w) % 7]))

    def loss(self, new, w):
        return w[0] * cross_entropy(self.model(new.x), new.y)
"""
# What `setup`, `begin_segment` and each step do.
KINDS = {
    "random.Random": ("self.r = random.Random(0)", "", "w = self.r.random()"),
    "other generators": (
        "self.a, self.b = np.random.RandomState(0), torch.Generator()", "",
        "w = self.a.rand() + torch.rand((), generator=self.b)",
    ),
    "global generators": ("", "", "w = random.random() + np.random.rand()"),
    "state_dict": ("self.h = Hidden()", "", "w = self.h.tick()"),
    "slots": ("self.h = Slotted()", "", "w = self.h.tick()"),
    "defaultdict": (
        "self.d = collections.defaultdict(lambda: [0])", "",
        "w = add(self.d[batch.labels[0], 'x'], 1)",
    ),
    "containers": (
        "self.q, self.c, self.s = collections.deque(maxlen=3), collections.Counter(), set()", "",
        "self.c.update(batch.labels); self.s.add(self.c.total()); w = add(self.q, sum(self.s))",
    ),
    "lists of tensors": ("self.t = {0: []}", "", "w = add(self.t[0], torch.rand(()))"),
    "a private attribute": (
        "self._n, self._lock = 0, threading.Lock()", "", "w = self._n = self._n + 1",
    ),
    "a frozen dataclass": ("self.f = Frozen([])", "", "w = add(self.f.seen, 1)"),
    "a module's variable": ("", "", "w = add(COUNT, 1)"),
    "a class's variable": ("", "", "w = Mine.shared = Mine.shared + 1"),
    "a closure": ("", "self.tick = counter()", "w = self.tick()"),
    "an enum": ("self.p = Phase.EARLY", "", "w = self.p.value; self.p = Phase.LATE"),
    "a shared list": ("", "self.a = self.b = []", "add(self.a, 1); w = len(self.b)"),
    "a view of the weights": (
        "", "self.v = self.model.head.weight.data[0]", "w = self.v.sum().abs()",
    ),
    "a teacher in the model's place": (
        "self.old = self.model", "self.old = self.frozen_copy()", "w = self.old.head.weight.norm()",
    ),
    "a module's attribute": ("self.m = Scaled()", "", "w = self.m.scale = self.m.scale + 1"),
    "a task's optimiser and scheduler": (
        "",
        "self.m = Scaled(); self.o = torch.optim.Adam(self.m.parameters(), 0.1); "
        "self.s = torch.optim.lr_scheduler.LambdaLR(self.o, lambda n: 0.9**n)",
        "(self.m(2) ** 2).backward(); self.o.step(); self.s.step(); w = self.m.w.item()",
    ),
    "a parametrised head": (
        "", "nn.utils.parametrize.register_parametrization(self.model.head, 'weight', nn.Tanh())",
        "w = 1",
    ),
}  # fmt: skip


def write(own, setup, begin, step):
    source = SOURCE.format(setup=setup or "pass", begin=begin or "pass", step=step)
    own.write({"methods/mine.py": source})
    adopt_user_plugins(own.root)


@pytest.mark.filterwarnings("ignore:Seems like `optimizer.step")
@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_is_resumed_at_every_step_ends_as_an_unbroken_one(own, lab, kind):
    write(own, *KINDS[kind])
    settings, file = FAST | {"method": "mine", "classes": 6, "tasks": 3}, own.root / "saved"
    training = lab.training(**settings)
    for _ in range(9):
        next(iter(training))
        state.save(training.snapshot(), {}, file)
        (training := lab.training(**settings)).restore(state.load(file)[0])
    assert outcome(finish(training)) == outcome(lab.trained(**settings))


@pytest.mark.parametrize(
    ("setup", "begin", "named"),
    [
        ("self._ids = [iter(range(9))]", "", "method._ids.0, a range_iterator"),
        (
            "self.m = Scaled(); self.ids = dict(a=(n for n in 'ab'))",
            "",
            "method.ids.a, a generator",
        ),
        ("self.m = Scaled()", "self.file = open('log.txt', 'w')", "method.file, a TextIOWrapper"),
    ],
)
def test_a_run_whose_state_cannot_be_saved_says_so_once_and_ends(
    own, monkeypatch, setup, begin, named
):
    monkeypatch.setenv("REPLAYBENCH_CHECKPOINT_SECONDS", "0")
    write(own, setup, begin, "w = 1")
    record = replaybench.run(out="out", **FAST, method="mine")
    assert (own.root / "out/run.log").read_text().count(f"{named}, cannot be saved") == 1
    assert record["steps"] == 6
    assert replaybench.load_model("out")(torch.zeros(1, 3, 12, 12)).shape == (1, 10)


@pytest.mark.parametrize(
    ("begin", "step", "afresh"),
    [
        ("", "w = random.SystemRandom().random()", 0),
        ("", "w = torch.hidden = getattr(torch, 'hidden', 0) + 1", 1),
    ],
    ids=["steps that never repeat", "state in a library"],
)
def test_a_run_that_does_not_repeat_its_steps_ends_though_it_is_stopped_again_and_again(
    own, begin, step, afresh
):
    write(own, "", begin, f"{step}; signal.raise_signal(signal.SIGTERM); time.sleep(0.05)")
    pairs = [f"{key}={value}" for key, value in FAST.items()]
    for _ in range(8):
        if not (own.root / "out/result.json").exists():
            CliRunner().invoke(app, ["run", *pairs, "method=mine", "--out", "out"])
    record = json.loads((own.root / "out/result.json").read_text())
    assert False in [each.get("exact") for each in record["provenance"]["resumed"]]
    assert (own.root / "out/run.log").read_text().count("starting afresh") == afresh


@pytest.mark.parametrize(
    "name", [["", "os", "system"], ["", "torch", "load"], ["", "builtins", "eval"]]
)
def test_a_file_cannot_name_any_function_that_it_likes(name):
    saved = {"x": json.dumps([{"#": "named", "name": name}])}
    with pytest.raises(ReplaybenchError, match="there is no"):
        state.restore({"x": []}, saved, torch.device("cpu"))
