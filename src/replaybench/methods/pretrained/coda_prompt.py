"""CODA-Prompt (Smith et al., arXiv 2211.13218), as its present code runs it.

An image's prefix is a weighted sum of components. Each task adds its own, at right angles to the
earlier ones, which are then frozen.
"""

import math
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import BaseOptions, Settings
from replaybench.extend import Backbone, Batch, Examples, cross_entropy
from replaybench.methods.pretrained.prefixes import Prefixed, Prompting
from replaybench.methods.pretrained.protocol import prompt_host


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message if there are fewer components than tasks."""
    if settings.options["coda_prompt.components"] < settings.tasks:
        return f"each task needs a component. Set 'coda_prompt.components: {settings.tasks}'."
    return None


ABOUT = prompt_host(
    "CODA-Prompt",
    defaults={"lr": 1e-3},
    tiny={"coda_prompt.blocks": 2, "coda_prompt.components": 10},
    refuse=refuse,
    public_api=True,
    colour="#997700",
)


class Options(BaseOptions):
    """CODA-Prompt's hyperparameters."""

    blocks: PositiveInt = 5
    """The number of transformer blocks that get a prefix."""
    components: PositiveInt = 100
    """The number of components in each block, shared equally among the tasks."""
    rows: PositiveInt = 4
    """The length of a prefix, for the keys and again for the values."""
    orthogonality: float = Field(default=0.0, ge=0)
    """The weight of the penalty on components that overlap."""


def component_weights(queries: Tensor, masks: Tensor, keys: Tensor) -> Tensor:
    """Return the cosine of each masked query with each key, [n, components].

    `queries` is [n, d]. `masks` (the paper's attention vectors) and `keys` are [components, d].
    """
    return functional.cosine_similarity(queries[:, None] * masks, keys, dim=2)


def overlap(rows: Tensor) -> Tensor:
    """Return the mean squared difference between the rows' Gram matrix and the identity."""
    eye = torch.eye(len(rows), dtype=rows.dtype, device=rows.device)
    return (rows @ rows.T - eye).square().mean()


class Components(Prefixed):
    """A frozen ViT with prompt components, each of which has a prompt, a key and a mask.

    Each of those parameters is [blocks, tasks, components per task, values].
    """

    def __init__(self, vit: Backbone, options: Options, tasks: int):
        super().__init__(vit, options.blocks, tasks)
        shape = options.blocks, tasks, options.components // tasks
        self.prompts = nn.Parameter(torch.zeros(*shape, 2 * options.rows * self.dimension))
        self.keys = nn.Parameter(torch.zeros(*shape, self.dimension))
        self.masks = nn.Parameter(torch.zeros(*shape, self.dimension))

    def by_task(self) -> list[tuple[nn.Parameter, int]]:
        """Return the three parameters, whose axis 1 runs over the tasks."""
        return [(self.prompts, 1), (self.keys, 1), (self.masks, 1)]

    def begin_task(self, task: int) -> None:
        """Initialise the task's components, orthogonal to the earlier ones if possible."""
        super().begin_task(task)
        for block in (*self.prompts, *self.keys, *self.masks):
            block[task] = torch.randn(block[task].shape).to(block)
            rows, count = block[: task + 1].flatten(0, 1), block.shape[1]
            if len(rows) <= rows.shape[1]:
                block[task] = torch.linalg.qr(rows.T).Q.T[-count:]
            else:  # no right angle is left
                block[task] = functional.normalize(block[task])

    def in_use(self) -> list[Tensor]:
        """Return the prompts, keys and masks of the tasks begun, [blocks, components, values].

        Only the current task's get a gradient.
        """
        learning = self.current[:, None, None]
        return [
            torch.where(learning, each, each.detach())[:, self.known].flatten(1, 2)
            for each in (self.prompts, self.keys, self.masks)
        ]

    def prefixes(self, queries: Tensor) -> list[Tensor]:
        """Return each block's weighted sum of prompts, [n, 2, rows, d]."""
        return [
            (component_weights(queries, masks, keys) @ prompts).view(
                len(queries), 2, -1, keys.shape[1]
            )
            for prompts, keys, masks in zip(*self.in_use(), strict=True)
        ]


class CODAPrompt(Prompting):
    """Training of the current task's prompt components and head rows."""

    options: Options

    @classmethod
    def extend_model(cls, model: Any, settings: Settings, options: Options) -> None:
        """Wrap the backbone in `Components`."""
        model.backbone = Components(model.backbone, options, settings.tasks)

    def learn(self, batch: Batch) -> None:
        """Set the epoch's learning rate on a cosine, and take one step."""
        # The code's schedule lags by an epoch, so the first two have the full rate.
        progress = max(0, self.position.epoch - 1) / max(1, self.settings.epochs - 1)
        self.scale_rates(math.cos(99 * math.pi * progress / 200))
        self.update(self.loss, batch, self.segment.classes)

    def loss(self, batch: Examples, current: Tensor) -> Tensor:
        """Return the cross-entropy over the `current` classes, plus any orthogonality penalty."""
        loss, backbone = cross_entropy(self.model(batch.x), batch.y, current), self.model.backbone
        if weight := self.options.orthogonality:
            assert isinstance(backbone, Components)
            loss = loss + weight * sum(overlap(rows) for each in backbone.in_use() for rows in each)
        return loss
