"""How a setting says what it is, what it affects and when it acts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import Field

from replaybench.settings.datasets import Dataset
from replaybench.settings.options import Affects

if TYPE_CHECKING:
    from replaybench.plugins.declarations import About


@dataclass(frozen=True)
class Chosen:
    """What a run's dataset and parts declare."""

    dataset: Dataset
    method: "About"
    selector: "About"
    scenario: "About"
    adapter: "About | None"
    all: tuple["About", ...]


@dataclass(frozen=True)
class Acts:
    """The condition under which a setting does anything."""

    when: Callable[[Any, Chosen], object]
    otherwise: str
    """Ends the sentence "It has no effect ..."."""
    resets: bool = True
    """Where it does not act it takes the value that ids leave out, so that one run has one id."""


@dataclass(frozen=True)
class Meaning:
    affects: Affects
    acts: tuple[Acts, ...]
    is_path: bool
    unnamed: Any
    """The value that a run id leaves out. It never changes, or stored records would be lost."""


def setting(
    default: Any,
    description: str,
    affects: Affects,
    *acts: Acts,
    heading: str | None = None,
    is_path: bool = False,
    formerly: Any = ...,
    **limits: Any,
) -> Any:
    """`heading` names it in tables. `is_path` says that it may name a file. `formerly` is what
    runs did before this default, if that was something else."""
    field = Field(default=default, description=description, title=heading, **limits)
    field.metadata.append(Meaning(affects, acts, is_path, default if formerly is ... else formerly))
    return field
