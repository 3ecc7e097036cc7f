"""Read ViT, ViT-MAE and DINOv2 checkpoints in the format of Hugging Face's `transformers`."""

import contextlib
import json
import logging
import math
import re

import torch
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor
from torch.nn import functional

from replaybench.config.model_inputs import hub_file
from replaybench.models.vit import ViT
from replaybench.models.weights_file import read_tensors, require_match
from replaybench.settings.sizes import VITS, ViTSize

log = logging.getLogger(__name__)
KINDS = ("vit", "vit_mae", "dinov2")
CLASS_TOKEN = "embeddings.cls_token"
UNUSED = "pooler.", "classifier.", "decoder.", "embeddings.mask_token"
RENAMED = {  # theirs, as patterns, to ours; applied in order
    r"^(vit|dinov2)\.": "",
    r"^embeddings\.cls_token": "stack.token",
    r"^embeddings\.position_embeddings": "stack.positions",
    r"^embeddings\.patch_embeddings\.projection": "embed",
    r"^encoder\.layer\.": "stack.blocks.",
    r"^layernorm\.": "stack.norm.",
    r"\.decoder_embed": ".embed",
    r"^decoder\.mask_token": "decoder.stack.token",
    r"\.decoder_pos_embed": ".stack.positions",
    r"\.decoder_layers": ".stack.blocks",
    r"\.decoder_norm": ".stack.norm",
    r"\.decoder_pred": ".pixels",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


class Checkpoint:
    """A model on the hub, or `weights`: a safetensors file with its config.json beside it."""

    def __init__(self, name: str, weights: str | None):
        self.name, self.weights = name, weights

    def size(self) -> ViTSize:
        """Return the model's dimensions. One without a decoder gets those of ViT-B's decoder."""
        config = json.loads(hub_file(self.name, self.weights, "config.json").read_bytes())
        base = VITS["vit_base"]
        kind, width = config.get("model_type"), config.get("hidden_size")
        if kind not in KINDS or config.get("hidden_act", "gelu") != "gelu":
            raise ValueError(f"only these types of model load, with GELU: {', '.join(KINDS)}")
        return ViTSize(
            patch=config["patch_size"],
            width=config["hidden_size"],
            blocks=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            decoder_width=config.get("decoder_hidden_size", base.decoder_width),
            decoder_blocks=config.get("decoder_num_hidden_layers", base.decoder_blocks),
            decoder_heads=config.get("decoder_num_attention_heads", base.decoder_heads),
            mlp_ratio=config.get("mlp_ratio") or config["intermediate_size"] / width,
            eps=config.get("layer_norm_eps", 1e-12),
            layer_scale=kind == "dinov2",
            learned_positions=kind != "vit_mae",
            standardised=config.get("norm_pix_loss", kind != "vit_mae"),
        )

    def fill(self, vit: ViT) -> None:
        """Copy the checkpoint's weights into `vit`, downloading whichever files are missing."""
        if not self.weights:  # training reads this later, perhaps on a node with no network
            with contextlib.suppress(EntryNotFoundError):
                hub_file(self.name, None, "preprocessor_config.json")
        theirs = read_tensors(self.weights or hub_file(self.name, None, "model.safetensors"))
        prefixes = {key.partition(CLASS_TOKEN)[0] for key in theirs if CLASS_TOKEN in key}
        if len(prefixes) > 1:
            raise ValueError(f"it holds several models, under {' and '.join(sorted(prefixes))}")
        prefix = re.sub(r"(vit|dinov2)\.$", "", min(prefixes, default=""))
        found = _translate(
            {k.removeprefix(prefix): v for k, v in theirs.items() if k.startswith(prefix)}
        )
        wanted = vit.state_dict()
        if vit.decoder and not any(key.startswith("decoder.") for key in found):
            log.warning("%s has no decoder, so a new one is trained from scratch", self.name)
            found |= {key: value for key, value in wanted.items() if key.startswith("decoder.")}
        missing = [key for key in wanted if key not in found]
        require_match(missing, sorted(found.keys() - wanted.keys()), UNUSED)
        for key, tensor in wanted.items():
            value = _resized(found[key], vit.across) if "positions" in key else found[key]
            tensor.copy_(value.reshape(tensor.shape))


def _translate(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename a state dict's keys to ours, and join each attention's query, key and value."""
    ours = {}
    for key, tensor in theirs.items():
        for pattern, replacement in RENAMED.items():
            key = re.sub(pattern, replacement, key)
        ours[key] = tensor.movedim(1, -1) if tensor.ndim == 4 else tensor
    for key in [key for key in ours if ".query." in key]:
        three = [ours.pop(key.replace("query", name)) for name in ("query", "key", "value")]
        ours[key.replace("query", "qkv")] = torch.cat(three)
    return ours


def _resized(positions: Tensor, across: int) -> Tensor:
    """Interpolate position embeddings to a grid of `across` x `across` patches."""
    first, grid = positions.flatten(0, -2).float().tensor_split([1])
    before = math.isqrt(len(grid))
    grid = functional.interpolate(grid.T.reshape(1, -1, before, before), across, mode="bicubic")
    return torch.cat([first, grid[0].flatten(1).T])
