"""What a method, selector, scenario, probe or adapter says about itself.

The planner reads a part's `Options` class and `ABOUT` value without importing its file, which
would load torch. Both may therefore use only names imported from here, typing and pydantic.
"""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict


class BaseOptions(BaseModel):
    """A part's own settings. Users write them as `<part>.<option>`."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


@dataclass(frozen=True)
class About:
    label: str
    """The name in tables and figures."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Settings to use unless the user gives them."""
    fixed: dict[str, Any] = field(default_factory=dict)
    """Settings that the method dictates. Cells that differ only in these are one run."""
    needs_tasks: bool = False
    """It must be told when the task changes, so it cannot learn from a blurry stream."""
    sees_segment: bool = False
    """It is handed the whole current segment, even on a one-pass schedule."""
    final_only: bool = False
    """It has no model until the stream ends, so it is scored only then."""
    passes: float = 6
    """Forward passes per stream sample, a backward pass counting two."""
    uses: tuple[str, ...] = ()
    """Other files in `methods/` whose options it reads."""
    budgeted: bool = False
    """It takes `budget_steps` steps per segment, draws its own batches and may not overspend."""
    joins_memory: bool = False
    """Its epochs go over the segment and an equal share of the buffer for each earlier class."""
    stage: bool = False
    """Other runs start from it, so its options replace the settings of the same names."""
    predicts_with_head: bool = True
    needs_images: bool = False
    """It cannot learn from stored features."""

    staged: bool = False
    """A selector that chooses its memory when a segment ends."""
    pool: int = 0
    """A selector's further slots, by default, as a multiple of the buffer."""
    needs_features: bool = False
    """A selector that reads a frozen encoder's features."""
    needs_linear_head: bool = False
    methods: tuple[str, ...] = ()
    """The only methods that a selector works with, if there is such a limit."""


NO_BUFFER = {"buffer": 0, "replay_batch_size": 0, "selector": "reservoir"}
POOLED = {"selection": "pooled"}
