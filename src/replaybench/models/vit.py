"""A vision transformer, with the masked autoencoder's decoder (He et al., arXiv 2111.06377)."""

import functools

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from replaybench.models.backbone import Backbone
from replaybench.models.onednn import onednn_linear
from replaybench.models.zoo import require_whole_patches
from replaybench.settings.sizes import ViTSize


def sine_positions(across: int, width: int) -> Tensor:
    """Return fixed 2-D sine and cosine position embeddings, [1 + across^2, width].

    `across` is the number of patches in a row. The first row, for the class token, is zero.
    """
    rates = 10_000 ** -(torch.arange(width // 4) / (width // 4))
    rows, columns = torch.cartesian_prod(torch.arange(across), torch.arange(across)).T
    angles = [place[:, None] * rates for place in (columns, rows)]
    waves = torch.cat([wave(angle) for angle in angles for wave in (torch.sin, torch.cos)], 1)
    return torch.cat([waves.new_zeros(1, width), waves])


def pick(tokens: Tensor, places: Tensor) -> Tensor:
    """Select tokens [n, k, d] from `tokens` [n, N, d] by their indices `places` [n, k]."""
    return tokens.gather(1, places[..., None].expand(-1, -1, tokens.shape[-1]))


class Stack(nn.Module):
    """Pre-norm transformer blocks and a last LayerNorm.

    It also holds `positions` and one learned `token`: the encoder's class token, or the decoder's
    mask token. The caller adds them to the input.
    """

    positions: Tensor
    compiled = False

    def __init__(self, size: ViTSize, across: int, width: int, blocks: int, heads: int):
        super().__init__()
        norm = functools.partial(nn.LayerNorm, eps=size.eps)
        options = {"qkv_bias": True, "init_values": size.layer_scale or None, "norm_layer": norm}
        self.token = nn.Parameter(0.02 * torch.randn(width))
        self.blocks = nn.Sequential(
            *(Block(width, heads, size.mlp_ratio, **options) for _ in range(blocks))  # type: ignore[arg-type]
        )
        self.norm = norm(width)
        if size.learned_positions:
            self.positions = nn.Parameter(sine_positions(across, width))
        else:
            self.register_buffer("positions", sine_positions(across, width))

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform tokens [n, N, width]."""
        if tokens.is_cpu and torch.is_autocast_enabled("cpu") and torch.is_grad_enabled():
            with sdpa_kernel(SDPBackend.MATH):  # the fused backward pass is slow in bf16 on a CPU
                return self.norm(self.blocks(tokens))
        with onednn_linear(self.compiled, tokens.shape[-1]):
            return self.norm(self.blocks(tokens))


class Decoder(nn.Module):
    """The masked autoencoder's decoder, which predicts the pixels of hidden patches."""

    def __init__(self, size: ViTSize, across: int):
        super().__init__()
        width = size.decoder_width
        self.embed = nn.Linear(size.width, width)
        plain = size._replace(layer_scale=False, learned_positions=False)
        self.stack = Stack(plain, across, width, size.decoder_blocks, size.decoder_heads)
        self.pixels = nn.Linear(width, 3 * size.patch**2)

    def forward(self, encoded: Tensor, hidden: Tensor, visible: Tensor) -> Tensor:
        """Return the hidden patches' pixels, [n, H, patch * patch * 3].

        `encoded` [n, 1 + V, d] is the encoder's output. `hidden` [n, H] and `visible` [n, V] index
        patches. Attention ignores order, so the mask tokens simply go last.
        """
        first, places = self.stack.positions.tensor_split([1])
        known = self.embed(encoded)
        known = known + torch.cat([first.expand(len(encoded), 1, -1), places[visible]], 1)
        tokens = self.stack(torch.cat([known, self.stack.token + places[hidden]], 1))
        return self.pixels(tokens[:, known.shape[1] :])


class ViT(Backbone):
    """A vision transformer, with or without a decoder.

    Its feature is the class token's output or, if `pooling` is "patches", the mean of the patches'
    outputs.
    """

    executions = ("eager", "compiled", "captured")

    def __init__(self, size: ViTSize, side: int, pooling: str, decoder: bool):
        super().__init__()
        require_whole_patches("backbone", size.patch, side)
        self.size, self.across, self.pooling = size, side // size.patch, pooling
        self.dimension = size.width
        self.embed = nn.Linear(3 * size.patch**2, size.width)
        self.stack = Stack(size, self.across, size.width, size.blocks, size.heads)
        self.decoder = Decoder(size, self.across) if decoder else None
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def patches(self, x: Tensor) -> Tensor:
        """Cut images into N patches, row by row: [n, N, patch * patch * 3]."""
        grid = self.across, self.size.patch
        by_patch = x.movedim(1, -1).reshape(-1, *grid, *grid, 3).transpose(2, 3)
        return by_patch.flatten(3).flatten(1, 2)

    def encode(
        self, x: Tensor, visible: Tensor | None = None, prompts: Tensor | None = None
    ) -> Tensor:
        """Return the output tokens [n, 1 + P + V, d]: the class token, the prompts, the patches.

        `visible` [n, V] indexes the patches to keep, by default all. `prompts` is [n, P, d].
        """
        first, places = self.stack.positions.tensor_split([1])
        patches = self.patches(x)
        if visible is not None:
            patches, places = pick(patches, visible), places[visible]
        lead = [self.stack.token.expand(len(x), 1, -1)]
        if prompts is not None:
            lead.append(prompts)
        return self.stack(torch.cat([torch.cat(lead, 1) + first, self.embed(patches) + places], 1))

    def forward(
        self, x: Tensor, visible: Tensor | None = None, hidden: Tensor | None = None
    ) -> Tensor:
        """Return features [n, d] or, given `visible` and `hidden`, the hidden patches' pixels."""
        tokens = self.encode(x, visible)
        if visible is None:
            return tokens[:, 1:].mean(1) if self.pooling == "patches" else tokens[:, 0]
        assert self.decoder is not None
        self.meter.masked += len(x) * (3 if torch.is_grad_enabled() else 1)
        return self.decoder(tokens, hidden, visible)

    def depth_below_head(self, parameter: str) -> int:
        """Return 1 for the last block's parameters, 2 for the block before, and so on."""
        if parameter.startswith("stack.blocks."):
            return self.size.blocks - int(parameter.split(".")[2])
        if parameter.startswith(("embed.", "stack.token", "stack.positions")):
            return self.size.blocks + 1
        return 0
