"""Put a snapshot back. What exists already is filled in place, so that tensors keep their
addresses, which captured graphs rely on. What the run made later is made anew."""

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

from replaybench.core.state import kinds
from replaybench.core.state.saving import BLANK_MODULE, KEPT, Node, State, below, is_skipped
from replaybench.errors import ReplaybenchError

ABSENT: Any = object()


def restore(
    objects: Mapping[str, Any], state: State, device: torch.device, without: Collection[str] = ()
) -> None:
    """`without` names flags, such as "compiled", that must be false here whatever they were."""
    restorer = Restorer(state, device, without, objects)
    for name, value in objects.items():
        if name in state:
            restorer.get(name, value)


class Restorer:
    """Each method takes a path, its node, and the live object at that path if there is one."""

    def __init__(
        self, state: State, device: torch.device, without: Collection[str], roots: Collection[str]
    ):
        self.state, self.device, self.without, self.roots = state, device, without, roots
        self._made: dict[str, Any] = {}
        self._taken: dict[object, Any] = {}

    def get(self, path: str, live: Any) -> Any:
        saved = self.state.get(f"{path}#", self.state.get(path))
        node = json.loads(saved) if isinstance(saved, str) else {"#": "tensor"}
        return self.value(path, node, live)

    def value(self, path: str, node: Node, live: Any) -> Any:
        if not isinstance(node, list | dict):
            return node
        if isinstance(node, dict) and "#" in node:
            return getattr(self, f"_as_{node['#']}")(path, node, live)
        made: Any = self._take(live, type(live) is type(node))
        made = self._made[path] = type(node)() if made is None else made
        if isinstance(node, list):
            made[:] = self._items(path, node, made)
        else:
            found = {k: self.value(below(path, k), v, made.get(k, ABSENT)) for k, v in node.items()}
            made.clear()
            made.update(
                {k: v and k not in self.without if v is True else v for k, v in found.items()}
            )
        return made

    def _take(self, live: Any, suits: bool, key: object = None) -> Any:
        """The live object, if it suits and no other path has taken it."""
        if not suits or (key := key or id(live)) in self._taken:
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
        return kinds.named(node["name"])

    def _as_member(self, path: str, node: Node, live: Any) -> Any:
        return kinds.named(node["of"])[node["name"]]

    def _as_codec(self, path: str, node: Node, live: Any) -> Any:
        codec = kinds.CODECS[node["tag"]]
        suits = isinstance(live, codec.kind)
        parts = self.value(f"{path}/_", node["of"], codec.parts(live) if suits else ABSENT)
        made = self._take(live, suits) if codec.refill else None
        made = self._made[path] = codec.make(parts) if made is None else made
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
        saved, is_parameter = self.state.get(path, live), node.get("parameter", False)
        alike = isinstance(live, Tensor) and isinstance(live, nn.Parameter) == is_parameter
        fits = alike and (live.shape, live.dtype) == (saved.shape, saved.dtype)
        if "view" in node:
            base = self._made[node["view"]].detach()
            data = base.as_strided(saved.shape, node.get("stride", ()), node.get("offset", 0))
        elif (
            fits
            and 0 not in live.stride()
            and self._take(live, True, ("at", live.data_ptr())) is live
        ):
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
        part, module, qualname, number = node["name"]
        names = vars(kinds.own_module(part, module))
        code = list(kinds.codes_named(qualname, names["__loader__"].code))[number]
        live = self._take(live, getattr(live, "__code__", None) is code)
        cells = []
        for index, each in enumerate(node["cells"]):
            cell = live.__closure__[index] if live else types.CellType()
            cells.append(self._made.setdefault(each.get("as", f"{path}/cell{index}"), cell))
        made = live or types.FunctionType(code, names, closure=tuple(cells))
        self._made[path] = made
        for index, (cell, each) in enumerate(zip(cells, node["cells"], strict=True)):
            for held in self._items(
                f"{path}/cell{index}", each.get("held", []), kinds.held_by(cell)
            ):
                cell.cell_contents = held
        more = [made.__defaults__, made.__kwdefaults__, vars(made)]
        made.__defaults__, made.__kwdefaults__, made.__dict__ = self.value(
            f"{path}/_", node["more"], more
        )
        return made

    def _as_namespace(self, path: str, node: Node, live: Any) -> None:
        for name, inner in node["changed"].items():
            before = vars(live.owner).get(name, ABSENT)
            setattr(live.owner, name, self.value(f"{path}/{name}", inner, before))

    def _as_object(self, path: str, node: Node, live: Any) -> Any:
        given = path in self.roots or node["class"] == KEPT
        kind = type(self._as_kept(path, node, live)) if given else kinds.named(node["class"])
        if issubclass(kind, tuple | frozenset):
            base: Any = tuple if issubclass(kind, tuple) else frozenset
            return base.__new__(kind, self._items(path, node["items"], live))
        is_module = isinstance(live, nn.Module)
        was = parametrize.type_before_parametrizations(live) if is_module else type(live)
        shared = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
        made = self._take(live, given or (was is kind and not shared))
        if made is None:
            made = _blank(kind, node)
        self._made[path] = made
        self._fill_items(path, node, made)
        if "module" in node:
            self._fill_module(path, node["module"], made)
        else:
            before = kinds.attributes(live if was is kind else made)
            # Other versions of our base classes have other private attributes.
            private = {n for n in (*before, *node["names"]) if n[0] == "_" and path in self.roots}
            for name in node["names"]:
                if name in private and name not in before:
                    if str(self.state.get(f"{path}/{name}")) == json.dumps(KEPT):
                        continue
                _set(made, name, self.get(f"{path}/{name}", before.get(name, ABSENT)))
            if "state_dict" not in node and kinds.loader_of(type(made)):
                for name in kinds.attributes(made).keys() - node["names"] - private:
                    if not is_skipped(made, name):
                        object.__delattr__(made, name)
        if "state_dict" in node:
            made.load_state_dict(self.value(f"{path}/state_dict()", node["state_dict"], ABSENT))
        return made

    def _fill_items(self, path: str, node: Node, made: Any) -> None:
        if "keys" in node:
            keys = self._items(f"{path}/key", node["keys"], list(made))  # such as parameters
            in_place = itertools.chain(made.values(), itertools.repeat(ABSENT))  # hooks' ids vary
            lives = [dict.get(made, key, other) for key, other in zip(keys, in_place, strict=False)]
            items = self._items(path, node["items"], lives)
            base: Any = (
                collections.OrderedDict if isinstance(made, collections.OrderedDict) else dict
            )
            base.clear(made)
            for key, item in zip(keys, items, strict=True):
                base.__setitem__(made, key, item)
        elif "items" in node:
            items = self._items(path, node["items"], made)
            made.clear()
            (made.update if isinstance(made, set) else made.extend)(items)

    def _fill_module(self, path: str, nodes: dict[str, Node], made: nn.Module) -> None:
        names, were = vars(made), set(getattr(made, "parametrizations", ()))
        for name in names.keys() - nodes.keys():
            if name not in BLANK_MODULE:
                del names[name]
            elif names[name] != BLANK_MODULE[name]:
                names[name] = vars(nn.Module())[name]
        for name, node in nodes.items():
            live = names.get(name, ABSENT)
            if name in ("_parameters", "_buffers", "_modules"):
                value = {
                    k: self.value(f"{path}/{k}", v, live.get(k, ABSENT)) for k, v in node.items()
                }
            else:
                value = self.value(f"{path}/{name}", node, live)
            names[name] = False if name in self.without else value
            if name.endswith("hooks") and isinstance(value, dict):  # or a new hook takes an old id
                RemovableHandle.next_id = max(RemovableHandle.next_id, 1 + max(value, default=0))
        if (now := set(getattr(made, "parametrizations", ()))) != were:
            made.__class__ = type(made).__base__ if were else type(made)  # type: ignore[assignment]
            if now:
                parametrize._inject_new_class(made)
            for name in now:
                parametrize._inject_property(made, name)


def _blank(kind: type, node: Node) -> Any:
    """An instance with nothing in it, made without running its class's code."""
    bases = (collections.OrderedDict, collections.defaultdict, *kinds.CONTAINERS)
    base: Any = next(
        each for each in (*bases, types.SimpleNamespace, object) if issubclass(kind, each)
    )
    made = base.__new__(kind)
    if isinstance(made, nn.Module):
        nn.Module.__init__(made)
    elif isinstance(made, collections.deque):
        collections.deque.__init__(made, maxlen=node["most"])
    return made


def _set(owner: Any, name: str, value: Any) -> None:
    """Past any `__setattr__`, such as a frozen dataclass's."""
    if isinstance(slot := getattr(type(owner), name, None), types.MemberDescriptorType):
        slot.__set__(owner, value)
    else:
        vars(owner)[name] = value
