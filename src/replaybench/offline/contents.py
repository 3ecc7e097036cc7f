"""The files that a queue needs on a machine that has nothing."""

import json
import logging
import sys
from dataclasses import replace
from pathlib import Path

from replaybench.errors import UnavailableError
from replaybench.jobs.runner.commit import EXPORTED, commit_of
from replaybench.jobs.runner.paths import RunPaths
from replaybench.jobs.runner.prepare import ensure_pretrained, ensure_store, ensure_stream
from replaybench.models import pretrained
from replaybench.plan.grid import Plan
from replaybench.plan.pending import QueuedRun
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plan.sources import Weights
from replaybench.spec import parts, sizes
from replaybench.spec.codehash import files_used, modules_imported
from replaybench.spec.imports import PACKAGE

log = logging.getLogger(__name__)
EARLIER = "earlier"
"""The suite under which the records that were made before the export travel."""
BESIDE_WEIGHTS = ("config.json", "preprocessor_config.json")


class Contents:
    """Collects `files`: code/ holds the package, project/ a project and cache/ the models."""

    def __init__(self, records: Records):
        self.records, self.project, self.plan = records, records.project, records.plan
        self.files: dict[str, Path | bytes] = {
            "project/params.yaml": b"",
            f"project/{EXPORTED}": json.dumps(commit_of(self.project.root)).encode(),
        }
        self.unavailable: dict[str, str] = {}
        self.modules: set[str] = set()
        """What the runs import beyond the standard library and the package."""
        self._seen: set[object] = set()
        for file in sorted(PACKAGE.rglob("*")):
            inside = file.relative_to(PACKAGE)
            if file.is_file() and not {"shipped", "__pycache__"} & set(inside.parts):
                self.files[f"code/replaybench/{inside}"] = file

    def add(self, queued: QueuedRun) -> bool:
        """Add all that the run needs. Return whether that could be had."""
        names = list(queued.options)
        if queued.study:
            study = next(study for study in self.plan.studies if study.name == queued.study)
            names += study.cells[queued.cell].trials
        if any(self.plan.runs[name].needs & self.unavailable.keys() for name in names):
            return False
        try:
            for name in names:
                if record := self.records.find(name):
                    self.files[f"project/reports/{EARLIER}/records/{record.name}"] = record
                elif marker := self.records.divergence(name):
                    self.files[f"project/reports/{EARLIER}/diverged/{marker.name}"] = marker
                else:
                    self._add_inputs(self.plan.runs[name])
        except UnavailableError as error:
            self.unavailable[error.needed] = str(error)
            return False
        return True

    def portable_plan(self) -> Plan:
        """The plan with the user's own files named by their places in the export."""
        own: dict[str, list[str]] = {}
        for number, (kind, path) in enumerate(parts.own_files_by_kind()):
            own.setdefault(f"{kind}s", []).append(f"own/{number}/{path.name}")
            for file in files_used(path):
                if not file.is_relative_to(PACKAGE):
                    self.files[f"project/own/{number}/{file.relative_to(path.parent)}"] = file
        runs = {name: _portable(run) for name, run in self.plan.runs.items()}
        return replace(self.plan, own=own, runs=runs, skipped=self.plan.skipped | self.unavailable)

    def _is_new(self, key: object) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def _add_inputs(self, run: Run) -> None:
        if not self._is_new(run.name):
            return
        if run.parent:
            parent = RunPaths.in_project(self.project, run.parent, for_weights=True)
            if parent.finished:
                self._add_folder(parent.folder)
            else:
                self._add_inputs(run.parent)
        else:
            self._add_backbone(run)
        if run.features:
            self._add_features(run)
        if self._is_new(run.source.key):
            self._add_folder(ensure_store(self.project, run.source))
        self._add_file(ensure_stream(self.project, run))
        self._add_modules(run)

    def _add_backbone(self, run: Run) -> None:
        if run.backbone_weights:
            self._add_weights(run.backbone_weights)
        elif run.backbone_model and self._is_new((run.backbone_model, run.settings.pretrained)):
            self._add_model(run, run.backbone_model)

    def _add_features(self, run: Run) -> None:
        s, folder = run.settings, self.project.features(str(run.features))
        if not self._is_new(folder):
            return
        if folder.exists():
            return self._add_folder(folder)
        if s.encoder != "pixels":
            self.modules.add("timm")
        if run.weights:
            self._add_weights(run.weights)
        elif run.encoder_model:
            self._add_model(run, run.encoder_model)

    def _add_model(self, run: Run, name: str) -> None:
        ensure_pretrained(self.project, run, name)
        self.files |= {f"cache/{k}": file for k, file in pretrained.cached_files(name).items()}

    def _add_weights(self, weights: Weights) -> None:
        here, there = Path(weights.path), Path("project", _moved(weights).path)
        for name in (here.name, *BESIDE_WEIGHTS):
            if here.with_name(name).is_file():
                self.files[str(there.with_name(name))] = here.with_name(name)

    def _add_folder(self, folder: Path) -> None:
        for file in sorted(folder.iterdir()):
            self._add_file(file)

    def _add_file(self, file: Path) -> None:
        self.files[f"project/{file.relative_to(self.project.root)}"] = file

    def _add_modules(self, run: Run) -> None:
        if sizes.is_vit(run.settings.backbone) or sizes.from_timm(run.settings.backbone):
            self.modules.add("timm")
        if run.settings.augmentation != "crop_flip":
            self.modules.add("kornia" if run.settings.augmentation == "simclr" else "torchvision")
        for part in parts.of_run(run.settings):
            if not self._is_new(part.path):
                continue
            beside = files_used(part.path)
            names = {name.partition(".")[0] for file in beside for name in modules_imported(file)}
            local = {"", "replaybench", *(file.stem for file in part.path.parent.iterdir())}
            self.modules |= names - sys.stdlib_module_names - local


def _moved(weights: Weights) -> Weights:
    return replace(weights, path=f"weights/{weights.fingerprint}/{Path(weights.path).name}")


def _portable(run: Run) -> Run:
    return replace(
        run,
        weights=_moved(run.weights) if run.weights else None,
        backbone_weights=_moved(run.backbone_weights) if run.backbone_weights else None,
        parent=_portable(run.parent) if run.parent else None,
    )
