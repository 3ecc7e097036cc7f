"""Import a user's part afresh, with helpers that are its own.

Python keeps one module of each name for a whole process. A `Scope` holds those of one part in one
run, and they stand in `sys.modules` only while it is the active one.
"""

import builtins
import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.spec.codehash import files_used
from replaybench.spec.imports import PACKAGE, file_of
from replaybench.spec.own.files import UserFiles
from replaybench.spec.own.places import find_elsewhere, location

MARK = "__scope__"
"""In the builtins of each of a scope's modules, so that a frame says whose code it runs."""
_import_module, _exec_module = importlib.import_module, SourceFileLoader.exec_module


class Scope:
    active: "Scope | None" = None
    serves_own_parts = True

    def __init__(self, part: Path, files: UserFiles, note: Callable[[str, Path], None]):
        """`note` is told the kind and path of all that an import depends on."""
        self.part, self.files, self.note = part, files, note
        self.modules: dict[str, ModuleType] = {}
        self._names: set[str] = set()
        self._added: list[str] = []
        """What its code has put on `sys.path`."""
        self._builtins = vars(builtins) | {MARK: self, "__import__": self._import}
        self._builtins["open"] = lambda *arguments, **named: builtins.open(*arguments, **named)
        self._module: ModuleType | None = None
        self._others = [name for name, module in list(sys.modules.items()) if _is_users(module)]

    def load(self) -> ModuleType:
        if self._module is None:
            with self.entered():
                self._names.add(name := f"own_{self.part.stem}")
                module = sys.modules[name] = ModuleType(name)
                module.__file__ = str(self.part)
                self.execute(module, self.part)
            self._module = module
        return self._module

    def execute(self, module: ModuleType, path: Path) -> None:
        """From its source: Python's cached bytecode misses an edit within the same second."""
        self.note("code", path)
        self.modules.setdefault(module.__name__, module)
        vars(module)["__builtins__"] = self._builtins
        exec(compile(self.files.source(path), path, "exec", dont_inherit=True), vars(module))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        before = Scope.active
        _switch(self)
        try:
            yield
        finally:
            _switch(before)

    def _activate(self) -> None:
        self._hidden = {n: sys.modules.pop(n) for n in self._others if n in sys.modules}
        self._path = list(sys.path)
        sys.modules.update({n: module for n, module in self.modules.items() if n in self._names})
        sys.path[:0] = self._added
        sys.meta_path.insert(0, self)
        importlib.import_module, SourceFileLoader.exec_module = _import_for_caller, _execute  # type: ignore[method-assign,assignment]

    def _deactivate(self) -> None:
        importlib.import_module, SourceFileLoader.exec_module = _import_module, _exec_module  # type: ignore[method-assign]
        sys.meta_path.remove(self)
        self._added = self._own_entries()
        sys.path[:] = [entry for entry in sys.path if entry not in self._added]
        for name in self._names.union(self.modules):
            if (module := sys.modules.get(name)) and _is_users(module):
                self._names.add(name)
                self.modules[name] = sys.modules.pop(name)
        sys.modules.update(self._hidden)

    def _own_entries(self) -> list[str]:
        new = (entry for entry in sys.path if entry not in self._path)
        return [entry for entry in new if self.files.counts(Path(os.path.abspath(entry)))]

    def _import(self, name: str, *more: Any, **named: Any) -> Any:
        if name == "__main__":
            raise ReplaybenchError(
                f"{self.part.name} imports from __main__, which no record can vouch for. Move "
                "that value into a file beside it, or make it an option."
            )
        with self.entered():
            module = builtins.__import__(name, *more, **named)
        inner = (more[2] if len(more) > 2 else None) or ()
        self.note_our_parts([name, *(f"{name}.{each}" for each in inner)])
        return module

    def note_our_parts(self, modules: Sequence[str]) -> None:
        ours = (file_of(name, PACKAGE) for name in modules if name.startswith("replaybench."))
        for file in files_used(*filter(None, ours)):
            self.note("package", file)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Libraries come first; then the part's folder, the project, and the rest of the path."""
        folders, elsewhere = [Path(os.path.abspath(each)) for each in path or ()], None
        if path is None:
            with _path_without(self._own_entries()):
                elsewhere = find_elsewhere(name)
            if elsewhere and not location(elsewhere) and elsewhere.loader:
                return None
            added = (Path(os.path.abspath(entry)) for entry in self._own_entries())
            folders = list(dict.fromkeys([*added, self.part.parent, self.files.root]))
        elif name.partition(".")[0] not in self._names:
            return None
        spec, missed = self._search(name, folders)
        if elsewhere and (spec is None or (elsewhere.loader and not spec.loader)):
            spec, self.files.anchors[name] = elsewhere, location(elsewhere)
        if spec or asked_by_own_code():
            for absent in missed:
                self.note("path", absent)
        if spec and location(spec):
            self._names.add(name)
            if spec.has_location and not isinstance(spec.loader, SourceFileLoader):
                self.note("file", Path(str(spec.origin)))
        return spec

    def _search(self, name: str, folders: list[Path]) -> tuple[ModuleSpec | None, list[Path]]:
        """The module as it was planned, and the files that would have come before it."""
        missed, portions, last = list[Path](), list[str](), name.rpartition(".")[2]
        for folder in folders:
            tried = folder / f"{last}.py", folder / last / "__init__.py"
            for file in tried:
                if self.files.kind_of(file) == "file":
                    return spec_from_file_location(name, file), missed
            missed += tried
            if self.files.kind_of(folder / last) == "folder":
                portions.append(str(folder / last))
            elif (built := PathFinder.find_spec(name, [str(folder)])) and built.has_location:
                if not isinstance(built.loader, SourceFileLoader):
                    return built, missed
        if not portions:
            return None, missed
        (namespace := ModuleSpec(name, None)).submodule_search_locations = portions
        return namespace, missed


def _switch(scope: Scope | None) -> None:
    if scope is not Scope.active:
        if Scope.active:
            Scope.active._deactivate()
        Scope.active = scope
        if scope:
            scope._activate()


@contextlib.contextmanager
def _path_without(entries: list[str]) -> Iterator[None]:
    whole, sys.path = sys.path, [entry for entry in sys.path if entry not in entries]
    try:
        yield
    finally:
        sys.path = whole


def _is_users(module: Any) -> bool:
    """Compiled modules cannot be imported twice, so they stay."""
    names = getattr(module, "__dict__", {})
    spec = names.get("__spec__")
    if names.get("__name__") in ("__main__", "__mp_main__") or not isinstance(spec, ModuleSpec):
        return (
            MARK in names.get("__builtins__", ())
            if spec is None and "__file__" in names and isinstance(names.get("__builtins__"), dict)
            else False
        )
    return (not spec.has_location or isinstance(spec.loader, SourceFileLoader)) and bool(
        location(spec)
    )


def _execute(loader: SourceFileLoader, module: ModuleType) -> None:
    scope, path = Scope.active, Path(os.path.abspath(loader.path))
    if scope and _is_users(module) and scope.files.counts(path):
        return scope.execute(module, path)
    return _exec_module(loader, module)


def _import_for_caller(name: str, package: str | None = None) -> ModuleType:
    if not (scope := sys._getframe(1).f_builtins.get(MARK)):
        return _import_module(name, package)
    with scope.entered():
        module = _import_module(name, package)
    scope.note_our_parts([module.__name__])
    return module


def asked_by_own_code() -> bool:
    """Whether a part's code is on the stack, and not only because a library is being imported."""
    frame: FrameType | None = sys._getframe(1)
    while frame and MARK not in frame.f_builtins:
        if frame.f_code.co_name in ("<module>", "_fill_cache"):
            return False
        frame = frame.f_back
    return frame is not None
