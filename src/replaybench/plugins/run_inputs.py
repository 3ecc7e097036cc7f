"""Work out what a run of the user's plugins was made from, as entries of its record.

A record counts while these are unchanged:

1. the user's modules that the run imported, wherever they are installed;
2. the files, folder listings and environment variables that it read (see `audit.py`);
3. the files that its source names in a string, which covers most that compiled code opens;
4. whatever its plugins declare in `About(inputs=...)`.

What the run itself wrote or set first is not an input.
"""

import contextlib
import glob
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.plugins.loader import PluginModules
from replaybench.provenance import named_inputs
from replaybench.provenance.audit import KERNELS_FILES, Listener, Version, version_of
from replaybench.provenance.codehash import files_used
from replaybench.provenance.imports import PACKAGE, file_of
from replaybench.provenance.stricthash import strict_hash
from replaybench.provenance.user_files import (
    SMALL,
    WITHOUT,
    content_hash,
    listing_hash,
    name_pattern,
)

Entries = dict[str, str | None]


class InputRecorder:
    """Records what the user's code uses within `recording`, and gives it as `entries`.

    `declared` has each plugin's `About.inputs`. `planned` are the files of all the run's plugins,
    ours too, whose hashes the run has already.
    """

    def __init__(
        self,
        modules: PluginModules,
        declared: Mapping[Path, Sequence[str]],
        planned: Iterable[Path],
    ):
        self.modules, self._files, self._declared = modules, modules.files, declared
        self.written: set[Path] = set()
        """The run's own output. A run that is resumed is told what it wrote before."""
        self._events: dict[tuple[str, str], Any] = {}
        self._listener: Listener | None = None
        if modules.plugins:
            self._planned = files_used(*planned)
            self._journal = tempfile.NamedTemporaryFile(prefix="replaybench-")
            self._began = os.fstat(self._journal.fileno()).st_ctime_ns
            self._listener = Listener(self._journal.name, self._files.root)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Within this, the plugins can be imported, and what their code reads is recorded."""
        if self._listener is None or Listener.active is self._listener:
            yield
            return
        with self.modules.entered(), self._listener.listening():
            yield

    def close(self) -> None:
        """Delete the journal."""
        if self._listener:
            self._journal.close()

    def entries(self, final: bool = True) -> Entries:
        """The inputs so far that planning did not know, each with its hash, or None if absent.

        Until they are `final`, a file that the source names may yet prove to be the run's output.
        """
        if self._listener is None:
            return {}
        with self._listener.paused():
            self._read_journal()
            sources = self._sources()
            found = self._code_entries(sources) | self._missed_imports()
            found |= self._file_entries(sources, final)
            found |= self._folder_entries() | self._variable_entries(sources)
            if any(entry.partition(" ")[2].startswith(("/", "~")) for entry in found):
                found["place"] = self._files.current_hash("place")
            return found

    def without_output(self, entries: Entries) -> Entries:
        """Entries from before a resumption, less the files that the run has written since."""
        own = {f"file {self._files.name_of(path)}" for path in self.written}
        return {entry: value for entry, value in entries.items() if entry not in own}

    def places_of_plugins(self) -> Entries:
        """Where each plugin lies, since that may decide what a name in its code leads to."""
        return {f"path {self._files.name_of(each)}": "file" for each in self.modules.plugins}

    def _read_journal(self) -> None:
        for line in self._journal.readlines():
            if not line.endswith(b"\n"):  # another process is still writing it
                self._journal.seek(-len(line), os.SEEK_CUR)
                break
            kind, name, detail = json.loads(line)
            if kind == "write":
                self.written.add(Path(name))
            elif kind in ("file", "code", "argument", "folder") and self._is_output(Path(name)):
                continue
            elif not (kind.endswith("variable") and ("set", name) in self._events):
                self._events.setdefault((kind, name), detail)

    def _heard(self, kind: str) -> dict[str, Any]:
        return {name: detail for (each, name), detail in self._events.items() if each == kind}

    def _is_output(self, path: Path) -> bool:
        return not self.written.isdisjoint((path, *path.parents))

    def _sources(self) -> dict[Path, bytes]:
        """The user's modules that have run, in any of the run's processes."""
        paths = {Path(str(module.__file__)) for module in self.modules.imported.values()}
        paths |= {path for path in self._planned if not path.is_relative_to(PACKAGE)}
        sources = {path: self._files.source(path) for path in paths if not self._is_output(path)}
        scripts = {k: v for k, v in self._heard("argument").items() if k.endswith(".py")}
        for name, version in (scripts | self._heard("code")).items():
            if version != version_of(path := Path(name)):
                raise self._changed(path)
            source = path.read_bytes()
            if strict_hash(path, sources.setdefault(path, source)) != strict_hash(path, source):
                raise self._changed(path)
        return sources

    def _code_entries(self, sources: dict[Path, bytes]) -> Entries:
        found: Entries = {}
        ours = [Path(name) for name in self._heard("package")]
        ours = [path for path in ours if file_of(_module_name(path), PACKAGE)]
        for path, source in sources.items():
            ours += named_inputs.in_source(path, source).built_in_plugins
            if path not in self._planned:
                found[f"code {self._files.name_of(path)}"] = strict_hash(path, source)
        for path in files_used(*ours) - self._planned:
            entry = f"package {path.relative_to(PACKAGE)}"
            found[entry] = self._files.current_hash(entry)
        return found

    def _missed_imports(self) -> Entries:
        """The files that an import of the user's would have found first, had they been there."""
        found: Entries = {}
        for name in self._heard("import"):
            if self.modules.is_library(name):
                continue
            for folder in self.modules.folders:
                tried = folder / f"{name}.py", folder / name / "__init__.py"
                if any(path.exists() for path in tried):
                    break
                found |= {f"path {self._files.name_of(path)}": None for path in tried}
        return found

    def _file_entries(self, sources: dict[Path, bytes], final: bool) -> Entries:
        """A file that was written after the run began, by no call that Python saw, is the run's
        own if the run can write unseen: through another program, or a call like `torch.save`."""
        said = [named_inputs.in_source(path, source) for path, source in sources.items()]
        writes_unseen = bool(self._heard("command")) or any(each.saves for each in said)
        opened = {Path(name): version for name, version in self._heard("file").items()}
        others = {Path(name) for name in self._heard("argument")} | self.modules.compiled
        others |= {*self._named_files(sources), *self._declared_files()}
        found: Entries = {}
        for path in sorted({*opened, *others} - {*sources}):
            now, name = version_of(path), self._files.name_of(path)
            first: Version = opened.get(path, now)
            is_users = self._is_output(path) or (writes_unseen and self._is_new(first or now))
            if is_users and (path not in opened or self._is_new(first)):
                self.written.add(path)
            elif is_users and first is None and now:
                found[f"cache {name}"] = content_hash(path)  # looked for, and then made
            elif first != now or (final and path not in opened and self._is_new(now)):
                raise self._changed(path)
            elif path.is_dir():
                found[f"path {name}"] = "folder"
            else:
                found[f"file {name}"] = content_hash(path) if now else None
        return found

    def _is_new(self, version: Version) -> bool:
        return version is not None and version[-1] > self._began

    def _named_files(self, sources: dict[Path, bytes]) -> Iterator[Path]:
        """The files that the sources name; and other paths, if the source tests for them."""
        for source_file, source in sources.items():
            said = named_inputs.in_source(source_file, source)
            folders = dict.fromkeys([source_file.parent, self._files.root, Path.cwd()])
            for text in said.strings:
                for folder in folders:
                    path = Path(os.path.normpath(folder / os.path.expanduser(text)))
                    if str(path).startswith(KERNELS_FILES):
                        continue
                    if os.path.isfile(path):
                        if self._files.places.is_users_code(path):
                            yield path
                    elif text in said.looked_for:
                        if not (os.path.exists(path) and said.makes_folders):
                            yield path
        for script in self._scripts():
            words = re.findall(r"[\w./-]+", _text(script))
            yield from (Path(os.path.abspath(word)) for word in words if os.path.isfile(word))

    def _scripts(self) -> list[Path]:
        return [Path(name) for name in self._heard("argument") if name.endswith(".sh")]

    def _declared_paths(self) -> Iterator[Path]:
        for plugin, names in self._declared.items():
            for name in (each for each in names if not each.startswith("$")):
                paths = [
                    Path(os.path.normpath(folder / match))
                    for folder in (plugin.parent, self._files.root)
                    for match in glob.glob(os.path.expanduser(name), root_dir=folder)
                ]
                if not paths:
                    raise ReplaybenchError(
                        f"the inputs of {plugin.name} name '{name}', which is neither beside it "
                        "nor in the project. Correct the path."
                    )
                for path in paths:
                    yield from (path, *path.rglob("*"))
                if glob.has_magic(name):
                    yield from (path.parent for path in paths)

    def _declared_files(self) -> Iterator[Path]:
        return (path for path in self._declared_paths() if path.is_file())

    def _folder_entries(self) -> Entries:
        """Each listing leaves out the names that the run wrote there, with any numbers in them."""
        listings = {Path(name): names for name, names in self._heard("folder").items()}
        for folder in filter(Path.is_dir, self._declared_paths()):
            listings.setdefault(folder, os.listdir(folder))
        found: Entries = {}
        for folder, names in listings.items():
            if self._is_output(folder):
                continue
            own = sorted({name_pattern(p.name) for p in self.written if p.parent == folder})
            entry = WITHOUT.join([f"folder {self._files.name_of(folder)}", *own])
            listed = self._files.listed(folder, names or ())
            found[entry] = None if names is None else listing_hash(listed, own)
        return found

    def _variable_entries(self, sources: dict[Path, bytes]) -> Entries:
        """One that a library or a shell reads counts if the user's code or files name it."""
        names = set(self._heard("variable"))
        for declared in self._declared.values():
            names.update(name[1:] for name in declared if name.startswith("$"))
        for file in self._heard("all variables"):  # of which those count that the module names
            strings = named_inputs.in_source(Path(file), sources.get(Path(file), b"")).strings
            names.update(f"{text}*" for text in strings if re.fullmatch("[A-Z][A-Z0-9_]+", text))
        commands = " ".join([*self._heard("command"), *map(_text, self._scripts())])
        asked = set(re.findall(r"\$\{?([A-Za-z_]\w*)", commands))
        if by_libraries := self._heard("library variable"):
            texts = [_text(Path(name)) for name in self._heard("file")]
            for path, source in sources.items():
                texts += named_inputs.in_source(path, source).strings
            names.update(by_libraries.keys() & set(re.findall(r"\w+", " ".join(texts))))
        names.update(asked - self._heard("set").keys())
        return {f"variable {name}": self._files.current_hash(f"variable {name}") for name in names}

    def _changed(self, path: Path) -> ReplaybenchError:
        if path in self.written:
            return ReplaybenchError(
                f"the run reads {path} and then changes it, so no record could say what it was "
                "made from. Write to another file, or if this happens once, run again."
            )
        return ReplaybenchError(f"{path} changed while the run used it. Run again.")


def _module_name(path: Path) -> str:
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def _text(file: Path) -> str:
    is_small = file.is_file() and file.stat().st_size <= SMALL
    return file.read_text("utf-8", "replace") if is_small else ""
