"""The equations of A-GEM, BiC and X-DER on worked examples, and what each keeps in memory."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from support import METHODS, finish
from torch import tensor
from torch.nn import functional as F

from replaybench.core.batches import Examples
from replaybench.errors import ReplaybenchError
from replaybench.methods.multi_epoch import xder
from replaybench.methods.multi_epoch.agem import project
from replaybench.methods.multi_epoch.bic import fit_correction

SMALL = {"backbone": "narrow_resnet10", "classes": 6, "tasks": 3, "test_per_class": 2}


@pytest.mark.parametrize(
    ("reference", "expected"),
    [([-1.0, 0, -1], [-1, 2, 1]), ([1.0, 0, 1], [1, 2, 3]), ([0.0, 0, 0], [1, 2, 3])],
)
def test_agem_removes_only_a_component_against_the_memory(reference, expected):
    gradient = tensor([1.0, 2, 3])
    project(list(gradient.split(2)), list(tensor(reference).split(2)))
    assert gradient.tolist() == approx(expected)


@pytest.mark.parametrize(
    ("method", "given", "by_task"),
    [
        ("agem", {"buffer": 20}, [6, 6, 0]),
        ("agem", {"buffer_per_class": 2}, [4, 4, 0]),
        ("xder", {"buffer": 21}, [10, 11, 0]),
        ("xder", {"buffer_per_class": 2}, [4, 4, 0]),
        ("bic", {"buffer": 21}, [10, 10, 0]),
        ("bic", {"buffer": 100}, [26, 26, 0]),
        ("bic", {"buffer_per_class": 2}, [4, 4, 0]),
    ],
)
def test_the_memory_after_two_of_three_tasks(shallow_lab, method, given, by_task):
    training = shallow_lab.trained(**METHODS[method] | SMALL | given, stop_after_task=2)
    held = training.method.memory()
    assert np.bincount(held.labels // 2, minlength=3).tolist() == by_task
    assert len(set(held.ids)) == len(held)


def test_bics_correction_is_the_logistic_regression_of_a_worked_example():
    """The new class has 1 of 4 samples at a logit of 0, and 3 of 4 at 2. So the odds give
    shift = -ln 3, and 2 scale + shift = ln 3."""
    logits, labels = tensor([[0.0, 0]] * 4 + [[0.0, 2]] * 4), tensor([0, 0, 0, 1, 0, 1, 1, 1])
    assert fit_correction(logits, labels, 1, 0) == approx([math.log(3), -math.log(3)], abs=1e-3)
    assert fit_correction(logits, labels, 1, 1e6) == approx([math.log(3) / 2, 0], abs=1e-3)


def test_bic_weighs_distillation_by_the_share_of_old_classes(shallow_lab):
    method = shallow_lab.training(**METHODS["bic"] | SMALL).method
    method.teacher = lambda x: tensor([[2 * math.log(3), 0, 5, 5]])
    method._stepper.model.forward = lambda x: tensor([[0, 2 * math.log(4), math.log(3), 9]])
    distilled, classified = -(0.75 * math.log(0.2) + 0.25 * math.log(0.8)), -math.log(3 / 20)
    found = method.loss(Examples(None, tensor([2]), None), old=2, seen=3)
    assert found.item() == approx(2 / 3 * distilled + 1 / 3 * classified)


def test_bic_never_trains_on_what_it_validates_on_and_corrects_only_new_rows(shallow_lab):
    training = shallow_lab.training(**METHODS["bic"] | SMALL)
    method, trained_on, update = training.method, set(), training.method.update
    method.update = lambda loss, batch, *more: (
        trained_on.update(batch.ids),
        update(loss, batch, *more),
    )
    finish(training)
    assert sorted(method.held_out.labels) == [0, 1, 2, 3, 4, 5]
    assert set(method.held_out.ids) <= set(method.memory().ids) - trained_on
    scales = (method.model.head.weight / method.uncorrected.weight).detach()
    assert scales[:4].eq(1).all() and scales[4, 0] != 1
    assert scales[4:].flatten().tolist() == approx([scales[4, 0].item()] * scales[4:].numel())


def test_xder_rewrites_later_logits_and_keeps_them_below_the_true_class():
    stored, fresh = tensor([[4.0, 1, 0, 0]] * 2), tensor([[9.0, 9, 8, -2], [9.0, 9, 3, -2]])
    found = xder.rewritten(stored, fresh, tensor([0, 0]), slice(2, None), gamma=0.75)
    assert found.tolist() == [[4, 1, 3, -0.75], [4, 1, 3, -2]]


def test_xders_constraint_and_similarity():
    assert xder.mean_violation(tensor([0.5, -3, 0, 1.5])).item() == 1
    assert xder.mean_violation(tensor([-1.0])).item() == 0
    # The Gram matrices are [[1/2, 1/2], [1/3, 2/3]] and the identity.
    gap = xder.similarity_gap(tensor([[[1.0, 0], [1, 1]]]), torch.eye(2))
    assert gap.item() == approx((2 / 4 + 2 / 9) / 4)


def test_xders_last_task_has_separate_softmaxes_and_one_pass_that_moves_statistics(shallow_lab):
    training = shallow_lab.trained("eager", **METHODS["xder"] | SMALL)
    method, model = training.method, training.model.train()
    new, old = method.segment.samples[:10], method.buffer.contents(before=2)
    new, first, second = map(method.examples, (new, old[:4], old[4:8]))
    plain, mixed = method.frozen_copy().train(), torch.cat([first.x, new.x[:5]])
    stored = method.buffer.tensors["logits"][first.slots]
    expected = 0.3 * F.mse_loss(plain(mixed)[:4], stored)
    statistics = plain.backbone.stem.norm.running_mean.clone()
    expected += F.cross_entropy(plain(new.x)[:, 4:], new.y - 4)
    expected += 0.8 * F.cross_entropy(plain(second.x)[:, :4], second.y)
    never = torch.zeros(8, dtype=bool)
    found = method.loss(new, first, second, new.take(slice(0)), never, never, None)
    assert found.item() == approx(expected.item())
    torch.testing.assert_close(model.backbone.stem.norm.running_mean, statistics)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "agem", "buffer": 4}, "a sample of each task, 5"),
        ({"method": "bic", "buffer": 19}, "Raise 'buffer' to 20"),
        ({"method": "xder", "buffer": 9}, "a sample per class, 10"),
    ],
)
def test_a_memory_that_is_too_small_is_refused(lab, given, message):
    with pytest.raises(ReplaybenchError, match=message):
        lab.run(**given)
