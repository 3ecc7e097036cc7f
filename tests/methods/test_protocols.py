"""CARES's two protocols: task-incremental, and class-incremental in chunks."""

import copy
import itertools

import numpy as np
import pytest
import torch
from pytest import approx
from support import THINNED, finish, flat_weights
from torch.nn import functional

from replaybench.models.classifier import Classifier
from replaybench.models.slim import DropoutSeeds, NormDrop
from replaybench.settings import Settings


def spied(training):
    """Each step's turn and the arguments of its loss."""
    method, calls, update = training.method, [], training.method.update
    method.update = lambda loss, *values: (
        calls.append((method.position, *values)),
        update(loss, *values),
    )[1]
    finish(training)
    return calls


def test_each_pass_thins_the_same_batches_and_replays_one_task_at_a_time(lab):
    training = lab.training(**THINNED, buffer=20, replay_batch_size=4)
    for turn, incoming, replay, *_ in spied(training):
        start = 26 * turn.segment + 13 * turn.number
        assert len(set(incoming.ids) & set(training.stream.ids[start : start + 13])) == 6
        tasks = set(replay.labels // 2)
        assert len(tasks) == (turn.segment > 0) and len(replay) <= 4
        assert all(task < turn.segment for task in tasks)
    assert np.bincount(training.method.buffer.contents().labels // 2).tolist() == [4] * 5


def test_a_step_masks_by_task_decays_its_rate_and_divides_replay_twice(lab):
    training = lab.training("eager", **THINNED, buffer=20, momentum=0.8)
    steps = iter(training)
    list(itertools.islice(steps, 8))
    model, method, seen = copy.deepcopy(training.model), training.method, []
    update = method.update
    method.update = lambda loss, *values: (seen.extend(values[:2]), update(loss, *values))[1]
    next(steps)  # the third task's first, so no momentum is left

    def loss(batch):
        first = batch.labels[0] // 2 * 2
        logits = model(training.stepper.images.gather(torch.from_numpy(batch.ids)))
        return functional.cross_entropy(
            logits[:, first : first + 2], torch.from_numpy(batch.labels - first)
        )

    slopes = torch.autograd.grad(loss(seen[0]) + 0.1 * loss(seen[1]) / 10, [*model.parameters()])
    expected = -0.02 * 0.875**2 * torch.cat([slope.flatten() for slope in slopes])
    assert (
        flat_weights(training.model) - flat_weights(model) - expected
    ).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(
    ("selector", "options", "first_task", "later"),
    [
        ("ocs", {"ocs.random_batches": 1}, [0, 1, 1, 1, 1, 1], [0, 1, 1, 1, 1, 1]),
        ("bcsr", {}, [0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 1, 1]),
    ],
)
def test_when_ocs_and_bcsr_choose_the_training_samples(lab, selector, options, first_task, later):
    settings = THINNED | options | {"epochs": 3, "stop_after_task": 2, "buffer": 24}
    training = lab.training(selector=selector, **settings)
    training.method.buffer.selector.ranking = lambda batch, _: np.arange(len(batch))
    calls = spied(training)
    firsts = {tuple(row[:6]) for row in training.stream.ids.reshape(-1, 13)}
    assert [tuple(incoming.ids) in firsts for _, incoming, *_ in calls] == first_task + later
    assert set(training.method.buffer.contents().ids) == set(itertools.chain(*firsts))


def test_the_slim_network_has_one_convolution_per_block_and_no_running_statistics():
    model = Classifier(Settings(backbone="slim_resnet"), 100)
    convolutions = (
        27 * 20 + 9 * (2 * 400 + 800 + 1600 + 3200 + 6400 + 12800 + 25600) + 800 + 3200 + 12800
    )
    assert len(flat_weights(model)) == convolutions + 2 * 20 + 8 * 300 + 16_100
    assert list(model.buffers()) == []
    layer, x = NormDrop(8, DropoutSeeds(0)), torch.randn(50, 8, 4, 4)
    ratio = layer(x, [50]) / layer.eval()(x, [50])
    assert (ratio == 0).float().mean() == approx(0.2, abs=0.02) and ratio.max().item() == approx(
        1.25
    )


def test_batch_statistics_are_tested_on_shuffled_batches_of_one_task(lab):
    training = lab.training(**THINNED, backbone="slim_resnet", stop_after_task=2)
    labels, batches, images = (
        lab.inputs(lab.run())[0].labels["test"],
        [],
        training.evaluator._images,
    )
    gather = images.gather
    images.gather = lambda ids: (batches.append(labels[ids.numpy()]), gather(ids))[1]
    found = finish(training).results()
    assert {len(set(batch // 2)) for batch in batches} == {1} and max(map(len, batches)) == 13
    assert all(len(set(batch)) == 2 for batch in batches if len(batch) == 13)
    assert found["acc_matrix"][0][1:] == [None] * 4
    assert found["final_acc"] == approx(found["within_task_acc"])


def test_chunks_are_scored_over_all_classes_and_within_the_task(lab):
    training = lab.trained("eager", scenario="chunked", **{"chunked.size": 28})
    store, found = lab.inputs(lab.run())[0], training.results()
    x, y = training.evaluator._images.gather(torch.arange(355)), store.labels["test"]
    logits = training.model.eval()(x).detach().numpy().reshape(-1, 5, 2)
    right = logits[np.arange(355), y // 2].argmax(1) == y % 2
    assert found["within_task_acc"] == approx(
        np.mean([100 * right[y // 2 == t].mean() for t in range(5)])
    )
    assert len(found["acc_matrix"]) == 5 and found["forgetting"] is None


def test_der_pp_weighs_each_draw_by_its_exemplars_shares(lab):
    settings = {
        "method": "der_pp",
        "selector": "gcr",
        "der_pp.draws": "independent",
        "augment": False,
    }
    training = lab.training("eager", **settings)
    list(itertools.islice(training, 4))
    method, model = training.method, training.model
    method.buffer.weights[:] = np.arange(60)
    batches = training.schedule.batch(1, 1), method.buffer.draw(5), method.buffer.draw(7)
    new, first, second = (next(method.chunks(batch)) for batch in batches)
    weights = torch.tensor(method.replay_weights(*batches[1:])).float()
    pull = (model(first.x) - method.buffer.logits[first.slots]).square().mean(1)
    labels = functional.cross_entropy(model(second.x), second.y, reduction="none")
    expected = functional.cross_entropy(model(new.x), new.y)
    expected += 0.25 * (pull * first.slots).sum() / first.slots.sum()
    expected += (labels * second.slots).sum() / second.slots.sum()
    assert method.loss(new, None, weights, first, second)[0].item() == approx(
        expected.item(), rel=1e-5
    )
