"""The CIFAR ResNet-32."""

import torch
from support import flat_weights

from replaybench.backbones.resnet32 import ResNet32


def test_resnet32_has_the_size_of_hes():
    network = ResNet32(32, None)
    convolutions = 9 * (3 * 16 + 10 * 16**2 + 16 * 32 + 9 * 32**2 + 32 * 64 + 9 * 64**2)
    assert len(flat_weights(network)) == convolutions + 2 * (11 * 16 + 10 * 32 + 10 * 64)
    assert network.layers(torch.zeros(2, 3, 32, 32)).shape == (2, 64, 8, 8)
