"""Pretrained weights that the user freezes are not trained by a shared first task."""

import pytest
from support import Lab

from replaybench.errors import ReplaybenchError

PRETRAINED = {"backbone": "timm/resnet18.a1_in1k"}


@pytest.mark.parametrize("method", ["lwf", "efc", "new_head"])
def test_freezing_is_refused_where_the_first_task_would_train_pretrained_weights(project, method):
    with pytest.raises(ReplaybenchError, match="trains the backbone on the first task"):
        Lab(project).run(method=method, freeze_backbone=True, **PRETRAINED)


def test_a_backbone_may_still_be_frozen_after_the_first_task(project):
    for given in {"method": "fetril", **PRETRAINED}, {"method": "lwf", "freeze_backbone": True}:
        run = Lab(project).run(**given)
        assert run.settings.freeze_backbone and not run.parent.settings.freeze_backbone
