"""A run to be made, and where its files go."""

from dataclasses import dataclass, replace
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.plan.records import DIVERGENCE_FORMAT, read_record
from replaybench.plan.runs import Run
from replaybench.spec.project import WEIGHTS, Project, task_file
from replaybench.util.files import write_bytes, write_json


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
        names = map(run.name_under, run.current_hashes)
        name = next((n for n in names if (project.runs / n / "result.json").exists()), run.name)
        return cls(
            run=run,
            folder=project.runs / name,
            checkpoint=checkpoint,
            log=project.log(run.name),
            record=project.record(suite, name) if suite else None,
            for_weights=for_weights,
            divergence=project.divergence(suite, run.name) if suite else None,
        )

    def anew(self, project: Project) -> "RunPaths":
        """For training. What the present code makes goes under the present code hash."""
        if self.folder.parent != project.runs:
            return self
        record = self.record.with_stem(self.run.name) if self.record else None
        return replace(self, folder=project.runs / self.run.name, record=record)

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
        if run_id != self.run.run_id or code_hash not in self.run.current_hashes:
            what = "settings" if run_id != self.run.run_id else "code"
            raise ReplaybenchError(
                f"{self.folder} holds a run with other {what}. Choose another folder or delete it."
            )
