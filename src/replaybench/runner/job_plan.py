"""The plan of one build, as it is saved for its jobs and workers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from replaybench.config.project import Project
from replaybench.plan.freeze import copy_package, copy_user_files
from replaybench.plan.grid import Plan
from replaybench.plan.pending import QueuedRun
from replaybench.plan.records import Records
from replaybench.plugins import registry
from replaybench.provenance.user_files import Snapshot
from replaybench.util.files import write_bytes

WHOLE_QUEUE = "queue"
"""The name of the one job of a time-limited build or an export, which all workers share."""


@dataclass
class JobPlan:
    """The plan as it stood when a build started. Jobs read this, never params.yaml."""

    plan: Plan
    gpus: int = 0
    """How many GPU jobs may run at once."""
    local_gpus: list[str] = field(default_factory=list)
    """The GPUs that PyTorch can use, if the jobs run on the machine that planned them."""
    jobs: dict[str, list[QueuedRun]] = field(default_factory=dict)
    """The runs of each training job. A job of one run has that run's name."""
    deadline: float | None = None
    """When training must have stopped, in seconds since 1970."""
    again: set[str] = field(default_factory=set)
    """The runs that are trained even if they have finished."""
    copy: Snapshot = field(default_factory=Snapshot)
    """The snapshot of the user's code and files."""
    output_root: Path | None = None
    """A folder for results that must not mix with the project's own, as in a smoke test."""

    def freeze(self, records: Records, folder: Path) -> None:
        """Save the plan in `folder`, with a copy of all the code that its jobs will run."""
        if self.jobs:
            self.copy = copy_user_files(records, folder)
            copy_package(folder)
        self.save(folder)

    def records(self, project: Project) -> Records:
        """Return the present records, less those of the runs that are to be trained again."""
        return Records(project, self.plan, self.again)

    def queued(self, job: str) -> list[QueuedRun]:
        """Return a job's runs. Snakemake may start a job for any one run, even if it is packed."""
        return self.jobs[job] if job in self.jobs else [QueuedRun([job])]

    def save(self, folder: Path) -> None:
        """Write the plan into `folder`."""
        write_bytes(folder / "plan.json", self.to_json())

    def to_json(self) -> bytes:
        """Return the content of the file that `load` reads."""
        return TypeAdapter(JobPlan).dump_json(self)

    @classmethod
    def load(cls, folder: Path, before_plugins: Callable[[], None] | None = None) -> "JobPlan":
        """Read a saved plan. If it has plugins, call `before_plugins` before any is read."""
        loaded = TypeAdapter(cls).validate_json((folder / "plan.json").read_bytes())
        if before_plugins and loaded.plan.own:
            before_plugins()
        registry.register_user_plugins(Path.cwd(), loaded.plan.own, loaded.copy)
        return loaded
