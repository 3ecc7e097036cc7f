"""Commands that set up, inspect and tidy a project."""

import inspect
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from replaybench.cli.arguments import SettingPairs, parse_settings
from replaybench.cli.scaffold import write_project
from replaybench.config.project import Project
from replaybench.config.setting_sources import as_yaml
from replaybench.errors import unknown
from replaybench.plan.studies import adopt_user_plugins, load_config
from replaybench.plugins import registry
from replaybench.settings import DEFAULTS, sizes
from replaybench.settings.datasets import DATASETS


def init(folder: Annotated[Path, Argument(help="Created if it does not exist.")]) -> None:
    """Create a small project, with an example method."""
    print(f"Wrote {', '.join(write_project(folder))}.")
    print(f"Next: cd {shlex.quote(str(folder))} && replaybench build")


def list_(what: Annotated[str | None, Argument(help="One list, such as methods.")] = None) -> None:
    """List methods, selectors and other plugins, datasets, settings, suites and studies."""
    root = Project.here().root
    adopt_user_plugins(root)
    lists = {f"{kind}s": _describe_plugins(kind) for kind in registry.FOLDERS}
    lists["backbones"] = dict.fromkeys(sizes.BUILT_IN, "") | lists["backbones"]
    lists["datasets"] = {
        name: f"{dataset.title}: {dataset.classes} classes, {dataset.side} px"
        for name, dataset in DATASETS.items()
    }
    lists["settings"] = {key: as_yaml(value) for key, value in DEFAULTS.items()}
    if what in ("suites", "studies") or (what is None and (root / "params.yaml").exists()):
        config = load_config(root)
        lists["suites"] = {name: ", ".join(suite.studies) for name, suite in config.suites.items()}
        lists["studies"] = {name: study.title or "" for name, study in config.studies.items()}
    if what and what not in lists:
        raise unknown("list", what, {*lists, "suites", "studies"})
    for title in [what] if what else lists:
        print(f"{title}:")
        for name, text in lists[title].items():
            print(f"  {name:<22} {text}")


def _describe_plugins(kind: str) -> dict[str, str]:
    described = {}
    for name, plugin in registry.every(kind).items():
        options = {f"{name}.{key}": value for key, value in plugin.options()}
        defaults = [f"{k}={as_yaml(v)}" for k, v in (plugin.about.defaults | options).items()]
        described[name] = "  ".join([plugin.about.label, *defaults])
    return described


def check(
    name: Annotated[str, Argument(help="A method, or any other plugin.")],
    settings: SettingPairs = None,
) -> None:
    """Test a plugin on tiny runs: it must learn, be reproducible, resume and not see test data."""
    adopt_user_plugins(Project.here().root)
    kinds = {each: kind for kind in reversed(registry.FOLDERS) for each in registry.every(kind)}
    if name not in kinds:
        raise unknown("plugin", name, kinds)
    from replaybench.testing.examine import examine

    failed = False
    for test, problems in examine(kinds[name], name, parse_settings(settings)):
        print(f"{'FAILED' if problems else 'ok':<7}{test.__name__.replace('_', ' ')}")
        if problems:
            advice = " ".join(str(inspect.getdoc(test)).split())
            print(f"       Found: {'; '.join(problems[:4])}. {advice}")
            failed = True
    raise Exit(failed)


def doctor() -> None:
    """Benchmark this machine's CPU and GPUs for a minute, and choose how training uses them."""
    from replaybench.runner.doctor import examine

    for line in examine(Project.here()):
        print(line, flush=True)


def clean(
    delete: Annotated[bool, Option("--delete", help="Delete them, with their records.")] = False,
) -> None:
    """List the runs and cached data that belong to this project and that no study uses."""
    from replaybench.cli.clean import delete_unused, find_unused, listing

    project = Project.here()
    unused = find_unused(project)
    print(*listing(project, unused), sep="\n")
    if delete:
        print(f"Deleted {delete_unused(project, unused)} of {len(unused.runs)} unused runs.")
    else:
        print(f"{len(unused.runs)} runs are unused. Nothing was deleted; --delete does that.")
