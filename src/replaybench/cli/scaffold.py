"""`replaybench init`: write a new project from the template."""

from pathlib import Path

from replaybench.config.project import SHIPPED
from replaybench.errors import ReplaybenchError
from replaybench.provenance.imports import PACKAGE
from replaybench.tracking.dvc_stages import add_rules
from replaybench.util.files import write_bytes

TEMPLATE = PACKAGE / "cli" / "template"


def write_project(folder: Path) -> list[str]:
    """Copy the template into `folder`, and return the names of its files.

    Nothing is written if any of them exists already, except that a .gitignore or .dvcignore gains
    our rules.
    """
    files = {file.relative_to(TEMPLATE): file for file in TEMPLATE.rglob("*")}
    files |= {file.relative_to(SHIPPED): file for file in SHIPPED.glob("profiles/**/*.*")}
    files = {name: f for name, f in files.items() if f.is_file() and f.suffix != ".pyc"}
    # Under their own names, Git and DVC would obey these inside the package.
    files[Path("dvc.yaml")] = files.pop(Path("dvc.yaml.in"))
    rules = {f".{kind}": files.pop(Path(f"{kind}.in")) for kind in ("gitignore", "dvcignore")}
    if taken := sorted(str(name) for name in files if (folder / name).exists()):
        raise ReplaybenchError(f"{folder} already has {', '.join(taken)}. Choose another folder.")
    for name, file in files.items():
        write_bytes(folder / name, file.read_bytes())
    for hidden, file in rules.items():
        add_rules(folder / hidden, file.read_text().splitlines())
    return sorted([*map(str, files), *rules])
