"""`replaybench export`: pack a suite's unfinished runs for a machine with no network."""

import gzip
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from replaybench.bundle import launcher, wheels
from replaybench.bundle.bundler import studies_named
from replaybench.bundle.export_contents import ExportBundle
from replaybench.bundle.tar_parts import write_parts
from replaybench.errors import ReplaybenchError
from replaybench.plan.progress import not_run
from replaybench.plan.records import Records
from replaybench.runner.benchmark import measured_speed
from replaybench.runner.job_plan import WHOLE_QUEUE, JobPlan
from replaybench.runner.priority import cheapest_verdict_first, seconds_for
from replaybench.util.console import duration
from replaybench.util.files import digest, replacing, write_json

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
SMALLEST_PART = 10_000


def export(
    records: Records, out: Path, part_size: str, studies: Sequence[str], pythons: Sequence[str]
) -> list[str]:
    """Write an export into the new folder `out`, and return lines for the user.

    With `studies`, only those of the suite are exported. Wheels are included for each version in
    `pythons`.
    """
    size = _parse_size(part_size)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise ReplaybenchError(f"{out} is not an empty folder. Choose another --out.")
    chosen = studies_named(records.plan, studies) or records.plan.studies
    records = Records(records.project, replace(records.plan, studies=chosen))
    speed, bundle = measured_speed(records.project.machine), ExportBundle(records)
    queue = [each for each in cheapest_verdict_first(records, speed) if bundle.add_run(each)]
    lines = not_run(records.plan, records.plan.skipped | bundle.unavailable)
    if not queue:
        lines.append(f"{records.plan.name} has no run that is left to do, so nothing was written.")
        return lines
    job_plan = JobPlan(bundle.portable_plan(), jobs={WHOLE_QUEUE: queue}, copy=bundle.snapshot)
    bundle.files["plan.json.gz"] = gzip.compress(job_plan.to_json(), mtime=0)
    files = {os.path.normpath(f"project/{name}"): file for name, file in bundle.files.items()}

    required = wheels.requirements(bundle.modules)
    other_modules = sorted(bundle.modules - {"torch", "numpy", *required})
    with tempfile.TemporaryDirectory() as scratch, replacing(out.resolve()) as folder:
        downloaded = wheels.download_wheels(required.values(), pythons, Path(scratch))
        for wheel_files in downloaded.values():
            files |= {f"wheels/{file.name}": file for file in wheel_files}
        folder.mkdir()
        parts = write_parts(files, folder, size)
        manifest = {
            "format": launcher.FORMAT,
            "id": digest(parts),
            "suite": records.plan.name,
            "parts": parts,
            "wheels": {tag: [file.name for file in each] for tag, each in downloaded.items()},
            "requirements": required,
            "other_modules": other_modules,
        }
        write_json(folder / launcher.MANIFEST, manifest)
        shutil.copy(launcher.__file__, folder / "replaybench")
        (folder / "replaybench").chmod(0o755)

    total = sum(part["bytes"] for part in parts) / 1e6
    time = duration(seconds_for(records, speed, queue))
    needed = ["Python 3.11 or later", "torch 2.11 or later", "numpy", *other_modules]
    lines.append(
        f"Wrote {len(queue)} runs ({time} of a core here) in {len(parts)} parts, {total:.1f} MB."
    )
    lines.append(f"The other machine needs {', '.join(needed)}.")
    named = " ".join(required.values())
    if downloaded:
        lines.append(f"Included, for Python {', '.join(downloaded)}: {named}")
    else:
        lines.append(f"It also needs these, which are not included: {named}")
    command = shlex.join([str(out / "replaybench"), "work", str(out)])
    lines.append(f"There, run: {command} --minutes 60 --out records.zip")
    return lines


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg]i?|)b?", text.strip().lower())
    size = int(float(match[1]) * UNITS[match[2]]) if match else 0
    if size < SMALLEST_PART:
        raise ReplaybenchError(f"--part-size cannot be {text}. Give 10kB or more, such as 60MB.")
    return size
