"""The settings of one run."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.declare import BaseOptions

Model = TypeVar("Model", bound=BaseModel)


class Settings(BaseOptions):
    """Every setting, resolved. docs/settings.md describes each.

    A run id leaves out the settings that are at the default written here, so a new setting whose
    default is the old behaviour changes no id. For the same reason these defaults never change.
    """

    dataset: str = "cifar10"
    image_size: int = Field(default=32, ge=9, le=512)  # below 9, the last map is 1x1
    split: Literal["test", "validation"] = "test"
    train_per_class: PositiveInt | None = None
    test_per_class: PositiveInt | None = None
    classes: int | None = Field(default=None, ge=2)

    scenario: str = "disjoint"
    tasks: PositiveInt = 5
    first_classes: PositiveInt | None = None
    class_order: Literal["sorted", "shuffled"] | list[int] | NonNegativeInt = "sorted"
    later_fraction: float = Field(default=1.0, gt=0, le=1)
    stop_after_task: PositiveInt | None = None
    imbalance: float = Field(default=1.0, gt=0, le=1)
    label_noise: float = Field(default=0.0, ge=0, le=1)
    label_rate: float = Field(default=1.0, gt=0, le=1)

    method: str = "er"
    selector: str = "reservoir"
    backbone: str = "reduced_resnet18"
    head: Literal["linear", "cosine", "bias_free", "unit"] = "linear"
    buffer: int = Field(default=200, ge=0, le=10**8)
    warm_first_task: bool = False

    pretrained: bool = True
    backbone_weights: str | None = None
    pretrain_dataset: str | None = None
    freeze_backbone: bool = False
    pooling: Literal["class", "patches"] = "class"
    decoder: bool = False
    mask_ratio: float = Field(default=0.75, gt=0, lt=1)
    prompt_pool: NonNegativeInt = 0
    prompt_length: PositiveInt = 5
    prompt_count: PositiveInt = 5

    pool: int | None = Field(default=None, ge=1, le=10**8)
    replay_pool: bool = True
    selection: Literal["pooled", "per_task"] = "pooled"
    encoder: str = Field(default="inception_v3", min_length=1)
    encoder_size: int | None = Field(default=None, ge=1, le=2048)
    encoder_weights: str | None = None
    encoder_precision: Literal["fp32", "bf16", "auto"] = "fp32"

    augment: bool = False
    flip: bool = True
    crop_padding: NonNegativeInt = 4
    crop_area: float = Field(default=1.0, gt=0, le=1)
    unlabelled_crop_area: float = Field(default=1.0, gt=0, le=1)
    center_crop: float = Field(default=1.0, gt=0, le=1)
    input_size: int | None = Field(default=None, ge=9, le=512)
    normalize: Literal["symmetric", "dataset", "unit", "imagenet"] = "symmetric"

    batch_size: PositiveInt = 10
    replay_batch_size: NonNegativeInt = 10
    epochs: PositiveInt = 1
    reshuffle: bool = True
    max_steps: PositiveInt | None = None
    budget_steps: PositiveInt | None = None
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: float = Field(default=0.1, gt=0)
    head_lr: float | None = Field(default=None, gt=0)
    momentum: float = Field(default=0.0, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0)
    precision: Literal["fp32", "tf32", "bf16", "auto"] = "fp32"

    anytime: Literal["sampled", "exact", "none", "final"] = "sampled"
    anytime_every: PositiveInt = 10
    anytime_images: PositiveInt = 200
    anytime_scope: Literal["begun", "all"] = "begun"
    predict_over: Literal["all", "seen", "task"] = "all"
    probes: list[str] = []

    task_checkpoints: bool = False
    adapter: str = "none"
    adapter_lr: float = Field(default=1e-3, gt=0)
    test_batch_size: PositiveInt = 16
    test_order: Literal["shuffled", "class_sorted"] = "shuffled"
    test_mode: Literal["online", "held_out", "carry_over"] = "online"

    seed: NonNegativeInt = 0

    options: dict[str, Any] = {}
    """The parts' own settings, by dotted key."""

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any]) -> "Settings":
        plain = {key: value for key, value in flat.items() if "." not in key}
        options = {key: value for key, value in flat.items() if "." in key}
        return validate(cls, {**plain, "options": options})

    @property
    def side(self) -> int:
        """Of the images that the model takes."""
        return self.input_size or self.image_size

    @property
    def slots(self) -> int:
        return self.buffer + (self.pool or 0)

    @property
    def scored_within_tasks(self) -> bool:
        return self.anytime in ("sampled", "exact")

    def visible(self, patches: int) -> int:
        return int(patches * (1 - self.mask_ratio) + 1e-9)

    def flat(self) -> dict[str, Any]:
        """As users write them and records keep them."""
        return {**self.model_dump(exclude={"options"}), **self.options}

    def of(self, part: str, options: type[Model]) -> Model:
        """One part's own settings."""
        prefix = f"{part}."
        own = {k.removeprefix(prefix): v for k, v in self.options.items() if k.startswith(prefix)}
        return validate(options, own, prefix)


DEFAULTS = Settings().flat()
PATH_KEYS = ("dataset", "pretrain_dataset", "encoder_weights", "backbone_weights")
STREAM_KEYS = (
    *("split", "train_per_class", "scenario", "tasks", "class_order", "later_fraction"),
    *("stop_after_task", "imbalance", "label_noise", "seed"),
    *("test_per_class", "classes", "first_classes", "label_rate"),
)


def validate(model: type[Model], values: Any, prefix: str = "") -> Model:
    """Build `model`, turning the first fault into a short error that names its key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        path, owner = _locate(model, fault["loc"])
        key = prefix + ".".join(path)
        if fault["type"] == "extra_forbidden":
            stem = key.removesuffix(path[-1])
            raise unknown("key", key, [stem + name for name in owner.model_fields]) from None
        if fault["type"] == "literal_error":
            choices = fault["ctx"]["expected"].split("'")[1::2]
            raise unknown(key, fault["input"], choices) from None
        if fault["type"] == "missing":
            raise ReplaybenchError(f"'{key}' is missing. Add it.") from None
        rule = fault["msg"].replace("Input should", "it should")
        rule = rule.replace("a valid boolean", "true or false")
        raise ReplaybenchError(f"'{key}' cannot be {fault['input']!r}: {rule}.") from None


def _locate(model: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[str], Any]:
    """The keys leading to a fault, without pydantic's union tags, and the model that holds it."""
    path: list[str] = []
    owner: Any = model
    kind: Any = model
    for step in location:
        choices = [kind, *getattr(kind, "__args__", ())]
        if getattr(kind, "__origin__", None) in (dict, list):
            kind = kind.__args__[-1]
        elif models := [choice for choice in choices if hasattr(choice, "model_fields")]:
            owner = models[0]
            kind = getattr(owner.model_fields.get(step), "annotation", None)
        else:
            break
        path.append(str(step))
    return path, owner
