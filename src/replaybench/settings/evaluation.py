"""When and how the model is evaluated."""

import math
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import PositiveInt

from replaybench.settings import sizes
from replaybench.settings.field import Condition, Declarations, setting
from replaybench.settings.options import BaseOptions
from replaybench.settings.stream import CLASS_TASKS

WITHIN_TASKS = Condition(lambda s, _: s.scored_within_tasks, "unless 'anytime' is sampled or exact")
SAMPLED = Condition(lambda s, _: s.anytime == "sampled", "unless 'anytime' is sampled")
HAS_ADAPTER = Condition(lambda s, _: s.adapter != "none", "without an 'adapter'")
WITH_AN_ADAPTER = {"anytime": "none", "predict_over": "seen", "task_checkpoints": False}
"""The settings that any adapter fixes."""


class EvaluationSettings(BaseOptions):
    """The settings of evaluation, probes and test-time adaptation."""

    anytime: Literal["sampled", "exact", "none", "final"] = setting(
        "sampled",
        "Evaluation within tasks: `sampled` uses the next `anytime_images` of a shuffled test "
        "set, and `exact` all of it. `none` evaluates only at task ends, which always use all; "
        "`final` only at the last, so without incremental accuracy or forgetting.",
        "watching",
    )
    anytime_every: PositiveInt = setting(
        10, "Steps between anytime evaluations.", "watching", WITHIN_TASKS
    )
    anytime_images: PositiveInt = setting(
        200, "Images per anytime evaluation, shared among its tasks.", "watching", SAMPLED
    )
    anytime_scope: Literal["begun", "all"] = setting(
        "begun",
        "`all` also evaluates future tasks, for the `compute` figure.",
        "watching",
        WITHIN_TASKS,
    )
    predict_over: Literal["all", "seen", "task"] = setting(
        "all",
        "The classes to predict among: `all`, those `seen` so far, or those of the image's own "
        "`task` (Task-IL).",
        "learning",
    )
    probes: list[str] = setting([], "Measurements to take during the run.", "watching")

    task_checkpoints: bool = setting(False, "Save the weights after each task.", "watching")
    adapter: str = setting(
        "none",
        "The method of test-time adaptation.",
        "adaptation",
        heading="Adapter",
    )
    adapter_lr: float = setting(
        1e-3, "The adapter's learning rate.", "adaptation", HAS_ADAPTER, gt=0
    )
    test_batch_size: PositiveInt = setting(
        16,
        "The adapter's batch size.",
        "adaptation",
        HAS_ADAPTER,
        heading="Test batch",
    )
    test_order: Literal["shuffled", "class_sorted"] = setting(
        "shuffled",
        "The order of test images. `class_sorted` leaks labels, and is for diagnosis.",
        "adaptation",
        HAS_ADAPTER,
        heading="Test order",
    )
    test_mode: Literal["online", "held_out", "carry_over"] = setting(
        "online",
        "`online` evaluates each batch before adapting to it; `held_out` adapts on half the "
        "images and evaluates on the rest; `carry_over` trains on from the adapted model.",
        "adaptation",
        HAS_ADAPTER,
        heading="Test mode",
    )

    @property
    def scored_within_tasks(self) -> bool:
        """Whether the model is evaluated during tasks, and not only at their ends."""
        return self.anytime in ("sampled", "exact")


def conflicts(s: Any, declared: Declarations) -> Iterator[str]:
    """Yield an error message for each conflict in the settings `s` that concerns this topic."""
    if s.predict_over == "task" and CLASS_TASKS not in declared.scenario.provides:
        yield f"'scenario: {s.scenario}' has no tasks of classes. Remove 'predict_over: task'."
    if declared.adapter is None:
        return
    if not declared.method.predicts_with_head:
        yield (
            f"an adapter needs a host that predicts with a head, and {s.method} does not. "
            "Exclude this cell."
        )
    classes = s.classes or declared.dataset.classes
    if (s.first_classes or math.ceil(classes / s.tasks)) < 2:
        yield "an adapter needs a first task of at least two classes. Use fewer 'tasks'."
    if s.backbone == sizes.CACHED and declared.adapter.needs_images:
        yield (
            f"'adapter: {s.adapter}' moves the backbone, which cached features lack. Use "
            "'adapter: entropy_head' or another 'backbone'."
        )
    if s.freeze_backbone and s.test_mode == "carry_over" and declared.adapter.needs_images:
        yield (
            f"'adapter: {s.adapter}' moves the backbone, and 'test_mode: carry_over' would keep "
            "that, although 'freeze_backbone' is true. Use 'test_mode: online', or "
            "'adapter: entropy_head'."
        )
    if s.probes and s.test_mode != "carry_over":
        yield "probes watch training, which an adapter's run does not repeat. Remove 'probes'."
