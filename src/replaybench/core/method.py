"""What every method is given, and what it must provide."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.core import own_modules
from replaybench.core.batches import Batch, Examples, Position, Segment
from replaybench.core.buffer import Buffer
from replaybench.core.losses import cross_entropy
from replaybench.core.nearest_mean import NearestMean
from replaybench.core.stepper import Loss, Stepper, make_optimizer
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier
from replaybench.spec.declare import About
from replaybench.spec.settings import Settings
from replaybench.util.randomness import generator


class Method:
    """Override `learn`: decide on the host, then hand a loss and its inputs to `update`.

    Its attributes are saved in checkpoints. Modules and parameters among
    them are moved to the device and, unless frozen, trained, clipped, costed and saved as the
    model is.
    """

    executions: tuple[str, ...] = ("eager", "compiled", "captured")
    """Leave out "compiled" if the loss needs second derivatives or `torch.func`."""
    models_kept = 1
    """Copies of the model that count as memory."""
    other_bytes = 0
    """What else counts as memory, beside parameters and the buffer."""
    _unsaved = "_stepper", "_about", "segment", "position"
    segment: Segment
    position: Position

    def __init__(self, stepper: Stepper, buffer: Buffer, options: Any, about: About):
        self._stepper, self._about = stepper, about
        self.settings, self.options = stepper.settings, options
        self.model, self.buffer = stepper.model, buffer
        self.rng = generator(self.settings.seed, "method")
        self.seen = np.zeros(self.model.head.out_features, bool)
        """A mask of the classes met so far, the incoming batch's included."""
        self._chose_groups = False
        self._own: dict[str, nn.Module | nn.Parameter] = {}
        if self.settings.repeats > 1 and type(self).step is not Method.step:
            raise ReplaybenchError(f"{self.settings.method} takes its own steps. Remove 'repeats'.")
        if self.settings.predictor == "nearest_mean":
            self.class_means = NearestMean(len(self.seen), self.model.backbone.dimension)
        self.setup()
        self._adopt_own_modules()

    def _adopt_own_modules(self) -> None:
        device = self._stepper.images.device
        self._stepper.replace_model(self.model)
        for value in (self.model, *own_modules.network_attributes(self).values()):
            own_modules.move_to(value, device)
        self._own = own_modules.learning_attributes(self)
        for value in self._own.values():
            if isinstance(value, nn.Module):
                own_modules.count_work(value, self.model.meter)
        moved = own_modules.optimised(self)
        left_out = [p for p in self.parameters() if p.requires_grad and p not in moved]
        if left_out and not self._chose_groups:
            self.optimizer.add_param_group({"params": left_out, "peak": self.settings.lr})

    @property
    def own_modules(self) -> dict[str, nn.Module | nn.Parameter]:
        """What learns beside the model, by the names of its attributes."""
        return self._own

    def parameters(self) -> list[nn.Parameter]:
        """The model's, and those of the method's own modules."""
        owners = (self.model, *self._own.values())
        return list(dict.fromkeys(p for owner in owners for p in own_modules.parameters_of(owner)))

    @classmethod
    def extend_model(cls, model: Classifier, settings: Settings, options: Any) -> None:
        """Change the model's layers. Unlike `setup`, this also runs where an adapter scores the
        method's saved models."""

    def setup(self) -> None:
        """Create the method's own state."""

    def begin_segment(self) -> None:
        """`self.segment` is about to arrive."""

    def step(self, batch: Batch) -> None:
        """Learn from a batch, and only then offer it to the buffer."""
        self.seen[batch.labels] = True
        if self.settings.warm_first_task and self.segment.index == 0:
            logits = self.update(self.plain_loss, batch)
        else:
            for _ in range(self.settings.repeats):
                logits = self.learn(batch)
        if self.position.epoch == 0 or not self.buffer.selector.once:
            self.buffer.offer(batch, self.segment.index, logits)

    def learn(self, batch: Batch) -> Tensor | None:
        """Update the model. Return the batch's logits if the buffer keeps them."""
        raise NotImplementedError

    def end_segment(self) -> Iterator[None] | None:
        """The segment has ended. For long work, make this a generator: the run may be saved at
        each `yield`, and must go on from its attributes if this is called again."""
        return None

    def prepare_to_predict(self) -> None:
        """Called in eval mode before each evaluation."""
        if self.settings.predictor == "nearest_mean":
            chunks = self.chunks(self.memory())
            self.class_means.fit((self.model.features(chunk.x), chunk.y) for chunk in chunks)

    def predict(self, x: Tensor) -> Tensor:
        """A score per class."""
        if self.settings.predictor == "nearest_mean":
            return self.class_means(self.model.features(x))
        return self.model(x)

    @property
    def predicts_plainly(self) -> bool:
        """Its prediction is the model's output and nothing more, so it can be captured."""
        kind = type(self)
        return (
            self.settings.predictor == "head"
            and kind.predict is Method.predict
            and kind.prepare_to_predict is Method.prepare_to_predict
        )

    def competing(self, labels: np.ndarray) -> np.ndarray:
        """[n, K]: the classes among which a selector should take these samples' losses."""
        return np.ones((len(labels), len(self.seen)), bool)

    def replay_weights(self, *draws: Batch) -> np.ndarray | None:
        """One for each item of these draws, or None if the selector weighs all alike."""
        slots = np.concatenate([draw.slots for draw in draws])
        return self.buffer.weights[slots] if self.buffer.selector.weighs else None

    def memory(self) -> Batch:
        """The earlier samples that the method holds."""
        return self.buffer.contents()

    def export(self) -> Classifier:
        """A model whose outputs rank the classes as `predict` does."""
        return self.model

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """The run's cost in forward passes, by the ER-ACE paper's convention.

        `About.passes` holds for equal batches: 3 are the incoming sample's, the rest replay's.
        Without it, they are the passes really made.
        """
        if self._about.passes is None:
            return self.model.meter.passes
        replay_share = self.settings.replay_batch_size / self.settings.batch_size
        return samples * (3 + (self._about.passes - 3) * replay_share)

    def update(self, loss: Loss, *arguments: Any, clip: float | None = None) -> Tensor | None:
        """One optimiser step on `loss(*arguments)`.

        Each `Batch` arrives as `Examples`, freshly augmented, and each array as a tensor.
        """
        return self._stepper.update(loss, arguments, clip)

    def plain_loss(self, incoming: Examples) -> tuple[Tensor, Tensor]:
        (logits,) = self.model.logits_apart(incoming)
        return cross_entropy(logits, incoming.y), logits

    def chunks(
        self, batch: Batch, size: int | None = None, augmented: bool = False
    ) -> Iterator[Examples]:
        """In pieces small enough to forward, or of `size`."""
        return self._stepper.chunks(batch if augmented else batch.plain(), size)

    def charge(self, multiply_adds: float) -> None:
        """Add work that no layer did, such as solving for a classifier, to the run's cost."""
        self.model.meter.other_multiply_adds += int(multiply_adds)

    def frozen_copy(self) -> Classifier:
        return copy.deepcopy(self.model).eval().requires_grad_(False)

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self._stepper.optimizer

    def optimize(self, groups: list[dict[str, Any]], **options: Any) -> None:
        """In `setup`: give the optimiser these groups of parameters, and no others."""
        self._chose_groups = True
        self._stepper.optimizer = make_optimizer(self.model, self.settings, groups, **options)

    def scale_rates(self, factor: float) -> None:
        """Set each learning rate to this multiple of the one that it started at."""
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        """Look at the model without changing it or adding to its cost."""
        modules = [self.model, *(m for m in self._own.values() if isinstance(m, nn.Module))]
        modes = [module.training for module in modules]
        try:
            with torch.no_grad(), self.model.meter.paused():
                for module in modules:
                    module.eval()
                yield
        finally:
            for module, training in zip(modules, modes, strict=True):
                module.train(training)
