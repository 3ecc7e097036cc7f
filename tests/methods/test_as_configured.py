"""Training does what the settings say."""

import numpy as np
import pytest
import torch
from own_project import FAST
from pytest import approx
from support import METHODS, SELECTORS, finish

import replaybench
from replaybench.config.resolve import resolve
from replaybench.core.augment import policy_of
from replaybench.core.batches import Batch
from replaybench.core.inputs import Images
from replaybench.errors import ReplaybenchError
from replaybench.plan.corrections import corrections_of
from replaybench.plugins import registry
from replaybench.settings.datasets import DATASETS
from replaybench.streams.build import pixel_sources

TOP = """
import torch
from replaybench.declare import GROWING, NO_BUFFER, About
from replaybench.extend import Growing, Method, cross_entropy
"""
WORKING = """
ABOUT = About("Mine")

class Mine(Method):
    def work(self, when):
        if when:  # as much as 100 forward passes of the model, which has 432 x 4 weights
            torch.ones(100, 432) @ torch.ones(432, 4)

    def learn(self, batch):
        self.work({learn})
        return self.update(self.loss, batch)

    def loss(self, batch):
        self.work({loss})
        return cross_entropy(self.model(batch.x), batch.y)

    def end_segment(self):
        self.work({end})
"""
FIFTH = "self.position.step % 5 == 4"


def working(own, learn=False, loss=False, end=False, **settings):
    """The forward passes that were measured, in two tasks of 12 steps."""
    own.write({"methods/mine.py": TOP + WORKING.format(learn=learn, loss=loss, end=end)})
    record = replaybench.run(**FAST | {"method": "mine", "train_per_class": 60} | settings)
    return 1e12 * record["tflops_measured"] / record["multiply_adds"]


@pytest.mark.parametrize("place", ["learn", "loss"])
def test_work_in_every_fifth_step_is_measured(own, place):
    assert working(own, **{place: FIFTH}) == approx(240 * 3 + 4 * 100)


@pytest.mark.parametrize(
    "burst", [{"learn": FIFTH}, {"loss": "self.position.step == 11"}, {"end": True}]
)
def test_a_method_that_works_in_bursts_keeps_within_its_compute(own, burst):
    assert 240 * 12 - 130 <= working(own, **burst, compute=12) <= 240 * 12


def test_a_last_burst_that_breaks_the_compute_is_an_error(own):
    with pytest.raises(ReplaybenchError, match=r"spent 3\.42 forward passes.*allows 3"):
        working(own, end="self.segment.last", compute=3)


SCHEDULED = """
ABOUT = About("Mine", fixed=GROWING | NO_BUFFER)

class Mine(Growing):
    def begin_segment(self):
        super().begin_segment()
        group = self.optimizer.param_groups[0]
        self.log(decay=group["weight_decay"])
        group["weight_decay"] = 0.5
        self.scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 2)

    def learn(self, batch):
        self.log(rate=self.optimizer.param_groups[0]["lr"])
        self.update(self.plain_loss, batch)
        self.scheduler.step()
"""


def test_each_task_gets_the_optimisers_first_rate_and_options(own):
    own.write({"methods/mine.py": TOP + SCHEDULED})
    log = replaybench.run(**FAST | {"method": "mine", "train_per_class": 10})["log"]
    assert log["rate"]["value"] == approx([0.01, 0.005] * 2)
    assert log["decay"]["value"] == [0, 0]


@pytest.mark.parametrize("scenario", ["permuted", "rotated"])
def test_an_image_is_cropped_and_flipped_before_its_pixels_are_rearranged(lab, scenario):
    run = lab.run(scenario=scenario, tasks=2, augment=True, flip=True, normalize="unit")
    store, _ = lab.inputs(run)
    images = Images(store, "train", run.settings, torch.device("cpu"))
    down_right_flip = torch.tensor([[1.0], [0.0], [1.0]])
    second_tasks_first = torch.tensor([len(store.labels["train"])])
    found = images.gather(second_tasks_first, (policy_of(run.settings), down_right_flip))

    moved = np.pad(store.images["train"][0, 1:, ::-1, 0], ((0, 1), (0, 0)))
    expected = np.append(moved.ravel(), 0)[pixel_sources(run.settings)[1]]
    assert (255 * found[0, 0]).round().flatten().tolist() == expected.tolist()


def test_permuted_pixels_are_scaled_alike_in_training_and_testing(lab):
    still = {"augment": True, "crop_padding": 0, "input_size": 20, "center_crop": 0.8}
    stepper = lab.training(scenario="permuted", tasks=2, **still).stepper
    batch = Batch.arriving(np.arange(3), np.zeros(3, int))
    (augmented,), (plain,) = stepper.chunks(batch), stepper.chunks(batch.plain())
    assert torch.equal(augmented.x, plain.x)


def test_pixels_that_are_stored_permuted_are_never_augmented():
    with pytest.raises(ReplaybenchError, match="cannot be augmented"):
        resolve({"dataset": "permuted_mnist", "method": "der_pp"}, DATASETS["permuted_mnist"])


@pytest.mark.parametrize("name", registry.every("selector"))
def test_no_buffer_holds_an_image_twice(shallow_lab, name):
    given = SELECTORS.get(name, {"selector": name}) | {"epochs": 3, "buffer": 20, "imbalance": 1.0}
    given |= {"classes": 4, "tasks": 2, "stop_after_task": None, "train_per_class": 4}
    training = shallow_lab.training(**given, test_per_class=2)
    buffer = training.method.buffer
    for _ in training:
        assert len(set(buffer.ids[: buffer.filled])) == buffer.filled
    assert 12 <= buffer.filled <= 16  # of the 16 images, `task_replay` offers those it trained on


def test_a_sample_that_a_method_offers_again_is_not_stored_again(lab):
    buffer = lab.training(**FAST).method.buffer
    for ids in [5, 6, 5], [6, 7]:
        buffer.offer(Batch.arriving(np.array(ids), np.zeros(len(ids), int)), 0)
    assert buffer.contents().ids.tolist() == [5, 6, 7]


def test_stored_logits_come_from_every_epoch_alike(lab):
    buffer = lab.training(**FAST | {"method": "der_pp", "buffer": 900}).method.buffer
    batch = Batch.arriving(np.arange(900), np.zeros(900, int))
    for epoch in range(3):
        buffer.offer(batch, logits=torch.full((900, 4), float(epoch)))
    assert buffer.logits[:, 0].long().bincount().tolist() == approx([300] * 3, abs=45)


CAN_FREEZE = [
    name
    for name, part in registry.every("method").items()
    if part.about.fixed.get("freeze_backbone", True)
]


@pytest.mark.parametrize("name", CAN_FREEZE)
def test_a_frozen_backbone_keeps_its_weights_and_statistics(shallow_lab, monkeypatch, name):
    if name == "mose":  # its experts each need a stage
        monkeypatch.setattr("replaybench.models.resnet.ResNet.strides", (2, 2))
    given = METHODS[name] | {"freeze_backbone": True, "stop_after_task": 2, "test_per_class": 2}
    given |= {"backbone": "narrow_resnet10"} if name in ("der", "diet_er") else {}
    training = shallow_lab.training(**given)
    before = [each.clone() for each in training.model.backbone.state_dict().values()]
    for model in finish(training).model, training.method.export():
        for key, after in model.backbone.state_dict().items():  # DER adds copies
            assert any(torch.equal(after, each) for each in before), key


@pytest.mark.parametrize(
    ("given", "corrected"),
    [
        ({"method": "er", "epochs": 2}, True),
        ({"method": "er", "epochs": 2, "selector": "herding"}, False),
        ({"method": "der_pp", "epochs": 2, "selector": "herding"}, True),
        ({"method": "task_replay", "selector": "reservoir"}, False),
        ({"method": "replay_host"}, False),
        ({"method": "der_pp", "scenario": "permuted"}, True),
        ({"method": "er", "scenario": "permuted"}, False),
        ({"method": "der", "freeze_backbone": True}, True),
        ({"method": "mkd", "freeze_backbone": True}, True),
        ({"method": "er", "freeze_backbone": True}, False),
        ({"method": "er", "compute": 9}, True),
    ],
)
def test_only_the_runs_that_a_correction_changes_get_a_new_hash(lab, given, corrected):
    run = lab.run(**given)
    assert bool(corrections_of(run.settings, tuple(registry.of_run(run.settings)))) == corrected
