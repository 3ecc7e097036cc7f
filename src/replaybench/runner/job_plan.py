"""What one call sets out to do, as its jobs and workers read it."""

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
"""The one job of a time box or an export, which all workers share."""


@dataclass
class JobPlan:
    """The plan as it stood when the workflow started. Jobs read this, never params.yaml."""

    plan: Plan
    gpus: int = 0
    """How many GPU jobs may run at once."""
    local_gpus: list[str] = field(default_factory=list)
    """Those that PyTorch can use, if the jobs run on the machine that planned them."""
    jobs: dict[str, list[QueuedRun]] = field(default_factory=dict)
    """A lone run goes by its own name."""
    deadline: float | None = None
    """When training must have stopped, in seconds since 1970."""
    again: set[str] = field(default_factory=set)
    """The runs that are trained even if they have finished."""
    copy: Snapshot = field(default_factory=Snapshot)
    """Of the user's code and files."""
    output_root: Path | None = None
    """As in `Project`."""

    def freeze(self, records: Records, folder: Path) -> None:
        """Save it, with a copy of all the code that its jobs will run."""
        if self.jobs:
            self.copy = copy_user_files(records, folder)
            copy_package(folder)
        self.save(folder)

    def records(self, project: Project) -> Records:
        return Records(project, self.plan, self.again)

    def queued(self, job: str) -> list[QueuedRun]:
        """Snakemake may have its own reasons to start any run's job."""
        return self.jobs[job] if job in self.jobs else [QueuedRun([job])]

    def save(self, folder: Path) -> None:
        write_bytes(folder / "plan.json", self.to_json())

    def to_json(self) -> bytes:
        return TypeAdapter(JobPlan).dump_json(self)

    @classmethod
    def load(cls, folder: Path, before_plugins: Callable[[], None] | None = None) -> "JobPlan":
        """Read a saved plan. If it has plugins, call `before_plugins` before any is read."""
        work = TypeAdapter(cls).validate_json((folder / "plan.json").read_bytes())
        if before_plugins and work.plan.own:
            before_plugins()
        registry.register_user_plugins(Path.cwd(), work.plan.own, work.copy)
        return work
