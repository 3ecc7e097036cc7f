"""A run to be made, and where its files go."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.plan.origin import counted_in, counts
from replaybench.plan.records import DIVERGENCE_FORMAT, read_record
from replaybench.plan.runs import MadeFrom, Run, hash_of
from replaybench.spec import marks
from replaybench.spec.project import PREDICTIONS, RESULT, WEIGHTS, Project, task_file
from replaybench.util.files import replacing, write_bytes, write_json
from replaybench.util.owned import not_ours


@dataclass(frozen=True)
class RunPaths:
    run: Run
    project: Project
    folder: Path
    """Gets the weights and then, last, result.json."""
    checkpoint: Path
    log: Path
    suite: str | None = None
    """That which gets a copy of result.json, or a note if the run diverges."""
    for_weights: bool = False
    """Another run starts from it, so its record alone is not enough."""

    @classmethod
    def in_project(
        cls, project: Project, run: Run, suite: str | None = None, for_weights: bool = False
    ) -> "RunPaths":
        found = counted_in(project.runs, run, project, f"/{RESULT}")
        folder = found.parent if found else project.runs / run.name
        checkpoint = project.work / "checkpoints" / f"{run.name}.safetensors"
        return cls(run, project, folder, checkpoint, project.log(run.name), suite, for_weights)

    @classmethod
    def in_folder(cls, project: Project, folder: Path, run: Run) -> "RunPaths":
        return cls(run, project, folder, folder / "checkpoint.safetensors", folder / "run.log")

    @property
    def result(self) -> Path:
        return self.folder / RESULT

    @property
    def hung(self) -> Path:
        """Says that the run should have its next turn last."""
        return self.checkpoint.with_suffix(".hung")

    @property
    def _is_projects(self) -> bool:
        return self.folder.parent == self.project.runs

    @property
    def training_folder(self) -> Path:
        """Apart from any earlier weights, so that a run that fails takes nothing with it."""
        return self.project.work / "training" / self.run.name if self._is_projects else self.folder

    @property
    def finished(self) -> bool:
        s, files = self.run.settings, [self.result]
        if self.for_weights:
            files.append(self.folder / WEIGHTS)
            if s.task_checkpoints:
                files += [self.folder / task_file(t) for t in range(s.stop_after_task or s.tasks)]
        if not all(file.exists() for file in files):
            return False
        return not self._is_projects or counts(self.result, self.run, self.project)

    def keep(self, code_hash: str) -> None:
        """Move a trained run into place, under the hash of what it was made from."""
        if self._is_projects:
            home = replace(self, folder=self.project.runs / self.run.name_under(code_hash))
            home.result.unlink(missing_ok=True)
            for file in sorted(self.training_folder.iterdir(), key=lambda f: f.name == RESULT):
                with replacing(home.folder / file.name, self.project.work) as partial:
                    shutil.move(file, partial)
            self.training_folder.rmdir()
            home._file_record()
            if self.suite:
                self.project.divergence(self.suite, home.folder.name).unlink(missing_ok=True)
                for copy in self.project.home.glob(f"reports/*/records/{home.folder.name}.json"):
                    write_bytes(copy, home.result.read_bytes())  # its weights have been replaced
        self.checkpoint.unlink(missing_ok=True)
        self.hung.unlink(missing_ok=True)

    def deliver(self) -> bool:
        """If the run has finished earlier, file its record and say so."""
        if not self.finished:
            return False
        same_id = read_record(self.result)["run_id"] == self.run.run_id
        if not (same_id and counts(self.result, self.run, self.project)):
            raise self.taken("code" if same_id else "settings")
        self._file_record()
        return True

    def require_own_folder(self) -> None:
        """A folder of the user's choice may hold their files under our names."""
        if self._is_projects:
            return
        tasks = range(self.run.settings.tasks * self.run.settings.task_checkpoints)
        for name in RESULT, WEIGHTS, PREDICTIONS, self.checkpoint.name, *map(task_file, tasks):
            if (file := self.folder / name).exists():
                if (said := marks.about(file)) is None:
                    raise not_ours(file)
                if said and said.get("run_id") != self.run.run_id and not self.result.exists():
                    raise self.taken("settings")

    def taken(self, by: str) -> ReplaybenchError:
        return ReplaybenchError(
            f"{self.folder} holds a run with other {by}. Choose another folder or delete it."
        )

    def _file_record(self) -> None:
        if self.suite:
            write_bytes(self.project.record(self.suite, self.folder.name), self.result.read_bytes())

    def note_divergence(self, message: str, made_from: MadeFrom) -> bool:
        """Return whether it could be noted: in a suite, which has no record of the run."""
        self.checkpoint.unlink(missing_ok=True)
        run, project, code_hash = self.run, self.project, hash_of(made_from)
        if not self.suite or counted_in(project.report(self.suite) / "records", run, project):
            return False
        note = {"format": DIVERGENCE_FORMAT, "run_id": run.run_id, "code_hash": code_hash}
        note |= {"made_from": made_from, "settings": run.settings.flat(), "message": message}
        write_json(file := project.divergence(self.suite, run.name_under(code_hash)), note)
        return counts(file, run, project)
