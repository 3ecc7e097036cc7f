"""Save and restore whatever a run remembers, so that no method has code for checkpoints.

The state of a method, buffer, selector or probe is its attributes: tensors, arrays, modules,
generators, batches and JSON values. Frozen dataclasses, and names that start with an underscore,
are taken to be constant.
"""

import dataclasses
import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from replaybench.core.batches import Batch
from replaybench.errors import ReplaybenchError
from replaybench.util.files import check_format, replacing

FORMAT = 2
"""Weights that hold a method's state beside the model have format 2, and all else 1."""
DAMAGE = safetensors.SafetensorError, ValueError, KeyError, TypeError
State = dict[str, Any]
"""Flat: each value is a CPU tensor or a JSON string."""


def snapshot(objects: Mapping[str, Any]) -> State:
    return {key: leaf for name, value in objects.items() for key, leaf in _leaves(name, value)}


def restore(objects: Mapping[str, Any], state: State, device: torch.device) -> None:
    """Tensors keep their addresses, which captured graphs rely on."""
    for name, value in objects.items():
        _restored(name, value, state, device)


def save(state: State, about: dict[str, Any], file: Path, version: int = 1) -> None:
    tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
    plain = {key: value for key, value in state.items() if key not in tensors}
    described = {"format": version, "about": about, "plain": plain}
    header = json.dumps(described | {"checksum": _checksum(tensors, described)})
    with replacing(file) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {"replaybench": header}))


def load(file: Path) -> tuple[State, dict[str, Any]]:
    with safetensors.safe_open(file, "pt") as opened:
        header = json.loads(opened.metadata()["replaybench"])
        check_format(header["format"], FORMAT, str(file))
        tensors = {key: opened.get_tensor(key) for key in opened.keys()}
    stated = header.pop("checksum", None)
    if stated is not None and stated != _checksum(tensors, header):
        raise ValueError("it fails its checksum")
    return tensors | header["plain"], header["about"]


def load_weights(file: Path) -> tuple[State, dict[str, Any]]:
    try:
        return load(file)
    except DAMAGE as error:
        raise ReplaybenchError(
            f"{file} is damaged, or holds no run's weights ({error}). Delete it to have it "
            "trained again, or name another file."
        ) from error


def _checksum(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> int:
    total = zlib.crc32(json.dumps(header).encode())
    for key in sorted(tensors):
        total = zlib.crc32(key.encode(), total)
        if tensors[key].numel():
            total = zlib.crc32(tensors[key].flatten().view(torch.uint8).numpy().data, total)
    return total


def _is_constant(name: str, value: Any) -> bool:
    frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
    code = callable(value) and not isinstance(value, nn.Module)
    return (
        name.startswith("_")
        or (frozen and not isinstance(value, Batch))
        or code
        or isinstance(value, BaseModel)
    )


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Tensor):
        yield key, value.detach().cpu().clone(memory_format=torch.contiguous_format)
    elif isinstance(value, np.ndarray):
        yield key, json.dumps("array")
        yield f"{key}[]", torch.from_numpy(value.copy())
    elif isinstance(value, np.random.Generator):
        yield key, json.dumps(value.bit_generator.state)
    elif isinstance(value, nn.Module):
        for name, tensor in value.state_dict().items():
            yield from _leaves(f"{key}/{name}", tensor)
    elif isinstance(value, torch.optim.Optimizer):
        yield key, json.dumps([group["lr"] for group in value.param_groups])
        for index, slots in value.state_dict()["state"].items():
            for name, tensor in slots.items():
                yield from _leaves(f"{key}/{index}/{name}", tensor)
    elif hasattr(value, "__dict__") and not isinstance(value, dict):
        for name, inner in vars(value).items():
            if not _is_constant(name, inner):
                yield from _leaves(f"{key}/{name}", inner)
    else:
        try:
            if isinstance(value, dict) and not all(isinstance(name, str) for name in value):
                raise TypeError  # JSON would quietly turn its keys into strings
            yield key, json.dumps(value, default=np.generic.item)
        except TypeError:
            raise ReplaybenchError(
                f"{key} cannot be saved in a checkpoint. Keep it as a tensor, array, module or "
                "JSON value, or start its name with an underscore if it never changes."
            ) from None


def _restored(key: str, value: Any, state: State, device: torch.device) -> Any:
    saved = state.get(key)
    if f"{key}[]" in state:
        return state[f"{key}[]"].numpy().copy()
    if f"{key}/augment" in state and f"{key}/slots[]" in state:
        fields = (field.name for field in dataclasses.fields(Batch))
        return Batch(*(_restored(f"{key}/{name}", None, state, device) for name in fields))
    if isinstance(saved, Tensor):
        if isinstance(value, Tensor) and value.shape == saved.shape:
            value.detach().copy_(saved)
            return value
        return saved.to(device, copy=True)
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = json.loads(state[key])
    elif isinstance(value, nn.Module):
        value.load_state_dict({name: state[f"{key}/{name}"] for name in value.state_dict()})
    elif isinstance(value, torch.optim.Optimizer):
        _restore_optimizer(key, value, state)
    elif saved is not None:
        return (
            type(value)(json.loads(saved)) if isinstance(value, dict | tuple) else json.loads(saved)
        )
    elif not hasattr(value, "__dict__"):
        raise ReplaybenchError(f"{key} cannot be restored. Create it in `setup`.")
    else:
        inside = (name.removeprefix(f"{key}/") for name in state if name.startswith(f"{key}/"))
        for name in {name.split("/")[0].removesuffix("[]") for name in inside}:
            setattr(
                value, name, _restored(f"{key}/{name}", getattr(value, name, None), state, device)
            )
    return value


def _restore_optimizer(key: str, optimizer: torch.optim.Optimizer, state: State) -> None:
    for group, rate in zip(optimizer.param_groups, json.loads(state[key]), strict=True):
        group["lr"] = rate
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for path in (path for path in state if path.startswith(f"{key}/")):
        index, name = path.split("/")[-2:]
        parameter = parameters[int(index)]
        slots = optimizer.state[parameter]
        if name not in slots:  # in the parameter's layout, as the optimizer would make it
            like = state[path].shape == parameter.shape
            slots[name] = (
                torch.empty_like(parameter) if like else state[path].to(parameter.device, copy=True)
            )
        slots[name].copy_(state[path])
