"""A run per part that learns enough for a change in behaviour to show. See CONTRIBUTING.md.

They are in float64. In float32 the rounding of another processor flips a ReLU, and the weights
soon differ by more than a real fault would move them. The C kernels and graph capture are then
compared with such plain runs.
"""

import contextlib
import json
import statistics
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
from pytest import approx
from torch.fx.experimental import proxy_tensor

from replaybench.core.capture import CapturingStepper
from replaybench.provenance import revision
from replaybench.util.files import write_json

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))
from support import CONTRACTS, Lab, finish  # noqa: E402

FILE = TESTS / "reference_runs.json"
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
    "dual_prompt": TRANSFORMER | {"lr": 0.03, "epochs": 3, "augment": False},
    "coda_prompt": TRANSFORMER | {"lr": 0.03, "epochs": 3, "augment": False},
    "inflora": TRANSFORMER | {"lr": 0.03, "epochs": 3, "augment": False},
    "der": {"lr": 0.03, "epochs": 2},
    "memo": TRANSFORMER | {"lr": 0.02, "epochs": 3, "augment": False},
    "pass": {"lr": 3e-3, "train_per_class": 20, "epochs": 3, "augment": False}
    | {"pass.feature_weight": 0.05, "pass.prototype_weight": 0.2},
    "slca": TRANSFORMER | {"lr": 0.02, "head_lr": 0.05, "epochs": 3, "augment": False},
    "ssre": {"lr": 1e-3, "epochs": 3, "augment": False, "ssre.feature_weight": 0.05},
    "bic": {"epochs": 2, "train_per_class": 20},
    "xder": {"train_per_class": 30, "epochs": 2, "augment": False},
    "cassle": {"cassle.head_rate": 20.0},
    "gsa": {"lr": 0.003, "train_per_class": 20},
    "mose": {"lr": 0.003, "train_per_class": 15},
    "randumb": {"backbone": "flatten"},
    **{name: {"backbone": "features"} for name in ("simple_cil", "slda", "ranpac", "fecam")},
    "task_replay": {"batch_size": 20, "epochs": 2},
    "gss": {"train_per_class": 25},
    "ocs": TWO_TASKS,
    "bcsr": TWO_TASKS,
}
ON_KERNELS = {
    "reduced_resnet18": {"image_size": 32, "method": "er_ace"},
    "narrow_resnet10": {"image_size": 11, "method": "mir", "mir.candidates": 10},
    "resnet18": {"image_size": 9, "method": "finetune"},
    "slim_resnet": {"image_size": 12, "method": "finetune"},
}
STEPS = 5
EXACT, NEAR, LARGEST_ERROR = 2e-3, 0.02, 0.2
"""Errors of a tensor's change in a step. A fault shows in most steps. A flipped ReLU shows only in
gradients, and there in few steps of the smallest network but in most of a large one."""
CAPTURED = "er_ace", "der_pp", "gdumb"  # with masks; with a result; with rates that vary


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


def results_of(lab, name, execution="eager"):
    """How far each layer moved, what was kept, each accuracy, and each class's mean probability
    at each evaluation. The last is taken after any adapter or a method's own `predict`."""
    probabilities = []
    with in_float64():
        training = lab.training(execution, **settings_of(name))
        count = training.evaluator._count

        def watched(*arguments):
            probabilities.extend(arguments[-1].softmax(1).mean(0).tolist())
            return count(*arguments)

        training.evaluator._count = watched
        layers = [weight.detach() for weight in training.model.parameters() if weight.ndim > 1]
        before = [weight.clone() for weight in layers]
        results = finish(training).results()
    if execution == "captured" and not (training.captured_share and training.stepper.capturing):
        sys.exit(f"{name}: its steps were not captured.")
    return {
        "final_acc": round(results["final_acc"], 4),
        "learning_acc": round(results["learning_acc"] or results["final_acc"], 4),
        "steps": results["steps"],
        "passes": training.model.meter.passes,
        "buffer": training.method.memory().ids.tolist(),
        "moved": rounded((a - b).norm() for a, b in zip(layers, before, strict=True)),
        "probabilities": [round(value, 7) for value in probabilities],
    }


def differences(found, stored):
    return [key for key in found if found[key] != approx(stored[key], rel=1e-4, abs=1e-6)]


def kernel_errors(lab, backbone):
    """For each tensor and each step: how far the kernels' change is from float64's, as a share of
    that. Each step starts from the same weights. "features" are those of an evaluation."""
    given = {"backbone": backbone, "lr": 0.1, "train_per_class": 30} | ON_KERNELS[backbone]
    fast, errors = lab.training("compiled", **given), {}
    with in_float64():
        plain = lab.training("eager", **given)
    if fast.execution != "compiled":
        sys.exit(f"{backbone} did not run on the kernels.")
    fast_steps, plain_steps = iter(fast), iter(plain)
    for _ in range(STEPS):
        before = {key: value.double().clone() for key, value in fast.model.state_dict().items()}
        plain.model.load_state_dict(before)
        found = after_one_step(fast, fast_steps)
        with in_float64():
            expected = after_one_step(plain, plain_steps)
        for key, value in expected.items():
            rounding = 1e-4 * value.norm()  # float32 cannot hold a much smaller change
            change = (value - before.get(key, 0)).norm() + rounding + 1e-6
            errors.setdefault(key, []).append(float((found[key] - value).norm() / change))
    return errors


def after_one_step(training, steps):
    with training.method.observed():
        features = training.model.features(training.stepper.images.gather(torch.arange(7)))
    next(steps)
    tensors = training.model.state_dict() | {"features": features}
    return {key: value.double() for key, value in tensors.items()}


def kernel_faults(lab, backbones=ON_KERNELS):
    faults = []
    for backbone in backbones:
        for key, errors in kernel_errors(lab, backbone).items():
            may_flip = key.endswith(("weight", "bias")) and backbone != "narrow_resnet10"
            usual = NEAR if may_flip else EXACT
            if not (statistics.median(errors) < usual and max(errors) < LARGEST_ERROR):
                faults.append(f"{backbone} on the kernels: {key} is off by {max(errors):.1%}")
    return faults


def traced(step, example):
    """Stands in for a CUDA graph on a CPU. Like one, it fixes every shape and Python value."""
    # Each node's metadata would take three quarters of the time, and nothing here reads it.
    with mock.patch.object(proxy_tensor, "set_meta", lambda proxy, value: proxy):
        return torch.no_grad()(proxy_tensor.make_fx(step)(example))


def capture_faults(lab, stored, names=CAPTURED):
    with mock.patch.object(CapturingStepper, "record", staticmethod(traced)):
        found = {name: results_of(lab, name, "captured") for name in names}
    return [
        f"{name} when captured: {key}"
        for name in names
        for key in differences(found[name], stored[name])
    ]


def store_again(lab, names):
    """A result may change only with its code hash: that of its part, or the core's revision."""
    stored, refused = json.loads(FILE.read_text()), []
    for name in names or CONTRACTS:
        found, code_hash = results_of(lab, name), lab.run(**settings_of(name)).made_from["parts"]
        changed = differences(found, stored[name]) if name in stored else list(found)
        if changed and stored.get(name, {}).get("code_hash") == code_hash:
            refused.append(f"{name}: {', '.join(changed)}")
        stored[name] = (found if changed else stored[name]) | {"code_hash": code_hash}
    if refused:
        sys.exit("\n".join(["These changed. If that is meant, raise CORE_REVISION.", *refused]))
    write_json(FILE, {name: stored[name] for name in CONTRACTS if name in stored})
    if not names:
        if faults := kernel_faults(lab) + capture_faults(lab, stored):
            sys.exit("\n".join(["A fast path differs from plain PyTorch.", *faults]))
        revision.note_core_as_checked()


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        store_again(Lab(Path(folder)), sys.argv[1:])
