"""Prefix tuning: learned rows before the keys and values of a frozen transformer's attention."""

from typing import Any

import numpy as np
import torch
from timm.layers import Attention
from torch import Tensor, nn
from torch.nn import functional

from replaybench.core.growing import Growing
from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Backbone


def attend(query: Tensor, key: Tensor, value: Tensor, prefix: Tensor | None) -> Tensor:
    """Compute attention, with a `prefix` [n, 2, rows, d] before the keys and the values.

    `query`, `key` and `value` are [n, heads, tokens, d / heads].
    """
    if prefix is not None:
        keys, values = prefix.unflatten(3, (query.shape[1], -1)).transpose(2, 3).to(key).unbind(1)
        key, value = torch.cat([keys, key], 2), torch.cat([values, value], 2)
    return functional.scaled_dot_product_attention(query, key, value)


class PrefixedAttention(nn.Module):
    """A wrapper of timm's attention that applies its `prefix`, if one is set."""

    def __init__(self, inner: Any):
        super().__init__()
        self.inner = inner
        self.prefix: Tensor | None = None

    def forward(self, x: Tensor, **_: Any) -> Tensor:
        """Return the attention's output, [n, tokens, d]."""
        inner = self.inner
        query, key, value = (
            inner.qkv(x).unflatten(2, (3, inner.num_heads, -1)).permute(2, 0, 3, 1, 4)
        )
        mixed = attend(inner.q_norm(query), inner.k_norm(key), value, self.prefix)
        return inner.proj(inner.norm(mixed.transpose(1, 2).flatten(2)))


class Prefixed(Backbone):
    """A frozen transformer whose first `blocks` blocks get prefixes. Override `prefixes`."""

    known: Tensor
    """A mask of the tasks begun."""
    current: Tensor
    """A mask of the current task."""

    def __init__(self, vit: Backbone, blocks: int, tasks: int):
        super().__init__()
        self.vit, self.dimension = vit.requires_grad_(False), vit.dimension
        owners: list[Any] = [m for m in vit.modules() if type(getattr(m, "attn", 0)) is Attention]
        if len(owners) < blocks:
            raise ReplaybenchError(
                f"prompts are set for {blocks} blocks, and the backbone has {len(owners)}. Use a "
                "vision transformer as 'backbone', or fewer 'blocks'."
            )
        for block in owners[:blocks]:
            block.attn = PrefixedAttention(block.attn)
        self.register_buffer("known", torch.zeros(tasks, dtype=torch.bool))
        self.register_buffer("current", torch.zeros(tasks, dtype=torch.bool))

    def prefixes(self, queries: Tensor) -> list[Tensor]:
        """Return each block's prefix [n, 2, rows, d], given the features without prefixes."""
        raise NotImplementedError

    def by_task(self) -> list[tuple[nn.Parameter, int]]:
        """Return the parameters that have a slice for each task, each with that axis."""
        return []

    def begin_task(self, task: int) -> None:
        """Mark a task as begun and current."""
        self.known[task] = True
        self.current.fill_(False)[task] = True

    def forward(self, x: Tensor, with_queries: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        """Return features [n, d] with prefixes; and `with_queries`, also those without."""
        with torch.no_grad():
            queries = self.vit(x)
        self.meter.passes += len(x)
        layers = [layer for layer in self.vit.modules() if isinstance(layer, PrefixedAttention)]
        for layer, prefix in zip(layers, self.prefixes(queries), strict=True):
            layer.prefix = prefix
        try:
            features = self.vit(x)
        finally:
            for layer in layers:
                layer.prefix = None
        return (features, queries) if with_queries else features


class Prompting(Growing):
    """The base class of methods whose `extend_model` makes the backbone a `Prefixed` one."""

    executions = ("eager",)

    def moving(self) -> np.ndarray:
        """Train only the head rows of the current task's classes."""
        return self.segment.classes

    def begin_segment(self) -> None:
        """Begin the backbone's task, and freeze the other tasks' slices of its parameters."""
        super().begin_segment()
        backbone: Any = self.model.backbone
        with torch.no_grad():
            backbone.begin_task(self.segment.index)
        for parameter, axis in backbone.by_task():
            self.release(parameter)
            self.hold(parameter, ~backbone.current.view(*[1] * axis, -1))
