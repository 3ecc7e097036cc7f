"""What every method and selector must satisfy. A new file of either kind is picked up by itself."""

import dataclasses
import functools
import json

import numpy as np
import pytest
import torch
from stored_runs import FILE, summary
from support import CONTRACTS, finish, outcome

from replaybench.engine import state
from replaybench.engine.loop import Training
from replaybench.streams.build import build_stream

pytestmark = pytest.mark.parametrize("name", CONTRACTS)
CPU = torch.device("cpu")


@functools.cache
def reference(lab, name):
    return outcome(lab.trained(**CONTRACTS[name]))


def test_one_seed_gives_one_result_and_another_does_not(lab, name):
    torch.manual_seed(123)
    np.random.seed(123)
    assert outcome(lab.trained(**CONTRACTS[name])) == reference(lab, name)
    other = lab.trained(**CONTRACTS[name], seed=1).results()
    assert other["weights_sha256"] != reference(lab, name)["weights_sha256"]


def test_a_run_restored_again_and_again_ends_as_an_unbroken_one(lab, name, tmp_path):
    training = lab.training(**CONTRACTS[name])
    # Pauses 3 and 15 are task ends; GDumb trains from 16 on.
    for steps in (1, 2, 4, 8, 2):
        list(zip(range(steps), training, strict=False))
        state.save(training.snapshot(), {}, tmp_path / "checkpoint")
        training = lab.training(**CONTRACTS[name])
        training.restore(state.load(tmp_path / "checkpoint")[0])
    assert outcome(finish(training)) == reference(lab, name)


def test_test_labels_and_images_do_not_reach_the_weights(lab, name):
    plain = lab.training(**CONTRACTS[name])
    store, stream = lab.inputs(lab.run(**CONTRACTS[name]))
    store.images["test"] = 255 - store.images["test"]
    scrambled = np.random.default_rng(0).permutation(stream.scored_labels)
    stream = dataclasses.replace(stream, scored_labels=scrambled)
    found = finish(
        Training(plain.settings, store, stream, CPU, plain.execution, plain._features)
    ).results()
    assert found["weights_sha256"] == reference(lab, name)["weights_sha256"]


def test_evaluating_more_often_changes_nothing(lab, name):
    often = {"anytime": "sampled", "anytime_every": 1, "anytime_images": 10}
    found = lab.trained(**CONTRACTS[name], **often).results()
    for key in ("weights_sha256", "acc_matrix"):
        assert found[key] == reference(lab, name)[key]


def test_a_shuffled_class_order_equals_renaming_the_classes(lab, name):
    order = [7, 2, 9, 0, 4, 1, 8, 3, 6, 5]
    settings = CONTRACTS[name] | {"imbalance": 1.0}  # which goes by the dataset's own labels
    shuffled, run = lab.trained(**settings, class_order=order), lab.run(**settings)
    store, _ = lab.inputs(run)
    renamed = [np.array([order.index(y) for y in store.labels[s]]) for s in ("train", "test")]
    stream = build_stream(run.settings, *renamed)
    expected = outcome(
        finish(Training(run.settings, store, stream, CPU, shuffled.execution, lab.features(run)))
    )
    found = outcome(shuffled)
    assert [label for task in found.pop("task_classes") for label in task] == order
    for key in ("kept_per_class", "stream_per_class"):
        found[key] = [found[key][label] for label in order]
    del found["mislabelled"]  # the store still has the old names
    assert found == {key: expected[key] for key in found}


def test_the_stored_run_is_reproduced(lab, name):
    """After a deliberate change, or for a new method: python tests/stored_runs.py"""
    stored = json.loads(FILE.read_text())[name]
    assert summary(lab, name) == {key: pytest.approx(v, rel=1e-4) for key, v in stored.items()}
