"""This very package as a wheel, and the versions of all that it needs."""

import base64
import hashlib
import sys
from collections.abc import Iterable
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from replaybench.config.project import SHIPPED
from replaybench.provenance.imports import PACKAGE
from replaybench.util.version import VERSION

WHEEL = f"replaybench-{VERSION}-py3-none-any.whl"


def wheel_files() -> dict[str, bytes]:
    """The contents of a wheel of the package, with any edits that it has and without records."""
    trees = {PACKAGE: "replaybench"}
    trees |= {SHIPPED / name: f"replaybench/shipped/{name}" for name in ("workflow", "profiles")}
    files = {
        f"{there}/{file.relative_to(top).as_posix()}": file.read_bytes()
        for top, there in trees.items()
        for file in sorted(top.rglob("*"))
        if file.is_file() and not {"shipped", "__pycache__"} & set(file.relative_to(top).parts)
    }
    info = f"replaybench-{VERSION}.dist-info"
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: replaybench\nVersion: {VERSION}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in _needs("replaybench", ())),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nreplaybench = replaybench.cli:app\n",
    }
    files |= {f"{info}/{name}": text.encode() for name, text in about.items()}
    listing = "".join(f"{name},{_digest(data)},{len(data)}\n" for name, data in files.items())
    return files | {f"{info}/RECORD": f"{listing}{info}/RECORD,,\n".encode()}


def edited(files: dict[str, bytes]) -> dict[str, bytes]:
    """Those of a wheel's files that are not as pip installed them. In a checkout, that is all."""
    installed = {
        file.as_posix(): f"{file.hash.mode}={file.hash.value}"
        for file in metadata.files("replaybench") or ()
        if file.hash
    }
    return {name: data for name, data in files.items() if installed.get(name) != _digest(data)}


def _digest(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.rstrip(b'=').decode()}"


def pins(modules: Iterable[str]) -> tuple[list[str], list[str]]:
    """The libraries behind these modules of the user's parts; and the version of each library
    that they or we need, without marks of one machine's build such as "+cpu"."""
    by_module = metadata.packages_distributions()
    tops = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    direct = sorted({name for top in tops - {"replaybench"} for name in by_module.get(top, ())})
    waiting, versions = [*map(Requirement, ["replaybench", *direct])], dict[str, str]()
    met = set[str]()
    while waiting:
        if str(wanted := waiting.pop()) not in met:
            met.add(str(wanted))
            try:
                version = Version(metadata.version(wanted.name)).public
            except metadata.PackageNotFoundError:
                continue
            versions[canonicalize_name(wanted.name)] = version
            waiting += _needs(wanted.name, wanted.extras)
    del versions["replaybench"]
    return direct, [f"{name}=={version}" for name, version in sorted(versions.items())]


def _needs(name: str, extras: Iterable[str]) -> list[Requirement]:
    listed = map(Requirement, metadata.requires(name) or ())
    return [
        each
        for each in listed
        if not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *extras))
    ]
