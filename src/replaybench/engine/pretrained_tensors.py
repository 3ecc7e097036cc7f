"""Leave a pretrained model's unchanged tensors out of a run's weights, and put them back."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from replaybench.config.model_inputs import PINNED
from replaybench.core import state
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier
from replaybench.models.pretrained import revision
from replaybench.plugins import registry
from replaybench.settings import Settings
from replaybench.util.files import locate

SOURCE_SETTINGS = (
    "backbone",
    "input_size",
    "image_size",
    "decoder",
    "pooling",
    "prompt_pool",
    "seed",
)
"""The settings by which the model is loaded again."""
FEWEST_BYTES = 1024  # smaller tensors are always saved


def _digest(tensor: Tensor) -> str:
    flat = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return f"{hashlib.sha256(flat.data).hexdigest()[:20]}-{tensor.dtype}{list(tensor.shape)}"


def _by_digest(model: Classifier) -> dict[str, Tensor]:
    tensors = model.backbone.state_dict().items()
    added = "prompts", "keys"  # by `prompt_pool`, and so not pretrained
    return {_digest(t): t for key, t in tensors if t.nbytes >= FEWEST_BYTES and key not in added}


@dataclass(frozen=True)
class Pretrained:
    """The pretrained model that a run began with: how to load it, and its tensors' hashes."""

    source: dict[str, Any]
    digests: frozenset[str]

    @classmethod
    def of(cls, s: Settings, model: Classifier) -> Self:
        """Describe a model that has just been loaded with these settings."""
        file = s.backbone_weights and registry.user_files().name_of(Path(s.backbone_weights))
        settings = {key: getattr(s, key) for key in SOURCE_SETTINGS}
        source = {"settings": settings, "file": file, "revision": not file and revision(s.backbone)}
        return cls(source, frozenset(_by_digest(model)))

    @classmethod
    def left_out_of(cls, note: dict[str, Any]) -> Self:
        """Describe the model that another weights file refers to, from the note of `take_out`."""
        return cls(note["source"], frozenset(note["tensors"].values()))

    def take_out(self, weights: state.State) -> dict[str, Any] | None:
        """Delete the unchanged tensors from `weights`, and return a note for `read_weights`.

        If they are at most half of the bytes, delete nothing and return None.
        """
        large = {k: v for k, v in weights.items() if getattr(v, "nbytes", 0) >= FEWEST_BYTES}
        digests = {key: _digest(tensor) for key, tensor in large.items()}
        same = {key: digest for key, digest in digests.items() if digest in self.digests}
        if 2 * sum(large[key].nbytes for key in same) <= sum(v.nbytes for v in large.values()):
            return None  # so little that the file had better stand alone
        for key in same:
            del weights[key]
        return {"source": self.source, "tensors": same}


def read_weights(file: Path) -> tuple[state.State, dict[str, Any]]:
    """Return a weights file's tensors and metadata, with any pretrained tensors put back."""
    weights, about = state.load_weights(file)
    if note := about.get("pretrained"):
        source = note["source"]
        name = source["settings"]["backbone"]
        path = source["file"] and str(locate(source["file"], registry.user_files().root))
        settings = Settings.from_flat(
            source["settings"] | {"backbone_weights": path, "prompt_count": 1}
        )
        before = PINNED.get(name)
        PINNED[name] = source["revision"] or None
        try:
            tensors = _by_digest(Classifier(settings, classes=2))
        finally:
            PINNED[name] = before
        if not tensors.keys() >= set(note["tensors"].values()):
            raise ReplaybenchError(
                f"{file} holds only what its run changed, and {path or name} is no longer what "
                "that run began with. Put the earlier weights back."
            )
        weights |= {key: tensors[digest] for key, digest in note["tensors"].items()}
    return weights, about
