"""DualPrompt and CODA-Prompt. The figures were worked by hand."""

import math

import pytest
import torch
from pytest import approx
from support import ADAPTERS, METHODS, finish
from torch import tensor
from torch.nn import functional

from replaybench.core.batches import Examples
from replaybench.methods.pretrained import coda_prompt, prefixes


def near(expected):
    return approx(expected, abs=1e-4)


def test_a_prefix_joins_the_keys_and_values():
    one, zero = torch.ones(1, 1, 1, 1), torch.zeros(1, 1, 1, 1)
    prefix = tensor([math.log(3), 4]).view(1, 2, 1, 1)
    assert prefixes.attend(one, zero, zero, prefix).item() == near(3)


def test_dual_prompts_loss(lab):
    method = lab.training(**METHODS["dual_prompt"]).method
    method.segment = lab.training().schedule.segment(0)
    backbone, query = method.model.backbone, functional.pad(tensor([[3.0, 4]]), (0, 30))
    backbone.keys.detach()[0] = torch.eye(32)[0]
    backbone.forward = lambda x, with_queries: (x, query)
    method.model.head = torch.nn.Identity()
    loss = method.loss(Examples(tensor([[1.0, 0]]), tensor([0]), None), tensor([True, True]))
    assert loss.item() == near(-0.2867)


def test_coda_prompts_weights_and_penalty():
    keys, masks = tensor([[1.0, 0], [-1, 1]]), tensor([[1.0, 1], [1, 0]])
    weights = coda_prompt.component_weights(tensor([[3.0, 4]]), masks, keys)
    assert (weights @ tensor([[1.0, 0], [1, 2]]))[0].tolist() == near([-0.1071, -1.4142])
    assert coda_prompt.overlap(keys).item() == near(0.75)


def test_coda_prompts_rate_falls_from_the_third_epoch_as_in_its_code(lab):
    given = {"epochs": 4, "lr": 1e-3, "train_per_class": 2, "stop_after_task": 1}
    training = lab.training(**METHODS["coda_prompt"] | given)
    method, rates = training.method, []
    method.update = lambda *_: rates.append(method.optimizer.param_groups[0]["lr"])
    finish(training)
    assert rates == approx([1e-3, 1e-3, 0.8686e-3, 0.5090e-3], rel=1e-4)


@pytest.mark.parametrize("name", ["dual_prompt", "coda_prompt"])
def test_earlier_prompts_rest_and_batch_mates_change_no_output(lab, name):
    one, two = (lab.trained(**METHODS[name], stop_after_task=tasks).model for tasks in (1, 2))
    first_task = (0,) if name == "dual_prompt" else (slice(None), 0)
    assert torch.equal(one.backbone.prompts[first_task], two.backbone.prompts[first_task])
    x = torch.randn(5, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(two.eval()(x), torch.cat([two(each[None]) for each in x]), atol=1e-5)


@pytest.mark.parametrize("name", ["dual_prompt", "coda_prompt"])
def test_prompts_on_timms_transformer_host_arc(lab, name):
    host = METHODS[name] | {"backbone": "timm/test_vit", "pretrained": False, "input_size": 32}
    host |= {"classes": 4, "tasks": 2, "lr": 0.03, "epochs": 3}
    arc = ADAPTERS["arc"] | host | {"arc.adapt_prompts": True}
    idle = lab.trained(**arc | {"arc.beta": 1, "arc.gamma": 0}).results()
    assert idle["acc_matrix"][-1] == lab.trained(**host).results()["acc_matrix"][-1]
    assert lab.trained(**arc).results()["retention_rate"] > 0
