"""The module that `load_model` returns when a plain backbone and head are not enough."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from replaybench.core import own_modules
from replaybench.core.method import Method
from replaybench.models.classifier import Classifier
from replaybench.plugins.loader import PluginModules

plugin_modules = weakref.WeakKeyDictionary[Method, PluginModules]()
"""The import of the user's plugins that each loaded method was made from."""


class Predictor(nn.Module):
    """A trained model whose outputs follow the dataset's labels.

    It has the model's `backbone`, `head` and `features`, and the method's modules by their names.

    Args:
        model: The network, whose outputs are in the run's class order.
        method: The method whose `predict` gives the scores, or None if the network does.
        labels: The dataset's label for each of the network's outputs.
        barred: A mask of the outputs that the run could not predict.
        classes: The number of classes in the dataset.
    """

    labels: Tensor
    barred: Tensor

    def __init__(
        self, model: Classifier, method: Method | None, labels: Tensor, barred: Tensor, classes: int
    ):
        super().__init__()
        self.model = model
        self._method = method
        self._classes = classes
        self.register_buffer("labels", labels)
        self.register_buffer("barred", barred)
        if method:
            for path, network in own_modules.network_attributes(method).items():
                name = path.replace(".", "_")
                if not hasattr(self, name):
                    setattr(self, name, network)

    @property
    def backbone(self) -> nn.Module:
        """The model's backbone."""
        return self.model.backbone

    @property
    def head(self) -> nn.Module:
        """The model's head, whose rows are in the run's class order."""
        return self.model.head

    def features(self, x: Tensor) -> Tensor:
        """Return the features `[n, d]` of normalised images `[n, 3, side, side]`."""
        return self.model.features(x)

    def forward(self, x: Tensor) -> Tensor:
        """Return scores `[n, classes]`, with minus infinity where the run could not predict."""
        modules = plugin_modules.get(self._method) if self._method else None
        with modules.entered() if modules else contextlib.nullcontext():
            by_rank = self._method.predict(x) if self._method else self.model(x)
        scores = by_rank.new_full((len(x), self._classes), -torch.inf)
        return scores.index_copy(1, self.labels, by_rank.masked_fill(self.barred, -torch.inf))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Let `to`, `cuda` and their like reach the method's plain tensors too."""

        def changed(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(changed, value))
            if type(value) is dict:
                return {key: changed(each) for key, each in value.items()}
            return fn(value) if type(value) is Tensor else value

        if self._method:
            for name, value in vars(self._method).items():
                setattr(self._method, name, changed(value))
        return super()._apply(fn, recurse)
