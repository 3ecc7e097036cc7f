"""The settings of one run. Each file here holds one topic's settings, and their rules."""

from collections.abc import Iterator, Mapping
from typing import Any

from replaybench.settings import evaluation, inputs, memory, network, stream, training
from replaybench.settings.field import Chosen, Meaning
from replaybench.settings.options import Affects
from replaybench.settings.validation import Model, validate

USUAL_SIDE = 224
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
    """Every setting, resolved.

    A run id leaves out the settings that are at their defaults, so a new setting whose default is
    the old behaviour changes no id. A default that changes names its old value in `formerly`.
    """

    options: dict[str, Any] = {}
    """The parts' own settings, by dotted key."""

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any]) -> "Settings":
        plain = {key: value for key, value in flat.items() if "." not in key}
        options = {key: value for key, value in flat.items() if "." in key}
        return validate(cls, {**plain, "options": options})

    @property
    def side(self) -> int:
        """Of the images that the model takes. Until a model has said its own, the usual one."""
        return USUAL_SIDE if self.input_size == "own" else self.input_size or self.image_size

    @property
    def breaks_convention(self) -> bool:
        """No paper's nominal count of passes allows for these."""
        return bool(self.freeze_backbone or self.repeats > 1 or self.compute)

    def flat(self) -> dict[str, Any]:
        """As users write them and records keep them."""
        return {**self.model_dump(exclude={"options"}), **self.options}

    def of(self, part: str, options: type[Model]) -> Model:
        """One part's own settings."""
        prefix = f"{part}."
        own = {k.removeprefix(prefix): v for k, v in self.options.items() if k.startswith(prefix)}
        return validate(options, own, prefix)

    def faults(self, chosen: Chosen) -> Iterator[str]:
        """Why settings that are each valid cannot work together, and the cure."""
        for topic in memory, stream, inputs, network, training, evaluation:
            yield from topic.faults(self, chosen)
        for about in chosen.all:
            if about.refuse and (
                fault := about.refuse(self, self.classes or chosen.dataset.classes)
            ):
                yield fault


DEFAULTS = Settings().flat()
SETTING_INFO = {
    key: item
    for key, field in Settings.model_fields.items()
    for item in field.metadata
    if isinstance(item, Meaning)
}
ID_DEFAULTS = {key: meaning.unnamed for key, meaning in SETTING_INFO.items()}


def as_stored(flat: Mapping[str, Any]) -> dict[str, Any]:
    """A record's settings, with what its run did about those that were added later."""
    return {key: value for key, value in ID_DEFAULTS.items() if value != DEFAULTS[key]} | dict(flat)


def affecting(*kinds: Affects) -> set[str]:
    return {key for key, meaning in SETTING_INFO.items() if meaning.affects in kinds}


def is_path(key: str) -> bool:
    return key in SETTING_INFO and SETTING_INFO[key].is_path
