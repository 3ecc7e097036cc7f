"""The packages that a worker needs beyond torch and NumPy."""

import logging
import platform
import subprocess
import sys
from collections.abc import Collection, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

log = logging.getLogger(__name__)
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
MODULES = {  # each with its distribution
    "annotated_types": "annotated-types",
    "packaging": "packaging",
    "psutil": "psutil",
    "pydantic": "pydantic",
    "pydantic_core": "pydantic-core",
    "ruamel": "ruamel.yaml",
    "safetensors": "safetensors",
    "typing_extensions": "typing-extensions",
    "typing_inspection": "typing-inspection",
}
FOR_KORNIA = {"kornia": "kornia", "kornia_rs": "kornia-rs"}


def requirements(modules: Collection[str]) -> dict[str, str]:
    """By module, at the versions installed here. `modules` are those that the runs import."""
    wanted = MODULES | (FOR_KORNIA if "kornia" in modules else {})
    return {module: f"{name}=={version(name)}" for module, name in wanted.items()}


def download_wheels(
    required: Iterable[str], pythons: Sequence[str], folder: Path
) -> dict[str, list[Path]]:
    """The wheels for Linux on this kind of processor, by a tag such as "3.12-x86_64"."""
    wheels, machine = {}, platform.machine().replace("arm64", "aarch64")  # as Linux calls it
    for python in pythons:
        tag = f"{python}-{machine}"
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        command += ["--retries", "1", "--only-binary", ":all:", "--python-version", python]
        for kind in "manylinux2014", "manylinux_2_28":
            command += ["--platform", f"{kind}_{machine}"]
        command += ["--dest", str(folder / tag), *required]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            wheels[tag] = sorted((folder / tag).iterdir())
        else:
            cause = done.stderr.strip().rpartition("\n")[2][:200]
            log.warning("There are no wheels for Python %s in the export: %s", python, cause)
    return wheels
