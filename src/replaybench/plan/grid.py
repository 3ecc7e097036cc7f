"""A plan: the studies of a suite, the cells of each study, and the runs of each cell."""

import functools
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from replaybench.config.setting_sources import as_yaml
from replaybench.plan.cells import value_matches
from replaybench.plan.runs import Run
from replaybench.plan.studies import PluginFiles, Study, Suite, Values
from replaybench.plugins import registry
from replaybench.settings import Settings
from replaybench.settings.datasets import Source
from replaybench.util.files import digest

TUNED = "tuned"
"""Stands for the value of a setting that a search chooses."""


@dataclass(frozen=True)
class Candidate:
    """One choice of hyperparameters for a cell. A cell that is not tuned has just one."""

    choice: Values
    trials: list[str]
    """The names of its runs on the validation split; none if the cell is not tuned."""
    finals: list[str]
    """The names of the runs that fill the cell if it wins, one for each seed."""


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One entry of a results table: runs that differ only in their seed."""

    variant: str
    """The name of its method or variant."""
    label: str
    given: Values
    """The settings as the study gives them."""
    settings: Settings
    """All settings, resolved, before any tuning."""
    candidates: list[Candidate]
    """Empty if the data is not on this machine."""
    searched: list[str]
    """The settings that its search chooses."""
    options: list[str]
    """The keys of the plugin options that any of its candidates has."""
    idle: list[str]
    """The settings that have no effect on its runs."""
    notices: dict[str, str]
    """For each value that the study gives in vain: the reason, as words that follow its key."""
    origins: dict[str, str]
    """Where each setting came from, unless it is the default."""
    colour: str | None
    maths: list[str]
    """The parts of its label that are LaTeX, with their dollar signs."""

    @property
    def is_ceiling(self) -> bool:
        """Whether it is an upper bound, such as joint training."""
        return registry.find("scenario", self.settings.scenario).about.ceiling

    @property
    def tuned(self) -> bool:
        """Whether a search chooses among several candidates."""
        return len(self.candidates) > 1

    @property
    def trials(self) -> list[str]:
        """The names of all runs of its search."""
        return [name for candidate in self.candidates for name in candidate.trials]

    def value(self, key: str) -> Any:
        """Return the cell's value of a setting, as the study gave it even if it has no effect."""
        if key == "method":
            return self.variant
        if key in self.searched:
            return TUNED
        return self.given[key] if key in self.given else self.settings.flat().get(key)

    def matches(self, wanted: Values) -> bool:
        """Return whether the cell has each wanted value, or one of each wanted list."""
        return all(value_matches(self.value(key), value) for key, value in wanted.items())


@dataclass(frozen=True)
class StudyPlan:
    """A study with its cells."""

    name: str
    study: Study
    cells: list[Cell]
    own: bool = False
    """Whether it is written in the project's params.yaml."""

    @property
    def axes(self) -> list[str]:
        """The settings that tell cells apart, the method first."""
        keys = ["method", *self.study.grid, *itertools.chain(*self.study.include)]
        return [key for key in dict.fromkeys(keys) if key != "seed"]

    def notices(self) -> list[str]:
        """Return a sentence for each ignored value, repeated row and untestable claim."""
        return [*self._ignored_values(), *self._repeated_rows(), *self._untestable_claims()]

    def _ignored_values(self) -> Iterator[str]:
        """An option that is set for many cells is meant for those that use its plugin."""
        search_settings = self.study.search.settings if self.study.search else {}
        used: set[str] = set()
        for cell in self.cells:
            used |= set(cell.options) & {*cell.given, *cell.searched, *search_settings}
        # On an adapter axis, `adapter_lr` is searched for the cells with an adapter, and
        # `task_checkpoints` is set for the cell without one.
        needed = {(cell.variant, key) for cell in self.cells for key in cell.searched}
        saving = [cell for cell in self.cells if cell.settings.task_checkpoints]
        needed |= {(cell.variant, "task_checkpoints") for cell in saving}
        methods = defaultdict[tuple[str, str], list[str]](list)
        for cell in self.cells:
            for key, reason in cell.notices.items():
                if key not in cell.searched and (cell.variant, key) in needed:
                    continue
                if key in cell.options or key not in used:
                    methods[key, reason].append(cell.variant)
        for (key, reason), names in methods.items():
            yield f"for {', '.join(dict.fromkeys(names))}, '{key}' {reason}."

    def _repeated_rows(self) -> list[str]:
        labels = defaultdict[str, dict[str, str]](dict)
        for cell in self.cells:
            if runs := [candidate.finals[0] for candidate in cell.candidates]:
                labels[repr(runs)][cell.variant] = cell.label
        repeated = (" and ".join(row.values()) for row in labels.values() if len(row) > 1)
        return [f"{names} are the same runs." for names in dict.fromkeys(repeated)]

    def _untestable_claims(self) -> Iterator[str]:
        for claim in self.study.claims:
            values = [cell.value(claim.axis) for cell in self.cells if cell.matches(claim.where)]
            if absent := claim.absent_from(values):
                written = ", ".join(dict.fromkeys(map(json.dumps, values))) or "nothing"
                yield (
                    f"the claim that {as_yaml(claim.method)} beats {as_yaml(claim.beats)} cannot "
                    f"be tested: its cells have {written} for '{claim.axis}', and not "
                    f"{json.dumps(absent[0])}."
                )


@dataclass(frozen=True)
class Plan:
    """Every study and run of one suite."""

    name: str
    suite: Suite
    own: PluginFiles
    studies: list[StudyPlan] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    """By name, including trials and parent runs."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why the cells that need a dataset or a pretrained model cannot run, by its name."""
    included: dict[str, list[str]] = field(default_factory=dict)
    """The studies of each suite that this one includes."""
    failed: dict[str, str] = field(default_factory=dict)
    """Once a build has ended: the error of each run that failed, by its name."""
    smoke: bool = False
    """Whether the runs have been shrunk to a smoke test."""
    cut_from: dict[str, Source] = field(default_factory=dict)
    """In a smoke test: the real source of each small dataset cache, by the cache's key."""

    @functools.cached_property
    def sources(self) -> dict[str, Source]:
        """The source of each dataset cache that the plan needs, by the cache's key."""
        used = [*(run.source for run in self.runs.values()), *self.cut_from.values()]
        return {source.key: source for source in used}

    def tuning_key(self, study: StudyPlan) -> str:
        """Return a name for a study's search, which changes whenever its trials do."""

        def trial_key(name: str) -> str:
            run = self.runs[name]
            if self.suite.on_code_change == "keep":
                return run.run_id
            return run.name_under(str(run.made_from["parts"]))

        hashed: list[Any] = []
        for cell in study.cells:
            hashed.append([list(map(trial_key, each.trials)) for each in cell.candidates])
        if study.study.search and study.study.search.metric != "final_acc":
            hashed.append(study.study.search.metric)
        return f"{study.name}-{digest(hashed)}"
