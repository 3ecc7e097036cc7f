"""When and how the model is scored."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import PositiveInt

from replaybench.settings import sizes
from replaybench.settings.field import Acts, Chosen, setting
from replaybench.settings.options import BaseOptions
from replaybench.settings.stream import CLASS_TASKS

WITHIN_TASKS = Acts(lambda s, _: s.scored_within_tasks, "unless 'anytime' is sampled or exact")
SAMPLED = Acts(lambda s, _: s.anytime == "sampled", "unless 'anytime' is sampled")
ADAPTS = Acts(lambda s, _: s.adapter != "none", "without an 'adapter'")
WITH_AN_ADAPTER = {"anytime": "none", "predict_over": "seen", "task_checkpoints": False}


class EvaluationSettings(BaseOptions):
    anytime: Literal["sampled", "exact", "none", "final"] = setting(
        "sampled",
        "Between task ends, `sampled` scores the next `anytime_images` of a shuffled, cycling "
        "test set, and `exact` all of it. `none` keeps only the task ends, which always use the "
        "whole test set, and `final` only the last, so it gives no incremental accuracy or "
        "forgetting.",
        "watching",
    )
    anytime_every: PositiveInt = setting(
        10, "The steps between two such points.", "watching", WITHIN_TASKS
    )
    anytime_images: PositiveInt = setting(
        200, "The images of each point, shared among its tasks.", "watching", SAMPLED
    )
    anytime_scope: Literal["begun", "all"] = setting(
        "begun",
        "`all` also scores the tasks yet to come, for the `compute` figure.",
        "watching",
        WITHIN_TASKS,
    )
    predict_over: Literal["all", "seen", "task"] = setting(
        "all",
        "The classes among which the best score is taken: `all`, those `seen` so far, or those "
        "of the image's own `task`.",
        "learning",
    )
    probes: list[str] = setting([], "Measurements to take during the run.", "watching")

    task_checkpoints: bool = setting(False, "Save the weights after each task.", "watching")
    adapter: str = setting(
        "none",
        "What changes the model or its scores at test time.",
        "adaptation",
        heading="Adapter",
    )
    adapter_lr: float = setting(1e-3, "The adapter's learning rate.", "adaptation", ADAPTS, gt=0)
    test_batch_size: PositiveInt = setting(
        16,
        "The test images that an adapter gets at a time.",
        "adaptation",
        ADAPTS,
        heading="Test batch",
    )
    test_order: Literal["shuffled", "class_sorted"] = setting(
        "shuffled",
        "Their order. `class_sorted` leaks labels, and is for diagnosis.",
        "adaptation",
        ADAPTS,
        heading="Test order",
    )
    test_mode: Literal["online", "held_out", "carry_over"] = setting(
        "online",
        "`online` scores each batch before adapting to it; `held_out` adapts on half the images "
        "and scores the rest; `carry_over` goes on training from the adapted model.",
        "adaptation",
        ADAPTS,
        heading="Test mode",
    )

    @property
    def scored_within_tasks(self) -> bool:
        return self.anytime in ("sampled", "exact")


def faults(s: Any, chosen: Chosen) -> Iterator[str]:
    if s.predict_over == "task" and CLASS_TASKS not in chosen.scenario.provides:
        yield f"'scenario: {s.scenario}' has no tasks of classes. Remove 'predict_over: task'."
    if chosen.adapter is None:
        return
    if not chosen.method.predicts_with_head:
        yield (
            f"an adapter needs a host that predicts with a head, and {s.method} does not. "
            "Exclude this cell."
        )
    classes = s.classes or chosen.dataset.classes
    if (s.first_classes or -(-classes // s.tasks)) < 2:
        yield "an adapter needs a first task of at least two classes. Use fewer 'tasks'."
    if s.backbone == sizes.CACHED and chosen.adapter.needs_images:
        yield (
            f"'adapter: {s.adapter}' moves the backbone, which stored features lack. Use "
            "'adapter: entropy_head' or another 'backbone'."
        )
    if s.freeze_backbone and s.test_mode == "carry_over" and chosen.adapter.needs_images:
        yield (
            f"'adapter: {s.adapter}' moves the backbone, and 'test_mode: carry_over' would keep "
            "that, although 'freeze_backbone' is true. Use 'test_mode: online', or "
            "'adapter: entropy_head'."
        )
    if s.probes and s.test_mode != "carry_over":
        yield "probes watch training, which an adapter's run does not repeat. Remove 'probes'."
