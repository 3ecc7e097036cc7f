"""The CPU kernels stand in only for layers that a method has left alone."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

from replaybench.core.batches import Examples
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier
from replaybench.settings import Settings


class ContinualNorm(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(functional.group_norm(x, 2))


def layers(model, kind):
    return [each for each in model.modules() if isinstance(each, kind)]


def replace_norms(model):
    for norm in layers(model, nn.BatchNorm2d):
        norm.__class__ = ContinualNorm


def hook_convolutions(model):
    for conv in layers(model, nn.Conv2d):
        conv.register_forward_hook(lambda layer, inputs, output: output.tanh())


def hook_gradients(model):
    layers(model, nn.Conv2d)[-1].register_full_backward_hook(lambda layer, dx, dy: (3 * dx[0],))


def pad_by_reflection(model):
    layers(model, nn.Conv2d)[0].padding_mode = "reflect"


def add_a_bias(model):
    conv = layers(model.eval(), nn.Conv2d)[0]
    conv.bias = nn.Parameter(torch.arange(len(conv.weight)).float())


def set_forward(model):
    conv = layers(model, nn.Conv2d)[0]
    conv.forward = lambda x: type(conv).forward(conv, x).sin()


def binarise(model):
    conv = layers(model, nn.Conv2d)[0]
    conv._conv_forward = lambda x, w, b: functional.conv2d(x, w + w.sign(), b, 1, conv.padding)


def skip_a_block(model):
    model.backbone.blocks[0] = nn.Identity()


def wrap_a_block(model):
    model.backbone.blocks[1] = nn.Sequential(model.backbone.blocks[1], nn.Tanh())


def prune_a_convolution(model):
    prune.ln_structured(layers(model, nn.Conv2d)[1], "weight", amount=0.5, n=2, dim=0)


def gradient(model, compiled, change):
    (model := copy.deepcopy(model)).backbone.use_kernels(compiled)
    x = torch.randn(8, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    batches = [Examples(half, torch.arange(4), None) for half in x.split(4)]
    model.logits_apart(*batches)  # so that the change comes in mid-run
    change(model)
    loss = sum(functional.cross_entropy(z, torch.arange(4)) for z in model.logits_apart(*batches))
    return torch.autograd.grad(loss, layers(model, nn.Conv2d)[0].weight)[0]


@pytest.mark.parametrize("backbone", ["tiny_resnet18", "narrow_resnet10"])
@pytest.mark.parametrize(
    "change",
    [
        replace_norms,
        hook_convolutions,
        hook_gradients,
        pad_by_reflection,
        add_a_bias,
        set_forward,
        binarise,
        skip_a_block,
        wrap_a_block,
        prune_a_convolution,
    ],
)
def test_a_changed_layer_acts_as_in_plain_pytorch(backbone, change):
    torch.manual_seed(0)
    model = Classifier(Settings(backbone=backbone, image_size=12), 4)
    for norm in layers(model, nn.BatchNorm2d):
        norm.bias.detach().fill_(3)  # near zero, rounding decides which side of a ReLU is taken
    plain, fast = gradient(model, False, change), gradient(model, True, change)
    unchanged = gradient(model, True, lambda each: each.train(change is not add_a_bias))
    assert (fast - plain).norm() < 1e-3 * plain.norm() < (unchanged - plain).norm() / 10


@pytest.mark.parametrize("backbone", ["tiny_resnet18", "slim_resnet"])
def test_a_module_in_place_of_a_block_sees_one_batch_at_a_time(backbone):
    model, seen = Classifier(Settings(backbone=backbone, image_size=12), 4), []
    model.backbone.use_kernels(True)
    model.backbone.blocks[0] = nn.Tanh()
    model.backbone.blocks[0].register_forward_pre_hook(lambda _, x: seen.append(len(x[0])))
    model.logits_apart(*(Examples(torch.randn(n, 3, 12, 12), None, None) for n in (3, 2)))
    assert seen == [3, 2]


def test_a_layer_that_cannot_add_the_shortcut_is_refused():
    model = Classifier(Settings(backbone="tiny_resnet18", image_size=12), 4)
    model.backbone.blocks[0].second = nn.Identity()
    with pytest.raises(ReplaybenchError, match="Replace its `conv` or `norm`"):
        model(torch.ones(2, 3, 12, 12))


def at_an_earlier_stage(backbone, x):
    maps = backbone(x, stages=True)
    return torch.autograd.grad(maps[-1].square().sum(), maps[1])[0]


def with_later_stages_unused(backbone, x):
    backbone(x, stages=True)[0].square().sum().backward()
    return torch.tensor([float(each.grad is None) for each in backbone.parameters()])


def with_saved_tensors_rearranged(backbone, x):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda saved: saved):
        loss = backbone(x).square().sum()
    return torch.autograd.grad(loss, layers(backbone, nn.Conv2d)[1].weight)[0]


def of_several_outputs_at_once(backbone, x):
    weight, outputs = layers(backbone, nn.Conv2d)[1].weight, backbone(x).square()[:2, 0]
    return torch.autograd.grad(outputs, weight, torch.eye(2), is_grads_batched=True)[0]


def in_forward_mode(backbone, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(backbone(forward_ad.make_dual(x, x.cos()))).tangent


def with_a_convolution_patched(backbone, x):
    binarise(backbone)
    return backbone(x)


@pytest.mark.parametrize(
    ("backbone", "use"),
    [
        ("tiny_resnet18", at_an_earlier_stage),
        ("tiny_resnet18", with_later_stages_unused),
        ("tiny_resnet18", with_saved_tensors_rearranged),
        ("tiny_resnet18", of_several_outputs_at_once),
        ("tiny_resnet18", in_forward_mode),
        ("slim_resnet", with_saved_tensors_rearranged),
        ("slim_resnet", with_a_convolution_patched),
    ],
)
def test_autograds_other_uses_give_pytorchs_results(backbone, use):
    found, x = [], torch.randn(4, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    for compiled in False, True:
        model = Classifier(Settings(backbone=backbone, image_size=12), 4)
        for norm in layers(model, nn.BatchNorm2d):
            norm.bias.detach().fill_(3)
        model.backbone.use_kernels(compiled)
        found.append(use(model.backbone, x))
    assert (found[1] - found[0]).norm() < 1e-3 * found[0].norm()


def test_the_slim_network_refuses_to_draw_its_dropout_twice():
    backbone = Classifier(Settings(backbone="slim_resnet", image_size=12), 4).backbone
    features = checkpoint(backbone, torch.ones(2, 3, 12, 12), use_reentrant=False)
    with pytest.raises(ReplaybenchError, match="cannot be checkpointed"):
        features.sum().backward()
