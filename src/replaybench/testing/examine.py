"""`replaybench check`: the checks that apply to each kind of part."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from replaybench.testing import soundness
from replaybench.testing.contract import CHECKS, Check, Lab, Values, miniature

NETWORK_CHECKS: list[Check] = [
    soundness.learns,
    soundness.trains_every_parameter,
    soundness.loads_as_scored,
]
BY_KIND: dict[str, list[Check]] = {
    "method": [*NETWORK_CHECKS, soundness.keeps_within_its_buffer],
    "backbone": NETWORK_CHECKS,
    "selector": [soundness.keeps_within_its_buffer],
    "adapter": [],
}


def examine(kind: str, name: str, settings: Values) -> Iterator[tuple[Check, list[str]]]:
    """Each check with its faults, in a scratch folder."""
    logger = logging.getLogger("replaybench")
    level = logger.level
    logger.setLevel(logging.WARNING)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        try:
            for check in CHECKS + BY_KIND[kind]:
                yield check, check(lab, miniature(kind, name) | settings)
        finally:
            logger.setLevel(level)
