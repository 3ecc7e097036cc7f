"""Set up all that a run trains with, and save and restore it. `loop.py` does the training."""

import contextlib
import random
import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from replaybench.core import state
from replaybench.core.capture import CapturingStepper
from replaybench.core.inputs import inputs, with_own_input
from replaybench.core.method import Method
from replaybench.core.model_view import ModelView
from replaybench.core.probe import Probe, View
from replaybench.core.schedules import SCHEDULES
from replaybench.core.stepper import Stepper
from replaybench.data.cache import DatasetCache
from replaybench.data.features import Features
from replaybench.data.image_hashes import hash_training_images
from replaybench.engine import export
from replaybench.engine.adapted import AdaptedEvaluator
from replaybench.engine.assemble import make_method
from replaybench.engine.compute_limit import Allowance
from replaybench.engine.cost import Ledger
from replaybench.engine.curves import Curves
from replaybench.engine.evaluate import Evaluator
from replaybench.engine.peak_memory import PeakMemory
from replaybench.engine.start import AlreadyTrained, StartingWeights
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier
from replaybench.plugins import registry
from replaybench.plugins.loader import PluginModules
from replaybench.settings import Settings
from replaybench.settings.stream import REPEATS
from replaybench.streams.stream import Stream


@dataclass
class Progress:
    """How far a run has come."""

    segment: int = 0
    begun: bool = False
    """Whether the method's `begin_segment` has run for this segment."""
    segment_steps: int = 0
    steps: int = 0
    closing_steps: int = 0
    """How often the method's `end_segment` has yielded, over all segments."""
    samples: int = 0
    distinct_labels: int = 0
    """The sum, over all batches, of the number of classes in each."""
    train_seconds: float = 0.0
    eval_seconds: float = 0.0


class RunState:
    """A run's model, method, schedule, evaluator and counters.

    Args:
        settings: The run's settings.
        cache: The dataset.
        stream: The order in which the training images arrive, and the images to evaluate on.
        device: Where to train.
        execution: "eager", "compiled" (CPU kernels) or "captured" (CUDA graphs). The run is eager
            instead if any of its plugins needs that.
        features: A frozen encoder's stored features, if the run uses any.
        parent: The folder of the run whose weights this one starts from, if it has one.
        sharing: Whether other runs train on the same GPU. Its time and peak memory then cannot be
            told from theirs, and are not reported.
        modules: The import of the user's plugins to use; by default, a new one.
    """

    def __init__(
        self,
        settings: Settings,
        cache: DatasetCache,
        stream: Stream,
        device: torch.device,
        execution: str,
        features: Features | None = None,
        parent: Path | None = None,
        sharing: bool = False,
        modules: PluginModules | None = None,
    ):
        self.peak_memory = PeakMemory(device, sharing)
        self.modules = modules or registry.modules_for(registry.of_run(settings))
        self.settings = with_own_input(settings)
        self.stream = stream
        self.device = device
        self.features = features
        self.sharing = sharing
        self.class_names = cache.class_names
        self.true_labels = cache.labels["train"]
        """The dataset's label for each sample id, before any label noise."""
        if REPEATS in registry.find("scenario", settings.scenario).about.provides:
            self.true_labels = np.tile(self.true_labels, settings.tasks)
        self.progress = Progress()
        alone_on_gpu = device.type == "cuda" and not sharing
        self._clock = _time_after_queued_work if alone_on_gpu else time.perf_counter
        self._has_user_plugins = any(plugin.is_users for plugin in registry.of_run(settings))
        self._baseline = state.Baseline()
        with self.modules.entered():
            self._reseed("setup")
            for file in list(self.modules.plugins):
                self.modules.load(file)
            self._set_up(cache, execution, parent)
            self._take_baseline()

    def _set_up(self, cache: DatasetCache, execution: str, parent: Path | None) -> None:
        settings, stream, features = self.settings, self.stream, self.features
        plugin = registry.method_of(settings)
        self._is_users_method = any(each.is_users for each in plugin.lineage)
        self.start = StartingWeights(settings, parent, len(stream.segment_ends))
        if self.start.inherited and not self.start.from_host:
            stream.require_every_class(settings.method)
        schedule_class = SCHEDULES[plugin.about.schedule]
        self.schedule = schedule_class(stream, settings, plugin.about, self.start.inherited)
        model = self.start.model(len(stream.class_order), features).to(self.device)

        used = np.concatenate([stream.ids, stream.unlabelled_ids])
        self._trained_on = hash_training_images(cache.images["train"], used, self.start.trained_on)
        train = self._held_out = inputs(cache, features, "train", settings, self.device)
        if settings.split == "test":
            self._held_out = inputs(cache, features, "test", settings, self.device)

        method_class = self._method_class(plugin)
        probe_classes = {name: registry.find("probe", name).load(Probe) for name in settings.probes}
        plugins: list[Any] = [method_class, model.backbone, *probe_classes.values()]
        if not train.resident or not all(execution in each.executions for each in plugins):
            execution = "eager"
        if execution == "captured" and method_class.before_update is not Method.before_update:
            execution = "eager"  # that hook is free to decide on the host
        self._execution = execution
        model.backbone.use_kernels(execution == "compiled")
        stepper_class = CapturingStepper if execution == "captured" else Stepper
        self.stepper = stepper_class(model, train, settings)

        self._plain_outline = export.outline_of(model)
        self.method = make_method(method_class, self.stepper, self._clock)
        self.ledger = Ledger(self.method, plugin.uses_public_api and not self.start.from_host)
        self.allowance = Allowance(settings, self.ledger)
        if settings.compute:
            self.method._affordable_updates = self.allowance.updates
        self.method.buffer.selector.model_view = ModelView(
            present=lambda: self.model,
            images=train,
            settings=settings,
            competing=self.method.competing,
            observed=self.method.observed,
            encoded=features.vectors if features else None,
        )

        evaluator_class = Evaluator if settings.adapter == "none" else AdaptedEvaluator
        self.evaluator = evaluator_class(self._held_out, stream, settings, self.stepper)
        self.curves = Curves(self.stepper, sum(self.schedule.steps))
        view = View(self.method, stream, train, self._held_out, self.true_labels)
        self.probes: dict[str, Probe] = {name: kind(view) for name, kind in probe_classes.items()}

    def _method_class(self, plugin: registry.Plugin) -> type[Method]:
        """Return the method to run. A test-time adapter's run reads its models from its parent."""
        method_class: type[Method] = plugin.load(Method)
        if not self.start.from_host:
            return method_class
        if export.has_own_predict(method_class):
            raise ReplaybenchError(
                f"an adapter works on the head, and {self.settings.method} has its own `predict`. "
                "Put its layers into the model, or remove 'adapter'."
            )
        return AlreadyTrained

    def _take_baseline(self) -> None:
        """Note what the run holds once it is set up, which later snapshots may leave out."""
        self._namespaces = state.namespaces_of(self.modules)
        with contextlib.suppress(state.UnsaveableError):
            self.snapshot()
        if isinstance(self.stepper, CapturingStepper):
            mutable = {"method": self.method, "stepper": self.stepper, **self._namespaces}
            self.stepper.serve(mutable, self._baseline)

    def _reseed(self, moment: str) -> None:
        """Seed the global generators from the run's progress, since no checkpoint holds them."""
        now = self.progress
        place = self.settings.seed, moment, now.segment, now.steps, now.closing_steps
        seed = zlib.crc32(repr(place).encode())
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        if self._has_user_plugins:  # built-in plugins use neither
            random.seed(seed)
            np.random.seed(seed)

    @property
    def model(self) -> Classifier:
        """The method's present model."""
        return self.method.model

    @property
    def execution(self) -> str:
        """How steps are run now. A run whose graphs have failed goes on as "eager"."""
        return self._execution if getattr(self.stepper, "capturing", True) else "eager"

    @property
    def captured_share(self) -> float | None:
        """The share of the updates so far that were replayed from a CUDA graph, if any could be."""
        if not isinstance(self.stepper, CapturingStepper) or not self.stepper.updates:
            return None
        return round(self.stepper.replayed / self.stepper.updates, 4)

    @property
    def needs_method_to_load(self) -> bool:
        """Whether the saved weights need the method's state as well as a plain model's."""
        return export.needs_method(self.method, self._plain_outline)

    def _checkpointed(self) -> dict[str, Any]:
        return {
            "progress": self.progress,
            "method": self.method,
            "stepper": self.stepper,
            "schedule": self.schedule,
            "evaluator": self.evaluator,
            "curves": self.curves,
            "ledger": self.ledger,
            "allowance": self.allowance,
            f"peak_memory.{self.device.type}": self.peak_memory,
            **{f"probe.{name}": probe for name, probe in self.probes.items()},
            **self._namespaces,
        }

    def snapshot(self) -> state.State:
        """Return a copy of all the run's state, for a checkpoint."""
        with self.modules.entered():
            self.evaluator.settle()
            self.curves.settle()
            gradients = self._has_user_plugins  # which may add them up over several steps
            return state.snapshot(self._checkpointed(), self._baseline, gradients)

    def restore(self, saved: state.State) -> None:
        """Go back to a snapshot, which may be from another device or execution mode."""
        impossible = []
        if self._execution != "compiled":
            impossible.append("compiled")
        if self.device.type != "cuda":
            impossible.append("capturable")
        with self.modules.entered():
            state.restore(self._checkpointed(), saved, self.device, without=impossible)
            self.method.adopt_modules()
        if f"peak_memory.{self.device.type}" not in saved:  # it began on another kind of device
            self.peak_memory.most_bytes = None

    def weights_digest(self) -> str:
        """Return a hash of the present weights of the model and of the method's own modules."""
        with self.modules.entered():
            return export.digest_of(self.method, with_method=True)

    def save_weights(self, file: Path, settings: Settings, run_id: str | None = None) -> None:
        """Save the model for `load_model`, and for runs that start from this one.

        `settings` are as the user gave them.
        """
        looked_up = {key: getattr(self.settings, key) for key in ("input_size", "resize")}
        about = {
            "run_id": run_id,
            "settings": settings.flat() | looked_up,
            "class_order": self.stream.class_order.tolist(),
            "dataset_classes": int(self.true_labels.max()) + 1,
            "class_names": self.class_names,
            "moments": self._held_out.moments,
            "trained_on": self._trained_on,
        }
        # Loading the model back imports the user's plugins again, which could disturb training.
        test = not self._has_user_plugins or self.progress.segment == len(self.schedule.steps)
        with self.modules.entered():
            x = self._held_out.gather(torch.from_numpy(self.stream.scored_ids[:8]).to(self.device))
            held = {"method": self.method, **self._namespaces} if self.needs_method_to_load else {}
            attributes = state.snapshot(held, self._baseline, partial=self._has_user_plugins)
            export.save(self.method, attributes, about, x, file, self.start.pretrained, test)


def _time_after_queued_work() -> float:
    torch.cuda.current_stream().synchronize()
    return time.perf_counter()
