"""The memory cycle, and each baseline against a direct calculation."""

import itertools

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.optimize import minimize, nnls
from support import SELECTORS, finish
from torch.nn import functional

from replaybench import select_exemplars
from replaybench.core.herding import herd
from replaybench.models.slim import NormDrop
from replaybench.selectors import bcsr, gss, ocs
from replaybench.selectors.gcr import matching_pursuit
from replaybench.selectors.kmeans import seeding

CARES = {"selector": "cares", "encoder": "pixels", "buffer": 10}


def after(training, steps):
    list(itertools.islice(training, steps))
    return training.method.buffer


def test_cares_chooses_from_memory_and_pool_in_id_order_and_empties_the_pool(lab):
    training = lab.training(**CARES, stop_after_task=2)
    steps = iter(training)
    list(itertools.islice(steps, 6))
    buffer = training.method.buffer
    memory, pool = np.split(buffer.labels[: buffer.filled], [10])
    assert (set(memory), set(pool), len(pool)) == ({0, 1}, {2, 3}, 20)
    candidates = buffer.at(np.argsort(buffer.ids))
    list(steps)
    features = lab.features(lab.run(**CARES)).vectors[candidates.ids]
    expected = candidates.ids[select_exemplars(features, candidates.labels, 10)]
    assert buffer.contents().ids.tolist() == expected.tolist()
    assert sorted(training.results()["kept_per_class"]) == [0] * 6 + [2, 2, 3, 3]


def test_cares_never_sees_the_learner(lab):
    kept = [lab.trained(**CARES, method=m).method.buffer.contents().ids for m in ("er", "er_aml")]
    assert kept[0].tolist() == kept[1].tolist()


@pytest.mark.parametrize(("replay_pool", "labels"), [(True, {0, 1, 2, 3}), (False, {0, 1})])
def test_the_pool_is_replayed_only_where_asked_and_always_counts_as_memory(
    lab, replay_pool, labels
):
    training = lab.training(selector="uniform", buffer=10, replay_pool=replay_pool)
    assert set(after(training, 5).draw(100).labels) == labels
    matched = lab.trained(selector="large_reservoir", buffer=10)
    assert len(matched.method.buffer) == 30
    plain = lab.trained(buffer=30).results()["memory_mb"]
    assert finish(training).results()["memory_mb"] == matched.results()["memory_mb"] == plain


def test_a_pool_is_offered_each_sample_once_with_its_observed_label(lab):
    training = lab.trained(selector="uniform", buffer=200, epochs=2, label_noise=0.5)
    held, stream = training.method.buffer.contents(), training.stream
    assert sorted(zip(held.ids, held.labels, strict=True)) == sorted(
        zip(stream.ids, stream.labels, strict=True)
    )
    wrong = lab.inputs(lab.run())[0].labels["train"][stream.ids] != stream.labels
    assert training.results()["mislabelled"] == approx(100 * wrong.mean()) and wrong.any()


def test_class_budgets_undo_imbalance(lab):
    settings = {"imbalance": 0.1, "train_per_class": 40, "buffer": 20, "pool": 100}
    found = lab.trained(selector="class_balanced", **settings).results()
    assert found["kept_per_class"] == [2] * 10 and max(found["stream_per_class"]) == 40


def direct_herding(vectors):
    chosen = []
    for step in range(1, len(vectors) + 1):
        gaps = np.linalg.norm(vectors.mean(0) - (vectors + vectors[chosen].sum(0)) / step, axis=1)
        gaps[chosen] = np.inf
        chosen.append(int(gaps.argmin()))
    return chosen


def test_herding_needs_no_outer_products():
    left, right = np.random.default_rng(0).normal(size=(2, 15, 4))
    assert list(herd(left)) == direct_herding(left)
    assert list(herd(left, right)) == direct_herding(
        (left[:, :, None] * right[:, None]).reshape(15, -1)
    )


def test_of_two_rows_equally_near_their_mean_herding_takes_the_first():
    pairs = np.random.default_rng(0).normal(size=(50, 2, 8))
    assert all(next(herd(pair)) == 0 for pair in pairs)


def gradient_of(loss, parameters):
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(loss, parameters, retain_graph=True)]
    )


@pytest.fixture
def midway(lab):
    """A learner, a copy of its model, and twelve of its buffer's items, also as one chunk."""

    def make(**settings):
        buffer = after(lab.training("eager", **settings), 5)
        learner, batch = buffer.selector.model_view, buffer.at(np.arange(12))
        return buffer.selector, learner.proxy(), batch, learner.load(batch)

    return make


def test_gradient_matching_herds_the_heads_gradients(midway):
    selector, model, batch, chunk = midway(selector="gradient_matching")
    losses = functional.cross_entropy(model(chunk.x), chunk.y, reduction="none")
    gradients = torch.stack([gradient_of(loss, [*model.head.parameters()]) for loss in losses])
    expected = direct_herding(functional.normalize(gradients).double().numpy())[:5]
    assert selector.choose(batch, 5, None).tolist() == expected


def test_herding_takes_classes_in_turn_and_skips_one_that_has_run_out(midway):
    selector, model, batch, chunk = midway(selector="herding")
    batch.labels[:] = [0] * 10 + [1] * 2
    features = functional.normalize(model.features(chunk.x)).detach().double().numpy()
    chosen = selector.choose(batch, 7, None)
    assert batch.labels[chosen].tolist() == [0, 1, 0, 1, 0, 0, 0]
    assert chosen[chosen < 10].tolist() == direct_herding(features[:10])[:5]


def test_embeddings_of_a_model_with_batch_statistics_are_taken_one_image_at_a_time(midway):
    selector, model, batch, chunk = midway(selector="kmeans", backbone="slim_resnet")
    for layer in model.modules():  # PyTorch's own batch norm, in place of ours
        if isinstance(layer, NormDrop):
            layer.forward = lambda x, sizes=(), own=layer: own.norm(x)
    alone = torch.cat([model.features(x[None]) for x in chunk.x]).detach().numpy()
    assert selector.model_view.embed(batch) == approx(alone, abs=1e-3)


def test_seeding_draws_by_squared_distance_and_survives_duplicates():
    rng, line = np.random.default_rng(0), np.array([[0.0], [1], [3]])
    seconds = [pair[1] for pair in (seeding(line, 2, rng) for _ in range(3000)) if pair[0] == 0]
    assert (len(seconds) / 3000, seconds.count(2) / len(seconds)) == approx((1 / 3, 0.9), abs=0.03)
    assert sorted(seeding(np.full((4, 3), 0.1), 4, rng)) == [0, 1, 2, 3]


def test_matching_pursuit_solves_a_non_negative_ridge_problem():
    assert matching_pursuit(np.diag([1.0, 9, 4]), np.ones(3), 2, 0.5) == approx(
        {1: 9 / 9.5, 2: 4 / 4.5}
    )
    rng = np.random.default_rng(0)
    for _ in range(30):
        g, w = rng.normal(size=(20, 6)), rng.uniform(0.5, 2, 20)
        found = matching_pursuit(g @ g.T, w, 5, 0.5)
        columns = np.vstack([g[list(found)].T, 0.5**0.5 * np.eye(len(found))])
        expected = nnls(columns, np.concatenate([w @ g, np.zeros(len(found))]))[0]
        assert 0 < len(found) <= 5 and list(found.values()) == approx(expected, abs=1e-8)


def test_gcr_weighs_by_the_gradient_of_der_pps_loss(midway):
    selector, model, batch, chunk = midway(**SELECTORS["gcr"] | {"der_pp.beta": 0.5, "pool": 30})
    buffer = selector.model_view.competing.__self__.buffer
    batch.labels[:], before = 1, buffer.weights[:12].copy()
    logits = model(chunk.x)
    losses = (
        0.25 * (logits - buffer.logits[:12]).square().mean(1) - 0.5 * logits.log_softmax(1)[:, 1]
    )
    g = (
        torch.stack([gradient_of(loss, [*model.head.parameters()]) for loss in losses])
        .double()
        .numpy()
    )
    expected = matching_pursuit(g @ g.T, before, 3, 0.5)
    chosen = selector.choose(batch, 3, buffer)[: len(expected)]
    assert dict(zip(chosen, buffer.weights[chosen], strict=True)) == approx(expected, rel=1e-3)


def test_gcr_draws_from_the_pool_by_the_segments_share_of_the_stream(lab):
    buffer = after(lab.training(**SELECTORS["gcr"]), 5)  # 30 earlier samples, then 20
    assert [(buffer.draw(10).slots >= 10).sum() for _ in range(5)] == [4] * 5


def test_gss_batches_the_gradients_of_single_samples(midway):
    _, model, _, chunk = midway(selector="gss")
    losses = functional.cross_entropy(model(chunk.x), chunk.y, reduction="none")
    expected = torch.stack([gradient_of(loss, [*model.parameters()]) for loss in losses])
    found = gss.sample_gradients(model, chunk)
    assert (found * functional.normalize(expected)).sum(1).tolist() == approx([1] * 12, abs=1e-3)


def test_gss_scores_a_batch_by_its_nearest_gradient_in_memory(lab):
    training = lab.training("eager", selector="gss", buffer=15)
    buffer, model = after(training, 2), training.model.eval()
    held, new = (buffer.selector.model_view.load(training.schedule.batch(0, n)) for n in (0, 1))
    whole = gradient_of(functional.cross_entropy(model(new.x), new.y), [*model.parameters()])
    losses = functional.cross_entropy(model(held.x), held.y, reduction="none")
    cosines = [
        torch.cosine_similarity(whole, gradient_of(loss, [*model.parameters()]), 0)
        for loss in losses
    ]
    assert buffer.selector.scores == approx([0.1] * 10 + [1 + max(cosines).item()] * 5, abs=1e-3)


def test_ocs_ranks_by_similarity_diversity_and_affinity(midway):
    selector, model, batch, _ = midway(
        **SELECTORS["ocs"] | {"buffer": 20, "ocs.tau": 2.0, "epochs": 1}
    )
    batch = selector.model_view.competing.__self__.buffer.at(np.arange(14))
    batch, memory = batch[batch.labels < 2], batch[batch.labels >= 2]
    parameters = [p for name, p in model.named_parameters() if "norm" not in name]

    def gradients(part):
        chunk = selector.model_view.load(part)
        return torch.stack([gradient_of(loss, parameters) for loss in chunk.losses(model(chunk.x))])

    g, cosine = gradients(batch), functional.cosine_similarity
    scores = cosine(g, g.mean(0)[None]) - cosine(g[:, None], g[None], dim=2).mean(1)
    scores += 2 * cosine(g, gradients(memory).mean(0)[None])
    assert len(batch) > 8 and len(memory)
    assert selector.ranking(batch, memory).tolist() == scores.argsort(descending=True).tolist()


def test_with_batch_statistics_the_shares_add_up_to_the_batchs_gradient(midway):
    _, model, _, chunk = midway(selector="uniform", backbone="slim_resnet")
    parameters = [p for p in model.parameters() if p.ndim > 1] + [model.head.bias]
    whole = gradient_of(chunk.losses(model(chunk.x)).sum(), parameters)
    assert (ocs.gradient_shares(model, chunk).sum(0) - whole).norm() < 1e-3 * whole.norm()


def test_exact_ocs_differentiates_each_loss_through_the_batchs_statistics(midway):
    settings = SELECTORS["ocs"] | {"backbone": "slim_resnet", "buffer": 20, "epochs": 1}
    selector, model, _, _ = midway(**settings | {"ocs.exact": True})
    held = selector.model_view.competing.__self__.buffer.at(np.arange(14))
    batch = held[held.labels < 2]
    chunk = selector.model_view.load(batch)
    parameters = [p for p in model.parameters() if p.ndim > 1] + [model.head.bias]
    g = torch.stack([gradient_of(loss, parameters) for loss in chunk.losses(model(chunk.x))])
    cosine = functional.cosine_similarity
    scores = cosine(g, g.mean(0)[None]) - cosine(g[:, None], g[None], dim=2).mean(1)
    assert selector.ranking(batch, batch[:0]).tolist() == scores.argsort(descending=True).tolist()
    assert cosine(g, ocs.gradient_shares(model, chunk)).max() < 0.99


def test_the_projection_onto_the_simplex():
    v = np.random.default_rng(0).normal(size=6)
    one = {"type": "eq", "fun": lambda w: w.sum() - 1}
    nearest = minimize(lambda w: np.square(w - v).sum(), v, bounds=[(0, 1)] * 6, constraints=one).x
    assert bcsr.onto_simplex(torch.tensor(v)).tolist() == approx(nearest, abs=1e-4)


def test_the_hypergradient_of_least_squares():
    rng = np.random.default_rng(0)
    a, b, t, w, eta = (
        rng.normal(size=(5, 3)),
        rng.normal(size=5),
        rng.normal(size=3),
        rng.random(5),
        2.0,
    )
    p, slopes = np.exp(w) / np.exp(w).sum(), (a @ t - b)[:, None] * a
    step = np.eye(3) - eta * (a.T * p) @ a / 5
    v = sum(np.linalg.matrix_power(step, q) for q in range(4)) @ slopes.mean(0)
    expected = -(np.diag(p) - np.outer(p, p)) @ slopes @ v / 5
    theta = torch.tensor(t, requires_grad=True)
    found = bcsr.hypergradient(
        lambda: (torch.tensor(a) @ theta - torch.tensor(b)) ** 2 / 2, [theta], torch.tensor(w), eta
    )
    assert found.tolist() == approx(expected)


def test_bcsr_samples_by_weight_with_zeros_last():
    rng = np.random.default_rng(0)
    rankings = np.array(
        [bcsr.sampled_ranking(np.array([0, 0.8, 0, 0.2]), rng) for _ in range(2000)]
    )
    assert set(rankings[:, :2].ravel()) == {1, 3}
    assert (np.mean(rankings[:, 0] == 1), np.mean(rankings[:, 2] == 0)) == approx(
        (0.8, 0.5), abs=0.03
    )
    assert {bcsr.sampled_ranking(np.full(3, np.nan), rng)[0] for _ in range(50)} == {0, 1, 2}
