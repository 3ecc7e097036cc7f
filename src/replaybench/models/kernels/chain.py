"""Layers of convolution, batch normalisation, shortcut and ReLU, as one autograd operation.

Activations stay in the kernels' layout from the first layer to the last. They are numbered: 0 is
the input, and i + 1 is the output of layer i.
"""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.models.counting import Counter, uncounted
from replaybench.models.kernels import native
from replaybench.models.kernels.library import threaded
from replaybench.models.kernels.native import floats
from replaybench.models.kernels.pointers import LAST, at


class Layer(NamedTuple):
    """relu(norm(conv(source)) + shortcut), where `source` and `shortcut` number activations."""

    conv: nn.Conv2d
    norm: nn.BatchNorm2d
    relu: bool
    source: int
    shortcut: int | None = None


def run_chain(
    x: Tensor, layers: Sequence[Layer], sizes: Sequence[int], outputs: Sequence[int]
) -> tuple[Tensor, ...]:
    """Compute the layers in order, and return the activations numbered in `outputs`.

    Args:
        x: Float32 images, [n, channels, height, width].
        layers: Unchanged PyTorch layers: see `untouched.py`. The last one must be an output.
        sizes: The batch is cut into runs of these sizes, and each has its own statistics.
        outputs: The numbers of the activations that are wanted.
    """
    if sum(sizes) != len(x):
        raise ValueError(f"groups of {sizes} do not make {len(x)} images")
    parameters = []
    for conv, norm, *_ in layers:
        parameters += conv.weight.contiguous(memory_format=LAST), norm.weight, norm.bias
    work = _Pass(x, layers, sizes, outputs, parameters)
    with uncounted():  # the pass has counted its own cost
        return _Chain.apply(work, x, *parameters)


class _Saved(NamedTuple):
    """What a layer's backward pass reads."""

    weight: Tensor
    gain: Tensor
    bias: Tensor
    x: Tensor
    z: Tensor
    y: Tensor
    factors: Tensor


class _Pass:
    """One forward pass and its backward passes. It holds no activations; autograd does."""

    def __init__(
        self,
        x: Tensor,
        layers: Sequence[Layer],
        sizes: Sequence[int],
        outputs: Sequence[int],
        parameters: Sequence[Tensor],
    ):
        self.layers, self.sizes, self.outputs = layers, list(sizes), outputs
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
        """Whether the newest activations need a gradient; and count the layer's cost."""
        needs, enabled = self.needs_gradient, torch.is_grad_enabled()
        goes_back = enabled and (weight.requires_grad or needs[layer.source])
        through_shortcut = layer.shortcut is not None and needs[layer.shortcut]
        learns = enabled and (gain.requires_grad or bias.requires_grad)
        needs.append(goes_back or through_shortcut or learns)
        if Counter.active:
            Counter.active.add(self.convolutions[-1].multiply_adds * (3 if goes_back else 1))

    def _describe(self, number: int, saved: _Saved, sums: Tensor) -> native.Norm:
        layer = self.layers[number]
        return native.Norm(
            self.training[number],
            layer.relu,
            len(self.sizes),
            self.group_sizes,
            saved.z.data_ptr(),
            saved.y.data_ptr(),
            saved.factors.data_ptr(),
            sums.data_ptr(),
        )

    def _new_sums(self) -> Tensor:
        longest = max(convolution.row for convolution in self.convolutions)
        return torch.zeros(2 * longest, dtype=torch.float64, device="cpu")

    def forward(
        self, x: Tensor, parameters: Sequence[Tensor]
    ) -> tuple[tuple[Tensor, ...], list[_Saved]]:
        """The outputs, and what each layer saves if a backward pass can follow."""
        keeps = self.needs_gradient[-1]
        maps, kept, sums = {0: native.to_map(self.kernels, x)}, [], self._new_sums()
        last_reader = {}
        for number, layer in enumerate(self.layers):
            last_reader[layer.source] = last_reader[layer.shortcut] = number
        for number, layer in enumerate(self.layers):
            convolution, norm = self.convolutions[number], layer.norm
            weight, gain, bias = parameters[3 * number : 3 * number + 3]
            z = floats(convolution.output_floats)
            maps[number + 1] = y = floats(convolution.output_floats) if keeps else z
            factors = floats(native.FACTORS * convolution.row)
            saved = _Saved(weight, gain, bias, maps[layer.source], z, y, factors)
            described = self._describe(number, saved, sums)
            described.eps, described.momentum = norm.eps, norm.momentum
            described.gain, described.bias = gain.data_ptr(), bias.data_ptr()
            described.running_mean = at(norm.running_mean)
            described.running_variance = at(norm.running_var)
            described.batches = at(norm.num_batches_tracked)
            described.shortcut = None if layer.shortcut is None else at(maps[layer.shortcut])
            prepared = convolution.prepare(weight)
            self.kernels.layer_forward(
                convolution.conv,
                ctypes.byref(described),
                at(saved.x),
                prepared,
                convolution.scratch(),
            )
            if keeps:
                kept.append(saved)
            for read in {layer.source, layer.shortcut} - {None, *self.outputs}:
                if last_reader[read] == number:
                    del maps[read]  # so that the next layer gets memory that is still in cache
        outputs = (native.from_map(self.kernels, maps[i], self.shapes[i]) for i in self.outputs)
        return tuple(outputs), kept

    def backward(
        self, saved: Sequence[_Saved], upstream: Sequence[Tensor], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """The gradients at the input and at each parameter, from those at the outputs."""
        threaded(*self.channels)
        gradients = {
            number: native.to_map(self.kernels, gradient)
            for number, gradient in zip(self.outputs, upstream, strict=True)
        }
        found: list[Tensor | None] = [None] * len(wanted)
        sums, gathered = self._new_sums(), None
        for number in reversed(range(len(self.layers))):
            if not self.needs_gradient[number + 1]:
                continue
            layer, convolution, own = self.layers[number], self.convolutions[number], saved[number]
            g, dz = gradients.pop(number + 1), floats(convolution.output_floats)
            dgain, dbias = torch.empty_like(own.gain), torch.empty_like(own.bias)
            described = ctypes.byref(self._describe(number, own, sums))
            results = at(g), at(dz), at(dgain), at(dbias), convolution.scratch()
            self.kernels.norm_backward(
                convolution.conv, described, gathered == number + 1, *results
            )
            found[3 * number + 2 : 3 * number + 4] = dgain, dbias
            if wanted[3 * number + 1]:
                found[3 * number + 1] = convolution.weight_gradient(own.x, dz, own.weight)
            if layer.shortcut is not None:
                earlier = gradients.get(layer.shortcut)
                gradients[layer.shortcut] = g if earlier is None else g + earlier
            del g
            if self.needs_gradient[layer.source]:
                addend = gradients.pop(layer.source, None)
                then = native.Epilogue(native.GRADIENT, addend=at(addend))
                if layer.source == number > 0:  # no earlier layer reads it, so it is now complete
                    then.norm = ctypes.pointer(self._describe(number - 1, saved[number - 1], sums))
                    gathered = number
                gradients[layer.source] = convolution.input_gradient(dz, own.weight, then)
        if wanted[0]:
            found[0] = native.from_map(self.kernels, gradients[0], self.shapes[0])
        return found

    def by_pytorch(self, x: Tensor, saved: Sequence[_Saved]) -> list[Tensor]:
        """The outputs again, by operators that can be differentiated any number of times."""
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
                mean, inverse = own.factors.view(native.FACTORS, -1)[
                    :2, : len(own.gain), None, None
                ]
                z = (z - mean) * inverse
            y = z * own.gain[:, None, None] + own.bias[:, None, None]
            if layer.shortcut is not None:
                y = y + activations[layer.shortcut]
            activations.append(y.relu() if layer.relu else y)
        return [activations[number] for number in self.outputs]


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, work: _Pass, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        outputs, saved = work.forward(x, parameters)
        ctx.work = work
        ctx.save_for_backward(x, *(tensor for layer in saved for tensor in layer))
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        tensors, differentiable = ctx.saved_tensors, torch.is_grad_enabled()
        if differentiable:  # views keep apart the gradients of a tensor that is used twice
            tensors = [tensor.view_as(tensor) for tensor in tensors]
        x, each, wanted = tensors[0], len(_Saved._fields), ctx.needs_input_grad[1:]
        saved = [_Saved(*tensors[start : start + each]) for start in range(1, len(tensors), each)]
        if not differentiable:
            return None, *ctx.work.backward(saved, upstream, wanted)
        inputs = [x, *(tensor for layer in saved for tensor in layer[:3])]
        pairs = zip(ctx.work.by_pytorch(x, saved), upstream, strict=True)
        outputs, given = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        asked = [tensor for tensor, wants in zip(inputs, wanted, strict=True) if wants]
        found = iter(torch.autograd.grad(outputs, asked, given, create_graph=True))
        return None, *(next(found) if wants else None for wants in wanted)
