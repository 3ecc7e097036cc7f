"""Refuse initial weights that were trained on the images that would now score them."""

import functools
import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from replaybench.errors import ReplaybenchError
from replaybench.plan.sources import Sources, Weights
from replaybench.settings.datasets import Source


def refuse_leaking_weights(weights: Weights, source: Source, split: str, sources: Sources) -> None:
    """Raise an error if weights saved by an earlier run have seen this split's scored images.

    The earlier run's settings are checked first, since they show the fix. Any other overlap is
    found from the hashes of training images that the file stores.
    """
    metadata, name = _metadata(weights), Path(weights.path).name
    then = metadata.get("settings")
    if then and sources.is_same(then["dataset"], source.dataset):
        side = then.get("split_size") or then["image_size"]
        if source.drawn and side != source.sides[-1]:
            raise ReplaybenchError(
                f"{name} was trained on another split of {source.dataset}, and so on its test "
                f"images. Add 'split_size: {side}'."
            )
        if split == "validation" and then.get("split") != split:
            raise ReplaybenchError(
                f"{name} was trained on the validation images of {source.dataset} too. Train those "
                "weights with 'split: validation'."
            )
    for side, hashes in metadata.get("trained_on", {}).items():
        if leaked := sources.scored_hashes(source, int(side), split).intersection(hashes):
            raise ReplaybenchError(
                f"{name} was trained on at least {len(leaked)} of the {split} images of "
                f"{source.dataset}. Train those weights again, on this split of the data."
            )


@functools.cache
def _metadata(weights: Weights) -> dict[str, Any]:
    """Return what we stored with the weights; nothing if the file is not ours, or is not here."""
    try:
        with safe_open(weights.path, "numpy") as file:
            return json.loads((file.metadata() or {}).get("replaybench", "{}")).get("about", {})
    except (OSError, SafetensorError):
        return {}
