"""Read a finished run's outputs as pandas tables, for notebooks and for the user's own metrics."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replaybench.config.project import PREDICTIONS, RESULT, Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.records import read_record
from replaybench.util.files import check_format

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from replaybench.data.cache import DatasetCache


class NotKeptError(ReplaybenchError):
    """A run's record is here, but the large files that Git does not keep are missing."""


@dataclass(frozen=True)
class FinishedRun:
    """A finished run: its `record` of results, and the `folder` of its weights and predictions."""

    project: Project
    record: dict[str, Any]
    folder: Path

    @classmethod
    def at(cls, project: Project, file: Path, record: dict[str, Any] | None = None) -> FinishedRun:
        """Open the run whose record is `file`. Pass `record` if that has already been read."""
        folder = file.parent if file.name == RESULT else project.runs / file.stem
        return cls(project, record or read_record(file), folder)

    @functools.cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        import numpy as np

        file, local = self.folder / PREDICTIONS, self.folder / RESULT
        weights = read_record(local)["weights_sha256"] if local.exists() else None
        if not file.exists() or weights != self.record["weights_sha256"]:
            raise NotKeptError(
                f"the predictions of run {self.record['run_id']} are not here. Fetch them with "
                "'dvc pull', or train it again: replaybench.run(**record['settings'], again=True)"
            )
        with np.load(file) as arrays:
            check_format(int(arrays["format"]), 1, str(file))
            return dict(arrays)

    @property
    def predictions(self) -> pd.DataFrame:
        """A row for each held-out image: `image`, `task`, `label`, `predicted` and `confidence`."""
        import pandas as pd

        columns = "image", "task", "label", "predicted", "confidence"
        return pd.DataFrame({name: self._arrays[name] for name in columns})

    @property
    def probabilities(self) -> pd.DataFrame:
        """A row for each held-out image and a column for each label, to about three digits."""
        import numpy as np
        import pandas as pd

        values = np.exp(self._arrays["log_probabilities"].astype(np.float32))
        return pd.DataFrame(values, columns=self._arrays["classes"])

    @property
    def buffer(self) -> pd.DataFrame:
        """A row for each image in the final buffer: `image`, `label` and `true_label`."""
        import pandas as pd

        columns = "image", "label", "true_label"
        return pd.DataFrame({name: self._arrays[f"buffer_{name}"] for name in columns})

    @property
    def log(self) -> pd.DataFrame:
        """The training log: `step`, `loss`, and a column for each quantity that was logged."""
        import pandas as pd

        loss = self.record.get("loss_curve", {"step": [], "loss": []})
        curves = {"loss": {"step": loss["step"], "value": loss["loss"]}}
        curves |= self.record.get("log", {})
        series = {
            name: pd.Series(each["value"], each["step"], float).groupby(level=0).mean()
            for name, each in curves.items()
        }
        return pd.DataFrame(series).rename_axis("step").reset_index()

    @property
    def class_names(self) -> list[str]:
        """The name of each label, from the record or the dataset cache, or else its number."""
        try:
            return list(self.record.get("class_names") or self.store.class_names)
        except NotKeptError:
            last = max(label for task in self.record["task_classes"] for label in task)
            return [str(label) for label in range(last + 1)]

    @property
    def store(self) -> DatasetCache:
        """The dataset cache, whose rows the column `image` indexes."""
        from replaybench.data.cache import DatasetCache

        fingerprint = self.record["provenance"]["data"]["fingerprint"]
        if not (found := sorted(self.project.store("").glob(f"*-{fingerprint}"))):
            raise NotKeptError(f"the dataset cache of run {self.record['run_id']} is not here.")
        return DatasetCache(found[0])
