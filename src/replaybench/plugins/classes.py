"""Find the class in a plugin's file, and refuse mistakes that would go unnoticed in training."""

import ast
import difflib
import functools
import inspect
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from types import ModuleType

from replaybench.errors import ReplaybenchError
from replaybench.provenance.imports import module_name
from replaybench.settings.other_names import HOOKS

MISSPELLING_RATIO = 0.8  # a name this similar to a hook's, by difflib, is taken for a misspelling
BASE_NAME = re.compile("^_|Base(?![a-z])|Mixin$")  # "Based" and "Baseline" mark no base class
BEGIN_OR_END = {"begin": "begin", "start": "begin", "before": "begin", "end": "end", "after": "end"}
"""For each word that tells when a hook is called, the word that our hooks use."""
TASK_WORDS = {"task", "tasks", "segment", "exp", "experience"}


def subclasses_in(module: ModuleType, base: type) -> list[type]:
    """Return the subclasses of `base` that a module defines, in order. There is at least one."""
    found = []
    for value in vars(module).values():
        is_subclass = isinstance(value, type) and issubclass(value, base)
        if is_subclass and value.__module__ == module.__name__ and value not in found:
            found.append(value)
    if not found:
        raise ReplaybenchError(
            f"{module.__file__} defines no subclass of {base.__name__}. Add one."
        )
    return found


def refuse_rival_classes(classes: Sequence[type], file: Path, label: str) -> None:
    """Raise an error unless the last of a file's plugin classes is clearly the one that is meant.

    It is if it alone is named like the file or its label, or if all others are named as bases.
    """
    *earlier, last = classes
    rivals = [cls for cls in earlier if not BASE_NAME.search(cls.__name__)]
    last_is_named = _letters(last.__name__) in (_letters(file.stem), _letters(label))
    earlier_is_named = any(_letters(cls.__name__) == _letters(file.stem) for cls in earlier)
    if rivals and (earlier_is_named or not last_is_named):
        raise ReplaybenchError(
            f"{file.name} defines both {rivals[-1].__name__} and {last.__name__}, and a file is "
            "one plugin. Move one to a file of its own; or if the first is only a base class, "
            "start its name with an underscore."
        )


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def refuse_hidden_base(cls: type, file: Path, built_in: Iterable[Path]) -> None:
    """Raise an error if a class derives from one of the `built_in` plugins.

    Planning reads a plugin's bases from its source. Call this if it found none there, since the
    plugin has then not inherited the settings of its base.
    """
    names = {module_name(path): path.stem for path in built_in}
    for base in cls.__mro__[1:]:
        if base.__module__ in names:
            raise ReplaybenchError(
                f"{file.name} derives from {names[base.__module__]}, whose settings it should "
                f"inherit. Import {base.__name__} by name at the top of that file."
            )


def refuse_uncalled_hooks(cls: type, used: Collection[str]) -> None:
    """Raise an error for a method that is named almost like a hook, unless its name is `used`.

    The hook may be ours, or one of Mammoth's, Avalanche's or PyCIL's.
    """
    our_bases = [base for base in cls.__mro__ if base.__module__.startswith("replaybench.")]
    our_names = {name for base in our_bases for name in vars(base)}
    hooks = {name: name for name in our_names if name[0] != "_" and callable(getattr(cls, name))}
    hooks |= {theirs: ours for theirs, ours in HOOKS.items() if ours in hooks}
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        is_inherited = name in our_names or owner.__module__.startswith(("torch.", "builtins"))
        if is_inherited or name.startswith("__") or not inspect.isroutine(vars(owner)[name]):
            continue
        hook = _intended_hook(name, hooks)
        if hook and name not in used:
            raise ReplaybenchError(
                f"{cls.__name__}'s `{name}` would never be called. Do that work in `{hook}`."
            )


@functools.cache
def attributes_used(source: bytes) -> set[str]:
    """Return the attributes that a module reads, except from `super()`, and its strings."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Call(func=ast.Name("super"))):
                continue
            case ast.Attribute(attr=name) | ast.Constant(str(name)):  # as `getattr` takes it
                names.add(name)
    return names


def _intended_hook(name: str, hooks: dict[str, str]) -> str | None:
    """Return the hook that a name such as `on_task_start` or `end_segmnet` was meant to be."""
    words = set(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_"))
    moments = {BEGIN_OR_END[word] for word in words if word in BEGIN_OR_END}
    if len(moments) == 1 and words & TASK_WORDS:
        hook = f"{moments.pop()}_segment"
        if hook in hooks:
            return hook
    nearest = difflib.get_close_matches(name.lower(), hooks, n=1, cutoff=MISSPELLING_RATIO)
    return hooks[nearest[0]] if nearest else None
