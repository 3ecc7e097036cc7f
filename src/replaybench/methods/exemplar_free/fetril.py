"""FeTrIL (Petit et al., arXiv 2211.13131): a frozen backbone, and old classes made of new ones.

Each old class borrows the features of the new class whose mean is nearest, moved to its own mean.
Linear SVMs are then fitted afresh. Features are those of unaugmented images.
"""

import numpy as np
import torch
from pydantic import Field

from replaybench.core.batches import Batch
from replaybench.core.growing import Growing
from replaybench.declare import BaseOptions
from replaybench.methods.exemplar_free.protocol import EFC_ON_CIFAR, exemplar_free

ABOUT = exemplar_free(
    "FeTrIL",
    fixed={
        **{key: EFC_ON_CIFAR[key] for key in ("optimizer", "lr", "weight_decay")},
        "head": "unit",
        "head_lr": None,
        "freeze_backbone": True,
        "epochs": 1,
    },
    predicts_with_head=False,
    passes=1,
    colour="#e08214",
)


class Options(BaseOptions):
    """FeTrIL's hyperparameters."""

    c: float = Field(default=1.0, gt=0)
    """The SVMs' cost of a margin violation."""


def translate(
    features: np.ndarray, labels: np.ndarray, means: np.ndarray, old: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the new classes' features [n, d] and labels, then pseudo-features of `old` ones."""
    new, rows, names = np.unique(labels), [features], [labels]
    for label in old:
        nearest = new[np.linalg.norm(means[new] - means[label], axis=1).argmin()]
        rows.append(features[labels == nearest] - means[nearest] + means[label])
        names.append(np.full(len(rows[-1]), label))
    return np.concatenate(rows), np.concatenate(names)


class FeTrIL(Growing):
    """Linear SVMs on frozen features, with translated features for the old classes."""

    options: Options

    def setup(self) -> None:
        """Make room for each class's mean feature."""
        super().setup()
        self.means = np.zeros(self.model.head.weight.shape)

    def step(self, batch: Batch) -> None:
        """Do nothing: nothing is learned by gradient descent."""

    def end_segment(self) -> None:
        """Store the new classes' means, and refit the classifier."""
        with torch.no_grad():
            pieces = [self.model.features(chunk.x).cpu() for chunk in self.chunks(self.samples)]
        features, labels = torch.cat(pieces).double().numpy(), self.samples.labels
        for label in np.unique(labels):
            self.means[label] = features[labels == label].mean(0)
        self.fit(*translate(features, labels, self.means, np.flatnonzero(self.earlier)))

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        """Fit one-against-all SVMs to normalised features [n, d], and copy them into the head."""
        from sklearn.preprocessing import normalize
        from sklearn.svm import LinearSVC

        if len(classes := np.unique(labels)) == 1:
            return
        svm = LinearSVC(C=self.options.c, dual=False, tol=1e-4).fit(normalize(features), labels)
        rows = np.column_stack([svm.coef_, svm.intercept_])
        head = self.model.head
        fitted = torch.from_numpy(np.vstack([-rows, rows]) if len(classes) == 2 else rows)
        with torch.no_grad():
            head.weight[classes], head.bias[classes] = (
                part.to(head.weight) for part in (fitted[:, :-1], fitted[:, -1])
            )
