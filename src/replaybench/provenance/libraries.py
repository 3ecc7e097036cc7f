"""Tell the user's files from those of Python, its libraries and the system."""

import functools
import os
import re
import site
import sys
import sysconfig
import tempfile
from importlib.machinery import ModuleSpec
from pathlib import Path

from replaybench.provenance.imports import PACKAGE

SYSTEM_FOLDERS = "/dev /etc /usr /lib /bin /System ~/.cache ~/.config ~/.local ~/.nv ~/.triton"
CACHE_VARIABLES = "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "MPLCONFIGDIR"
PROJECT_CACHES = ".work", "data/stores", "data/streams", "data/features"
NEVER_RELOADED = "replaybench torch torchvision numpy pydantic safetensors".split()
"""These stay as this process has imported them, even if they are installed from a checkout."""


class Places:
    """The folders where libraries keep their code and their caches.

    A folder that contains the project, as the temporary one may, is not among them.
    """

    def __init__(self, root: Path):
        paths = sysconfig.get_paths()
        python = [paths[key] for key in ("stdlib", "platstdlib", "scripts")]
        python += [entry for entry in sys.path if entry.endswith(".zip")]
        storage = [
            *map(os.path.expanduser, SYSTEM_FOLDERS.split()),
            *map(os.environ.get, CACHE_VARIABLES),
        ]
        storage += [tempfile.gettempdir(), *(str(root / name) for name in PROJECT_CACHES)]
        self._installed = _prefixes(_package_folders(), root)
        self._python = _prefixes([*python, str(PACKAGE)], root)
        self._storage = _prefixes([folder for folder in storage if folder], root)

    def is_users_code(self, path: Path | str) -> bool:
        """Return whether the module or package at this absolute path is the user's.

        An installed package is the user's unless it came from a package index.
        """
        text = f"{path}{os.sep}"
        for folder in self._installed:
            if text.startswith(folder):
                top = text.removeprefix(folder).partition(os.sep)[0].partition(".")[0]
                return bool(top) and top not in _published_packages(folder)
        return not text.startswith(self._python) and path != PACKAGE.parent

    def is_users(self, path: Path | str) -> bool:
        """Return whether this absolute path lies outside all libraries and their caches."""
        text = f"{path}{os.sep}"
        return self.is_users_code(path) and not text.startswith(self._storage)

    def library_names(self) -> set[str]:
        """Return the top-level names of all libraries that were installed from a package index."""
        return set[str]().union(*map(_published_packages, self._installed))

    def location(self, spec: ModuleSpec | None) -> Path | None:
        """Return a package's folder or a module's file, if it is the user's."""
        if spec is None or spec.name.partition(".")[0] in NEVER_RELOADED:
            return None
        file = spec.origin if spec.has_location else None
        found = next(iter(spec.submodule_search_locations or ()), file)
        if found and self.is_users_code(os.path.abspath(found)):
            return Path(os.path.abspath(found))
        return None


def _package_folders() -> list[str]:
    """Return the folders that packages are installed in, such as site-packages."""
    found = [*site.getsitepackages(), site.getusersitepackages()]
    for entry in sys.path:
        if entry.endswith("-packages") or any(Path(entry).glob("*.dist-info")):
            found.append(entry)
    return found


def _prefixes(folders: list[str], root: Path) -> tuple[str, ...]:
    both = {*map(os.path.abspath, folders), *map(os.path.realpath, folders)}
    return tuple(f"{each}{os.sep}" for each in both if not root.is_relative_to(each))


@functools.cache
def _published_packages(folder: str) -> set[str]:
    """Return the top-level names in a folder of installed packages that came from a package index.

    Any other was installed from a local folder or a repository, or copied there, by the user.
    """
    names = {*NEVER_RELOADED, "__pycache__", "sitecustomize"}
    for info in Path(folder).glob("*-info"):
        is_local = re.search(r'"file:|"vcs_info"', _text(info / "direct_url.json"))
        if not is_local or "conda" in _text(info / "INSTALLER"):
            listed = _text(info / "RECORD") or _text(info / "top_level.txt")
            names.update(re.findall(r"\n(\w+)", f"\n{listed}"))  # each line's first word
            names.add(info.name.partition("-")[0])
    return names


def _text(file: Path) -> str:
    return file.read_text("utf-8") if file.is_file() else ""


def find_top_level(name: str) -> ModuleSpec | None:
    """Find a top-level module as Python would if it had not imported it yet."""
    for finder in sys.meta_path:
        if not hasattr(finder, "serves_plugins") and (spec := finder.find_spec(name, None)):
            return spec
    return None
