"""The core's share of a run's code hash: a number that people raise, not a hash of its source.

So moving a file or adding a dataset leaves every record current. CONTRIBUTING.md says when to
raise it, and `tools/reference_runs.py` holds people to that.
"""

import contextlib
import functools
import hashlib
import json
import logging
from pathlib import Path

from replaybench.spec.codehash import file_hash
from replaybench.spec.imports import PACKAGE
from replaybench.util.files import cache_folder, digest, write_bytes

log = logging.getLogger(__name__)

CORE_REVISION = 1
"""Raise it when a change to the core changes any run's record."""
FEATURES_REVISION = "fc95b991"
"""Change it when an encoder's output changes. Stored features are named after it."""

CORE = ("core/*.py", "engine/*.py", "models/*.py", "models/kernels/*.*", "streams/*.py")
CORE_ELSEWHERE = ("data/store.py", "data/features.py", "util/randomness.py")
CHECKED_SOURCE = Path(__file__).with_name("checked_core.txt")
"""The `core_source` at which the reference runs were last found to hold."""
SAME_BEHAVIOUR = Path(__file__).with_name("same_behaviour.json")
"""Earlier code hashes, each with the present one that `tools/same_behaviour.py` found equal."""


@functools.cache
def core_source() -> str:
    """The hash of the core's code. Taking it is slow, so it is kept under that of the bytes."""
    files = sorted(file for pattern in CORE + CORE_ELSEWHERE for file in PACKAGE.glob(pattern))
    files = [
        file for file in files if file.suffix in (".py", ".c", ".h") and file.stem != "__init__"
    ]
    hasher = Path(__file__).with_name("codehash.py")
    raw = hashlib.sha256(b"".join(file.read_bytes() for file in [*files, hasher])).hexdigest()
    kept = cache_folder() / "core" / raw[:24]
    if kept.exists():
        return kept.read_text()
    found = digest(sorted(map(file_hash, files)), 16)
    with contextlib.suppress(OSError):  # a home folder may be read-only
        write_bytes(kept, found.encode())
    return found


def core_is_edited() -> bool:
    return core_source() != CHECKED_SOURCE.read_text().strip()


def core_version(core_edits: str) -> str:
    """What stands for the core in a code hash, given the machine's setting of that name."""
    if core_edits == "retrain" and core_is_edited():
        return f"{CORE_REVISION}+{core_source()}"
    return str(CORE_REVISION)


def warn_of_core_edits(core_edits: str) -> None:
    if core_edits == "warn" and core_is_edited():
        log.warning(
            "replaybench's core has been edited, and finished runs are kept as they are. If the "
            "edit can change results, put 'core_edits: retrain' in local.yaml."
        )


def hashes_with_same_behaviour(code_hash: str) -> tuple[str, ...]:
    return tuple(old for old, new in _same_behaviour().items() if new == code_hash)


@functools.cache
def _same_behaviour() -> dict[str, str]:
    return json.loads(SAME_BEHAVIOUR.read_bytes())
