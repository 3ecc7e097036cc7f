"""The code, data and models that a suite's runs need on a machine that has none of them."""

import logging
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from replaybench.bundle.bundler import Bundle, source_files, weights_name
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
"""The suite whose folder, in the export, holds the records that were made before it."""


class ExportBundle(Bundle):
    """A project for an offline machine. The package is in ../code and the models in ../cache."""

    def __init__(self, records: Records):
        super().__init__(records)
        self.user_files = registry.user_files()
        self.snapshot = Snapshot(
            place=self.user_files.cached_hash("place"), commit=commit_of(self.project.root)
        )
        self.unavailable: dict[str, str] = {}
        """Why each dataset or model that could not be had is missing."""
        self.modules: set[str] = set()
        """What the runs import beyond the standard library and the package."""
        self._seen: set[object] = set()
        self.files["params.yaml"] = b""  # which marks the root of a project
        for name, file in source_files(PACKAGE).items():
            self.files[f"../code/replaybench/{name}"] = file

    def add_run(self, queued: QueuedRun) -> bool:
        """Add all that a queued run needs, and return whether that was available."""
        names = list(queued.options)
        if queued.study:
            study = next(study for study in self.plan.studies if study.name == queued.study)
            names += study.cells[queued.cell].trials
        if any(self.plan.runs[name].needs & self.unavailable.keys() for name in names):
            return False
        try:
            for name in names:
                status = self.records.status(name)
                if status.file:
                    kind = "records" if status.record else "diverged"
                    self.files[f"reports/{EARLIER}/{kind}/{status.file.name}"] = status.file
                else:
                    self._add_inputs(self.plan.runs[name])
        except UnavailableError as error:
            self.unavailable[error.needed] = str(error)
            return False
        return True

    def portable_plan(self) -> Plan:
        """Add the user's own files, and return the plan with their paths in the export."""
        plugins: dict[str, list[str]] = {}
        for kind, path in registry.user_plugin_files():
            plugins.setdefault(f"{kind}s", []).append(self._new_name(path))
        if plugins:
            self._add_user_files()
        runs = {name: _with_bundled_weights(run) for name, run in self.plan.runs.items()}
        skipped = self.plan.skipped | self.unavailable
        return replace(self.plan, own=plugins, runs=runs, skipped=skipped)

    def _add_user_files(self) -> None:
        """Add the small files near the plugins, and large ones that runs read or code names."""
        files, root = self.user_files, self.project.root
        observed = observed_files(self.records)
        nearby, _ = nearby_files(files, observed, raw_data(self.plan.runs.values(), root))
        small = set(within_size_limit(nearby))
        code = b"".join(path.read_bytes() for path in small if path.suffix == ".py")
        text = os.fsdecode(code) + repr([run.settings.options for run in self.plan.runs.values()])
        needed = {path for path in nearby if path in observed or path.name in text}
        for path in sorted((small | needed) - {root / "local.yaml", root / "params.yaml"}):
            self.files.setdefault(self._new_name(path), path)

        # The user's own modules and packages are included, so the other machine need not have them.
        self.modules -= {name for name, folder in files.anchors.items() if folder}
        import_roots = {root, *(plugin.parent for plugin in files.plugins.values())}
        for path in nearby:
            if path.suffix == ".py":
                self.modules -= {p.stem for p in (path, *path.parents) if p.parent in import_roots}

    def _new_name(self, path: Path) -> str:
        """Return where a user's file goes, so that records name it alike on both machines."""
        files = self.user_files
        name = files.name_of(path)
        if anchored := re.fullmatch(r"<(\w+)>/?(.*)", name):  # in a plugin or package elsewhere
            owner, inside = anchored.groups()
            if owner in files.plugins:
                return str(Path("../plugins", owner, inside))
            return str(Path("../code", Path(str(files.anchors[owner])).name, inside))
        if name.startswith(("/", "~")):
            carried = f"elsewhere/{digest(name)}/{path.name}"
            log.warning("On the other machine, copy %s to %s, where runs read it.", carried, path)
            name = self.snapshot.files[str(path)] = f"../{carried}"
        return name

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
                self.add(parent.folder)
                self._add_backbone(run.ancestors[-1])  # its weights may lack what is frozen
            else:
                self._add_inputs(run.parent)
        else:
            self._add_backbone(run)
        if run.features:
            self._add_features(run)
        if self._is_new(run.source.key):
            self.add(ensure_cache(self.project, run.source))
        self.add(ensure_stream(self.project, run))
        self._add_modules(run)

    def _add_backbone(self, run: Run) -> None:
        if run.backbone_weights:
            self.add_weights(run.backbone_weights)
        elif run.backbone_model and self._is_new((run.backbone_model, run.settings.pretrained)):
            self._add_pretrained(run, run.backbone_model)

    def _add_features(self, run: Run) -> None:
        """Add the run's features if they have been computed, and otherwise their encoder."""
        folder = self.project.features(str(run.features))
        if not self._is_new(folder):
            return
        if folder.exists():
            return self.add(folder)
        if run.settings.encoder != "pixels":
            self.modules.add("timm")
        if run.weights:
            self.add_weights(run.weights)
        elif run.encoder_model:
            self._add_pretrained(run, run.encoder_model)

    def _add_pretrained(self, run: Run, model: str) -> None:
        ensure_pretrained(self.project, run, model)
        self.add(self.project.pin(model))
        for name, file in pretrained.cached_files(model).items():
            self.files[f"../cache/{name}"] = file

    def _add_modules(self, run: Run) -> None:
        if sizes.is_vit(run.settings.backbone) or sizes.from_timm(run.settings.backbone):
            self.modules.add("timm")
        if run.settings.augmentation != "crop_flip":
            self.modules.add("kornia" if run.settings.augmentation == "simclr" else "torchvision")
        for plugin in registry.of_run(run.settings):
            if self._is_new(plugin.path):
                for file in files_used(plugin.path):
                    packages = {name.partition(".")[0] for name in modules_imported(file)}
                    self.modules |= packages - sys.stdlib_module_names - {"", "replaybench"}


def _with_bundled_weights(run: Run) -> Run:
    def moved(weights: Weights | None) -> Weights | None:
        return replace(weights, path=weights_name(weights)) if weights else None

    return replace(
        run,
        weights=moved(run.weights),
        backbone_weights=moved(run.backbone_weights),
        parent=_with_bundled_weights(run.parent) if run.parent else None,
    )
