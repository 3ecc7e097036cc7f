"""Tell which projects share a folder of runs or data through a link."""

import contextlib
import os
from pathlib import Path

from replaybench.config.project import Project
from replaybench.util.files import digest, write_bytes

SHAREABLE = "results/runs", "data/stores", "data/streams", "data/features"
MARKER = ".used-by-"


def mark_linked_folders(project: Project) -> None:
    """Leave the project's path in each folder of runs or data that lies outside it."""
    root = project.root.resolve()
    for name in SHAREABLE:
        if not (root / name).resolve().is_relative_to(root):
            with contextlib.suppress(OSError):  # a lab's data may be read-only
                write_bytes(root / name / f"{MARKER}{digest(str(root))}", os.fsencode(root))


def other_project_in(project: Project, folder: Path) -> Path | None:
    """Return another project that owns this folder, or has marked it as one that it uses."""
    root, real = project.root.resolve(), folder.resolve()
    projects = [Path(os.fsdecode(file.read_bytes())) for file in sorted(real.glob(f"{MARKER}*"))]
    if not real.is_relative_to(root):
        projects += [above for above in real.parents if (above / "params.yaml").is_file()]
    return next((other for other in projects if other != root), None)
