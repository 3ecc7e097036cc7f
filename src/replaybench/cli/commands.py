"""The `replaybench` command."""

import inspect
import math
import os
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from replaybench.api import check_selection, train_one
from replaybench.bundle import launcher, wheels
from replaybench.cli import clean as upkeep
from replaybench.cli.scaffold import write_project
from replaybench.config.project import Project
from replaybench.config.setting_sources import as_yaml
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.checks import checked_plan
from replaybench.plan.records import Records
from replaybench.plan.studies import adopt_user_plugins, load_config
from replaybench.plugins import registry
from replaybench.settings import DEFAULTS, is_path, sizes
from replaybench.settings.datasets import DATASETS
from replaybench.tracking import dvc_stages
from replaybench.util.console import short_errors, stop_request
from replaybench.util.environment import normalize_environment
from replaybench.util.yamlfile import parse_yaml

app = typer.Typer(
    help="Reproduce continual-learning papers, and test new methods against them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
SuiteName = Annotated[str | None, typer.Argument(help="Defaults to 'suite' in params.yaml.")]


@app.callback()
def before_any_command() -> None:
    normalize_environment()


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Made if it does not exist.")]) -> None:
    """Write a small project, with an example method."""
    with short_errors():
        names = write_project(folder)
    print(f"Wrote {', '.join(names)}.")
    print(f"Next: cd {shlex.quote(str(folder))} && replaybench build")


@app.command()
def build(
    suite: SuiteName = None,
    cores: Annotated[str, typer.Option(help="A number, or all.")] = "all",
    minutes: Annotated[float | None, typer.Option(help="Train what fits in this time.")] = None,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Try every configuration on a few images.")
    ] = False,
) -> None:
    """Run Snakemake on a suite, with one progress display, and end with its first table."""
    from replaybench.cli.build import build_suite

    with short_errors():
        build_suite(_records(suite, smoke), cores, minutes)


@app.command()
def run(
    settings: Annotated[list[str] | None, typer.Argument(help="Such as method=er_ace.")] = None,
    out: Annotated[Path | None, typer.Option(help="Folder for result.json and weights.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.")] = None,
    execution: Annotated[str | None, typer.Option(help="auto or eager.")] = None,
    threads: Annotated[int | None, typer.Option(help="CPU threads; 1 by default.")] = None,
    again: Annotated[bool, typer.Option("--again", help="Even if it has finished.")] = False,
) -> None:
    """Train one run, without Snakemake. The same command resumes it."""
    for key, value in {"DEVICE": device, "EXECUTION": execution, "THREADS": threads}.items():
        if value is not None:
            os.environ[f"REPLAYBENCH_{key}"] = str(value)
    with short_errors(), stop_request() as stop:
        record = train_one(_parse(settings or []), out, stop, again)
    print(f"run_id: {record['run_id']}")
    for key in ("final_acc", "anytime_acc", "forgetting"):
        if record[key] is not None:
            print(f"{key}: {record[key]:.2f}")


@app.command()
def explain(
    settings: Annotated[list[str] | None, typer.Argument(help="Such as method=er_ace.")] = None,
    study: Annotated[str | None, typer.Option(help="Explain its cells that match instead.")] = None,
) -> None:
    """Show a run's settings and where each came from, and why runs would be trained again."""
    from replaybench.cli.explain import explain_run, explain_study

    with short_errors():
        given, project = _parse(settings or []), Project.here()
        print(
            *(explain_study(project, study, given) if study else explain_run(project, given)),
            sep="\n",
        )


@app.command("list")
def list_(
    what: Annotated[str | None, typer.Argument(help="One list, such as methods.")] = None,
) -> None:
    """List methods, selectors and other parts, datasets, settings, suites and studies."""
    with short_errors():
        adopt_user_plugins(Project.here().root)
        lists = {f"{kind}s": _describe(kind) for kind in registry.FOLDERS}
        lists["backbones"] = dict.fromkeys(sizes.BUILT_IN, "") | lists["backbones"]
        lists["datasets"] = {
            name: f"{d.title}: {d.classes} classes, {d.side} px" for name, d in DATASETS.items()
        }
        lists["settings"] = {key: as_yaml(value) for key, value in DEFAULTS.items()}
        root = Project.here().root
        if what in ("suites", "studies") or (what is None and (root / "params.yaml").exists()):
            config = load_config(root)
            lists["suites"] = {name: ", ".join(s.studies) for name, s in config.suites.items()}
            lists["studies"] = {name: study.title or "" for name, study in config.studies.items()}
        if what and what not in lists:
            raise unknown("list", what, {*lists, "suites", "studies"})
    for title in [what] if what else lists:
        print(f"{title}:")
        for name, text in lists[title].items():
            print(f"  {name:<22} {text}")


@app.command()
def plan(
    suite: SuiteName = None,
    details: Annotated[
        bool, typer.Option("--details", help="Show every study and every open claim.")
    ] = False,
) -> None:
    """Count the runs that are done, stale and to do, and estimate the time and disk left."""
    from replaybench.cli.plan import show_plan

    with short_errors():
        show_plan(_records(suite), details)


@app.command(hidden=True)
def stage(name: Annotated[str, typer.Argument(help="local or plan.")]) -> None:
    """One of the first stages of dvc.yaml."""
    with short_errors():
        dvc_stages.run_stage(name, Project.here())


@app.command()
def report(suite: SuiteName = None) -> None:
    """Write the report from the records there are, training nothing. Gaps show as missing."""
    from replaybench.report.stages import whole_report

    with short_errors():
        whole_report(_records(suite))


@app.command()
def doctor() -> None:
    """Try this machine's devices for a minute, and settle how training will use them."""
    from replaybench.runner.doctor import examine

    with short_errors():
        for line in examine(Project.here()):
            print(line, flush=True)


@app.command()
def export(
    out: Annotated[Path, typer.Option(help="A new folder, to be copied to the other machine.")],
    suite: SuiteName = None,
    part_size: Annotated[str, typer.Option(help="The size that no file passes.")] = "60MB",
    study: Annotated[list[str] | None, typer.Option(help="Only this one; may be repeated.")] = None,
    python: Annotated[
        list[str] | None, typer.Option(help="Include wheels for this version only, such as 3.12.")
    ] = None,
    no_wheels: Annotated[bool, typer.Option("--no-wheels", help="Only name them.")] = False,
) -> None:
    """Write a suite's unfinished runs, with their code and data, for a machine with no network."""
    with short_errors():
        records = _records(suite)
        from replaybench.bundle.export import export

        pythons = () if no_wheels else python or wheels.PYTHONS
        print(*export(records, out, part_size, study or (), pythons), sep="\n")


@app.command()
def work(
    folder: Annotated[Path, typer.Argument(help="What 'export' wrote.")],
    minutes: Annotated[float | None, typer.Option(help="Stop within this time.")] = None,
    out: Annotated[Path, typer.Option(help="The archive for the records.")] = Path("records.zip"),
    scratch: Annotated[Path | None, typer.Option(help="FOLDER/scratch by default.")] = None,
) -> None:
    """Train an export's runs on every GPU, or else every core. The same command goes on."""
    command = [sys.executable, "-P", launcher.__file__, "work", str(folder)]
    for option, value in {"--minutes": minutes, "--out": out, "--scratch": scratch}.items():
        if value is not None:
            command.append(f"{option}={value}")
    os.execv(sys.executable, command)


@app.command("import")
def import_(archive: Annotated[Path, typer.Argument(help="What 'work' wrote.")]) -> None:
    """Check an archive's records against the plan, and file them."""
    from replaybench.bundle.records_archive import import_archive, suite_of

    with short_errors():
        records = _records(suite := suite_of(archive))
        result = import_archive(archive, records)
        print(f"Filed {len(result.filed)} runs in reports/{suite}; {len(result.known)} were known.")
        if result.other_code:
            fate = "marked" if records.plan.suite.on_code_change == "keep" else "trained again"
            cause = next(iter(result.other_code.values()))
            print(f"Here, {cause}: {len(result.other_code)} of them will be {fate}.")
        if result.filed:
            print(f"For the report, run: replaybench report {suite}")
        if result.refused:
            lines = [f"  {name}: {cause.rstrip('.')}." for name, cause in result.refused.items()]
            cure = "Restore the study and data that were exported, or copy the archive again."
            raise ReplaybenchError("\n".join(["these were refused:", *lines, cure]))


@app.command()
def verify(
    suite: SuiteName = None,
    study: Annotated[list[str] | None, typer.Option(help="Only this one; may be repeated.")] = None,
    run: Annotated[list[str] | None, typer.Option(help="Only this id; may be repeated.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Stop within this time.")] = None,
) -> None:
    """Train finished runs again, cheapest first, and compare them with their records."""
    from replaybench.bundle.comparison import Outcome
    from replaybench.bundle.verify import verify

    with short_errors():
        if minutes is not None and not 0 < minutes < math.inf:
            raise ReplaybenchError(f"--minutes cannot be {minutes}. Give more than 0.")
        findings = list(verify(_records(suite), study or (), run or (), minutes))
        findings.sort(key=lambda finding: finding.outcome == Outcome.MISMATCH)
        left = Counter(each.words for each in findings if each.outcome == Outcome.NOT_TRAINED)
        for words, count in left.items():
            print(f"{Outcome.NOT_TRAINED:<14}{count} runs: {words.rstrip('.')}.")
        for name, outcome, words in findings:
            if outcome != Outcome.NOT_TRAINED:
                print(f"{outcome:<14}{name}: {words.rstrip('.')}.")
        counts = Counter(finding.outcome for finding in findings)
        print("; ".join(f"{outcome}: {count}" for outcome, count in counts.items()) + ".")
        if left.total() == len(findings):
            raise ReplaybenchError("no run could be trained, so nothing has been verified.")
    raise typer.Exit(Outcome.MISMATCH in counts)


@app.command()
def supplement(
    out: Annotated[Path, typer.Option(help="The zip file to write.")], suite: SuiteName = None
) -> None:
    """Write an anonymous archive from which reviewers can rebuild the tables and verify runs."""
    from replaybench.bundle.supplement import write_supplement

    with short_errors():
        print(write_supplement(_records(suite), out.expanduser()))


@app.command()
def check(
    name: Annotated[str, typer.Argument(help="A method, or any other part.")],
    settings: Annotated[list[str] | None, typer.Argument(help="Changes to the tiny runs.")] = None,
) -> None:
    """Try a part on tiny runs: it must learn, repeat, resume and be blind to test data."""
    with short_errors():
        adopt_user_plugins(Project.here().root)
        kinds = {each: kind for kind in reversed(registry.FOLDERS) for each in registry.every(kind)}
        if name not in kinds:
            raise unknown("part", name, kinds)
        from replaybench.testing.examine import examine

        failed = False
        for test, faults in examine(kinds[name], name, _parse(settings or [])):
            print(f"{'FAILED' if faults else 'ok':<7}{test.__name__.replace('_', ' ')}")
            if faults:
                print(f"       Found: {'; '.join(faults[:4])}. {inspect.getdoc(test)}")
            failed |= bool(faults)
    raise typer.Exit(failed)


@app.command()
def watch(
    suite: SuiteName = None,
    every: Annotated[float, typer.Option(min=0.1, help="Seconds between updates.")] = 30,
    once: Annotated[bool, typer.Option("--once", help="Update once, and stop.")] = False,
) -> None:
    """Keep MLflow's curves up to date while a suite trains. Ctrl-C ends it."""
    from replaybench.tracking.mlflow_live import refresh

    with short_errors(), stop_request() as stop:
        records = _records(suite)
        refresh(records)
        while not once and not stop.wait(every):
            refresh(Records(records.project, records.plan))


@app.command()
def track(suite: SuiteName = None) -> None:
    """Send MLflow the suite's finished runs that it lacks."""
    from replaybench.tracking.mlflow_sync import sync

    with short_errors():
        sync(_records(suite))


@app.command()
def clean(
    delete: Annotated[bool, typer.Option("--delete", help="Delete them, records too.")] = False,
) -> None:
    """List the runs and data that are provably this project's and unused."""
    with short_errors():
        found = upkeep.unused(project := Project.here())
        print(*upkeep.listing(project, found), sep="\n")
        if delete:
            print(f"Deleted {upkeep.delete(project, found)} of {len(found.runs)} unused runs.")
        else:
            print(f"{len(found.runs)} runs are unused. Nothing was deleted; --delete does that.")


@app.command()
def select(
    folder: Annotated[Path, typer.Argument(help="Holds a folder of images per class.")],
    budget: Annotated[int, typer.Option(help="How many images to keep, over all classes.")],
    out: Annotated[Path, typer.Option(help="Folder for the CSV and sheets.")] = Path("selection"),
    gamma: Annotated[float, typer.Option(help="CARES's coverage target.")] = 0.4,
    encoder: Annotated[str, typer.Option(help="inception_v3, pixels or a timm model.")] = DEFAULTS[
        "encoder"
    ],
    encoder_size: Annotated[
        int | None, typer.Option(min=1, help="The encoder's own by default.")
    ] = None,
    encoder_weights: Annotated[str | None, typer.Option(help="A local file.")] = None,
) -> None:
    """Choose representative images with CARES; write a CSV and a contact sheet per class."""
    with short_errors():
        check_selection(budget, gamma)
        if not folder.is_dir():
            raise ReplaybenchError(f"{folder} is not a folder. Correct the path.")
        if out.resolve().is_relative_to(folder.resolve()):
            raise ReplaybenchError(f"{out} would become a class of {folder}. Choose another --out.")
        from replaybench.cli.select import select_folder
        from replaybench.models.encoders import Encoder
        from replaybench.runner.devices import choose_device

        model = Encoder(
            encoder, encoder_size, encoder_weights, choose_device(Project.here().machine)
        )
        count = select_folder(folder, budget, gamma, model, out)
    print(f"Chose {count} images: {out / 'selection.csv'}")


def _records(suite: str | None, smoke: bool = False) -> Records:
    project = Project.here().for_smoke() if smoke else Project.here()
    return Records(project, checked_plan(project, suite))


def _parse(pairs: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise ReplaybenchError(f"'{pair}' has no value. Write settings as key=value.")
        if key in settings:
            raise ReplaybenchError(f"duplicate key '{key}'. Keep one.")
        settings[key] = text if is_path(key) and text != "null" else parse_yaml(text, key)
    return settings


def _describe(kind: str) -> dict[str, str]:
    described = {}
    for name, part in registry.every(kind).items():
        values = part.about.defaults | {f"{name}.{k}": v for k, v in part.options()}
        described[name] = "  ".join(
            [part.about.label, *(f"{k}={as_yaml(v)}" for k, v in values.items())]
        )
    return described
