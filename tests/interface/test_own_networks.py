"""A method's own modules, views and predictions, and what `replaybench check` makes of them."""

import textwrap

import numpy as np
import pytest
import torch
from support import TINY, Lab, command, finish
from torchvision.transforms.v2 import functional as tv

import replaybench
from replaybench.core.augment import policy_of
from replaybench.errors import ReplaybenchError
from replaybench.plan.studies import adopt_user_plugins
from replaybench.settings import Settings
from replaybench.testing import contract, soundness

TEMPLATE = """
import threading
import numpy as np
import torch
from torch import nn
from replaybench.declare import About
from replaybench.extend import Method, cross_entropy

ABOUT = About("Mine", {about})

class Mine(Method):
    def setup(self):
        {setup}

    def learn(self, batch):
        {learn}

    def loss(self, both):
        {loss}
{more}
"""
PLAIN = {
    "about": "",
    "setup": "pass",
    "learn": "self.update(self.loss, batch + self.buffer.draw(10))",
    "loss": "return cross_entropy(self.model(both.x), both.y)",
    "more": "",
}
OWN_HEAD = {
    "about": "predicts_with_head=False",
    "setup": "self.top = nn.Sequential(nn.Dropout(), nn.Linear(64, len(self.seen)))",
    "loss": "return cross_entropy(self.top(self.model.features(both.x)), both.y)",
    "more": "    def predict(self, x):\n        return self.top(self.model.features(x))",
}
MINE = {"method": "mine"}


def own(project, kind="methods", source=None, **pieces):
    (project / "mine.py").write_text(source or TEMPLATE.format(**PLAIN | pieces))
    (project / "params.yaml").write_text(f"own: {{{kind}: [mine.py]}}")
    adopt_user_plugins(project)
    return Lab(project)


def test_an_own_module_is_trained_costed_and_scored_in_eval_mode(project):
    plain = own(project).trained(**MINE).results()
    training = own(project, **OWN_HEAD).training(**MINE)
    before = training.method.top[1].weight.detach().clone()
    results = finish(training).results()
    assert not torch.equal(before, training.method.top[1].weight)
    assert results["parameters"] == plain["parameters"] + 650
    assert results["memory_mb"] == pytest.approx(plain["memory_mb"] + 650 * 4 / 1e6)
    assert results["tflops"] == results["tflops_measured"] == plain["tflops_measured"]  # no head
    with training.method.observed():
        assert not training.method.top.training
    assert training.method.top.training


def test_an_own_module_is_clipped_with_the_model(project):
    learn = "self.update(self.loss, batch, clip=0.01)"
    training = own(project, **OWN_HEAD | {"learn": learn}).training("eager", **MINE)
    before = torch.cat([p.detach().flatten() for p in training.method.parameters()])
    next(iter(training))
    after = torch.cat([p.detach().flatten() for p in training.method.parameters()])
    assert (after - before).norm() == pytest.approx(0.01 * TINY["lr"], rel=0.01)


def test_a_loaded_model_scores_as_the_record_says_on_the_datasets_labels(project):
    lab = own(project, **OWN_HEAD)
    given = MINE | {"classes": 4, "class_order": "shuffled", "train_per_class": 120}
    record = replaybench.run(**TINY | given)
    store = lab.inputs(run := lab.run(**given))[0]
    met = np.isin(store.labels["test"], np.concatenate(record["task_classes"]))
    x = torch.from_numpy(store.images["test"][met]).permute(0, 3, 1, 2) / 127.5 - 1
    guesses = replaybench.load_model(run.run_id)(x).argmax(1).numpy()
    accuracy = 100 * (guesses == store.labels["test"][met]).mean()
    assert accuracy == pytest.approx(record["final_acc_per_image"]) and accuracy > 50


@pytest.mark.parametrize(
    ("check", "pieces", "fault"),
    [
        (soundness.learns, {"learn": "pass"}, "at best"),
        (soundness.learns, {"loss": "return 0 * self.model(both.x).sum()"}, "at best"),
        (
            soundness.trains_every_parameter,
            {"loss": "return self.model.features(both.x).square().mean()"},
            "model.head never changed",
        ),
        (
            soundness.trains_every_parameter,
            {"setup": "self.idle = nn.Linear(2, 2)"},
            "idle never changed",
        ),
        (
            soundness.keeps_within_its_buffer,
            {"setup": "self.all = []", "learn": "self.all += batch.ids.tolist()"},
            "'all' holds 100 more samples",
        ),
        (
            soundness.keeps_within_its_buffer,
            {"setup": "self._x = []", "learn": "self._x += list(self.chunks(batch))"},
            "'_x' holds 130 more samples",
        ),
        (
            soundness.loads_as_scored,
            {
                "setup": "self._shift = threading.local(); self._shift.by = torch.zeros(4)",
                "learn": "self._shift.by[batch.labels] += 9",
                "more": "    def predict(self, x):\n        return self.model(x) + self._shift.by",
            },
            "gives other scores",
        ),
        (
            contract.repeatable,
            {"learn": "self.update(self.loss, batch[np.random.default_rng().integers(6, size=5)])"},
            "a change in",
        ),
        (
            contract.resumable,
            {
                "setup": "self._c = threading.local(); self._c.n = 0",
                "learn": "self._c.n += 1; self.scale_rates(1 / self._c.n); " + PLAIN["learn"],
            },
            "a change in",
        ),
    ],
)
def test_a_check_fails_a_bad_method(project, check, pieces, fault):
    assert fault in check(own(project, **pieces), MINE)[0]


@pytest.mark.slow
def test_the_command_names_what_failed_and_its_cure(project):
    own(project, learn="pass")
    output = command("check", "mine", "stop_after_task=2", code=1)
    assert "FAILED learns" in output and "calls `update`" in output and "ok     resumable" in output


def test_a_staged_selector_has_a_pool_unasked(project):
    source = """
        import numpy as np
        from replaybench.declare import About
        from replaybench.extend import Staged
        ABOUT = About("Mine", staged=True)
        class Mine(Staged):
            def choose(self, batch, count, buffer):
                return np.arange(count)
        """
    lab = own(project, "selectors", textwrap.dedent(source))
    assert lab.run(selector="mine", pool=400).settings.pool == 400
    assert len(lab.trained(selector="mine").method.memory()) == 30


def test_a_method_may_take_each_task_whole_and_once(project):
    more = "    def end_segment(self):\n        self.sizes.append(len(self.segment.samples))"
    lab = own(project, about="schedule='per_task'", setup="self.sizes = []", more=more)
    assert lab.trained(**MINE).method.sizes == [26] * 5


@pytest.mark.parametrize("policy", ["crop_flip", "simclr", "randaugment"])
def test_views_differ_from_each_other_and_follow_the_seed(project, policy):
    lab = own(
        project,
        setup="self._x = []",
        learn=f"self.update(self.pair, *[batch.view('{policy}')] * 2, batch.plain())",
        more="    def pair(self, *views):\n        self._x = [view.x for view in views]\n"
        "        return self.loss(views[0])",
    )

    def views(seed):
        next(iter(training := lab.training("eager", **MINE, seed=seed)))
        return training.method._x

    first, second, plain = views(0)
    assert not torch.equal(first, second) and not torch.equal(first, plain)
    assert torch.equal(views(0)[1], second) and not torch.equal(views(1)[1], second)
    assert first.shape == plain.shape and -1.001 < first.min() < first.max() < 1.001


def test_simclrs_colours_are_torchvisions():
    pixels = torch.randint(256, (1, 12, 12, 3), generator=torch.Generator().manual_seed(0)).byte()
    policy = policy_of(Settings(image_size=12, augmentation="simclr"))
    draws = torch.tensor([0, 0, 0, 12, 12, 1.2, 0.8, 1.3, 2 * np.pi * 0.05, 0])[:, None]
    found = policy.apply(pixels, torch.tensor([0]), draws).movedim(3, 1) / 255
    x = tv.adjust_contrast(tv.adjust_brightness(pixels.movedim(3, 1) / 255, 1.2), 0.8)
    assert torch.allclose(found, tv.adjust_hue(tv.adjust_saturation(x, 1.3), 0.05), atol=0.01)


def test_an_unknown_policy_or_option_is_named(project):
    for view, message in ("'simlcr'", "Did you mean 'simclr'"), ("'simclr', gray=1", "grey"):
        with pytest.raises(ReplaybenchError, match=message):
            own(project, learn=f"self.update(self.loss, batch.view({view}))").trained(**MINE)


def test_a_batch_of_one_trains_a_network_that_ends_in_one_pixel(lab):
    given = {"backbone": "timm/resnet10t", "pretrained": False, "image_size": 32}
    given |= {"method": "finetune", "batch_size": 25, "stop_after_task": 1, "test_per_class": 2}
    training = lab.trained(**given)
    assert training.progress.steps == 2 and all(m.training for m in training.model.modules())


def test_a_frozen_backbone_is_charged_one_pass(lab):
    given = {"method": "finetune", "stop_after_task": 1}
    assert lab.trained(**given).model.meter.passes == 3 * 26
    assert lab.trained(**given, freeze_backbone=True).model.meter.passes == 26
