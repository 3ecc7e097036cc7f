"""DER++ACE: DER++ with ER-ACE's mask on the incoming batch (Caccia et al., arXiv 2104.05025).

The paper gives no more detail. We store unmasked logits and keep DER++'s linear head.
"""

from typing import Literal

from torch import Tensor

from replaybench.core.batches import Batch
from replaybench.declare import About
from replaybench.methods.online import der_pp
from replaybench.methods.online.er_ace import ace_masks

ABOUT = About(
    "DER++ACE",
    defaults={"lr": 0.01, "augment": True},
    passes=9,
    within_batch=True,
    colour="#a50026",
    provides=("weighted replay",),
)


class Options(der_pp.Options):
    """DER++'s hyperparameters, and ER-ACE's choice of mask."""

    mask: Literal["code", "paper"] = "code"
    """Mask as ER-ACE's code does, or as its paper does."""


class DERPlusPlusACE(der_pp.DERPlusPlus):
    """DER++ with an asymmetric cross-entropy on the incoming batch."""

    options: Options

    def learn(self, batch: Batch) -> Tensor | None:
        """Take DER++'s step, with the incoming softmax restricted by ER-ACE's mask."""
        present, _ = ace_masks(batch.labels, self.seen, self.options.mask)
        return self.replay_beside(batch, present)
