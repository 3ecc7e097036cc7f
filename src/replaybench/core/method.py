"""What every method is given, and what it must provide."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.core import own_modules
from replaybench.core.batches import Batch, Examples, Position, Segment
from replaybench.core.buffer import Buffer
from replaybench.core.herding import herd, unit_rows
from replaybench.core.losses import cross_entropy
from replaybench.core.nearest_mean import NearestMean
from replaybench.core.stepper import (
    KEPT_ON_RESET,
    Loss,
    Stepper,
    autocast,
    make_optimizer,
    remember_options,
    repeatable_attention,
)
from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Backbone, Meter, seeded
from replaybench.models.classifier import Classifier
from replaybench.plugins import registry
from replaybench.plugins.declarations import About
from replaybench.settings import Settings
from replaybench.util.randomness import generator


class Method:
    """Override `learn`: either hand a loss and its inputs to `update`, or take the step in plain
    PyTorch, with `examples` and `optimizer`.

    Its attributes are saved in checkpoints. Modules and parameters among
    them are moved to the device and, unless frozen, trained, clipped, costed and saved as the
    model is.
    """

    executions: tuple[str, ...] = ("eager", "compiled", "captured")
    """Those of the fast paths that may be tried."""
    other_bytes = 0
    """Memory that it needs and does not hold as tensors or arrays."""
    offers_batches = True
    """Each incoming batch is offered to the buffer. If not, the method fills that itself."""
    segment: Segment
    position: Position
    _bookkeeping = "_own", "_adopted", "_left_out", "_held"
    _unsaved = """segment position _stepper _about _own _adopted _meter _on_schedule
        _updating _affordable_updates""".split()
    _on_schedule = _updating = False
    _affordable_updates: Callable[[Position], Iterable[None]]
    """With the setting `compute`, the loop provides this."""

    def __init__(self, stepper: Stepper, buffer: Buffer, options: Any, about: About):
        self._stepper, self._about, self._meter = stepper, about, stepper.model.meter
        self.settings, self.options = stepper.settings, options
        self.model, self.buffer = stepper.model, buffer
        self.rng = generator(self.settings.seed, "method")
        self.seen = np.zeros(self.model.head.out_features, bool)
        """A mask of the classes met so far, the incoming batch's included."""
        self._own: dict[str, own_modules.Network] = {}
        self._learned: list[str] = []
        self._adopted: list[tuple[nn.Parameter, bool]] = []
        self._left_out: list[Tensor] = []
        self._held: dict[Tensor, tuple[Tensor, Tensor]] = {}
        self._is_users = registry.method_of(self.settings).uses_public_api
        if (self.settings.repeats > 1 or self.settings.compute) and type(
            self
        ).step is not Method.step:
            key = "compute" if self.settings.compute else "repeats"
            raise ReplaybenchError(f"{self.settings.method} takes its own steps. Remove '{key}'.")
        if self.settings.predictor == "nearest_mean":
            self.class_means = NearestMean(len(self.seen), self.model.backbone.dimension)
        buffer.is_offered_batches = self.offers_batches
        if type(self).before_update is not Method.before_update:
            stepper._before_step = self.before_update
        self.setup()
        self.adopt_modules()
        remember_options(self.optimizer.param_groups)
        for value in self._own.values() if not self._is_users else ():  # a user's are measured
            if isinstance(value, nn.Module):
                own_modules.count_work(value, self._meter)

    def adopt_modules(self) -> None:
        """Take up the layers that have been added or replaced. The loop calls this."""
        if not isinstance(self.model, Classifier) or not isinstance(self.model.backbone, Backbone):
            raise ReplaybenchError(
                f"{self.settings.method} has replaced the model, or its backbone, by another kind "
                "of module. Change the model's layers instead, or derive from Backbone."
            )
        if self.model.frozen:  # a layer starts in train mode, where BatchNorm's statistics move
            self.model.backbone.eval()
        held = own_modules.network_attributes(self)
        every = (
            p for each in (self.model, *held.values()) for p in own_modules.parameters_of(each)
        )
        now = [(parameter, parameter.requires_grad) for parameter in every]
        if [(id(p), free) for p, free in now] == [(id(p), free) for p, free in self._adopted]:
            return
        self._stepper.replace_model(self.model)
        for layer in self.model.backbone.modules():  # only the outermost counts a pass
            if isinstance(layer, Backbone) and layer.meter is self._meter:
                layer.meter = Meter()
        self.model.backbone.meter = self._meter
        for value in (self.model, *held.values()):
            own_modules.move_to(value, self._stepper.images.device)
        self._learned += [
            k for k in own_modules.learning_attributes(self) if k not in self._learned
        ]
        self._own = {name: value for name, value in held.items() if name in self._learned}
        own_modules.forget(self.optimizer, {p for p, _ in self._adopted} - {p for p, _ in now})
        self._adopted = now
        self._optimise_new_parameters()

    def _optimise_new_parameters(self) -> None:
        known, head = (
            own_modules.optimised(self).union(self._left_out),
            set(self.model.head.parameters()),
        )
        new = [p for p in self.parameters() if p.requires_grad and p not in known]
        first, s = self.optimizer.param_groups[0], self.settings
        factor = first["lr"] / first["peak"] if first["peak"] else 1
        for in_head in False, True:
            if group := [parameter for parameter in new if (parameter in head) == in_head]:
                peak = (in_head and s.head_lr) or s.lr
                self.optimizer.add_param_group({"params": group, "lr": peak, "peak": peak})
                remember_options(self.optimizer.param_groups[-1:])
                self.optimizer.param_groups[-1]["lr"] *= factor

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
        s, logits, updated = self.settings, None, False
        warm = s.warm_first_task and self.segment.index == 0
        repeats = range(1 if warm else s.repeats)
        for _ in self._affordable_updates(self.position) if s.compute else repeats:
            logits = self.update(self.plain_loss, batch) if warm else self.learn(batch)
            updated = True
        if not updated and self.buffer.logits is not None:
            with torch.no_grad():
                logits = torch.cat([self.model(each.x) for each in self.chunks(batch, None, True)])
        logits = None if self.buffer.logits is None else logits
        if self.offers_batches and (self.position.epoch == 0 or logits is not None):
            self.buffer.offer(batch, logits=logits)

    def learn(self, batch: Batch) -> Tensor | None:
        """Update the model. Return the batch's logits if the buffer keeps them."""
        raise NotImplementedError

    def extra_loss(self, batches: list[Examples]) -> Tensor | float:
        """Added to every loss, a host's included. `batches` are those that the loss was given."""
        return 0.0

    def before_update(self) -> None:
        """Change the gradients that `update` has taken, before it clips them and steps."""

    def after_update(self) -> None:
        """The optimiser has just taken a step."""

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
        if self._is_users:
            self.adopt_modules()
        if type(self).extra_loss is not Method.extra_loss:
            loss = self._with_extra(loss)
        self._updating = True
        try:
            result = self._stepper.update(loss, arguments, clip)
        finally:
            self._updating = False
        self._finish_update()
        return result

    def _finish_update(self) -> None:
        for parameter, (mask, values) in self._held.items():
            parameter.detach().copy_(torch.where(mask, values, parameter.detach()))
        self.after_update()

    def _with_extra(self, loss: Loss) -> Loss:
        @functools.wraps(loss)
        def both(*arguments: Any) -> Any:
            result = loss(*arguments)
            extra = self.extra_loss([a for a in arguments if isinstance(a, Examples) and len(a.y)])
            return (result[0] + extra, result[1]) if isinstance(result, tuple) else result + extra

        return both

    def hold(self, parameter: Tensor, mask: Tensor | np.ndarray) -> None:
        """Keep these entries as they are now, whatever the optimiser does, until `release`.
        `mask` covers the parameter's first axes."""
        mask = torch.as_tensor(mask, dtype=torch.bool, device=parameter.device)
        mask = mask.reshape(*mask.shape, *[1] * (parameter.ndim - mask.ndim)).clone()
        mask = mask | self._held[parameter][0] if parameter in self._held else mask
        self._held[parameter] = mask, parameter.detach().clone()

    def release(self, parameter: Tensor) -> None:
        self._held.pop(parameter, None)

    def log(self, **values: Any) -> None:
        """Add to the run's curves of these names. It does not wait for the device."""
        for name, value in values.items():
            if name in ("loss", "step", "acc") or not name.replace("/", "_").isidentifier():
                raise ReplaybenchError(f"'{name}' cannot be logged. Choose another name.")
            self._stepper.log(name, value)

    def plain_loss(self, incoming: Examples) -> tuple[Tensor, Tensor]:
        (logits,) = self.model.logits_apart(incoming)
        return cross_entropy(logits, incoming.y), logits

    def examples(self, batch: Batch) -> Examples:
        """The batch's images `x` and labels `y` on the device, augmented afresh at every call.

        `batch.plain()` gives them unaugmented.
        """
        if self._is_users and not self._updating:
            self.adopt_modules()
        return self._stepper.examples(batch)

    @contextlib.contextmanager
    def autocast(self) -> Iterator[None]:
        """Give forward passes outside `update` the run's `precision`."""
        device, self._stepper.has_autocast = self._stepper.images.device, True
        with autocast(self.settings, device), repeatable_attention(device.type == "cuda"):
            yield

    def chunks(
        self, batch: Batch, size: int | None = None, augmented: bool = False
    ) -> Iterator[Examples]:
        """In pieces small enough to forward, or of `size`."""
        return self._stepper.chunks(batch if augmented else batch.plain(), size)

    def herded(self, batch: Batch, count: int) -> Batch:
        """Of each class, the `count` samples that iCaRL's herding picks, in that order. It is
        never more than `buffer_per_class`."""
        kept, count = batch[:0], min(count, self.settings.buffer_per_class or count)
        for label in np.unique(batch.labels):
            own = batch[batch.labels == label]
            with self.observed():
                features = torch.cat([self.model.features(chunk.x) for chunk in self.chunks(own)])
            order = herd(unit_rows(features.double().cpu().numpy()))
            kept += own[np.array(list(itertools.islice(order, count)), int)]
        return kept

    def charge(self, multiply_adds: float) -> None:
        """Add work that no layer did, such as solving for a classifier, to the run's cost."""
        self.model.meter.other_multiply_adds += int(multiply_adds)

    def frozen_copy(self) -> Classifier:
        return copy.deepcopy(self.model).eval().requires_grad_(False)

    def new_model(self) -> Classifier:
        """A network like the run's first, with new random weights; a downloaded backbone has its
        pretrained ones. To train it, assign it to `model` or give it to an optimiser."""
        s, seed = self.settings, int(self.rng.integers(2**31))
        shape = None if s.is_pretrained else self.model.shape
        model = Classifier(s.model_copy(update={"seed": seed}), len(self.seen), shape)
        model.suit_user_plugins(s)
        with seeded(seed, "method's layers"):
            self.extend_model(model, s, self.options)
        model.backbone.meter = self._meter
        model.backbone.use_kernels(self.model.backbone.compiled)
        return model.to(self._stepper.images.device)

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        """The run's optimiser. Assign any other of `torch.optim` to replace it."""
        return self._stepper.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self.adopt_modules()
        remember_options(optimizer.param_groups)
        self._stepper.replace_optimizer(optimizer)
        chosen = own_modules.optimised(self)
        self._left_out = [parameter for parameter, _ in self._adopted if parameter not in chosen]
        self._adopted = []

    def optimize(self, groups: list[dict[str, Any]], **options: Any) -> None:
        """Start a new optimiser with these groups, and with no other parameter that exists now."""
        self.adopt_modules()
        self.optimizer = make_optimizer(self.model, self.settings, groups, **options)

    def reset_optimizer(self) -> None:
        """Make the optimiser as it was when new: no momentum, and its first rates and options."""
        self._stepper.begin_segment()  # a graph would go on using the old state
        self.optimizer.state.clear()
        for group in self.optimizer.param_groups:
            if "first" not in group:  # the method added it itself
                remember_options([group])
            for key in group.keys() - KEPT_ON_RESET:
                del group[key]
            group.update(group["first"])

    def scale_rates(self, factor: float) -> None:
        """Set each learning rate to this multiple of the one that it started at.

        If the settings give a schedule, that decides within a task's steps, and this does nothing.
        """
        for group in self.optimizer.param_groups if not self._on_schedule else ():
            group["lr"], group["scale"] = group["peak"] * factor, factor

    @contextlib.contextmanager
    def _scheduled(self, share: float) -> Iterator[None]:
        """For one step, run at this share of the rates with which the task began."""
        self._set_rates(share)
        self._on_schedule = True
        try:
            yield
        finally:
            self._on_schedule = False
            self._set_rates(1)

    def _set_rates(self, share: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = group.setdefault("peak", group["lr"]) * group.get("scale", 1) * share

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        """Look at the model without changing it or adding to its cost."""
        held = (self.model, *own_modules.network_attributes(self).values())
        layers = [layer for each in held if isinstance(each, nn.Module) for layer in each.modules()]
        learning = [layer for layer in layers if layer.training]
        try:
            with torch.no_grad(), self._meter.paused():
                for each in held:
                    if isinstance(each, nn.Module):
                        each.eval()
                yield
        finally:
            for layer in learning:
                layer.training = True
