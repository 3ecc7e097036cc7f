"""SLCA (Zhang et al., arXiv 2303.05118), following its code.

The whole pretrained network learns each task, the backbone a hundred times more slowly than the
head. Each class then leaves a Gaussian of its features, and the head is aligned on samples from
all of those. The aligned head predicts, and the next task starts from the unaligned one.

As in the code, a transformer's last LayerNorm starts anew, older classes' means are shrunk by up
to a tenth, and logits are divided by the mean of their lengths within each task. Unlike the code,
we do not jitter brightness, and pixels get the backbone's own normalisation.
"""

import copy

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import GROWING, NO_BUFFER, About, BaseOptions, Settings
from replaybench.extend import Batch, Examples, Growing, cross_entropy


def holds(s: Settings, classes: int) -> float:
    """Estimate the bytes that the method keeps besides its model."""
    return 4 * classes * 768**2  # a covariance for each class, at ViT-B's width


ABOUT = About(
    "SLCA",
    defaults={
        "backbone": "timm/vit_base_patch16_224.augreg_in21k",
        "augment": True,
        "crop_area": 0.08,
        "crop_padding": 0,
        "batch_size": 128,
        "epochs": 20,
        "lr": 1e-4,
        "head_lr": 0.01,
        "momentum": 0.9,
        "weight_decay": 5e-4,
        "anytime": "none",
        "task_checkpoints": True,
    },
    fixed={**GROWING, **NO_BUFFER, "head": "linear"},
    needs_tasks=True,
    sees_segment=True,
    within_task=True,
    holds=holds,
    tiny={"backbone": "vit_nano", "slca.align_epochs": 2, "slca.samples": 16},
    public_api=True,
    colour="#01665e",
)


class Options(BaseOptions):
    """SLCA's hyperparameters."""

    align_epochs: NonNegativeInt = 5
    """The epochs of classifier alignment. 0 gives the slow learner alone."""
    samples: PositiveInt = 256
    """Features drawn of each class in each of those epochs, and the size of their batches."""
    temperature: float = Field(default=0.1, gt=0)
    milestones: list[PositiveInt] = [18]
    """After each of a task's epochs in this list, the rates fall to a tenth."""


def gaussian(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of features [n, d], and the Cholesky factor of their covariance + 1e-4 I."""
    precise = features.double()
    covariance = torch.cov(precise.T, correction=min(1, len(features) - 1))
    covariance.diagonal().add_(1e-4)
    return precise.mean(0).to(features), torch.linalg.cholesky(covariance).to(features)


def normalised(logits: Tensor, task_sizes: list[int], temperature: float) -> Tensor:
    """Divide logits [n, classes seen] by the temperature and their mean norm within tasks."""
    lengths = torch.stack([each.norm(dim=1) for each in logits.split(task_sizes, 1)], 1)
    return logits / (lengths.mean(1, keepdim=True) + 1e-7) / temperature


class SLCA(Growing):
    """Slow fine-tuning, with classifier alignment after each task."""

    options: Options

    def setup(self) -> None:
        """Initialise the head as the code does, and start with no Gaussians."""
        head = self.model.head
        nn.init.trunc_normal_(head.weight, std=0.02)
        nn.init.zeros_(head.bias)
        super().setup()
        self.unaligned = copy.deepcopy(head).requires_grad_(False)
        self.means: list[Tensor] = []
        self.factors: list[Tensor] = []
        self.task_sizes: list[int] = []

    def begin_segment(self) -> None:
        """Restore the unaligned head; or, at the first task, reset the last LayerNorm."""
        if self.segment.index:
            self.model.head.load_state_dict(self.unaligned.state_dict())
        elif not self.settings.freeze_backbone:
            norms = [each for each in self.model.modules() if isinstance(each, nn.LayerNorm)]
            if norms:
                norms[-1].reset_parameters()
        super().begin_segment()

    def moving(self) -> np.ndarray:
        """Train only the head rows of the current task's classes."""
        return self.segment.classes

    def learn(self, batch: Batch) -> Tensor | None:
        """Set the epoch's learning rate, and take one step."""
        self.scale_rates(0.1 ** sum(self.position.epoch >= n for n in self.options.milestones))
        return self.update(self.loss, batch, self.segment.classes)

    def loss(self, batch: Examples, current: Tensor) -> Tensor:
        """Return the cross-entropy over the `current` task's classes, a mask [K]."""
        return cross_entropy(self.model(batch.x), batch.y, current)

    def end_segment(self) -> None:
        """Keep the unaligned head, store the new classes' Gaussians, and align the head."""
        self.unaligned.load_state_dict(self.model.head.state_dict())
        if self.options.align_epochs:
            self.store_gaussians()
            if self.segment.index:
                self.align()

    @torch.no_grad()
    def store_gaussians(self) -> None:
        """Fit a Gaussian to each new class's unaugmented features."""
        self.model.eval()
        with self.autocast():
            features = torch.cat([self.model.features(c.x) for c in self.chunks(self.samples)])
        self.model.train()
        new = range(len(self.means), int(self.seen.sum()))
        for label in new:
            own = features[self.samples.labels == label].to(self.model.head.weight)
            mean, factor = gaussian(own)
            self.means.append(mean)
            self.factors.append(factor)
        self.task_sizes.append(len(new))

    def draw_features(self) -> Tensor:
        """Draw features [classes seen, samples, d] from the stored Gaussians."""
        tasks = len(self.task_sizes)
        shrinkage = np.repeat(0.9 + 0.1 * np.arange(1, tasks + 1) / tasks, self.task_sizes)
        drawn = []
        for mean, factor, shrunk in zip(self.means, self.factors, shrinkage.tolist(), strict=True):
            noise = torch.randn(self.options.samples, len(mean)).to(mean)
            drawn.append(shrunk * mean + noise @ factor.T)
        return torch.stack(drawn)

    def align(self) -> None:
        """Train the rows of all classes seen on drawn features, with a cosine schedule."""
        s, own, head, seen = self.settings, self.options, self.model.head, len(self.means)
        weight, bias = (each[:seen].detach().clone().requires_grad_() for each in head.parameters())
        optimizer = torch.optim.SGD([weight, bias], s.head_lr or s.lr, 0.9, 0, s.weight_decay)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, own.align_epochs)
        for _ in range(own.align_epochs):
            features = self.draw_features().flatten(0, 1)
            for rows in torch.randperm(len(features)).to(weight.device).split(own.samples):
                logits = functional.linear(features[rows], weight, bias)
                logits = normalised(logits, self.task_sizes, own.temperature)
                loss = cross_entropy(logits, rows // own.samples)
                weight.grad, bias.grad = torch.autograd.grad(loss, [weight, bias])
                optimizer.step()
                self.log(alignment=loss)
            schedule.step()
        with torch.no_grad():
            head.weight[:seen], head.bias[:seen] = weight, bias
