"""Where a run's files go, and how they get there once it has ended."""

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
    """A run that is to be trained, with the places of its results, checkpoint and log."""

    run: Run
    project: Project
    folder: Path
    """The folder that gets the weights and then, last, result.json."""
    checkpoint: Path
    log: Path
    suite: str | None = None
    """The suite that gets a copy of result.json, or a divergence file."""
    for_weights: bool = False
    """Whether its weights are needed, as by a child run, so that a record alone is not enough."""
    parent: "RunPaths | None" = None
    record: Path | None = None
    """The suite's record of the run. A folder with other weights than it names is of no use."""
    again: bool = False
    """Whether the user has asked for it to be trained again."""

    @classmethod
    def in_project(
        cls, project: Project, run: Run, records: Records | None = None, for_weights: bool = False
    ) -> "RunPaths":
        """Place a run in results/runs; with `records`, in the folder that agrees with them."""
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
        for result in versions_in(project.runs, run, f"/{RESULT}"):
            if paths._is_usable(result):
                return replace(paths, folder=result.parent)
        return paths

    @classmethod
    def in_folder(cls, project: Project, folder: Path, run: Run) -> "RunPaths":
        """Place a run in a folder of the user's choice. Any parent is in results/runs."""
        parent = cls.in_project(project, run.parent, for_weights=True) if run.parent else None
        checkpoint = folder / "checkpoint.safetensors"
        return cls(run, project, folder, checkpoint, folder / "run.log", parent=parent)

    @property
    def result(self) -> Path:
        """The record in the run's folder."""
        return self.folder / RESULT

    @property
    def hang_marker(self) -> Path:
        """An empty file that says that the run has hung, so that a time limit tries it last."""
        return self.checkpoint.with_suffix(".hung")

    @property
    def resume_check(self) -> Path:
        """The file with the outcome of a resumption that was not exact."""
        return self.checkpoint.with_suffix(".resumed")

    @property
    def _is_in_project(self) -> bool:
        return self.folder.parent == self.project.runs

    @property
    def training_folder(self) -> Path:
        """The folder that training writes to, so that a failure leaves earlier weights alone."""
        return (
            self.project.work / "training" / self.run.name if self._is_in_project else self.folder
        )

    @property
    def finished(self) -> bool:
        """Whether the folder holds all that is needed of the run."""
        settings, files = self.run.settings, [self.result]
        if self.for_weights:
            files.append(self.folder / WEIGHTS)
            if settings.task_checkpoints:
                tasks = range(settings.stop_after_task or settings.tasks)
                files += [self.folder / task_file(task) for task in tasks]
        if not all(file.exists() for file in files):
            return False
        return not self._is_in_project or self._is_usable(self.result)

    def _is_usable(self, result: Path) -> bool:
        """Return whether a result is of today's code, and has the weights that others name."""
        if not is_current(result, self.run, self.project):
            return False
        if self.record and origin_of(self.record).weights != origin_of(result).weights:
            return False
        if not self.parent:
            return True
        parents_result = self.parent.result if self.parent.finished else None
        return origin_of(result).started_from(self.parent.record or parents_result)

    def with_attempt(self, made_from: MadeFrom, weights: str) -> MadeFrom:
        """Add the attempt number under which a run that has just ended with `weights` is kept.

        If they are not the weights in its record, it gets a new number and thus a new name. So
        neither a suite's record nor the weights that it names are ever replaced by others.
        """
        if not self._is_in_project:
            return made_from
        run, project = self.run, self.project
        folders = sorted(project.home.glob("reports/*/records"))
        versions = [file for folder in folders for file in versions_in(folder, run)]
        name, number = run.name_under(hash_of(made_from)), 1
        current = [file for file in versions if is_current(file, run, project)]
        if current or any(file.stem == name for file in versions):
            number = 1 + max(origin_of(file).attempt for file in versions)
        last = self.record or max(current, key=lambda file: origin_of(file).attempt, default=None)
        if last and self._reproduces(last, weights):
            number = origin_of(last).attempt
        elif last and self.for_weights and not self.again:
            log.warning(
                "%s: its weights differ from those in its record, as on another processor. That "
                "record stays as it is, and this attempt goes to results/runs/%s.",
                run.name,
                run.name_under(hash_of(made_from | {ATTEMPT: str(number)})),
            )
        if not self.suite and self.result.exists():  # the next build must find this one
            number = max(number, origin_of(self.result).attempt)
        return made_from | {ATTEMPT: str(number)} if number > 1 else made_from

    def _reproduces(self, record: Path, weights: str) -> bool:
        origin, parent = origin_of(record), self.parent.result if self.parent else None
        return origin.weights == weights and origin.started_from(parent)

    def move_into_place(self, code_hash: str) -> None:
        """Move a trained run into place, under the hash of what it was made from."""
        if self._is_in_project:
            final = replace(self, folder=self.project.runs / self.run.name_under(code_hash))
            final.result.unlink(missing_ok=True)
            for file in sorted(self.training_folder.iterdir(), key=lambda f: f.name == RESULT):
                with replacing(final.folder / file.name, self.project.work) as partial:
                    shutil.move(file, partial)
            self.training_folder.rmdir()
            final._copy_record_to_suite()
            if self.suite:
                self.project.divergence(self.suite, final.folder.name).unlink(missing_ok=True)
        for file in self.checkpoint, self.hang_marker, self.resume_check:
            file.unlink(missing_ok=True)

    def reuse_result(self) -> bool:
        """Return whether the run has finished earlier, and if so give the suite its record."""
        if not self.finished:
            return False
        same_id = read_record(self.result)["run_id"] == self.run.run_id
        if not (same_id and is_current(self.result, self.run, self.project)):
            raise self.occupied_error("code" if same_id else "settings")
        self._copy_record_to_suite()
        return True

    def require_own_folder(self) -> None:
        """Raise if a folder of the user's choice holds other files under the run's file names."""
        if self._is_in_project:
            return
        names = [RESULT, WEIGHTS, PREDICTIONS, self.checkpoint.name]
        if self.run.settings.task_checkpoints:
            names += map(task_file, range(self.run.settings.tasks))
        for file in filter(Path.exists, (self.folder / name for name in names)):
            metadata = read_metadata(file)
            if metadata is None:
                raise overwrite_error(file)
            if metadata and metadata.get("run_id") != self.run.run_id and not self.result.exists():
                raise self.occupied_error("settings")

    def occupied_error(self, what: str) -> ReplaybenchError:
        """Return the error for a folder whose run has other "settings" or "code"."""
        return ReplaybenchError(
            f"{self.folder} holds a run with other {what}. Choose another folder or delete it."
        )

    def _copy_record_to_suite(self) -> None:
        """Copy the record. One that the suite has is replaced only at the user's request."""
        if self.suite:
            copy = self.project.record(self.suite, self.folder.name)
            if self.again or not (self.record and has_content(copy)):
                write_bytes(copy, self.result.read_bytes())

    def record_divergence(self, message: str, made_from: MadeFrom) -> bool:
        """Write a divergence file, unless the run has a record. Return whether it counts."""
        self.checkpoint.unlink(missing_ok=True)
        run, project, code_hash = self.run, self.project, hash_of(made_from)
        if not self.suite or self.record:
            return False
        content = {
            "format": DIVERGENCE_FORMAT,
            "run_id": run.run_id,
            "code_hash": code_hash,
            "made_from": made_from,
            "settings": run.settings.flat(),
            "message": message,
        }
        if self.parent:
            parent = {"weights_sha256": origin_of(self.parent.result).weights}
            content["provenance"] = {"parent": parent}
        file = project.divergence(self.suite, run.name_under(code_hash))
        write_json(file, content)
        return is_current(file, run, project)
