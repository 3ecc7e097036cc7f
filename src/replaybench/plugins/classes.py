"""Choose the class that a user's plugin file stands for, and refuse hooks that nothing calls."""

import difflib
import inspect
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.settings.other_names import HOOKS

NEAR = 0.8  # difflib's ratio, from which a name is taken for a misspelling
MOMENTS = {"begin": "begin", "start": "begin", "before": "begin", "end": "end", "after": "end"}
PERIODS = {"task", "tasks", "segment", "exp", "experience"}


def chosen_class(classes: Sequence[type], file: Path, label: str) -> type:
    """Return the last of the plugin classes that a file defines, if it is the clear choice.

    It is if it is named like the file or its label, or if all others are marked as helpers.
    """
    *earlier, last = classes
    is_named = _letters(last.__name__) in (_letters(file.stem), _letters(label))
    has_rival = any(_letters(each.__name__) == _letters(file.stem) for each in earlier)
    rivals = [each for each in earlier if not re.search("^_|Base|Mixin$", each.__name__)]
    if rivals and (has_rival or not is_named):
        raise ReplaybenchError(
            f"{file.name} defines both {rivals[-1].__name__} and {last.__name__}, and a file is "
            "one plugin. Move one to a file of its own; or if the first is only a base class, "
            "start its name with an underscore."
        )
    return last


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def refuse_uncalled_hooks(kind: type, sources: Iterable[bytes]) -> None:
    """Refuse a function that is named almost like a hook, ours or another library's, and that
    the user's `sources` never use."""
    ours = [each for each in kind.__mro__ if each.__module__.startswith("replaybench.")]
    names = {name for each in ours for name in vars(each)}
    hooks = {name: name for name in names if name[0] != "_" and callable(getattr(kind, name))}
    hooks |= {theirs: hook for theirs, hook in HOOKS.items() if hook in hooks}
    text = b"\n".join(sources).decode(errors="replace")
    for name in dir(kind):
        is_function = inspect.isroutine(inspect.getattr_static(kind, name))
        owner = next(each for each in kind.__mro__ if name in vars(each))
        is_inherited = name in names or owner.__module__.startswith(("torch.", "builtins"))
        if not is_function or is_inherited or name.startswith("__"):
            continue
        if (hook := _hook_meant(name, hooks)) and not re.search(rf"[.'\"]{name}\b", text):
            raise ReplaybenchError(
                f"{kind.__name__}'s `{name}` would never be called. Do that work in `{hook}`."
            )


def _hook_meant(name: str, hooks: dict[str, str]) -> str | None:
    words = set(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_"))
    moments = {MOMENTS[word] for word in words & MOMENTS.keys()}
    if len(moments) == 1 and words & PERIODS and (hook := f"{moments.pop()}_segment") in hooks:
        return hook
    nearest = difflib.get_close_matches(name.lower(), hooks, n=1, cutoff=NEAR)
    return hooks[nearest[0]] if nearest else None
