"""A run to be made, and where its files go."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from replaybench.config.project import PREDICTIONS, RESULT, WEIGHTS, Project, task_file
from replaybench.errors import ReplaybenchError
from replaybench.plan.made_from import ATTEMPT, is_current, origin_of, versions_in
from replaybench.plan.records import DIVERGENCE_FORMAT, Records, read_record
from replaybench.plan.runs import MadeFrom, Run, hash_of
from replaybench.util.files import has_content, replacing, write_bytes, write_json
from replaybench.util.ownership import overwrite_error, read_metadata

log = logging.getLogger(__name__)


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
    parent: "RunPaths | None" = None
    record: Path | None = None
    """The suite's record of the run. A folder with other weights than it names is of no use."""
    again: bool = False
    """The user has asked for it to be trained again."""

    @classmethod
    def in_project(
        cls, project: Project, run: Run, records: Records | None = None, for_weights: bool = False
    ) -> "RunPaths":
        """Under results/runs. With a suite's `records`, in the folder that agrees with them."""
        paths = cls(
            run,
            project,
            project.runs / run.name,
            project.work / "checkpoints" / f"{run.name}.safetensors",
            project.log(run.name),
            suite=records.plan.name if records else None,
            for_weights=for_weights,
            parent=cls.in_project(project, run.parent, records, True) if run.parent else None,
            record=records.status(run.name).current if records else None,
            again=bool(records and run.name in records.again),
        )
        found = next(filter(paths._fits, versions_in(project.runs, run, f"/{RESULT}")), None)
        return replace(paths, folder=found.parent) if found else paths

    @classmethod
    def in_folder(cls, project: Project, folder: Path, run: Run) -> "RunPaths":
        """In a folder of the user's choice. Any parent is under results/runs."""
        parent = cls.in_project(project, run.parent, for_weights=True) if run.parent else None
        checkpoint = folder / "checkpoint.safetensors"
        return cls(run, project, folder, checkpoint, folder / "run.log", parent=parent)

    @property
    def result(self) -> Path:
        return self.folder / RESULT

    @property
    def hung(self) -> Path:
        """Says that the run should have its next turn last."""
        return self.checkpoint.with_suffix(".hung")

    @property
    def resume_check(self) -> Path:
        """Holds the outcome of a resumption that did not repeat the steps after its checkpoint."""
        return self.checkpoint.with_suffix(".resumed")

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
        return not self._is_projects or self._fits(self.result)

    def _fits(self, result: Path) -> bool:
        """Whether a folder's result is of today's code, and has the weights that others name."""
        if not is_current(result, self.run, self.project):
            return False
        if self.record and origin_of(self.record).weights != origin_of(result).weights:
            return False
        if not self.parent:
            return True
        beside = self.parent.result if self.parent.finished else None
        return origin_of(result).started_from(self.parent.record or beside)

    def with_attempt(self, made_from: MadeFrom, weights: str) -> MadeFrom:
        """Add the attempt number under which a run that has just ended with `weights` is kept.

        If they are not the weights in its record, it gets a new number and thus a new name. So
        neither a suite's record nor the weights that it names are ever replaced by others.
        """
        if not self._is_projects:
            return made_from
        run, project = self.run, self.project
        folders = sorted(project.home.glob("reports/*/records"))
        filed = [file for folder in folders for file in versions_in(folder, run)]
        name, number = run.name_under(hash_of(made_from)), 1
        counted = [file for file in filed if is_current(file, run, project)]
        if counted or any(file.stem == name for file in filed):
            number = 1 + max(origin_of(file).attempt for file in filed)
        last = self.record or max(counted, key=lambda file: origin_of(file).attempt, default=None)
        if last and self._repeats(last, weights):
            number = origin_of(last).attempt
        elif last and self.for_weights and not self.again:
            log.warning(
                "%s: its weights differ from those in its record, as on another processor. That "
                "record stays as it is, and this attempt goes to results/runs/%s.",
                run.name,
                run.name_under(hash_of(made_from | {ATTEMPT: str(number)})),
            )
        if not self.suite and self.result.exists():  # the next call must find this one
            number = max(number, origin_of(self.result).attempt)
        return made_from | {ATTEMPT: str(number)} if number > 1 else made_from

    def _repeats(self, record: Path, weights: str) -> bool:
        origin, parent = origin_of(record), self.parent.result if self.parent else None
        return origin.weights == weights and origin.started_from(parent)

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
        self.checkpoint.unlink(missing_ok=True)
        self.hung.unlink(missing_ok=True)
        self.resume_check.unlink(missing_ok=True)

    def reuse_result(self) -> bool:
        """If the run has finished earlier, file its record and say so."""
        if not self.finished:
            return False
        same_id = read_record(self.result)["run_id"] == self.run.run_id
        if not (same_id and is_current(self.result, self.run, self.project)):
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
                if (said := read_metadata(file)) is None:
                    raise overwrite_error(file)
                if said and said.get("run_id") != self.run.run_id and not self.result.exists():
                    raise self.taken("settings")

    def taken(self, by: str) -> ReplaybenchError:
        return ReplaybenchError(
            f"{self.folder} holds a run with other {by}. Choose another folder or delete it."
        )

    def _file_record(self) -> None:
        """Give the suite a copy. One that it has is replaced only at the user's request."""
        if self.suite:
            copy = self.project.record(self.suite, self.folder.name)
            if self.again or not (self.record and has_content(copy)):
                write_bytes(copy, self.result.read_bytes())

    def note_divergence(self, message: str, made_from: MadeFrom) -> bool:
        """Return whether it could be noted: in a suite, which has no record of the run."""
        self.checkpoint.unlink(missing_ok=True)
        run, project, code_hash = self.run, self.project, hash_of(made_from)
        if not self.suite or self.record:
            return False
        note = {"format": DIVERGENCE_FORMAT, "run_id": run.run_id, "code_hash": code_hash}
        note |= {"made_from": made_from, "settings": run.settings.flat(), "message": message}
        if self.parent:
            note["provenance"] = {
                "parent": {"weights_sha256": origin_of(self.parent.result).weights}
            }
        write_json(file := project.divergence(self.suite, run.name_under(code_hash)), note)
        return is_current(file, run, project)
