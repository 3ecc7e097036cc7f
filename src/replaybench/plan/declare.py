"""What a method, selector, scenario or probe says about itself.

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
