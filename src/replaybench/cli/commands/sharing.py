"""Commands that take a project to another machine or to reviewers, and bring records back."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from replaybench.bundle import launcher, wheels
from replaybench.cli.arguments import Minutes, StudyNames, SuiteName, load_records
from replaybench.errors import ReplaybenchError


def export(
    out: Annotated[Path, Option(help="A new folder, to be copied to the other machine.")],
    suite: SuiteName = None,
    part_size: Annotated[str, Option(help="The largest size of any one file.")] = "60MB",
    study: StudyNames = None,
    python: Annotated[list[str] | None, Option(help="Wheels for this version only.")] = None,
    no_wheels: Annotated[bool, Option("--no-wheels", help="Include no dependencies.")] = False,
) -> None:
    """Pack a suite's unfinished runs, with their code and data, for a machine with no network."""
    records = load_records(suite)
    from replaybench.bundle.export import export

    pythons = () if no_wheels else python or wheels.PYTHONS
    print(*export(records, out, part_size, study or (), pythons), sep="\n")


def work(
    folder: Annotated[Path, Argument(help="The folder that 'export' wrote.")],
    minutes: Minutes = None,
    out: Annotated[Path, Option(help="The archive for the records.")] = Path("records.zip"),
    scratch: Annotated[Path | None, Option(help="FOLDER/scratch by default.")] = None,
) -> None:
    """Train an export's runs on every GPU, or else every core. The same command resumes them."""
    command = [sys.executable, "-P", launcher.__file__, "work", str(folder)]
    for option, value in {"--minutes": minutes, "--out": out, "--scratch": scratch}.items():
        if value is not None:
            command.append(f"{option}={value}")
    os.execv(sys.executable, command)


def import_(archive: Annotated[Path, Argument(help="The archive that 'work' wrote.")]) -> None:
    """Check an archive's records against the plan, and add them to the project."""
    from replaybench.bundle.records_archive import import_archive, suite_of

    suite = suite_of(archive)
    records = load_records(suite)
    result = import_archive(archive, records)
    print(f"Filed {result.filed} runs in reports/{suite}; {result.known} were known.")
    if result.stale:
        fate = "marked" if records.plan.suite.on_code_change == "keep" else "trained again"
        print(f"Here, {result.stale[0]}: {len(result.stale)} of them will be {fate}.")
    if result.filed:
        print(f"For the report, run: replaybench report {suite}")
    if result.refused:
        lines = [f"  {name}: {cause.rstrip('.')}." for name, cause in result.refused.items()]
        fix = "Restore the study and data that were exported, or copy the archive again."
        raise ReplaybenchError("\n".join(["these were refused:", *lines, fix]))


def supplement(
    out: Annotated[Path, Option(help="The zip file to write.")], suite: SuiteName = None
) -> None:
    """Write an anonymous archive from which reviewers can rebuild the tables and verify runs."""
    from replaybench.bundle.supplement import write_supplement

    print(write_supplement(load_records(suite), out.expanduser()))
