"""A plan: the studies of a suite, their cells, and the runs of each cell."""

import functools
import itertools
import json
from dataclasses import dataclass, field
from typing import Any

from replaybench.config.setting_sources import as_yaml
from replaybench.plan.cells import (
    among,
)
from replaybench.plan.runs import Run
from replaybench.plan.studies import Own, Study, Suite, Values
from replaybench.plugins import registry
from replaybench.settings import Settings
from replaybench.settings.datasets import Source
from replaybench.util.files import digest

TUNED = "tuned"


@dataclass(frozen=True)
class Candidate:
    """One point of a cell's search; a cell that is not tuned has just one, with no trials."""

    choice: Values
    trials: list[str]
    finals: list[str]


@dataclass(frozen=True, kw_only=True)
class Cell:
    variant: str
    label: str
    given: Values
    settings: Settings
    candidates: list[Candidate]
    """Empty if the data is not on this machine."""
    searched: list[str]
    """The settings that differ among its candidates."""
    idle: list[str]
    """The settings that do nothing in its runs."""
    notices: dict[str, str]
    """For each value of the study's that does not act here: why, as words that follow its key."""
    origins: dict[str, str]
    """Where each setting that is not simply the default came from."""
    colour: str | None
    maths: list[str]
    """The parts of its label that are LaTeX, with their dollar signs."""

    @property
    def is_ceiling(self) -> bool:
        return registry.find("scenario", self.settings.scenario).about.ceiling

    @property
    def tuned(self) -> bool:
        return len(self.candidates) > 1

    @property
    def trials(self) -> list[str]:
        return [name for candidate in self.candidates for name in candidate.trials]

    def value(self, key: str) -> Any:
        """Where the cell stands on an axis, even one that its method ignores."""
        if key == "method":
            return self.variant
        if key in self.searched:
            return TUNED
        return self.given[key] if key in self.given else self.settings.flat().get(key)

    def matches(self, wanted: Values) -> bool:
        return all(among(self.value(key), value) for key, value in wanted.items())


@dataclass(frozen=True)
class StudyPlan:
    name: str
    study: Study
    cells: list[Cell]
    own: bool = False
    """It is written in the project's params.yaml."""

    def notices(self) -> list[str]:
        """What the study says that does not act, and for which methods."""
        methods: dict[tuple[str, str], dict[str, None]] = {}
        for cell in self.cells:
            for notice in cell.notices.items():
                methods.setdefault(notice, {})[cell.variant] = None
        lines = [
            f"for {', '.join(names)}, '{key}' {reason}."
            for (key, reason), names in methods.items()
            if "." not in key or not self._acts_somewhere(key, reason)
        ]
        lines += [f"{' and '.join(names)} are the same runs." for names in self.twins()]
        for claim in self.study.claims:
            cells = [cell for cell in self.cells if cell.matches(claim.where)]
            if absent := claim.absent_from(values := [cell.value(claim.axis) for cell in cells]):
                written = ", ".join(dict.fromkeys(map(json.dumps, values))) or "nothing"
                lines.append(
                    f"the claim that {as_yaml(claim.method)} beats {as_yaml(claim.beats)} cannot "
                    f"be tested: its cells have {written} for '{claim.axis}', and not "
                    f"{json.dumps(absent[0])}."
                )
        return lines

    def twins(self) -> list[tuple[str, ...]]:
        """The labels of rows that differ in nothing but their names."""
        labels: dict[str, dict[str, str]] = {}
        for cell in (cell for cell in self.cells if cell.candidates):
            runs = repr([each.finals[0] for each in cell.candidates])
            labels.setdefault(runs, {})[cell.variant] = cell.label
        return list(
            dict.fromkeys(tuple(each.values()) for each in labels.values() if len(each) > 1)
        )

    def _acts_somewhere(self, option: str, reason: str) -> bool:
        """A part's option is meant for the cells that use the part."""
        unused = any(
            option not in c.settings.options and c.notices.get(option) == reason for c in self.cells
        )
        return unused and any(option in cell.settings.options for cell in self.cells)

    @property
    def axes(self) -> list[str]:
        """The settings that tell cells apart, the method first."""
        keys = ["method", *self.study.grid, *itertools.chain(*self.study.include)]
        return [key for key in dict.fromkeys(keys) if key != "seed"]


@dataclass(frozen=True)
class Plan:
    name: str
    suite: Suite
    own: Own
    studies: list[StudyPlan] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why the cells that need a dataset or a pretrained model cannot run, by its name."""
    included: dict[str, list[str]] = field(default_factory=dict)
    """The studies of each suite that this one includes."""
    failed: dict[str, str] = field(default_factory=dict)
    """Once a build has ended: why each run that failed did so, by its name."""
    smoke: bool = False
    """Its runs are a smoke test's, and no results. See `smoke.py`."""
    cut_from: dict[str, Source] = field(default_factory=dict)
    """In a smoke test: the real source of each small dataset cache, by the cache's key."""

    @functools.cached_property
    def sources(self) -> dict[str, Source]:
        """The source of each dataset cache that the plan needs, by the cache's key."""
        used = [*(run.source for run in self.runs.values()), *self.cut_from.values()]
        return {source.key: source for source in used}

    def tuning_key(self, study: StudyPlan) -> str:
        """Names a study's search; it changes when the trials do."""

        def named(run: Run) -> str:
            keep = self.suite.on_code_change == "keep"
            return run.run_id if keep else run.name_under(str(run.made_from["parts"]))

        trials = [
            [[named(self.runs[name]) for name in each.trials] for each in cell.candidates]
            for cell in study.cells
        ]
        search = study.study.search
        metric = [search.metric] if search and search.metric != "final_acc" else []
        return f"{study.name}-{digest([*trials, *metric])}"
