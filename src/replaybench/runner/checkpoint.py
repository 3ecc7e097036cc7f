"""Decide whether a run may resume from its checkpoint, and whether it has resumed exactly."""

import json
import logging
from typing import Any

from replaybench.config.project import task_file
from replaybench.core import state
from replaybench.errors import RestartError
from replaybench.plan.explain import describe_changes
from replaybench.plan.made_from import Origin, origin_of
from replaybench.plan.runs import MadeFrom
from replaybench.plugins import registry
from replaybench.runner.paths import RunPaths
from replaybench.util.files import write_json

log = logging.getLogger(__name__)
CHECKED_STEPS = 3  # after a checkpoint, which a resumed run should repeat bit for bit
EXPECTED_DIGEST = "witness"
"""In a checkpoint's metadata: the key for the hash of the weights after those steps."""


def load_checkpoint(paths: RunPaths) -> tuple[state.State | None, dict[str, Any]]:
    """Return the run's saved state and its metadata, or (None, {}) if it must start afresh."""
    try:
        saved, metadata = state.load(paths.checkpoint)
    except FileNotFoundError:
        return None, {}
    except state.DAMAGE as error:
        log.warning("%s is damaged (%s); starting afresh", paths.checkpoint, error)
        return None, {}
    if metadata["run_id"] != paths.run.run_id:
        raise paths.occupied_error("settings")
    if change := _change_since(paths, saved, metadata):
        log.warning("Since its checkpoint, %s; starting afresh", change)
        return None, {}
    return saved, metadata


def _change_since(paths: RunPaths, saved: state.State, metadata: dict[str, Any]) -> str:
    """Describe what makes a checkpoint useless, or return an empty string."""
    if "made_from" not in metadata:
        return "replaybench has been upgraded"
    if changes := changed_inputs(paths, metadata["made_from"]):
        return changes
    if paths.parent:
        began_with = metadata["provenance"]["parent"]["weights_sha256"]
        if began_with != origin_of(paths.parent.result).weights:
            return "its parent has other weights"
    if paths.run.settings.task_checkpoints:
        tasks = range(int(saved["progress/segment"]))
        if not all((paths.training_folder / task_file(task)).exists() for task in tasks):
            return f"{paths.training_folder} lacks its earlier tasks' weights"
    return ""


def changed_inputs(paths: RunPaths, made_from: MadeFrom) -> str:
    """Describe the inputs whose hashes are no longer those in `made_from`, if there are any."""
    registry.user_files().cached_hash.cache_clear()
    origin = Origin(made_from, {})
    return describe_changes(origin.changes(paths.run, paths.project), origin, paths.run)


def resumed_exactly(paths: RunPaths, expected: str, found: str) -> bool:
    """Compare the weights' hash after a resumed run's first steps with the checkpoint's.

    If they differ, this raises `RestartError`, so that the run resumes a second time. If that gives
    yet another hash, the steps do not repeat bit for bit, and the run goes on. If it gives the
    same, the checkpoint lacks some state, and the run starts afresh; but only once, so that it ends
    under any time limit.
    """
    if found == expected:
        return True
    file, name = paths.resume_check, paths.run.name
    earlier = json.loads(file.read_bytes()) if file.exists() else {}
    if not earlier.get("settled") and earlier.get("expected") != expected:
        write_json(file, {"expected": expected, "found": found})
        raise RestartError
    write_json(file, {"settled": True})
    if earlier.get("found") == found:
        log.warning(
            "%s: it goes on otherwise than it did after its checkpoint, so some of its state "
            "is in no attribute, as in a file or a tensor's hook; starting afresh",
            name,
        )
        paths.checkpoint.unlink()
        raise RestartError
    log.warning("%s: its steps do not repeat bit for bit; it goes on", name)
    return False
