"""How well the final backbone, frozen, separates the order's last classes, which it never met."""

from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch.nn import functional

from replaybench.core.inputs import upload
from replaybench.core.probe import Probe, View
from replaybench.data.cache import by_label
from replaybench.declare import About, BaseOptions, Settings
from replaybench.models.backbone import seeded
from replaybench.util.randomness import generator


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message if the run leaves too few classes unseen."""
    if settings.options["linear_probe.classes"] > classes - settings.classes_met(classes):
        return (
            "the probe linear_probe needs classes that the run never meets. Set "
            "'stop_after_task', or lower 'linear_probe.classes'."
        )
    return None


ABOUT = About("linear probe", refuse=refuse, metrics=("probe_acc",))


class Options(BaseOptions):
    """The number of unseen classes, and the schedule of their linear classifier."""

    classes: int = Field(default=50, ge=2)
    epochs: PositiveInt = 50
    lr: float = Field(default=1e-3, gt=0)


class LinearProbe(Probe):
    """Measures transfer, by training a linear classifier on the final features."""

    def __init__(self, view: View):
        super().__init__(view)
        self.options = view.method.settings.of("linear_probe", Options)
        self.accuracy: float | None = None

    def end_segment(self) -> None:
        """After the last segment, train and test the classifier on the unseen classes."""
        view, own = self.view, self.options
        stream, settings, device = view.stream, view.method.settings, view.train.device
        if not view.method.segment.last:
            return
        classes = by_label(view.train_labels, stream.class_order[-own.classes :])
        if settings.split == "validation":
            classes = [np.setdiff1d(ids, stream.scored_ids) for ids in classes]
        classes = [ids[: settings.train_per_class] for ids in classes]
        x = view.features(view.train, np.concatenate(classes))
        y = upload(np.repeat(np.arange(own.classes), [len(ids) for ids in classes]), device)

        with seeded(settings.seed, "linear probe"):
            head = torch.nn.Linear(x.shape[1], own.classes).to(device)
        optimizer, rng = (
            torch.optim.Adam(head.parameters(), own.lr),
            generator(settings.seed, "linear probe"),
        )
        for _ in range(own.epochs):
            for rows in upload(rng.permutation(len(x)), device).split(settings.batch_size):
                optimizer.zero_grad()
                functional.cross_entropy(head(x[rows]), y[rows]).backward()
                optimizer.step()

        labels = stream.scored_labels - (len(stream.class_order) - own.classes)
        guesses = head(view.features(view.held_out, stream.scored_ids[labels >= 0])).argmax(1)
        self.accuracy = float(100 * np.mean(guesses.cpu().numpy() == labels[labels >= 0]))

    def result(self) -> dict[str, Any]:
        """Return the classifier's accuracy, in per cent."""
        return {"probe_acc": self.accuracy}
