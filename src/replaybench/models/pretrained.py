"""Where the weights of a pretrained model lie, once they have been downloaded."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import torch

from replaybench.spec import sizes
from replaybench.spec.model_inputs import PINNED, TORCHVISION_ENCODER


def snapshot(name: str) -> Path | None:
    """The folder in Hugging Face's cache that a hub's or timm's model was read from."""
    if name in (*sizes.BUILT_IN, "pixels", TORCHVISION_ENCODER):
        return None
    from huggingface_hub import try_to_load_from_cache

    repository: str | None = name
    if not sizes.from_hub(name):
        import timm

        own = name.removeprefix("timm/")
        described = timm.get_pretrained_cfg(own) if timm.is_model(own) else None
        repository = described.hf_hub_id if described else None
    for file in ("model.safetensors", "pytorch_model.bin"):
        if repository and isinstance(
            found := try_to_load_from_cache(repository, file, revision=PINNED.get(name)), str
        ):
            return Path(found).parent
    return None


@contextlib.contextmanager
def offline_if_cached(name: str) -> Iterator[None]:
    """The hub's client would first ask for a newer revision, which a cluster's node cannot do."""
    if not snapshot(name):
        yield
        return
    from huggingface_hub import constants

    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def revision(name: str) -> str | None:
    """The hub's commit; for torchvision's encoder, the file's name, which holds its hash."""
    if name == TORCHVISION_ENCODER:
        return _torchvision_file().stem
    folder = snapshot(name)
    return folder.name if folder else None


def cached_files(name: str) -> dict[str, Path | bytes]:
    """The model's files, by their paths below a folder that holds HF_HOME and TORCH_HOME."""
    if name == TORCHVISION_ENCODER:
        file = _torchvision_file()
        return {f"torch/hub/checkpoints/{file.name}": file}
    if not (folder := snapshot(name)):
        return {}
    repository = f"huggingface/hub/{folder.parents[1].name}"
    files: dict[str, Path | bytes] = {f"{repository}/refs/main": folder.name.encode()}
    for file in sorted(folder.iterdir()):
        files[f"{repository}/snapshots/{folder.name}/{file.name}"] = file
    return files


def _torchvision_file() -> Path:
    from torchvision.models import Inception_V3_Weights

    name = Inception_V3_Weights.IMAGENET1K_V1.url.rpartition("/")[2]
    return Path(torch.hub.get_dir(), "checkpoints", name)
