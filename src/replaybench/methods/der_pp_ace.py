"""DER++ACE: DER++ with ER-ACE's mask on the incoming batch (Caccia et al., arXiv 2104.05025).

The paper gives no more detail. We store unmasked logits and keep DER++'s linear head.
"""

from typing import Literal

from pydantic import Field
from torch import Tensor

from replaybench.batches import Batch
from replaybench.methods.der_pp import DERPlusPlus
from replaybench.methods.er_ace import ace_masks
from replaybench.plan.declare import About, BaseOptions

ABOUT = About("DER++ACE", defaults={"lr": 0.01, "augment": True}, passes=9)


class Options(BaseOptions):
    alpha: float = Field(default=0.25, ge=0)
    beta: float = Field(default=1.0, ge=0)
    draws: Literal["halved", "independent"] = "halved"
    mask: Literal["code", "paper"] = "code"


class DERPlusPlusACE(DERPlusPlus):
    options: Options  # type: ignore[assignment]

    def learn(self, batch: Batch) -> Tensor | None:
        present, _ = ace_masks(batch.labels, self.seen, self.options.mask)
        return self.replay_beside(batch, present)
