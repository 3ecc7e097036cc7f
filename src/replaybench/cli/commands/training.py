"""Commands that train, or that say what would be trained."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from replaybench.api import check_selection
from replaybench.cli.arguments import Minutes, SettingPairs, SuiteName, load_records, parse_settings
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.settings import DEFAULTS
from replaybench.util.console import stop_request

DEFAULT_ENCODER = DEFAULTS["encoder"]


def build(
    suite: SuiteName = None,
    cores: Annotated[str, Option(help="CPU cores to use: a number, or all.")] = "all",
    minutes: Minutes = None,
    smoke: Annotated[bool, Option("--smoke", help="Try each config on a few images.")] = False,
) -> None:
    """Train a suite's missing runs, write its report and print its first table."""
    from replaybench.cli.build import build_suite

    build_suite(load_records(suite, smoke), cores, minutes)


def run(
    settings: SettingPairs = None,
    out: Annotated[Path | None, Option(help="Folder for result.json and the weights.")] = None,
    device: Annotated[str | None, Option(help="auto, cpu or cuda.")] = None,
    execution: Annotated[str | None, Option(help="auto, or eager for plain PyTorch.")] = None,
    threads: Annotated[int | None, Option(help="CPU threads; 1 by default.")] = None,
    again: Annotated[bool, Option("--again", help="Retrain a finished run.")] = False,
) -> None:
    """Train one run, without Snakemake. The same command resumes it from its checkpoint."""
    from replaybench.api.training import train_one

    for key, value in {"DEVICE": device, "EXECUTION": execution, "THREADS": threads}.items():
        if value is not None:
            os.environ[f"REPLAYBENCH_{key}"] = str(value)
    with stop_request() as stop:
        record = train_one(parse_settings(settings), out, stop, again)
    print(f"run_id: {record['run_id']}")
    for key in ("final_acc", "anytime_acc", "forgetting"):
        if record[key] is not None:
            print(f"{key}: {record[key]:.2f}")


def plan(
    suite: SuiteName = None,
    details: Annotated[bool, Option("--details", help="List every study and claim.")] = False,
) -> None:
    """Count the runs that are done, stale and to do, and estimate their time and disk space."""
    from replaybench.cli.plan import show_plan

    show_plan(load_records(suite), details)


def explain(
    settings: SettingPairs = None,
    study: Annotated[str | None, Option(help="Explain this study's matching cells.")] = None,
) -> None:
    """Show a run's settings and where each came from, and why runs would be trained again."""
    from replaybench.cli.explain import explain_run, explain_study

    given, project = parse_settings(settings), Project.here()
    lines = explain_study(project, study, given) if study else explain_run(project, given)
    print(*lines, sep="\n")


def select(
    folder: Annotated[Path, Argument(help="Holds one folder of images per class.")],
    budget: Annotated[int, Option(help="How many images to keep, over all classes.")],
    out: Annotated[Path, Option(help="Folder for the CSV and sheets.")] = Path("selection"),
    gamma: Annotated[float, Option(help="CARES's coverage target.")] = 0.4,
    encoder: Annotated[str, Option(help="inception_v3, pixels or a timm model.")] = DEFAULT_ENCODER,
    encoder_size: Annotated[int | None, Option(min=1, help="The encoder's input size.")] = None,
    encoder_weights: Annotated[str | None, Option(help="A local file of weights.")] = None,
) -> None:
    """Select exemplars from a folder with CARES; write a CSV and a contact sheet per class."""
    check_selection(budget, gamma)
    if not folder.is_dir():
        raise ReplaybenchError(f"{folder} is not a folder. Correct the path.")
    if out.resolve().is_relative_to(folder.resolve()):
        raise ReplaybenchError(f"{out} would become a class of {folder}. Choose another --out.")
    from replaybench.cli.select import select_folder
    from replaybench.models.encoders import Encoder
    from replaybench.runner.devices import choose_device

    model = Encoder(encoder, encoder_size, encoder_weights, choose_device(Project.here().machine))
    count = select_folder(folder, budget, gamma, model, out)
    print(f"Chose {count} images: {out / 'selection.csv'}")
