"""Si-Blurry, and streams that show every image anew in each task."""

import numpy as np
import pytest
import torch
from torchvision.transforms.functional import rotate

from replaybench.config.resolve import resolve
from replaybench.core.inputs import Images
from replaybench.settings.datasets import DATASETS
from replaybench.streams.build import build_stream
from replaybench.util.randomness import generator

LABELS = np.arange(100).repeat(50)


@pytest.mark.parametrize("seed", range(3))
def test_si_blurry_keeps_half_of_the_classes_apart_and_moves_few_images(seed):
    given = {"dataset": "cifar100", "scenario": "si_blurry", "tasks": 5, "seed": seed}
    stream = build_stream(resolve(given, DATASETS["cifar100"]), LABELS, LABELS)
    assert sorted(stream.ids) == [*range(5000)]
    tasks = np.searchsorted(stream.segment_ends, np.arange(5000), "right")
    counts = np.array([np.bincount(tasks[stream.labels == y], minlength=5) for y in range(100)])
    assert ((counts > 0).sum(1) == 1).sum() >= 50 and 0 < (50 - counts.max(1)).sum() <= 250
    assert len(set(np.diff(stream.segment_ends, prepend=0))) > 2


def tasks_of(lab, scenario):
    """Of the first two tasks: the first stored image as each shows it; and that image."""
    run = lab.run(scenario=scenario, tasks=2, normalize="unit", train_per_class=None)
    store, stream = lab.inputs(run)
    count, images = (
        len(store.labels["train"]),
        Images(store, "train", run.settings, torch.device("cpu")),
    )
    first, second = np.split(stream.ids, stream.segment_ends[:1])
    assert sorted(first) == sorted(second - count) == [*range(count)]
    shown = (255 * images.gather(torch.tensor([0, count]))).round()
    return shown, torch.from_numpy(store.images["train"][0].copy()).permute(2, 0, 1).float()


def test_each_task_has_its_own_permutation_of_every_image(lab):
    shown, stored = tasks_of(lab, "permuted")
    assert all(torch.equal(each.flatten().sort()[0], stored.flatten().sort()[0]) for each in shown)
    assert not torch.equal(*shown) and not torch.equal(shown[0], stored)


def test_each_task_is_turned_as_torchvision_turns_it(lab):
    shown, stored = tasks_of(lab, "rotated")
    for each, angle in zip(shown, generator(0, "pixels").uniform(0, 180, 2), strict=True):
        assert (each == rotate(stored, angle)).float().mean() > 0.98
