"""Which commit a project's code is at."""

import functools
import json
import subprocess
from pathlib import Path
from typing import Any

from replaybench.spec import parts
from replaybench.spec.codehash import files_used
from replaybench.spec.imports import PACKAGE

EXPORTED = "exported-commit.json"
"""An export has no repository, so it carries the answer."""


@functools.cache
def commit_of(root: Path) -> dict[str, Any]:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    if (root / EXPORTED).exists():
        return json.loads((root / EXPORTED).read_bytes())
    own = [
        str(file)
        for file in files_used(*parts.own_files())
        if file.is_relative_to(root) and not file.is_relative_to(PACKAGE)
    ]
    try:
        edits = git("status", "--porcelain", "--", "src", *own)
        return {"commit": git("rev-parse", "HEAD"), "uncommitted_code": bool(edits)}
    except (OSError, subprocess.CalledProcessError):
        return {"commit": None, "uncommitted_code": None}
