"""Third-party dependencies: wheels for an export, and pinned versions for a supplement."""

import contextlib
import logging
import platform
import subprocess
import sys
from collections.abc import Collection, Iterable, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

log = logging.getLogger(__name__)
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
MODULES = {  # that an offline worker needs beyond torch and NumPy, with their distributions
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
    """Return an offline worker's pinned requirements by module, given what its runs import."""
    wanted = MODULES | (FOR_KORNIA if "kornia" in modules else {})
    return {module: f"{name}=={metadata.version(name)}" for module, name in wanted.items()}


def download_wheels(
    required: Iterable[str], pythons: Sequence[str], folder: Path
) -> dict[str, list[Path]]:
    """Download Linux wheels for each Python version; return them by a tag like "3.12-x86_64"."""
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


def distributions_of(modules: Iterable[str]) -> list[str]:
    """Return the names of the installed third-party distributions that provide these modules."""
    by_package = metadata.packages_distributions()
    packages = {module.partition(".")[0] for module in modules}
    packages -= {"replaybench", *sys.stdlib_module_names}
    return sorted({name for package in packages for name in by_package.get(package, ())})


def pinned_versions(names: Iterable[str]) -> list[str]:
    """Return `name==version` for these distributions, and for all that they or we depend on.

    A local suffix such as "+cpu" is left out.
    """
    waiting = [*dependencies("replaybench", ()), *map(Requirement, names)]
    seen, versions = set[str](), {}
    while waiting:
        wanted = waiting.pop()
        if str(wanted) not in seen:
            seen.add(str(wanted))
            with contextlib.suppress(metadata.PackageNotFoundError):
                version = Version(metadata.version(wanted.name))
                versions[canonicalize_name(wanted.name)] = version.public
                waiting += dependencies(wanted.name, wanted.extras)
    return [f"{name}=={versions[name]}" for name in sorted(versions) if name != "replaybench"]


def dependencies(name: str, extras: Iterable[str]) -> list[Requirement]:
    """Return what an installed distribution requires on this machine, with these extras."""
    return [
        each
        for each in map(Requirement, metadata.requires(name) or ())
        if not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *extras))
    ]
