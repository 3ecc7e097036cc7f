"""The base class and the annotations of a plugin's options."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

PER_CLASS = "an equal share for each class"
"""What a selector provides if it keeps `buffer // classes` samples of every class. A method that
fills the buffer itself provides it if it follows `buffer_per_class`."""

Affects = Literal["stream", "network", "tasks", "learning", "adaptation", "watching"]
"""What a setting changes, from the most widely shared to the least.

- stream: which samples arrive, and what is evaluated. Runs that agree on these share a stream.
- network: the backbone and its inputs. Runs that agree on these share a pretraining.
- tasks: how labelled images reach the network. With the two above, they decide a shared first task.
- learning: the run's own training.
- adaptation: what an adapter does. Runs that differ only in these share a host.
- watching: how the run is observed, which changes no weight and is no part of a protocol.
"""


class BaseOptions(BaseModel):
    """The base of a plugin's `Options`, a frozen pydantic model.

    Users set each field as `<plugin>.<option>`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class OnlyIf:
    """Marks an option that has an effect only when other options of its plugin have these values.

    As in `margin: Annotated[float, OnlyIf(loss="triplet")] = 0.2`. A user who sets it with another
    `loss` is warned.
    """

    def __init__(self, **values: Any):
        self.values = values
