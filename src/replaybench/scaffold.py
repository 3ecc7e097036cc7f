"""Write a new project."""

from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.files import write_bytes
from replaybench.plan.project import PACKAGE, SHIPPED


def write_project(folder: Path) -> list[str]:
    """Return the files' names. Nothing is written if any of them is there already."""
    template = PACKAGE / "template"
    files = {file.relative_to(template): file for file in template.rglob("*")}
    files |= {file.relative_to(SHIPPED): file for file in SHIPPED.glob("profiles/*/*.yaml")}
    # Under their own names, git and DVC would obey these two inside the template.
    files[Path(".gitignore")] = files.pop(Path("gitignore.in"))
    files[Path("dvc.yaml")] = files.pop(Path("dvc.yaml.in"))
    files = {name: f for name, f in files.items() if f.is_file() and f.suffix != ".pyc"}
    if (folder / ".gitignore").exists():
        del files[Path(".gitignore")]
    if taken := sorted(str(name) for name in files if (folder / name).exists()):
        raise ReplaybenchError(f"{folder} already has {', '.join(taken)}. Choose another folder.")
    for name, file in files.items():
        write_bytes(folder / name, file.read_bytes())
    return sorted(map(str, files))
