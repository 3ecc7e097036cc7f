"""Hold a user's file of weights to the model that it is meant for, in both directions."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

COUNTER = "num_batches_tracked"


def read_tensors(file: str | Path) -> dict[str, Tensor]:
    """Nested dictionaries, as a trainer's checkpoint has them, become prefixes."""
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
    """The part of a file that has the model's keys. Of two such, neither is taken."""
    counts: dict[str, int] = {}
    for key in found:
        starts = (place + 1 for place, letter in enumerate(key) if letter == ".")
        for start in (start for start in (0, *starts) if key[start:] in wanted):
            counts[key[:start]] = counts.get(key[:start], 0) + 1
    prefixes = [prefix for prefix, count in counts.items() if count > 0.9 * max(counts.values())]
    if len(prefixes) > 1:
        named = " and ".join(f"'{prefix}'" for prefix in sorted(prefixes)[:3])
        raise ValueError(f"it holds several models, under {named}. Save the one that you mean")
    prefix = prefixes[0] if prefixes else ""
    return {key.removeprefix(prefix): each for key, each in found.items() if key.startswith(prefix)}


def require_match(missing: Iterable[str], unused: Iterable[str], heads: tuple[str, ...]) -> None:
    """`heads` start the keys of layers above the features, which may be left over."""
    if lacking := [key for key in missing if not key.endswith(COUNTER)]:
        raise ValueError(f"the file has no {_some(lacking)}")
    if spare := [key for key in unused if not key.startswith(heads)]:
        raise ValueError(f"the model has no place for the file's {_some(spare)}")


def _some(keys: list[str]) -> str:
    return keys[0] + (f", nor {len(keys) - 1} more" if len(keys) > 1 else "")


@contextlib.contextmanager
def matching(heads: tuple[str, ...]) -> Iterator[None]:
    """timm loads leniently, after renaming and resizing. This looks at what was left out."""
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
