"""`replaybench supplement`: an anonymous archive for a paper's reviewers.

The archive is a new project, from which they can rebuild the tables and verify the runs. Paths
outside the old project get new names, and the report is written afresh.
"""

import shutil
import tempfile
from pathlib import Path

from replaybench.bundle import anonymity, own_wheel, wheels
from replaybench.bundle.supplement_contents import SupplementBundle
from replaybench.config.project import SHIPPED, Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.checks import checked_plan
from replaybench.plan.pending import runs_left
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plan.studies import adopt_user_plugins
from replaybench.plan.tuning import tune_finished_searches
from replaybench.provenance.codehash import modules_imported
from replaybench.provenance.imports import PACKAGE
from replaybench.report import manifest
from replaybench.report.stages import whole_report
from replaybench.util.files import write_bytes
from replaybench.util.ownership import is_sealed_zip, overwrite_error, sealed_zip

README = """# Supplement

This folder has the code, settings and records behind the results, and `reports/{suite}/index.html`
shows them. It needs Linux and Python 3.11.4 or later.

```sh
python3 -m venv .venv && . .venv/bin/activate
pip install --requirement requirements.txt
replaybench report {suite}
replaybench verify {suite} --run {run}
```

`report` rebuilds every table and figure from the records, and needs no data. `verify` trains that
run again from nothing, and compares it with its record. Leave out `--run` to verify every run, or
give `--minutes 10` for the cheapest ones.
"""
DATA = "\nNo images are included. To verify a run on `{name}`, put that dataset at `{place}`.\n"


def write_supplement(records: Records, out: Path) -> str:
    """Write the zip file `out`, and return a line for the user."""
    if out.exists() and not is_sealed_zip(out):
        raise overwrite_error(out)
    finished = [run for name, run in records.plan.runs.items() if records.status(name).record]
    if not finished:
        raise ReplaybenchError(f"no run of {records.plan.name} has finished. Build it first.")
    with tempfile.TemporaryDirectory() as scratch:
        new = Project(Path(scratch).resolve())
        bundle = SupplementBundle(records, new)
        bundle.write()
        _write_instructions(bundle, finished)
        _write_report(records, new)
        shutil.rmtree(new.work, ignore_errors=True)
        (new.report(records.plan.name) / manifest.PDF).unlink(missing_ok=True)
        paths = [path for path in sorted(new.root.rglob("*")) if path.is_file()]
        files = {str(path.relative_to(new.root)): path.read_bytes() for path in paths}
    wheel = own_wheel.wheel_files()
    anonymity.require_anonymous(files | own_wheel.edited_files(wheel), records.project.root)
    files[own_wheel.WHEEL] = sealed_zip(wheel)
    write_bytes(out, sealed_zip({f"supplement/{name}": data for name, data in files.items()}))
    left = len(runs_left(records))
    gaps = f" {left} runs have not finished." if left else ""
    return f"Wrote {out}: {len(finished)} records, {out.stat().st_size / 1e6:.1f} MB.{gaps}"


def _write_instructions(bundle: SupplementBundle, finished: list[Run]) -> None:
    """Write the README, and the files that install and run the new project."""
    root = bundle.new.root
    modules = [module for file in root.rglob("*.py") for module in modules_imported(file)]
    libraries = wheels.distributions_of(modules)
    easiest = min(finished, key=lambda run: (bool(run.source.path), len(run.ancestors)))
    readme = README.format(suite=bundle.plan.name, run=easiest.run_id)
    for name, place in bundle.dataset_places.items():
        readme += DATA.format(name=Path(name).name, place=place)
    requirements = ["-c constraints.txt", f"./{own_wheel.WHEEL}", *libraries]
    texts = {
        "README.md": readme,
        "requirements.txt": "\n".join(requirements) + "\n",
        "constraints.txt": "\n".join(wheels.pinned_versions(libraries)) + "\n",
        "Snakefile": (PACKAGE / "cli" / "template" / "Snakefile").read_text(),
        "profiles/default/config.yaml": (SHIPPED / "profiles/default/config.yaml").read_text(),
    }
    for name, text in texts.items():
        write_bytes(root / name, text.encode())


def _write_report(records: Records, new: Project) -> None:
    """Write the new project's report, and check that every record is still current there."""
    try:
        plan = checked_plan(new, records.plan.name)
        tune_finished_searches(Records(new, plan))
        rebuilt = Records(new, plan)
        whole_report(rebuilt)
        lost = len(runs_left(rebuilt)) - len(runs_left(records))
    finally:
        adopt_user_plugins(records.project.root)
    if lost > 0:
        raise ReplaybenchError(
            f"{lost} records would not count outside this project. Keep all that your plugins "
            "read inside it, and build again."
        )
