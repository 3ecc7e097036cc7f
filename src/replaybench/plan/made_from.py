"""Decide whether a record is up to date, from its list of what it was made from.

A record's `made_from` maps entries to hashes, and the record counts while all are unchanged. An
entry starts with its kind. Planning knows four: `parts`, the code of all the run's plugins; `part`,
one file of a user plugin; `core`, an edited file of the core; and `parent`. Training adds each
pretrained `model`, and the files and variables that user plugins read. A run that is trained again
and ends with other weights also gets an `attempt` number, and so a name of its own.
"""

import functools
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replaybench.config.project import Project
from replaybench.plan.runs import MadeFrom, Run, kind_of, split_name
from replaybench.plugins import hashes, registry
from replaybench.provenance.revision import latest_with_same_behaviour
from replaybench.provenance.user_files import OBSERVED
from replaybench.util.files import digest, has_content, read_json

RECORD_FORMAT = 1
ATTEMPT = "attempt"
SETTLED_SECONDS = 0.05  # a folder that changed this recently may change again with one date
EARLIEST_BUILT_INS = """
    arc bcsr blurry buffer_overlap cares chunked class_balanced coda_prompt cotta der_pp
    der_pp_ace diet_er diet_er_ace diet_er_uniform diet_ewc diet_finetune diet_gdumb
    diet_two_stage dietcl disjoint domains drift dual_prompt dual_view efc entropy_head er
    er_ace er_aml ewc feature_distillation features fecam fetril finetune first_per_class
    first_task gcr gdumb gradient_matching gradient_norm gsa gss herding icarl iid iid_pp kmeans
    kmeans_pixels l2p large_reservoir linear_host linear_probe lwf mae mir mixed mose new_head
    ocs pcr perturbation randumb ranpac rar replay_host reservoir scr simple_cil slda ss_il
    task_replay tent timed uniform
""".split()
"""The built-in plugins at the time when records had no `made_from`. This list never grows.

In such a record, any other name was a user plugin's, even if a built-in one has it now.
"""


@dataclass(frozen=True)
class Origin:
    """What a record, or a divergence file, says about how its run was made."""

    made_from: MadeFrom
    options: dict[str, Any]
    finished: str = ""
    complete: bool = True
    """False for the earliest records, which list only their plugins, parent and models."""
    weights: str | None = None
    """The hash of the weights that it ended with."""
    parent_weights: str | None = None
    """The hash of the weights that it started from."""
    lists_declarations: bool = True
    """False for earlier records, which do not say what a plugin's ABOUT declared."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Origin":
        """Return the origin of a record."""
        settings, provenance = record["settings"], record.get("provenance", {})
        options = {key: value for key, value in settings.items() if "." in key}
        parent = provenance.get("parent", {})
        listed = {
            "parts": record["code_hash"],
            "parent 1": parent.get("run_id"),
            f"model {settings.get('backbone')}": provenance.get("backbone_revision"),
            f"model {settings.get('encoder')}": provenance.get("encoder", {}).get("revision"),
        }
        made_from: MadeFrom = {entry: value for entry, value in listed.items() if value}
        return cls(
            record.get("made_from", made_from),
            options,
            provenance.get("finished", ""),
            complete="made_from" in record,
            weights=record.get("weights_sha256"),
            parent_weights=parent.get("weights_sha256"),
            lists_declarations="own_process" in provenance or "finished" not in provenance,
        )

    @property
    def attempt(self) -> int:
        """The attempt number, from 1. Of a suite's records of one run, the highest counts."""
        return int(self.made_from.get(ATTEMPT) or 1)

    def started_from(self, parent: Path | None) -> bool:
        """Return whether the run began with the weights in this record of its parent, if any."""
        return parent is None or self.parent_weights in (None, origin_of(parent).weights)

    def entries(self, *kinds: str) -> MadeFrom:
        """Return the entries of `made_from` that are of these kinds."""
        return {entry: value for entry, value in self.made_from.items() if kind_of(entry) in kinds}

    @property
    def version(self) -> str:
        """A hash that is equal for all seeds that the same code and files made."""
        plugins_hash = latest_with_same_behaviour(str(self.made_from["parts"]))
        return digest([plugins_hash, self.entries("part", "core", *OBSERVED)])

    def changes(self, run: Run, project: Project) -> list[str]:
        """Return the entries that differ for the run as it is now. If none do, it is up to date."""
        then = self.made_from | {"parts": latest_with_same_behaviour(str(self.made_from["parts"]))}
        then.pop(ATTEMPT, None)
        now = self._present_values(run, project)
        changed = [entry for entry in now | then if now.get(entry) != then.get(entry)]
        if self.entries(*OBSERVED):  # a plugin that reads files may find others once it has moved
            files = registry.user_files()
            places = (f"path {files.name_of(plugin.path)}" for plugin in run.user_plugins)
            changed += [entry for entry in places if entry not in then]
        for key, value in run.settings.options.items():  # a run id leaves out their defaults
            if self.options.get(key, value) != value:
                changed.append(f"option {key}")
        return changed

    def _present_values(self, run: Run, project: Project) -> MadeFrom:
        """Return what `made_from` would hold if the run were trained now."""
        now, files = dict(run.made_from), registry.user_files()
        if not self.complete:
            now = {e: v for e, v in now.items() if e in self.made_from or kind_of(e) == "core"}
        for plugin in run.user_plugins:
            if not self.lists_declarations and not plugin.about.inputs:
                now.pop(f"part {plugin.name}/{hashes.DECLARED}", None)
        now |= {entry: files.cached_hash(entry) for entry in self.entries(*OBSERVED)}
        for entry, recorded in self.entries("cache").items():  # deleting a cache changes nothing
            now[entry] = now[entry] or recorded
        for entry, revision in self.entries("model").items():
            now[entry] = project.pinned_revision(entry.removeprefix("model ")) or revision
        return now

    def has_plugins_of(self, run: Run) -> bool:
        """Return whether the run's plugins made this, and not built-in or user namesakes."""
        if self.complete:
            names = {e.removeprefix("part ").partition("/")[0] for e in self.entries("part")}
            return names == {plugin.name for plugin in run.user_plugins}
        if not any(plugin.name in EARLIEST_BUILT_INS for plugin in run.user_plugins):
            return True
        return self.made_from["parts"] == run.made_from["parts"] != run.built_in_plugins_hash


def origin_of(file: Path) -> Origin:
    """Return the origin of the record in a file, which is read again only if it has changed."""
    state = file.stat()
    return _read(file, state.st_size, state.st_mtime_ns, state.st_ctime_ns)


@functools.lru_cache(200_000)
def _read(file: Path, *version: int) -> Origin:
    needed = "code_hash", "settings"
    return Origin.of(read_json(file, "record", RECORD_FORMAT, "Delete it and run again.", needed))


def is_current(file: Path, run: Run, project: Project) -> bool:
    """Return whether a record or divergence file with the run's id is up to date."""
    if len(run.made_from) == 1 and not run.models:  # the name is enough, so skip reading
        names = split_name(file.stem) or split_name(file.parent.name)
        if names and names[1] in run.known_hashes:
            return True
    origin = origin_of(file)
    return origin.has_plugins_of(run) and not origin.changes(run, project)


def find_current(folder: Path, run: Run, project: Project, ending: str = ".json") -> Path | None:
    """Return a run's last up-to-date record in a folder. `ending` follows the run's name."""
    return next((f for f in versions_in(folder, run, ending) if is_current(f, run, project)), None)


def versions_in(folder: Path, run: Run, ending: str = ".json") -> list[Path]:
    """Return every record with the run's id in a folder, the last attempt first."""
    names = [run.name_under(code_hash) for code_hash in run.known_hashes]
    names += names_by_run_id(folder).get(run.run_id, ())
    return last_attempt_first(folder / f"{name}{ending}" for name in dict.fromkeys(names))


def last_attempt_first(files: Iterable[Path]) -> list[Path]:
    """Return those of a run's record files that exist, by falling attempt number."""
    found = list(filter(has_content, files))
    if len(found) > 1:
        found.sort(key=lambda file: -origin_of(file).attempt)
    return found


def names_by_run_id(folder: Path) -> dict[str, list[str]]:
    """Return the names of the runs that have a file or subfolder in a folder, by run id."""
    try:
        changed = folder.stat().st_mtime
    except FileNotFoundError:
        return {}
    if time.time() - changed > SETTLED_SECONDS:
        return _cached_listing(folder, changed)
    return _listing(folder)


@functools.lru_cache(64)
def _cached_listing(folder: Path, modified: float) -> dict[str, list[str]]:
    return _listing(folder)


def _listing(folder: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in sorted(name.removesuffix(".json") for name in os.listdir(folder)):
        if id_and_hash := split_name(name):
            found.setdefault(id_and_hash[0], []).append(name)
    return found
