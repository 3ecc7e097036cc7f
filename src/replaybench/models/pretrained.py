"""Locate a pretrained model's downloaded files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import torch

from replaybench.config.model_inputs import TORCHVISION_ENCODER, repository, wanted_revision
from replaybench.settings import sizes


def snapshot(name: str) -> Path | None:
    """Return the folder of Hugging Face's cache that holds the model's weights, if any does."""
    if not (source := repository(name)):
        return None
    from huggingface_hub import try_to_load_from_cache

    for file in ("model.safetensors", "pytorch_model.bin"):
        found = try_to_load_from_cache(source, file, revision=wanted_revision(name))
        if isinstance(found, str):
            return Path(found).parent
    return None


@contextlib.contextmanager
def offline_if_cached(name: str) -> Iterator[None]:
    """Keep timm from asking the hub about a cached model, since a node may have no network.

    A hub transformer needs none of this: each of its files is looked for in the cache first.
    """
    if sizes.from_hub(name) or not snapshot(name):
        yield
        return
    from huggingface_hub import constants

    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def revision(name: str) -> str | None:
    """Return a cached model's commit on the hub or, for torchvision, its file's hashed name."""
    if name == TORCHVISION_ENCODER:
        return _torchvision_file().stem
    folder = snapshot(name)
    return folder.name if folder else None


def cached_files(name: str) -> dict[str, Path | bytes]:
    """Return a model's cached files, by their paths below a parent of HF_HOME and TORCH_HOME."""
    if name == TORCHVISION_ENCODER:
        file = _torchvision_file()
        return {f"torch/hub/checkpoints/{file.name}": file}
    if not (folder := snapshot(name)):
        return {}
    cached = f"huggingface/hub/{folder.parents[1].name}"
    files: dict[str, Path | bytes] = {f"{cached}/refs/main": folder.name.encode()}
    for file in sorted(folder.iterdir()):
        files[f"{cached}/snapshots/{folder.name}/{file.name}"] = file
    return files


def _torchvision_file() -> Path:
    from torchvision.models import Inception_V3_Weights

    name = Inception_V3_Weights.IMAGENET1K_V1.url.rpartition("/")[2]
    return Path(torch.hub.get_dir(), "checkpoints", name)
