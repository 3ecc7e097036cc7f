"""Types for the names and settings that a user writes in a study."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from replaybench.config.metrics import ALIASES
from replaybench.settings import DEFAULTS

NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]*$"


def dotted(values: Any) -> Any:
    """Flatten nested plugin options, so that `er_ace: {mask: paper}` becomes `er_ace.mask: paper`.

    The nested form takes precedence, since `dvc exp run --set-param` can write only that.
    """
    if not isinstance(values, dict):
        return values
    plain, options = {}, Values()
    for key, value in values.items():
        if isinstance(value, dict) and "." not in str(key) and key not in DEFAULTS:
            options |= {f"{key}.{name}": option for name, option in value.items()}
        else:
            plain[key] = value
    return plain | options


Values = dict[str, Any]
Given = Annotated[Values, BeforeValidator(dotted)]
"""Settings, as a user writes them."""
Metric = Annotated[str, AfterValidator(lambda name: ALIASES.get(name, name))]
"""A name in `config/metrics.py`, or the user's own."""
