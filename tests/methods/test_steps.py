"""One real step of each method equals the paper's algorithm, written out again in plain PyTorch."""

import copy
import itertools

import numpy as np
import pytest
import torch
from pytest import approx
from support import flat_weights
from torch.nn import functional as F

from replaybench.core.batches import Batch
from replaybench.engine import weights

LR = 0.02


class Step:
    """Takes the second step of the third task, keeping the model before it and the batches used."""

    def __init__(self, lab, method, **settings):
        training = lab.training("eager", method=method, augment=False, lr=LR, **settings)
        self.pixels, self.method = training.stepper.images.pixels, training.method
        steps = iter(training)
        list(itertools.islice(steps, 6))
        self.at_switch = copy.deepcopy(training.model).eval()
        next(steps)
        self.model = copy.deepcopy(training.model)
        self.buffer = copy.deepcopy(self.method.buffer)
        update = self.method.update

        def spy(loss, *arguments):
            self.batches = [value for value in arguments if isinstance(value, Batch)]
            self.arrays = [value for value in arguments if isinstance(value, np.ndarray)]
            return update(loss, *arguments)

        self.method.update = spy
        next(steps)

    def x(self, batch):
        return ((self.pixels[batch.ids] - 127.5) / 127.5).permute(0, 3, 1, 2)

    def y(self, batch):
        return torch.from_numpy(batch.labels)

    def loss(self, batch, first=0, end=10):
        return F.cross_entropy(self.model(self.x(batch))[:, first:end], self.y(batch) - first)

    def check(self, loss):
        before = flat_weights(self.model)
        gradient = torch.cat(
            [g.flatten() for g in torch.autograd.grad(loss, [*self.model.parameters()])]
        )
        moved = flat_weights(self.method.model) - before
        assert (moved + LR * gradient).norm() < 1e-3 * moved.norm()
        for ours, theirs in zip(self.method.model.buffers(), self.model.buffers(), strict=True):
            torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", ["finetune", "iid", "iid_pp", "er"])
def test_plain_methods_add_a_cross_entropy_per_batch(lab, method):
    step = Step(lab, method)
    assert [len(batch) for batch in step.batches] == [10] * (1 + (method in ("er", "iid_pp")))
    step.check(sum(step.loss(batch) for batch in step.batches))


def test_the_batch_is_offered_to_the_buffer_only_after_the_update(lab):
    step = Step(lab, "er")
    incoming, replay = step.batches
    assert set(replay.ids) <= set(step.buffer.ids) - set(incoming.ids)


def test_er_ace(lab):
    step = Step(lab, "er_ace")
    incoming, replay = step.batches
    step.check(step.loss(incoming, first=4) + step.loss(replay))


def test_ss_il(lab):
    step = Step(lab, "ss_il")
    incoming, replay = step.batches
    step.check(step.loss(incoming, 4, 6) + step.loss(replay, 0, 4))


def test_balanced_replay_weighs_every_sample_alike(lab):
    step = Step(lab, "er", **{"er.balanced": True})
    incoming, replay = step.batches
    assert len(replay) == 20 and replay.labels.max() < 4
    step.check(step.loss(incoming) + 2 * step.loss(replay))


@pytest.mark.parametrize(("method", "first"), [("der_pp", 0), ("der_pp_ace", 4)])
def test_der_pp(lab, method, first):
    step = Step(lab, method, **{f"{method}.alpha": 0.5, f"{method}.beta": 0.75})
    incoming, replay = step.batches
    new, old = step.model(step.x(incoming)), step.model(step.x(replay))
    pull = (old[:10] - step.buffer.logits[replay.slots[:10]]).square().mean()
    learn = F.cross_entropy(new[:, first:], step.y(incoming) - first)
    step.check(learn + 0.5 * pull + 0.75 * F.cross_entropy(old[10:], step.y(replay)[10:]))
    buffer = step.method.buffer
    rows, slots = np.nonzero(incoming.ids[:, None] == buffer.ids)
    assert len(rows)
    torch.testing.assert_close(buffer.logits[slots], new[rows].detach(), atol=1e-4, rtol=1e-4)


def test_icarl(lab):
    step = Step(lab, "icarl")
    incoming, replay = step.batches
    assert replay.labels.max() < 4
    targets = F.one_hot(step.y(incoming), 10).float(), step.at_switch(step.x(replay)).sigmoid()
    terms = [
        F.binary_cross_entropy(
            step.model(step.x(batch)).sigmoid(), target.detach(), reduction="sum"
        )
        for batch, target in zip(step.batches, targets, strict=True)
    ]
    step.check(sum(terms) / 10)


def test_icarl_predicts_the_nearest_mean_of_the_classes_it_holds(lab):
    step = Step(lab, "icarl")
    method, queries = step.method, step.x(Batch.arriving(*[np.arange(0, 1400, 20)] * 2))
    with method.observed():
        held = method.buffer.contents()
        features, classes = method.model.features(step.x(held)), np.unique(held.labels)
        means = torch.stack([features[held.labels == label].mean(0) for label in classes])
        nearest = classes[torch.cdist(method.model.features(queries), means).argmin(1)]
        method.prepare_to_predict()
        assert method.predict(queries).argmax(1).tolist() == nearest.tolist()
        assert method.export()(queries).argmax(1).tolist() == nearest.tolist()


def test_mir(lab):
    step = Step(lab, "mir")
    incoming, candidates, _ = step.batches
    assert sorted(candidates.ids) == sorted(step.buffer.ids[step.buffer.labels < 4])
    ahead, loss = copy.deepcopy(step.model), step.loss(incoming)
    gradients = torch.autograd.grad(loss, [*step.model.parameters()], retain_graph=True)
    with torch.no_grad():
        for parameter, gradient in zip(ahead.parameters(), gradients, strict=True):
            parameter -= LR * gradient
        now, later = (
            F.cross_entropy(model(step.x(candidates)), step.y(candidates), reduction="none")
            for model in (step.model, ahead)
        )
    step.check(loss + step.loss(candidates[(later - now).topk(10).indices.numpy()]))


def test_er_aml(lab):
    step = Step(lab, "er_aml", **{"er_aml.temperature": 0.2})
    incoming, pairs, replay = step.batches
    assert set(pairs.labels) == {4, 5} and len(pairs) == 20
    anchors, others = (F.normalize(step.model.features(step.x(b))) for b in (incoming, pairs))
    terms = []
    for anchor, label in zip(anchors, incoming.labels, strict=True):
        similarity = others @ anchor / 0.2
        terms.append(similarity.exp().sum().log() - similarity[pairs.labels == label].mean())
    step.check(0.2 / 0.07 * sum(terms) / 10 + step.loss(replay))


def test_gdumb_learns_only_at_the_end_and_only_from_its_buffer(lab):
    training = lab.training(method="gdumb", **{"gdumb.epochs": 3})
    start, steps = flat_weights(training.model), iter(training)
    list(itertools.islice(steps, 15))
    assert torch.equal(flat_weights(training.model), start)
    stream, used = training.stream, []
    training.method.update = lambda loss, batch, *_, **__: used.extend(batch.ids)
    list(steps)
    firsts = [sample for label in range(10) for sample in stream.ids[stream.labels == label][:3]]
    assert sorted(used) == sorted(firsts * 3)


def test_gdumb_can_standardise_its_logits_and_that_layer_is_trained_and_saved(lab, tmp_path):
    options = {"gdumb.epochs": 1, "gdumb.logit_norm": True, "replay_batch_size": 29}
    training, x = lab.training(method="gdumb", **options), torch.randn(9, 3, 12, 12)
    logits = training.model(x).detach()
    assert logits.mean(0).abs().max() < 1e-4
    assert logits.var(0, correction=0).tolist() == approx([1] * 10, abs=1e-3)
    list(training)  # the last batch has one image
    assert (training.model.head.norm.bias != 0).all()
    training.save_weights(tmp_path / "weights", training.settings)
    assert torch.allclose(
        weights.load(tmp_path / "weights")(x), training.model.eval()(x), atol=1e-4
    )


def test_a_warm_first_task_is_the_same_for_every_method(lab):
    shared = {"head": "cosine", "warm_first_task": True, "stop_after_task": 1}
    runs = [lab.trained(method=name, **shared) for name in ("finetune", "er", "er_ace", "er_aml")]
    assert len({run.results()["weights_sha256"] for run in runs}) == 1
