"""How to take apart and rebuild the library types that keep their state in compiled code."""

import datetime
import decimal
import functools
import pathlib
import random
import re
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch


class Codec(NamedTuple):
    """The functions that save and restore the values of one type."""

    kind: type
    parts: Callable[[Any], Any]
    """Returns a value's state, in types that can be saved."""
    make: Callable[[Any], Any]
    """Returns a new value, given that state."""
    refill: Callable[[Any, Any], Any] | None = None
    """For a mutable type: puts that state into an existing value, which others may refer to."""


def _generator(state: dict[str, Any]) -> np.random.Generator:
    kind = getattr(np.random, state["bit_generator"])
    if not issubclass(kind, np.random.BitGenerator):
        raise ValueError(f"{kind} is no generator")
    return np.random.Generator(kind())


CODECS = {
    codec.kind.__name__ if codec.kind is not torch.Generator else "TorchGenerator": codec
    for codec in [
        Codec(
            np.random.Generator,
            lambda rng: rng.bit_generator.state,
            _generator,
            lambda rng, state: setattr(rng.bit_generator, "state", state),
        ),
        Codec(
            np.random.RandomState,
            lambda rng: rng.get_state(),
            lambda _: np.random.RandomState(),
            lambda rng, state: rng.set_state(state),
        ),
        Codec(
            random.Random, random.Random.getstate, lambda _: random.Random(), random.Random.setstate
        ),
        Codec(
            torch.Generator,
            lambda rng: [str(rng.device), rng.get_state()],
            lambda state: torch.Generator(state[0]),
            lambda rng, state: rng.set_state(state[1]),
        ),
        Codec(np.generic, lambda x: [x.dtype.str, x.item()], lambda x: np.dtype(x[0]).type(x[1])),
        Codec(np.dtype, lambda kind: kind.str, np.dtype),
        Codec(torch.Size, list, torch.Size),
        Codec(torch.device, str, torch.device),
        Codec(pathlib.PurePath, str, pathlib.Path),
        Codec(bytes, bytes.hex, bytes.fromhex),
        Codec(complex, repr, complex),
        Codec(decimal.Decimal, str, decimal.Decimal),
        Codec(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
        Codec(range, lambda x: [x.start, x.stop, x.step], lambda x: range(*x)),
        Codec(slice, lambda x: [x.start, x.stop, x.step], lambda x: slice(*x)),
        Codec(re.Pattern, lambda x: [x.pattern, x.flags], lambda x: re.compile(*x)),
        Codec(weakref.ref, lambda ref: ref(), weakref.ref),
        Codec(
            types.MethodType,
            lambda method: [method.__func__, method.__self__],
            lambda parts: types.MethodType(*parts),
        ),
        Codec(
            functools.partial,
            lambda call: [call.func, call.args, call.keywords],
            lambda parts: functools.partial(parts[0], *parts[1], **parts[2]),
        ),
    ]
}
