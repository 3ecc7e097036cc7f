"""Read a method's state from weights of format 2, which name no types."""

import dataclasses
import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.core.batches import Batch
from replaybench.core.state.layout import State
from replaybench.errors import ReplaybenchError


def restored(key: str, value: Any, state: State) -> Any:
    """Return the value saved under `key`. The live `value` gives its type, and is reused."""
    saved = state.get(key)
    if f"{key}[]" in state:
        return state[f"{key}[]"].numpy().copy()
    if f"{key}/augment" in state and f"{key}/slots[]" in state:
        fields = (field.name for field in dataclasses.fields(Batch))
        return Batch(*(restored(f"{key}/{name}", None, state) for name in fields))
    if isinstance(saved, Tensor):
        if isinstance(value, Tensor) and value.shape == saved.shape:
            value.detach().copy_(saved)
            return value
        return saved.clone()
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = json.loads(state[key])
    elif isinstance(value, nn.Module):
        value.load_state_dict({name: state[f"{key}/{name}"] for name in value.state_dict()})
    elif isinstance(value, torch.optim.Optimizer):
        pass  # a loaded model takes no steps
    elif saved is not None:
        plain = json.loads(saved)
        return type(value)(plain) if isinstance(value, dict | tuple) else plain
    elif not hasattr(value, "__dict__"):
        raise ReplaybenchError(f"{key} cannot be restored. Create it in `setup`.")
    else:
        inside = (name.removeprefix(f"{key}/") for name in state if name.startswith(f"{key}/"))
        for name in {name.split("/")[0].removesuffix("[]") for name in inside}:
            setattr(value, name, restored(f"{key}/{name}", getattr(value, name, None), state))
    return value
