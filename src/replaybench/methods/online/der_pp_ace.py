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
    mask: Literal["code", "paper"] = "code"


class DERPlusPlusACE(der_pp.DERPlusPlus):
    options: Options

    def learn(self, batch: Batch) -> Tensor | None:
        present, _ = ace_masks(batch.labels, self.seen, self.options.mask)
        return self.replay_beside(batch, present)
