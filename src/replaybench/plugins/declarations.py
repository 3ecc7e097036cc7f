"""`About`, in which a plugin declares what planning and reporting must know of it.

A plugin's `ABOUT` is read without importing its file, which would load torch. See `reader.py`.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from replaybench.settings.options import Affects


@dataclass(frozen=True)
class Parent:
    """Declares that other runs start from the weights of this method's run."""

    shares: tuple[Affects, ...]
    """It takes its child's settings of these kinds, and no others, so most children share one."""
    segments: int = 0
    """How many of the child's first segments it trains. If any, the child also gets its head."""
    wanted_by: str | None = None
    """A setting that makes any run start from it. Otherwise a method names it in `uses`."""
    renames: dict[str, str] = field(default_factory=dict)
    """Its settings that come from other settings of the child."""


@dataclass(frozen=True)
class About:
    """What a plugin declares about itself, as in `ABOUT = About("ER", defaults={"lr": 0.1})`.

    Only `label` is required.
    """

    label: str
    """The name in tables and figures."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Settings to use unless the user gives them."""
    fixed: dict[str, Any] = field(default_factory=dict)
    """Settings that the plugin dictates. Cells that differ only in these are one run."""
    needs_tasks: bool = False
    """It must be told when the task changes, so it cannot learn from a blurry stream."""
    sees_segment: bool = False
    """It is given the whole current segment (usually a task) as `segment.samples`."""
    final_only: bool = False
    """It has no model until the stream ends, so it is evaluated only then."""
    passes: float | None = None
    """Forward passes per sample, a backward pass counting two. A method's `tflops` follows this,
    if its paper has such a convention; otherwise it is what the run really spent."""
    uses: tuple[str, ...] = ()
    """Other methods' files whose options it reads."""
    stage: bool = False
    """Its options replace the settings of the same names, as a parent run's `epochs` must."""
    predicts_with_head: bool = True
    """False if it has its own way to predict, such as by class means."""
    needs_images: bool = False
    """It cannot work on cached features."""

    staged: bool = False
    """A selector that chooses what the buffer keeps when a segment ends."""
    pool: int = 0
    """A selector's room for candidates, as a multiple of the buffer size. 2 if it is staged."""
    needs_features: bool = False
    """A selector that reads a frozen encoder's features."""
    needs_linear_head: bool = False
    """A selector that takes gradients at a linear head."""

    _: KW_ONLY
    schedule: Literal["streamed", "budgeted", "joined", "per_task"] = "streamed"
    """How a segment becomes a method's batches. See `core/schedules.py`."""
    host: str | None = None
    """It wraps another method: this one, unless its option `host` names another."""
    public_api: bool = False
    """A built-in method that is treated as a user's is: its cost is measured, not declared."""
    parent: Parent | None = None
    provides: tuple[str, ...] = ()
    """Guarantees that other plugins may rely on. A scenario's are in `settings/stream.py`."""
    requires: tuple[str, ...] = ()
    """What a selector needs its method to provide."""
    needs_times: bool = False
    """A scenario that needs a timestamp or a domain for each image."""
    within_task: bool = False
    """Its loss ranks only the current task's classes, so a task of one class is refused."""
    within_batch: bool = False
    """Without replay its loss ranks only a batch's classes, so one-class batches need replay."""
    means_of_buffer: bool = False
    """It predicts by its exemplars' class means, so the buffer needs a sample of each class."""
    scratch: tuple[str, ...] = ()
    """Attributes that each step overwrites. Like gradients, they do not count as its memory."""
    inputs: tuple[str, ...] = ()
    """Files, folders, patterns and "$VARIABLES" that it reads in a way that cannot be seen, such
    as by a computed path that compiled code opens. A change in one trains its runs again."""
    lower_is_better: bool = False
    """A metric whose lowest value is the best."""
    decimals: int = 1
    """The decimal places with which a metric is shown."""
    ceiling: bool = False
    """A scenario whose runs are an upper bound, such as joint training, and are not ranked."""
    augments: bool = False
    """It augments images itself, so the augmentation's settings apply even without `augment`."""
    tiny: dict[str, Any] = field(default_factory=dict)
    """Settings with which `replaybench check` can exercise it within seconds."""
    colour: str | None = None
    """Its colour in figures, such as "#0072b2"."""
    wording: dict[str, str] = field(default_factory=dict)
    """How a report's sentences name its options and their values: {"kd": "distillation weight"}."""
    metrics: tuple[str, ...] = ()
    """The metrics in a probe's result. Each is a column of results.csv."""
    refuse: Callable[[Any, int], str | None] | None = field(default=None, compare=False)
    """Given the settings and the number of classes: why they cannot work, or None."""
    work: Callable[[Any, float], float] | None = field(default=None, compare=False)
    """Given the settings and the number of samples: its forward passes, for estimates of time."""
    holds: Callable[[Any, int], float] | None = field(default=None, compare=False)
    """Given the settings and the number of classes: the most bytes that it holds beside its
    network and buffer. A cluster job asks for that much more memory."""

    def __post_init__(self) -> None:
        if isinstance(self.inputs, str):
            object.__setattr__(self, "inputs", (self.inputs,))
        object.__setattr__(self, "inputs", tuple(map(str, self.inputs)))
        if self.staged and not self.pool:
            object.__setattr__(self, "pool", 2)

    @property
    def behaviour(self) -> list[Any]:
        """The fields that can change a run's results other than through its settings."""
        inherited = self.parent.segments if self.parent else 0
        return [self.schedule, self.sees_segment, self.final_only, self.passes, inherited]


NO_BUFFER = {"buffer": 0, "replay_batch_size": 0, "selector": "reservoir"}
"""The `fixed` settings of a method without replay."""
GROWING = {"predict_over": "seen", "warm_first_task": False}
"""The `fixed` settings of a method that derives from `Growing`."""
POOLED = {"selection": "pooled"}
"""The `fixed` settings of a selector that always chooses from buffer and pool together."""


def with_family(label: str, family: dict[str, Any], own: dict[str, Any]) -> About:
    """Return the `About` of a family's member, from the family's fields and its own.

    Their `defaults`, `fixed` and `tiny` are merged.
    """
    merged = {key: family.get(key, {}) | own.get(key, {}) for key in ("defaults", "fixed", "tiny")}
    return About(label, **(family | own | merged))
