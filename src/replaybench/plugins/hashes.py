"""Hash the code of a run's plugins, as far as it is known before the run starts.

What a user plugin turns out to read while it runs is added by `run_inputs.py`.
"""

import functools
from pathlib import Path

from replaybench.plugins.registry import Plugin, user_files
from replaybench.provenance.codehash import code_hash, files_used, modules_imported
from replaybench.provenance.imports import PACKAGE, source_of
from replaybench.provenance.stricthash import strict_hash
from replaybench.util.files import digest

DECLARED = "ABOUT"
"""Stands in place of a file's name in the entry for a plugin's declarations."""
VENDORED = "vendored"
"""Stands in place of a file's name in the entry for the libraries that a project has copied."""


@functools.cache
def plugin_code_hash(plugins: tuple[Plugin, ...]) -> str:
    """Return one hash of these plugins' code, their helpers' code and their declared behaviour."""
    behaviour = {plugin.name: plugin.about.behaviour for plugin in plugins}
    return digest([code_hash(*(plugin.path for plugin in plugins)), behaviour])


@functools.cache
def user_code_entries(plugins: tuple[Plugin, ...]) -> dict[str, str]:
    """Return the entries of a record's `made_from` for the user plugins among these.

    They hash each plugin's file, the helpers that it imports, and the declarations that can change
    a record. An entry's name is "part <plugin>/<file>", as stored records have it.
    """
    entries = {}
    for plugin in plugins:
        if not plugin.is_users:
            continue
        prefix, about = f"part {plugin.name}/", plugin.about
        if plugin.call_id:
            entries[prefix + "object"] = plugin.call_id
        for file in sorted(files_used(plugin.path)):
            if not file.is_relative_to(PACKAGE):
                name = file.relative_to(plugin.path.parent).as_posix()
                entries[prefix + name] = strict_hash(file, source_of(file))
        if vendored := _vendored_libraries(plugin.path):
            entries[prefix + VENDORED] = digest(vendored, 16)
        if about.scratch or about.inputs:
            entries[prefix + DECLARED] = digest([about.scratch, about.inputs])
    return entries


def _vendored_libraries(plugin: Path) -> list[str]:
    """Return the installed libraries that a plugin imports and that the project's root shadows."""
    root = user_files().root
    names = {module.partition(".")[0] for module in modules_imported(plugin) if module}
    return sorted(
        name
        for name in names
        if (root / name / "__init__.py").exists() or (root / f"{name}.py").exists()
        if name in user_files().places.library_names()
    )
