"""Which files are the user's, as against those of Python, its libraries and the system."""

import os
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any

from replaybench.spec.imports import PACKAGE

SYSTEM = "/proc /sys /dev /etc /usr/lib /usr/share /usr/bin /lib /bin /System ~/.cache ~/.config"
CACHES = "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "MPLCONFIGDIR"
SCRATCH = ".work", "data/stores", "data/streams", "data/features"
OUR_LIBRARIES = "replaybench torch torchvision numpy timm kornia pydantic safetensors".split()
"""Even if they are installed from a checkout, these are never imported a second time."""


class Places:
    def __init__(self, root: Path):
        paths = sysconfig.get_paths()
        folders = [paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
        folders += [*site.getsitepackages(), *map(os.path.expanduser, SYSTEM.split()), str(PACKAGE)]
        folders += [*filter(None, map(os.environ.get, CACHES)), *(str(root / s) for s in SCRATCH)]
        folders += [e for e in sys.path if e.endswith(".zip") or any(Path(e).glob("*/WHEEL"))]
        both = {form(each) for each in folders for form in (os.path.abspath, os.path.realpath)}
        self._others = tuple(f"{each}{os.sep}" for each in both if not root.is_relative_to(each))

    def is_users(self, path: Path | str) -> bool:
        """`path` is absolute."""
        text = f"{path}{os.sep}"
        installed = f"{os.sep}site-packages{os.sep}" in text or "dist-packages" in text
        return not (installed or text.startswith(self._others) or path == PACKAGE.parent)

    def location(self, spec: ModuleSpec | None) -> Path | None:
        """A package's folder or a module's file, if it is the user's."""
        if spec is None or spec.name.partition(".")[0] in OUR_LIBRARIES:
            return None
        found = spec.origin if spec.has_location else None
        found = next(iter(spec.submodule_search_locations or ()), found)
        return Path(path) if found and self.is_users(path := os.path.abspath(found)) else None

    def is_users_module(self, module: Any) -> bool:
        """One that can be imported afresh, as a compiled one cannot."""
        names = getattr(module, "__dict__", {})
        spec = names.get("__spec__")
        if names.get("__name__") == "__main__" or not isinstance(spec, ModuleSpec):
            return False
        try:
            is_python = not spec.has_location or isinstance(spec.loader, SourceFileLoader)
            return is_python and bool(self.location(spec))
        except KeyError:  # a namespace package asks `sys.modules` for its parent, which is hidden
            return True


def find_elsewhere(name: str) -> ModuleSpec | None:
    """As Python would find a top-level module that it had not imported yet."""
    finders = (finder for finder in sys.meta_path if not hasattr(finder, "serves_own_parts"))
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
