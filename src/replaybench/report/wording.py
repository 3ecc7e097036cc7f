"""How metrics and settings are named in tables and figures."""

from collections.abc import Collection, Iterable
from typing import Any

from replaybench.plan.grid import TUNED
from replaybench.plan.studies import Values
from replaybench.plugins import registry
from replaybench.settings import Settings
from replaybench.settings.datasets import DATASETS

NOUNS = {
    "lr": "learning rate",
    "head_lr": "head's learning rate",
    "adapter_lr": "adapter's learning rate",
    "augment": "augmentation",
    "augmentation": "kind of augmentation",
    "normalize": "normalisation",
    "encoder_normalize": "encoder's normalisation",
    "optimizer": "optimiser",
    "predict_over": "set of classes predicted",
    "epochs": "number of passes",
    "repeats": "number of updates on a batch",
    "budget_steps": "budget of steps",
    "tasks": "number of tasks",
    "max_steps": "limit of steps",
    "freeze_backbone": "freezing of the backbone",
    "replay_pool": "replay from the pool",
    "resize": "resizing",
    "encoder_resize": "encoder's resizing",
    "flip": "mirroring",
    "train_per_class": "limit of training images in a class",
    "test_per_class": "limit of test images in a class",
    "encoder_crop": "encoder's crop",
    "encoder_precision": "encoder's precision",
    "per_class": "per-class selection",
    "density": "density weighting",
    "elastic": "elastic weight",
    "isotropic": "isotropic weight",
    "compensate": "drift compensation",
    "rotation": "self-rotation",
    "samples": "sample count",
}
WORDS = {
    "tiny_resnet18": "ResNet-18 of width 8",
    "reduced_resnet18": "ResNet-18 of width 20",
    "resnet18": "ResNet-18",
    "narrow_resnet10": "ResNet-10 of width 16",
    "slim_resnet": "slim ResNet-18",
    "inception_v3": "Inception-V3",
    **{f"vit_{size}": f"ViT-{size}" for size in ("nano", "micro", "mini", "base")},
    "sgd": "SGD",
    "adam": "Adam",
    "adamw": "AdamW",
    "crop_flip": "crop and flip",
    "simclr": "SimCLR's",
    "randaugment": "RandAugment",
    "pr_ace": "PR-ACE",
    "bias_free": "linear without bias",
    "unit": "linear on unit features",
}
IN_WORDS = "backbone", "encoder", "optimizer", "augmentation", "head", "loss"
PARTS = "selector", "adapter", "scenario", "backbone", "augmentation"


def first_task_stages() -> list[str]:
    """The methods that learn the first task on behalf of others."""
    abouts = {name: part.about for name, part in registry.every("method").items()}
    return [n for n, a in abouts.items() if a.stage and a.parent and a.parent.segments == 1]


def noun(key: str) -> str:
    """For a sentence, after "the"."""
    owner, _, option = key.rpartition(".")
    words = NOUNS.get(option, option.replace("_", " "))
    if not owner:
        return words
    field = registry.option_fields().get(key)
    if option not in NOUNS and field and field.annotation is bool:
        words = f"{words} switch"  # its name is seldom a noun
    if owner in first_task_stages():
        return f"first task's {words}"
    return f"{words} of {_label_of(owner)}"


def heading(key: str) -> str:
    field = Settings.model_fields.get(key) or registry.option_fields().get(key)
    if field and field.title:
        return field.title
    return _option_name(key) or capital(noun(key))


def _option_name(key: str) -> str | None:
    """Such as "CCL-DC kd", for a plugin's option that has no name in words."""
    owner, _, option = key.rpartition(".")
    if not owner or option in NOUNS or owner in first_task_stages():
        return None
    return f"{_label_of(owner)} {option.replace('_', ' ')}"


def _label_of(owner: str) -> str:
    found = (registry.every(kind).get(owner) for kind in ("method", *PARTS, "probe"))
    return next((part.about.label for part in found if part), owner)


def capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def in_prose(label: str) -> str:
    """ "ER, cosine head" would read as two in a list."""
    name, comma, rest = label.partition(", ")
    return f"{name} ({rest})" if comma and "$" not in name else label


def listed(items: Iterable[object], last: str = "and") -> str:
    *others, final = dict.fromkeys(map(str, items))
    return f"{', '.join(others)} {last} {final}" if others else final


def span(counts: Collection[int]) -> str:
    return str(min(counts)) if len(set(counts)) == 1 else f"{min(counts)} to {max(counts)}"


def spell(key: str, value: Any) -> str:
    if (
        isinstance(value, list)
        and key not in ("class_order", "task_classes", "probes")
        and "." not in key
    ):
        return " or ".join(spell(key, each) for each in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if key == "dataset" and value in DATASETS:
        return DATASETS[value].title
    if key in PARTS and value in registry.every(key):
        return registry.find(key, value).about.label
    if key.rpartition(".")[2] in IN_WORDS and str(value) in WORDS:
        return WORDS[value]
    if key in ("test_order", "test_mode", "head", "predictor", "selection"):
        return value.replace("_", " ")
    if key in ("later_fraction", "label_noise", "label_rate") and not isinstance(value, str):
        return f"{100 * value:g}%"
    return "none" if value is None else str(value)


def describe(at: Values) -> str:
    """Such as "CIFAR-10, buffer 200, augmented"."""
    words = []
    for key, value in at.items():
        if value == TUNED:
            words.append(f"{noun(key)} tuned")
        elif key == "augment":
            words.append("augmented" if value else "not augmented")
        elif key == "buffer" and value == 0:
            words.append("no buffer")
        elif key == "imbalance":
            if value != 1:
                words.append(f"imbalance {value:g}")
            elif not at.get("label_noise"):
                words.append("balanced")
        elif key == "label_noise":
            if value:
                words.append(f"{spell(key, value)} label noise")
        elif key == "first_classes":
            words.append(f"first task of {value}" if value else "cold start")
        elif key in ("tasks", "budget_steps", "label_rate"):
            words.append(f"{spell(key, value)} {heading(key).lower()}")
        elif key == "adapter" and value == "none":
            words.append("no adapter")
        elif key in ("dataset", "method", "selector", "adapter", "test_order", "test_mode"):
            words.append(spell(key, value))
        else:
            said = ("on" if value else "off") if isinstance(value, bool) else spell(key, value)
            if (name := heading(key)) == _option_name(key):
                words.append(f"{name} = {said}")
            else:
                words.append(f"{name[0].lower()}{name[1:]} {said}")
    return ", ".join(words)
