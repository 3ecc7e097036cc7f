"""Learning-rate schedules and a memory that grows, for any method."""

import numpy as np
import pytest
import torch
from own_project import FAST
from pytest import approx
from support import METHODS, finish
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook

from replaybench.core.batches import Batch
from replaybench.errors import ReplaybenchError
from replaybench.testing import contract

TWO_STEPS_AN_EPOCH = FAST | {"train_per_class": 10, "epochs": 4}


def rates_used(lab, **settings):
    rates = []

    def note(optimizer, *_):
        rates.append(optimizer.param_groups[-1]["lr"])

    training = lab.training(**TWO_STEPS_AN_EPOCH | settings)
    with register_optimizer_step_pre_hook(note):
        finish(training)
    return rates


def pytorchs(make_scheduler, count):
    scheduler = make_scheduler(optimizer := torch.optim.SGD([torch.zeros(1)], 0.01))
    rates = []
    for _ in range(count):
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    return rates


@pytest.mark.parametrize("method", ["er", "der_pp", "pass"])
def test_milestones_act_in_each_task_as_pytorchs_do(lab, method):
    by_epoch = pytorchs(lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.5), 4)
    given = {"method": method, "batch_size": 10, "lr_milestones": [1, 3], "lr_gamma": 0.5}
    assert rates_used(lab, **given, **{"pass.period": 2}) == approx([*np.repeat(by_epoch, 2)] * 2)


def test_a_cosine_follows_the_warm_up_and_scales_the_heads_rate_too(lab):
    falling = pytorchs(lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 6), 6)
    found = rates_used(lab, lr=1.0, head_lr=0.01, lr_schedule="cosine", warmup_epochs=1)
    assert found == approx([0.005, 0.01, *falling] * 2)


def test_a_methods_decay_from_task_to_task_stays(lab):
    given = {"method": "task_replay", "batch_size": 20, "task_replay.decay": 0.5, "epochs": 2}
    assert rates_used(lab, **given, lr_milestones=[1]) == approx([0.01, 0.001, 0.005, 0.0005])


def test_a_scheduled_run_resumes_as_it_would_have_gone_on(lab):
    given = TWO_STEPS_AN_EPOCH | {"method": "der_pp", "lr_schedule": "cosine", "momentum": 0.9}
    assert contract.resumable(lab, given | {"buffer_per_class": 3, "epochs": 5}) == []


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lr_milestones": [1], "epochs": 2, "lr_schedule": "cosine"}, "two schedules"),
        ({"buffer_per_class": 2, "selector": "gss"}, "does not choose class by class"),
    ],
)
def test_settings_that_cannot_act_are_refused(lab, given, message):
    with pytest.raises(ReplaybenchError, match=message):
        lab.run(**given)


@pytest.mark.parametrize(
    "given",
    [
        {"method": "er"},
        {"selector": "herding", "pool": 30},
        {"selector": "uniform", "method": "task_replay", "batch_size": 10},
        METHODS["gdumb"],
        {"method": "replay_host", "batch_size": 10},
        {"method": "der", "batch_size": 10},
    ],
)
def test_the_memory_grows_by_so_many_samples_of_each_class(lab, given):
    training, kept = lab.training(**FAST | given | {"buffer_per_class": 3, "epochs": 2}), []
    training.on_task_end = lambda _: kept.append(np.bincount(training.method.memory().labels))
    finish(training)
    assert [each.tolist() for each in kept] == [[3, 3], [3, 3, 3, 3]]
    assert training.settings.buffer == 12


def test_settings_that_do_not_act_leave_the_run_as_it_is(lab):
    assert lab.run(lr_milestones=[35, 45], lr_gamma=0.5) == lab.run()
    assert lab.run(method="finetune", buffer_per_class=3) == lab.run(method="finetune")


def test_each_sample_of_a_class_is_as_likely_to_be_kept(lab):
    buffer = lab.training(**FAST | {"buffer_per_class": 300}).method.buffer
    for ids in np.split(np.arange(1800), 180):
        buffer.offer(Batch.arriving(ids, ids % 2), 0)
    assert np.bincount(buffer.contents().ids // 600).tolist() == approx([200] * 3, abs=30)
