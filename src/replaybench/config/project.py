"""The layout of a project: where its data, runs, reports and logs are."""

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
    """Return the name of the weights file that a run saves when this task, counted from 0, ends."""
    return f"task{task + 1}.safetensors"


@dataclass(frozen=True)
class Project:
    """A folder with a params.yaml, and the paths inside it."""

    root: Path
    output_root: Path | None = None
    """Another folder for all outputs, so that no earlier result is used or changed."""

    @property
    def home(self) -> Path:
        """The folder under which outputs go: `output_root`, or else the project itself."""
        return self.output_root or self.root

    @property
    def is_smoke(self) -> bool:
        """Whether this is the project as a smoke test sees it."""
        return self.output_root == self.root / SMOKE

    def for_smoke(self) -> "Project":
        """Return the same project, with a smoke test's own caches, runs and reports."""
        return Project(self.root, self.root / SMOKE)

    @classmethod
    def here(cls) -> "Project":
        """Return the nearest folder with a params.yaml; outside any project, the user's cache."""
        folders = (Path.cwd(), *Path.cwd().parents)
        roots = (folder for folder in folders if (folder / "params.yaml").is_file())
        return cls(next(roots, cache_folder()))

    @cached_property
    def machine(self) -> Machine:
        """The settings in local.yaml."""
        return read_machine(self.root / "local.yaml")

    @property
    def work(self) -> Path:
        """The scratch folder, for unfinished runs, locks and caches. Git and DVC ignore it."""
        return self.home / ".work"

    def workflow_files(self, kind: str) -> list[Path]:
        """Return the YAML files of "studies" or "published". The project's replace shipped ones."""
        folders = SHIPPED / "workflow" / kind, self.root / "workflow" / kind
        by_name = {file.name: file for folder in folders for file in sorted(folder.glob("*.yaml"))}
        return list(by_name.values())

    def downloads(self, dataset: str) -> Path:
        """Return the folder of a dataset's downloaded files."""
        return self.root / "data" / "downloads" / dataset

    def store(self, key: str) -> Path:
        """Return the folder of one dataset cache, which holds its decoded images."""
        return (self.home if self.is_smoke else self.root) / "data" / "stores" / key

    def stream(self, key: str) -> Path:
        """Return the file of a stream: the order in which a run's samples arrive."""
        return self.home / "data" / "streams" / f"{key}.npz"

    def features(self, key: str) -> Path:
        """Return the folder of an encoder's cached features."""
        return self.home / "data" / "features" / key

    def pretrained(self, model: str) -> Path:
        """Return the marker file which says that a model's weights have been downloaded."""
        return self.downloads("pretrained") / self.pin(model).name

    def pin(self, model: str) -> Path:
        """Return the file that pins a pretrained model to the revision that was first used."""
        return self.root / "reports" / "_models" / f"{re.sub(r'[^A-Za-z0-9.-]', '_', model)}.json"

    def pinned_revision(self, model: str) -> str | None:
        """Return the hub's commit to which a model is pinned, if it is."""
        file = self.pin(model)
        if not file.exists():
            return None
        return read_json(file, "file", 1, "Delete it.", ["revision"])["revision"]

    @property
    def runs(self) -> Path:
        """The folder of finished runs, with their weights and predictions."""
        return self.home / "results" / "runs"

    def report(self, suite: str) -> Path:
        """Return the folder of a suite's report."""
        return self.home / "reports" / suite

    def record(self, suite: str, name: str) -> Path:
        """Return the file of a run's record, its results as JSON."""
        return self.report(suite) / "records" / f"{name}.json"

    def divergence(self, suite: str, name: str) -> Path:
        """Return the file that a run which diverged leaves in place of a record."""
        return self.report(suite) / "diverged" / f"{name}.json"

    def dataset_memo(self, key: str) -> Path:
        """Return the file that describes a user's dataset, for a clone that lacks the data."""
        return self.root / "reports" / "_datasets" / f"{key}.json"

    @property
    def logs(self) -> Path:
        """The folder of log files."""
        if self.is_smoke:
            return self.root / "logs" / "smoke"
        return self.root / "logs" / ("verify" if self.output_root else "")

    def log(self, name: str) -> Path:
        """Return the log file of a run or job."""
        return self.logs / f"{name}.log"

    def lock(self, name: str) -> Lock:
        """Return a lock that the system releases when its process dies."""
        return Lock(self.work / "locks" / f"{name}.lock")

    def is_locked(self, name: str) -> bool:
        """Return whether some process holds this lock."""
        return self.lock(name).is_taken()
