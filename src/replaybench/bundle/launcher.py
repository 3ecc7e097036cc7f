#!/usr/bin/env python3
"""Train an export's runs on this machine. Nothing is installed, and no network is used."""

# An export carries this file as `replaybench`, so it may import only the standard library.

import argparse
import fcntl
import hashlib
import importlib.util
import json
import os
import platform
import shutil
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any, NoReturn

FORMAT = 1
MANIFEST = "export.json"


def main() -> None:
    """Unpack the export once, and replace this process by its worker."""
    started = time.time()
    arguments = _parser().parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        fail("Python 3.11 or later is needed. Run this file with one.")
    folder = arguments.folder.resolve()
    manifest = _read_manifest(folder)
    task = ["doctor"]
    if arguments.command == "work":
        if arguments.minutes is not None and not 0 < arguments.minutes < float("inf"):
            fail(f"--minutes cannot be {arguments.minutes}. Give more than 0.")
        deadline = started + 60 * arguments.minutes if arguments.minutes else 0
        task = ["work", str(arguments.out.resolve()), str(deadline)]

    home = (arguments.scratch or folder / "scratch").resolve() / manifest["id"]
    home.parent.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not home.exists():
            _unpack(folder, manifest["parts"], home)
        paths = [home / "code", _site_packages(home, manifest)]
    if (folder / "local.yaml").exists():
        shutil.copyfile(folder / "local.yaml", home / "project" / "local.yaml")
    else:
        (home / "project" / "local.yaml").unlink(missing_ok=True)
    earlier = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    variables = {
        "PYTHONPATH": os.pathsep.join([*map(str, paths), *earlier]),
        "XDG_CACHE_HOME": str(home / "cache"),
        "HF_HUB_CACHE": str(home / "cache" / "huggingface" / "hub"),
        "TORCH_HOME": str(home / "cache" / "torch"),
        "HF_HUB_OFFLINE": "1",
    }
    os.chdir(home / "project")
    command = [sys.executable, "-m", "replaybench.bundle.export_worker", *task]
    os.execve(sys.executable, command, os.environ | variables)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="replaybench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    work = commands.add_parser("work", help="train; the same command resumes")
    work.add_argument("--minutes", type=float, help="time limit")
    work.add_argument("--out", type=Path, default=Path("records.zip"), help="the records' archive")
    for command in work, commands.add_parser("doctor", help="benchmark the CPU and GPUs"):
        command.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent)
        command.add_argument("--scratch", type=Path, help="FOLDER/scratch by default")
    return parser


def fail(message: str) -> NoReturn:
    """Print an error, and exit with status 2."""
    print(f"Error: {message}", file=sys.stderr)
    raise SystemExit(2)


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        fail(f"cannot read {folder / MANIFEST} ({error}). Copy it again from the export.")
    if manifest["format"] > FORMAT:
        fail(f"{folder} has format {manifest['format']}. Use the 'replaybench' file inside it.")
    return manifest


def _unpack(folder: Path, parts: list[dict[str, Any]], home: Path) -> None:
    """Check the parts, join them and extract them into `home`."""
    problems = []
    with tempfile.TemporaryFile(dir=home.parent) as whole:
        for part in parts:
            if not (folder / part["name"]).is_file():
                problems.append(f"{part['name']} is missing")
                continue
            content = (folder / part["name"]).read_bytes()
            if hashlib.sha256(content).hexdigest() != part["sha256"]:
                problems.append(f"{part['name']} fails its checksum")
            whole.write(content)
        if problems:
            fail(f"in {folder}, {', and '.join(problems)}. Copy from the export again.")
        partial = home.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        whole.seek(0)
        with tarfile.open(fileobj=whole, mode="r|gz") as archive:
            archive.extractall(partial, filter="data")
    partial.rename(home)


def _site_packages(home: Path, manifest: dict[str, Any]) -> Path:
    """Unzip the included wheels for this Python, check for missing modules, return the folder."""
    tag = f"{sys.version_info.major}.{sys.version_info.minor}-{platform.machine()}"
    site, partial = home / "site" / tag, home / "site" / "partial"
    wanted = {"torch": "torch", "numpy": "numpy"}
    if tag not in manifest["wheels"]:
        wanted |= manifest["requirements"]
    elif not site.exists():
        shutil.rmtree(partial, ignore_errors=True)
        for name in manifest["wheels"][tag]:
            with zipfile.ZipFile(home / "wheels" / name) as wheel:
                wheel.extractall(partial)
        partial.rename(site)
    if missing := [name for module, name in wanted.items() if not importlib.util.find_spec(module)]:
        fail(
            f"this Python ({tag}) lacks {' '.join(missing)}. Use one that has them. Those other "
            "than torch and numpy come with an export made with --python and this version."
        )
    for module in manifest["other_modules"]:
        if not importlib.util.find_spec(module):
            print(
                f"This Python lacks {module}, so the runs that use it will fail.", file=sys.stderr
            )
    return site


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        fail(f"{error}. Free some space, or name another folder with --scratch.")
