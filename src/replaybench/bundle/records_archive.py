"""The small archive in which a worker's records come home."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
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
MOST_BYTES = 200_000_000  # of one record, unpacked
KINDS = {"records": RECORD_FORMAT, "diverged": DIVERGENCE_FORMAT}


def outcome_files(project: Project, suite: str) -> list[Path]:
    folder = project.report(suite)
    return sorted(file for kind in KINDS for file in folder.glob(f"{kind}/*.json"))


def write_archive(out: Path, suite: str, files: list[Path]) -> None:
    """What an earlier call has put there stays."""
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
    """File each record that the plan asks for. One that is refused does not hold back the rest."""
    project, suite, result = records.project, records.plan.name, Imported()
    runs = {run.run_id: run for run in records.plan.runs.values()}
    with zipfile.ZipFile(archive) as opened:
        for kind, member in _members(opened):
            try:
                content = _read(opened, member)
                run, code_hash = _checked(json.loads(content), kind, runs, project)
            except ReplaybenchError as error:
                result.refused[member.filename] = str(error)
                continue
            except (ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
                result.refused[member.filename] = f"it is damaged ({error})"
                continue
            name = run.name_under(code_hash)
            if any(project.root.glob(f"reports/*/{kind}/*-{run.run_id}-{code_hash}.json")):
                result.known += 1
                continue
            write_bytes(file := project.report(suite) / kind / f"{name}.json", content)
            result.filed += 1
            if changes := origin_of(file).changes(run, project):
                result.stale.append(describe_changes(changes, origin_of(file), run))
    tune_finished_searches(Records(project, records.plan))
    return result


def _members(archive: zipfile.ZipFile) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    for member in archive.infolist():
        kind = member.filename.partition("/")[0]
        if kind in KINDS and not member.is_dir():
            yield kind, member


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > MOST_BYTES:
        raise ReplaybenchError(f"it has {member.file_size:,} bytes, which no record has")
    return archive.read(member)


def _checked(
    record: dict[str, Any], kind: str, runs: dict[str, Run], project: Project
) -> tuple[Run, str]:
    """The planned run that the record is of, and the hash of the code that made it."""
    check_format(record["format"], KINDS[kind], "it")
    if kind == "records" and (fault := record_error(record, checksum_needed=True)):
        raise ReplaybenchError(f"it is damaged ({fault})")
    if not re.fullmatch("[0-9a-f]{8}", record["code_hash"]):
        raise ReplaybenchError("it is damaged (its code hash is none)")
    run = runs.get(record["run_id"]) or min(
        runs.values(), key=lambda each: len(_differences(record, each)), default=None
    )
    if run is None:
        raise ReplaybenchError("the suite plans no run on this machine")
    if differences := _differences(record, run):
        raise ReplaybenchError(f"it has other settings than the plan: {'; '.join(differences[:4])}")
    if run.run_id != record["run_id"] or (kind == "records" and _other_data(record, run, project)):
        raise ReplaybenchError(f"it was made from other data than {run.settings.dataset} has here")
    return run, record["code_hash"]


def _differences(record: dict[str, Any], run: Run) -> list[str]:
    """Files are left out: they count by their content, which the run id covers."""
    planned = run.settings.flat()
    return [
        f"{key} is {value}, not {planned.get(key)}"
        for key, value in record["settings"].items()
        if value != planned.get(key) and not (is_path(key) and record["run_id"] == run.run_id)
    ]


def _other_data(record: dict[str, Any], run: Run, project: Project) -> bool:
    data, store = record["provenance"]["data"], project.store(run.source.key) / "store.json"
    if data["fingerprint"] != run.source.fingerprint:
        return True
    cure = f"Delete {store.parent} and run again."
    return store.exists() and data["content"] != read_json(store, "store", 2, cure)["content"]
