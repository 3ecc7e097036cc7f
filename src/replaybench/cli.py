"""The `replaybench` command."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from replaybench.api import check_selection, train_one
from replaybench.console import short_errors, stop_request
from replaybench.data.catalog import DATASETS
from replaybench.errors import ReplaybenchError, unknown
from replaybench.jobs import upkeep
from replaybench.models import sizes
from replaybench.plan import parts
from replaybench.plan.grid import make_plan
from replaybench.plan.project import Project
from replaybench.plan.records import Records
from replaybench.plan.settings import DEFAULTS
from replaybench.plan.sources import Sources
from replaybench.plan.status import study_status
from replaybench.plan.studies import adopt_own_parts, load_config
from replaybench.plan.yamlfile import parse_yaml
from replaybench.report.checks import check_report
from replaybench.scaffold import write_project

app = typer.Typer(
    help="Reproduce continual-learning papers, and test new methods against them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
PATHS = ("dataset", "pretrain_dataset", "encoder_weights", "backbone_weights")
SuiteName = Annotated[str | None, typer.Argument(help="Defaults to 'suite' in params.yaml.")]


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Made if it does not exist.")]) -> None:
    """Write a small project, with an example method."""
    with short_errors():
        names = write_project(folder)
    print(f"Wrote {', '.join(names)}.")
    print(f"Next: cd {shlex.quote(str(folder))} && snakemake --cores all")


@app.command()
def run(
    settings: Annotated[list[str] | None, typer.Argument(help="Such as method=er_ace.")] = None,
    out: Annotated[Path | None, typer.Option(help="Folder for result.json and weights.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.")] = None,
    execution: Annotated[str | None, typer.Option(help="auto or eager.")] = None,
    threads: Annotated[int | None, typer.Option(help="CPU threads; 1 by default.")] = None,
) -> None:
    """Train one run, without Snakemake. The same command resumes it."""
    for key, value in {"DEVICE": device, "EXECUTION": execution, "THREADS": threads}.items():
        if value is not None:
            os.environ[f"REPLAYBENCH_{key}"] = str(value)
    with short_errors(), stop_request() as stop:
        record = train_one(_parse(settings or []), out, stop)
    print(f"run_id: {record['run_id']}")
    for key in ("final_acc", "anytime_acc", "forgetting"):
        if record[key] is not None:
            print(f"{key}: {record[key]:.2f}")


@app.command("list")
def list_(
    what: Annotated[str | None, typer.Argument(help="One list, such as methods.")] = None,
) -> None:
    """List methods, selectors and other parts, datasets, settings, suites and studies."""
    with short_errors():
        adopt_own_parts(Project.here().root)
        lists = {f"{kind}s": _describe(kind) for kind in parts.FOLDERS}
        lists["backbones"] = dict.fromkeys(sizes.BUILT_IN, "") | lists["backbones"]
        lists["datasets"] = {
            name: f"{d.title}: {d.classes} classes, {d.side} px" for name, d in DATASETS.items()
        }
        lists["settings"] = {key: _spelt(value) for key, value in DEFAULTS.items()}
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
def plan(suite: SuiteName = None) -> None:
    """Count each study's runs that are done, stale and to do, with the time and disk left."""
    with short_errors():
        records = _records(suite)
        rows = study_status(records)
    table = Table("study", box=None, pad_edge=False)
    for heading in ("runs", "done", "stale", "to do", "core-hours", "disk GB"):
        table.add_column(heading, justify="right")
    for name, row in rows.items():
        counts = map(str, (row.done + row.stale + row.to_do, row.done, row.stale, row.to_do))
        table.add_row(name, *counts, f"{row.seconds / 3600:.1f}", f"{row.bytes / 1e9:.2f}")
    Console(width=110).print(table)
    fate = "kept" if records.plan.suite.on_code_change == "keep" else "trained again"
    if records.plan.suite.reuse_baselines and fate != "kept":
        fate += " unless the package has their records"
    print(f"Stale runs were made by other code, and are {fate}. Hours and disk are estimates.")
    for reason in records.plan.skipped.values():
        print(f"Not counted: {reason}")
    if warning := upkeep.dvc_warning(records.project):
        print(warning)


@app.command()
def report(suite: SuiteName = None) -> None:
    """Write the report from the records there are, training nothing. Gaps show as missing."""
    from replaybench.report.stages import whole_report

    with short_errors():
        whole_report(_records(suite))


@app.command()
def check(
    name: Annotated[str, typer.Argument(help="A method, selector, backbone or adapter.")],
    settings: Annotated[list[str] | None, typer.Argument(help="Changes to the tiny runs.")] = None,
) -> None:
    """Run the contract tests on a part: repeatable, resumable and blind to test data."""
    with short_errors():
        adopt_own_parts(Project.here().root)
        kinds = {
            n: k for k in ("backbone", "adapter", "selector", "method") for n in parts.every(k)
        }
        if name not in kinds:
            raise unknown("part", name, kinds)
        from replaybench import contract

        failed = False
        for test, faults in contract.examine(kinds[name], name, _parse(settings or [])):
            print(f"{'FAILED' if faults else 'ok':<7}{test.__name__.replace('_', ' ')}")
            if faults:
                print(f"       It changed {', '.join(faults[:4])}. {test.__doc__}")
            failed |= bool(faults)
    raise typer.Exit(failed)


@app.command()
def watch(
    suite: SuiteName = None,
    every: Annotated[float, typer.Option(min=0.1, help="Seconds between updates.")] = 30,
    once: Annotated[bool, typer.Option("--once", help="Update once, and stop.")] = False,
) -> None:
    """Keep MLflow's curves up to date while a suite trains. Ctrl-C ends it."""
    from replaybench.report.live import refresh

    with short_errors(), stop_request() as stop:
        records = _records(suite)
        refresh(records)
        while not once and not stop.wait(every):
            refresh(Records(records.project, records.plan))


@app.command()
def clean(
    delete: Annotated[bool, typer.Option("--delete", help="Delete them, records too.")] = False,
) -> None:
    """List the runs that no suite in params.yaml uses."""
    with short_errors():
        found = upkeep.unused(project := Project.here())
        for name, paths in found.runs.items():
            print(f"{upkeep.size(paths) / 1e6:9.1f} MB  {name}")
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
        from replaybench.data.encoders import Encoder
        from replaybench.exemplars import select_folder
        from replaybench.jobs.devices import choose_device

        model = Encoder(
            encoder, encoder_size, encoder_weights, choose_device(Project.here().machine)
        )
        count = select_folder(folder, budget, gamma, model, out)
    print(f"Chose {count} images: {out / 'selection.csv'}")


def _records(suite: str | None) -> Records:
    project = Project.here()
    planned = make_plan(load_config(project.root), Sources(project), suite)
    check_report(planned, project)
    return Records(project, planned)


def _parse(pairs: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise ReplaybenchError(f"'{pair}' has no value. Write settings as key=value.")
        if key in settings:
            raise ReplaybenchError(f"duplicate key '{key}'. Keep one.")
        settings[key] = text if key in PATHS and text != "null" else parse_yaml(text, key)
    return settings


def _spelt(value: Any) -> str:
    return "null" if value is None else str(value).lower()


def _describe(kind: str) -> dict[str, str]:
    described = {}
    for name, part in parts.every(kind).items():
        values = part.about.defaults | {f"{name}.{k}": v for k, v in part.options()}
        described[name] = "  ".join(
            [part.about.label, *(f"{k}={_spelt(v)}" for k, v in values.items())]
        )
    return described
