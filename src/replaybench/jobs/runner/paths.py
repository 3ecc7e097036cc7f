"""A run to be made, and where its files go."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.plan.records import DIVERGENCE_FORMAT, read_record
from replaybench.plan.runs import Run
from replaybench.spec.project import RESULT, WEIGHTS, Project, task_file
from replaybench.util.files import has_content, replacing, write_bytes, write_json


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
        name = next((n for n in names if (project.runs / n / RESULT).exists()), run.name)
        return cls(
            run=run,
            folder=project.runs / name,
            checkpoint=checkpoint,
            log=project.log(run.name),
            record=project.record(suite, name) if suite else None,
            for_weights=for_weights,
            divergence=project.divergence(suite, run.name) if suite else None,
        )

    def training_folder(self, project: Project) -> Path:
        """Apart from any earlier weights, so that a run that fails takes nothing with it."""
        return project.work / "training" / self.run.name if self._is_in(project) else self.folder

    def keep(self, project: Project) -> None:
        """Move a trained run into place. What the present code makes goes under its hash."""
        home, made = self, self.training_folder(project)
        if self._is_in(project):
            record = self.record.with_stem(self.run.name) if self.record else None
            home = replace(self, folder=project.runs / self.run.name, record=record)
            home.result.unlink(missing_ok=True)
            for file in sorted(made.iterdir(), key=lambda file: file.name == RESULT):
                with replacing(home.folder / file.name, project.work) as partial:
                    shutil.move(file, partial)
            made.rmdir()
        home.deliver()
        self.checkpoint.unlink(missing_ok=True)
        if self.divergence:
            self.divergence.unlink(missing_ok=True)

    def _is_in(self, project: Project) -> bool:
        return self.folder.parent == project.runs

    @classmethod
    def in_folder(cls, folder: Path, run: Run) -> "RunPaths":
        return cls(run, folder, folder / "checkpoint.safetensors", folder / "run.log")

    @property
    def result(self) -> Path:
        return self.folder / RESULT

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
        return True

    def note_divergence(self, message: str) -> bool:
        """Return whether it could be noted: in a suite, which has no record of the run."""
        self.checkpoint.unlink(missing_ok=True)
        run, stems = self.run, map(self.run.name_under, self.run.current_hashes)
        if not (self.divergence and self.record) or any(
            has_content(self.record.with_stem(stem)) for stem in stems
        ):
            return False
        note = {"format": DIVERGENCE_FORMAT, "run_id": run.run_id, "code_hash": run.code_hash}
        write_json(self.divergence, note | {"settings": run.settings.flat(), "message": message})
        return True

    def check_same(self, run_id: str, code_hash: str) -> None:
        if run_id != self.run.run_id or code_hash not in self.run.current_hashes:
            what = "settings" if run_id != self.run.run_id else "code"
            raise ReplaybenchError(
                f"{self.folder} holds a run with other {what}. Choose another folder or delete it."
            )
