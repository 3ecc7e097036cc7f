"""The method, and its replay buffer."""

from collections.abc import Iterator
from typing import Any, Literal

from replaybench.settings import sizes
from replaybench.settings.field import Condition, Declarations, setting
from replaybench.settings.options import PER_CLASS, BaseOptions
from replaybench.settings.stream import BOUNDARIES, CLASS_TASKS, SEGMENTS

HAS_POOL = Condition(lambda _, declared: declared.selector.pool, "with a selector that has no pool")
IS_STAGED = Condition(
    lambda _, declared: declared.selector.staged, "with a selector that is not staged"
)
UPDATES_ON_ARRIVAL = Condition(
    lambda _, declared: declared.method.schedule != "per_task" and not declared.method.final_only,
    "on a method that does not learn from each batch as it arrives",
    resets=False,
)
USES_ENCODER = Condition(
    lambda s, declared: declared.selector.needs_features or s.backbone == sizes.CACHED,
    "unless the selector or the backbone reads cached features",
)
NOT_BILINEAR = Condition(
    lambda s, _: s.encoder not in ("inception_v3", "pixels"), "on an encoder that scales bilinearly"
)


class MemorySettings(BaseOptions):
    """The settings of the method, the replay buffer and its selector."""

    method: str = setting("er", "The continual learning algorithm.", "learning", heading="Method")
    selector: str = setting(
        "reservoir",
        "The rule that chooses which samples the buffer keeps.",
        "learning",
        heading="Selector",
    )
    buffer: int = setting(
        200, "The replay buffer's size, in samples.", "learning", heading="Buffer", ge=0, le=10**8
    )
    buffer_per_class: int | None = setting(
        None,
        "In place of `buffer`: a growing buffer, with this many exemplars per class seen. "
        "Reservoirs and staged selectors then work within each class.",
        "learning",
        Condition(
            lambda _, declared: "buffer" not in declared.method.fixed,
            "on a method that fixes 'buffer'",
        ),
        heading="Buffer per class",
        ge=1,
        le=10**5,
    )
    warm_first_task: bool = setting(
        False, "Train task 1 by plain cross-entropy, without replay.", "learning"
    )
    repeats: int = setting(
        1,
        "Updates on each incoming batch, each with its own replay and augmentation.",
        "learning",
        UPDATES_ON_ARRIVAL,
        heading="Repeats",
        ge=1,
        le=1000,
    )
    compute: float | None = setting(
        None,
        "A compute budget, in forward passes per incoming sample; ER uses 6. The method repeats "
        "or skips updates to spend exactly that.",
        "learning",
        heading="Compute",
        gt=0,
        le=10_000,
    )
    predictor: Literal["head", "nearest_mean"] = setting(
        "head",
        "`nearest_mean` is a nearest-class-mean (NCM) classifier over the buffer.",
        "learning",
        Condition(
            lambda _, declared: declared.method.predicts_with_head,
            "on a method with its own way to predict",
        ),
        heading="Predictor",
    )

    pool: int | None = setting(
        None,
        "Extra room, in which candidates wait for a staged selector. By default a multiple of "
        "`buffer`, or 1,000 with `selection: per_task`.",
        "learning",
        HAS_POOL,
        heading="Pool",
        ge=1,
        le=10**8,
    )
    replay_pool: bool = setting(
        True, "Replay the candidates in the pool too.", "learning", IS_STAGED
    )
    selection: Literal["pooled", "per_task"] = setting(
        "pooled",
        "Select from buffer and pool together, or give each task an equal share.",
        "learning",
        IS_STAGED,
    )
    encoder: str = setting(
        "inception_v3",
        "The frozen model whose features are cached: torchvision's `inception_v3`, a timm model, "
        "a ViT from the hub, or `pixels`.",
        "tasks",
        USES_ENCODER,
        heading="Encoder",
        min_length=1,
    )
    encoder_size: int | None = setting(
        None,
        "The encoder's input size; by default its own.",
        "tasks",
        USES_ENCODER,
        heading="Encoder size",
        ge=1,
        le=2048,
    )
    encoder_resize: Literal["own", "bilinear", "pytorch"] = setting(
        "own",
        "The encoder's `own` interpolation or `bilinear`, both as in Pillow; or `pytorch`'s "
        "version of its own, whose bicubic differs by up to 13 grey levels.",
        "tasks",
        USES_ENCODER,
        NOT_BILINEAR,
        formerly="pytorch",
    )
    encoder_crop: float = setting(
        1.0, "The encoder's centre crop, as a fraction.", "tasks", USES_ENCODER, ge=0.1, le=1
    )
    encoder_weights: str | None = setting(
        None,
        "A local file with the encoder's weights. Its content enters the run id.",
        "tasks",
        USES_ENCODER,
        is_path=True,
    )
    encoder_normalize: Literal["own", "unit"] = setting(
        "own",
        "The encoder's `own` mean and standard deviation, or `unit`: pixels in [0, 1], as in "
        "most code for pretrained models.",
        "tasks",
        USES_ENCODER,
    )
    encoder_precision: Literal["fp32", "tf32", "bf16", "auto"] = setting(
        "fp32",
        "`tf32` matters only on a GPU. `auto` is bf16 on hardware that supports it. The record "
        "says which.",
        "tasks",
        USES_ENCODER,
    )

    @property
    def slots(self) -> int:
        """The number of samples that the buffer and its pool hold together."""
        return self.buffer + (self.pool or 0)


def conflicts(s: Any, declared: Declarations) -> Iterator[str]:
    """Yield an error message for each conflict in the settings `s` that concerns this topic."""
    selector, provided = declared.selector, declared.scenario.provides
    if selector.needs_linear_head and s.head != "linear":
        yield f"'selector: {s.selector}' needs gradients at a linear head. Add 'head: linear'."
    if selector.staged and SEGMENTS not in provided:
        yield (
            f"'selector: {s.selector}' chooses where a segment ends, and 'scenario: {s.scenario}' "
            "has only one. Use 'scenario: chunked' or 'selector: reservoir'."
        )
    if s.selection == "per_task" and (BOUNDARIES not in provided or s.buffer < s.tasks):
        yield f"'selection: per_task' needs 'scenario: disjoint' and a sample per task, {s.tasks}."
    if s.buffer == 0 and "buffer" not in declared.method.fixed:
        yield f"'buffer' cannot be 0 for {s.method}. Raise it, or use a method without replay."
    if s.predictor == "nearest_mean" and (s.adapter != "none" or not s.buffer):
        yield "'predictor: nearest_mean' needs a buffer, and no 'adapter'. Use 'predictor: head'."
    classes = s.classes or declared.dataset.classes
    if declared.method.schedule == "joined" and s.buffer < classes:
        yield f"'buffer' cannot be {s.buffer}: {s.method} needs a sample per class, {classes}."
    if PER_CLASS in selector.provides and s.buffer < classes:
        yield f"'buffer' cannot be {s.buffer}: its selector needs a sample per class, {classes}."
    by_class = selector.staged or PER_CLASS in (*selector.provides, *declared.method.provides)
    if s.buffer_per_class and not by_class and declared.method.schedule != "joined":
        yield (
            f"'selector: {s.selector}' does not choose class by class, as 'buffer_per_class' "
            "needs. Use 'buffer', or a selector such as class_reservoir or herding."
        )
    by_means = s.predictor == "nearest_mean" or declared.method.means_of_buffer
    met = s.classes_met(classes) if CLASS_TASKS in provided else classes
    if by_means and s.buffer < met:
        yield (
            f"'buffer' cannot be {s.buffer}: {s.method} predicts here by its exemplars' means, and "
            f"so never a class without one. It needs a sample per class, {met}."
        )
    one_class = s.batch_size == 1 or (CLASS_TASKS in provided and s.smallest_task(classes) < 2)
    if declared.method.within_batch and one_class and not s.replay_batch_size:
        yield (
            f"without replay, {s.method} ranks only a batch's own classes, so it cannot learn from "
            "batches of one class. Raise 'replay_batch_size'."
        )
    if declared.method.schedule == "budgeted" and not s.budget_steps:
        yield f"{s.method} needs a budget. Set 'budget_steps'."
    has_own_schedule = declared.method.schedule != "streamed" or declared.method.final_only
    if s.compute and (s.repeats > 1 or has_own_schedule):
        yield (
            f"'compute' decides the updates on each batch, and {s.method} has its own 'repeats' or "
            "schedule. Set 'repeats: 1', or exclude this cell."
        )
    if s.encoder == "pixels" and s.encoder_weights:
        yield "the encoder pixels has no weights. Remove 'encoder_weights'."
