"""Declare a setting: its default, what it affects, and when it has an effect."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import Field

from replaybench.settings.datasets import Dataset
from replaybench.settings.options import Affects

if TYPE_CHECKING:
    from replaybench.plugins.declarations import About


@dataclass(frozen=True)
class Declarations:
    """A run's dataset, and the `About` of each of its plugins."""

    dataset: Dataset
    method: "About"
    selector: "About"
    scenario: "About"
    adapter: "About | None"
    all: tuple["About", ...]


@dataclass(frozen=True)
class Condition:
    """A condition that must hold for a setting to have any effect."""

    holds: Callable[[Any, Declarations], object]
    """Is given the run's settings and declarations."""
    otherwise: str
    """Ends the sentence "It has no effect ..."."""
    resets: bool = True
    """Whether the setting is reset when it has no effect, so that one run has one id."""


@dataclass(frozen=True)
class SettingInfo:
    """What `setting` attaches to a pydantic field."""

    affects: Affects
    conditions: tuple[Condition, ...]
    is_path: bool
    id_default: Any
    """The value that a run id leaves out. It never changes, or stored records would be lost."""


def setting(
    default: Any,
    description: str,
    affects: Affects,
    *conditions: Condition,
    heading: str | None = None,
    is_path: bool = False,
    formerly: Any = ...,
    **limits: Any,
) -> Any:
    """Return the pydantic field of a setting.

    Args:
        default: Its value, unless the user, the dataset or a plugin gives another.
        description: Its row in the manual.
        affects: Which stage of a run it changes.
        conditions: All must hold for it to have an effect.
        heading: Its name in tables.
        is_path: Whether its value may be a path.
        formerly: Its first default, if the default has changed.
        limits: Constraints for `pydantic.Field`, such as `ge=1`.
    """
    field = Field(default=default, description=description, title=heading, **limits)
    id_default = default if formerly is ... else formerly
    field.metadata.append(SettingInfo(affects, conditions, is_path, id_default))
    return field
