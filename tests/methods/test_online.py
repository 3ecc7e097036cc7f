"""SCR, PCR, RAR, dual view, GSA and MOSE. The figures were worked by hand."""

import math

import pytest
import torch
from pytest import approx
from support import METHODS, finish
from torch import tensor

from replaybench.core import state
from replaybench.core.batches import Examples
from replaybench.errors import ReplaybenchError
from replaybench.extend import NearestMean, supcon
from replaybench.methods.online import dual_view, gsa, mose, pcr
from replaybench.provenance.imports import PACKAGE
from replaybench.testing import soundness

NEW = "scr pcr rar dual_view gsa mose simple_cil slda ranpac fecam randumb dual_prompt coda_prompt"


def at(*degrees):
    return tensor([[math.cos(math.radians(d)), math.sin(math.radians(d))] for d in degrees])


def near(expected):
    return approx(expected, abs=1e-4)


def test_supcon():
    assert supcon(at(0, 60, 90, 180), tensor([0, 0, 1, 1]), 0.5).item() == near(0.9898)


def test_nearest_mean_normalises_first_and_never_names_an_empty_class():
    means = NearestMean(3, 2)
    means.fit([(tensor([[10.0, 0], [0, 1]]), tensor([0, 0])), (tensor([[1.0, 0]]), tensor([1]))])
    first, second, empty = means(tensor([[2.0, 1]]))[0].tolist()
    assert (-first, -second) == near((0.1026, 0.2111)) and empty < -1e9


def test_scr_is_written_on_the_public_names():
    lines = (PACKAGE / "methods/online/scr.py").read_text().splitlines()
    imported = {line.split()[1] for line in lines if line.startswith("from replaybench")}
    assert imported == {"replaybench.declare", "replaybench.extend"}


def test_pcr_counts_a_class_as_often_as_it_comes():
    cosines = at(0, 60, 90) @ at(0, 90, 45).T
    assert pcr.proxy_loss(cosines, tensor([0, 0, 1]), 0.5).item() == near(0.8014)


def test_rar_steps_on_the_sum_of_two_losses(lab):
    method = lab.training(**METHODS["rar"]).method
    method.model = torch.nn.Linear(1, 2, bias=False)
    weight = method.model.weight.detach().zero_()
    for x, expected in (-1.0, 0.1), (2.0, 0.0253):
        pair = (Examples(tensor([[v]]), tensor([y]), None) for v, y in ((1.0, 0), (x, 1)))
        weight -= 0.1 * torch.autograd.grad(method.loss(*pair), method.model.weight)[0]
        assert weight.flatten().tolist() == near([expected, -expected])


def test_any_replay_method_can_repeat_and_offers_each_batch_once(lab):
    given = {"method": "er_ace", "stop_after_task": 1, "predictor": "nearest_mean"}
    once, thrice = (lab.trained(**given, repeats=repeats) for repeats in (1, 3))
    assert thrice.model.meter.passes == 3 * once.model.meter.passes
    assert thrice.method.buffer.selector.arrivals == 26 and thrice.results()["final_acc"] > 85
    with pytest.raises(ReplaybenchError, match="Remove 'repeats'"):
        lab.training(**METHODS["linear_host"], repeats=2)


def logits_of(*first_class):
    return tensor([[p, 1 - p] for p in first_class]).log()


def test_dual_views_loss_and_score():
    views = torch.stack([logits_of(0.8, 0.4), logits_of(0.6, 0.2)])
    loss = dual_view.consistency_loss(views, logits_of(0.5, 0.3), tensor([0, 1]), 2)
    assert loss.item() == near(-0.0060)
    features = tensor([[1.0, -2], [2, 2]])
    before, after = dual_view.gradient_size(features, logits_of(0.8, 0.5), tensor([0, 0]))
    assert (after - before).item() == near(2.8)


def test_gsas_class_weights():
    p, labels = tensor([[0.5, 0.3, 0.2], [0.6, 0.2, 0.2], [0.1, 0.1, 0.8]]), torch.arange(3)
    weights = gsa.class_weights(gsa.pulls_and_pushes(p, labels))
    assert weights.tolist() == near([0.8581, 1.4621, 0.7551])
    assert (weights * -p.diagonal().log()).mean().item() == near(1.0388)


@pytest.mark.parametrize("train_head", [False, True])
def test_gsas_head_rests_after_the_first_task_as_in_its_code(lab, train_head):
    training = lab.training(**METHODS["gsa"] | {"gsa.train_head": train_head}, stop_after_task=2)
    first = training.model.head.weight[2:4].clone()
    assert torch.equal(finish(training).model.head.weight[2:4], first) != train_head


def test_moses_reverse_distillation():
    assert mose.reverse_distillation(at(0, 90), at(60, 0)).item() == near(1.7321)


def test_mose_draws_hes_weights_but_keeps_those_that_it_is_given(lab, tmp_path):
    method = lab.training(**METHODS["mose"]).method
    for network in method.model.backbone, method.aligners:
        weight = [p for p in network.parameters() if p.dim() == 4][-1]
        assert weight.std().item() == approx((2 / weight[:, 0].numel()) ** 0.5, rel=0.1)
    given = lab.training(seed=1).model.state_dict()
    state.save({k: v.contiguous() for k, v in given.items()}, {}, file := tmp_path / "given")
    model = lab.training(**METHODS["mose"], backbone_weights=str(file)).model
    assert torch.equal(model.backbone.stem.conv.weight, given["backbone.stem.conv.weight"])


@pytest.mark.parametrize("name", NEW.split())
def test_it_learns(lab, name):
    assert soundness.learns(lab, METHODS[name] | {"train_per_class": 60}) == []


@pytest.mark.parametrize("name", NEW.split()[:6])
def test_an_online_method_works_with_a_staged_selector(lab, name):
    given = METHODS[name] | {"selector": "cares", "encoder": "pixels", "buffer": 12}
    assert lab.trained(**given, stop_after_task=2).results()["kept_per_class"][:4] == [3] * 4
