"""The methods since ER-ACE, and those on a frozen model. The figures were worked by hand."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn.covariance import oas
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from support import ADAPTERS, METHODS, finish
from torch import tensor
from torch.nn import functional

from replaybench.core import state
from replaybench.core.batches import Examples
from replaybench.errors import ReplaybenchError
from replaybench.extend import NearestMean, supcon
from replaybench.methods.frozen import fecam, randumb, ranpac, statistics
from replaybench.methods.online import dual_view, gsa, mose, pcr
from replaybench.methods.pretrained import coda_prompt, prefixes
from replaybench.spec.imports import PACKAGE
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


def fitted(lab, name, features, labels, **options):
    """A method on frozen features, after one task of these."""
    given = METHODS[name] | {"classes": 2, "tasks": 1, "encoder_size": 1}
    training = lab.training(**given | {f"{name}.{key}": value for key, value in options.items()})
    method = training.method
    method.segment = training.schedule.segment(0)
    padded = functional.pad(tensor(features, dtype=torch.float64), (0, 3 - len(features[0])))
    method.task_features = lambda: (padded, tensor(labels))
    method.begin_segment()
    method.end_segment()
    return lambda *x: method.predict(functional.pad(tensor([x]), (0, 3 - len(x))))[0].tolist()


def test_simple_cil_averages_before_it_normalises(lab):
    scores = fitted(lab, "simple_cil", [[4, 0], [0, 2], [0, 1]], [0, 0, 1])
    assert [score / 5**0.5 for score in scores(1.0, 2.0)] == near([0.8, 0.8944])


@pytest.mark.parametrize(
    ("rule", "expected"), [("streaming", [2.2499, 1.44]), ("exact", [2.9997, 3.5996])]
)
def test_streaming_lda(lab, rule, expected):
    scores = fitted(lab, "slda", [[2, 0], [0, 2], [4, 0], [0, 4]], [0, 1, 0, 1], covariance=rule)
    assert scores(2.0, 2.1) == near(expected)


def test_exact_lda_is_scikit_learns(lab):
    x, y = np.random.default_rng(0).normal(size=(40, 3)), [0, 1] * 20
    first, second = fitted(lab, "slda", x.tolist(), y, covariance="exact")(0.3, -1.0, 2.0)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).decision_function([[0.3, -1, 2]])
    assert second - first == approx(theirs[0], abs=1e-3)


def test_ranpacs_solution():
    rows = tensor([[1.0, -1, 1], [0, 1, 1]]).relu()
    solution = ranpac.ridge_solution(rows.T @ rows, rows.T, 1)
    assert (tensor([2.0, 0, 3]) @ solution).tolist() == near([1.5, 0.5])


@pytest.mark.parametrize("width", [5, 60])
def test_ranpac_takes_the_ridge_that_scikit_learn_scores_best(width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, width))
    y = x[:, :2] + rng.normal(size=(50, 2))

    def error(ridge):
        guesses = Ridge(ridge, fit_intercept=False).fit(x[:40], y[:40]).predict(x[40:])
        return np.square(guesses - y[40:]).sum()

    assert ranpac.best_ridge(tensor(x), tensor(y)) == min(ranpac.RIDGES, key=error)


def test_fecams_distances():
    inverse = fecam.correlations(tensor([[3.0, 2], [2, 5]]), fecam.Options()).inverse()
    assert [(d @ inverse @ d).item() for d in tensor([[1.0, 1], [1, -1]])] == near([1.5975, 2.6737])


def test_randumbs_features_and_shrinkage():
    waves, phases = tensor([[1.0, 0], [1, 1]]), tensor([0, math.pi / 2])
    x = tensor([[math.pi / 3, math.pi / 6]])
    assert randumb.fourier_features(x, waves, phases)[0].tolist() == near([0.5, -1])
    shrunk = statistics.shrink_by_oas(torch.diag(tensor([3.0, 1])), 19)
    assert shrunk.diagonal().tolist() == near([2.35, 1.65])
    sample = np.random.default_rng(0).normal(size=(30, 6)) * range(1, 7)
    ours = statistics.shrink_by_oas(tensor(np.cov(sample.T, bias=True)), 30)
    assert ours.numpy() == approx(oas(sample)[0])


@pytest.mark.parametrize(("band", "entries"), [(50, 2500), (20, 20 * 20 + 20 * 40 + 10 * 50)])
def test_randumb_is_lda_with_oas_however_its_sum_is_banded(lab, monkeypatch, band, entries):
    monkeypatch.setattr(randumb, "BAND", band)
    given = {"randumb.width": 50, "augment": False, "anytime": "final"}
    training = lab.training(**METHODS["randumb"] | given)
    method, rows, labels = training.method, [], []

    def noted(features, y, classes):
        rows.append(features.double().numpy())
        labels.append(y.numpy())
        return statistics.class_sums(features, y, classes)

    monkeypatch.setattr(randumb, "class_sums", noted)
    finish(training)
    x, y = np.concatenate(rows), np.concatenate(labels)
    means = np.stack([x[y == label].mean(0) for label in np.unique(y)])
    covariance = oas(x - means[y])[0] + 1e-5 * np.eye(50)
    assert method.weight.numpy() == approx(np.linalg.solve(covariance, means.T).T, abs=0.02)
    products = len(x) * (method._waves.numel() + entries)
    assert method.model.meter.other_multiply_adds == products + 50**3 // 3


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


@pytest.mark.parametrize("name", NEW.split())
def test_it_learns(lab, name):
    assert soundness.learns(lab, METHODS[name] | {"train_per_class": 60}) == []


@pytest.mark.parametrize("name", NEW.split()[:6])
def test_an_online_method_works_with_a_staged_selector(lab, name):
    given = METHODS[name] | {"selector": "cares", "encoder": "pixels", "buffer": 12}
    assert lab.trained(**given, stop_after_task=2).results()["kept_per_class"][:4] == [3] * 4
