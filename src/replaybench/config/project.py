"""Where a project keeps its files, and the settings that belong to one machine."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from replaybench.config.machine import Machine, read_machine
from replaybench.provenance.imports import PACKAGE
from replaybench.util.files import cache_folder, read_json
from replaybench.util.locks import Lock

SHIPPED = (PACKAGE / "shipped").resolve() if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
"""Holds workflow/, profiles/ and reports/: a folder in the wheel, or else the checkout."""
WEIGHTS, PREDICTIONS, RESULT = "weights.safetensors", "predictions.npz", "result.json"
SMOKE = Path(".work", "smoke")
"""In a project, the folder for all that smoke tests make."""


def task_file(task: int) -> str:
    """In a run's folder, the weights as they were when this task ended."""
    return f"task{task + 1}.safetensors"


@dataclass(frozen=True)
class Project:
    root: Path
    output_root: Path | None = None
    """A folder for all that is made from the stores, so that nothing earlier is used or changed."""

    @property
    def home(self) -> Path:
        return self.output_root or self.root

    @property
    def is_smoke(self) -> bool:
        """Whether this is the project as a smoke test sees it."""
        return self.output_root == self.root / SMOKE

    def for_smoke(self) -> "Project":
        """The same project, with a smoke test's own caches, runs and reports."""
        return Project(self.root, self.root / SMOKE)

    @classmethod
    def here(cls) -> "Project":
        """The nearest folder with a params.yaml; outside any project, the user's cache."""
        folders = (Path.cwd(), *Path.cwd().parents)
        return cls(next((f for f in folders if (f / "params.yaml").is_file()), cache_folder()))

    @cached_property
    def machine(self) -> Machine:
        return read_machine(self.root / "local.yaml")

    @property
    def work(self) -> Path:
        """Scratch: unfinished runs, locks and caches. Neither Git nor DVC sees it."""
        return self.home / ".work"

    def workflow_files(self, kind: str) -> list[Path]:
        """The YAML of "studies" or "published": the package's, unless the project has that name."""
        folders = SHIPPED / "workflow" / kind, self.root / "workflow" / kind
        return list(
            {f.name: f for folder in folders for f in sorted(folder.glob("*.yaml"))}.values()
        )

    def downloads(self, dataset: str) -> Path:
        return self.root / "data" / "downloads" / dataset

    def store(self, key: str) -> Path:
        return (self.home if self.is_smoke else self.root) / "data" / "stores" / key

    def stream(self, key: str) -> Path:
        return self.home / "data" / "streams" / f"{key}.npz"

    def features(self, key: str) -> Path:
        return self.home / "data" / "features" / key

    def pretrained(self, model: str) -> Path:
        """Says that the model's weights are in the user's cache."""
        return self.downloads("pretrained") / self.pin(model).name

    def pin(self, model: str) -> Path:
        """Names the revision of the model that the project first used, and goes on using."""
        return self.root / "reports" / "_models" / f"{re.sub(r'[^A-Za-z0-9.-]', '_', model)}.json"

    def pinned_revision(self, model: str) -> str | None:
        if not (file := self.pin(model)).exists():
            return None
        return read_json(file, "file", 1, "Delete it.", ["revision"])["revision"]

    @property
    def runs(self) -> Path:
        return self.home / "results" / "runs"

    def report(self, suite: str) -> Path:
        return self.home / "reports" / suite

    def record(self, suite: str, name: str) -> Path:
        return self.report(suite) / "records" / f"{name}.json"

    def divergence(self, suite: str, name: str) -> Path:
        """What a run that diverged leaves in place of a record."""
        return self.report(suite) / "diverged" / f"{name}.json"

    def dataset_memo(self, key: str) -> Path:
        """What was found in a user's dataset, for a clone that has only its store or records."""
        return self.root / "reports" / "_datasets" / f"{key}.json"

    @property
    def logs(self) -> Path:
        if self.is_smoke:
            return self.root / "logs" / "smoke"
        return self.root / "logs" / ("verify" if self.output_root else "")

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def lock(self, name: str) -> Lock:
        """A lock that the system drops when its process dies."""
        return Lock(self.work / "locks" / f"{name}.lock")

    def is_locked(self, name: str) -> bool:
        return self.lock(name).is_taken()
