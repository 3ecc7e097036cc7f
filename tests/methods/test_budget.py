"""DietCL, its baselines, sparse labels and the ledger. The figures were worked by hand."""

import numpy as np
import pytest
import torch
from pytest import approx
from support import METHODS, flat_weights
from torch import tensor

from replaybench.config.resolve import resolve
from replaybench.core import state
from replaybench.core.batches import Batch
from replaybench.errors import ReplaybenchError
from replaybench.methods.budgeted import budget, mae
from replaybench.methods.budgeted.diet_er import BalancedReplay
from replaybench.methods.budgeted.dietcl import joint_steps, shares
from replaybench.methods.budgeted.reconstruction import reconstruction_loss, standardised
from replaybench.plugins import registry
from replaybench.settings.datasets import DATASETS, Dataset
from replaybench.streams.build import build_stream

LOGITS, SEEN = tensor([[2.0, 1, 0, -1]]), torch.ones(4, dtype=bool)
CURRENT = torch.arange(4) > 1
DIET = METHODS["dietcl"]
BUDGETED = [n for n, part in registry.every("method").items() if part.about.schedule == "budgeted"]


def classified(label, classes, smoothing, logits=LOGITS):
    return budget.masked_losses(logits, budget.smoothed(tensor([label]), SEEN, smoothing), classes)


def test_how_batches_and_steps_are_shared():
    assert shares(1024, "code", True, False) == (409, 308, 307)
    assert shares(64, "code", True, False) == (25, 20, 19)
    assert shares(64, "code", True, True) == (25, 39, 0)
    assert shares(64, "paper", True, False) == (21, 22, 21)
    assert shares(64, "code", False, False) == (0, 32, 32)
    assert [joint_steps(steps, 400) for steps in (100, 500, 2500)] == [100, 400, 400]
    assert joint_steps(2500, None) == 2000


def test_the_rates():
    assert budget.cosine_rate(200, 400, 4e-4, 5e-5) == approx(2.25e-4)
    assert budget.cosine_rate(50, 100, 4e-5, 5e-5) == approx(3e-5)  # the floor becomes 2e-5
    assert [mae.rate_share(step, 20, 0.1) for step in (0, 1, 2, 11)] == approx([0.5, 1, 1, 0.5])


def test_the_three_losses():
    assert classified(2, CURRENT, 0).item() == approx(0.3133, abs=1e-4)
    assert classified(2, SEEN, 0).item() == approx(2.4402, abs=1e-4)
    masked, stored = classified(2, CURRENT, 0.1).item(), classified(0, SEEN, 0.1).item()
    assert (masked, stored) == approx((0.3226, 0.5902), abs=1e-4)
    target = standardised(tensor([1.0, 2, 3, 6]))
    assert target.tolist() == approx([-0.9258, -0.4629, 0, 1.3887], abs=1e-4)
    rebuilt = (tensor([-1.0, 0, 0, 1]) - target).square().mean().item()
    assert (rebuilt, 50 * rebuilt + masked + stored) == approx((0.0927, 5.5490), abs=1e-4)
    assert not standardised(torch.full([4], 3.0)).any()


def test_old_logits_get_no_gradient_and_a_lone_class_costs_nothing():
    logits = LOGITS.clone().requires_grad_()
    classified(2, CURRENT, 0.1, logits).backward()
    assert (logits.grad[0] != 0).tolist() == [False, False, True, True]
    assert classified(3, torch.arange(4) == 3, 0.1).item() == 0


def test_reconstruction_sees_only_the_visible_patches_and_scores_only_the_hidden(lab):
    training = lab.training(**DIET)
    vit, x = training.model.backbone, torch.randn(1, 3, 12, 12)
    order = tensor([[4, 0, 1, 2, 3, 5, 6, 7, 8]])  # two of nine stay: the middle and a corner
    guess = vit(x, order[:, :2], order[:, 2:])
    other = torch.randn(1, 3, 12, 12)
    other[..., :4, :4], other[..., 4:8, 4:8] = x[..., :4, :4], x[..., 4:8, 4:8]
    assert torch.equal(vit(other, order[:, :2], order[:, 2:]), guess)
    tiles = [x[0, :, 4 * (p // 3) :, 4 * (p % 3) :][:, :4, :4] for p in order[0, 2:]]
    wanted = torch.stack([(t - t.mean()).permute(1, 2, 0).flatten() / t.std() for t in tiles])
    loss = reconstruction_loss(training.model, training.settings, x, order)
    assert loss.item() == approx((guess - wanted).square().mean().item(), rel=1e-4)


def test_rates_fall_layer_by_layer_and_vectors_do_not_decay(lab):
    method = lab.training(**DIET).method
    groups = {id(w): group for group in method.optimizer.param_groups for w in group["params"]}
    found = {
        name: (approx(groups[id(w)]["lr"] / 1e-3), groups[id(w)]["weight_decay"])
        for name, w in method.model.named_parameters()
    }
    assert (
        found["head.weight"] == found["backbone.decoder.stack.blocks.0.mlp.fc1.weight"] == (1, 0.05)
    )
    assert found["backbone.stack.blocks.1.attn.qkv.weight"] == (0.65, 0.05)
    assert found["backbone.stack.blocks.0.norm1.weight"] == (0.65**2, 0)
    assert found["backbone.stack.token"] == (0.65**3, 0)
    assert method.optimizer.defaults["betas"] == (0.9, 0.95)


def test_a_random_share_of_each_class_keeps_its_label_and_the_rest_is_nowhere():
    labels = np.arange(10).repeat(250)
    settings = resolve({"label_rate": 0.01}, DATASETS["cifar10"])
    stream, other = (
        build_stream(settings.model_copy(update={"seed": s}), labels, labels) for s in (0, 1)
    )
    assert np.bincount(stream.labels).tolist() == [2] * 10
    assert sorted([*stream.ids, *stream.unlabelled_ids]) == list(range(2500))
    assert stream.unlabelled_ends.tolist() == [496, 992, 1488, 1984, 2480]
    assert set(labels[stream.unlabelled_ids[496:992]]) == {2, 3} and set(stream.ids) != set(
        other.ids
    )
    sparse = build_stream(settings.model_copy(update={"label_rate": 1e-6}), labels, labels)
    assert np.bincount(sparse.labels).tolist() == [1] * 10


def test_a_stream_split_by_time_scores_each_image_in_its_own_span():
    times = {"train": np.array([5, 1, 9, 3, 7, 2.0]), "test": np.array([0, 4, 99, 2.0])}
    dataset = Dataset("x", 2, 6, 32, 3, timed=True)
    settings = resolve({"scenario": "timed", "method": "diet_er"}, dataset)
    stream = build_stream(settings, np.arange(2).repeat(3), np.arange(2).repeat(2), times)
    assert [set(ids) for ids in np.split(stream.ids, 3)] == [{1, 5}, {3, 0}, {4, 2}]
    assert stream.scored_tasks.tolist() == [0, 1, 2, 0] and not stream.by_class


@pytest.mark.parametrize("name", BUDGETED)
def test_every_method_spends_its_budget_and_no_more(lab, name):
    found = lab.reference(METHODS[name])
    assert (found["steps"], found["budget_used"]) == (
        15,
        approx(100, abs=14 * (name == "diet_ewc")),
    )
    assert found["budget_used"] <= 100


def test_a_method_that_overspends_is_stopped_even_if_it_calls_the_backbone_itself(lab, monkeypatch):
    def greedy(self, batch, honest=BalancedReplay.learn):
        honest(self, batch)
        with torch.no_grad():
            self.model.backbone(torch.zeros(1, 3, 12, 12))

    monkeypatch.setattr(BalancedReplay, "learn", greedy)
    with pytest.raises(
        ReplaybenchError, match="spent 31 image passes on task 1, and its budget is 30"
    ):
        lab.trained(**METHODS["diet_er"])


def test_a_masked_image_is_charged_whole_but_costs_fewer_flops(lab):
    diet, replay = (lab.reference(METHODS[name]) for name in ("dietcl", "diet_er"))
    assert replay["tflops"] == approx(3 * 150 * replay["multiply_adds"] / 1e12)
    assert 0.8 * replay["tflops"] < diet["tflops"] < 0.95 * replay["tflops"]


def test_micro_batches_change_neither_the_counts_nor_the_update(lab):
    plain = DIET | {"optimizer": "sgd", "stop_after_task": 2}
    whole, cut = (lab.trained(**plain, **{"budget.micro_batch": size}) for size in (None, 3))
    assert whole.model.meter == cut.model.meter
    assert torch.allclose(flat_weights(whole.model), flat_weights(cut.model), atol=1e-6)


def test_the_stages_draw_what_they_should(lab, monkeypatch):
    steps = []

    def train(self, *labelled, unlabelled=(), alpha=1):
        sizes = [len(unlabelled), *(len(batch) for batch, _ in labelled)]
        steps.append((sizes, labelled[0][1].sum(), self.optimizer.param_groups[-1]["lr"]))
        assert set(getattr(unlabelled, "labels", [-1])) == {-1}

    monkeypatch.setattr(budget.Budgeted, "train", train)
    lab.trained(**DIET, stop_after_task=2)
    sizes, classes, rates = zip(*steps, strict=True)
    assert sizes == ([4, 6, 0],) * 3 + ([4, 3, 3],) * 2 + ([0, 10],)
    assert classes == (2, 2, 2, 2, 2, 4) and rates[3:] == approx((1e-3, 5.625e-4, 1e-4))


def test_with_its_three_switches_off_dietcl_is_balanced_replay(lab):
    off = {"dietcl.alpha": 0, "dietcl.masked": False, "dietcl.balanced": False}
    ours = lab.trained(**METHODS["dietcl"] | off | {"budget.mixing": False}).model.state_dict()
    theirs = lab.trained(**METHODS["diet_er"], decoder=True).model.state_dict()
    assert all(torch.equal(ours[key], theirs[key]) for key in ours)


@pytest.mark.parametrize(("whole_head", "rows"), [(False, 2), (True, 10)])
def test_the_first_task_moves_its_own_rows_or_the_whole_head(lab, whole_head, rows):
    training = lab.training(**METHODS["diet_er"] | {"budget.whole_head": whole_head})
    start = training.model.head.weight.detach().clone()
    next(iter(training))
    assert (training.model.head.weight != start).any(1).sum() == rows


def test_the_store_is_even_over_tasks_and_trimmed_evenly(lab):
    method = lab.trained(**DIET, **{"budget.capacity": 12}).method
    assert np.bincount(method.stored.labels // 2).tolist() == [2] * 5
    method.stored = Batch.arriving(np.arange(10), np.arange(10))
    drawn = method.draw_evenly(9000, np.array([0] + [1] * 9)).ids
    assert np.bincount(drawn) / 9000 == approx([0.5] + [1 / 18] * 9, abs=0.015)


def test_a_small_set_repeats_in_whole_passes():
    passes, few = budget.Passes(), Batch.arriving(np.arange(3), np.arange(3))
    drawn = np.concatenate([passes.take(4, few, np.random.default_rng(n)).ids for n in range(3)])
    assert np.sort(drawn.reshape(4, 3)).tolist() == [[0, 1, 2]] * 4


def test_one_pretraining_serves_all_methods_and_seeds(lab):
    start = {"pretrain_dataset": "digits", "mae.epochs": 1, "mae.batch_size": 200}
    run, other = lab.run(**DIET, **start), lab.run(**METHODS["diet_er"], **start, seed=3)
    assert run.parent.name == other.parent.name and run.parent.settings.batch_size == 200
    file = lab.parent(run) / "weights.safetensors"
    learned = state.load(file)[0]["backbone.embed.weight"]
    for given in start, {"backbone_weights": str(file)}:
        assert torch.equal(
            lab.training(**METHODS["diet_er"], **given).model.backbone.embed.weight, learned
        )
    with pytest.raises(ReplaybenchError, match=r"has embed\.bias, and this backbone has not"):
        lab.training(backbone_weights=str(file))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label_rate": 0}, "'label_rate' cannot be 0"),
        ({"budget_steps": 0}, "'budget_steps' cannot be 0"),
        ({"batch_size": 2}, "Use at least 3"),
        ({"budget.capacity": 4}, "each of the 5 tasks a slot"),
        ({"image_size": 14}, "multiple of 4"),
        ({"mask_ratio": 0.95}, "hides all or none of 9 patches"),
        ({"backbone": "resnet18"}, "needs a vision transformer"),
        ({"scenario": "timed"}, "needs a time for each image"),
    ],
)
def test_what_cannot_work_is_refused_when_it_is_planned(lab, settings, message):
    with pytest.raises(ReplaybenchError, match=message):
        lab.run(**DIET | settings)
