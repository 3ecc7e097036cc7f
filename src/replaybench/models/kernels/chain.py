"""Run a *chain* of layers (convolution, BatchNorm, shortcut, ReLU) as one autograd operation.

Activations stay packed in the kernels' layout from the first layer to the last. They are numbered:
0 is the input, and i + 1 is the output of layer i. Python allocates every tensor and writes its
address into a `Step` for each layer. One call into `chain.c` then runs all the steps.
"""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.models.counting import Counter, uncounted
from replaybench.models.kernels import native
from replaybench.models.kernels.eligibility import is_batched
from replaybench.models.kernels.library import threaded
from replaybench.models.kernels.native import CHANNELS_LAST, address, floats


class Layer(NamedTuple):
    """One layer: relu(norm(conv(source)) + shortcut), where the last two number activations."""

    conv: nn.Conv2d
    norm: nn.BatchNorm2d
    relu: bool
    source: int
    shortcut: int | None = None


def run_chain(x: Tensor, layers: Sequence[Layer], sizes: Sequence[int]) -> Tensor:
    """Compute the layers in order, and return the last one's output.

    Args:
        x: Float32 images, [n, channels, height, width].
        layers: Layers that pass the checks of `eligibility.py`. Once an activation has been added
            as a shortcut, no later layer may read it.
        sizes: Cuts the batch into groups, each of which has its own BatchNorm statistics.
    """
    if sum(sizes) != len(x):
        raise ValueError(f"groups of {sizes} do not make {len(x)} images")
    parameters: list[Tensor] = []  # three for each layer
    for conv, norm, *_ in layers:
        parameters += conv.weight.contiguous(memory_format=CHANNELS_LAST), norm.weight, norm.bias
    work = _Pass(x, layers, sizes, parameters)
    with uncounted():  # the pass has counted its own cost
        return _Chain.apply(work, x, *parameters)


class _Saved(NamedTuple):
    """What a layer's backward pass reads: its parameters, packed maps and BatchNorm factors."""

    weight: Tensor
    gain: Tensor
    bias: Tensor
    x: Tensor
    z: Tensor
    y: Tensor
    factors: Tensor


class _Pool:
    """Reusable memory for packed maps, so that a later layer writes to what is still in cache.

    Addresses are handed out before any layer runs, so the pool keeps all its tensors alive.
    """

    def __init__(self, convolutions: Sequence[native.Convolution]):
        self._floats = max(max(each.input_floats, each.output_floats) for each in convolutions)
        self._all: list[Tensor] = []
        self._spare: list[Tensor] = []

    def take(self) -> Tensor:
        if self._spare:
            return self._spare.pop()
        self._all.append(floats(self._floats))
        return self._all[-1]

    def give_back(self, memory: Tensor) -> None:
        self._spare.append(memory)


class _Pass:
    """One forward pass and its backward passes. It holds no activations; autograd does."""

    def __init__(
        self,
        x: Tensor,
        layers: Sequence[Layer],
        sizes: Sequence[int],
        parameters: Sequence[Tensor],
    ):
        self.layers, self.sizes = layers, list(sizes)
        self.group_sizes = (ctypes.c_ssize_t * len(sizes))(*sizes)
        self.training = [layer.norm.training for layer in layers]
        weights = [weight.shape for weight in parameters[::3]]
        self.channels = {channels for shape in weights for channels in shape[:2]}
        self.kernels = threaded(*self.channels)
        self.shapes: list[native.Shape] = [x.shape]
        self.convolutions = []
        self.needs_gradient = [x.requires_grad and torch.is_grad_enabled()]
        for number, (layer, weight) in enumerate(zip(layers, weights, strict=True)):
            source, stride = self.shapes[layer.source], layer.conv.stride[0]
            convolution = native.convolution(self.kernels, source, weight, stride)
            self.convolutions.append(convolution)
            self.shapes.append(convolution.output_shape)
            if layer.shortcut is not None and self.shapes[layer.shortcut] != self.shapes[-1]:
                raise ValueError(f"cannot add {self.shapes[layer.shortcut]} to {self.shapes[-1]}")
            self._note_gradients(layer, *parameters[3 * number : 3 * number + 3])

    def _note_gradients(self, layer: Layer, weight: Tensor, gain: Tensor, bias: Tensor) -> None:
        """Note whether the layer's output needs a gradient, and count its multiply-adds."""
        needs, enabled = self.needs_gradient, torch.is_grad_enabled()
        goes_back = enabled and (weight.requires_grad or needs[layer.source])
        through_shortcut = layer.shortcut is not None and needs[layer.shortcut]
        learns = enabled and (gain.requires_grad or bias.requires_grad)
        needs.append(goes_back or through_shortcut or learns)
        if Counter.active:
            Counter.active.add(self.convolutions[-1].multiply_adds * (3 if goes_back else 1))

    def _steps(self, saved: Sequence[_Saved], prepared: int, sums: Tensor) -> Any:
        """Return a C `Step` for each layer, with the fields that both directions read."""
        steps = (native.Step * len(saved))()
        for number, (step, own) in enumerate(zip(steps, saved, strict=True)):
            step.conv, step.prepared = self.convolutions[number].conv, prepared
            step.training, step.relu = self.training[number], self.layers[number].relu
            step.groups, step.sizes = len(self.sizes), ctypes.addressof(self.group_sizes)
            step.x, step.z, step.y = own.x.data_ptr(), own.z.data_ptr(), own.y.data_ptr()
            step.weight, step.factors = own.weight.data_ptr(), own.factors.data_ptr()
            step.sums = sums.data_ptr()
        return steps

    def _new_sums(self) -> Tensor:
        """Allocate the two rows in which the kernels add up BatchNorm's sums."""
        longest = max(convolution.row for convolution in self.convolutions)
        return torch.zeros(2 * longest, dtype=torch.float64, device="cpu")

    def _place_activations(self, x: Tensor, parameters: Sequence[Tensor]) -> list[_Saved]:
        """Allocate each layer's outputs. With no backward pass to come, layers reuse memory."""
        last_reader: dict[int | None, int] = {}
        for number, layer in enumerate(self.layers):
            last_reader[layer.source] = last_reader[layer.shortcut] = number
        maps = [native.pack(self.kernels, x)]
        pool = _Pool(self.convolutions)
        saved = []
        for number, layer in enumerate(self.layers):
            convolution = self.convolutions[number]
            if self.needs_gradient[-1]:
                z, y = floats(convolution.output_floats), floats(convolution.output_floats)
            else:
                z = y = pool.take()
                for read in {layer.source, layer.shortcut}:
                    if read and last_reader[read] == number:
                        pool.give_back(maps[read])
            maps.append(y)
            weight, gain, bias = parameters[3 * number : 3 * number + 3]
            factors = floats(native.FACTORS * convolution.row)
            saved.append(_Saved(weight, gain, bias, maps[layer.source], z, y, factors))
        return saved

    def forward(self, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, list[_Saved]]:
        """Return the output, and what each layer saves for a backward pass."""
        saved, sums = self._place_activations(x, parameters), self._new_sums()
        maps = [saved[0].x, *(own.y for own in saved)]
        prepared, scratch = native.workspace(self.convolutions)
        steps = self._steps(saved, prepared, sums)
        for step, layer, own, convolution in zip(
            steps, self.layers, saved, self.convolutions, strict=True
        ):
            norm = layer.norm
            step.eps, step.momentum = norm.eps, norm.momentum
            step.gain, step.bias = own.gain.data_ptr(), own.bias.data_ptr()
            step.running_mean, step.running_variance = (
                address(norm.running_mean),
                address(norm.running_var),
            )
            step.batches = address(norm.num_batches_tracked)
            if layer.shortcut is not None:
                step.shortcut = maps[layer.shortcut].data_ptr()
            if cached := convolution.cached_weights(layer.conv.weight):
                step.prepared, step.is_prepared = cached, True
        self.kernels.chain_forward(steps, len(steps), scratch)
        return native.unpack(self.kernels, maps[-1], self.shapes[-1]), saved

    def backward(
        self, saved: Sequence[_Saved], dy: Tensor, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """Return the gradients at the input and at each parameter, in the order of `wanted`."""
        threaded(*self.channels)
        pool, sums = _Pool(self.convolutions), self._new_sums()
        prepared, scratch = native.workspace(self.convolutions)
        steps, dz = self._steps(saved, prepared, sums), pool.take()
        # By activation: where the layers visited so far will have left its gradient.
        gradients = {len(steps): native.pack(self.kernels, dy, pool.take())}
        found: list[Tensor | None] = [None] * len(wanted)
        for number in reversed(range(len(steps))):
            if not self.needs_gradient[number + 1]:
                continue
            step, layer, own = steps[number], self.layers[number], saved[number]
            g = gradients[number + 1]
            dweight = torch.empty_like(own.weight) if wanted[3 * number + 1] else None
            dgain, dbias = torch.empty_like(own.gain), torch.empty_like(own.bias)
            found[3 * number + 1 : 3 * number + 4] = dweight, dgain, dbias
            step.g, step.dz = g.data_ptr(), dz.data_ptr()
            step.dweight, step.dgain, step.dbias = (
                address(dweight),
                dgain.data_ptr(),
                dbias.data_ptr(),
            )
            if self.needs_gradient[layer.source]:
                dx = pool.take()
                step.dx = dx.data_ptr()
                step.completes_below = number > 0 and layer.source == number
                if (addend := gradients.get(layer.source)) is not None:
                    step.addend = addend.data_ptr()
                    pool.give_back(addend)
                gradients[layer.source] = dx
            if layer.shortcut is None:
                pool.give_back(g)
            else:
                gradients[layer.shortcut] = g
        self.kernels.chain_backward(steps, len(steps), scratch)
        if wanted[0]:
            found[0] = native.unpack(self.kernels, gradients[0], self.shapes[0])
        return found

    def by_pytorch(self, x: Tensor, saved: Sequence[_Saved]) -> Tensor:
        """Recompute the output with PyTorch's operators, which have derivatives of any order."""
        activations = [x]
        for layer, own, training in zip(self.layers, saved, self.training, strict=True):
            padding = own.weight.shape[-1] // 2
            z = functional.conv2d(
                activations[layer.source], own.weight, None, layer.conv.stride, padding
            )
            if training:
                normalised = [
                    functional.batch_norm(group, None, None, training=True, eps=layer.norm.eps)
                    for group in z.split(self.sizes)
                ]
                z = torch.cat(normalised)
            else:
                factors = own.factors.view(native.FACTORS, -1)
                mean, inverse = factors[:2, : len(own.gain), None, None]
                z = (z - mean) * inverse
            y = z * own.gain[:, None, None] + own.bias[:, None, None]
            if layer.shortcut is not None:
                y = y + activations[layer.shortcut]
            activations.append(y.relu() if layer.relu else y)
        return activations[-1]


class _Chain(torch.autograd.Function):
    """The autograd operation. Higher-order and batched gradients fall back on PyTorch."""

    @staticmethod
    def forward(ctx: Any, work: _Pass, x: Tensor, *parameters: Tensor) -> Tensor:
        y, saved = work.forward(x, parameters)
        ctx.work = work
        ctx.save_for_backward(x, *(tensor for layer in saved for tensor in layer))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        wanted, differentiable = ctx.needs_input_grad[1:], torch.is_grad_enabled()
        if not differentiable and not is_batched(dy):
            return None, *ctx.work.backward(_by_layer(ctx.saved_tensors[1:]), dy, wanted)
        with torch.enable_grad():
            # Views keep apart the gradients of a tensor that is used twice.
            x, *tensors = (tensor.view_as(tensor) for tensor in ctx.saved_tensors)
            saved = _by_layer(tensors)
            y = ctx.work.by_pytorch(x, saved)
        inputs = [x, *(tensor for layer in saved for tensor in layer[:3])]
        asked = [tensor for tensor, wants in zip(inputs, wanted, strict=True) if wants]
        found = iter(torch.autograd.grad(y, asked, dy, create_graph=differentiable))
        return None, *(next(found) if wants else None for wants in wanted)


def _by_layer(tensors: Sequence[Tensor]) -> list[_Saved]:
    """Regroup autograd's flat list of saved tensors."""
    each = len(_Saved._fields)
    return [_Saved(*tensors[start : start + each]) for start in range(0, len(tensors), each)]
