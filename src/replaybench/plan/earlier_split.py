"""Weights from one of our runs must not have been trained on the images that now test them."""

import functools
import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from replaybench.errors import ReplaybenchError
from replaybench.plan.sources import Sources, Weights
from replaybench.spec.catalog import Source


def refuse_other_split(weights: Weights, source: Source, sources: Sources) -> None:
    about = _about(weights) if source.drawn else {}
    if not (then := about.get("settings")) or not sources.is_same(then["dataset"], source.dataset):
        return
    side, split_side = then["image_size"], then.get("split_size")
    leak = f"{Path(weights.path).name} was trained on another split of {source.dataset}, and so on"
    if "data" in about:
        if about["data"] != sources.source(source.dataset, side, split_side).fingerprint:
            raise ReplaybenchError(
                f"{leak} some of its test images: the data has changed since. Train those weights "
                "again, or give the data a test split of its own."
            )
    if (split_side or side) != source.sides[-1]:
        raise ReplaybenchError(f"{leak} its test images. Add 'split_size: {split_side or side}'.")


@functools.cache
def _about(weights: Weights) -> dict[str, Any]:
    """Empty for a file that we did not write, or that is not here."""
    try:
        with safe_open(weights.path, "numpy") as file:
            return json.loads((file.metadata() or {}).get("replaybench", "{}")).get("about", {})
    except (OSError, SafetensorError):
        return {}
