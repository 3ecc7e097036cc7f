"""Where a project keeps its files, and the settings that belong to one machine."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import Field, PositiveInt

from replaybench.data.catalog import DATASETS
from replaybench.errors import ReplaybenchError, unknown
from replaybench.files import cache_folder
from replaybench.plan.declare import BaseOptions
from replaybench.plan.settings import validate
from replaybench.plan.yamlfile import parse_yaml, read_yaml

PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
"""Holds workflow/, profiles/ and reports/: a folder in the wheel, or else the checkout."""
WEIGHTS = "weights.safetensors"


def task_file(task: int) -> str:
    """In a run's folder, the weights as they were when this task ended."""
    return f"task{task + 1}.safetensors"


class Machine(BaseOptions):
    """`local.yaml`. None of it enters a run id."""

    sources: dict[str, str] = {}
    device: Literal["auto", "cpu", "cuda"] = "auto"
    execution: Literal["auto", "eager"] = "auto"
    threads: PositiveInt = 1
    runs_per_gpu: int = Field(default=16, ge=1, le=32)
    pack_seconds: float = Field(default=60.0, ge=0)
    checkpoint_seconds: float = Field(default=60.0, ge=0)
    mlflow: bool = True


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def here(cls) -> "Project":
        """The nearest folder with a params.yaml; outside any project, the user's cache."""
        folders = (Path.cwd(), *Path.cwd().parents)
        return cls(next((f for f in folders if (f / "params.yaml").is_file()), cache_folder()))

    @cached_property
    def machine(self) -> Machine:
        """`local.yaml`, overridden by REPLAYBENCH_<KEY> and REPLAYBENCH_SOURCE_<DATASET>."""
        file = self.root / "local.yaml"
        values = read_yaml(file) if file.exists() else {}
        for key in Machine.model_fields.keys() - {"sources"}:
            if text := os.environ.get(variable := f"REPLAYBENCH_{key.upper()}"):
                values[key] = parse_yaml(text, variable)
        try:
            machine = validate(Machine, values)
            for name in machine.sources.keys() - DATASETS.keys():
                raise unknown("dataset", name, DATASETS)
        except ReplaybenchError as error:
            raise ReplaybenchError(f"local.yaml or a REPLAYBENCH_ variable: {error}") from None
        given = {name: os.environ.get(f"REPLAYBENCH_SOURCE_{name.upper()}") for name in DATASETS}
        sources = machine.sources | {name: path for name, path in given.items() if path}
        return machine.model_copy(update={"sources": sources})

    @property
    def work(self) -> Path:
        """Scratch: unfinished runs, locks and caches. Neither Git nor DVC sees it."""
        return self.root / ".work"

    def workflow_files(self, kind: str) -> list[Path]:
        """The YAML of "studies" or "published": the package's, unless the project has that name."""
        folders = SHIPPED / "workflow" / kind, self.root / "workflow" / kind
        return list(
            {f.name: f for folder in folders for f in sorted(folder.glob("*.yaml"))}.values()
        )

    def downloads(self, dataset: str) -> Path:
        return self.root / "data" / "downloads" / dataset

    def store(self, key: str) -> Path:
        return self.root / "data" / "stores" / key

    def stream(self, key: str) -> Path:
        return self.root / "data" / "streams" / f"{key}.npz"

    def features(self, key: str) -> Path:
        return self.root / "data" / "features" / key

    @property
    def runs(self) -> Path:
        return self.root / "results" / "runs"

    def report(self, suite: str) -> Path:
        return self.root / "reports" / suite

    def record(self, suite: str, name: str) -> Path:
        return self.report(suite) / "records" / f"{name}.json"

    def log(self, name: str) -> Path:
        return self.root / "logs" / f"{name}.log"

    def lock(self, name: str) -> FileLock:
        """A lock that the system drops when its process dies."""
        (self.work / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.work / "locks" / f"{name}.lock")
