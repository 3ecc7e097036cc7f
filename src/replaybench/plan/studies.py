"""Studies and suites, as `params.yaml` and `workflow/studies/` describe them."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.displays import Figure, Table
from replaybench.plan.values import NAME, Given, Metric, Values, dotted
from replaybench.plugins import registry
from replaybench.settings.options import BaseOptions
from replaybench.settings.validation import validate
from replaybench.util.yamlfile import read_yaml, read_yaml_cached

FEWEST_SEEDS = 3
"""For a verdict."""


Grid = Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(dotted)]
Own = dict[str, list[str]]
"""A project's files, by kind of part."""
Seeds = PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)]


class Claim(BaseOptions):
    method: str | int | float | bool | list[Any] | None
    beats: str | int | float | bool | list[Any] | None
    axis: str = "method"
    """The setting that `method` and `beats` are values of."""
    metric: Metric = "final_acc"
    where: Given = {}
    more_than: Given | None = None
    """If given, the claim is that the lead is larger than it is with these settings."""

    def absent_from(self, values: list[Any]) -> list[Any]:
        """Those of its two sides that are not among these values of its axis."""
        against_all = (self.axis, self.beats) == ("method", "all")
        sides = [self.method] if against_all else [self.method, self.beats]
        return [side for side in sides if side not in values]


class Published(BaseOptions):
    source: str = Field(pattern=NAME)
    table: str
    dataset: str | None = None
    """Compare with this dataset's rows, whatever the study runs on."""


class Search(BaseOptions):
    grid: Grid = {}
    methods: dict[str, Grid] = {}
    """Axes added for one method."""
    settings: Given = {}
    """What the trials have in place of the study's, such as another dataset or other classes."""
    seeds: PositiveInt = 3
    metric: Literal[
        "final_acc", "final_acc_per_image", "final_acc_per_class", "incremental_acc"
    ] = "final_acc"


class Adjustment(BaseOptions):
    where: Given
    settings: Given


class Study(BaseOptions):
    title: str | None = None
    extends: str | None = None
    settings: Given = {}
    grid: Grid = {}
    include: list[Given] = []
    exclude: list[Given] = []
    overrides: dict[str, Given] = {}
    cells: list[Adjustment] = []
    """Settings for the cells that match, where `overrides` by method is not enough."""
    seeds: Seeds = 1
    search: Search | None = None
    tables: list[Table] = [Table()]
    figures: list[Figure] = [Figure(kind="anytime"), Figure(kind="sweep", name="buffer")]
    claims: list[Claim] = []
    published: list[Published] = []
    quoted: str | None = None
    """A CSV of other people's numbers."""
    group: str | None = None
    """The heading under which the report's page has it."""
    note: str = ""
    """What it found, or how it is to be read."""


class Suite(BaseOptions):
    studies: list[str] = []
    suites: list[str] = []
    """Other suites, whose studies come before its own. Loading moves them into `studies`."""
    title: str | None = None
    on_code_change: Literal["rerun", "keep"] = "rerun"
    note: str = ""
    """Added to every caption."""
    findings: dict[str, str] = {}
    """By group of studies: the words that open it on the page."""
    scoreboard: str | None = None
    """The suite whose progress opens the report; by default, this one."""
    reuse_baselines: bool = False
    """Take the records that come with the package, where it has a run, instead of training it."""


class _File(BaseOptions):
    studies: dict[str, Values] | None = None
    variants: dict[str, Given] | None = None


class _Params(_File):
    suite: str = "quick"
    suites: Values = {}
    own: Own | None = None


@dataclass(frozen=True)
class Config:
    suite: str
    suites: dict[str, Suite]
    studies: dict[str, Study]
    variants: dict[str, Values]
    """Named settings that can stand where a method's name does."""
    own: Own
    own_studies: list[str]
    """Those that params.yaml defines."""
    included: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each suite: the studies of each suite that it includes."""


def adopt_user_plugins(root: Path) -> None:
    """For commands that need nothing else of params.yaml, and work without one."""
    params = read_yaml(file) if (file := root / "params.yaml").is_file() else {}
    registry.register_user_plugins(root, validate(_Params, {"own": params.get("own")}).own or {})


def load_config(root: Path, params_yaml: Values | None = None) -> Config:
    """Read a project's studies and suites. `params_yaml` replaces the content of that file."""
    if params_yaml is None:
        if not (root / "params.yaml").is_file():
            raise ReplaybenchError("there is no params.yaml here. Run this inside a project.")
        params_yaml = read_yaml(root / "params.yaml")
    params = validate(_Params, _without_blanks(params_yaml))
    registry.register_user_plugins(root, params.own or {})
    files = Project(root).workflow_files("studies")
    written: dict[str, Values] = {}
    variants: dict[str, Values] = {}
    local: set[tuple[str, str]] = set()  # only a name from the installed package may be replaced
    for path in [*files, root / "params.yaml"]:
        file = validate(_File, read_yaml_cached(path)) if path in files else params
        for kind, known, new in (
            ("study", written, file.studies),
            ("variant", variants, file.variants),
        ):
            for name, values in (new or {}).items():
                if (kind, name) in local:
                    raise ReplaybenchError(f"the {kind} '{name}' is defined twice. Rename one.")
                known[_checked_name(kind, name)] = values
                if path.is_relative_to(root / "workflow"):
                    local.add((kind, name))
    studies = {name: _study(name, written, ()) for name in written}
    suites = {}
    for name, suite in params.suites.items():
        suite = {"studies": suite} if isinstance(suite, list) else _without_blanks(suite)
        suites[_checked_name("suite", name)] = validate(Suite, suite, f"suites.{name}.")
        if (scored := suites[name].scoreboard) and scored not in params.suites:
            raise unknown("suite", scored, params.suites)
        for study in suites[name].studies:
            if study not in studies:
                raise unknown("study", study, studies)
    studies_of = {name: _studies_of(name, suites, ()) for name in suites}
    included = {name: {s: studies_of[s] for s in suite.suites} for name, suite in suites.items()}
    for name, suite in suites.items():
        suites[name] = suite.model_copy(update={"studies": studies_of[name], "suites": []})
    return Config(
        suite=params.suite,
        suites=suites,
        studies=studies,
        variants=variants,
        own=params.own or {},
        own_studies=list(params.studies or ()),
        included=included,
    )


def _studies_of(name: str, suites: dict[str, Suite], within: tuple[str, ...]) -> list[str]:
    """Those of the suites that it includes, and then its own."""
    if name not in suites:
        raise unknown("suite", name, suites)
    if name in within:
        raise ReplaybenchError(f"the suite '{name}' includes itself. Remove it from 'suites'.")
    suite = suites[name]
    if not suite.studies and not suite.suites:
        raise ReplaybenchError(f"the suite '{name}' is empty. Give it 'studies' or 'suites'.")
    included = [_studies_of(other, suites, (*within, name)) for other in suite.suites]
    return list(dict.fromkeys(itertools.chain(*included, suite.studies)))


def _without_blanks(values: Any) -> Any:
    """A key that is left empty counts as absent. An empty `search` ends an inherited one."""
    if not isinstance(values, dict):
        return values
    return {
        key: value
        for key, value in values.items()
        if value is not None or key in ("search", "title")
    }


def _checked_name(kind: str, name: str) -> str:
    if not re.match(NAME, name):
        raise ReplaybenchError(
            f"the {kind} name '{name}' becomes a file name. Use letters, digits, '_' and '-'."
        )
    return name


def _study(name: str, written: dict[str, Values], children: tuple[str, ...]) -> Study:
    if name not in written:
        raise unknown("study", name, written)
    if name in children:
        raise ReplaybenchError(f"the study '{name}' extends itself. Remove one 'extends'.")
    own = validate(Study, _without_blanks(written[name]), f"studies.{name}.")
    if both := own.settings.keys() & own.grid.keys():
        raise ReplaybenchError(
            f"study {name}: '{min(both)}' is in 'settings' and 'grid'. Keep one."
        )
    if own.extends is None:
        return own
    parent = _study(own.extends, written, (*children, name))
    update = {key: getattr(own, key) for key in own.model_fields_set}
    update["settings"] = {
        k: v for k, v in parent.settings.items() if k not in own.grid
    } | own.settings
    update["grid"] = {k: v for k, v in parent.grid.items() if k not in own.settings} | own.grid
    update["note"] = own.note
    update["include"] = parent.include + own.include
    update["cells"] = parent.cells + own.cells
    update["exclude"] = parent.exclude + own.exclude
    update["overrides"] = parent.overrides | {
        method: parent.overrides.get(method, {}) | values
        for method, values in own.overrides.items()
    }
    return parent.model_copy(update=update)
