"""Multi-level online sequential experts (Yan et al., arXiv 2404.00417), following its code.

Each stage of a ResNet feeds an expert, with a classifier and a contrastive loss of its own, and
the last expert learns to imitate the earlier ones. The code mirrors an image and then augments it;
we do it the other way round, which gives the same distribution of views.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import BaseOptions, Settings
from replaybench.extend import Batch, Examples, Method, NearestMean, cross_entropy, supcon
from replaybench.methods.online.wide import CURRENT_ITEMS, wide
from replaybench.settings.sizes import RESNETS


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message unless the backbone is a built-in ResNet, which has stages."""
    if settings.backbone not in RESNETS:
        return f"mose needs a backbone with stages. Use one of {', '.join(RESNETS)}."
    return None


ABOUT = wide(
    "MOSE",
    predicts_with_head=False,
    means_of_buffer=True,
    refuse=refuse,
    work=lambda s, samples: 106 * samples,
    tiny={"backbone": "tiny_resnet18"},
    public_api=True,
    colour="#661100",
)
VIEW = {"area": 0.3, "grey": 0.25, "jitter": 0, "flip": False}
TEMPERATURE = 0.07


class Options(BaseOptions):
    """MOSE's options."""

    experts: Literal["last", "all"] = "last"
    """Which experts predict. The paper calls `all` MOE-MOSE."""


def halving(inputs: int, outputs: int) -> nn.Sequential:
    """Build two depthwise-separable convolutions that halve a feature map's side."""
    layers: list[nn.Module] = []
    for stride, width in (2, inputs), (1, outputs):
        layers += [
            nn.Conv2d(inputs, inputs, 3, stride, padding=1, groups=inputs, bias=False),
            nn.Conv2d(inputs, width, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers)


@torch.no_grad()
def draw_convolutions(network: nn.Module) -> None:
    """Reinitialise the convolutions with He's normal weights, as the code does.

    They are about twice as large as PyTorch's, so Adam changes their direction more slowly.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            drawn = nn.init.kaiming_normal_(torch.empty(layer.weight.shape), mode="fan_out")
            layer.weight.copy_(drawn)


def enlarged(maps: Tensor, side: int) -> Tensor:
    """Resize maps [n, c, h, h] bilinearly to `side`, by two matrix products.

    On a GPU, `interpolate` would sum its gradient in no fixed order.
    """
    unit = torch.eye(maps.shape[-1], dtype=maps.dtype, device=maps.device)
    spread = functional.interpolate(unit[None], side, mode="linear")[0]
    return spread.T @ maps @ spread


class Aligner(nn.Module):
    """Attention-gates an early stage's map, and reduces it to the last stage's shape."""

    def __init__(self, widths: tuple[int, ...]):
        super().__init__()
        self.gate = nn.Sequential(halving(widths[0], widths[0]), nn.BatchNorm2d(widths[0]))
        self.down = nn.Sequential(*map(halving, widths[:-1], widths[1:]))

    def forward(self, x: Tensor) -> Tensor:
        """Return a map with the last stage's side and channels."""
        return self.down(x * enlarged(self.gate(x).relu(), x.shape[-1]).sigmoid())


def reverse_distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the distance between normalised features [n, d], with the teacher's detached.

    It is one norm over the whole batch, neither squared nor averaged.
    """
    return (functional.normalize(student) - functional.normalize(teacher.detach())).norm()


class MOSE(Method):
    """An expert for each ResNet stage, with supervision at every level."""

    options: Options
    executions = ("eager", "compiled")  # a GPU sums the gate's gradient in no fixed order

    def setup(self) -> None:
        """Give each expert an aligner, a head, a projector and class means."""
        widths, classes = self.model.backbone.stage_widths, len(self.seen)
        self.model.head.requires_grad_(False)
        self.aligners = nn.ModuleList(Aligner(widths[stage:]) for stage in range(len(widths) - 1))
        self.heads = nn.ModuleList(nn.Linear(widths[-1], classes) for _ in widths)
        self.projectors = nn.ModuleList(nn.Linear(widths[-1], 128) for _ in widths)
        self.student = nn.Linear(widths[-1], widths[-1])
        self.means = nn.ModuleList(NearestMean(classes, widths[-1]) for _ in widths)
        draw_convolutions(self.aligners)
        if not self.settings.backbone_weights:
            draw_convolutions(self.model.backbone)

    def begin_segment(self) -> None:
        """Mark the task's classes as seen."""
        self.seen |= self.segment.classes

    def learn(self, batch: Batch) -> None:
        """Build a batch of the current task and one that mixes old and new, and take a step."""
        if not len(self.buffer):
            return
        task, size = self.segment.index, self.settings.replay_batch_size
        new, mixed = batch + self.buffer.draw_from(task, CURRENT_ITEMS if task else size), batch[:0]
        if task:
            count = min(int(size * self.segment.classes.sum() / self.seen.sum()), len(batch))
            earlier = self.buffer.draw(min(size - count, 7 * self.seen.sum()), before=task)
            mixed = batch[:count] + earlier
        both, current = new + mixed, self.segment.classes | (task == 0)
        strong = both.view("simclr", **VIEW)
        self.update(self.loss, both.plain(), strong, strong, len(new), current)

    def loss(
        self, plain: Examples, strong: Examples, again: Examples, new: int, current: Tensor
    ) -> Tensor:
        """Return the sum of the reverse distillations and of each expert's three losses.

        Those are SupCon over four views of every image, CE over `current` [K] for the first `new`
        images, and twice the CE over all classes for the rest.
        """
        others = (plain.mirrored(), again.mirrored()) if self.settings.flip else (plain, again)
        views = Examples.joined(plain, strong, *others)
        features, labels = self.expert_features(views.x), views.y.view(4, -1)
        student = self.student(features[-1])
        terms = [reverse_distillation(student, teacher) for teacher in features[:-1]]
        for own, head, projector in zip(features, self.heads, self.projectors, strict=True):
            logits = head(own).unflatten(0, (4, -1))
            terms += [
                supcon(functional.normalize(projector(own)), views.y, TEMPERATURE),
                cross_entropy(logits[:, :new].flatten(0, 1), labels[:, :new].flatten(), current),
                2 * cross_entropy(logits[:, new:].flatten(0, 1), labels[:, new:].flatten()),
            ]
        return torch.stack(terms).sum()

    def expert_features(self, x: Tensor) -> list[Tensor]:
        """Return each expert's pooled features [n, d], from the first stage to the last."""
        *early, last = self.model.backbone(x, stages=True)
        aligned = [aligner(each) for aligner, each in zip(self.aligners, early, strict=True)]
        return [each.mean((2, 3)) for each in (*aligned, last)]

    def prepare_to_predict(self) -> None:
        """Fit each expert's class means to the buffer."""
        chunks = [(self.expert_features(c.x), c.y) for c in self.chunks(self.buffer.contents())]
        for expert, means in enumerate(self.means):
            means.fit((features[expert], labels) for features, labels in chunks)  # type: ignore[operator]

    def predict(self, x: Tensor) -> Tensor:
        """Return the last expert's nearest-mean scores [n, K], or the mean of all experts'."""
        scores = [means(f) for means, f in zip(self.means, self.expert_features(x), strict=True)]
        return scores[-1] if self.options.experts == "last" else torch.stack(scores).mean(0)
