"""Put a snapshot back into a run's objects. `layout.py` describes its form.

What exists already is filled in place, so that tensors keep their addresses, which CUDA graphs rely
on. What the run had made after its set-up is made anew.
"""

import collections
import itertools
import json
import types
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.utils.hooks import RemovableHandle

from replaybench.core.state import names, objects
from replaybench.core.state.codecs import CODECS
from replaybench.core.state.layout import KEPT, Node, State, below
from replaybench.core.state.objects import BLANK_MODULE
from replaybench.errors import ReplaybenchError

ABSENT: Any = object()
"""Stands for the live object at a path that has none."""


def restore(
    roots: Mapping[str, Any], state: State, device: torch.device, without: Collection[str] = ()
) -> None:
    """Give some objects the state that a snapshot holds.

    Args:
        roots: The objects, by the names that start their paths.
        state: The snapshot.
        device: Where to make the tensors that were on a GPU.
        without: Flags, such as "compiled", that must be false here whatever they were.
    """
    restorer = Restorer(state, device, without, roots)
    for name, value in roots.items():
        if name in state:
            restorer.get(name, value)


class Restorer:
    """Rebuilds the values of a snapshot, reusing live objects where it can.

    Each `_as_` method handles one kind of node. It takes the path, the node and the live object at
    that path (or ABSENT), and returns the restored value.
    """

    def __init__(
        self, state: State, device: torch.device, without: Collection[str], roots: Collection[str]
    ):
        self.state = state
        self.device = device
        self.without = without
        self.roots = roots
        self._made: dict[str, Any] = {}  # the restored objects, by path
        self._taken: dict[object, Any] = {}  # the live objects that have been reused, by id

    def get(self, path: str, live: Any) -> Any:
        """Return the value that is saved under a path of its own."""
        saved = self.state.get(f"{path}#", self.state.get(path))
        node = json.loads(saved) if isinstance(saved, str) else {"#": "tensor"}
        return self.value(path, node, live)

    def value(self, path: str, node: Node, live: Any) -> Any:
        """Return the value that a node describes."""
        if not isinstance(node, list | dict):
            return node
        if isinstance(node, dict) and "#" in node:
            return getattr(self, f"_as_{node['#']}")(path, node, live)
        made: Any = self._take(live, type(live) is type(node))
        if made is None:
            made = type(node)()
        self._made[path] = made
        if isinstance(node, list):
            made[:] = self._items(path, node, made)
        else:
            found = {k: self.value(below(path, k), v, made.get(k, ABSENT)) for k, v in node.items()}
            made.clear()
            for key, item in found.items():
                made[key] = False if item is True and key in self.without else item
        return made

    def _take(self, live: Any, suits: bool, key: object = None) -> Any:
        """Return the live object if it suits and no other path has reused it, and else None."""
        key = key or id(live)
        if not suits or key in self._taken:
            return None
        self._taken[key] = live
        return live

    def _items(self, path: str, nodes: list[Node], live: Any) -> list[Any]:
        lives = list(live) if isinstance(live, list | tuple | collections.deque) else []
        lives += [ABSENT] * (len(nodes) - len(lives))
        return [self.value(f"{path}/{n}", node, lives[n]) for n, node in enumerate(nodes)]

    def _as_same(self, path: str, node: Node, live: Any) -> Any:
        return self._made[node["as"]]

    def _as_kept(self, path: str, node: Node, live: Any) -> Any:
        if live is ABSENT:
            raise ReplaybenchError(f"{path} cannot be restored. Create it in `setup`.")
        self._made[path] = live
        return live

    def _as_named(self, path: str, node: Node, live: Any) -> Any:
        return names.named(node["name"])

    def _as_member(self, path: str, node: Node, live: Any) -> Any:
        return names.named(node["of"])[node["name"]]

    def _as_codec(self, path: str, node: Node, live: Any) -> Any:
        codec = CODECS[node["tag"]]
        suits = isinstance(live, codec.kind)
        parts = self.value(f"{path}/_", node["of"], codec.parts(live) if suits else ABSENT)
        made = self._take(live, suits) if codec.refill else None
        if made is None:
            made = codec.make(parts)
        self._made[path] = made
        if codec.refill:
            codec.refill(made, parts)
        return made

    def _as_array(self, path: str, node: Node, live: Any) -> np.ndarray:
        if "items" in node:
            made = np.empty(len(node["items"]), node["dtype"])
            for place, item in enumerate(self._items(path, node["items"], ABSENT)):
                made[place] = item
            made = made.reshape(node["shape"])
        else:
            made = self.state[f"{path}[]"].numpy().copy() if f"{path}[]" in self.state else live
        self._made[path] = made
        return made

    def _as_tensor(self, path: str, node: Node, live: Any) -> Tensor:
        saved = self.state.get(path, live)
        is_parameter = node.get("parameter", False)
        alike = isinstance(live, Tensor) and isinstance(live, nn.Parameter) == is_parameter
        fits = alike and (live.shape, live.dtype) == (saved.shape, saved.dtype)
        writable = fits and 0 not in live.stride()  # an expanded tensor cannot be copied into
        if "view" in node:
            base = self._made[node["view"]].detach()
            data = base.as_strided(saved.shape, node.get("stride", ()), node.get("offset", 0))
        elif writable and self._take(live, True, ("at", live.data_ptr())) is live:
            data = live.detach().copy_(saved)
        else:
            stride = node.get("stride", saved.stride())
            order = sorted(range(saved.ndim), key=lambda axis: -stride[axis])
            device = self.device if node.get("gpu") else "cpu"
            data = torch.empty_permuted(saved.shape, order, dtype=saved.dtype, device=device)
            data.copy_(saved)
        if fits and live.data_ptr() == data.data_ptr() and self._take(live, True) is live:
            made = live
        else:
            made = nn.Parameter(data, requires_grad=False) if is_parameter else data
        if made.is_leaf:
            made.requires_grad_(node.get("learns", False))
        self._made[path] = made
        if "gradient" in node:
            made.grad = self.value(f"{path}/grad", node["gradient"], ABSENT).to(made.device)
        return made

    def _as_function(self, path: str, node: Node, live: Any) -> Any:
        plugin, module, qualname, number = node["name"]
        variables = vars(names.user_module(plugin, module))
        code = list(names.codes_named(qualname, variables["__loader__"].code))[number]
        live = self._take(live, getattr(live, "__code__", None) is code)
        cells = []
        for index, each in enumerate(node["cells"]):
            cell = live.__closure__[index] if live else types.CellType()
            cells.append(self._made.setdefault(each.get("as", f"{path}/cell{index}"), cell))
        made = live or types.FunctionType(code, variables, closure=tuple(cells))
        self._made[path] = made
        for index, (cell, each) in enumerate(zip(cells, node["cells"], strict=True)):
            nodes = each.get("held", [])
            for held in self._items(f"{path}/cell{index}", nodes, objects.held_by(cell)):
                cell.cell_contents = held
        more = [made.__defaults__, made.__kwdefaults__, vars(made)]
        more = self.value(f"{path}/_", node["more"], more)
        made.__defaults__, made.__kwdefaults__, made.__dict__ = more
        return made

    def _as_namespace(self, path: str, node: Node, live: Any) -> None:
        for name, inner in node["changed"].items():
            before = vars(live.owner).get(name, ABSENT)
            setattr(live.owner, name, self.value(f"{path}/{name}", inner, before))

    def _as_object(self, path: str, node: Node, live: Any) -> Any:
        given = path in self.roots or node["class"] == KEPT
        kind = type(self._as_kept(path, node, live)) if given else names.named(node["class"])
        if issubclass(kind, tuple | frozenset):
            base: Any = tuple if issubclass(kind, tuple) else frozenset
            return base.__new__(kind, self._items(path, node["items"], live))
        is_module = isinstance(live, nn.Module)
        was = parametrize.type_before_parametrizations(live) if is_module else type(live)
        # Others may share a frozen dataclass, so it is never changed in place.
        is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
        made = self._take(live, given or (was is kind and not is_frozen))
        if made is None:
            made = _blank(kind, node)
        self._made[path] = made
        self._fill_items(path, node, made)
        if "module" in node:
            self._fill_module(path, node["module"], made)
        else:
            before = objects.attributes(live if was is kind else made)
            self._fill_attributes(path, node, made, before)
        if isinstance(made, torch.optim.Optimizer):  # as unpickling does, so that step hooks run
            torch.optim.Optimizer.__setstate__(made, {})
        if "state_dict" in node:
            made.load_state_dict(self.value(f"{path}/state_dict()", node["state_dict"], ABSENT))
        return made

    def _fill_attributes(self, path: str, node: Node, made: Any, before: dict[str, Any]) -> None:
        """Restore an object's attributes, and delete those that a user's object has lost."""
        private = set()  # other versions of our base classes have other private attributes
        if path in self.roots:
            private = {name for name in (*before, *node["names"]) if name.startswith("_")}
        for name in node["names"]:
            is_obsolete = name in private and name not in before
            if is_obsolete and str(self.state.get(f"{path}/{name}")) == json.dumps(KEPT):
                continue
            _set(made, name, self.get(f"{path}/{name}", before.get(name, ABSENT)))
        if "state_dict" not in node and names.loader_of(type(made)):
            for name in objects.attributes(made).keys() - node["names"] - private:
                if not objects.is_skipped(made, name):
                    object.__delattr__(made, name)

    def _fill_items(self, path: str, node: Node, made: Any) -> None:
        if "keys" in node:
            keys = self._items(f"{path}/key", node["keys"], list(made))  # such as parameters
            in_place = itertools.chain(made.values(), itertools.repeat(ABSENT))  # hooks' ids vary
            lives = [dict.get(made, key, other) for key, other in zip(keys, in_place, strict=False)]
            items = self._items(path, node["items"], lives)
            base: Any = dict  # a subclass's own methods are not run
            if isinstance(made, collections.OrderedDict):
                base = collections.OrderedDict
            base.clear(made)
            for key, item in zip(keys, items, strict=True):
                base.__setitem__(made, key, item)
        elif "items" in node:
            items = self._items(path, node["items"], made)
            made.clear()
            if isinstance(made, set):
                made.update(items)
            else:
                made.extend(items)

    def _fill_module(self, path: str, nodes: dict[str, Node], made: nn.Module) -> None:
        attributes = vars(made)
        parametrized_before = set(getattr(made, "parametrizations", ()))
        for name in attributes.keys() - nodes.keys():
            if name not in BLANK_MODULE:
                del attributes[name]
            elif attributes[name] != BLANK_MODULE[name]:
                attributes[name] = vars(nn.Module())[name]
        for name, node in nodes.items():
            live = attributes.get(name, ABSENT)
            if name in objects.MODULE_TABLES:
                value = {}
                for key, inner in node.items():
                    value[key] = self.value(f"{path}/{key}", inner, live.get(key, ABSENT))
            else:
                value = self.value(f"{path}/{name}", node, live)
            attributes[name] = False if name in self.without else value
            if name.endswith("hooks") and isinstance(value, dict):  # or a new hook takes an old id
                RemovableHandle.next_id = max(RemovableHandle.next_id, 1 + max(value, default=0))
        _match_parametrizations(made, parametrized_before)


def _match_parametrizations(module: nn.Module, before: set[str]) -> None:
    """Give a module the subclass and properties that torch makes for its parametrizations."""
    now = set(getattr(module, "parametrizations", ()))
    if now == before:
        return
    if before:
        module.__class__ = type(module).__base__  # type: ignore[assignment]
    if now:
        parametrize._inject_new_class(module)
    for name in now:
        parametrize._inject_property(module, name)


def _blank(kind: type, node: Node) -> Any:
    """Return an empty instance of a class, made without running any of its code."""
    bases = (
        collections.OrderedDict,
        collections.defaultdict,
        *objects.CONTAINERS,
        types.SimpleNamespace,
    )
    base: Any = next((each for each in bases if issubclass(kind, each)), object)
    made = base.__new__(kind)
    if isinstance(made, nn.Module):
        nn.Module.__init__(made)
    elif isinstance(made, collections.deque):
        collections.deque.__init__(made, maxlen=node["most"])
    return made


def _set(owner: Any, name: str, value: Any) -> None:
    """Set an attribute without calling `__setattr__`, which a frozen dataclass would refuse."""
    slot = getattr(type(owner), name, None)
    if isinstance(slot, types.MemberDescriptorType):
        slot.__set__(owner, value)
    else:
        vars(owner)[name] = value
