"""A record lists what it was made from, and counts while all of that is unchanged.

`made_from` maps entries to their hashes. Planning knows these kinds: `parts`, the run's parts and
the helpers that they name; `part`, each such file of the user's, more strictly; `core`, each edited
file of the core; and `parent`. Training adds each pretrained `model`, and all that it observed.
A run that is trained again and ends with other weights than its record also gets an `attempt`
number, and so a name of its own.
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
SETTLED_SECONDS = 0.05  # after which a folder's date tells whether its listing has changed
BEFORE_LISTS = """
    arc bcsr blurry buffer_overlap cares chunked class_balanced coda_prompt cotta der_pp
    der_pp_ace diet_er diet_er_ace diet_er_uniform diet_ewc diet_finetune diet_gdumb
    diet_two_stage dietcl disjoint domains drift dual_prompt dual_view efc entropy_head er
    er_ace er_aml ewc feature_distillation features fecam fetril finetune first_per_class
    first_task gcr gdumb gradient_matching gradient_norm gsa gss herding icarl iid iid_pp kmeans
    kmeans_pixels l2p large_reservoir linear_host linear_probe lwf mae mir mixed mose new_head
    ocs pcr perturbation randumb ranpac rar replay_host reservoir scr simple_cil slda ss_il
    task_replay tent timed uniform
""".split()
"""Our parts that can have made a record without `made_from`. This list never grows."""


@dataclass(frozen=True)
class Origin:
    """What a record, or a note of divergence, says of how its run was made."""

    made_from: MadeFrom
    options: dict[str, Any]
    finished: str = ""
    complete: bool = True
    """The earliest records list only their parts, parent and models."""
    weights: str | None = None
    """The hash of the weights that it ended with."""
    parent_weights: str | None = None
    """The hash of the weights that it started from."""
    lists_declarations: bool = True
    """Earlier records do not say what a plugin's ABOUT declared."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Origin":
        settings, made = record["settings"], record.get("provenance", {})
        options = {key: value for key, value in settings.items() if "." in key}
        parent = made.get("parent", {})
        listed = {
            "parts": record["code_hash"],
            "parent 1": parent.get("run_id"),
            f"model {settings.get('backbone')}": made.get("backbone_revision"),
            f"model {settings.get('encoder')}": made.get("encoder", {}).get("revision"),
        }
        made_from: MadeFrom = {entry: value for entry, value in listed.items() if value}
        return cls(
            record.get("made_from", made_from),
            options,
            made.get("finished", ""),
            complete="made_from" in record,
            weights=record.get("weights_sha256"),
            parent_weights=parent.get("weights_sha256"),
            lists_declarations="own_process" in made or "finished" not in made,
        )

    @property
    def attempt(self) -> int:
        """From 1. Of a suite's records of one run, the last attempt counts."""
        return int(self.made_from.get(ATTEMPT) or 1)

    def started_from(self, parent: Path | None) -> bool:
        """Whether the run began with the weights that this record of its parent names, if any."""
        return parent is None or self.parent_weights in (None, origin_of(parent).weights)

    def entries(self, *kinds: str) -> MadeFrom:
        return {entry: value for entry, value in self.made_from.items() if kind_of(entry) in kinds}

    @property
    def version(self) -> str:
        """The same for seeds that the same code and files made."""
        plugins_hash = latest_with_same_behaviour(str(self.made_from["parts"]))
        return digest([plugins_hash, self.entries("part", "core", *OBSERVED)])

    def changes(self, run: Run, project: Project) -> list[str]:
        """The entries that are not as they were. With none, the record is this run's."""
        then = self.made_from | {"parts": latest_with_same_behaviour(str(self.made_from["parts"]))}
        then.pop(ATTEMPT, None)
        now, files = dict(run.made_from), registry.user_files()
        if not self.complete:
            now = {e: value for e, value in now.items() if e in then or kind_of(e) == "core"}
        for part in () if self.lists_declarations else run.user_plugins:
            if not part.about.inputs:
                now.pop(f"part {part.name}/{hashes.DECLARED}", None)
        now |= {entry: files.cached_hash(entry) for entry in self.entries(*OBSERVED)}
        now |= {entry: now[entry] or made for entry, made in self.entries("cache").items()}
        for entry, revision in self.entries("model").items():
            now[entry] = project.pinned_revision(entry.removeprefix("model ")) or revision
        found = [entry for entry in now | then if now.get(entry) != then.get(entry)]
        if self.entries(*OBSERVED):
            places = (f"path {files.name_of(part.path)}" for part in run.user_plugins)
            found += [entry for entry in places if entry not in then]
        defaults = run.settings.options.items()  # which an id leaves out
        return found + [f"option {k}" for k, v in defaults if self.options.get(k, v) != v]

    def has_parts_of(self, run: Run) -> bool:
        """Whether each part that made it was the user's if the run's is, and ours otherwise."""
        if not self.complete:
            return not any(part.name in BEFORE_LISTS for part in run.user_plugins) or (
                self.made_from["parts"] == run.made_from["parts"] != run.shipped_plugins_hash
            )
        owners = {entry.removeprefix("part ").partition("/")[0] for entry in self.entries("part")}
        return owners == {part.name for part in run.user_plugins}


def origin_of(file: Path) -> Origin:
    state = file.stat()
    return _read(file, state.st_size, state.st_mtime_ns, state.st_ctime_ns)


@functools.lru_cache(200_000)
def _read(file: Path, *version: int) -> Origin:
    needed = "code_hash", "settings"
    return Origin.of(read_json(file, "record", RECORD_FORMAT, "Delete it and run again.", needed))


def is_current(file: Path, run: Run, project: Project) -> bool:
    """Whether a record or note, filed under the run's id, was made from what the run is now."""
    if len(run.made_from) == 1 and not run.models:  # its name may tell, and reading takes time
        names = split_name(file.stem) or split_name(file.parent.name)
        if names and names[1] in run.known_hashes:
            return True
    origin = origin_of(file)
    return origin.has_parts_of(run) and not origin.changes(run, project)


def find_current(folder: Path, run: Run, project: Project, ending: str = ".json") -> Path | None:
    """The last attempt in this folder that counts for the run. `ending` follows its name."""
    return next((f for f in versions_in(folder, run, ending) if is_current(f, run, project)), None)


def versions_in(folder: Path, run: Run, ending: str = ".json") -> list[Path]:
    """Every record under the run's id in this folder, whatever it was made from."""
    names = [run.name_under(code_hash) for code_hash in run.known_hashes]
    names += names_by_run_id(folder).get(run.run_id, ())
    return last_attempt_first(folder / f"{name}{ending}" for name in dict.fromkeys(names))


def last_attempt_first(files: Iterable[Path]) -> list[Path]:
    """Those of a run's records that exist, by falling attempt number."""
    found = list(filter(has_content, files))
    if len(found) > 1:
        found.sort(key=lambda file: -origin_of(file).attempt)
    return found


def names_by_run_id(folder: Path) -> dict[str, list[str]]:
    """The names of the runs that have a file or folder here, by their ids."""
    try:
        changed = folder.stat().st_mtime
    except FileNotFoundError:
        return {}
    age = time.time() - changed
    return _listing(folder, changed, age > SETTLED_SECONDS or age)


@functools.lru_cache(64)
def _listing(folder: Path, *version: object) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in sorted(name.removesuffix(".json") for name in os.listdir(folder)):
        if names := split_name(name):
            found.setdefault(names[0], []).append(name)
    return found
