"""Read a user's weights file, and check that no tensor of it or of the model is left out."""

import collections
import contextlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn


def read_tensors(file: str | Path) -> dict[str, Tensor]:
    """Read a safetensors or PyTorch file. The keys of nested dictionaries are joined by dots."""
    if Path(file).suffix == ".safetensors":
        return safetensors.torch.load_file(file)
    return dict(_flat(torch.load(file, "cpu", weights_only=True), ""))


def _flat(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name[:-1], value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat(inner, f"{name}{key}.")


def without_prefix(found: dict[str, Tensor], wanted: Collection[str]) -> dict[str, Tensor]:
    """Strip the prefix, such as "module.", under which a file has the `wanted` keys.

    Tensors outside that prefix are dropped. Two prefixes that match about equally are an error.
    """
    counts = collections.Counter[str]()
    for key in found:
        after_dots = [place + 1 for place, letter in enumerate(key) if letter == "."]
        counts.update(key[:start] for start in (0, *after_dots) if key[start:] in wanted)
    prefixes = [prefix for prefix, count in counts.items() if count > 0.9 * max(counts.values())]
    if len(prefixes) > 1:
        named = " and ".join(f"'{prefix}'" for prefix in sorted(prefixes)[:3])
        raise ValueError(f"it holds several models, under {named}. Save the one that you mean")
    prefix = prefixes[0] if prefixes else ""
    return {key.removeprefix(prefix): each for key, each in found.items() if key.startswith(prefix)}


def require_match(missing: Iterable[str], unused: Iterable[str], heads: tuple[str, ...]) -> None:
    """Raise ValueError for any missing key, or unused key that starts with none of `heads`."""
    if lacking := [key for key in missing if not key.endswith("num_batches_tracked")]:
        raise ValueError(f"the file has no {_some(lacking)}")
    if spare := [key for key in unused if not key.startswith(heads)]:
        raise ValueError(f"the model has no place for the file's {_some(spare)}")


def _some(keys: list[str]) -> str:
    return keys[0] + (f", nor {len(keys) - 1} more" if len(keys) > 1 else "")


@contextlib.contextmanager
def matching(heads: tuple[str, ...]) -> Iterator[None]:
    """Within this context, check every `load_state_dict` with `require_match`.

    timm renames and resizes tensors and then loads them leniently, and has no hook in between.
    """
    load = nn.Module.load_state_dict

    def checked(module: nn.Module, weights: Any, strict: bool = True, **more: Any) -> Any:
        result = load(module, weights, False, **more)
        require_match(result.missing_keys, result.unexpected_keys, heads)
        return result

    nn.Module.load_state_dict = checked  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        nn.Module.load_state_dict = load  # type: ignore[method-assign]
