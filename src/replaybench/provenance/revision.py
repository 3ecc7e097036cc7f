"""Identify the version of the core, which is the code that every run uses.

Once the reference runs have passed, the core is "checked" and counts as `CORE_REVISION`, so a
refactoring leaves records valid. CONTRIBUTING.md says when to raise that number. A file that
differs from its checked version counts by its hash.
"""

import contextlib
import functools
import hashlib
import json
import logging
from pathlib import Path

from replaybench.provenance.codehash import file_hash
from replaybench.provenance.imports import PACKAGE
from replaybench.util.files import cache_folder, digest, write_json

log = logging.getLogger(__name__)

CORE_REVISION = 1
"""Raise it when a change to the core changes any run's record."""
FEATURES_REVISION = "fc95b991"
"""Change it when an encoder's output changes. Cached features are named after it."""

CORE = """core/**/*.py engine/*.py models/**/*.py models/kernels/*.[ch] streams/*.py data/cache.py
    data/features.py data/variations.py config/parents.py extend.py util/randomness.py
    runner/checkpoint.py runner/session.py runner/prepare.py runner/devices.py
    settings/__init__.py settings/field.py settings/evaluation.py settings/inputs.py
    settings/memory.py settings/network.py settings/sizes.py settings/stream.py
    settings/training.py"""
CHECKED = Path(__file__).with_name("checked_core.txt")
"""Each file's hash when the reference runs last passed. Blank lines let two branches merge."""
SAME_BEHAVIOUR = Path(__file__).with_name("same_behaviour.json")
"""Maps old hashes of plugins to new ones that `tools/same_behaviour.py` found equivalent."""


@functools.cache
def core_hashes() -> dict[str, str]:
    """Return each core file's hash. Parsing is slow, so they are cached on disk by raw content."""
    found = sorted({file for pattern in CORE.split() for file in PACKAGE.glob(pattern)})
    files = {file.relative_to(PACKAGE).as_posix(): file for file in found}
    raw = hashlib.sha256(" ".join(files).encode())
    for file in *found, Path(__file__).with_name("codehash.py"):
        raw.update(file.read_bytes())
    cache = cache_folder() / "core" / f"{raw.hexdigest()[:24]}.json"
    if cache.exists():
        return json.loads(cache.read_bytes())
    hashes = {name: file_hash(file)[:16] for name, file in files.items()}
    with contextlib.suppress(OSError):  # a home folder may be read-only
        write_json(cache, hashes)
    return hashes


def core_source() -> str:
    """Return one hash of the whole core."""
    return digest(core_hashes(), 16)


@functools.cache
def core_edits() -> dict[str, str]:
    """Return an entry of `made_from` for each core file that differs from its checked version."""
    checked = dict(line.split() for line in CHECKED.read_text().splitlines() if line)
    return {f"core {name}": now for name, now in core_hashes().items() if checked.get(name) != now}


def note_core_as_checked() -> None:
    """Store the core's present hashes as the checked ones."""
    CHECKED.write_text("\n".join(f"{name} {now}\n" for name, now in core_hashes().items()))


def warn_of_core_edits(setting: str) -> None:
    """Warn if the core has been edited. `setting` is the value of `core_edits` in local.yaml."""
    if setting != "ignore" and core_edits():
        fate = "are trained again" if setting == "retrain" else "count as older code"
        log.warning(
            "replaybench's core has been edited (%s), so runs made without that edit %s. If it "
            "changes no result, run: python tools/reference_runs.py",
            ", ".join(name.removeprefix("core ") for name in list(core_edits())[:3]),
            fate,
        )


@functools.cache
def hashes_with_same_behaviour(plugins_hash: str) -> tuple[str, ...]:
    """Return a hash of plugins, and then the older hashes that are known to be equivalent."""
    return plugins_hash, *(old for old, new in _same_behaviour().items() if new == plugins_hash)


def latest_with_same_behaviour(plugins_hash: str) -> str:
    """Return the present hash to which an old one is equivalent, or else the hash itself."""
    return _same_behaviour().get(plugins_hash, plugins_hash)


@functools.cache
def _same_behaviour() -> dict[str, str]:
    return json.loads(SAME_BEHAVIOUR.read_bytes())
