"""The zip file in which an export's records come back, and its import into the project."""

import json
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.explain import describe_changes
from replaybench.plan.made_from import RECORD_FORMAT, origin_of
from replaybench.plan.records import DIVERGENCE_FORMAT, Records, record_error
from replaybench.plan.runs import Run
from replaybench.plan.tuning import tune_finished_searches
from replaybench.settings import is_path
from replaybench.util.files import check_format, read_json, replacing, write_bytes
from replaybench.util.ownership import overwrite_error

FORMAT = 1
ABOUT = "archive.json"
MAX_BYTES = 200_000_000  # of one record, unpacked
KINDS = {"records": RECORD_FORMAT, "diverged": DIVERGENCE_FORMAT}  # each folder's newest format


def outcome_files(project: Project, suite: str) -> list[Path]:
    """Return a suite's records, and its notes of runs that diverged."""
    folder = project.report(suite)
    return sorted(file for kind in KINDS for file in folder.glob(f"{kind}/*.json"))


def write_archive(out: Path, suite: str, files: list[Path]) -> None:
    """Add files to the archive `out`. What it already holds stays."""
    members = {ABOUT: json.dumps({"format": FORMAT, "suite": suite}).encode()}
    if out.exists():
        try:
            earlier = suite_of(out)
        except ReplaybenchError:
            raise overwrite_error(out) from None
        if earlier != suite:
            raise ReplaybenchError(f"{out} has the records of {earlier}. Choose another --out.")
        with zipfile.ZipFile(out) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    members |= {f"{f.parent.name}/{f.name}": f.read_bytes() for f in files if f.exists()}
    with replacing(out) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def suite_of(archive: Path) -> str:
    """Return the name of the suite whose records an archive holds."""
    try:
        with zipfile.ZipFile(archive) as opened:
            about = json.loads(opened.read(ABOUT))
        check_format(about["format"], FORMAT, str(archive))
        return str(about["suite"])
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError) as error:
        raise ReplaybenchError(
            f"{archive} is not a whole archive of 'replaybench work' ({error}). Copy it again."
        ) from error


@dataclass
class Imported:
    """What importing an archive did."""

    filed: int = 0
    known: int = 0
    """How many records the project had already. It keeps its own."""
    stale: list[str] = field(default_factory=list)
    """For each new record that was made from other code or files than are here, what differs."""
    refused: dict[str, str] = field(default_factory=dict)
    """The reason for each refused record, by its name in the archive."""


def import_archive(archive: Path, records: Records) -> Imported:
    """Add to the project each record that its plan asks for. A refusal does not stop the rest."""
    project, suite, result = records.project, records.plan.name, Imported()
    runs = {run.run_id: run for run in records.plan.runs.values()}
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            kind = member.filename.partition("/")[0]
            if kind not in KINDS or member.is_dir():
                continue
            try:
                if member.file_size > MAX_BYTES:
                    raise ReplaybenchError(f"it is too large, at {member.file_size:,} bytes")
                content = opened.read(member)
                record = json.loads(content)
                run = _planned_run(record, kind, runs, project)
            except ReplaybenchError as error:
                result.refused[member.filename] = str(error)
                continue
            except (ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
                result.refused[member.filename] = f"it is damaged ({error})"
                continue
            code_hash = record["code_hash"]
            if any(project.root.glob(f"reports/*/{kind}/*-{run.run_id}-{code_hash}.json")):
                result.known += 1
                continue
            file = project.report(suite) / kind / f"{run.name_under(code_hash)}.json"
            write_bytes(file, content)
            result.filed += 1
            if changes := origin_of(file).changes(run, project):
                result.stale.append(describe_changes(changes, origin_of(file), run))
    tune_finished_searches(Records(project, records.plan))
    return result


def _planned_run(record: dict[str, Any], kind: str, runs: dict[str, Run], project: Project) -> Run:
    """Check a record against the plan, and return the planned run that it belongs to."""
    check_format(record["format"], KINDS[kind], "it")
    if kind == "records" and (error := record_error(record, checksum_needed=True)):
        raise ReplaybenchError(f"it is damaged ({error})")
    if not re.fullmatch("[0-9a-f]{8}", record["code_hash"]):
        raise ReplaybenchError("it is damaged (its code hash is not valid)")
    # For an unknown id, take the most similar run, so that the error can name what differs.
    run = runs.get(record["run_id"]) or min(
        runs.values(), key=lambda each: len(_differences(record, each)), default=None
    )
    if run is None:
        raise ReplaybenchError("the suite plans no run on this machine")
    if differences := _differences(record, run):
        raise ReplaybenchError(f"it has other settings than the plan: {'; '.join(differences[:4])}")
    is_same_run = run.run_id == record["run_id"]
    if not is_same_run or (kind == "records" and _has_other_data(record, run, project)):
        raise ReplaybenchError(f"it was made from other data than {run.settings.dataset} has here")
    return run


def _differences(record: dict[str, Any], run: Run) -> list[str]:
    """Describe the settings that differ. Paths may, since the run id covers their content."""
    planned = run.settings.flat()
    return [
        f"{key} is {value}, not {planned.get(key)}"
        for key, value in record["settings"].items()
        if value != planned.get(key) and not (is_path(key) and record["run_id"] == run.run_id)
    ]


def _has_other_data(record: dict[str, Any], run: Run, project: Project) -> bool:
    data = record["provenance"]["data"]
    cache = project.store(run.source.key) / "store.json"
    if data["fingerprint"] != run.source.fingerprint:
        return True
    fix = f"Delete {cache.parent} and run again."
    return cache.exists() and data["content"] != read_json(cache, "cache", 2, fix)["content"]
