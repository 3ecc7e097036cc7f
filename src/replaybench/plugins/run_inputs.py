"""Work out what a run of the user's plugins was made from, as entries of its record.

A record counts while these are unchanged:

1. the user's modules that the run imported, wherever they are installed;
2. the files, folder listings and environment variables that it read (see `provenance/audit.py`);
3. the files that its source or its config files name, which covers most that compiled code opens;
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
from replaybench.provenance.audit import KERNEL_FOLDERS, AuditLog, Version, version_of
from replaybench.provenance.codehash import files_used
from replaybench.provenance.imports import PACKAGE, file_of, module_name
from replaybench.provenance.stricthash import strict_hash
from replaybench.provenance.user_files import (
    SMALL_FILE_BYTES,
    WITHOUT,
    content_hash,
    listing_hash,
    name_pattern,
)

CONFIG_SUFFIXES = ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg"
Entries = dict[str, str | None]
"""Hashes by "<kind> <name>", such as "file methods/cfg.json". None means that it is absent."""


class InputRecorder:
    """Records what the user's code uses within `recording`, and gives it as `entries`.

    Args:
        modules: The import context of the user's plugins. If it has none, nothing is recorded.
        declared: Each user plugin's `About.inputs`, by its file.
        planned: The files of all the run's plugins, whose hashes the run has from planning.
    """

    def __init__(
        self,
        modules: PluginModules,
        declared: Mapping[Path, Sequence[str]],
        planned: Iterable[Path],
    ):
        self.modules = modules
        self._files = modules.files
        self._declared = declared
        self.written: set[Path] = set()
        """The run's own output. A run that is resumed is told what it wrote before."""
        self._events: dict[tuple[str, str], Any] = {}
        self._audit_log: AuditLog | None = None
        if modules.plugins:
            self._planned = files_used(*planned)
            self._journal = tempfile.NamedTemporaryFile(prefix="replaybench-")
            self._began = os.fstat(self._journal.fileno()).st_ctime_ns  # by the files' own clock
            self._audit_log = AuditLog(self._journal.name, self._files.root)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Make the plugins importable, and record what their code reads."""
        if self._audit_log is None or AuditLog.active is self._audit_log:
            yield
            return
        with self.modules.entered(), self._audit_log.recording():
            yield

    def close(self) -> None:
        """Delete the journal."""
        if self._audit_log:
            self._journal.close()

    def entries(self, final: bool = True) -> Entries:
        """Return the inputs that the run has read so far and planning did not know, with hashes.

        Until they are `final`, a file that the source names may yet prove to be the run's output.
        """
        if self._audit_log is None:
            return {}
        with self._audit_log.paused():
            self._read_journal()
            sources = self._sources()
            found = self._code_entries(sources) | self._missed_imports()
            found |= self._file_entries(sources, final)
            found |= self._folder_entries() | self._variable_entries(sources)
            if any(entry.partition(" ")[2].startswith(("/", "~")) for entry in found):
                found["place"] = self._files.current_hash("place")
            return found

    def without_output(self, entries: Entries) -> Entries:
        """Return entries from before a resumption, less the files that the run wrote since."""
        own = {f"file {self._files.name_of(path)}" for path in self.written}
        return {entry: value for entry, value in entries.items() if entry not in own}

    def places_of_plugins(self) -> Entries:
        """Return an entry for each plugin's path, which may decide what files its code opens."""
        return {f"path {self._files.name_of(each)}": "file" for each in self.modules.plugins}

    def _read_journal(self) -> None:
        for line in self._journal.readlines():
            if not line.endswith(b"\n"):  # another process is still writing it
                self._journal.seek(-len(line), os.SEEK_CUR)
                break
            kind, name, detail = json.loads(line)
            if kind == "write":
                self.written.add(Path(name))
                continue
            is_path = kind in ("file", "code", "argument", "folder")
            was_written = is_path and self._is_output(Path(name))
            was_set = kind.endswith("variable") and ("set", name) in self._events
            if not (was_written or was_set):
                self._events.setdefault((kind, name), detail)

    def _logged(self, kind: str) -> dict[str, Any]:
        """Return the detail of each event of this kind, by its name."""
        return {name: detail for (each, name), detail in self._events.items() if each == kind}

    def _is_output(self, path: Path) -> bool:
        return not self.written.isdisjoint((path, *path.parents))

    def _sources(self) -> dict[Path, bytes]:
        """Return the source of the user's modules that have run, in any of the run's processes."""
        paths = {Path(str(module.__file__)) for module in self.modules.imported.values()}
        paths |= {path for path in self._planned if not path.is_relative_to(PACKAGE)}
        sources = {path: self._files.source(path) for path in paths if not self._is_output(path)}
        arguments = self._logged("argument")
        scripts = {name: arguments[name] for name in arguments if name.endswith(".py")}
        for name, version in (scripts | self._logged("code")).items():
            path = Path(name)
            if version != version_of(path):
                raise self._changed_error(path)
            source = path.read_bytes()
            planned = sources.setdefault(path, source)
            if strict_hash(path, planned) != strict_hash(path, source):
                raise self._changed_error(path)
        return sources

    def _code_entries(self, sources: dict[Path, bytes]) -> Entries:
        """Hash the user's modules, and the built-in plugins that those import."""
        found: Entries = {}
        ours = [Path(name) for name in self._logged("package")]
        ours = [path for path in ours if file_of(module_name(path), PACKAGE)]
        for path, source in sources.items():
            ours += named_inputs.scan(path, source).built_in_plugins
            if path not in self._planned:
                found[f"code {self._files.name_of(path)}"] = strict_hash(path, source)
        for path in files_used(*ours) - self._planned:
            entry = f"package {path.relative_to(PACKAGE)}"
            found[entry] = self._files.current_hash(entry)
        return found

    def _missed_imports(self) -> Entries:
        """Record as absent the files that an import would have found first, had they existed."""
        found: Entries = {}
        for name in self._logged("import"):
            if self.modules.is_library(name):
                continue
            for folder in self.modules.folders:
                tried = folder / f"{name}.py", folder / name / "__init__.py"
                if any(path.exists() for path in tried):
                    break
                found |= {f"path {self._files.name_of(path)}": None for path in tried}
        return found

    def _file_entries(self, sources: dict[Path, bytes], final: bool) -> Entries:
        """Hash the files that the run opened, names or declares, unless it wrote them itself.

        Python sees no write by another program, or by a call like `torch.save`. If the run has
        either, a file that is newer than the run is taken for its output.
        """
        saves = any(named_inputs.scan(path, source).saves for path, source in sources.items())
        writes_unseen = saves or bool(self._logged("command"))
        opened = {Path(name): version for name, version in self._logged("file").items()}
        others = {Path(name) for name in self._logged("argument")} | self.modules.compiled
        others.update(self._named_files(sources), filter(Path.is_file, self._declared_paths()))
        found: Entries = {}
        for path in sorted({*opened, *others} - {*sources}):
            name = self._files.name_of(path)
            now = version_of(path)
            first: Version = opened.get(path, now)  # as the run first saw it
            is_output = self._is_output(path) or (writes_unseen and self._is_new(first or now))
            if is_output and (path not in opened or self._is_new(first)):
                self.written.add(path)
            elif is_output and first is None and now:
                found[f"cache {name}"] = content_hash(path)  # looked for, and then made
            elif first != now or (final and path not in opened and self._is_new(now)):
                raise self._changed_error(path)
            elif path.is_dir():
                found[f"path {name}"] = "folder"
            else:
                found[f"file {name}"] = content_hash(path) if now else None
        return found

    def _is_new(self, version: Version) -> bool:
        return version is not None and version[-1] > self._began

    def _named_files(self, sources: dict[Path, bytes]) -> Iterator[Path]:
        """Yield the files that the run's code and config name, and the paths that it tests for."""
        for source_file, source in sources.items():
            scan = named_inputs.scan(source_file, source)
            folders = dict.fromkeys([source_file.parent, self._files.root, Path.cwd()])
            for text in scan.strings:
                for folder in [source_file.parent] if text in scan.beside else folders:
                    path = Path(os.path.normpath(folder / os.path.expanduser(text)))
                    if str(path).startswith(KERNEL_FOLDERS):
                        continue
                    if os.path.isfile(path):
                        if self._files.places.is_users_code(path):
                            yield path
                    elif text in scan.looked_for:
                        if not (os.path.exists(path) and scan.makes_folders):
                            yield path
        configs = [Path(name) for name in self._logged("file") if name.endswith(CONFIG_SUFFIXES)]
        for file in *self._scripts(), *configs:
            for word in set(re.findall(r"[\w./~-]+", _small_text(file))):
                for folder in file.parent, Path.cwd():
                    path = Path(os.path.normpath(folder / os.path.expanduser(word)))
                    if os.path.isfile(path) and (file not in configs or path.suffix != ".py"):
                        yield path

    def _scripts(self) -> list[Path]:
        return [Path(name) for name in self._logged("argument") if name.endswith(".sh")]

    def _declared_paths(self) -> Iterator[Path]:
        """Yield all that `About.inputs` matches, with all that is inside."""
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

    def _folder_entries(self) -> Entries:
        """Hash each listing, less the names that the run wrote there, whatever their digits."""
        listings = {Path(name): names for name, names in self._logged("folder").items()}
        for folder in filter(Path.is_dir, self._declared_paths()):
            listings.setdefault(folder, os.listdir(folder))
        found: Entries = {}
        for folder, names in listings.items():
            if self._is_output(folder):
                continue
            written = [path.name for path in self.written if path.parent == folder]
            own = sorted(set(map(name_pattern, written)))
            entry = WITHOUT.join([f"folder {self._files.name_of(folder)}", *own])
            listed = self._files.listed(folder, names or ())
            found[entry] = None if names is None else listing_hash(listed, own)
        return found

    def _variable_entries(self, sources: dict[Path, bytes]) -> Entries:
        """Hash the variables that the user's code read or declared.

        One that a library or a shell reads counts if the user's code, files or commands name it.
        """
        names = set(self._logged("variable"))
        for declared in self._declared.values():
            names.update(name[1:] for name in declared if name.startswith("$"))
        for file in self._logged("all variables"):  # its strings are taken for prefixes
            scan = named_inputs.scan(Path(file), sources.get(Path(file), b""))
            strings = map(str.upper, scan.strings) if scan.changes_case else scan.strings
            names.update(f"{text}*" for text in strings if re.fullmatch("[A-Z][A-Z0-9_]+", text))
        commands = " ".join([*self._logged("command"), *map(_small_text, self._scripts())])
        names |= set(re.findall(r"\$\{?([A-Za-z_]\w*)", commands)) - self._logged("set").keys()
        if by_libraries := self._logged("library variable"):
            texts = [_small_text(Path(name)) for name in self._logged("file")]
            for path, source in sources.items():
                texts += named_inputs.scan(path, source).strings
            names.update(by_libraries.keys() & set(re.findall(r"\w+", " ".join(texts))))
        return {f"variable {name}": self._files.current_hash(f"variable {name}") for name in names}

    def _changed_error(self, path: Path) -> ReplaybenchError:
        if path in self.written:
            return ReplaybenchError(
                f"the run reads {path} and then changes it, so no record could say what it was "
                "made from. Write to another file, or if this happens once, run again."
            )
        return ReplaybenchError(f"{path} changed while the run used it. Run again.")


def _small_text(file: Path) -> str:
    is_small = file.is_file() and file.stat().st_size <= SMALL_FILE_BYTES
    return file.read_text("utf-8", "replace") if is_small else ""
