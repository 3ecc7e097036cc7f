import numpy as np
import pytest
from pytest import approx

from replaybench.config.resolve import resolve
from replaybench.settings.datasets import DATASETS
from replaybench.streams.build import build_stream


def stream(per_class=20, **given):
    labels = np.arange(10).repeat(per_class)
    return build_stream(resolve(given, DATASETS["cifar10"]), labels, np.arange(10).repeat(3))


def test_tasks_are_whole_classes_in_order_and_every_sample_arrives_once():
    found = stream()
    assert sorted(found.ids) == list(range(200)) != found.ids.tolist()
    assert (found.labels == found.ids // 20).all()
    assert (found.labels // 2 == np.arange(200) // 40).all()
    assert found.task_ends.tolist() == [40, 80, 120, 160, 200]


def test_spare_classes_go_to_the_first_tasks():
    assert stream(tasks=3).class_tasks.tolist() == [0, 0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_every_method_gets_the_seeds_stream(lab):
    names = {
        lab.run(method=m, buffer=b, class_order="shuffled").stream
        for m in ("er", "mir")
        for b in (20, 40)
    }
    assert len(names) == 1
    assert lab.run(class_order="shuffled", seed=1).stream not in names
    first, second = (stream(class_order="shuffled", seed=seed) for seed in (0, 1))
    assert first.class_order.tolist() != second.class_order.tolist()
    assert (first.class_order[first.labels] == first.ids // 20).all()
    assert (first.class_order[first.scored_labels] == first.scored_ids // 3).all()


def test_validation_is_the_last_tenth_of_each_class_and_is_never_trained_on():
    found = stream(split="validation")
    assert found.scored_ids.tolist() == [n for n in range(200) if n % 20 >= 18]
    assert sorted(found.ids) == [n for n in range(200) if n % 20 < 18]


def test_limited_data_keeps_the_first_task_and_the_start_of_the_others():
    whole, short = stream(), stream(later_fraction=0.25, stop_after_task=3)
    assert short.ids.tolist() == whole.ids[[*range(50), *range(80, 90)]].tolist()
    assert short.task_ends.tolist() == [40, 50, 60]


def test_iid_mixes_all_classes():
    found = stream(method="iid")
    assert found.task_ends.tolist() == [200] and len(set(found.labels[:40])) > 7


@pytest.mark.parametrize(
    ("options", "level"),
    [*(({"blurry.level": level}, level) for level in range(1, 6)), ({"blurry.rule": "paper"}, 1.3)],
)
def test_a_blur_level_is_the_mean_number_of_labels_in_a_batch(options, level):
    found = stream(5000, scenario="blurry", **options)
    assert len(set(found.ids)) == len(found.ids) == 50_000
    assert np.mean([len(set(row)) for row in found.labels.reshape(-1, 10)]) == approx(
        level, abs=0.1
    )
    if options == {"blurry.level": 2}:
        assert np.bincount(found.labels[:5000])[:3] / 5000 == approx(
            [0.7981, 0.1611, 0.0325], abs=0.015
        )


def test_chunks_ignore_task_ends():
    found = stream(5000, scenario="chunked")
    assert found.ids.tolist() == stream(5000).ids.tolist()
    assert found.segment_ends.tolist() == list(range(6250, 50_001, 6250))
    spans = [len(set(chunk // 2)) for chunk in found.labels.reshape(8, -1)]
    assert spans == [1, 2, 1, 2, 2, 1, 2, 1]


def test_imbalance_keeps_the_first_images_of_each_class_whatever_the_seed():
    labels = np.arange(100).repeat(500)
    given = ({"imbalance": 0.1, "seed": seed, "class_order": "shuffled"} for seed in (0, 1))
    first, second = (build_stream(resolve(g, DATASETS["cifar100"]), labels, labels) for g in given)
    counts = np.bincount(first.ids // 500)
    assert (counts.sum(), counts.max(), counts.min()) == (19_573, 500, 50)
    assert (first.ids % 500 < counts[first.ids // 500]).all()
    assert sorted(first.ids) == sorted(second.ids) and len(first.scored_ids) == 50_000


@pytest.mark.parametrize(
    ("scenario", "wrong"), [("disjoint", 0.16), ("chunked", 0.16), ("blurry", 0.18)]
)
def test_label_noise_redraws_a_fifth_within_the_task(scenario, wrong):
    clean, noisy = (stream(1000, scenario=scenario, tasks=2, label_noise=p) for p in (0.0, 0.2))
    assert np.mean(clean.labels != noisy.labels) == approx(wrong, abs=0.01)
    assert scenario == "blurry" or (clean.labels // 5 == noisy.labels // 5).all()
    assert (clean.ids == noisy.ids).all() and (clean.scored_labels == noisy.scored_labels).all()
