"""Turn the Python values in a call's settings into what params.yaml could have held."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.studies import adopt_user_plugins
from replaybench.plugins import registry

if TYPE_CHECKING:
    from replaybench.api.objects import ObjectPlugin

LATEST_PLUGINS: dict[str, ObjectPlugin] = {}
"""The last class or module that this process was given under each name, for `load_model`."""


@contextlib.contextmanager
def plain_settings(project: Project, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a run's settings or a study, with names for classes and modules, and paths for
    Datasets. The names are known to the plugin registry only within this context."""
    adopt_user_plugins(project.root)
    converter = _Converter(project)
    plain = converter.convert(given)
    LATEST_PLUGINS.update(converter.plugins)
    with registry.registered_in_memory(list(converter.plugins.values())):
        yield plain


class _Converter:
    def __init__(self, project: Project):
        self.project = project
        self.plugins: dict[str, ObjectPlugin] = {}

    def convert(self, value: Any, is_axis: bool = False) -> Any:
        """A list of two Datasets is a training and a test set, unless it is an axis of a grid."""
        if isinstance(value, Mapping):
            plain = {
                self.convert(key): self.convert(each, is_axis or key == "grid")
                for key, each in value.items()
            }
            _check_dataset(plain.get("dataset", ""))
            return plain
        if _is_dataset(value):
            return self._dataset_path([value])
        if isinstance(value, tuple | list | range):
            if len(value) == 2 and all(map(_is_dataset, value)) and not is_axis:
                return self._dataset_path(list(value))
            return [self.convert(each) for each in value]
        if isinstance(value, type) or _is_module(value):
            return self._plugin_name(value)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.tolist() if hasattr(value, "tolist") else value

    def _dataset_path(self, datasets: list[Any]) -> str:
        from replaybench.api.datasets import save_datasets

        folder, root = save_datasets(self.project, datasets), self.project.root
        return str(folder.relative_to(root) if (root / "params.yaml").exists() else folder)

    def _plugin_name(self, value: Any) -> str:
        from replaybench.api.objects import backbone_plugin, method_plugin

        plugin = method_plugin(value) if isinstance(value, type) else backbone_plugin(value)
        first = self.plugins.setdefault(plugin.name, plugin)
        if first.given is not value or plugin.name in registry.every(plugin.kind):
            raise ReplaybenchError(
                f"two {plugin.kind}s would be named {plugin.name}. Rename the class of one."
            )
        return plugin.name


def _check_dataset(value: Any) -> None:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise ReplaybenchError(
            "'dataset' must be a name, a path, a torch Dataset of (image, label), or a pair of "
            "Datasets (train, test)."
        )


def _is_dataset(value: Any) -> bool:
    """Looks in `sys.modules`, so that a call which finds its run finished never imports torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].utils.data.Dataset)


def _is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)
