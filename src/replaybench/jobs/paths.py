"""A run to be made, and where its files go."""

from dataclasses import dataclass
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.files import write_bytes
from replaybench.plan.project import WEIGHTS, Project, task_file
from replaybench.plan.records import read_record
from replaybench.plan.runs import Run


@dataclass(frozen=True)
class Order:
    run: Run
    folder: Path
    """Gets the weights and then, last, result.json."""
    checkpoint: Path
    log: Path
    record: Path | None = None
    """A suite's copy of result.json."""
    for_weights: bool = False
    """Another run starts from it, so its record alone is not enough."""

    @classmethod
    def in_project(
        cls, project: Project, run: Run, suite: str | None = None, for_weights: bool = False
    ) -> "Order":
        checkpoint = project.work / "checkpoints" / f"{run.name}.safetensors"
        record = project.record(suite, run.name) if suite else None
        return cls(
            run, project.runs / run.name, checkpoint, project.log(run.name), record, for_weights
        )

    @classmethod
    def in_folder(cls, folder: Path, run: Run) -> "Order":
        return cls(run, folder, folder / "checkpoint.safetensors", folder / "run.log")

    @property
    def result(self) -> Path:
        return self.folder / "result.json"

    @property
    def finished(self) -> bool:
        s, files = self.run.settings, [self.result]
        if self.for_weights:
            tasks = range((s.stop_after_task or s.tasks) * s.task_checkpoints)
            files += [self.folder / name for name in (WEIGHTS, *map(task_file, tasks))]
        return all(file.exists() for file in files)

    def deliver(self) -> bool:
        """If the run has finished, now or earlier, file its record and say so."""
        if not self.finished:
            return False
        found = read_record(self.result)
        self.check_same(found["run_id"], found["code_hash"])
        if self.record:
            write_bytes(self.record, self.result.read_bytes())
        self.checkpoint.unlink(missing_ok=True)
        return True

    def check_same(self, run_id: str, code_hash: str) -> None:
        if (run_id, code_hash) != (self.run.run_id, self.run.code_hash):
            what = "settings" if run_id != self.run.run_id else "code"
            raise ReplaybenchError(
                f"{self.folder} holds a run with other {what}. Choose another folder or delete it."
            )
