"""Build the parts that a run's settings name."""

import time
from collections.abc import Callable
from typing import Any

from replaybench.core.buffer import Buffer
from replaybench.core.method import Method
from replaybench.core.selector import Selector
from replaybench.core.stepper import Stepper
from replaybench.models.backbone import seeded
from replaybench.plugins import registry
from replaybench.util.randomness import generator


def make_method(
    kind: type[Method], stepper: Stepper, clock: Callable[[], float] = time.perf_counter
) -> Method:
    """With its buffer and selector. `clock` times the selection."""
    settings, classes = stepper.settings, stepper.model.head.out_features
    chooser, part = registry.find("selector", settings.selector), registry.method_of(settings)
    chooser_kind: Any = chooser.load(Selector)
    options, rng = chooser.options_for(settings), generator(settings.seed, "memory")
    stepper.model.suit_user_plugins(settings)
    with seeded(settings.seed, "method's layers"):
        declared = part.load(Method)
        declared.extend_model(stepper.model, settings, part.options_for(settings))
        selector = chooser_kind(settings, classes, options, rng)
        replay = generator(settings.seed, "replay")
        buffer = Buffer(settings.slots, selector, replay, clock, stepper.model.meter.paused)
        return kind(stepper, buffer, part.options_for(settings), part.about)
