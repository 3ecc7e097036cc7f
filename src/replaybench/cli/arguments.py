"""Arguments that several commands take, and how they are read."""

from typing import Annotated, Any

from typer import Argument, Option

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.checks import checked_plan
from replaybench.plan.records import Records
from replaybench.settings import is_path
from replaybench.util.yamlfile import parse_yaml

SuiteName = Annotated[str | None, Argument(help="Defaults to 'suite' in params.yaml.")]
SettingPairs = Annotated[list[str] | None, Argument(help="KEY=VALUE, such as method=er_ace.")]
StudyNames = Annotated[list[str] | None, Option(help="Only this study; may be repeated.")]
Minutes = Annotated[float | None, Option(help="Time limit for training.")]


def load_records(suite: str | None, smoke: bool = False) -> Records:
    """Plan a suite of the current project, and return the plan with its runs' records."""
    project = Project.here().for_smoke() if smoke else Project.here()
    return Records(project, checked_plan(project, suite))


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `key=value` arguments. A value is read as YAML, unless its setting is a path."""
    settings: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals:
            raise ReplaybenchError(f"'{pair}' has no value. Write settings as key=value.")
        if key in settings:
            raise ReplaybenchError(f"duplicate key '{key}'. Keep one.")
        settings[key] = text if is_path(key) and text != "null" else parse_yaml(text, key)
    return settings
