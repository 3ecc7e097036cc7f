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
"""The fewest seeds from which a verdict is given."""

Grid = Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(dotted)]
PluginFiles = dict[str, list[str]]
"""The user plugins that params.yaml lists under `own`, by kind."""
Seeds = PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)]


class Claim(BaseOptions):
    """A statement that one method beats another, which the report tests."""

    method: str | int | float | bool | list[Any] | None
    beats: str | int | float | bool | list[Any] | None
    axis: str = "method"
    """The setting that `method` and `beats` are values of."""
    metric: Metric = "final_acc"
    where: Given = {}
    more_than: Given | None = None
    """If given, the claim is that the lead is larger than it is with these settings."""

    @property
    def sides(self) -> list[Any]:
        """The values of `axis` that the claim names. `beats: all` names none."""
        against_all = (self.axis, self.beats) == ("method", "all")
        return [self.method] if against_all else [self.method, self.beats]

    def absent_from(self, values: list[Any]) -> list[Any]:
        """Return the claim's sides that are not among these values of its axis."""
        return [side for side in self.sides if side not in values]


class Published(BaseOptions):
    """A table of a paper, with which the study's results are compared."""

    source: str = Field(pattern=NAME)
    table: str
    dataset: str | None = None
    """Compare with this dataset's rows, whatever the study runs on."""


class Search(BaseOptions):
    """A grid search over hyperparameters, scored on the validation split."""

    grid: Grid = {}
    methods: dict[str, Grid] = {}
    """Axes added for one method."""
    settings: Given = {}
    """What the trials have in place of the study's, such as another dataset or other classes."""
    seeds: PositiveInt = 3
    metric: Literal[
        "final_acc", "final_acc_per_image", "final_acc_per_class", "incremental_acc"
    ] = "final_acc"


class CellRule(BaseOptions):
    """Settings for the cells that match `where`."""

    where: Given
    settings: Given


class Study(BaseOptions):
    """A grid of experiments, with the tables, figures and claims to make from it."""

    title: str | None = None
    extends: str | None = None
    settings: Given = {}
    grid: Grid = {}
    include: list[Given] = []
    exclude: list[Given] = []
    overrides: dict[str, Given] = {}
    cells: list[CellRule] = []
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
    """The heading under which it appears on the report's page."""
    note: str = ""
    """What it found, or how it is to be read."""


class Suite(BaseOptions):
    """The studies of one report."""

    studies: list[str] = []
    suites: list[str] = []
    """Other suites, whose studies come before its own. Loading moves them into `studies`."""
    title: str | None = None
    on_code_change: Literal["rerun", "keep"] = "rerun"
    note: str = ""
    """Added to every caption."""
    findings: dict[str, str] = {}
    """The text that opens each group of studies on the report's page."""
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
    own: PluginFiles | None = None


@dataclass(frozen=True)
class Config:
    """All suites, studies and variants that a project can use."""

    suite: str
    suites: dict[str, Suite]
    studies: dict[str, Study]
    variants: dict[str, Values]
    """Named settings that can stand where a method's name does."""
    own: PluginFiles
    own_studies: list[str]
    """The studies that params.yaml defines."""
    included: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each suite: the studies of each suite that it includes."""


def adopt_user_plugins(root: Path) -> None:
    """Register a project's user plugins, without reading its studies or needing a params.yaml."""
    file = root / "params.yaml"
    params = read_yaml(file) if file.is_file() else {}
    registry.register_user_plugins(root, validate(_Params, {"own": params.get("own")}).own or {})


def load_config(root: Path, params_yaml: Values | None = None) -> Config:
    """Read a project's studies and suites. `params_yaml` replaces the content of that file."""
    if params_yaml is None:
        if not (root / "params.yaml").is_file():
            raise ReplaybenchError("there is no params.yaml here. Run this inside a project.")
        params_yaml = read_yaml(root / "params.yaml")
    params = validate(_Params, _without_blanks(params_yaml))
    registry.register_user_plugins(root, params.own or {})
    files = {
        path: validate(_File, read_yaml_cached(path))
        for path in Project(root).workflow_files("studies")
    }
    files[root / "params.yaml"] = params
    written = _merged("study", {path: file.studies for path, file in files.items()}, root)
    variants = _merged("variant", {path: file.variants for path, file in files.items()}, root)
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


def _merged(
    kind: str, files: dict[Path, dict[str, Values] | None], root: Path
) -> dict[str, Values]:
    """Merge the studies or variants of several files. Only built-in ones may be redefined."""
    merged: dict[str, Values] = {}
    in_project: set[str] = set()
    for path, definitions in files.items():
        for name, values in (definitions or {}).items():
            if name in in_project:
                raise ReplaybenchError(f"the {kind} '{name}' is defined twice. Rename one.")
            merged[_checked_name(kind, name)] = values
            if path.is_relative_to(root / "workflow"):
                in_project.add(name)
    return merged


def _studies_of(name: str, suites: dict[str, Suite], within: tuple[str, ...]) -> list[str]:
    """Return the studies of the suites that a suite includes, and then its own."""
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
    """Drop the keys that are left empty. An empty `search` stays, to cancel an inherited one."""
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
    """Validate a study and resolve its `extends`. `children` are the studies that extend it."""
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
    return _extended(_study(own.extends, written, (*children, name)), own)


def _extended(parent: Study, own: Study) -> Study:
    """Add a study's settings, axes and rules to its parent's. Its other keys replace them."""
    update = {key: getattr(own, key) for key in own.model_fields_set}
    inherited = {key: value for key, value in parent.settings.items() if key not in own.grid}
    update["settings"] = inherited | own.settings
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
