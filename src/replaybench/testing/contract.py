"""Checks that every plugin must pass: its runs repeat, resume, and do not depend on test data.

Each check takes a `Lab` and a run's settings, and returns the problems that it found. When one
fails, `replaybench check` prints its docstring as advice.
"""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
import torch

from replaybench.core import state
from replaybench.streams.build import build_stream
from replaybench.testing.lab import Lab, Values, finish, outcome


def _differences(found: Values, expected: Values, *keys: str) -> list[str]:
    return [f"a change in {key}" for key in keys or found if found[key] != expected[key]]


def repeatable(lab: Lab, settings: Values) -> list[str]:
    """One seed must give one result. Draw random numbers from `self.rng` or from torch."""
    expected = lab.reference(settings)
    torch.seed()  # no result may depend on the global generators' state
    np.random.seed()
    problems = _differences(outcome(lab.trained(**settings)), expected)
    other = lab.trained(None, **settings | {"seed": 1}).results()
    if expected["steps"] and other["weights_sha256"] == expected["weights_sha256"]:
        problems.append("the same weights from another seed")
    return problems


def resumable(lab: Lab, settings: Values) -> list[str]:
    """A resumed run must equal an uninterrupted one. Keep state in attributes, not in files or
    hooks.
    """
    training, file = lab.training(**settings), lab.project.work / "contract.safetensors"
    for steps in (1, 2, 4, 2, 6, 2):  # the pauses after steps 3, 9 and 15 are at task ends
        list(itertools.islice(training, steps))
        state.save(training.snapshot(), {}, file)
        training = lab.training(**settings)
        training.restore(state.load(file)[0])
    return _differences(outcome(finish(training)), lab.reference(settings))


def blind_to_test_data(lab: Lab, settings: Values) -> list[str]:
    """Test images and labels must not affect the weights. Change no state in `predict`."""
    run = lab.run(**settings)
    cache, stream = lab.inputs(run)
    if run.settings.test_mode != "carry_over":
        cache.images["test"] = 255 - cache.images["test"]
    scrambled = np.random.default_rng(0).permutation(stream.scored_labels)
    training = lab.assemble(run, cache, dataclasses.replace(stream, scored_labels=scrambled))
    return _differences(finish(training).results(), lab.reference(settings), "weights_sha256")


def unaffected_by_evaluation(lab: Lab, settings: Values) -> list[str]:
    """Evaluating more often must change nothing. Change no state in `predict`."""
    often = {"anytime": "sampled", "anytime_every": 1, "anytime_images": 10}
    found = lab.trained(None, **settings | often).results()
    return _differences(found, lab.reference(settings), "weights_sha256", "acc_matrix")


def right_in_any_class_order(lab: Lab, settings: Values) -> list[str]:
    """Shuffling the class order must equal renaming the classes. Use only the labels in batches."""
    order = [7, 2, 9, 0, 4, 1, 8, 3, 6, 5]
    settings = settings | {"imbalance": 1.0}  # imbalance follows the dataset's own labels
    run = lab.run(**settings | {"class_order": order})
    cache, stream = lab.inputs(run)
    found = outcome(finish(lab.assemble(run, cache, stream)))
    train, test = (np.argsort(order)[cache.labels[split]] for split in ("train", "test"))
    renamed = build_stream(run.settings.model_copy(update={"class_order": "sorted"}), train, test)
    expected = outcome(finish(lab.assemble(run, cache, renamed)))
    expected["task_classes"] = [[order[rank] for rank in task] for task in expected["task_classes"]]
    for key in ("kept_per_class", "stream_per_class"):
        found[key] = [found[key][label] for label in order]
    del found["mislabelled"]  # the dataset cache still has the old names
    return _differences(found, expected)


Check = Callable[[Lab, Values], list[str]]
CHECKS: list[Check] = [
    repeatable,
    resumable,
    blind_to_test_data,
    unaffected_by_evaluation,
    right_in_any_class_order,
]
