"""Weights from one of our runs must not have been trained on the images that now score them."""

import functools
import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from replaybench.errors import ReplaybenchError
from replaybench.plan.sources import Sources, Weights
from replaybench.settings.datasets import Source


def refuse_other_split(weights: Weights, source: Source, split: str, sources: Sources) -> None:
    """Their settings give the cure where one is known. Their traces find any other overlap."""
    about, name = _about(weights), Path(weights.path).name
    if (then := about.get("settings")) and sources.is_same(then["dataset"], source.dataset):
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
    for side, traces in about.get("trained_on", {}).items():
        if met := sources.scored(source, int(side), split).intersection(traces):
            raise ReplaybenchError(
                f"{name} was trained on at least {len(met)} of the {split} images of "
                f"{source.dataset}. Train those weights again, on this split of the data."
            )


@functools.cache
def _about(weights: Weights) -> dict[str, Any]:
    """Empty for a file that we did not write, or that is not here."""
    try:
        with safe_open(weights.path, "numpy") as file:
            return json.loads((file.metadata() or {}).get("replaybench", "{}")).get("about", {})
    except (OSError, SafetensorError):
        return {}
