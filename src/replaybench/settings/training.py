"""Batches, epochs and the optimiser."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from replaybench.settings.field import Condition, Declarations, setting
from replaybench.settings.options import BaseOptions

SEVERAL_EPOCHS = Condition(lambda s, _: s.epochs > 1, "in a single pass")
ON_A_BUDGET = Condition(
    lambda _, declared: declared.method.schedule == "budgeted", "unless the method is on a budget"
)
IN_EPOCHS = Condition(
    lambda _, declared: (
        declared.method.schedule in ("streamed", "joined") and not declared.method.final_only
    ),
    "on a method that does not learn in epochs over each task",
)
MILESTONE_REACHED = Condition(
    lambda s, _: any(epoch < s.epochs for epoch in s.lr_milestones),
    "unless one of 'lr_milestones' is below 'epochs'",
)
SGD = Condition(lambda s, _: s.optimizer == "sgd", "unless 'optimizer' is sgd")


class TrainingSettings(BaseOptions):
    """The settings of the training loop and the optimiser."""

    batch_size: PositiveInt = setting(
        10, "Incoming samples per step. A short last batch is kept.", "tasks"
    )
    replay_batch_size: NonNegativeInt = setting(10, "Replayed samples per step.", "learning")
    epochs: PositiveInt = setting(
        1,
        "Epochs per task; 1 is online learning. The buffer is offered each image once.",
        "learning",
    )
    reshuffle: bool = setting(True, "Reshuffle for each epoch.", "learning", SEVERAL_EPOCHS)
    max_steps: PositiveInt | None = setting(None, "Steps per task, at most.", "learning")
    budget_steps: PositiveInt | None = setting(
        None,
        "Steps per task, for a budgeted method.",
        "learning",
        ON_A_BUDGET,
        heading="Steps",
    )
    optimizer: Literal["sgd", "adam", "adamw"] = setting(
        "sgd", "`sgd`, `adam` or `adamw`.", "learning"
    )
    lr: float = setting(
        0.1,
        "The learning rate. The next four settings schedule it anew in each task, in place of a "
        "method's own schedule.",
        "learning",
        gt=0,
    )
    lr_milestones: list[PositiveInt] = setting(
        [],
        "Multiply the learning rate by `lr_gamma` after each of these epochs.",
        "learning",
        IN_EPOCHS,
        MILESTONE_REACHED,
    )
    lr_gamma: float = setting(
        0.1,
        "The factor at each milestone.",
        "learning",
        IN_EPOCHS,
        MILESTONE_REACHED,
        gt=0,
        le=1,
    )
    lr_schedule: Literal["constant", "cosine"] = setting(
        "constant",
        "`cosine` anneals to 0, at every step.",
        "learning",
        IN_EPOCHS,
    )
    warmup_epochs: float = setting(
        0.0,
        "Epochs of linear warm-up, which may be a fraction.",
        "learning",
        IN_EPOCHS,
        ge=0,
    )
    head_lr: float | None = setting(
        None, "The head's learning rate; by default `lr`.", "learning", gt=0
    )
    momentum: float = setting(0.0, "SGD's momentum.", "learning", SGD, ge=0, lt=1)
    weight_decay: float = setting(0.0, "The optimiser's weight decay.", "learning", ge=0)
    precision: Literal["fp32", "tf32", "bf16", "auto"] = setting(
        "fp32",
        "`tf32` matters only on a GPU. `bf16` is far slower on a CPU without AMX or AVX-512 "
        "BF16. `auto` is bf16 for a wide network on such hardware, else `fp32`; the record says "
        "which.",
        "network",
    )

    @property
    def schedules_lr(self) -> bool:
        """Whether the settings make the learning rate change within a task."""
        return bool(self.lr_milestones or self.lr_schedule != "constant" or self.warmup_epochs)


def conflicts(s: Any, declared: Declarations) -> Iterator[str]:
    """Yield an error message for each conflict in the settings `s` that concerns this topic."""
    if s.lr_milestones and s.lr_schedule == "cosine":
        yield "'lr_milestones' and 'lr_schedule: cosine' are two schedules. Remove one."
