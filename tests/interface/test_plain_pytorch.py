"""A method that calls `backward()` and steps its optimiser itself."""

import re

import numpy as np
import pytest
import torch
from own_project import FAST
from pytest import approx
from support import ROOT, Lab, command, finish, flat_weights

from replaybench.core.batches import Batch
from replaybench.errors import ReplaybenchError
from replaybench.plugins import registry
from replaybench.testing import contract

PAGE = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
METHOD = """
import torch
from torch.nn import functional as F
from replaybench.declare import About
from replaybench.extend import Method
ABOUT = About("Mine")

class Mine(Method):
    def learn(self, batch):
        self.optimizer.zero_grad()
        for each in batch, self.buffer.draw(10):
            if len(each):
                x, y, _ = self.examples(each)
                F.cross_entropy(self.model(x), y).backward()
        self.optimizer.step()
"""
MINE = FAST | {"method": "mine"}


def lab_with(own, more="", source=METHOD):
    own.write({"methods/mine.py": source + more})
    registry.register_user_plugins(own.root, {"methods": ["methods/mine.py"]})
    return Lab(own.root)


def test_replay_in_plain_pytorch_equals_ours_in_weights_cost_and_loss(own):
    lab = lab_with(own)
    mine, ours = (lab.trained(**given, augment=True) for given in (MINE, FAST))
    torch.testing.assert_close(flat_weights(mine.model), flat_weights(ours.model))
    found, expected = mine.results(), ours.results()
    assert 1e12 * found["tflops_measured"] == approx(3 * (52 + 50) * 432 * 4)  # 50 are replayed
    assert found["loss_curve"]["loss"] == approx(expected["loss_curve"]["loss"], rel=1e-3)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.slow
def test_the_manuals_ports_pass_every_check(own, name):
    own.write({name: EXAMPLES[name]}).study([name], grid={"method": ["er"]})
    lines = command("check", name[8:-3], "backbone=flatten", "test_per_class=6").splitlines()
    assert lines and all(line.startswith("ok ") for line in lines)


def test_the_manuals_a_gem_takes_the_papers_step(own):
    source = EXAMPLES["methods/projected.py"]
    training = lab_with(own, source=source).training(**MINE | {"buffer": 20, "lr": 0.002})
    steps, conflicts = iter(training), 0
    list(zip(range(3), steps, strict=False))

    def gradient(batch):
        x, y, _ = training.method.examples(batch)
        loss = torch.nn.functional.cross_entropy(before(x), y)
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, before.parameters())])

    for step in range(3):  # of task 2, each of which replays the whole buffer
        before = training.method.frozen_copy().requires_grad_(True)
        next(steps)
        g = gradient(training.schedule.batch(1, step))
        reference = gradient(training.method.memory())
        if g @ reference < 0:
            g, conflicts = g - (g @ reference) / (reference @ reference) * reference, conflicts + 1
        torch.testing.assert_close(flat_weights(training.model), flat_weights(before) - 0.002 * g)
    assert conflicts


ITS_OWN = """
    def begin_segment(self):
        self.model = self.new_model()
        self.optimizer = torch.optim.RMSprop(self.model.parameters(), 1e-3, momentum=0.5)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 1, 0.5)
        self.log(start=self.model.head.weight[0, 0])
        self.hold(self.model.head.bias, torch.arange(4) == 0)
        self.bias = self.model.head.bias[0].item()

    def after_update(self):
        self.log(rate=self.optimizer.param_groups[0]["lr"])
        self.scheduler.step()
"""


def test_a_fresh_network_with_its_own_optimiser_and_scheduler_trains_and_resumes(own):
    training = (lab := lab_with(own, ITS_OWN)).trained(**MINE)
    log = training.results()["log"]
    assert log["rate"]["value"] == approx([1e-3, 5e-4, 2.5e-4] * 2)
    assert len(set(log["start"]["value"])) == 2
    assert training.model.head.bias[0] == training.method.bias
    assert contract.resumable(lab, MINE | {"train_per_class": 50}) == []


def test_an_optimiser_of_a_class_that_the_resumed_process_never_made_still_has_its_hooks(own):
    own_class = "class Stepping(torch.optim.RMSprop):\n    def step(self): super().step()\n"
    more = ITS_OWN.replace("torch.optim.RMSprop", "Stepping") + own_class
    assert contract.resumable(lab_with(own, more), MINE | {"train_per_class": 50}) == []


def test_the_schedule_and_after_update_follow_an_optimiser_under_another_name(own):
    more = """
    def setup(self):
        self.opt = torch.optim.SGD(self.model.parameters(), 0.02)

    def after_update(self):
        self.log(rate=self.opt.param_groups[0]["lr"])
"""
    lab = lab_with(own, more, METHOD.replace("self.optimizer", "self.opt"))
    log = lab.trained(**MINE, epochs=2, lr_milestones=[1]).results()["log"]
    assert log["rate"]["value"] == approx(([0.02] * 3 + [0.002] * 3) * 2)


def test_a_layer_leaves_the_runs_optimiser_when_it_gets_one_of_its_own(own):
    more = """
    def setup(self):
        self.aux = torch.nn.Linear(1, 1)
        self.first = self.aux.weight.item()

    def begin_segment(self):
        self.aux_optimizer = torch.optim.SGD(self.aux.parameters(), 0)
"""
    source = METHOD.replace(".backward()", ".add(self.aux.weight.sum()).backward()")
    method = lab_with(own, more, source).trained(**MINE).method
    assert method.aux.weight.item() == method.first


@pytest.mark.parametrize(
    ("source", "given", "message"),
    [
        (METHOD.replace("(each)\n", "(each.plain())\n"), {"augment": True}, "never uses an aug"),
        (METHOD, {"precision": "bf16"}, r"within `with self.autocast\(\):`"),
        (METHOD, {"method": "mkd", "mkd.host": "mine"}, "its host steps the optimiser itself"),
        (METHOD + "    def end_task(self): pass", {}, "never be called.*in `end_segment`"),
        (METHOD + "    def forward(self, x): pass", {}, "never be called.*in `predict`"),
        (METHOD + "    def before_update(self): pass", {}, "`before_update` never runs"),
        (METHOD + "    def predict(self, x): return self.model(x)[:, :2]", {}, "has 4 classes"),
        (METHOD + "        self.buffer.add(batch)", {}, "set `offers_batches = False`"),
        (METHOD, {"model": "er"}, "Use 'method' for the algorithm, and 'backbone'"),
        (METHOD, {"method": "joint"}, "the upper bound, is 'iid'"),
    ],
)
def test_what_would_silently_do_nothing_is_refused(own, source, given, message):
    with pytest.raises(ReplaybenchError, match=message):
        finish(lab_with(own, source=source).training(**MINE | given))


def test_tensors_stay_with_their_samples_and_count_as_memory(own):
    lab = lab_with(own, "    offers_batches = False")
    training = lab.training(**MINE | {"buffer": 4})
    buffer, batch = training.method.buffer, Batch.arriving(np.arange(5, 10), np.zeros(5, int))
    tags = torch.arange(5.0, 10)[:, None].expand(5, 1000)
    buffer.add(batch[:3], tag=tags[:3])
    with pytest.raises(ReplaybenchError, match="would hold 5 samples"):
        buffer.add(batch, tag=tags)
    buffer.remove(batch[:1])
    buffer.add(batch[2:], tag=tags[2:])
    drawn = buffer.draw(10)
    assert sorted(drawn.ids) == [6, 7, 8, 9]
    assert buffer.tensors["tag"][drawn.slots, 0].tolist() == drawn.ids.tolist()
    without = lab.trained(**MINE | {"buffer": 4}).results()["memory_mb"]
    assert finish(training).results()["memory_mb"] == approx(without + 4 * 1000 * 4 / 1e6)
