"""Build a wheel of this package as it is on disk, without a build backend."""

import base64
import hashlib
from importlib import metadata

from replaybench.bundle.bundler import source_files
from replaybench.bundle.wheels import dependencies
from replaybench.config.project import SHIPPED
from replaybench.provenance.imports import PACKAGE
from replaybench.util.version import VERSION

WHEEL = f"replaybench-{VERSION}-py3-none-any.whl"


def wheel_files() -> dict[str, bytes]:
    """Return the contents of the wheel by file name, with any edits and without records."""
    folders = {"replaybench": PACKAGE}
    folders |= {f"replaybench/shipped/{name}": SHIPPED / name for name in ("workflow", "profiles")}
    files = {}
    for prefix, folder in folders.items():
        for name, file in source_files(folder).items():
            files[f"{prefix}/{name}"] = file.read_bytes()
    info = f"replaybench-{VERSION}.dist-info"
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: replaybench\nVersion: {VERSION}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in dependencies("replaybench", ())),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nreplaybench = replaybench.cli:app\n",
    }
    files |= {f"{info}/{name}": text.encode() for name, text in texts.items()}
    record = "".join(f"{name},{_record_hash(data)},{len(data)}\n" for name, data in files.items())
    return files | {f"{info}/RECORD": f"{record}{info}/RECORD,,\n".encode()}


def edited_files(files: dict[str, bytes]) -> dict[str, bytes]:
    """Return those of a wheel's files that are not as pip installed them: in a checkout, all."""
    installed = {
        file.as_posix(): f"{file.hash.mode}={file.hash.value}"
        for file in metadata.files("replaybench") or ()
        if file.hash
    }
    return {name: data for name, data in files.items() if installed.get(name) != _record_hash(data)}


def _record_hash(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.rstrip(b'=').decode()}"
