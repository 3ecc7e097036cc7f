"""The backbone and its head."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from replaybench.settings import sizes
from replaybench.settings.field import Condition, Declarations, setting
from replaybench.settings.options import BaseOptions

ON_IMAGES = Condition(lambda s, _: s.backbone != sizes.CACHED, "on cached features")
RECONSTRUCTS = Condition(
    lambda s, _: s.decoder or s.pretrain_dataset, "where nothing is reconstructed"
)
HAS_PROMPTS = Condition(lambda s, _: s.prompt_pool, "without a 'prompt_pool'")
DOWNLOADED = Condition(
    lambda s, _: sizes.is_downloaded(s.backbone), "on a built-in or own backbone"
)
POOLS_TOKENS = Condition(
    lambda s, _: sizes.is_vit(s.backbone) and not s.prompt_pool,
    "unless the backbone is a transformer without prompts",
)


class NetworkSettings(BaseOptions):
    """The settings of the backbone and the classifier."""

    backbone: str = setting("reduced_resnet18", "The feature extractor.", "network")
    head: Literal["linear", "cosine", "bias_free", "unit"] = setting(
        "linear",
        "The classifier: `linear`, `bias_free`, `cosine`, or `unit` (linear on L2-normalised "
        "features).",
        "learning",
    )
    pretrained: bool = setting(
        True,
        "Load the pretrained weights of a timm or hub model. It is an error if they are "
        "unavailable.",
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
        "First pretrain a ViT on this dataset, as a masked autoencoder (MAE).",
        "tasks",
        is_path=True,
    )
    freeze_backbone: bool = setting(False, "Train only the head.", "learning", ON_IMAGES)
    pooling: Literal["class", "patches"] = setting(
        "class",
        "A ViT's feature: its `class` token, or the mean of its `patches`.",
        "tasks",
        POOLS_TOKENS,
    )
    decoder: bool = setting(False, "Give a ViT an MAE decoder.", "learning")
    mask_ratio: float = setting(
        0.75,
        "The fraction of patches masked for reconstruction.",
        "network",
        RECONSTRUCTS,
        gt=0,
        lt=1,
    )
    prompt_pool: NonNegativeInt = setting(
        0, "Freeze a ViT, and learn a pool of this many prompts.", "learning"
    )
    prompt_length: PositiveInt = setting(5, "Tokens per prompt.", "learning", HAS_PROMPTS)
    prompt_count: PositiveInt = setting(5, "Prompts per image.", "learning", HAS_PROMPTS)

    @property
    def is_pretrained(self) -> bool:
        """Whether the backbone starts from downloaded weights."""
        return self.pretrained and sizes.is_downloaded(self.backbone)

    def visible(self, patches: int) -> int:
        """Return how many of an image's patches stay unmasked."""
        return int(patches * (1 - self.mask_ratio) + 1e-9)


def conflicts(s: Any, declared: Declarations) -> Iterator[str]:
    """Yield an error message for each conflict in the settings `s` that concerns this topic."""
    is_timm_vit = sizes.from_timm(s.backbone) and ("vit" in s.backbone or "deit" in s.backbone)
    needs_our_vit = s.decoder or s.pretrain_dataset or (s.prompt_pool and not is_timm_vit)
    if needs_our_vit and not sizes.is_vit(s.backbone):
        yield (
            f"{s.method} with these settings needs a vision transformer, and cannot use "
            f"{s.backbone}. Use a 'backbone' such as {', '.join(sizes.VITS)}."
        )
    if s.backbone in sizes.VITS:
        size = sizes.VITS[s.backbone]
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
        if declared.method.needs_images or declared.selector.needs_images:
            yield (
                f"{s.method} with the selector {s.selector} needs images, not cached features. "
                "Use another 'backbone'."
            )
        if s.backbone_weights:
            yield "cached features have no weights. Use 'encoder_weights', not 'backbone_weights'."
    is_loaded = s.is_pretrained or s.backbone_weights or s.pretrain_dataset
    trained_first = any(each.parent and each.parent.segments for each in declared.all)
    is_asked = s.freeze_backbone and "freeze_backbone" not in declared.method.fixed
    if is_asked and is_loaded and trained_first:
        yield (
            f"{s.method} trains the backbone on the first task, so 'freeze_backbone' would not "
            "keep its pretrained weights. Remove it, or use a method such as linear_host."
        )
    if s.backbone_weights and not s.pretrained:
        yield "'pretrained: false' would ignore 'backbone_weights'. Remove one."
