"""The methods' formulas, on examples worked by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.mixing import cutmix_box
from replaybench.methods.online import er_aml
from replaybench.methods.online.er import ER
from replaybench.methods.online.er_ace import ERACE, ace_masks
from replaybench.methods.online.gdumb import learning_rate
from replaybench.methods.online.icarl import binary_cross_entropy
from replaybench.methods.online.ss_il import task_distillation

SEEN = np.array([True, True, True, True, False])
INCOMING = Examples(torch.tensor([[2.0, 1, 0, 1, 0], [1, 0, 0, 2, -1]]), torch.tensor([2, 3]), None)
REPLAY = Examples(torch.tensor([[2.0, 0, 1, 0, 0]]), torch.tensor([0]), None)
# A method whose model's logits are its inputs.
IDENTITY = SimpleNamespace(model=SimpleNamespace(logits_apart=lambda *both: [b.x for b in both]))


def test_er_adds_two_batch_means():
    assert ER.loss(IDENTITY, INCOMING, REPLAY).item() == approx(2.1832, abs=1e-4)


@pytest.mark.parametrize(
    ("rule", "classes", "total"), [("code", [2, 3, 4], 1.4338), ("paper", [2, 3], 1.2139)]
)
def test_er_ace_masks(rule, classes, total):
    masks = ace_masks(np.array([2, 3]), SEEN, rule)
    assert np.flatnonzero(masks[0]).tolist() == classes
    loss = ERACE.loss(IDENTITY, INCOMING, REPLAY, *map(torch.from_numpy, masks))
    assert loss.item() == approx(total, abs=1e-4)


def test_masked_classes_get_no_gradient():
    logits = INCOMING.x[:1].clone().requires_grad_()
    mask = torch.from_numpy(ace_masks(np.array([2]), SEEN, "code")[0])
    cross_entropy(logits, INCOMING.y[:1], mask).backward()
    assert logits.grad[0].tolist() == approx([0, 0, -0.7881, 0.5761, 0.2119], abs=1e-4)


def test_a_one_class_batch_costs_nothing_under_the_papers_mask():
    mask = torch.from_numpy(ace_masks(np.array([2]), SEEN, "paper")[0])
    assert cross_entropy(INCOMING.x[:1], INCOMING.y[:1], mask).item() == 0


def at(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


def test_supcon_contrasts_each_anchor_with_every_drawn_item():
    same = torch.tensor([0, 1])[:, None] == torch.tensor([0, 1, 1, 0])
    loss = er_aml.supcon_loss(at(0, 90), at(30, 60, 20, 0), same, temperature=0.2)
    assert loss.item() == approx(3.8751, abs=1e-4)


def test_triplet_uses_each_anchors_own_pair():
    loss = er_aml.triplet_loss(at(0, 90), at(30, 60), at(20, 0), margin=0.2)
    assert loss.item() == approx(0.3703, abs=1e-4)


def drawn_pairs(incoming, stored, **options):
    """For each anchor, the rows that it ever drew as a positive and as a negative."""
    pool = Batch.arriving(np.arange(len(incoming + stored)), np.array(incoming + stored))
    rng, found = np.random.default_rng(0), {}
    for _ in range(100):
        triples = er_aml.draw_pairs(pool[: len(incoming)], pool, er_aml.Options(**options), rng)
        for anchor, *pair in triples.T.tolist():
            for rows, row in zip(found.setdefault(anchor, (set(), set())), pair, strict=True):
                rows.add(row)
    return found


def test_negatives_come_from_the_batchs_classes_and_lone_anchors_are_dropped():
    assert drawn_pairs([2, 2, 3], [0, 2]) == {0: ({1, 4}, {2}), 1: ({0, 4}, {2})}
    assert drawn_pairs([2, 2], [0, 1]) == {}


def test_all_negatives_include_old_classes():
    assert drawn_pairs([2, 2], [0, 1], negatives="all") == {0: ({1}, {2, 3}), 1: ({0}, {2, 3})}


def test_batch_first_turns_to_the_buffer_only_when_it_must():
    found = drawn_pairs([2, 2, 3], [2, 3], batch_first=True)
    assert found == {0: ({1}, {2}), 1: ({0}, {2}), 2: ({4}, {0, 1})}


def test_icarl_sums_over_classes_and_averages_over_samples():
    assert binary_cross_entropy(torch.zeros(2, 5), torch.eye(2, 5)) == approx(5 * math.log(2))


def test_ss_il_distils_each_task_apart_at_temperature_two():
    teacher = torch.tensor([[2 * math.log(3), 0, 7, 7, 50]])  # (3/4, 1/4), then (1/2, 1/2)
    loss = task_distillation(torch.zeros(1, 5), teacher, [[0, 2], [2, 4]])
    assert loss.item() == approx(0.75 * math.log(1.5) + 0.25 * math.log(0.5), abs=1e-6)


def test_gdumb_rates_follow_pytorchs_warm_restarts():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.05)
    restarts = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 1, 2, 0.0005)
    assert learning_rate(0, 0.05) == approx(0.005)
    for epoch in range(1, 256):
        assert learning_rate(epoch, 0.05) == approx(restarts.get_last_lr()[0])
        restarts.step()


def test_cutmix_pastes_one_rectangle():
    rng = np.random.default_rng(0)
    boxes = [cutmix_box(32, rng) for _ in range(200)]
    assert all(box.sum() == box.any(0).sum() * box.any(1).sum() for box in boxes)
    assert 0.25 < np.mean(boxes) < 0.4  # half on average, less what the edges cut off
