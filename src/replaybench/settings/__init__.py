"""The settings of one run. Each file here holds one topic's settings, and their rules."""

from collections.abc import Iterator, Mapping
from typing import Any

from replaybench.settings import evaluation, inputs, memory, network, stream, training
from replaybench.settings.field import Declarations, SettingInfo
from replaybench.settings.options import Affects
from replaybench.settings.validation import Model, validate

DEFAULT_PRETRAINED_SIDE = 224
TOPICS = {
    "Data and stream": stream.StreamSettings,
    "Method and memory": memory.MemorySettings,
    "Network": network.NetworkSettings,
    "Images": inputs.InputSettings,
    "Training": training.TrainingSettings,
    "Evaluation": evaluation.EvaluationSettings,
}


class Settings(
    evaluation.EvaluationSettings,
    training.TrainingSettings,
    inputs.InputSettings,
    network.NetworkSettings,
    memory.MemorySettings,
    stream.StreamSettings,
):
    """All settings of one run, validated and frozen.

    A run id leaves out the settings that are at their defaults, so a new setting whose default is
    the old behaviour changes no id. A default that changes names its old value in `formerly`.
    """

    options: dict[str, Any] = {}
    """The plugins' options, by `<plugin>.<option>`."""

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any]) -> "Settings":
        """Validate a dictionary of settings, in which plugins' options have dotted keys."""
        plain = {key: value for key, value in flat.items() if "." not in key}
        options = {key: value for key, value in flat.items() if "." in key}
        return validate(cls, {**plain, "options": options})

    @property
    def side(self) -> int:
        """The side of the model's input in pixels; 224 until a pretrained model's is known."""
        return (
            DEFAULT_PRETRAINED_SIDE
            if self.input_size == "own"
            else self.input_size or self.image_size
        )

    @property
    def breaks_convention(self) -> bool:
        """Whether the settings invalidate the cost per sample that a method's paper declares."""
        return bool(self.freeze_backbone or self.repeats > 1 or self.compute)

    def flat(self) -> dict[str, Any]:
        """Return the settings and options as one dictionary, as users write them."""
        return {**self.model_dump(exclude={"options"}), **self.options}

    def of(self, plugin: str, options: type[Model]) -> Model:
        """Return one plugin's options, validated by its `Options` class."""
        prefix = f"{plugin}."
        own = {k.removeprefix(prefix): v for k, v in self.options.items() if k.startswith(prefix)}
        return validate(options, own, prefix)

    def conflicts(self, declared: Declarations) -> Iterator[str]:
        """Yield an error message for each way in which valid settings cannot work together."""
        for topic in memory, stream, inputs, network, training, evaluation:
            yield from topic.conflicts(self, declared)
        classes = self.classes or declared.dataset.classes
        for about in declared.all:
            if about.refuse and (message := about.refuse(self, classes)):
                yield message


DEFAULTS = Settings().flat()
SETTING_INFO = {
    key: item
    for key, field in Settings.model_fields.items()
    for item in field.metadata
    if isinstance(item, SettingInfo)
}
ID_DEFAULTS = {key: info.id_default for key, info in SETTING_INFO.items()}
"""For each setting, the value that run ids leave out."""


def as_stored(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record's settings, with the old defaults of those that were added after it."""
    return {key: value for key, value in ID_DEFAULTS.items() if value != DEFAULTS[key]} | dict(flat)


def affecting(*kinds: Affects) -> set[str]:
    """Return the keys of the settings that affect any of these stages of a run."""
    return {key for key, info in SETTING_INFO.items() if info.affects in kinds}


def is_path(key: str) -> bool:
    """Return whether a setting's value may be a path."""
    return key in SETTING_INFO and SETTING_INFO[key].is_path
