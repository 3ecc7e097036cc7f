"""Which of a plan's runs have a record, and which candidates won their searches."""

import functools
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.files import digest, read_json
from replaybench.plan.grid import Candidate, Plan, StudyPlan
from replaybench.plan.project import SHIPPED, Project
from replaybench.plan.runs import split_name

RECORD_FORMAT = 1
TUNING_FORMAT = 1
NEEDED = ("run_id", "code_hash", "settings", "provenance", "final_acc", "curve", "probes")


def read_record(path: Path) -> dict[str, Any]:
    cure = "Delete it and run again."
    record = read_json(path, "record", RECORD_FORMAT, cure)
    lacking = ", ".join(key for key in NEEDED if key not in record)
    named = split_name(path.stem) or split_name(path.parent.name)
    if lacking:
        cause = f"it has no {lacking}"
    elif "checksum" in record and record["checksum"] != checksum(record):
        cause = "it fails its checksum"
    elif named and named[0] != record["run_id"]:
        cause = "it is another run's"
    else:
        return record
    raise ReplaybenchError(f"record {path} is damaged ({cause}). {cure}")


def checksum(record: dict[str, Any]) -> str:
    """Of the settings and results. Provenance may be edited, to anonymise a submission."""
    return digest({k: v for k, v in record.items() if k not in ("provenance", "checksum")})


class Records:
    """Every suite's records count: a run is the same run wherever it was filed."""

    def __init__(self, project: Project, plan: Plan):
        self.project, self.plan = project, plan
        self._filed: dict[str, dict[str, Path]] = {}
        own = project.report(plan.name) / "records"
        for folder in [*sorted(project.root.glob("reports/*/records")), own]:
            for path in folder.glob("*.json"):
                if names := split_name(path.stem):
                    self._filed.setdefault(names[0], {})[names[1]] = path
        shipped = (
            (SHIPPED / "reports" / "cpu" / "records").glob("*.json")
            if plan.suite.reuse_baselines
            else ()
        )
        self._shipped = {
            names[0]: path for path in sorted(shipped) if (names := split_name(path.stem))
        }
        self.winners = functools.cache(self._winners)

    def find(self, name: str) -> Path | None:
        run = self.plan.runs[name]
        by_code = self._filed.get(run.run_id, {})
        if run.code_hash not in by_code and run.run_id in self._shipped:
            return self._shipped[run.run_id]
        if run.code_hash in by_code or self.plan.suite.on_code_change != "keep":
            return by_code.get(run.code_hash)
        if len(by_code) > 1:
            return max(by_code.values(), key=lambda p: read_record(p)["provenance"]["finished"])
        return next(iter(by_code.values()), None)

    def is_stale(self, name: str) -> bool:
        """The run was made, but only by other code."""
        run = self.plan.runs[name]
        if found := self.find(name):
            return not found.stem.endswith(run.code_hash)
        return run.run_id in self._filed

    def tuning_file(self, study: StudyPlan) -> Path:
        return (
            self.project.report(self.plan.name) / "tuning" / f"{self.plan.tuning_key(study)}.json"
        )

    def chosen(self, study: StudyPlan, index: int) -> Candidate | None:
        """The candidate whose runs fill a cell; None until its search has ended."""
        cell = study.cells[index]
        if not cell.tuned:
            return next(iter(cell.candidates), None)
        winners = self.winners(study.name)
        return cell.candidates[winners[index]["winner"]] if winners else None

    def _winners(self, name: str) -> list[dict[str, Any]] | None:
        file = self.tuning_file(next(study for study in self.plan.studies if study.name == name))
        if not file.exists():
            return None
        return read_json(file, "tuning file", TUNING_FORMAT, "Delete it and run again.")["cells"]
