"""The files that a queue needs on a machine that has nothing."""

import logging
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from replaybench.errors import UnavailableError
from replaybench.models import pretrained
from replaybench.plan.freeze import commit_of, observed_files
from replaybench.plan.grid import Plan
from replaybench.plan.local_data import raw_data
from replaybench.plan.pending import QueuedRun
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plan.sources import Weights
from replaybench.plugins import registry
from replaybench.provenance.codehash import files_used, modules_imported
from replaybench.provenance.imports import PACKAGE
from replaybench.provenance.snapshot import nearby_files, within_size_limit
from replaybench.provenance.user_files import Snapshot
from replaybench.runner.paths import RunPaths
from replaybench.runner.prepare import ensure_cache, ensure_pretrained, ensure_stream
from replaybench.settings import sizes
from replaybench.util.files import digest

log = logging.getLogger(__name__)
EARLIER = "earlier"
"""The suite under which the records that were made before the export travel."""
BESIDE_WEIGHTS = ("config.json", "preprocessor_config.json")


class Contents:
    """Collects `files`: code/ holds the package, project/ a project and cache/ the models."""

    def __init__(self, records: Records):
        self.records, self.project, self.plan = records, records.project, records.plan
        self.files: dict[str, Path | bytes] = {"project/params.yaml": b""}
        self.copy = Snapshot(
            place=registry.user_files().cached_hash("place"), commit=commit_of(self.project.root)
        )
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
                if record := self.records.status(name).record:
                    self.files[f"project/reports/{EARLIER}/records/{record.name}"] = record
                elif marker := self.records.status(name).divergence:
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
        for kind, path in registry.user_plugin_files():
            own.setdefault(f"{kind}s", []).append(os.path.relpath(self._place(path), "project"))
        for path in self._users_files() if own else ():
            self.files.setdefault(self._place(path), path)
        runs = {name: _portable(run) for name, run in self.plan.runs.items()}
        return replace(self.plan, own=own, runs=runs, skipped=self.plan.skipped | self.unavailable)

    def _users_files(self) -> list[Path]:
        """The small ones near the parts; and any other that a run has used or that code names."""
        files, known = registry.user_files(), observed_files(self.records)
        paths, _ = nearby_files(files, known, raw_data(self.plan.runs.values(), self.project.root))
        small = set(within_size_limit(paths))
        options = [run.settings.options for run in self.plan.runs.values()]
        text = os.fsdecode(b"".join(p.read_bytes() for p in small if p.suffix == ".py")) + repr(
            options
        )
        large = [path for path in paths if path in known or path.name in text]
        self.modules -= {name for name, top in files.anchors.items() if top}
        self.modules -= {
            each.stem
            for path in paths
            for each in (path, *path.parents)
            if path.suffix == ".py"
            and each.parent in (files.root, *(p.parent for p in files.plugins.values()))
        }
        ours = {self.project.root / name for name in ("local.yaml", "params.yaml")}
        return sorted({*small, *large} - ours)

    def _place(self, path: Path) -> str:
        """Where a file goes, so that it has the same name in a record there as here."""
        files = registry.user_files()
        name = files.name_of(path)
        if anchored := re.fullmatch(r"<(\w+)>/?(.*)", name):
            owner, inside = anchored.groups()
            top = (
                f"parts/{owner}"
                if owner in files.plugins
                else f"code/{Path(str(files.anchors[owner])).name}"
            )
            return Path(top, inside).as_posix()
        if name.startswith(("/", "~")):
            self.copy.files[str(path)] = f"../elsewhere/{digest(name)}/{path.name}"
            carried = self.copy.files[str(path)].removeprefix("../")
            log.warning("On the other machine, copy %s to %s, where runs read it.", carried, path)
        return os.path.normpath(f"project/{self.copy.files.get(str(path), name)}")

    def _is_new(self, key: object) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def _add_inputs(self, run: Run) -> None:
        if not self._is_new(run.name):
            return
        if run.parent:
            parent = RunPaths.in_project(self.project, run.parent, self.records, for_weights=True)
            if parent.finished:
                self._add_folder(parent.folder)
                self._add_backbone(run.ancestors[-1])  # its weights may lack what is frozen
            else:
                self._add_inputs(run.parent)
        else:
            self._add_backbone(run)
        if run.features:
            self._add_features(run)
        if self._is_new(run.source.key):
            self._add_folder(ensure_cache(self.project, run.source))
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
        if self.project.pin(name).exists():
            self._add_file(self.project.pin(name))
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
        for part in registry.of_run(run.settings):
            if not self._is_new(part.path):
                continue
            beside = files_used(part.path)
            names = {name.partition(".")[0] for file in beside for name in modules_imported(file)}
            self.modules |= names - sys.stdlib_module_names - {"", "replaybench"}


def _moved(weights: Weights) -> Weights:
    return replace(weights, path=f"weights/{weights.fingerprint}/{Path(weights.path).name}")


def _portable(run: Run) -> Run:
    return replace(
        run,
        weights=_moved(run.weights) if run.weights else None,
        backbone_weights=_moved(run.backbone_weights) if run.backbone_weights else None,
        parent=_portable(run.parent) if run.parent else None,
    )
