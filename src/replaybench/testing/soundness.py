"""Checks that a plugin does its job: it learns, and keeps within its buffer, for example.

Each check takes a `Lab` and a run's settings, and returns the problems that it found. When one
fails, `replaybench check` prints its docstring as advice.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.core import own_modules
from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.inputs import inputs
from replaybench.core.selector import Selector
from replaybench.engine import weights
from replaybench.errors import DivergedError, ReplaybenchError
from replaybench.plugins import registry
from replaybench.settings import Settings
from replaybench.testing.lab import Lab, Values, finish

TWO_TASKS: Values = {"classes": 4, "tasks": 2, "train_per_class": 120}
MIN_ACCURACY = 65
"""In percent, on a task of two classes, where chance is 50."""
TRIES: list[Values] = [{}, {"lr": 0.1}, {"lr": 0.003}, {"lr": 0.03, "epochs": 6}]
STEPS_COMPARED = 8
NO_WARM_START = {"warm_first_task": False}
"""With a warm start, the base class trains the first task in place of the method."""


def learns(lab: Lab, settings: Values) -> list[str]:
    """It must learn two tasks of digits at one of a few learning rates.

    Check the loss, and that `learn` calls `update`. If it needs other settings, give them after its
    name.
    """
    given = TWO_TASKS | settings | NO_WARM_START | {"test_per_class": 30}
    planned = lab.run(**given).settings
    if registry.method_of(planned).about.parent:
        return []  # it only trains a starting point for other runs
    if planned.budget_steps:
        given |= {"budget_steps": 60, "batch_size": 24}
    best = 0.0
    for changes in TRIES:
        try:
            results = lab.trained(None, **given | changes).results()
        except DivergedError:
            continue
        best = max(best, results["acc_matrix"][-1][-1], results["within_task_acc"])
        if best >= MIN_ACCURACY:
            return []
    return [f"at best {best:.0f}% on tasks of two classes"]


def trains_every_parameter(lab: Lab, settings: Values) -> list[str]:
    """Every trainable parameter must change.

    Use each layer in the loss, or freeze it with `requires_grad_(False)`. Keep modules in
    attributes. A method that has no use for the head says so in its ABOUT.
    """
    training = lab.training("eager", "cpu", **settings | NO_WARM_START)
    method, about = training.method, registry.method_of(training.settings).about
    first: dict[str, Tensor] = {}
    trainable, moved = set[str](), set[str]()
    # Look before training, after each step and at the end, since a method may reset a layer.
    for _ in itertools.chain([None], training, [None]):
        for name, value in _parameters(method):
            if value.requires_grad:
                trainable.add(name)
            if not torch.equal(value, first.setdefault(name, value.detach().clone())):
                moved.add(name)
    in_head = {name for name in first if name.startswith("model.head.")}
    uses_head = about.predicts_with_head and not about.parent
    expected = trainable | in_head if uses_head else trainable - in_head
    still = {_layer(name) for name in expected - moved if not _is_cancelled(name, moved)}
    return [
        f"{name} never changed" for name in sorted(still | own_modules.never_moved(method).keys())
    ]


def _layer(name: str) -> str:
    return name.rpartition(".")[0] or name


def _is_cancelled(name: str, moved: set[str]) -> bool:
    """Return whether this is a bias with no gradient, as before a normalisation layer."""
    return name.endswith(".bias") and f"{_layer(name)}.weight" in moved


def keeps_what_is_frozen(lab: Lab, settings: Values) -> list[str]:
    """Weight decay and momentum must not move frozen parameters.

    Freeze a whole parameter with `requires_grad_(False)`, and a part of one with `self.hold`.
    """
    decaying = {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1}
    training = lab.training("eager", "cpu", **settings | decaying)
    method, problems = training.method, set[str]()
    frozen: dict[tuple[str, Tensor], tuple[Tensor, Tensor]] = {}  # the mask and the last value
    phase = None  # a method may change frozen weights on purpose between two phases
    for _ in training:
        last_phase = phase
        phase = training.progress.segment, training.progress.closing_steps
        for (name, value), (mask, was) in frozen.items():
            if phase == last_phase and not torch.equal(value.where(mask, was), was):
                problems.add(f"{name} moved")
        held = {value: mask for value, (mask, _) in method._held.items()}
        held |= {p: torch.tensor(True) for p in method.parameters() if not p.requires_grad}
        frozen = {
            (name, value): (held[value], value.detach().clone())
            for name, value in _parameters(method)
            if value in held and name.startswith("model.")  # a teacher may follow its student
        }
    return sorted(problems)


def fast_equals_plain(lab: Lab, settings: Values) -> list[str]:
    """The fast path must compute what plain PyTorch does.

    If it cannot, give your class `executions = ("eager",)`.
    """
    fast = lab.training(None, "cpu", **settings)
    if fast.execution == "eager":
        return []
    plain, problems = lab.training("eager", "cpu", **settings), []
    for _ in zip(range(STEPS_COMPARED), plain, fast, strict=False):
        pairs = zip(_parameters(fast.method), _parameters(plain.method), strict=True)
        for (name, found), (_, expected) in pairs:
            if (found - expected).norm() > 0.01 * expected.norm() + 1e-3:
                problems.append(f"other weights in {name}")
            found.detach().copy_(expected.detach())  # or rounding would grow
        if problems:
            break
    return problems


def leaves_training_alone(lab: Lab, settings: Values) -> list[str]:
    """A probe must not change training. Look at the model within `method.observed()`."""
    without = lab.reference(settings | {"probes": []})["weights_sha256"]
    return [] if lab.reference(settings)["weights_sha256"] == without else ["other weights"]


def changes_the_images(lab: Lab, settings: Values) -> list[str]:
    """An augmentation must change the images that it is given."""
    without = lab.reference(settings | {"augment": False})["weights_sha256"]
    is_same = lab.reference(settings)["weights_sha256"] == without
    return ["the same weights as without augmentation"] if is_same else []


def _parameters(method: Any) -> Iterator[tuple[str, Tensor]]:
    for name, owner in {"model": method.model, **method.own_modules}.items():
        yield from owner.named_parameters(name) if isinstance(owner, nn.Module) else [(name, owner)]


def keeps_within_its_buffer(lab: Lab, settings: Values) -> list[str]:
    """Between tasks, nothing but the buffer may hold samples. Draw from `self.buffer`."""
    training = lab.trained(**settings)
    method, stream = training.method, training.stream
    given = method.segment.given  # the last task, where the schedule passes it as a whole
    task_ids = {*given.ids.tolist(), *method.segment.unlabelled.ids.tolist()} if given else set()
    arrived = set(stream.ids.tolist())
    held = {*method.memory().ids.tolist(), *method.buffer.ids[: method.buffer.filled].tolist()}
    allowed, problems = task_ids | held, []
    keeps_all = registry.method_of(method.settings).about.schedule == "budgeted"
    if len(held) > method.settings.slots and not keeps_all:
        problems.append(f"{len(held)} samples in a buffer of {method.settings.slots}")
    for holder in method, method.buffer.selector:
        for name, value in vars(holder).items():
            if value is method.buffer or name in ("segment", "_stepper", "model_view"):
                continue
            ids, images = _samples_in(value, method.settings.side)
            extra = images + (len(ids - allowed) if ids <= arrived | task_ids else 0)
            if extra > max(method.settings.batch_size, len(method.seen)):
                problems.append(f"'{name}' holds {extra} more samples")
    return problems


def _samples_in(value: Any, side: int, depth: int = 4) -> tuple[set[int], int]:
    """Search a value for samples; return the integers that may be ids, and a count of images."""
    if isinstance(value, Batch):
        return set(value.ids.tolist()), 0
    if isinstance(value, Buffer):
        return set(value.ids[: value.filled].tolist()), 0
    if isinstance(value, np.ndarray | Tensor) and not isinstance(value, nn.Parameter):
        if sorted(value.shape[-3:]) == sorted([3, side, side]):
            return set(), int(np.prod(value.shape[:-3]))
        value = value.flatten()[:10_000].tolist()
    if isinstance(value, int | np.integer):
        return {int(value)}, 0
    if isinstance(value, dict):
        value = [*value, *value.values()]
    elif hasattr(value, "__dict__") and not isinstance(value, nn.Module | Settings | Selector):
        value = list(vars(value).values())
    if not depth or isinstance(value, str | nn.Module) or not hasattr(value, "__len__"):
        return set(), 0
    found = [_samples_in(each, side, depth - 1) for each in value if not isinstance(each, float)]
    return set[int]().union(*(ids for ids, _ in found)), sum(images for _, images in found)


def loads_as_scored(lab: Lab, settings: Values) -> list[str]:
    """`load_model` must give the model that was evaluated. Keep `predict`'s state in attributes."""
    run = lab.run(**{"classes": 4, "tasks": 2, "class_order": "shuffled"} | settings)
    cache, stream = lab.inputs(run)
    training = finish(lab.assemble(run, cache, stream, "eager"))
    if run.settings.predict_over == "task" or training.model.backbone.batch_statistics:
        return []  # the score also depends on what a batch is known to hold
    file = lab.project.work / "loaded.safetensors"
    training.save_weights(file, run.settings)
    try:
        model = weights.load(file)
    except ReplaybenchError as error:
        return [str(error).removeprefix(f"{file} ").partition(". ")[0]]
    images = inputs(cache, lab.features(run), "test", run.settings, torch.device("cpu"))
    ids = stream.scored_ids[stream.task_starts[stream.scored_tasks] < len(stream.ids)]
    with torch.no_grad():
        guesses = model(images.gather(torch.from_numpy(ids))).argmax(1).numpy()
    loaded = 100 * (guesses == cache.labels["test"].take(ids, mode="wrap")).mean()
    scored = training.results()["final_acc_per_image"]
    return [] if abs(loaded - scored) < 1e-6 else [f"{loaded:.1f}% loaded, {scored:.1f}% scored"]
