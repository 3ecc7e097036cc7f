"""Read `local.yaml`, the settings of one machine, and identify its hardware."""

import functools
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from replaybench.errors import ReplaybenchError, unknown
from replaybench.settings.datasets import DATASETS
from replaybench.settings.options import BaseOptions
from replaybench.settings.validation import validate
from replaybench.util.files import cache_folder, digest, read_json, write_json
from replaybench.util.yamlfile import parse_yaml, read_yaml

MOST_STREAMS = 32  # PyTorch has this many for each GPU and process
FINDINGS_FORMAT = 1


class Reading(BaseOptions):
    """How to read a user's dataset where its files are ambiguous: `reading` in local.yaml."""

    encoding: str | None = None
    classes: Literal["inner", "outer"] | None = None
    tasks: str | None = None
    group: str | int | None = None
    splits: dict[Literal["column", "train", "test"], str | int | bool] | None = None
    duplicates: Literal["keep", "drop"] | None = None
    near_copies: Literal["ignore"] | None = None
    labels: Literal["exact"] | None = None

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ReplaybenchError(
                f"unknown encoding '{encoding}'. Use a name such as cp1252 or shift_jis."
            ) from None
        return encoding


class Machine(BaseOptions):
    """The settings in `local.yaml`. None of them enters a run id."""

    sources: dict[str, str] = {}
    reading: dict[str, Reading] = {}
    mirrors: list[str] = []
    device: Literal["auto", "cpu", "cuda"] = "auto"
    execution: Literal["auto", "eager"] = "auto"
    threads: PositiveInt = 1
    runs_per_gpu: int = Field(default=16, ge=1, le=256)
    workers_per_gpu: int = Field(default=4, ge=1, le=64)
    pack_seconds: float = Field(default=60.0, ge=0)
    checkpoint_seconds: float = Field(default=60.0, ge=0)
    hang_minutes: float = Field(default=60.0, gt=0)
    job_minutes: PositiveInt = 24 * 60
    core_edits: Literal["warn", "retrain", "ignore"] = "retrain"
    mlflow: bool = True


def read_machine(file: Path) -> Machine:
    """Return the machine's settings.

    The file overrides what `replaybench doctor` found. The variables `REPLAYBENCH_<KEY>` and
    `REPLAYBENCH_SOURCE_<DATASET>` override the file.
    """
    values = given_values(file)
    try:
        machine = validate(Machine, _findings(values.get("device")) | values)
        for name in machine.sources:
            if name not in DATASETS:
                raise unknown("dataset", name, DATASETS)
        for mirror in machine.mirrors:
            _check_mirror(mirror)
    except ReplaybenchError as error:
        raise ReplaybenchError(f"local.yaml or a REPLAYBENCH_ variable: {error}") from None
    given = {name: os.environ.get(f"REPLAYBENCH_SOURCE_{name.upper()}") for name in DATASETS}
    sources = machine.sources | {name: path for name, path in given.items() if path}
    return machine.model_copy(update={"sources": sources})


def _check_mirror(mirror: str) -> None:
    """Refuse an address that a download could only fail on. A password is never repeated."""
    if re.match(r"(\w+://)?[^/]*@", mirror):
        raise ReplaybenchError(
            "'mirrors' cannot hold a user name or a password. Download the files yourself, and "
            "name them under 'sources'."
        )
    if not mirror.lower().startswith(("http://", "https://", "ftp://", "file://")):
        raise ReplaybenchError(
            f"'mirrors' cannot hold '{mirror}'. Start it with http:// or https://, or with "
            "file:// for a folder's absolute path."
        )


def given_values(file: Path) -> dict[str, Any]:
    """Return what the user has set, in the file or the environment."""
    values = read_yaml(file) if file.exists() else {}
    for key in Machine.model_fields.keys() - {"sources"}:
        variable = f"REPLAYBENCH_{key.upper()}"
        if text := os.environ.get(variable):
            values[key] = parse_yaml(text, variable)
    return values


def save_findings(device: str, settings: dict[str, Any]) -> None:
    """Save the settings that `replaybench doctor` chose for this device."""
    content = {"format": FINDINGS_FORMAT, "device": device, "settings": settings}
    write_json(machine_folder() / "doctor.json", content)


def _findings(device: str | None) -> dict[str, Any]:
    file = machine_folder() / "doctor.json"
    if not file.exists():
        return {}
    found = read_json(file, "file", FINDINGS_FORMAT, "Delete it, and run 'replaybench doctor'.")
    return found["settings"] if device in (None, "auto", found["device"]) else {}


def machine_folder() -> Path:
    """Return the cache folder for measurements. Each kind of hardware has its own."""
    return cache_folder() / "machines" / _hardware()


@functools.cache
def _hardware() -> str:
    cpu = _fields(Path("/proc/cpuinfo"))
    gpus = Path("/proc/driver/nvidia/gpus").glob("*/information")
    models = sorted({_fields(file).get("Model", "") for file in gpus})
    return digest([processor_name(), cpu.get("cpu family"), cpu.get("model"), models])


@functools.cache
def processor_name() -> str:
    """Return the CPU's model name."""
    if platform.system() == "Darwin":
        asked = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    cpu = _fields(Path("/proc/cpuinfo"))
    on_arm = (cpu[key] for key in ("CPU implementer", "CPU part") if key in cpu)
    return cpu.get("model name") or " ".join([platform.machine(), *on_arm])


def core_count() -> int:
    """Return the number of CPU cores that this process may use."""
    limited = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if limited else os.cpu_count() or 1


def _fields(file: Path) -> dict[str, str]:
    lines = file.read_text().splitlines() if file.exists() else []
    pairs = (line.partition(":") for line in lines)
    return {key.strip(): value.strip() for key, _, value in pairs}
