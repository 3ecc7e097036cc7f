"""DualPrompt (Wang et al., arXiv 2204.04799): a shared prefix, and then one for each task.

In testing, each image picks its own prefix among the tasks begun. The authors' code lets a batch
vote, and admits keys that have not been trained.
"""

from typing import Any

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import BaseOptions, Settings
from replaybench.extend import Backbone, Batch, Examples, cross_entropy
from replaybench.methods.pretrained.prefixes import Prefixed, Prompting
from replaybench.methods.pretrained.protocol import prompt_host

ABOUT = prompt_host(
    "DualPrompt",
    defaults={"lr": 0.03 * 24 / 256, "batch_size": 24, "epochs": 5},
    tiny={"dual_prompt.shared_blocks": 1, "dual_prompt.blocks": 1},
    public_api=True,
    colour="#6699cc",
)


class Options(BaseOptions):
    """DualPrompt's hyperparameters."""

    shared_blocks: NonNegativeInt = 2
    """The number of first blocks with one prefix for all tasks, the G-prompt."""
    blocks: PositiveInt = 3
    """The number of blocks after those with a prefix for each task, the E-prompt."""
    rows: PositiveInt = 5
    """The length of a prefix, for the keys and again for the values."""
    pull: float = Field(default=1.0, ge=0)
    """The weight of the cosine between the query and its task's key."""
    clip: float | None = Field(default=1.0, gt=0)
    """The largest norm of the gradient."""


class DualPrefixes(Prefixed):
    """A frozen ViT with shared prefixes, and with prefixes and a key for each task."""

    def __init__(self, vit: Backbone, options: Options, tasks: int):
        super().__init__(vit, options.shared_blocks + options.blocks, tasks)
        each = 2, options.rows, self.dimension
        self.shared = nn.Parameter(2 * torch.rand(options.shared_blocks, *each) - 1)
        self.prompts = nn.Parameter(2 * torch.rand(tasks, options.blocks, *each) - 1)
        self.keys = nn.Parameter(2 * torch.rand(tasks, self.dimension) - 1)

    def by_task(self) -> list[tuple[nn.Parameter, int]]:
        """Return the prompts and keys, whose axis 0 runs over the tasks."""
        return [(self.prompts, 0), (self.keys, 0)]

    def begin_task(self, task: int) -> None:
        """Start the task's prompts from the previous task's."""
        super().begin_task(task)
        self.prompts[task] = self.prompts[max(0, task - 1)]

    def cosines(self, queries: Tensor) -> Tensor:
        """Return the cosine between each query [n, d] and each task's key, [n, tasks]."""
        return functional.normalize(queries) @ functional.normalize(self.keys).T

    def prefixes(self, queries: Tensor) -> list[Tensor]:
        """Return the shared prefixes, and then a task's, each [n, 2, rows, d].

        That task is the current one in training, and in testing the one whose key is nearest.
        """
        allowed = self.current if self.training else self.known
        tasks = self.cosines(queries).masked_fill(~allowed, -2).argmax(1)
        chosen = functional.one_hot(tasks, len(self.keys)).to(self.prompts)
        own = torch.tensordot(chosen, self.prompts, 1)
        return [*self.shared.expand(len(queries), *self.shared.shape).unbind(1), *own.unbind(1)]


class DualPrompt(Prompting):
    """Training of the shared prompts, and of the current task's prompts, key and head rows."""

    options: Options

    @classmethod
    def extend_model(cls, model: Any, settings: Settings, options: Options) -> None:
        """Wrap the backbone in `DualPrefixes`."""
        model.backbone = DualPrefixes(model.backbone, options, settings.tasks)

    def learn(self, batch: Batch) -> None:
        """Take one step, with the gradient clipped."""
        self.update(self.loss, batch, self.segment.classes, clip=self.options.clip)

    def loss(self, batch: Examples, current: Tensor) -> Tensor:
        """Return CE(over `current`) - pull * the queries' mean cosine with the task's key."""
        backbone: Any = self.model.backbone
        features, queries = backbone(batch.x, with_queries=True)
        match = backbone.cosines(queries)[:, self.segment.index].mean()
        return (
            cross_entropy(self.model.head(features), batch.y, current) - self.options.pull * match
        )
