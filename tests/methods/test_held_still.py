"""What belongs to an earlier task stays bit for bit the same, whatever the optimiser."""

import pytest
import torch
from support import METHODS

PUSHING = [
    {"optimizer": "adam", "weight_decay": 2e-4},
    {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1},
]


@pytest.mark.parametrize("pushing", PUSHING)
@pytest.mark.parametrize("name", ["coda_prompt", "dual_prompt", "l2p", "linear_host"])
def test_the_first_tasks_prompts_and_rows_do_not_decay(lab, name, pushing):
    training, ends = lab.training(**METHODS[name] | pushing | {"stop_after_task": 2}), []

    def first_tasks(_):
        kept = [training.model.head.weight[:2]]
        if name == "dual_prompt":
            kept.append(training.model.backbone.prompts[0])
        elif name == "coda_prompt":
            kept.append(training.model.backbone.prompts[:, 0])
        ends.append([each.clone() for each in kept])

    training.on_task_end = first_tasks
    list(training)
    assert all(torch.equal(*pair) for pair in zip(*ends, strict=True))


def test_masks_add_up_until_the_release(lab):
    training = lab.training(optimizer="adamw", weight_decay=0.1, stop_after_task=1)
    weight = training.model.head.weight
    before = weight.detach().clone()
    for row in 0, 5:
        training.method.hold(weight, torch.arange(10) == row)
    next(steps := iter(training))
    assert (weight == before).all(1).nonzero().flatten().tolist() == [0, 5]
    training.method.release(weight)
    next(steps)
    assert not (weight == before).all(1).any()
