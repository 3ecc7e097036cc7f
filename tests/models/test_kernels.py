"""The CPU kernels against PyTorch's operators in float64."""

import copy
import logging

import pytest
import torch
from support import flat_weights

from replaybench.config.machine import Machine
from replaybench.models.kernels import library
from replaybench.models.kernels.native import constant_weights
from replaybench.models.resnet import ConvNorm, ResNet, run_layers
from replaybench.models.slim import Conv, DropoutSeeds, NormDrop, SlimResNet
from replaybench.runner.devices import Mode, choose_mode
from replaybench.settings import Settings
from replaybench.settings.sizes import ResNetSize

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs AVX2"
)


def close(ours, exact, tolerance=5e-5):
    return (ours - exact).norm() <= tolerance * exact.norm()


def both_ways(module):
    torch.manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in layer.weight, layer.bias, layer.running_mean, layer.running_var:
                tensor.detach().uniform_(0.5, 1.5)
    exact = copy.deepcopy(module).double()
    for layer in module.to(memory_format=torch.channels_last).modules():
        if isinstance(layer, ConvNorm):
            layer.compiled = True
    return module, exact


@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "stride", "side", "sizes"),
    [
        (3, 20, 3, 1, 32, [10, 10]),
        (20, 20, 3, 1, 5, [100, 13]),
        (20, 64, 3, 2, 3, [70]),
        (20, 20, 3, 1, 32, [2, 1]),
        (20, 40, 3, 2, 32, [3]),
        (20, 40, 1, 2, 21, [1, 4]),
        (40, 40, 3, 1, 21, [2, 3, 2]),
        (80, 160, 3, 2, 11, [7]),
        (160, 160, 3, 1, 4, [10, 13]),
        (8, 8, 3, 1, 2, [1]),
        (8, 16, 1, 2, 3, [5]),
        (64, 64, 3, 1, 7, [6]),
        (64, 128, 3, 2, 10, [4]),
        (320, 256, 3, 1, 5, [19]),
    ],
)
@pytest.mark.parametrize(("shortcut", "training"), [(False, True), (True, True), (True, False)])
def test_a_layer_has_pytorchs_outputs_gradients_and_statistics(
    inputs, outputs, size, stride, side, sizes, shortcut, training
):
    torch.manual_seed(1)
    layers = both_ways(ConvNorm(inputs, outputs, size, stride, relu=shortcut).train(training))
    x = torch.randn(sum(sizes), inputs, side, side) + 0.5
    skip, upstream = torch.randn(2, sum(sizes), outputs, *[-(-side // stride)] * 2)
    found = []
    for layer, dtype in zip(layers, (torch.float32, torch.float64), strict=True):
        own = [tensor.to(dtype, copy=True).requires_grad_() for tensor in (x, skip)[: 1 + shortcut]]
        if shortcut:
            y = torch.cat([*map(layer, own[0].split(sizes), own[1].split(sizes))])
        else:
            y = run_layers([layer], own[0], sizes)
        if not found:
            upstream = upstream * (y.abs() > 1e-3)  # rounding may put these on ReLU's other side
        gradients = torch.autograd.grad(y, [*own, *layer.parameters()], upstream.to(dtype))
        found.append([y, *gradients, *(buffer.double() for buffer in layer.buffers())])
    assert [close(ours, exact) for ours, exact in zip(*found, strict=True)] == [True] * len(
        found[0]
    )


@pytest.mark.parametrize("side", [9, 28, 32, 84])
@pytest.mark.parametrize("training", [False, True])
def test_the_whole_network_agrees(side, training):
    ours, exact = (model.train(training) for model in both_ways(ResNet(ResNetSize(20, 4), side)))
    x = torch.randn(4, 3, side, side)
    with torch.no_grad():
        assert close(ours(x), exact(x.double()), 2e-4)


def test_batches_forwarded_together_keep_their_own_statistics():
    ours, exact = both_ways(ResNet(ResNetSize(8, 4), 16))
    first, second = torch.randn(5, 3, 16, 16), 3 * torch.randn(4, 3, 16, 16) + 2
    apart = torch.cat([exact(first.double()), exact(second.double())])
    assert close(ours(torch.cat([first, second]), [5, 4]), apart, 2e-4)
    assert close(ours.stem.norm.running_var, exact.stem.norm.running_var)


def test_a_value_that_is_not_a_number_stays_visible():
    layer, _ = both_ways(ConvNorm(8, 8, 3, 1))
    x = torch.randn(2, 8, 4, 4)
    x[0, 0, 0, 0] = torch.nan
    assert layer(x).isnan().any()


@pytest.mark.parametrize("method", ["er_ace", "er_aml", "der_pp"])
def test_compiled_steps_follow_eager_ones(lab, method):
    moves = []
    for execution in ("compiled", "eager"):
        training = lab.training(execution, method=method, lr=1e-4)
        start = flat_weights(training.model)
        list(zip(range(3), training, strict=False))
        moves.append(flat_weights(training.model) - start)
    assert close(*moves, tolerance=0.05)


def test_without_a_compiler_runs_are_eager_and_say_so(monkeypatch, tmp_path, caplog):
    assert choose_mode(Machine(device="cpu"), Settings()) == Mode("cpu", "compiled", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", str(tmp_path / "no compiler"))
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    monkeypatch.setattr(logging.getLogger("replaybench"), "propagate", True)
    assert choose_mode(Machine(device="cpu"), Settings()) == Mode("cpu", "eager", 1)
    assert "install gcc" in caplog.text


def test_the_slim_network_agrees_dropout_and_gradients_included():
    networks = []
    for _ in range(2):
        torch.manual_seed(0)
        networks.append(SlimResNet(DropoutSeeds(0)).to(memory_format=torch.channels_last))
    ours, exact = networks
    ours.use_kernels(True)
    x, upstream = torch.randn(5, 3, 11, 11), torch.randn(5, 160)
    found = ours(x, [3, 2]), exact.double()(x.double(), [3, 2])
    assert close(*found, 2e-4)
    for output in found:
        (output * upstream).sum().backward()
    for mine, theirs in zip(ours.parameters(), exact.parameters(), strict=True):
        assert close(mine.grad, theirs.grad, 0.05)  # a ReLU may flip


@pytest.mark.parametrize(("backbone", "kept"), [("slim_resnet", True), ("narrow_resnet10", False)])
def test_a_selectors_proxy_keeps_only_kernels_that_have_second_derivatives(lab, backbone, kept):
    training = lab.training("compiled", selector="uniform", backbone=backbone)
    learner = training.method.buffer.selector.model_view
    assert learner.proxy(kernels=True).backbone.compiled == kept
    assert learner.model.backbone.compiled and not learner.proxy().backbone.compiled


def derivatives(layer, x, *more):
    """The output, the gradients of a curved loss, and their derivatives in a fixed direction."""
    rng = torch.Generator().manual_seed(2)

    def noise(like):
        return torch.randn(like.shape, generator=rng).to(like)

    inputs = [tensor for tensor in (x, *layer.parameters()) if tensor.requires_grad]
    y = layer(x * 1, *more)  # a copy, since the ReLU works in place
    first = torch.autograd.grad((noise(y) * (y + y**2)).sum(), inputs, create_graph=True)
    return y, *first, *torch.autograd.grad(first, inputs, [*map(noise, first)])


@pytest.mark.parametrize(
    ("make", "channels", "sizes"),
    [
        (lambda: Conv(3, 20, 3, 1), 3, None),
        (lambda: Conv(20, 20, 3, 1), 20, None),
        (lambda: Conv(20, 40, 3, 2), 20, None),
        (lambda: Conv(20, 40, 1, 2), 20, None),
        (lambda: NormDrop(20, None), 20, [5]),
        (lambda: NormDrop(20, DropoutSeeds(0)), 20, [3, 2]),
        (lambda: NormDrop(40, DropoutSeeds(0)).eval(), 40, [1] * 5),
    ],
)
def test_the_slim_layers_have_pytorchs_second_derivatives(make, channels, sizes):
    found = []
    for dtype in torch.float32, torch.float64:
        torch.manual_seed(0)
        layer, x = make(), torch.randn(5, channels, 11, 11) + 0.5
        for parameter in layer.parameters():
            parameter.detach().normal_()
        layer.compiled = dtype == torch.float32
        x = x.to(dtype).requires_grad_(channels > 3)  # nothing asks for an image's gradient
        found.append(derivatives(layer.to(dtype), x, *([sizes] if sizes else [])))
    assert [close(*pair) for pair in zip(*found, strict=True)] == [True] * len(found[0])


@pytest.fixture
def threads(request):
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(1)


@pytest.mark.parametrize("threads", [2, 3], indirect=True)
@pytest.mark.parametrize("sizes", [[1], [4, 3]])
def test_threads_share_a_layer_and_give_one_result(threads, sizes):
    assert choose_mode(Machine(device="cpu", threads=threads), Settings()).execution == "compiled"
    for shape in (20, 20, 3, 1), (20, 40, 3, 2):
        ours, exact = both_ways(ConvNorm(*shape, relu=False))
        x = torch.randn(sum(sizes), 20, 9, 9)
        found = []
        for layer, given in (ours, x), (ours, x), (exact, x.double()):
            y = run_layers([layer], given.requires_grad_(), sizes)
            found.append([y, *torch.autograd.grad((y**3).sum(), [given, *layer.parameters()])])
        for first, again, wanted in zip(*found, strict=True):
            assert torch.equal(first, again) and close(first, wanted, 2e-4)


@pytest.mark.parametrize("threads", [3], indirect=True)
def test_threads_share_the_slim_layers_second_derivatives(threads):
    test_the_slim_layers_have_pytorchs_second_derivatives(
        lambda: NormDrop(20, DropoutSeeds(0)), 20, [3, 2]
    )


@pytest.mark.parametrize(
    "layer",
    [
        lambda: ConvNorm(16, 40, 3, 1),
        lambda: ConvNorm(57, 80, 3, 2),
        lambda: ConvNorm(16, 32, 1, 2),
        lambda: ConvNorm(128, 64, 3, 1),
        lambda: NormDrop(40, DropoutSeeds(0)),
    ],
)
def test_16_lanes_give_the_bits_of_8(layer, monkeypatch):
    """With AVX-512 where there is any; elsewhere the same code runs on pairs of registers."""
    found = []
    for wide in False, True:
        monkeypatch.setattr(library, "has_avx512", lambda wide=wide: wide)
        assert (library.threaded(40) is library.load(16)) == wide
        torch.manual_seed(0)
        ours = layer().to(memory_format=torch.channels_last)
        ours.compiled = True
        x = torch.randn(5, ours.conv.in_channels if isinstance(ours, ConvNorm) else 40, 11, 11)
        x.requires_grad_()
        y = run_layers([ours], x, [3, 2]) if isinstance(ours, ConvNorm) else ours(x, [3, 2])
        found.append([y, *torch.autograd.grad((y**3).sum(), [x, *ours.parameters()])])
    assert all(map(torch.equal, *found))


def away_from_relus(*networks):
    """Near zero, rounding decides which side of a ReLU is taken. Odd channels stay mostly off."""
    for network in networks:
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.weight.detach().mul_(0.1)
                layer.bias.detach()[1::2] *= -1
    return networks


def all_derivatives(network, x, sizes, order=1):
    x = x.to(network.stem.conv.weight.dtype)
    maps = network(x, sizes, stages=True)
    learning = [each for each in network.parameters() if each.requires_grad]
    loss = sum(each.square().sum() for each in maps[1:])
    if order == 2:
        first = torch.autograd.grad(loss, learning, create_graph=True)
        loss = sum(each.square().sum() for each in first)
    return [*maps, *torch.autograd.grad(loss, learning), *network.buffers()]


def freeze_the_first_stage(network):
    for module in network.stem, *network.blocks[:2]:
        module.requires_grad_(False).eval()


def hook_one_block(network):
    network.blocks[3].first.register_forward_hook(lambda layer, inputs, output: 2 * output)


def tie_two_layers(network):
    network.blocks[0].second.conv.weight = network.blocks[0].first.conv.weight


@pytest.mark.parametrize(
    ("change", "sizes", "order"),
    [
        (None, [3, 4], 1),
        (None, [70, 43], 1),
        (freeze_the_first_stage, [5], 1),
        (hook_one_block, [2, 3], 1),
        (tie_two_layers, [2, 3], 2),
        (freeze_the_first_stage, [4], 2),
    ],
)
def test_the_whole_network_has_pytorchs_derivatives(change, sizes, order):
    torch.manual_seed(0)
    networks = away_from_relus(*both_ways(ResNet(ResNetSize(20, 4), 11)))
    x = torch.randn(sum(sizes), 3, 11, 11)
    for network in networks if change else ():
        change(network)
    ours, exact = (all_derivatives(network, x, sizes, order) for network in networks)
    scale = max(each.norm() for each in exact[4:] if each.is_floating_point())
    for mine, theirs in zip(ours, exact, strict=True):
        assert (mine - theirs).double().norm() <= 1e-3 * theirs.double().norm() + 1e-6 * scale


def test_an_images_gradient_is_pytorchs():
    ours, exact = away_from_relus(*both_ways(ResNet(ResNetSize(8, 4), 9)))
    x = torch.randn(3, 3, 9, 9, requires_grad=True)
    found = ours(x), exact(x.double())
    assert close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in found), 1e-3)


@torch.no_grad()
def test_an_images_scores_depend_on_neither_its_batch_nor_kept_weights():
    network, _ = both_ways(ResNet(ResNetSize(20, 4), 16).eval())
    x = torch.randn(7, 3, 16, 16)
    together = network(x)
    with constant_weights():
        assert torch.equal(torch.cat([network(x[:1]), network(x[1:])]), together)
    network.stem.conv.weight.data.neg_()
    with constant_weights():
        assert not torch.allclose(network(x), together)
