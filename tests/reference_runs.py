"""A run per part that learns enough for a change in behaviour to show. See CONTRIBUTING.md.

They are in float64. In float32 the rounding of another processor flips a ReLU, and the weights
soon differ by more than a real fault would move them.
"""

import contextlib

import torch
from support import CONTRACTS, finish

CHANCE = 100 / 6
LEARNS = {"classes": 6, "tasks": 3, "train_per_class": 40, "test_per_class": 10, "image_size": 9}
LEARNS |= {"backbone": "narrow_resnet10", "lr": 0.05, "buffer": 30, "crop_padding": 0}
LEARNS |= {"stop_after_task": None}
TRANSFORMER = {"backbone": "vit_nano", "image_size": 12, "lr": 3e-3}
NO_EXEMPLARS = {"lr": 1e-3, "head_lr": 0.03, "crop_area": 0.8, "first_task.lr": 3e-3}
FROZEN = {"lr": 0.1, "epochs": 2, "freeze_backbone": False}
TWO_TASKS = {"train_per_class": 26, "stop_after_task": 2}
CHANGES = {
    "er_adam_epochs": {"lr": 0.003, "train_per_class": 20},
    "gdumb": {"gdumb.epochs": 8},
    "l2p": TRANSFORMER | {"lr": 0.03, "epochs": 3},
    "linear_host": FROZEN,
    "replay_host": FROZEN,
    "mae": TRANSFORMER,
    "task_replay": {"batch_size": 20, "epochs": 2},
    "gss": {"train_per_class": 25},
    "ocs": TWO_TASKS,
    "bcsr": TWO_TASKS,
}


def settings_of(name):
    given = CONTRACTS[name] | LEARNS
    if "budget_steps" in given:
        given |= TRANSFORMER | {"budget_steps": 12, "batch_size": 24}
    if "first_task.epochs" in given:
        given |= NO_EXEMPLARS
    if "adapter" in given:
        given["adapter_lr"] = 0.01
    return given | CHANGES.get(name, {})


@contextlib.contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def rounded(values):
    return [float(f"{value:.7g}") for value in values]


def results_of(lab, name):
    """How far each layer moved, what was kept, each accuracy, and each class's mean probability
    at each evaluation. The last is taken after any adapter or a method's own `predict`."""
    probabilities = []
    with in_float64():
        training = lab.training("eager", **settings_of(name))
        count = training.evaluator._count

        def watched(*arguments):
            probabilities.extend(arguments[-1].softmax(1).mean(0).tolist())
            return count(*arguments)

        training.evaluator._count = watched
        layers = [weight.detach() for weight in training.model.parameters() if weight.ndim > 1]
        before = [weight.clone() for weight in layers]
        results = finish(training).results()
    return {
        "final_acc": round(results["final_acc"], 4),
        "learning_acc": round(results["learning_acc"] or results["final_acc"], 4),
        "steps": results["steps"],
        "buffer": training.method.memory().ids.tolist(),
        "moved": rounded((a - b).norm() for a, b in zip(layers, before, strict=True)),
        "probabilities": [round(value, 7) for value in probabilities],
    }
