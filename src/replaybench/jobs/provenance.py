"""What a record says about how its run was made."""

import functools
import platform
import subprocess
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from replaybench.jobs.devices import Mode
from replaybench.plan import parts
from replaybench.plan.codehash import files_used
from replaybench.plan.project import PACKAGE
from replaybench.plan.runs import Run


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def provenance(run: Run, mode: Mode, content: str, root: Path) -> dict[str, Any]:
    source = run.source
    return {
        "started": now(),
        **_commit(root),
        "data": {"fingerprint": source.fingerprint, "content": content, "variant": source.variant},
        "stream": run.stream,
        "features": run.features,
        **asdict(mode),
        "processor": torch.cuda.get_device_name() if mode.device == "cuda" else _processor(),
        "python": platform.python_version(),
        "versions": {name: version(name) for name in ("replaybench", "torch", "numpy")},
        "resumed": [],
    }


@functools.cache
def _commit(root: Path) -> dict[str, Any]:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    own = [str(file) for file in files_used(*parts.own_files()) if file.is_relative_to(root)]
    own = [file for file in own if not Path(file).is_relative_to(PACKAGE)]
    try:
        edits = git("status", "--porcelain", "--", "src", *own)
        return {"commit": git("rev-parse", "HEAD"), "uncommitted_code": bool(edits)}
    except (OSError, subprocess.CalledProcessError):
        return {"commit": None, "uncommitted_code": None}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
