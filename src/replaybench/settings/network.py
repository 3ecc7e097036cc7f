"""The backbone and its head."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from replaybench.settings import sizes
from replaybench.settings.field import Acts, Chosen, setting
from replaybench.settings.options import BaseOptions

ON_IMAGES = Acts(lambda s, _: s.backbone != sizes.CACHED, "on stored features")
MASKS = Acts(lambda s, _: s.decoder or s.pretrain_dataset, "where nothing is reconstructed")
PROMPTS = Acts(lambda s, _: s.prompt_pool, "without a 'prompt_pool'")
DOWNLOADED = Acts(lambda s, _: sizes.is_downloaded(s.backbone), "on a built-in or own backbone")
POOLS_TOKENS = Acts(
    lambda s, _: sizes.is_vit(s.backbone) and not s.prompt_pool,
    "unless the backbone is a transformer without prompts",
)


class NetworkSettings(BaseOptions):
    backbone: str = setting("reduced_resnet18", "The network below the head.", "network")
    head: Literal["linear", "cosine", "bias_free", "unit"] = setting(
        "linear",
        "`linear`, `bias_free`, `cosine`, or `unit`, which is linear in features of length 1.",
        "learning",
    )
    pretrained: bool = setting(
        True,
        "For timm's and the hub's models. Weights that cannot be had are an error.",
        "network",
        DOWNLOADED,
    )
    backbone_weights: str | None = setting(
        None,
        "A local file: timm's; a hub model's safetensors, beside its `config.json`; or, for "
        "other backbones, a run's weights. Its content enters the run id.",
        "network",
        is_path=True,
    )
    pretrain_dataset: str | None = setting(
        None,
        "First pretrain a transformer on this dataset, by masked reconstruction.",
        "tasks",
        is_path=True,
    )
    freeze_backbone: bool = setting(False, "Train only the head.", "learning", ON_IMAGES)
    pooling: Literal["class", "patches"] = setting(
        "class",
        "A transformer's feature: its `class` token, or the mean of its `patches`.",
        "tasks",
        POOLS_TOKENS,
    )
    decoder: bool = setting(
        False, "Give a transformer a decoder, so that it can reconstruct images.", "learning"
    )
    mask_ratio: float = setting(
        0.75, "The share of patches that reconstruction hides.", "network", MASKS, gt=0, lt=1
    )
    prompt_pool: NonNegativeInt = setting(
        0, "Freeze a transformer, and learn this many prompts for it.", "learning"
    )
    prompt_length: PositiveInt = setting(5, "The tokens of each prompt.", "learning", PROMPTS)
    prompt_count: PositiveInt = setting(5, "How many prompts an image gets.", "learning", PROMPTS)

    @property
    def is_pretrained(self) -> bool:
        return self.pretrained and sizes.is_downloaded(self.backbone)

    def visible(self, patches: int) -> int:
        return int(patches * (1 - self.mask_ratio) + 1e-9)


def faults(s: Any, chosen: Chosen) -> Iterator[str]:
    if (s.decoder or s.prompt_pool or s.pretrain_dataset) and not sizes.is_vit(s.backbone):
        yield (
            f"{s.method} with these settings needs a vision transformer, and {s.backbone} is none. "
            f"Use a 'backbone' such as {', '.join(sizes.VITS)}."
        )
    if size := sizes.VITS.get(s.backbone):
        if s.side % size.patch:
            yield (
                f"{s.backbone} cuts images into patches that do not divide {s.side} px. Set "
                f"'input_size' to a multiple of {size.patch}."
            )
        patches = (s.side // size.patch) ** 2
        if s.decoder and not 0 < s.visible(patches) < patches:
            yield f"'mask_ratio: {s.mask_ratio}' hides all or none of {patches} patches. Change it."
    if s.decoder and s.prompt_pool:
        yield "prompts and a decoder cannot be used together. Remove 'prompt_pool'."
    if s.prompt_pool and s.prompt_count > s.prompt_pool:
        yield f"'prompt_count' cannot be {s.prompt_count}: use 1 to 'prompt_pool', {s.prompt_pool}."
    if s.backbone == sizes.CACHED:
        if chosen.method.needs_images or chosen.selector.needs_images:
            yield (
                f"{s.method} with the selector {s.selector} needs images, not stored features. "
                "Use another 'backbone'."
            )
        if s.backbone_weights:
            yield "stored features have no weights. Use 'encoder_weights', not 'backbone_weights'."
    is_loaded = s.is_pretrained or s.backbone_weights or s.pretrain_dataset
    trained_first = any(each.parent and each.parent.segments for each in chosen.all)
    is_asked = s.freeze_backbone and "freeze_backbone" not in chosen.method.fixed
    if is_asked and is_loaded and trained_first:
        yield (
            f"{s.method} trains the backbone on the first task, so 'freeze_backbone' would not "
            "keep its pretrained weights. Remove it, or use a method such as linear_host."
        )
    if s.backbone_weights and not s.pretrained:
        yield "'pretrained: false' would ignore 'backbone_weights'. Remove one."
