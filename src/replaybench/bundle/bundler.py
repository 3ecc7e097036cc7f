"""Collect the files for a copy of a project. Exports and supplements both build on this."""

from collections.abc import Sequence
from pathlib import Path

from replaybench.errors import unknown
from replaybench.plan.grid import Plan, StudyPlan
from replaybench.plan.records import Records
from replaybench.plan.sources import Weights


class Bundle:
    """The files of a copy of a project, for one suite."""

    def __init__(self, records: Records):
        self.records, self.project, self.plan = records, records.project, records.plan
        self.files: dict[str, Path | bytes] = {}
        """Each file's source or content, by its path from the root of the copy."""

    def add(self, path: Path) -> None:
        """Add a file of the project, or the files of a folder, at the same place, if it exists."""
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if file.is_file():
                self.files[str(file.relative_to(self.project.root))] = file

    def add_weights(self, weights: Weights) -> None:
        """Add a file of weights, with any Hugging Face configs beside it, at `weights_name`."""
        file, new_name = Path(weights.path), Path(weights_name(weights))
        for name in file.name, "config.json", "preprocessor_config.json":
            if file.with_name(name).is_file():
                self.files[str(new_name.with_name(name))] = file.with_name(name)


def weights_name(weights: Weights) -> str:
    """Return the path that a local file of weights has in a bundle."""
    return f"weights/{weights.fingerprint}/{Path(weights.path).name}"


def source_files(folder: Path) -> dict[str, Path]:
    """Return the files below a folder by relative path, less bytecode and `shipped/`."""
    files = {file.relative_to(folder): file for file in sorted(folder.rglob("*")) if file.is_file()}
    left_out = {"shipped", "__pycache__"}
    return {str(name): file for name, file in files.items() if left_out.isdisjoint(name.parts)}


def studies_named(plan: Plan, names: Sequence[str]) -> list[StudyPlan]:
    """Return the suite's studies that have these names, and refuse an unknown name."""
    known = {study.name: study for study in plan.studies}
    for name in names:
        if name not in known:
            raise unknown(f"study in the suite {plan.name}:", name, known)
    return [known[name] for name in dict.fromkeys(names)]
