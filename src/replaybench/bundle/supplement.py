"""One anonymous archive from which a paper's reviewers can rebuild its tables and check its runs.

It is a new project. Paths outside the old one get new names, and its report is written afresh.
"""

import contextlib
import io
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from replaybench.bundle import anonymity, own_wheel
from replaybench.config.project import PREDICTIONS, RESULT, SHIPPED, Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.checks import checked_plan
from replaybench.plan.made_from import origin_of
from replaybench.plan.pending import runs_left
from replaybench.plan.records import Records, checksum, read_record
from replaybench.plan.runs import MadeFrom, Run
from replaybench.plan.sources import Sources, remember
from replaybench.plan.studies import adopt_user_plugins
from replaybench.plan.tuning import tune_finished_searches
from replaybench.plugins import registry
from replaybench.provenance.codehash import files_used, modules_imported
from replaybench.provenance.imports import PACKAGE
from replaybench.provenance.user_files import OBSERVED
from replaybench.report import manifest
from replaybench.report.finished import FinishedRun, NotKeptError
from replaybench.report.measures import file_of
from replaybench.report.stages import whole_report
from replaybench.report.stats.results import gather
from replaybench.settings import is_path
from replaybench.settings.datasets import DATASETS, OWN_SIDE
from replaybench.util.files import digest, locate, read_json, write_bytes, write_json
from replaybench.util.ownership import is_sealed_zip, overwrite_error, sealed_zip
from replaybench.util.yamlfile import read_yaml

TOP = "supplement"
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
    """Return a line for the user."""
    project, suite = records.project, records.plan.name
    if out.exists() and not is_sealed_zip(out):
        raise overwrite_error(out)
    if not (
        finished := [run for name, run in records.plan.runs.items() if records.status(name).record]
    ):
        raise ReplaybenchError(f"no run of {suite} has finished. Build it first.")
    with tempfile.TemporaryDirectory() as scratch:
        Supplement(records, folder := Path(scratch).resolve()).write(finished)
        try:
            rebuilt = Records(new := Project(folder), checked_plan(new, suite))
            tune_finished_searches(rebuilt)
            whole_report(rebuilt := Records(new, rebuilt.plan))
            lost = len(runs_left(rebuilt)) - len(runs_left(records))
        finally:
            adopt_user_plugins(project.root)
        if lost > 0:
            raise ReplaybenchError(
                f"{lost} records would not count outside this project. Keep all that your parts "
                "read inside it, and build again."
            )
        kept = (file for file in sorted(folder.rglob("*")) if file.is_file())
        files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in kept}
    files = {n: c for n, c in files.items() if not n.startswith(".work") and manifest.PDF not in n}
    wheel = own_wheel.wheel_files()
    anonymity.refuse_telltales(files | own_wheel.edited(wheel), project.root)
    files[own_wheel.WHEEL] = sealed_zip(wheel)
    write_bytes(out, sealed_zip({f"{TOP}/{name}": content for name, content in files.items()}))
    gaps = f" {left} runs have not finished." if (left := len(runs_left(records))) else ""
    return f"Wrote {out}: {len(finished)} records, {out.stat().st_size / 1e6:.1f} MB.{gaps}"


class Supplement:
    def __init__(self, records: Records, folder: Path):
        self.records, self.plan, self.root = records, records.plan, records.project.root
        self.new, self.files = Project(folder), registry.user_files()
        self.moved: dict[str, str] = {}
        """The new name of each path that the settings give."""
        self.sources = Sources(records.project)
        self.notes: dict[str, str] = {}
        self.local: dict[str, Any] = {"sources": {}, "reading": {}}
        self.in_confusion_figures = {
            name
            for study in self.plan.studies
            if any(figure.kind == "confusion" for figure in study.study.figures or ())
            for cell in study.cells
            for candidate in cell.candidates
            for name in candidate.finals
        }

    def write(self, finished: list[Run]) -> None:
        runs = list(self.plan.runs.values())
        own = {part.name: part for run in runs for part in run.user_plugins}
        own |= registry.every("metric")
        for run in runs:
            self._add_data(run)
        for name in filter(None, (study.study.quoted for study in self.plan.studies)):
            self._add_file(locate(name, self.root))
        gather(self.records)  # which brings the user's own metrics up to date
        for file in filter(
            Path.exists, (file_of(self.records, name) for name in registry.every("metric"))
        ):
            self._add_file(file)
            self._add_used(read_json(file, "file", 1, "")["made_from"])
        for part in own.values():
            for file in files_used(part.path):
                if not file.is_relative_to(PACKAGE):
                    self._add_file(file)
        for run in runs:
            self._add_outcome(run)
        for file in sorted(self.root.glob("workflow/**/*.*")) if self.root != SHIPPED else ():
            self._add_file(file)
        self._add_settings(own)
        code = (file for file in self.new.root.rglob("*.py"))
        direct, pinned = own_wheel.pins(m for file in code for m in modules_imported(file))
        first = min(finished, key=lambda run: (bool(run.source.path), len(run.ancestors)))
        texts = {
            "README.md": README.format(suite=self.plan.name, run=first.run_id)
            + "".join(self.notes.values()),
            "requirements.txt": "\n".join(
                ["-c constraints.txt", f"./{own_wheel.WHEEL}", *direct, ""]
            ),
            "constraints.txt": "\n".join([*pinned, ""]),
            "Snakefile": (PACKAGE / "cli" / "template" / "Snakefile").read_text(),
            "profiles/default/config.yaml": (SHIPPED / "profiles/default/config.yaml").read_text(),
        }
        for name, text in texts.items():
            write_bytes(self.new.root / name, text.encode())

    def _add_file(self, file: Path) -> None:
        if not file.is_relative_to(self.root) or self.files.name_of(file).startswith("<"):
            raise ReplaybenchError(
                f"the runs use {file}, which is not the project's. Move it into the project, and "
                "build again."
            )
        sides = {n for r in self.plan.runs.values() for n in (r.source.side, r.settings.side)}
        if anonymity.holds_images(file, sides):
            raise ReplaybenchError(
                f"the runs read images from {file}, and a supplement holds none. Take them from "
                "the stream instead, or leave those runs out of the suite."
            )
        write_bytes(self.new.root / file.relative_to(self.root), file.read_bytes())

    def _add_data(self, run: Run) -> None:
        source, s, machine = run.source, run.settings, self.records.project.machine
        for key, weights in (
            ("encoder_weights", run.weights),
            ("backbone_weights", run.backbone_weights),
        ):
            if weights and (given := getattr(s, key)) not in self.moved:
                here = Path(weights.path)
                self.moved[given] = f"weights/{weights.fingerprint}/{here.name}"
                for name in here.name, "config.json", "preprocessor_config.json":
                    if here.with_name(name).is_file():
                        there = (self.new.root / self.moved[given]).with_name(name)
                        write_bytes(there, here.with_name(name).read_bytes())
        for model, file in (s.backbone, s.backbone_weights), (s.encoder, s.encoder_weights):
            if (
                memo := self.records.project.dataset_memo(f"input-{digest([model, file])}")
            ).exists():
                renamed = digest([model, file and self.moved[file]])
                write_bytes(self.new.dataset_memo(f"input-{renamed}"), memo.read_bytes())
        for model in run.models:
            if (pin := self.records.project.pin(model)).exists():
                write_bytes(self.new.pin(model), pin.read_bytes())
        name, named = source.dataset, DATASETS.get(source.dataset)
        if not source.path or (named and not source.variant):
            return
        place = f"data/{source.fingerprint[:6] if not named else name}/{Path(source.path).name}"
        if named:
            self.local["sources"][name] = place
        else:
            inside = not Path(name).expanduser().is_absolute() and ".." not in name
            place = self.moved.setdefault(name, name if inside else place)
        for sides in {(named.side,)} if named else {(OWN_SIDE,), source.sides}:
            found = self.sources.source(name, *sides)
            remember(self.new, replace(found, dataset=self.moved.get(name, name)))
        if source.validating:
            remember(self.new, replace(source, dataset=self.moved.get(name, name)))
        for key, reading in machine.reading.items():
            if key == name or str(self.root / os.path.expanduser(key)) == source.path:
                self.local["reading"][place] = reading.model_dump(exclude_none=True)
        self.notes[name] = DATA.format(name=Path(name).name, place=place)

    def _add_outcome(self, run: Run) -> None:
        """A path is no part of a run's id, so a record stays true with another."""
        file = self.records.status(run.name).file
        if not file:
            return
        record = (
            read_record(file) if file.parent.name == "records" else read_json(file, "note", 1, "")
        )
        paths = {key: value for key, value in run.settings.flat().items() if is_path(key)}
        record["settings"] |= self._renamed(paths)  # another suite may have made it
        if "provenance" in record:
            record["provenance"] |= {"commit": None, "uncommitted_code": None}
        folder = self.new.runs / run.name_under(record["code_hash"])
        if run.name in self.in_confusion_figures and file.parent.name == "records":
            self._add_predictions(FinishedRun.at(self.records.project, file, record), folder)
        if "checksum" in record:
            record["checksum"] = checksum(record)
        if folder.exists():
            write_json(folder / RESULT, record)
        name = f"{run.name_under(record['code_hash'])}.json"
        write_json(self.new.report(self.plan.name) / file.parent.name / name, record)
        self._add_used(origin_of(file).made_from)

    def _add_predictions(self, run: FinishedRun, folder: Path) -> None:
        """If they are here. Its record gets the names of the classes, which label the figure."""
        with contextlib.suppress(NotKeptError):
            if len(run.predictions):
                write_bytes(folder / PREDICTIONS, (run.folder / PREDICTIONS).read_bytes())
                run.record.setdefault("class_names", list(run.store.class_names))

    def _add_used(self, made_from: MadeFrom) -> None:
        for entry, value in made_from.items():
            kind, _, name = entry.partition(" ")
            if kind not in OBSERVED or kind == "cache":
                continue
            path = (
                self.files.path_of(name) if kind not in ("variable", "package", "place") else None
            )
            if kind == "variable" and value:
                raise ReplaybenchError(f"the runs read the variable {name}. Make it an option.")
            if path and path.is_file():
                self._add_file(path)
            elif path and path.is_dir() and path.is_relative_to(self.root):
                for inner in self.files.names_in(path) if kind == "folder" else ():
                    self._add_name(path / inner)
                self._add_name(path)

    def _add_name(self, path: Path) -> None:
        """The runs saw that it is there, and read nothing in it."""
        there = self.new.root / path.relative_to(self.root)
        if not there.exists():
            write_bytes(there / ".keep" if path.is_dir() else there, b"")

    def _renamed(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._renamed(each, str(name)) for name, each in value.items()}
        if isinstance(value, list):
            return [self._renamed(each, key) for each in value]
        return self.moved.get(value, value) if is_path(key) and isinstance(value, str) else value

    def _add_settings(self, own: dict[str, registry.Plugin]) -> None:
        """Only the suite's studies, and without comments."""
        params, suite = read_yaml(self.root / "params.yaml"), self.plan.suite
        written, names = params.get("studies") or {}, list(suite.studies)
        for name in names:
            names += filter(None, [written.get(name, {}).get("extends")])
        studies = {name: study for name, study in written.items() if name in names}
        text, variants = repr(studies), params.get("variants") or {}
        listed: dict[str, list[str]] = {}
        for part in own.values():
            listed.setdefault(f"{part.kind}s", []).append(self.files.name_of(part.path))
        kept: dict[str, Any] = {
            "suite": self.plan.name,
            "suites": {
                self.plan.name: suite.model_dump(exclude_defaults=True, exclude={"scoreboard"})
            },
            "own": listed,
            "variants": {name: values for name, values in variants.items() if name in text},
            "studies": studies,
        }
        if suite.reuse_baselines:  # whose records now stand in the suite's own folder
            kept["suites"][self.plan.name] |= {"reuse_baselines": False, "on_code_change": "keep"}
        for name, content in ("params.yaml", self._renamed(kept)), ("local.yaml", self.local):
            YAML().dump(
                {key: value for key, value in content.items() if value}, file := io.BytesIO()
            )
            write_bytes(self.new.root / name, file.getvalue())
