"""Write a new project."""

from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.spec.imports import PACKAGE
from replaybench.spec.project import SHIPPED
from replaybench.util.files import write_bytes


def write_project(folder: Path) -> list[str]:
    """Return the files' names. Nothing is written if any of them is there already."""
    template = PACKAGE / "cli" / "template"
    files = {file.relative_to(template): file for file in template.rglob("*")}
    files |= {file.relative_to(SHIPPED): file for file in SHIPPED.glob("profiles/*/*.yaml")}
    files[Path(".gitignore")] = files.pop(Path("gitignore.in"))  # or Git would obey it there
    files[Path("dvc.yaml")] = next(SHIPPED.glob("dvc.yaml*"))  # the wheel's ends in .in
    files = {name: f for name, f in files.items() if f.is_file() and f.suffix != ".pyc"}
    if (folder / ".gitignore").exists():
        del files[Path(".gitignore")]
    if taken := sorted(str(name) for name in files if (folder / name).exists()):
        raise ReplaybenchError(f"{folder} already has {', '.join(taken)}. Choose another folder.")
    for name, file in files.items():
        write_bytes(folder / name, file.read_bytes())
    return sorted(map(str, files))
