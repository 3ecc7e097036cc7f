"""The equations of SLCA, SSRE and CaSSLe, on worked examples."""

import itertools
import math

import numpy as np
import pytest
import timm
import torch
from pytest import approx
from support import METHODS, flat_weights
from torch import nn, tensor

from replaybench.core.batches import Examples
from replaybench.errors import ReplaybenchError
from replaybench.methods.budgeted.cassle import barlow_twins
from replaybench.methods.exemplar_free import ssre
from replaybench.methods.pretrained import slca

SMALL = {"classes": 6, "tasks": 3, "test_per_class": 2}


def test_slcas_gaussian_and_its_normalised_logits():
    mean, factor = slca.gaussian(tensor([[0.0, 0], [2, 0], [4, 6]]))
    assert mean.tolist() == [2, 2]
    assert (factor @ factor.T).flatten().tolist() == approx([4.0001, 6, 6, 12.0001], abs=1e-5)
    assert slca.gaussian(torch.ones(1, 2))[1].flatten().tolist() == approx([0.01, 0, 0, 0.01])
    # The tasks' lengths are 5 and 15.
    assert slca.normalised(tensor([[3.0, 4, -15]]), [2, 1], 0.5)[0].tolist() == approx(
        [0.6, 0.8, -3]
    )


def test_slca_shrinks_older_means_more(lab):
    method = lab.training(**METHODS["slca"]).method
    method.means, method.factors = [tensor([10.0])] * 3, [torch.zeros(1, 1)] * 3
    method.task_sizes = [2, 1]
    assert method.draw_features()[:, 0, 0].tolist() == approx([9.5, 9.5, 10])


def test_slcas_alignment_changes_predictions_and_not_later_training(lab):
    given = METHODS["slca"] | SMALL
    aligned, alone = lab.trained(**given), lab.trained(**given | {"slca.align_epochs": 0})
    assert torch.equal(flat_weights(aligned.model.backbone), flat_weights(alone.model.backbone))
    assert torch.equal(aligned.method.unaligned.weight, alone.model.head.weight)
    assert (aligned.model.head.weight != alone.model.head.weight).any(1).all()


@pytest.mark.parametrize("stride", [1, 2])
def test_ssres_folding_and_merging_keep_the_function(stride):
    torch.manual_seed(0)
    conv, norm = nn.Conv2d(2, 3, 3, stride, 1, bias=False), nn.BatchNorm2d(3).eval()
    side, x = torch.randn(3, 2, 1, 1), torch.randn(2, 2, 5, 5)
    for each in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        nn.init.uniform_(each, 0.5, 2)
    expected = norm(conv(x)) + nn.functional.conv2d(x, side, stride=stride)
    ssre.fold_scale(conv, norm)
    expanded = ssre.Expanded(conv)
    expanded.side.weight.data = side
    torch.testing.assert_close(norm(expanded(x)), expected)
    torch.testing.assert_close(norm(expanded.merged()(x)), expected)


def test_ssres_loss(shallow_lab):
    """The feature (3, 4) has a cosine of 0.8 with the nearer prototype, and has moved by 2."""
    method = shallow_lab.training(**METHODS["ssre"], **{"ssre.temperature": 1.0}).method
    method.teacher, method.prototypes = method.frozen_copy(), torch.eye(2)
    method.teacher.features = lambda x: tensor([[3.0, 2]])
    method.model.features = lambda x: tensor([[3.0, 4]])
    method.model.head.forward = lambda features: nn.functional.pad(features, (0, 2))
    classified, kept = math.log(math.e**3 + math.e**4 + 1), math.log(math.e + 2) - 1
    found = method.loss(Examples(None, tensor([2]), None), tensor([1]), old=2, seen=3)
    assert found.item() == approx(0.2 * classified + 10 * kept + 0.8 * 2)


def test_after_its_first_task_ssre_changes_only_the_centres_of_the_blocks_kernels(shallow_lab):
    training = shallow_lab.trained(**METHODS["ssre"] | SMALL)
    before = training.method.teacher.backbone.state_dict()
    for name, after in training.model.backbone.state_dict().items():
        changed = after != before[name]
        if name.endswith(("first.conv.weight", "second.conv.weight")):
            assert changed.any((0, 1)).flatten().nonzero().tolist() == [[4]]
        else:
            assert not changed.any(), name


def test_ssre_finds_the_sixteen_convolutions_of_timms_resnet18():
    found = ssre.expandable(timm.create_model("resnet18"))
    shapes = [(getattr(owner, name).weight.shape, norm.num_features) for owner, name, norm in found]
    assert [width for _, width in shapes] == [64] * 4 + [128] * 4 + [256] * 4 + [512] * 4
    assert all((shape[0], *shape[2:]) == (width, 3, 3) for shape, width in shapes)


def test_barlow_twins():
    """The correlations are [[1, -1], [0, 0]]."""
    first = tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    second = 5 + 3 * torch.stack([first[:, 0], -first[:, 0]], 1)
    assert barlow_twins(first, second, 0.25).item() == approx(1.25, abs=1e-4)


def test_cassle_spends_its_budget_on_the_backbone_and_then_on_the_head(lab):
    training = lab.training(**METHODS["cassle"] | SMALL | {"budget_steps": 5, "batch_size": 24})
    model, moved, passes = training.model, [], [0]
    before = flat_weights(model.backbone), flat_weights(model.head)
    for _ in itertools.islice(training, 10):
        after = flat_weights(model.backbone), flat_weights(model.head)
        moved.append([not torch.equal(*pair) for pair in zip(before, after, strict=True)])
        before = after
        passes.append(model.meter.passes)
    assert moved == ([[True, False]] * 4 + [[False, True]]) * 2
    assert np.diff(passes).tolist() == [3 * 24] * 10


def test_cassle_leaves_out_an_image_that_would_be_a_micro_batch_alone(lab):
    training = lab.training(**METHODS["cassle"] | {"batch_size": 18, "budget.micro_batch": 4})
    next(iter(training))
    assert training.model.meter.passes == 8 * 2 * 3
    assert training.method.projector[0].weight.grad.any()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "ssre", "backbone": "vit_nano"}, "cannot expand"),
        (METHODS["cassle"] | {"budget.micro_batch": 1}, "correlates images"),
        (METHODS["cassle"] | {"batch_size": 5}, "at least 6"),
    ],
)
def test_what_cannot_work_is_refused(lab, given, message):
    with pytest.raises(ReplaybenchError, match=message):
        lab.run(**given)
