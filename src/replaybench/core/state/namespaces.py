"""The variables of the user's modules and classes, which a plugin may keep state in."""

import enum
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from torch.optim import Optimizer

from replaybench.plugins.loader import PlannedLoader, PluginModules


@dataclass
class Namespace:
    """A module or class of the user's. Its variables are saved once they have changed."""

    owner: Any

    def variables(self) -> dict[str, Any]:
        """Return its variables by name, without Python's own."""
        items = vars(self.owner).items()
        found = {key: value for key, value in items if not key.startswith(("__", "_abc_"))}
        if isinstance(self.owner, type) and issubclass(self.owner, Optimizer):
            found.pop("step", None)  # PyTorch wraps it when the first instance is made
        return found


def namespaces_of(modules: PluginModules) -> dict[str, Namespace]:
    """Return the user's imported modules and their classes, by their names in a snapshot."""
    found = {}
    for name, module in modules.imported.items():
        loader = module.__loader__
        if not isinstance(loader, PlannedLoader):
            continue
        prefix = f"{loader.plugin.stem}:{loader.saved_name}"
        found[prefix] = Namespace(module)
        for key, value in vars(module).items():
            is_defined_here = isinstance(value, type) and value.__module__ == name
            if is_defined_here and not issubclass(value, BaseModel | enum.Enum):
                found[f"{prefix}.{key}"] = Namespace(value)
    return found
