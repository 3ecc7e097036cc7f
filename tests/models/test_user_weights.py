"""A user's method can flatten and prune the weights, which built-in runs keep channels last."""

import pytest
import torch
from own_project import FAST
from support import Lab, flat_weights
from torch.nn.utils import parameters_to_vector

from replaybench.plugins import registry
from replaybench.testing import contract

METHOD = """
import torch
from torch.nn.utils import parameters_to_vector, prune, vector_to_parameters
from replaybench.declare import About
from replaybench.methods.online.er import ER
ABOUT = About("Mine")

class Mine(ER):
"""
FLATTENS = """
    def before_update(self):
        parameters_to_vector(weight.grad for weight in self.model.parameters())

    def end_segment(self):
        weights = list(self.model.parameters())
        vector_to_parameters(parameters_to_vector(weights), weights)
"""
PRUNES = """
    def end_segment(self):
        prune.l1_unstructured(self.model.backbone.blocks[0].first.conv, "weight", amount=0.5)
"""
OURS = FAST | {"backbone": "tiny_resnet18"}
MINE = OURS | {"method": "mine"}


def lab_with(own, hooks):
    own.write({"methods/mine.py": METHOD + hooks})
    registry.register_user_plugins(own.root, {"methods": ["methods/mine.py"]})
    return Lab(own.root)


@pytest.mark.usefixtures("shallow_lab")
def test_a_method_that_flattens_weights_and_gradients_trains_as_the_built_in_one(own):
    lab = lab_with(own, FLATTENS)
    mine, ours = lab.trained(**MINE), lab.trained(**OURS)
    torch.testing.assert_close(flat_weights(mine.model), flat_weights(ours.model))
    assert not ours.model.backbone.stem.conv.weight.is_contiguous()
    fresh, x = mine.method.new_model(), torch.randn(2, 12, 12, 3).movedim(3, 1)
    for kernels in False, mine.model.backbone.compiled:
        fresh.backbone.use_kernels(kernels)
        gradients = torch.autograd.grad(fresh(x).sum(), list(fresh.parameters()))
        assert parameters_to_vector(gradients).shape == flat_weights(fresh).shape


@pytest.mark.usefixtures("shallow_lab")
def test_a_method_can_prune_after_each_task_and_resume(own):
    lab = lab_with(own, PRUNES)
    weight = lab.trained(**MINE).model.backbone.blocks[0].first.conv.weight
    assert (weight == 0).float().mean() == 0.75  # half, and then half of the rest
    assert contract.resumable(lab, MINE) == []
