"""The CPU kernels stand in only for layers that a method has left alone."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from replaybench.core.batches import Examples
from replaybench.models.classifier import Classifier
from replaybench.spec.settings import Settings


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
