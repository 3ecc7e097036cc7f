"""ARC, TENT and CoTTA, their hosts and the test protocol. The figures were worked by hand."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from pytest import approx
from support import ADAPTERS, METHODS, finish, flat_weights
from torch import tensor
from torch.nn import functional

from replaybench.adapters import arc, cotta
from replaybench.core.adapter import Adapter, Arrival
from replaybench.engine.adapted import AdaptedEvaluator
from replaybench.errors import ReplaybenchError
from replaybench.plugins import registry

Z = tensor([[2, 0, 1, 0.5, 2.2, 1.5], [1, 1, 3, 0, 3.2, 2], [1, 0, 1.5, 0, 2, -1]])
ENDS = [2, 4, 6]
STORED = {"backbone": "features", "encoder": "pixels", "augment": False, "test_per_class": 30}
HOST = METHODS["linear_host"] | STORED | {"epochs": 4, "lr": 0.05}
ARC = HOST | {"adapter": "arc", "adapter_lr": 0.02, "arc.beta": 0.2}


def test_task_scores_and_corrections():
    scores = [[0.7087, 0.2394, 0.3436], [0.5, 0.6015, 0.4198], [0.6093, 0.4078, 0.4358]]
    assert arc.task_scores(Z, ENDS, 1.5).numpy() == approx(np.array(scores), abs=1e-4)
    assert arc.corrected(Z, ENDS, 1.5).argmax(1).tolist() == [0, 2, 0]
    ratios = 0.5932, 0.5543, 0.8945
    for gamma in (0.7, 1.5, *(ratio + side for ratio in ratios for side in (-1e-4, 1e-4))):
        doubtful = arc.detect(Z, ENDS, arc.Options(gamma=gamma))[1]
        assert doubtful.tolist() == [ratio < gamma for ratio in ratios]


def test_a_tie_goes_to_the_later_task():
    assert arc.corrected(tensor([[0.0, 0, 200, 200]]), [2, 4], 1).argmax().item() == 2


def test_retention():
    z, options = tensor([[3.0, 0, 1, 0]], requires_grad=True), arc.Options(beta=0.7)
    (loss := arc.retention_loss(z, options)).backward()
    assert loss.item() == approx(0.8831, abs=1e-4)
    assert z.grad[0].tolist() == approx([-0.5636, 0.1427, 0.2782, 0.1427], abs=1e-4)
    alone = [
        arc.retention_loss(z, arc.Options(loss=k)).item() for k in ("cross_entropy", "entropy")
    ]
    assert alone == approx([0.2110, 0.6721], abs=1e-4)
    softened = arc.retention_loss(z, arc.Options(loss="cross_entropy", soften=True))
    assert softened.item() == approx(0.2110 + 0.1 * 8 / 3, abs=1e-4)
    both = torch.cat([z, z.flip(1)])  # the second is as confident, but of a new class
    assert arc.detect(both, [2, 4], options)[0].tolist() == [True, False]
    assert arc.detect(both, [2, 4], arc.Options(beta=0.7, retain_on="all"))[0].all()
    assert not arc.detect(both, [2, 4], arc.Options(beta=0.81))[0].any()


def test_cotta_averages_both_directions():
    # 1.8885 from (0.8808, 0.1192) to (-2.1269, -0.1269); the other way gives the same.
    loss = cotta.symmetric_cross_entropy(tensor([[0.0, 2]]), tensor([[2.0, 0]]))
    assert loss.item() == approx(1.8885, abs=1e-4)


def adapter_on(lab, name, **given):
    training = lab.training(**METHODS["l2p"] | given | {"adapter": name, "test_mode": "carry_over"})
    part, s = registry.find("adapter", name), training.settings
    made = part.load(Adapter)(
        training.model, ENDS, s, s.of(name, part.options), np.random.default_rng(0)
    )
    x = torch.randn(8, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    return made, Arrival(x, lambda: -x)


EAGER = {"arc.beta": 0, "arc.retain_on": "all", "arc.gamma": 0}


@pytest.mark.parametrize(
    ("name", "given", "moves"),
    [
        ("arc", EAGER, lambda key: key.startswith("head")),
        ("arc", EAGER | {"arc.adapt_prompts": True}, lambda key: "head" in key or "prompts" in key),
        ("arc", {"arc.beta": 1, "arc.gamma": 0}, lambda key: False),
        ("entropy_head", {}, lambda key: key.startswith("head")),
        ("tent", {}, lambda key: "norm" in key),
    ],
)
def test_an_adapter_predicts_first_and_then_moves_only_its_own_weights(lab, name, given, moves):
    adapter, batch = adapter_on(lab, name, **given)
    before = copy.deepcopy(adapter.model)
    assert torch.equal(adapter.predict(batch).scores, before(batch.x)[:, :6])
    pairs = zip(before.named_parameters(), adapter.model.parameters(), strict=True)
    assert [key for (key, old), new in pairs if torch.equal(old, new) == moves(key)] == []


def test_with_nothing_retained_momentum_moves_nothing(lab):
    adapter, batch = adapter_on(lab, "arc", **EAGER)
    adapter.predict(batch)
    adapter.options, before = arc.Options(beta=1), flat_weights(adapter.model)
    adapter.predict(batch)
    assert torch.equal(flat_weights(adapter.model), before)


def test_cottas_teacher_follows_its_student_and_looks_again_when_unsure(lab):
    adapter, batch = adapter_on(
        lab,
        "cotta",
        adapter_lr=1.0,
        **{"cotta.restore": 0.5, "cotta.confidence": 1, "cotta.average": 0.9},
    )
    start = adapter.original.head.weight[:6]
    assert torch.allclose(
        adapter.predict(batch).scores, adapter.original(-batch.x)[:, :6], atol=1e-5
    )
    student, teacher = (m.head.weight[:6] - start for m in (adapter.model, adapter.teacher))
    assert 0.35 < (student == 0).float().mean() < 0.65 and teacher.all()
    assert torch.allclose(teacher[student != 0], 0.1 * student[student != 0], atol=1e-6)


@pytest.mark.parametrize("name", ["tent", "cotta"])
def test_batch_norm_takes_the_test_batch(lab, name):
    adapter, batch = adapter_on(lab, name, method="er", backbone="tiny_resnet18")
    expected = copy.deepcopy(adapter.model).train()(batch.x)[:, :6]
    assert torch.allclose(adapter.predict(batch).scores, expected, atol=1e-5)
    assert not adapter.model.backbone.stem.norm.running_mean.any()


def test_prompts_are_shared_in_training_and_chosen_per_image_in_testing(lab):
    backbone = lab.training(**METHODS["l2p"]).model.backbone
    x = torch.randn(8, 3, 12, 12, generator=torch.Generator().manual_seed(0)) * 5
    cosines = functional.normalize(backbone.vit(x)) @ functional.normalize(backbone.keys).T
    features, chosen = backbone.eval()(x, with_cosines=True)
    assert torch.allclose(chosen, cosines.topk(5).values)
    assert torch.allclose(features[:1], backbone(x[:1]), atol=1e-5)
    votes = np.bincount(cosines.topk(5).indices.flatten(), minlength=10)
    favourites = np.argsort(-votes, kind="stable")[:5]
    assert torch.allclose(backbone.train()(x, with_cosines=True)[1], cosines[:, favourites])
    trained = [key for key, weight in backbone.named_parameters() if weight.requires_grad]
    assert trained == ["prompts", "keys"]


def test_the_replay_host_passes_once_over_its_task_and_its_exemplars(lab, monkeypatch):
    training = lab.training(
        **METHODS["replay_host"] | STORED | {"buffer": 10, "stop_after_task": 2}
    )
    met, learn = [], training.method.learn
    training.method.learn = lambda batch: (met.append(batch), learn(batch))
    list(zip(range(4), training, strict=False))
    first = training.method.memory()
    finish(training)
    second = np.concatenate([batch.ids for batch in met[3:]])
    assert sorted(second) == sorted([*training.stream.ids[26:], *first.ids])
    kept = training.method.memory()
    assert (
        np.bincount(first.labels).tolist() == [5, 5]
        and np.bincount(kept.labels).tolist() == [2] * 4
    )
    assert kept.ids[:2].tolist() == first.ids[:2].tolist()


@pytest.mark.parametrize("host", [HOST, {"method": "er_ace", "predict_over": "seen"}])
def test_with_both_detectors_off_arc_is_the_host(lab, host):
    found = lab.trained(**host, adapter="arc", **{"arc.beta": 1, "arc.gamma": 0}).results()
    assert found["curve"]["acc"] == lab.reference(host)["curve"]["acc"]
    for key in ("forgetting", "weights_sha256", "newest_task_errors"):
        assert found[key] == lab.reference(host)[key]
    assert found["steps"] == 0 and found["retention_precision"] is None


@pytest.mark.parametrize("adapter", [ARC, HOST | {"adapter": "entropy_head", "adapter_lr": 0.1}])
def test_adapting_after_the_last_task_alone_gives_the_same_final_accuracy(lab, adapter):
    every, last = lab.reference(adapter), lab.trained(**adapter, anytime="final").results()
    assert last["curve"]["acc"] == every["curve"]["acc"][-1:]
    assert last["final_acc"] == every["final_acc"] != lab.reference(HOST)["final_acc"]
    assert last["incremental_acc"] is None


def test_an_adapter_that_carries_over_runs_after_every_task(lab):
    training = lab.training(**ARC, test_mode="carry_over", anytime="final")
    assert training.settings.anytime == "none"


def test_arc_changes_predictions_but_never_the_host_unless_it_is_carried_over(lab):
    host, adapted = lab.reference(HOST), lab.reference(ARC)
    assert adapted["acc_matrix"][0][0] == host["acc_matrix"][0][0]
    assert adapted["acc_matrix"][4] != host["acc_matrix"][4]
    assert adapted["weights_sha256"] == host["weights_sha256"]
    carried = lab.trained(**ARC, test_mode="carry_over")
    assert carried.results()["weights_sha256"] != host["weights_sha256"]
    assert carried.model.head.weight.requires_grad and carried.model.training


@pytest.mark.parametrize("name", ["tent", "cotta"])
def test_an_adapter_cannot_carry_over_a_change_to_a_frozen_weight(lab, name):
    carried = {"adapter": name, "test_mode": "carry_over", "stop_after_task": 1, "adapter_lr": 0.1}
    with pytest.raises(ReplaybenchError, match="although 'freeze_backbone' is true"):
        lab.run(freeze_backbone=True, **carried)
    training = lab.training(**METHODS["l2p"] | carried)  # which freezes its transformer itself
    frozen = {p: p.clone() for p in training.model.parameters() if not p.requires_grad}
    with pytest.raises(ReplaybenchError, match="which is frozen in l2p"):
        finish(training)
    assert frozen and all(torch.equal(now, before) for now, before in frozen.items())


def test_scrambled_test_labels_change_no_prediction(lab, monkeypatch):
    guesses, count = [], AdaptedEvaluator._count

    def spy(self, facts, scores):
        guesses.append(scores.tolist())
        return count(self, facts, scores)

    monkeypatch.setattr(AdaptedEvaluator, "_count", spy)
    store, stream = lab.inputs(run := lab.run(**ARC))
    for labels in stream.scored_labels, np.random.default_rng(0).permutation(stream.scored_labels):
        finish(lab.assemble(run, store, dataclasses.replace(stream, scored_labels=labels)))
    assert len(guesses) == 10 and guesses[:5] == guesses[5:]


def test_only_retention_depends_on_order_and_batch_size(lab):
    others = {"test_order": "class_sorted"}, {"test_batch_size": 3}
    for beta, same in (1, True), (0.2, False):
        settings = ARC | {"arc.beta": beta}
        for other in others:
            found = lab.reference(settings | other)["acc_matrix"]
            assert (found == lab.reference(settings)["acc_matrix"]) == same


def test_the_detectors_are_scored_and_half_a_stream_can_be_held_out(lab):
    everything = lab.reference(ARC | {"arc.beta": 0, "arc.retain_on": "all", "arc.gamma": 0})
    assert everything["retention_rate"] == 100
    assert everything["retention_precision"] == approx(everything["final_acc_per_image"])
    host, flagged = lab.reference(HOST), lab.reference(ARC | {"arc.beta": 1, "arc.gamma": 99})
    old_errors = 240 * (1 - np.mean(host["acc_matrix"][4][:4]) / 100)
    rightly = 300 * flagged["correction_rate"] * flagged["correction_precision"] / 1e4
    assert rightly == approx(old_errors * host["newest_task_errors"] / 100)
    halved = lab.trained(**ARC, test_mode="held_out")
    assert sum(halved.evaluator.settle()[-1]["images"]) == 150


def test_stored_features_are_the_encoders_for_every_image_that_is_used(lab):
    run = lab.run(**HOST, split="validation")
    store, stream = lab.inputs(run)
    ids = np.concatenate([stream.ids, stream.scored_ids])
    pixels = torch.from_numpy(store.images["train"][ids]).permute(0, 3, 1, 2) / 255
    expected = functional.interpolate(pixels, 8, mode="bilinear", antialias=True).flatten(1)
    assert lab.features(run).vectors[ids] == approx(expected.numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arc.beta": 1.1}, "'arc.beta' cannot be 1.1"),
        ({"arc.gamma": -1}, "'arc.gamma' cannot be -1"),
        ({"arc.tau": 0.9}, "'arc.tau' cannot be 0.9"),
        ({"tasks": 10}, "a first task of at least two classes"),
        ({"method": "icarl"}, "needs a host that predicts with a head"),
        ({"adapter": "tent", **STORED}, "Use 'adapter: entropy_head'"),
        ({"adapter": "entropy_head", "adapter_lr": 3e38, **HOST}, "not finite"),
    ],
)
def test_what_cannot_work_is_refused(lab, settings, message):
    with pytest.raises(ReplaybenchError, match=message):
        lab.trained(**ADAPTERS["arc"] | settings)
