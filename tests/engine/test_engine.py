"""Models, images, the schedule, evaluation and what a run is said to cost."""

import dataclasses

import numpy as np
import pytest
import torch
from pytest import approx
from support import finish, flat_weights, outcome
from torch.nn import functional

from replaybench.core.augment import policy_of
from replaybench.core.batches import Batch
from replaybench.engine import metrics
from replaybench.engine.cost import multiply_adds
from replaybench.engine.loop import Training
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier, CosineHead
from replaybench.settings import Settings


@pytest.mark.parametrize(
    ("side", "classes", "parameters", "per_pass"),
    [
        (32, 10, 1_094_750, 54_621_760),
        (32, 100, 1_109_240, 54_636_160),
        (84, 100, 1_157_240, 385_237_440),
    ],
)
def test_the_reduced_resnet_has_the_papers_size(side, classes, parameters, per_pass):
    linear, cosine = (Settings(image_size=side, head=head) for head in ("linear", "cosine"))
    assert len(flat_weights(Classifier(linear, classes))) == parameters
    assert len(flat_weights(Classifier(cosine, classes))) == parameters - classes
    assert multiply_adds(linear, classes) == multiply_adds(cosine, classes) == per_pass


def test_the_full_resnet_has_gdumbs_cost():
    assert multiply_adds(Settings(backbone="resnet18"), 10) == 555_422_720


def test_the_cosine_head_ignores_lengths():
    head = CosineHead(2, 2)
    head.weight.data = torch.tensor([[5.0, 0], [0, -2]])
    assert head(torch.tensor([[3.0, 4]]))[0].tolist() == approx([6, -8], abs=1e-3)


@pytest.mark.parametrize(
    ("method", "tflops", "megabytes"),
    [
        ("iid", 8.19, 4.38),
        ("iid_pp", 16.39, 4.38),
        ("er", 16.39, 4.99),
        ("er_ace", 16.39, 4.99),
        ("ss_il", 16.39, 4.99),
        ("icarl", 19.12 + 5.46, 9.37),
        ("der_pp", 24.58, 5.00),
        ("mir", 40.97, 4.99),
    ],
)
def test_costs_on_a_stream_of_cifar_10s_size(lab, method, tflops, megabytes):
    training = lab.training(method=method, image_size=32, backbone="reduced_resnet18", buffer=200)
    training.ledger.measure_memory({})
    found = training.ledger.costs(samples=50_000, evaluations=500)
    assert (found["tflops"], found["memory_mb"]) == approx((tflops, megabytes), abs=0.01)


def test_er_aml_is_charged_once_for_each_image_that_it_forwards(lab):
    method = lab.training(method="er_aml", batch_size=3, replay_batch_size=3).method
    method.buffer.offer(Batch.arriving(np.array([50, 51]), np.array([1, 7])), 0)
    method.learn(Batch.arriving(np.arange(3), np.array([0, 0, 1])))  # only row 50 can be drawn
    assert method.nominal_passes(samples=3, evaluations=0) == 3 * (3 + 1 + 3)


def test_memory_of_er_on_cifar_100(lab):
    method = (training := lab.training()).method
    method.settings, method.seen = Settings(buffer=10_000), np.zeros(100, bool)
    method.model = Classifier(method.settings, 100)
    training.ledger.measure_memory({})
    assert training.ledger.costs(50_000, 500)["memory_mb"] == approx(35.16, abs=0.01)


def test_passes_really_made_leave_out_evaluation_and_the_first_replay(lab):
    assert lab.trained(anytime="exact", anytime_every=2).model.meter.passes == 3 * (130 + 14 * 10)


def points(*rows, ends, images=(100, 100)):
    return [
        {
            "correct": [round(a * n / 100) for a, n in zip([*row, 0][:2], images, strict=True)],
            "correct_within": images,
            "into_newest": [0, 0],
            "images": images,
            "begun": [True, len(row) > 1],
            "sampled": [number not in ends] * 2,
            "task_end": number in ends,
            "step": number,
            "samples": number,
        }
        for number, row in enumerate(rows, 1)
    ]


def test_anytime_accuracy_accuracy_and_forgetting():
    found = metrics.summarise(points([80], [90], [60, 70], [50, 90], ends=(2, 4)), True)
    assert (found["anytime_acc"], found["final_acc"], found["forgetting"]) == (76.25, 70, 40)
    assert found["incremental_acc"] == 80
    assert found["anytime_se"] == approx(((80 * 20 + (60 * 40 + 70 * 30) / 4) / 99) ** 0.5 / 4)


def test_accuracy_per_task_and_per_image_differ_on_unequal_tasks():
    found = metrics.summarise(points([90], [50, 90], ends=(1, 2), images=(300, 100)), False)
    assert (found["final_acc"], found["final_acc_per_image"], found["anytime_acc"]) == (
        70,
        60,
        None,
    )


def test_only_signed_forgetting_can_be_negative():
    matrix = np.array([[60, 99, 0], [70, 50, 0], [40, 90, 80]])
    expected = {"forgetting": 15, "forgetting_signed": -5, "backward_transfer": 10}
    assert metrics.forgetting(matrix) == expected
    assert set(metrics.forgetting(np.array([[50]])).values()) == {None}


def test_augmentation_is_a_black_pad_a_crop_and_a_flip(lab):
    images = lab.training().stepper.images
    ids, stored = torch.arange(0, 1400, 20), images.pixels.clone()
    plain = (2 * stored[ids].float() / 255 - 1).permute(0, 3, 1, 2)
    torch.testing.assert_close(images.gather(ids), plain)
    policy = policy_of(Settings(image_size=12))
    moves = policy.draw(len(ids), np.random.default_rng(0))
    assert [set(row) for row in moves] == [set(range(-4, 5))] * 2 + [{0, 1}]
    moved = images.gather(ids, (policy, torch.from_numpy(moves)))
    for image, found, (down, right, flip) in zip(plain, moved, moves.T, strict=True):
        padded = functional.pad(image, [4] * 4, value=-1)
        crop = padded[:, 4 + down : 16 + down, 4 + right : 16 + right]
        torch.testing.assert_close(found, crop.flip(2) if flip else crop)
    assert moved.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(images.pixels, stored)


def test_every_image_is_seen_once_per_pass_even_a_last_batch_of_one(lab):
    training = lab.training(batch_size=5, epochs=2, stop_after_task=1)
    batches = [training.schedule.batch(0, step).ids.tolist() for step in range(12)]
    assert [len(batch) for batch in batches] == [5, 5, 5, 5, 5, 1] * 2
    first, second = np.concatenate(batches).reshape(2, -1).tolist()
    assert first == training.stream.ids.tolist() != second
    assert sorted(first) == sorted(second)
    assert finish(training).results()["samples_seen"] == 52


def test_a_one_pass_method_is_not_shown_the_rest_of_its_task(lab):
    training = lab.training()
    next(iter(training))
    with pytest.raises(ReplaybenchError, match="sees_segment=True"):
        _ = training.method.segment.samples


def test_accuracy_is_that_of_the_model_on_each_tasks_test_images(lab):
    training = lab.trained("eager")
    store, _ = lab.inputs(lab.run())
    x = (torch.from_numpy(store.images["test"]) - 127.5) / 127.5
    right = training.model.eval()(x.permute(0, 3, 1, 2)).argmax(1).numpy() == store.labels["test"]
    by_task = [100 * right[store.labels["test"] // 2 == task].mean() for task in range(5)]
    assert training.results()["acc_matrix"][-1] == approx(by_task)


def test_sampled_anytime_accuracy_estimates_the_exact_one(lab):
    exact, sampled = (
        lab.trained(anytime=mode, anytime_every=2, anytime_images=30, train_per_class=50).results()
        for mode in ("exact", "sampled")
    )
    assert exact["curve"]["step"] == sampled["curve"]["step"] == list(range(2, 51, 2))
    assert exact["anytime_se"] == 0 < sampled["anytime_se"] < 2
    assert 0 < abs(sampled["anytime_acc"] - exact["anytime_acc"]) < 3 * sampled["anytime_se"]


def test_scoring_only_the_end_changes_no_result_and_claims_no_curve(lab):
    ends, final = (lab.trained(anytime=mode).results() for mode in ("none", "final"))
    assert final["weights_sha256"] == ends["weights_sha256"]
    assert final["acc_matrix"] == ends["acc_matrix"][-1:]
    assert final["final_acc"] == ends["final_acc"]
    gdumb = lab.trained(method="gdumb", **{"gdumb.epochs": 1}).results()
    for metric in "incremental_acc", "incremental_acc_per_image", "learning_acc", "forgetting":
        assert ends[metric] is not None
        assert final[metric] is gdumb[metric] is None


def test_test_images_may_come_in_any_order_and_batch_size(lab):
    training = lab.training()
    stream, rows = training.stream, np.random.default_rng(0).permutation(355)
    scored = {name: array[rows] for name, array in vars(stream).items() if "scored" in name}
    stream = dataclasses.replace(stream, **scored)
    store, _ = lab.inputs(lab.run())
    other = Training(training.settings, store, stream, torch.device("cpu"), training.execution)
    other.evaluator._images.chunk = 7
    assert outcome(finish(other)) == outcome(finish(training))


def test_predicting_over_seen_classes_never_names_a_later_one(lab):
    rows = lab.trained(predict_over="seen", method="ss_il").results()["acc_matrix"]
    assert rows[0][0] > 40 and rows[0][1:] == [0] * 4


def test_replay_forgets_less_than_fine_tuning(lab):
    settings = {"train_per_class": 100, "buffer": 100, "lr": 0.05}
    final = {
        m: lab.trained(method=m, **settings).results()["final_acc"] for m in ("finetune", "er_ace")
    }
    assert final["finetune"] < 25 and final["er_ace"] > 55


def test_bf16_trains_and_is_part_of_the_runs_identity(lab):
    runs = [lab.training(precision=precision) for precision in ("fp32", "bf16")]
    start = flat_weights(runs[0].model)
    for run in runs:
        next(iter(run))
    full, half = (flat_weights(run.model) - start for run in runs)
    assert 0.8 < functional.cosine_similarity(full, half, 0) < 0.99999
    assert len({lab.run(precision=p).run_id for p in ("fp32", "tf32", "bf16")}) == 3


def test_divergence_is_an_error_not_a_result(lab):
    with pytest.raises(ReplaybenchError, match=r"diverged.*Lower 'lr'"):
        lab.trained(lr=1e30)


def test_another_seed_changes_the_weights_the_stream_and_the_replay(lab):
    def drawn(seed):
        training = lab.training(seed=seed)
        replay = training.method.buffer.rng.integers(2**62)
        return flat_weights(training.model).tolist(), training.stream.ids.tolist(), replay

    assert drawn(0) == drawn(0)
    assert all(ours != other for ours, other in zip(drawn(0), drawn(1), strict=True))


def test_replayed_images_are_the_stores_augmented_and_normalised_once(lab):
    training, met = lab.training(augment=True, flip=True), []
    source = training.stepper.images.pixels.clone()
    loss = training.method.loss
    training.method.loss = lambda new, old: (
        met.append((old, training.method.buffer.ids[old.slots])),
        loss(new, old),
    )[1]
    finish(training)
    assert torch.equal(training.stepper.images.pixels, source)
    replay, ids = met[-1]
    for x, image in zip(replay.x, source[ids], strict=True):
        padded = torch.nn.functional.pad(image.permute(2, 0, 1), [1] * 4) / 127.5 - 1
        crops = [padded[:, i : i + 12, j : j + 12] for i in range(3) for j in range(3)]
        assert any(torch.allclose(x, c, atol=1e-6) for crop in crops for c in (crop, crop.flip(2)))


@pytest.mark.parametrize(
    "given", [{"method": "icarl"}, {"selector": "herding", "probes": ["drift"], "max_steps": 6}]
)
def test_evaluation_and_selection_forward_bounded_chunks(lab, given):
    training, sizes = lab.training(**given, train_per_class=50, buffer=45, stop_after_task=2), []
    training.model.backbone.register_forward_pre_hook(
        lambda _, inputs: sizes.append(len(inputs[0]))
    )
    finish(training)
    assert max(sizes) == 40


def test_the_loss_curve_is_the_mean_loss_of_each_stretch(lab):
    training = lab.training(epochs=40, stop_after_task=2)
    method, values = training.method, iter(range(1, 1000))
    method.loss = lambda new, old: (0 * method.model(new.x).sum() + next(values), None)
    results = finish(training).results()
    curve = results["loss_curve"]
    assert curve["step"][-1] == results["steps"] > len(curve["step"]) > 50
    stretches = zip([0, *curve["step"]], curve["step"], strict=False)
    assert curve["loss"] == [(start + 1 + end) / 2 for start, end in stretches]
