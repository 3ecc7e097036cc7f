"""Noise along the feature matrix's leading eigenvectors, and along the rest; and its spectrum.

Only the first can change a prediction: that is why EFC leaves the others free.
"""

from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from replaybench.core.fisher import feature_matrix
from replaybench.core.inputs import upload
from replaybench.core.probe import Probe, View
from replaybench.declare import About, BaseOptions, Settings
from replaybench.util.randomness import generator


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message unless the head is linear in the features."""
    if settings.head not in ("linear", "bias_free"):
        return "the probe perturbation needs 'head: linear' or 'head: bias_free'."
    return None


ABOUT = About("feature perturbation", refuse=refuse)


class Options(BaseOptions):
    """When the probe looks, and how much noise it adds."""

    tasks: PositiveInt = 3
    """It looks after each of this many first tasks."""
    scales: list[PositiveFloat] = [0.25, 0.5, 1.0]
    """The noise's length, as a share of the mean feature's."""


def split_directions(matrix: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the eigenvalues, falling; the leading `classes` - 1 eigenvectors; and the rest."""
    values, vectors = (part.flip(-1) for part in torch.linalg.eigh(matrix))
    return values, vectors[:, : classes - 1], vectors[:, classes - 1 :]


class Perturbation(Probe):
    """Measures which directions of the feature space the predictions depend on."""

    def __init__(self, view: View):
        super().__init__(view)
        self.options = view.method.settings.of("perturbation", Options)
        self.tasks: list[dict[str, Any]] = []

    @torch.no_grad()
    def end_segment(self) -> None:
        """Add noise in each subspace, and record how accuracy and probabilities change."""
        view, method = self.view, self.view.method
        stream, task, device = view.stream, method.segment.index, view.train.device
        if task >= self.options.tasks:
            return
        seen, head = upload(method.seen, device), method.model.head
        weights = head.weight[seen].double()
        bias = weights.new_zeros(len(weights)) if head.bias is None else head.bias[seen]
        ids = stream.ids[[0, *stream.segment_ends][task] : stream.segment_ends[task]]
        matrix = feature_matrix(view.features(view.train, ids), weights, bias)
        values, *subspaces = split_directions(matrix, len(weights))

        scored = method.seen[stream.scored_labels]
        features = view.features(view.held_out, stream.scored_ids[scored]).double()
        labels = upload(method.seen.cumsum()[stream.scored_labels[scored]] - 1, device)
        clean = (features @ weights.T + bias).softmax(1)
        rng = generator(method.settings.seed, "perturbation", task)
        found: dict[str, Any] = {"spectrum": [float(f"{value:.4g}") for value in values.tolist()]}
        for name, basis in zip(("leading", "rest"), subspaces, strict=True):
            if basis.numel():
                noise = (
                    upload(rng.standard_normal((len(features), basis.shape[1])), device) @ basis.T
                )
                noise *= features.norm(dim=1).mean() / noise.norm(dim=1, keepdim=True)
                moved = [
                    ((features + scale * noise) @ weights.T + bias).softmax(1)
                    for scale in self.options.scales
                ]
                found[name] = {
                    "drop": [_accuracy(clean, labels) - _accuracy(odds, labels) for odds in moved],
                    "change": [float((odds - clean).abs().sum(1).mean()) for odds in moved],
                }
        self.tasks.append(found)

    def result(self) -> dict[str, Any]:
        """Return the noise's scales, and each task's spectrum and measurements."""
        return {"scales": self.options.scales, "tasks": self.tasks}


def _accuracy(odds: Tensor, labels: Tensor) -> float:
    return float(100 * (odds.argmax(1) == labels).double().mean())
