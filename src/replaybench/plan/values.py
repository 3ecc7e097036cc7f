"""Names and settings, as a user writes them in a study."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from replaybench.config.metrics import ALIASES
from replaybench.settings import DEFAULTS

NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]*$"


def dotted(values: Any) -> Any:
    """`er_ace: {mask: paper}` is `er_ace.mask: paper`, and wins over it: DVC writes only that."""
    if not isinstance(values, dict):
        return values
    nested = {
        part: own
        for part, own in values.items()
        if isinstance(own, dict) and "." not in str(part) and part not in DEFAULTS
    }
    plain = {key: value for key, value in values.items() if key not in nested}
    return plain | {f"{part}.{key}": own[key] for part, own in nested.items() for key in own}


Values = dict[str, Any]
Given = Annotated[Values, BeforeValidator(dotted)]
"""Settings, as a user writes them."""
Metric = Annotated[str, AfterValidator(lambda name: ALIASES.get(name, name))]
"""A name in `config/metrics.py`, or the user's own."""
