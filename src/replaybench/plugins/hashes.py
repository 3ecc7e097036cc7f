"""Hash the code of a run's plugins, as far as it is known before the run starts."""

import functools
from pathlib import Path

from replaybench.plugins.registry import Plugin, user_files
from replaybench.provenance.codehash import code_hash, files_used, modules_imported
from replaybench.provenance.imports import PACKAGE, source_of
from replaybench.provenance.stricthash import strict_hash
from replaybench.util.files import digest

DECLARED, VENDORED = "ABOUT", "vendored"


@functools.cache
def plugin_code_hash(parts: tuple[Plugin, ...]) -> str:
    """The hash of what these parts and their helpers do."""
    declared = {part.name: part.about.behaviour for part in parts}
    return digest([code_hash(*(part.path for part in parts)), declared])


@functools.cache
def user_code_entries(parts: tuple[Plugin, ...]) -> dict[str, str]:
    """What planning knows of the user's plugins among these, as entries of `made_from`: each
    one's file, the helpers that it names, and the declarations that can change a record."""
    found = {}
    for part in (each for each in parts if each.is_users):
        if part.call_id:
            found[f"part {part.name}/object"] = part.call_id
        for file in sorted(files_used(part.path)):
            if not file.is_relative_to(PACKAGE):
                inside = file.relative_to(part.path.parent).as_posix()
                found[f"part {part.name}/{inside}"] = strict_hash(file, source_of(file))
        if vendored := _vendored_for(part.path):
            found[f"part {part.name}/{VENDORED}"] = digest(vendored, 16)
        if part.about.scratch or part.about.inputs:
            found[f"part {part.name}/{DECLARED}"] = digest([part.about.scratch, part.about.inputs])
    return found


def _vendored_for(plugin: Path) -> list[str]:
    """The libraries that a plugin imports, and of which the project's root has its own copy."""
    root, places = user_files().root, user_files().places
    names = {module.partition(".")[0] for module in modules_imported(plugin)} - {""}
    at_root = [
        n for n in names if (root / n / "__init__.py").exists() or (root / f"{n}.py").exists()
    ]
    return sorted(name for name in at_root if name in places.library_names())
