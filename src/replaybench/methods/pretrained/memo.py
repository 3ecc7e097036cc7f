"""MEMO (Zhou et al., arXiv 2205.13218), as ARC's code has it.

It is DER with less to copy: each task adds only a transformer's last block and its last norm. The
blocks below are shared, and are frozen after task 1. We train task 1 for all 20 epochs, where that
code stops it after 10.
"""

from torch import nn

from replaybench.declare import About
from replaybench.extend import ReplaybenchError
from replaybench.methods.pretrained.der import DER, Branches

ABOUT = About(
    "MEMO",
    defaults={"epochs": 20},
    fixed={"freeze_backbone": False},
    public_api=True,
    colour="#ee6677",
)


class MEMO(DER):
    """DER with shared lower blocks, and a copy of the last block for each task."""

    def branched(self, backbone: nn.Module) -> nn.Module:
        """Return the transformer with `Branches` around its last block and its last norm."""
        for stack in backbone.modules():
            blocks, norm = getattr(stack, "blocks", None), getattr(stack, "norm", None)
            if isinstance(blocks, nn.Sequential) and isinstance(norm, nn.LayerNorm):
                blocks[-1] = Branches(blocks[-1], shared_input=True)
                stack.norm = Branches(norm, shared_input=False)
                return backbone
        raise ReplaybenchError(
            "memo needs a vision transformer. Use a 'backbone' such as vit_mini."
        )

    def grow(self) -> None:
        """Add the copies, and freeze all of the backbone but them."""
        super().grow()
        self.model.backbone.requires_grad_(False)
        for branches in self.model.modules():
            if isinstance(branches, Branches):
                branches.copies[-1].requires_grad_(True)
