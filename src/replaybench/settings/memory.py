"""The method, and what its buffer keeps."""

from collections.abc import Iterator
from typing import Any, Literal

from replaybench.settings import sizes
from replaybench.settings.field import Acts, Chosen, setting
from replaybench.settings.options import PER_CLASS, BaseOptions
from replaybench.settings.stream import BOUNDARIES, CLASS_TASKS, SEGMENTS

POOLS = Acts(lambda _, chosen: chosen.selector.pool, "with a selector that has no pool")
STAGES = Acts(lambda _, chosen: chosen.selector.staged, "with a selector that is not staged")
ENCODES = Acts(
    lambda s, chosen: chosen.selector.needs_features or s.backbone == sizes.CACHED,
    "unless the selector or the backbone reads stored features",
)
UPDATES_ON_ARRIVAL = Acts(
    lambda _, chosen: chosen.method.schedule != "per_task" and not chosen.method.final_only,
    "on a method that does not learn from each batch as it arrives",
    resets=False,
)
NOT_BILINEAR = Acts(
    lambda s, _: s.encoder not in ("inception_v3", "pixels"), "on an encoder that scales bilinearly"
)


class MemorySettings(BaseOptions):
    method: str = setting("er", "How the model learns.", "learning", heading="Method")
    selector: str = setting("reservoir", "What the buffer keeps.", "learning", heading="Selector")
    buffer: int = setting(
        200, "The buffer's slots, over all classes.", "learning", heading="Buffer", ge=0, le=10**8
    )
    buffer_per_class: int | None = setting(
        None,
        "In place of `buffer`: a memory that grows, with this many samples of each class met. A "
        "reservoir is then kept for each class, and a staged selector chooses within each.",
        "learning",
        Acts(
            lambda _, chosen: "buffer" not in chosen.method.fixed, "on a method that fixes 'buffer'"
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
        "Give the method this many forward passes' worth of measured work for each incoming "
        "sample; ER uses 6. It then repeats its updates, or skips some, to spend just that.",
        "learning",
        heading="Compute",
        gt=0,
        le=10_000,
    )
    predictor: Literal["head", "nearest_mean"] = setting(
        "head",
        "`nearest_mean` predicts the class whose mean feature in the buffer is nearest.",
        "learning",
        Acts(lambda _, c: c.method.predicts_with_head, "on a method with its own way to predict"),
        heading="Predictor",
    )

    pool: int | None = setting(
        None,
        "Further slots, in which a segment's samples wait to be chosen. By default a multiple "
        "of `buffer`, or 1,000 with `selection: per_task`.",
        "learning",
        POOLS,
        heading="Pool",
        ge=1,
        le=10**8,
    )
    replay_pool: bool = setting(
        True, "Whether the samples in the pool are replayed too.", "learning", STAGES
    )
    selection: Literal["pooled", "per_task"] = setting(
        "pooled",
        "Choose from memory and pool together, or give each task an equal share.",
        "learning",
        STAGES,
    )
    encoder: str = setting(
        "inception_v3",
        "The frozen model whose features are stored: torchvision's `inception_v3`, a timm "
        "model, a hub's transformer, or `pixels`.",
        "tasks",
        ENCODES,
        heading="Encoder",
        min_length=1,
    )
    encoder_size: int | None = setting(
        None,
        "The side of the encoder's input; by default its own.",
        "tasks",
        ENCODES,
        heading="Encoder size",
        ge=1,
        le=2048,
    )
    encoder_resize: Literal["own", "bilinear", "pytorch"] = setting(
        "own",
        "How images reach that side: by the encoder's `own` interpolation or by a `bilinear` one, "
        "as Pillow computes them; or by `pytorch`'s version of its own, whose bicubic is up to 13 "
        "grey levels from Pillow's.",
        "tasks",
        ENCODES,
        NOT_BILINEAR,
        formerly="pytorch",
    )
    encoder_crop: float = setting(
        1.0, "The middle share of each image that the encoder sees.", "tasks", ENCODES, ge=0.1, le=1
    )
    encoder_weights: str | None = setting(
        None,
        "A local file with the encoder's weights. Its content enters the run id.",
        "tasks",
        ENCODES,
        is_path=True,
    )
    encoder_normalize: Literal["own", "unit"] = setting(
        "own",
        "The encoder's `own` mean and deviation, or `unit`: pixels from 0 to 1, as most code for "
        "pretrained models feeds them.",
        "tasks",
        ENCODES,
    )
    encoder_precision: Literal["fp32", "tf32", "bf16", "auto"] = setting(
        "fp32",
        "`tf32` matters only on a GPU. `auto` is bf16 where the device has units for it. The "
        "record says which was used.",
        "tasks",
        ENCODES,
    )

    @property
    def slots(self) -> int:
        return self.buffer + (self.pool or 0)


def faults(s: Any, chosen: Chosen) -> Iterator[str]:
    selector, provided = chosen.selector, chosen.scenario.provides
    if selector.needs_linear_head and s.head != "linear":
        yield f"'selector: {s.selector}' needs gradients at a linear head. Add 'head: linear'."
    if selector.staged and SEGMENTS not in provided:
        yield (
            f"'selector: {s.selector}' chooses where a segment ends, and 'scenario: {s.scenario}' "
            "has only one. Use 'scenario: chunked' or 'selector: reservoir'."
        )
    if s.selection == "per_task" and (BOUNDARIES not in provided or s.buffer < s.tasks):
        yield f"'selection: per_task' needs 'scenario: disjoint' and a slot per task, {s.tasks}."
    if s.buffer == 0 and "buffer" not in chosen.method.fixed:
        yield f"'buffer' cannot be 0 for {s.method}. Give it slots, or use a method without replay."
    if s.predictor == "nearest_mean" and (s.adapter != "none" or not s.buffer):
        yield "'predictor: nearest_mean' needs a buffer, and no 'adapter'. Use 'predictor: head'."
    classes = s.classes or chosen.dataset.classes
    if chosen.method.schedule == "joined" and s.buffer < classes:
        yield f"'buffer' cannot be {s.buffer}: {s.method} needs a slot per class, {classes}."
    if PER_CLASS in selector.provides and s.buffer < classes:
        yield f"'buffer' cannot be {s.buffer}: its selector needs a slot per class, {classes}."
    by_class = selector.staged or PER_CLASS in (*selector.provides, *chosen.method.provides)
    if s.buffer_per_class and not by_class and chosen.method.schedule != "joined":
        yield (
            f"'selector: {s.selector}' does not choose class by class, as 'buffer_per_class' "
            "needs. Use 'buffer', or a selector such as class_reservoir or herding."
        )
    by_means = s.predictor == "nearest_mean" or chosen.method.means_of_buffer
    if by_means and s.buffer < (
        met := s.classes_met(classes) if CLASS_TASKS in provided else classes
    ):
        yield (
            f"'buffer' cannot be {s.buffer}: {s.method} predicts here by its exemplars' means, and "
            f"so never a class without one. Give it a slot per class, {met}."
        )
    one_class = s.batch_size == 1 or (CLASS_TASKS in provided and s.smallest_task(classes) < 2)
    if chosen.method.within_batch and one_class and not s.replay_batch_size:
        yield (
            f"without replay, {s.method} ranks only a batch's own classes, so it cannot learn from "
            "batches of one class. Raise 'replay_batch_size'."
        )
    if chosen.method.schedule == "budgeted" and not s.budget_steps:
        yield f"{s.method} needs a budget. Set 'budget_steps'."
    if s.compute and (
        s.repeats > 1 or chosen.method.schedule != "streamed" or chosen.method.final_only
    ):
        yield (
            f"'compute' decides the updates on each batch, and {s.method} has its own 'repeats' or "
            "schedule. Set 'repeats: 1', or exclude this cell."
        )
    if s.encoder == "pixels" and s.encoder_weights:
        yield "the encoder pixels has no weights. Remove 'encoder_weights'."
