"""Which files are the user's, as against those of Python, its libraries and the system."""

import functools
import os
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from pathlib import Path

from replaybench.spec.imports import PACKAGE

SYSTEM = "/proc /sys /dev /etc /usr/lib /usr/share /usr/bin /lib /bin /System".split()
CACHES = "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "MPLCONFIGDIR"
OUR_LIBRARIES = "replaybench torch torchvision numpy timm kornia pydantic safetensors".split()
"""Even if they are installed from a checkout, these are never imported a second time."""


def is_users(path: Path) -> bool:
    """`path` is absolute."""
    text = f"{path}{os.sep}"
    others = _others(tuple(map(os.environ.get, CACHES)))
    return not (text.startswith(others) or "-packages/" in text or path == PACKAGE.parent)


@functools.cache
def _others(caches: tuple[str | None, ...]) -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    folders += [*site.getsitepackages(), *SYSTEM, *filter(None, caches), str(PACKAGE)]
    folders += [os.path.expanduser(name) for name in ("~/.cache", "~/.config")]
    folders += [entry for entry in sys.path if entry.endswith(".zip") or _holds_wheels(entry)]
    both = {form(folder) for folder in folders for form in (os.path.abspath, os.path.realpath)}
    return tuple(f"{folder}{os.sep}" for folder in both)


def _holds_wheels(entry: str) -> bool:
    return any(Path(entry).glob("*.dist-info/WHEEL"))


def location(spec: ModuleSpec | None) -> Path | None:
    """A package's folder or a module's file, if it is the user's."""
    if spec is None or spec.name.partition(".")[0] in OUR_LIBRARIES:
        return None
    found = next(iter(spec.submodule_search_locations or ()), spec.has_location and spec.origin)
    return path if found and is_users(path := Path(os.path.abspath(found))) else None


def find_elsewhere(name: str) -> ModuleSpec | None:
    """As Python would find a top-level module that it had not imported yet."""
    finders = (finder for finder in sys.meta_path if not hasattr(finder, "serves_own_parts"))
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
