"""The settings, records and user's files that go into a supplement, with private paths renamed."""

import contextlib
import io
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from replaybench.bundle import anonymity
from replaybench.bundle.bundler import Bundle, weights_name
from replaybench.config.project import PREDICTIONS, RESULT, SHIPPED, Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.made_from import origin_of
from replaybench.plan.records import Records, checksum, read_record
from replaybench.plan.runs import MadeFrom, Run
from replaybench.plan.sources import Sources, remember
from replaybench.plugins import registry
from replaybench.provenance.codehash import files_used
from replaybench.provenance.imports import PACKAGE
from replaybench.report.finished import FinishedRun, NotKeptError
from replaybench.report.measures import file_of
from replaybench.report.stats.results import gather
from replaybench.settings import is_path
from replaybench.settings.datasets import DATASETS, OWN_SIDE
from replaybench.util.files import digest, locate, read_json, write_bytes, write_json
from replaybench.util.yamlfile import read_yaml


class SupplementBundle(Bundle):
    """A project with one suite's records and all that they were made from, except images."""

    def __init__(self, records: Records, new: Project):
        super().__init__(records)
        self.new = new
        self.user_files, self.sources = registry.user_files(), Sources(self.project)
        self.new_paths: dict[str, str] = {}
        """The new name of each path that the settings give."""
        self.dataset_places: dict[str, str] = {}
        """Where a reviewer must put each dataset that has no download."""
        self.local_settings: dict[str, Any] = {"sources": {}, "reading": {}}

    def write(self) -> None:
        """Write the files into the new project."""
        root, runs = self.project.root, self.plan.runs.values()
        plugins = {plugin.name: plugin for run in runs for plugin in run.user_plugins}
        plugins |= registry.every("metric")
        for run in runs:
            self._add_models(run)
            self._add_dataset(run)
        for planned in self.plan.studies:
            if planned.study.quoted:
                self._add_user_file(locate(planned.study.quoted, root))
        gather(self.records)  # which brings the user's own metrics up to date
        for name in registry.every("metric"):
            file = file_of(self.records, name)
            if file.exists():
                self._add_user_file(file)
                self._add_inputs(read_json(file, "file", 1, "")["made_from"])
        for file in files_used(*(plugin.path for plugin in plugins.values())):
            if not file.is_relative_to(PACKAGE):
                self._add_user_file(file)
        with_predictions = self._runs_in_confusion_figures()
        for run in runs:
            self._add_record(run, run.name in with_predictions)
        if root != SHIPPED:
            for file in sorted(root.glob("workflow/**/*.*")):
                self._add_user_file(file)
        self._add_settings(plugins.values())
        for name, source in self.files.items():
            content = source if isinstance(source, bytes) else source.read_bytes()
            write_bytes(self.new.root / name, content)

    def _add_user_file(self, file: Path) -> None:
        if not file.is_relative_to(self.project.root) or self.user_files.name_of(file)[0] == "<":
            raise ReplaybenchError(
                f"the runs use {file}, which is not the project's. Move it into the project, and "
                "build again."
            )
        sides = {n for run in self.plan.runs.values() for n in (run.source.side, run.settings.side)}
        if anonymity.holds_images(file, sides):
            raise ReplaybenchError(
                f"the runs read images from {file}, and a supplement holds none. Take them from "
                "the stream instead, or leave those runs out of the suite."
            )
        self.add(file)

    def _add_models(self, run: Run) -> None:
        """Add local weights, and the project's notes of each model's revision and input format."""
        settings = run.settings
        for model, path, weights in (
            (settings.encoder, settings.encoder_weights, run.weights),
            (settings.backbone, settings.backbone_weights, run.backbone_weights),
        ):
            if path and weights:
                self.add_weights(weights)
                self.new_paths[path] = weights_name(weights)
            memo = self.project.dataset_memo(f"input-{digest([model, path])}")
            if memo.exists():
                new_key = digest([model, path and self.new_paths[path]])
                write_bytes(self.new.dataset_memo(f"input-{new_key}"), memo.read_bytes())
        for model in run.models:
            self.add(self.project.pin(model))

    def _add_dataset(self, run: Run) -> None:
        """Give a local dataset a place in the new project, and record its fingerprint there."""
        source, name = run.source, run.source.dataset
        built_in = DATASETS.get(name)
        if not source.path or (built_in and not source.variant):
            return
        place = f"data/{name if built_in else source.fingerprint[:6]}/{Path(source.path).name}"
        if built_in:
            self.local_settings["sources"][name] = place
        else:
            is_in_project = not Path(name).expanduser().is_absolute() and ".." not in name
            place = self.new_paths.setdefault(name, name if is_in_project else place)
        new_name = self.new_paths.get(name, name)
        for sides in {(built_in.side,)} if built_in else {(OWN_SIDE,), source.sides}:
            remember(self.new, replace(self.sources.source(name, *sides), dataset=new_name))
        if source.validating:
            remember(self.new, replace(source, dataset=new_name))
        for key, reading in self.project.machine.reading.items():
            if key == name or str(self.project.root / os.path.expanduser(key)) == source.path:
                self.local_settings["reading"][place] = reading.model_dump(exclude_none=True)
        self.dataset_places[name] = place

    def _runs_in_confusion_figures(self) -> set[str]:
        names = set[str]()
        for planned in self.plan.studies:
            if any(figure.kind == "confusion" for figure in planned.study.figures or ()):
                for cell in planned.cells:
                    names.update(*(candidate.finals for candidate in cell.candidates))
        return names

    def _add_record(self, run: Run, with_predictions: bool) -> None:
        """Add a run's record without its commit, and with new paths, which run ids do not cover."""
        status = self.records.status(run.name)
        file = status.file
        if not file:
            return
        record = read_record(file) if status.record else read_json(file, "note", 1, "")
        paths = {key: value for key, value in run.settings.flat().items() if is_path(key)}
        record["settings"] |= self._with_new_paths(paths)  # another suite may have made it
        if "provenance" in record:
            record["provenance"] |= {"commit": None, "uncommitted_code": None}
        name = run.name_under(record["code_hash"])
        folder = self.new.runs / name
        if with_predictions and status.record:
            finished = FinishedRun.at(self.project, file, record)
            with contextlib.suppress(NotKeptError):  # they may not be on this machine
                if len(finished.predictions):
                    write_bytes(folder / PREDICTIONS, (finished.folder / PREDICTIONS).read_bytes())
                    record.setdefault("class_names", list(finished.store.class_names))
        if "checksum" in record:
            record["checksum"] = checksum(record)
        if folder.exists():
            write_json(folder / RESULT, record)
        write_json(self.new.report(self.plan.name) / file.parent.name / f"{name}.json", record)
        self._add_inputs(origin_of(file).made_from)

    def _add_inputs(self, made_from: MadeFrom) -> None:
        """Add the user's files and folders that a record lists as its inputs."""
        for entry, value in made_from.items():
            kind, _, name = entry.partition(" ")
            if kind == "variable" and value:
                raise ReplaybenchError(f"the runs read the variable {name}. Make it an option.")
            if kind not in ("code", "file", "path", "link", "folder"):
                continue
            path = self.user_files.path_of(name)
            if path and path.is_file():
                self._add_user_file(path)
            elif path and path.is_dir() and path.is_relative_to(self.project.root):
                if kind == "folder":
                    for inner in self.user_files.names_in(path):
                        self._add_placeholder(path / inner)
                self._add_placeholder(path)

    def _add_placeholder(self, path: Path) -> None:
        """Add an empty file or folder for a path that the runs saw, but did not read."""
        name = path.relative_to(self.project.root)
        if not path.is_dir():
            self.files.setdefault(str(name), b"")
        elif not any(added.startswith(f"{name}/") for added in self.files):
            self.files[str(name / ".keep")] = b""

    def _with_new_paths(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._with_new_paths(each, str(name)) for name, each in value.items()}
        if isinstance(value, list):
            return [self._with_new_paths(each, key) for each in value]
        if is_path(key) and isinstance(value, str):
            return self.new_paths.get(value, value)
        return value

    def _add_settings(self, plugins: Iterable[registry.Plugin]) -> None:
        """Add a params.yaml with only this suite and its studies, and a local.yaml. Comments go."""
        params = read_yaml(self.project.root / "params.yaml")
        all_studies, names = params.get("studies") or {}, list(self.plan.suite.studies)
        for name in names:  # the list grows by each study that one of these extends
            if base := all_studies.get(name, {}).get("extends"):
                names.append(base)
        studies = {name: study for name, study in all_studies.items() if name in names}
        variants = params.get("variants") or {}
        own: dict[str, list[str]] = {}
        for plugin in plugins:
            own.setdefault(f"{plugin.kind}s", []).append(self.user_files.name_of(plugin.path))
        suite = self.plan.suite.model_dump(exclude_defaults=True, exclude={"scoreboard"})
        if self.plan.suite.reuse_baselines:  # whose records are now in the suite's own folder
            suite |= {"reuse_baselines": False, "on_code_change": "keep"}
        new_params = {
            "suite": self.plan.name,
            "suites": {self.plan.name: suite},
            "own": own,
            "variants": {name: each for name, each in variants.items() if name in repr(studies)},
            "studies": studies,
        }
        self.files["params.yaml"] = _as_yaml(self._with_new_paths(new_params))
        self.files["local.yaml"] = _as_yaml(self.local_settings)


def _as_yaml(content: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    YAML().dump({key: value for key, value in content.items() if value}, file)
    return file.getvalue()
