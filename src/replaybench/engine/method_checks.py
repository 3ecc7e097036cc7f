"""Stop a user's method that does not do what its code or its settings say."""

from replaybench.core import own_modules
from replaybench.core.method import Method
from replaybench.engine.curves import Curves
from replaybench.errors import ReplaybenchError
from replaybench.plugins import registry


def check_task(method: Method, curves: Curves, steps: int) -> None:
    """Raise an error if, in a task of `steps` steps, a method cannot learn or ignores a setting."""
    s, segment = method.settings, method.segment
    loss = curves.settle()["loss"]
    for name, parameters in own_modules.never_moved(method).items():
        if not any(parameter._version > 1 for parameter in parameters):  # moved by hand
            raise ReplaybenchError(
                f"{s.method}'s '{name}' gets gradients, but nothing moves it. Name it in the "
                "call of `optimize`, or freeze it with `requires_grad_(False)`."
            )
    points = zip(loss["step"], loss["value"], strict=True)
    values = {value for step, value in points if step > curves.last - steps}
    if values == {0} and not s.buffer and segment.classes.sum() == 1:
        raise ReplaybenchError(
            f"{s.method}'s loss is 0 throughout task {segment.index + 1}, which has one class, so "
            "it cannot learn that. Give each task two classes or more."
        )
    if segment.last or (segment.index and values):  # it may augment only what it replays
        _refuse_unused_augmentation(method)
        _refuse_unused_hooks(method)


def _refuse_unused_hooks(method: Method) -> None:
    for hook in "extra_loss", "before_update":
        is_defined = getattr(type(method), hook) is not getattr(Method, hook)
        if is_defined and not method._stepper.has_updated:
            raise ReplaybenchError(
                f"{method.settings.method}'s `{hook}` never runs, because only `self.update` calls "
                "it. Take the step through `self.update`, or move that code into your own step."
            )


def _refuse_unused_augmentation(method: Method) -> None:
    s = method.settings
    plugin = registry.method_of(s)
    augments_itself = plugin.about.augments or (plugin.host and plugin.about.schedule == "per_task")
    if s.augment and plugin.is_users and not augments_itself and not method._stepper.has_augmented:
        raise ReplaybenchError(
            f"'augment' is true, but {s.method} never uses an augmented image. Get its images from "
            "`self.examples(batch)` or `self.update`, or set 'augment: false'."
        )
