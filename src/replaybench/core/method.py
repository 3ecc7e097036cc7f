"""The base class of all continual-learning methods."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replaybench.core import optimizers, own_modules
from replaybench.core.batches import Batch, Examples, Position, Segment
from replaybench.core.buffer import Buffer
from replaybench.core.herding import herd, unit_rows
from replaybench.core.losses import cross_entropy
from replaybench.core.nearest_mean import NearestMean
from replaybench.core.stepper import Loss, Stepper, autocast, repeatable_attention
from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Backbone, Meter, seeded
from replaybench.models.classifier import Classifier
from replaybench.plugins import registry
from replaybench.plugins.declarations import About
from replaybench.settings import Settings
from replaybench.util.randomness import generator


class Method:
    """The base class of a continual-learning method.

    Override `learn`. In it, either hand a loss and its inputs to `update`, or take the step in
    plain PyTorch, with `examples` and `optimizer`. Create state in `setup`, not in `__init__`.

    All attributes are saved in checkpoints. Modules and parameters among them are moved to the
    device and, unless frozen, are trained and saved as the model is.

    In shapes, `n` counts samples and `classes` all classes of the run, seen or not. A label is
    the rank of its class in the run's class order.
    """

    executions: tuple[str, ...] = ("eager", "compiled", "captured")
    """How it may be run: as plain PyTorch, on our CPU kernels, and as CUDA graphs."""
    other_bytes = 0
    """Memory that it needs and does not hold as tensors or arrays, to be added to `memory_mb`."""
    offers_batches = True
    """Whether each incoming batch is offered to the buffer. If not, the method fills it itself."""
    segment: Segment
    """The present task: its `index`, its `classes` as a mask, and whether it is the `last`."""
    position: Position
    """The present step: its `epoch`, its `number` in that, and its `step` of the task's `steps`."""

    # These refer to modules and parameters that are held elsewhere.
    _bookkeeping = "_own", "_adopted", "_left_out", "_held"
    # Checkpoints leave these out.
    _unsaved = """segment position device _stepper _about _own _adopted _meter _on_schedule
        _updating _affordable_updates""".split()
    _on_schedule = False  # the settings' schedule decides the learning rate now
    _updating = False  # `update` is running
    _affordable_updates: Callable[[Position], Iterable[None]]  # given if `compute` is set

    def __init__(self, stepper: Stepper, buffer: Buffer, options: Any, about: About):
        self._stepper = stepper
        self._about = about
        self._meter = stepper.model.meter
        self.settings = stepper.settings
        """The run's settings, such as `lr` and `replay_batch_size`."""
        self.device = stepper.images.device
        """The device that the run trains on."""
        self.options = options
        """The method's own options: an instance of its file's `Options`."""
        self.model = stepper.model
        """The network. It has a `backbone`, a `head` with a row for each class, and `features`."""
        self.buffer = buffer
        """The replay buffer."""
        self.rng = generator(self.settings.seed, "method")
        """A seeded NumPy generator for the method's own random choices."""
        self.seen = np.zeros(self.model.head.out_features, bool)
        """A mask `[classes]` of the classes seen so far, including the incoming batch's."""
        self._own: dict[str, own_modules.Network] = {}
        self._learned: list[str] = []  # the attributes that have ever been trainable
        self._adopted: list[tuple[nn.Parameter, bool]] = []  # each with its `requires_grad`
        self._left_out: list[Tensor] = []  # of an optimiser that the method chose itself
        self._held: dict[Tensor, tuple[Tensor, Tensor]] = {}  # each with a mask and fixed values
        self._is_users = registry.method_of(self.settings).uses_public_api

        overrides_step = type(self).step is not Method.step
        if overrides_step and (self.settings.repeats > 1 or self.settings.compute):
            key = "compute" if self.settings.compute else "repeats"
            raise ReplaybenchError(f"{self.settings.method} takes its own steps. Remove '{key}'.")
        if self.settings.predictor == "nearest_mean":
            self.class_means = NearestMean(len(self.seen), self.model.backbone.dimension)
            """With `predictor: nearest_mean`, the classifier that `predict` uses."""
        buffer.is_offered_batches = self.offers_batches
        if type(self).before_update is not Method.before_update:
            stepper._before_step = self.before_update
        self.setup()
        self.adopt_modules()
        optimizers.remember_options(self.optimizer.param_groups)
        if not self._is_users:  # a user's method has all of its operations counted instead
            for value in self._own.values():
                if isinstance(value, nn.Module):
                    own_modules.count_work(value, self._meter)

    def adopt_modules(self) -> None:
        """Move new or replaced layers to the device, and add them to the optimiser.

        The training loop calls this, so a method need not.
        """
        if not isinstance(self.model, Classifier) or not isinstance(self.model.backbone, Backbone):
            raise ReplaybenchError(
                f"{self.settings.method} has replaced the model, or its backbone, by another kind "
                "of module. Change the model's layers instead, or derive from Backbone."
            )
        if self.model.frozen:  # a layer starts in train mode, where BatchNorm's statistics move
            self.model.backbone.eval()
        if others := own_modules.other_optimizers(self):
            optimizers.give_up_added(self.optimizer, own_modules.parameters_in(*others))
        networks = own_modules.network_attributes(self)
        parameters = own_modules.parameters_of(self.model, *networks.values())
        before = [(id(parameter), trainable) for parameter, trainable in self._adopted]
        if before == [(id(parameter), parameter.requires_grad) for parameter in parameters]:
            return

        self._stepper.replace_model(self.model)
        for layer in self.model.backbone.modules():  # only the outermost backbone counts a pass
            if isinstance(layer, Backbone) and layer.meter is self._meter:
                layer.meter = Meter()
        self.model.backbone.meter = self._meter
        for network in self.model, *networks.values():
            own_modules.move_to(network, self.device)
        for name in own_modules.learning_attributes(self):
            if name not in self._learned:
                self._learned.append(name)
        self._own = {name: value for name, value in networks.items() if name in self._learned}
        replaced = {parameter for parameter, _ in self._adopted} - set(parameters)
        optimizers.remove_parameters(self.optimizer, replaced)
        self._adopted = [(parameter, parameter.requires_grad) for parameter in parameters]
        self._optimise_new_parameters()

    def _optimise_new_parameters(self) -> None:
        s = self.settings
        known = own_modules.optimised(self).union(self._left_out)
        head = set(self.model.head.parameters())
        new = [p for p in self.parameters() if p.requires_grad and p not in known]
        optimizers.add_parameters(self.optimizer, [p for p in new if p not in head], s.lr)
        optimizers.add_parameters(self.optimizer, [p for p in new if p in head], s.head_lr or s.lr)

    @property
    def own_modules(self) -> dict[str, nn.Module | nn.Parameter]:
        """The modules and parameters that are trained beside the model, by attribute name."""
        return self._own

    def parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the model and of `own_modules`, each once."""
        return list(dict.fromkeys(own_modules.parameters_of(self.model, *self._own.values())))

    @classmethod
    def extend_model(cls, model: Classifier, settings: Settings, options: Any) -> None:
        """Override this to change the model's layers, in place, before anything else sees them.

        Unlike `setup`, it also runs when a test-time adapter scores the method's saved models.

        Args:
            model: The new network.
            settings: The run's settings.
            options: The method's options.
        """

    def setup(self) -> None:
        """Override this to create the method's state. It runs once, before the first task."""

    def begin_segment(self) -> None:
        """Override this to act before each task, which `self.segment` describes."""

    def step(self, batch: Batch) -> None:
        """Mark a batch's classes as seen, call `learn`, and then offer the batch to the buffer.

        Most methods override `learn` instead. One that overrides this cannot be used with the
        settings `repeats` and `compute`.

        Args:
            batch: The incoming samples.
        """
        self.seen[batch.labels] = True
        s = self.settings
        warming_up = s.warm_first_task and self.segment.index == 0
        repeats = range(1 if warming_up else s.repeats)
        logits, updated = None, False
        for _ in self._affordable_updates(self.position) if s.compute else repeats:
            logits = self.update(self.plain_loss, batch) if warming_up else self.learn(batch)
            updated = True
        if self.buffer.logits is None:
            logits = None
        elif not updated:
            with torch.no_grad():
                chunks = self.chunks(batch, augmented=True)
                logits = torch.cat([self.model(chunk.x) for chunk in chunks])
        if self.offers_batches and (self.position.epoch == 0 or logits is not None):
            self.buffer.offer(batch, logits=logits)

    def learn(self, batch: Batch) -> Tensor | None:
        """Override this to train on one incoming batch.

        Args:
            batch: The incoming samples' ids and labels. `update` or `examples` gives their images.

        Returns:
            The batch's logits `[n, classes]` if `buffer.keep_logits` was called. Otherwise the
                value is ignored.
        """
        raise NotImplementedError

    def extra_loss(self, batches: list[Examples]) -> Tensor | float:
        """Override this to add a term to every loss of `update`, including a wrapped method's.

        Args:
            batches: The non-empty batches that the loss was given, in order.

        Returns:
            A scalar.
        """
        return 0.0

    def before_update(self) -> None:
        """Override this to change the gradients in `update`, before it clips them and steps."""

    def after_update(self) -> None:
        """Override this to act after each step of the optimiser."""

    def end_segment(self) -> Iterator[None] | None:
        """Override this to act after each task, before it is evaluated.

        For long work, make it a generator. The run may be checkpointed at each `yield`. A resumed
        run calls this again, so keep the progress in attributes.
        """
        return None

    def prepare_to_predict(self) -> None:
        """Override this to act before each evaluation, in eval mode and without gradients."""
        if self.settings.predictor == "nearest_mean":
            chunks = self.chunks(self.memory())
            self.class_means.fit((self.model.features(chunk.x), chunk.y) for chunk in chunks)

    def predict(self, x: Tensor) -> Tensor:
        """Score images at test time. Override this if the head is not what predicts.

        Args:
            x: Normalised images `[n, 3, side, side]`.

        Returns:
            Scores `[n, classes]`, of which the highest is the prediction.
        """
        if self.settings.predictor == "nearest_mean":
            return self.class_means(self.model.features(x))
        return self.model(x)

    @property
    def predicts_plainly(self) -> bool:
        """Whether predictions are simply the model's output, so that scoring can be a graph."""
        kind = type(self)
        return (
            self.settings.predictor == "head"
            and kind.predict is Method.predict
            and kind.prepare_to_predict is Method.prepare_to_predict
        )

    def competing(self, labels: np.ndarray) -> np.ndarray:
        """Return the classes over which a selector should compute these samples' losses.

        Args:
            labels: The samples' labels `[n]`.

        Returns:
            A mask `[n, classes]`. By default it is true everywhere.
        """
        return np.ones((len(labels), len(self.seen)), bool)

    def replay_weights(self, *draws: Batch) -> np.ndarray | None:
        """Return the weights that the selector has given to replayed samples.

        Args:
            *draws: Batches from the buffer, with `n` samples in all.

        Returns:
            Weights `[n]`, or None if the selector weighs all samples alike.
        """
        slots = np.concatenate([draw.slots for draw in draws])
        return self.buffer.weights[slots] if self.buffer.selector.weighs else None

    def memory(self) -> Batch:
        """Return the stored samples. Override this if you keep exemplars outside the buffer."""
        return self.buffer.contents()

    def export(self) -> Classifier:
        """Return the model to save, whose outputs rank the classes as `predict` does.

        Override this together with `predict`, if a plain model can stand in for that.
        """
        return self.model

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """Return the run's nominal cost in forward passes of one image, for the metric `tflops`.

        `About.passes` is the cost of a sample when the incoming and replayed batches are equal in
        size: 3 passes are its own, and the rest are for replay. Without it, this is the number of
        passes really made.

        Args:
            samples: How many incoming samples the run has seen.
            evaluations: How many times it was evaluated.
        """
        if self._about.passes is None:
            return self.model.meter.passes
        replay_share = self.settings.replay_batch_size / self.settings.batch_size
        return samples * (3 + (self._about.passes - 3) * replay_share)

    def update(self, loss: Loss, *arguments: Any, clip: float | None = None) -> Tensor | None:
        """Take one optimiser step on `loss(*arguments)`.

        Args:
            loss: Returns a scalar loss, or a pair of that and a tensor to hand back.
            *arguments: Each `Batch` reaches `loss` as freshly augmented `Examples`, each NumPy
                array as a tensor on the device, and anything else as it is.
            clip: If given, the gradient's total norm is clipped to this.

        Returns:
            The second item of the pair, detached; or None if `loss` returns only the loss.
        """
        if self._is_users:
            self.adopt_modules()
        if type(self).extra_loss is not Method.extra_loss:
            loss = self._with_extra(loss)
        self._updating = self._stepper.has_updated = True
        try:
            result = self._stepper.update(loss, arguments, clip)
        finally:
            self._updating = False
        self._finish_update()
        return result

    def _finish_update(self) -> None:
        """Put back the entries that `hold` has frozen, and call `after_update`."""
        for parameter, (mask, values) in self._held.items():
            parameter.detach().copy_(torch.where(mask, values, parameter.detach()))
        self.after_update()

    def _with_extra(self, loss: Loss) -> Loss:
        @functools.wraps(loss)
        def both(*arguments: Any) -> Any:
            result = loss(*arguments)
            batches = [each for each in arguments if isinstance(each, Examples) and len(each.y)]
            extra = self.extra_loss(batches)
            if isinstance(result, tuple):
                return result[0] + extra, result[1]
            return result + extra

        return both

    def hold(self, parameter: Tensor, mask: Tensor | np.ndarray) -> None:
        """Freeze some entries of a parameter at their present values, until `release`.

        They are put back after each step, so momentum and weight decay cannot move them either.

        Args:
            parameter: A parameter of the model or of the method.
            mask: True for the entries to freeze. Its shape is that of the parameter's first axes,
                such as `[classes]` for rows of the head. It is added to any earlier mask.
        """
        mask = torch.as_tensor(mask, dtype=torch.bool, device=parameter.device)
        other_axes = (1,) * (parameter.ndim - mask.ndim)
        mask = mask.reshape(mask.shape + other_axes).clone()
        if parameter in self._held:
            mask = mask | self._held[parameter][0]
        self._held[parameter] = mask, parameter.detach().clone()

    def release(self, parameter: Tensor) -> None:
        """Let all entries of a parameter be trained again.

        Args:
            parameter: One that was given to `hold`. Any other is ignored.
        """
        self._held.pop(parameter, None)

    def log(self, **values: Any) -> None:
        """Add values to the run's curves, without waiting for the device. It works in a loss too.

        Args:
            **values: Numbers, arrays or tensors of any shape, by the name of their curve. Their
                means are logged. The names `loss`, `step` and `acc` are reserved.
        """
        for name, value in values.items():
            if name in ("loss", "step", "acc") or not name.replace("/", "_").isidentifier():
                raise ReplaybenchError(f"'{name}' cannot be logged. Choose another name.")
            self._stepper.log(name, value)

    def plain_loss(self, incoming: Examples) -> tuple[Tensor, Tensor]:
        """Compute the cross-entropy over all classes, as a loss for `update`.

        Args:
            incoming: The images and labels.

        Returns:
            The scalar loss, and the logits `[n, classes]`.
        """
        (logits,) = self.model.logits_apart(incoming)
        return cross_entropy(logits, incoming.y), logits

    def examples(self, batch: Batch) -> Examples:
        """Load a batch's images and labels onto the device, augmented afresh at every call.

        Args:
            batch: The samples. Pass `batch.plain()` for unaugmented images.

        Returns:
            Images `x` of shape `[n, 3, side, side]`, and labels `y` of shape `[n]`.
        """
        if self._is_users and not self._updating:
            self.adopt_modules()
        return self._stepper.examples(batch)

    @contextlib.contextmanager
    def autocast(self) -> Iterator[None]:
        """Return a context in which forward passes outside `update` have the run's `precision`."""
        self._stepper.has_autocast = True
        device = self.device
        with autocast(self.settings, device), repeatable_attention(device.type == "cuda"):
            yield

    def chunks(
        self, batch: Batch, size: int | None = None, augmented: bool = False
    ) -> Iterator[Examples]:
        """Yield a large batch's images and labels in pieces, in order.

        Args:
            batch: The samples.
            size: Samples per piece. By default, what suits a forward pass without gradients.
            augmented: Whether to augment the images, as `examples` does.
        """
        return self._stepper.chunks(batch if augmented else batch.plain(), size)

    def herded(self, batch: Batch, count: int) -> Batch:
        """Choose exemplars by herding: in each class, those whose mean feature stays nearest.

        Args:
            batch: The candidates.
            count: How many to choose of each class. `buffer_per_class`, if set, limits it.

        Returns:
            The chosen samples, class by class, each class in the order of choice.
        """
        count = min(count, self.settings.buffer_per_class or count)
        kept = batch[:0]
        for label in np.unique(batch.labels):
            of_class = batch[batch.labels == label]
            with self.observed():
                chunks = self.chunks(of_class)
                features = torch.cat([self.model.features(chunk.x) for chunk in chunks])
            order = herd(unit_rows(features.double().cpu().numpy()))
            kept += of_class[np.array(list(itertools.islice(order, count)), int)]
        return kept

    def charge(self, multiply_adds: float) -> None:
        """Add work that no layer did, such as solving a linear system, to the run's cost.

        Args:
            multiply_adds: The number of multiply-add operations.
        """
        self.model.meter.other_multiply_adds += int(multiply_adds)

    def frozen_copy(self) -> Classifier:
        """Return a copy of the model in eval mode and without gradients, to use as a teacher."""
        return copy.deepcopy(self.model).eval().requires_grad_(False)

    def new_model(self) -> Classifier:
        """Return a network like the run's initial one, with new random weights.

        A backbone that was downloaded, or given as a module, has the weights that it came with. To
        train the network, assign it to `model` or give it to an optimiser.
        """
        s = self.settings
        seed = int(self.rng.integers(2**31))
        shape = None if s.is_pretrained else self.model.shape
        model = Classifier(s.model_copy(update={"seed": seed}), len(self.seen), shape)
        model.suit_user_plugins(s)
        with seeded(seed, "method's layers"):
            self.extend_model(model, s, self.options)
        model.backbone.meter = self._meter
        model.backbone.use_kernels(self.model.backbone.compiled)
        return model.to(self.device)

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        """The run's optimiser. Assign any other of `torch.optim` to replace it."""
        return self._stepper.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self.adopt_modules()
        optimizers.remember_options(optimizer.param_groups)
        self._stepper.replace_optimizer(optimizer)
        chosen = own_modules.optimised(self)
        self._left_out = [parameter for parameter, _ in self._adopted if parameter not in chosen]
        self._adopted = []

    def optimize(self, groups: list[dict[str, Any]], **options: Any) -> None:
        """Replace the optimiser by a new one of the kind that the settings name.

        Args:
            groups: Parameter groups, as for `torch.optim`. Other parameters that exist now are no
                longer trained. Those made later are added as usual.
            **options: Further arguments for Adam or AdamW, such as `betas`. SGD ignores them.
        """
        self.adopt_modules()
        self.optimizer = optimizers.make_optimizer(self.model, self.settings, groups, **options)

    def reset_optimizer(self) -> None:
        """Clear the optimiser's momentum and other state, and restore its initial options."""
        self._stepper.begin_segment()  # a graph would go on using the old state
        optimizers.reset(self.optimizer)

    def scale_rates(self, factor: float) -> None:
        """Set each learning rate to a multiple of the one that it started at.

        If the settings give a schedule, a call from within a step does nothing.

        Args:
            factor: The multiple. It replaces any earlier one.
        """
        if self._on_schedule:
            return
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
            group["scale"] = factor

    @contextlib.contextmanager
    def _scheduled(self, factor: float) -> Iterator[None]:
        """Multiply every optimiser's learning rates by the schedule's factor, for one step."""
        for optimizer in self.optimizer, *own_modules.other_optimizers(self):
            optimizers.set_rates(optimizer, factor)
        self._on_schedule = True
        try:
            yield
        finally:
            self._on_schedule = False
            for optimizer in self.optimizer, *own_modules.other_optimizers(self):
                optimizers.set_rates(optimizer, 1)

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        """Return a context with the networks in eval mode, no gradients and no cost counted."""
        networks = self.model, *own_modules.network_attributes(self).values()
        modules = [network for network in networks if isinstance(network, nn.Module)]
        in_train_mode = [layer for each in modules for layer in each.modules() if layer.training]
        try:
            with torch.no_grad(), self._meter.paused():
                for module in modules:
                    module.eval()
                yield
        finally:
            for layer in in_train_mode:
                layer.training = True
