"""What a part changes in a library or in PyTorch's switches holds for its own run alone.

Otherwise a baseline that the same process trains next would have it too.
"""

import ast
import builtins
import sys
from types import ModuleType
from typing import Any

HOOK = "__patching__"
ABSENT = object()
SWITCHES = (
    ("get_default_dtype", "set_default_dtype"),
    ("is_grad_enabled", "set_grad_enabled"),
    ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
)
REGISTRIES = {
    "torch.optim.optimizer": ("_global_optimizer_pre_hooks", "_global_optimizer_post_hooks"),
    "torch.nn.modules.module": (
        *("_global_forward_hooks", "_global_forward_pre_hooks"),
        *("_global_backward_hooks", "_global_backward_pre_hooks"),
    ),
}


class Patches:
    active: "Patches | None" = None

    def __init__(self) -> None:
        self._attributes: dict[tuple[Any, str], Any] = {}
        """The values that are not in force: the run's, or while that is active, the usual ones."""
        self._usual: dict[tuple[str, str], Any] = {}
        self._switched: dict[tuple[str, str], Any] = {}

    def note(self, owner: Any, name: str) -> None:
        if (owner, name) not in self._attributes:
            self._attributes[owner, name] = _own_value(owner, name)

    def apply(self) -> None:
        self._swap_attributes()
        self._usual = _switches()
        _set_switches(self._switched)

    def undo(self) -> None:
        now = _switches()
        self._switched = {key: now[key] for key, was in self._usual.items() if now[key] != was}
        _set_switches({key: self._usual[key] for key in self._switched})
        self._swap_attributes()

    def _swap_attributes(self) -> None:
        for (owner, name), value in self._attributes.items():
            self._attributes[owner, name] = now = _own_value(owner, name)
            if value is not now:
                delattr(owner, name) if value is ABSENT else setattr(owner, name, value)


def switch(patches: Patches | None) -> None:
    if Patches.active:
        Patches.active.undo()
    Patches.active = patches
    if patches:
        patches.apply()


def _switches() -> dict[tuple[str, str], Any]:
    if not (torch := sys.modules.get("torch")):
        return {}
    found = {("torch", setter): getattr(torch, getter)() for getter, setter in SWITCHES}
    for module, names in REGISTRIES.items():
        found |= {(module, name): dict(getattr(sys.modules[module], name)) for name in names}
    return found


def _set_switches(values: dict[tuple[str, str], Any]) -> None:
    for (module, name), value in values.items():
        if callable(target := getattr(sys.modules[module], name)):
            target(value)
        else:
            target.clear()
            target.update(value)


def _own_value(owner: Any, name: str) -> Any:
    return (
        vars(owner).get(name, ABSENT) if isinstance(owner, type) else getattr(owner, name, ABSENT)
    )


def patching(owner: Any, name: str) -> Any:
    """A part is about to set or delete this attribute."""
    if isinstance(owner, type | ModuleType) and Patches.active:
        module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
        if module and HOOK not in vars(module).get("__builtins__", ()):  # the part's own are saved
            Patches.active.note(owner, name)
    return owner


BUILTINS = {
    HOOK: patching,
    "setattr": lambda owner, name, value: builtins.setattr(patching(owner, name), name, value),
    "delattr": lambda owner, name: builtins.delattr(patching(owner, name), name),
}


def announcing(tree: ast.Module) -> ast.Module:
    """`a.b = c` becomes `patching(a, "b").b = c`, except on `self`."""
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            if getattr(node.value, "id", None) != "self":
                arguments = [node.value, ast.Constant(node.attr)]
                call = ast.Call(ast.Name(HOOK, ast.Load()), arguments, [])
                node.value = ast.copy_location(call, node.value)
    return ast.fix_missing_locations(tree)
