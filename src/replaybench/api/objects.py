"""A method or backbone that was given from Python, as a class or module and not as a file.

No hash can cover the globals, closures and helper functions of such code. So its runs are always
trained, in the caller's process, and each call marks their records with a random id of its own.
"""

import copy
import hashlib
import inspect
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any, Self

import torch
from torch import Tensor, nn

from replaybench.core.method import Method
from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Backbone
from replaybench.plugins import classes, inheritance, registry
from replaybench.plugins.declarations import About
from replaybench.settings.options import BaseOptions

THIS_FILE = Path(__file__).resolve()


@dataclass(frozen=True, eq=False, kw_only=True)
class ObjectPlugin(registry.Plugin):
    """A user plugin whose class is already in memory."""

    given: object
    """The caller's class or module."""
    factory: Callable[..., Any]
    """What builds the method or backbone of a run."""
    path: Path = THIS_FILE
    is_users: bool = True
    call_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def load(self, base: type) -> Any:
        """Return what builds the method or backbone."""
        return self.factory


def method_plugin(given: type) -> ObjectPlugin:
    """Return the plugin of a `Method` subclass, which takes the class's name."""
    name = given.__name__
    if not issubclass(given, Method):
        raise ReplaybenchError(
            f"the class {name} is not a Method. Derive a method from replaybench.extend.Method, "
            "give a backbone or dataset as an instance, and put any other plugin in a file."
        )
    about, options = _declared(given, "ABOUT") or About(name), _declared(given, "Options")
    options = options or BaseOptions
    if not (isinstance(about, About) and BaseOptions in getattr(options, "__mro__", ())):
        raise ReplaybenchError(f"in {name}, ABOUT must be an About, and Options a BaseOptions.")
    if about.host or about.parent:
        raise ReplaybenchError(
            f"{name} declares a 'host' or 'parent', which only a plugin file can. Put it in a "
            "file, or derive it from its host's class."
        )
    if host := _built_in_base(given):
        about = inheritance.inherit(about, host.about)
    classes.refuse_uncalled_hooks(given, set(_attribute_names(given)))
    # A CUDA graph would go on using the old value of a global that the class changes.
    executions = tuple(each for each in given.executions if each != "captured")
    factory = type(name, (given,), {"executions": executions, "__module__": given.__module__})
    return ObjectPlugin(
        "method", name, about=about, options=options, host=host, given=given, factory=factory
    )


def _declared(given: type, name: str) -> Any:
    """Return the class's ABOUT or Options: from its body, or else from the file that defines it."""
    users = [each for each in given.__mro__ if not each.__module__.startswith("replaybench.")]
    for each in users:
        if name in vars(each):
            return vars(each)[name]
        if each.__module__ != "__main__" and hasattr(sys.modules.get(each.__module__), name):
            return getattr(sys.modules[each.__module__], name)
    if any(each.__module__ == "__main__" for each in users):
        if hasattr(sys.modules["__main__"], name):
            raise ReplaybenchError(
                f"the global {name} may be meant for any class. Move it into the body of "
                f"{given.__name__}, or delete it with: del {name}"
            )
    return None


def _built_in_base(given: type) -> registry.Plugin | None:
    """Return the nearest built-in method that the class derives from, if there is one."""
    for ancestor in given.__mro__:
        if ancestor.__module__.startswith("replaybench.methods."):
            if plugin := registry.every("method").get(ancestor.__module__.rpartition(".")[2]):
                return registry.built_in_version(plugin)
    return None


def _attribute_names(given: type) -> Iterator[str]:
    """Yield the names in the bytecode of the class's functions, since a REPL keeps no source.

    A function's own name is left out, as it is there for a call of `super()`.
    """
    functions = [inspect.unwrap(each) for _, each in inspect.getmembers(given, inspect.isroutine)]
    waiting = [each.__code__ for each in functions if hasattr(each, "__code__")]
    while waiting:
        code = waiting.pop()
        yield from (name for name in code.co_names if name != code.co_name)
        waiting += [each for each in code.co_consts if isinstance(each, CodeType)]


def backbone_plugin(given: nn.Module) -> ObjectPlugin:
    """Return the plugin of a module. Its name, and so the run's id, has a hash of its weights."""
    kind = type(given).__name__
    digest = hashlib.sha256(repr(given).encode())
    for name, tensor in (*given.named_parameters(), *given.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise ReplaybenchError(f"{kind}'s {name} has no values yet. Call the module once.")
        digest.update(f"{name} {list(tensor.shape)} {tensor.requires_grad}".encode())
        digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    for name, layer in given.named_modules():
        if inspect.isfunction(vars(layer).get("forward")):
            raise ReplaybenchError(
                f"the `forward` of {name or kind} was replaced by a function, so a copy would "
                "still train your own layers. Define it in a subclass."
            )
    return ObjectPlugin(
        "backbone",
        f"{kind}_{digest.hexdigest()[:12]}",
        about=About(kind),
        options=BaseOptions,
        given=given,
        factory=lambda side, options: CopiedBackbone(given, side),
    )


class CopiedBackbone(Backbone):
    """A copy of the caller's module, which maps images [n, 3, side, side] to features [n, d]."""

    executions = ("eager",)

    def __init__(self, module: nn.Module, side: int):
        super().__init__()
        advice = "It must take float32 images [n, 3, side, side] to features [n, d]."
        try:
            self.network = copy.deepcopy(module).cpu().eval()
            with torch.no_grad():
                output = self.network(torch.zeros(2, 3, side, side))
        except Exception as error:  # the caller's code ran
            raise ReplaybenchError(
                f"a copy of the backbone fails on images of {side} px ({error}). {advice}"
            ) from error
        if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != 2:
            found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ReplaybenchError(f"the backbone returns {found} for 2 images. {advice}")
        self.dimension = output[0].numel()
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        """Return the module's output, flattened to [n, d]."""
        return self.network(x.contiguous()).flatten(1)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keep the weights contiguous. Channels-last ones would break the module's `x.view`."""
        return super()._apply(lambda tensor: fn(tensor).contiguous(), recurse)
