"""A run to be made, and where its files go."""

from dataclasses import dataclass
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.files import write_bytes, write_json
from replaybench.plan.project import WEIGHTS, Project, task_file
from replaybench.plan.records import DIVERGENCE_FORMAT, read_record
from replaybench.plan.runs import Run


@dataclass(frozen=True)
class RunPaths:
    run: Run
    folder: Path
    """Gets the weights and then, last, result.json."""
    checkpoint: Path
    log: Path
    record: Path | None = None
    """A suite's copy of result.json."""
    for_weights: bool = False
    """Another run starts from it, so its record alone is not enough."""
    divergence: Path | None = None
    """Where a suite notes that the run diverged."""

    @classmethod
    def in_project(
        cls, project: Project, run: Run, suite: str | None = None, for_weights: bool = False
    ) -> "RunPaths":
        checkpoint = project.work / "checkpoints" / f"{run.name}.safetensors"
        return cls(
            run=run,
            folder=project.runs / run.name,
            checkpoint=checkpoint,
            log=project.log(run.name),
            record=project.record(suite, run.name) if suite else None,
            for_weights=for_weights,
            divergence=project.divergence(suite, run.name) if suite else None,
        )

    @classmethod
    def in_folder(cls, folder: Path, run: Run) -> "RunPaths":
        return cls(run, folder, folder / "checkpoint.safetensors", folder / "run.log")

    @property
    def result(self) -> Path:
        return self.folder / "result.json"

    @property
    def finished(self) -> bool:
        s, files = self.run.settings, [self.result]
        if self.for_weights:
            files.append(self.folder / WEIGHTS)
            if s.task_checkpoints:
                files += [self.folder / task_file(t) for t in range(s.stop_after_task or s.tasks)]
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

    def note_divergence(self, message: str) -> None:
        if self.divergence:
            run = self.run
            note = {"format": DIVERGENCE_FORMAT, "run_id": run.run_id, "code_hash": run.code_hash}
            write_json(
                self.divergence, note | {"settings": run.settings.flat(), "message": message}
            )
        self.checkpoint.unlink(missing_ok=True)

    def check_same(self, run_id: str, code_hash: str) -> None:
        if (run_id, code_hash) != (self.run.run_id, self.run.code_hash):
            what = "settings" if run_id != self.run.run_id else "code"
            raise ReplaybenchError(
                f"{self.folder} holds a run with other {what}. Choose another folder or delete it."
            )
