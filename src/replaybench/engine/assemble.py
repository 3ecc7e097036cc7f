"""Create a method with the buffer and the selector that a run's settings name."""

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
    """Return an instance of the method `kind`, set up to train. `clock` times the selection."""
    settings = stepper.settings
    classes = stepper.model.head.out_features
    plugin = registry.method_of(settings)
    selector_plugin = registry.find("selector", settings.selector)
    selector_class: Any = selector_plugin.load(Selector)
    options = selector_plugin.options_for(settings)
    stepper.model.suit_user_plugins(settings)
    with seeded(settings.seed, "method's layers"):
        declared_class = plugin.load(Method)
        declared_class.extend_model(stepper.model, settings, plugin.options_for(settings))
        selector = selector_class(settings, classes, options, generator(settings.seed, "memory"))
        replay = generator(settings.seed, "replay")
        buffer = Buffer(settings.slots, selector, replay, clock, stepper.model.meter.paused)
        return kind(stepper, buffer, plugin.options_for(settings), plugin.about)
