"""Put settings and their values into English, for tables, figures and captions."""

from collections.abc import Collection, Iterable
from typing import Any

from replaybench.plan.grid import TUNED
from replaybench.plan.studies import Values
from replaybench.plugins import registry
from replaybench.plugins.declarations import About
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
    "samples": "sample count",
}
"""Settings whose keys do not read well. A plugin names its own options in `About.wording`."""
VALUE_NAMES = {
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
    "simclr": "SimCLR's recipe",
    "randaugment": "RandAugment",
    "bias_free": "linear without bias",
    "unit": "linear on unit features",
}
HAVE_VALUE_NAMES = "backbone", "encoder", "optimizer", "augmentation", "head"
PLUGIN_SETTINGS = "selector", "adapter", "scenario", "backbone", "augmentation"


def first_task_stages() -> list[registry.Plugin]:
    """Return the methods that learn the first task on behalf of others."""
    stages = (each for each in registry.every("method").values() if each.about.stage)
    return [each for each in stages if each.about.parent and each.about.parent.segments == 1]


def noun(key: str) -> str:
    """Name a setting for a sentence, to follow "the": "learning rate", or "temperature of LwF"."""
    owner, _, option = key.rpartition(".")
    if not owner:
        return NOUNS.get(key, key.replace("_", " "))
    words = _option_noun(owner, option)
    if not words:
        field = registry.option_fields().get(key)
        is_switch = field and field.annotation is bool  # whose name is seldom a noun
        words = option.replace("_", " ") + (" switch" if is_switch else "")
    return f"first task's {words}" if _is_stage(owner) else f"{words} of {_about(owner).label}"


def heading(key: str) -> str:
    """Name a setting for a table's column or a figure's axis."""
    field = Settings.model_fields.get(key) or registry.option_fields().get(key)
    if field and field.title:
        return field.title
    return _bare_option(key) or capital(noun(key))


def _bare_option(key: str) -> str | None:
    """Name a plugin's option that has no noun by the plugin and its key, as in "LwF weight"."""
    owner, _, option = key.rpartition(".")
    if not owner or _option_noun(owner, option) or _is_stage(owner):
        return None
    return f"{_about(owner).label} {option.replace('_', ' ')}"


def _option_noun(owner: str, option: str) -> str | None:
    return _about(owner).wording.get(option) or NOUNS.get(option)


def _is_stage(name: str) -> bool:
    return any(stage.name == name for stage in first_task_stages())


def _about(name: str) -> About:
    """Return the declaration of the plugin of this name, whatever its kind."""
    found = (registry.every(kind).get(name) for kind in ("method", *PLUGIN_SETTINGS, "probe"))
    return next((plugin.about for plugin in found if plugin), About(name))


def capital(words: str) -> str:
    """Capitalise the first letter, and leave the rest as it is."""
    return words[:1].upper() + words[1:]


def in_prose(label: str) -> str:
    """Rewrite a label such as "ER, cosine head" as "ER (cosine head)", to stand in a list."""
    name, comma, rest = label.partition(", ")
    return f"{name} ({rest})" if comma and "$" not in name else label


def listed(items: Iterable[object], last: str = "and") -> str:
    """Join the distinct items as in "a, b and c". `last` is the word before the final one."""
    *others, final = dict.fromkeys(map(str, items))
    return f"{', '.join(others)} {last} {final}" if others else final


def span(counts: Collection[int]) -> str:
    """Return the range of some counts, as in "3 to 5", or their one value."""
    return str(min(counts)) if len(set(counts)) == 1 else f"{min(counts)} to {max(counts)}"


def spell(key: str, value: Any) -> str:
    """Put the value of a setting into words, such as "CIFAR-10" for `cifar10`."""
    holds_a_list = key in ("class_order", "task_classes", "probes") or "." in key
    if isinstance(value, list) and not holds_a_list:
        return " or ".join(spell(key, each) for each in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if key in ("dataset", "pretrain_dataset") and value in DATASETS:
        return DATASETS[value].title
    if key in PLUGIN_SETTINGS and value in registry.every(key):
        return registry.find(key, value).about.label
    owner, _, option = key.rpartition(".")
    if option in HAVE_VALUE_NAMES and str(value) in VALUE_NAMES:
        return VALUE_NAMES[value]
    if owner and str(value) in _about(owner).wording:
        return _about(owner).wording[value]
    if key in ("test_order", "test_mode", "head", "predictor", "selection"):
        return value.replace("_", " ")
    if key in ("later_fraction", "label_noise", "label_rate") and not isinstance(value, str):
        return f"{100 * value:g}%"
    return "none" if value is None else str(value)


def describe(at: Values) -> str:
    """Describe settings and their values in a few words: "CIFAR-10, buffer 200, augmented"."""
    words = []
    for key, value in at.items():
        if (key, value) == ("imbalance", 1):
            words.append("" if at.get("label_noise") else "balanced")
        else:
            words.append(_describe_one(key, value))
    return ", ".join(filter(None, words))


def _describe_one(key: str, value: Any) -> str:
    if value == TUNED:
        return f"{noun(key)} tuned"
    if key == "augment":
        return "augmented" if value else "not augmented"
    if (key, value) in (("buffer", 0), ("adapter", "none")):
        return f"no {key}"
    if key == "imbalance":
        return f"imbalance {value:g}"
    if key == "label_noise":
        return f"{spell(key, value)} label noise" if value else ""
    if key == "first_classes":
        return f"first task of {value}" if value else "cold start"
    if key in ("tasks", "budget_steps", "label_rate"):
        return f"{spell(key, value)} {heading(key).lower()}"
    if key in ("dataset", "method", "selector", "adapter", "test_order", "test_mode"):
        return spell(key, value)
    name = heading(key)
    said = ("on" if value else "off") if isinstance(value, bool) else spell(key, value)
    if name == _bare_option(key):
        return f"{name} = {said}"
    return f"{name[0].lower()}{name[1:]} {said}"
