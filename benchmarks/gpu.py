"""The measurements that decide how to train on a GPU, meant to take under five minutes on one.

It times the contenders of throughput.py, both memory layouts of each ResNet, a user's method with
and without a shared process, and several runs fused into grouped convolutions. A part that fails
does not stop the others. Without a GPU it tries every part at a small size.
"""

import argparse
import contextlib
import functools
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from contenders import now
from observation import OWN
from throughput import line_up, measure
from torch import Tensor, nn
from torch.nn import functional

from replaybench.core.graphs import cuda_graph
from replaybench.models.classifier import Classifier
from replaybench.models.precision import gpu_arithmetic
from replaybench.settings import Settings

BATCHES = {"reduced_resnet18": 10, "narrow_resnet10": 64, "resnet18": 64, "slim_resnet": 10}
LAYOUTS = {"channels last": torch.channels_last, "channels first": torch.contiguous_format}
FUSED_RUNS = 1, 8, 32


def milliseconds(work: Callable[[], object], device: str, captured: bool = True) -> float:
    """The mean time of a call. On a GPU it is replayed as a CUDA graph, as training does."""
    on_gpu = device == "cuda"
    for _ in range(3 if on_gpu else 1):
        work()
    if on_gpu and captured:
        nothing = torch.zeros(1, device=device)
        work = functools.partial(cuda_graph(lambda _, eager=work: eager(), nothing), nothing)
    calls, start = 30 if on_gpu else 1, now()
    for _ in range(calls):
        work()
    return 1000 * (now() - start) / calls


@contextlib.contextmanager
def as_in_training(device: str, precision: str) -> Iterator[None]:
    if device == "cpu":
        yield
        return
    with gpu_arithmetic(precision), torch.cuda.stream(torch.cuda.Stream()):
        yield


def contenders(device: str) -> None:
    steps, images = (50, 2000) if device == "cuda" else (1, 40)
    measure(line_up(device), device, 3 if device == "cuda" else 1, steps, images)


def shared_process(device: str) -> None:
    runs, steps, images = (8, 50, 2000) if device == "cuda" else (2, 1, 40)
    with tempfile.TemporaryDirectory() as folder:
        (plugin := Path(folder).resolve() / "mine.py").write_text(OWN)
        ways = {
            f"A user's method, {runs} runs in one process": {"runs": runs},
            f"A user's method, {runs} processes": {"processes": runs},
        }
        teams = {
            label: ("replaybench", way | {"plugin": str(plugin)}) for label, way in ways.items()
        }
        measure(teams, device, 3 if device == "cuda" else 1, steps, images)


def training_step(network: str, layout: torch.memory_format, device: str) -> Callable[[], None]:
    model = Classifier(Settings(backbone=network), 10).to(device, memory_format=layout)
    images = BATCHES[network] if device == "cuda" else 2
    x = torch.randn(images, 3, 32, 32, device=device).contiguous(memory_format=layout)
    y = torch.arange(images, device=device) % 10
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    return step


def layouts(device: str) -> None:
    print("| Network | Precision |", *(f"ms a step, {name} |" for name in LAYOUTS))
    print("|---" * 4 + "|")
    for network in BATCHES:
        for precision in ("fp32", "tf32") if device == "cuda" else ("fp32",):
            with as_in_training(device, precision):
                steps = [training_step(network, layout, device) for layout in LAYOUTS.values()]
                captured = network != "slim_resnet"  # a graph would fix its dropout masks
                times = [milliseconds(step, device, captured) for step in steps]
            print(f"| {network} | {precision} |", *(f"{each:.2f} |" for each in times))


class FusedConvolutions:
    """The reduced ResNet-18's convolutions for several runs at once, each run as one group.

    The first run gets the same numbers whatever the number of its companions.
    """

    def __init__(self, runs: int, layout: torch.memory_format, device: str):
        self.runs, self.layers = runs, []
        network, calls = Classifier(Settings(), 10), []
        for conv in (layer for layer in network.modules() if isinstance(layer, nn.Conv2d)):
            conv.register_forward_hook(lambda conv, x, y: calls.append((conv, x[0].shape, y.shape)))
        network(torch.zeros(10 if device == "cuda" else 2, 3, 32, 32))

        def drawn(shape: torch.Size, axis: int) -> Tensor:
            first = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)
            companions = [torch.randn_like(first) for _ in range(runs - 1)]
            return torch.cat([first, *companions], axis).contiguous(memory_format=layout)

        for conv, inputs, outputs in calls:
            self.layers.append(
                (conv, drawn(inputs, 1), drawn(conv.weight.shape, 0), drawn(outputs, 1))
            )

    def forward(self) -> list[Tensor]:
        return [
            functional.conv2d(x, weight, None, conv.stride, conv.padding, groups=self.runs)
            for conv, x, weight, _ in self.layers
        ]

    def backward(self) -> list[tuple[Tensor, Tensor]]:
        gradients = []
        for conv, x, weight, dy in self.layers:
            options = conv.stride, conv.padding, conv.dilation, self.runs
            dx = nn.grad.conv2d_input(x.shape, weight, dy, *options)
            gradients.append((dx, nn.grad.conv2d_weight(x, weight.shape, dy, *options)))
        return gradients

    def of_the_first_run(self) -> list[Tensor]:
        found = [y.chunk(self.runs, 1)[0] for y in self.forward()]
        for dx, dweight in self.backward():
            found += dx.chunk(self.runs, 1)[0], dweight.chunk(self.runs)[0]
        return found


def fused_runs(device: str) -> None:
    print("| Layout | Runs | Forward, ms a run | Backward, ms a run | Bits of a lone run |")
    print("|---" * 5 + "|")
    with as_in_training(device, "fp32"):
        for name, layout in LAYOUTS.items():
            alone = FusedConvolutions(1, layout, device).of_the_first_run()
            for runs in FUSED_RUNS:
                fused = FusedConvolutions(runs, layout, device)
                times = [
                    milliseconds(work, device) / runs for work in (fused.forward, fused.backward)
                ]
                same = all(map(torch.equal, alone, fused.of_the_first_run()))
                cells = [name, runs, *(f"{each:.3f}" for each in times), "yes" if same else "no"]
                print("|", *(f"{cell} |" for cell in cells))


PARTS = {part.__name__: part for part in (layouts, fused_runs, shared_process, contenders)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PARTS], help=f"Any of {', '.join(PARTS)}.")
    device, failed = "cuda" if torch.cuda.is_available() else "cpu", False
    for name in parser.parse_args().parts:
        print(f"\n## {name}, on {device}\n", flush=True)
        start = time.perf_counter()
        try:
            PARTS[name](device)
        except Exception:
            traceback.print_exc()
            failed = True
        print(f"\nThis took {time.perf_counter() - start:.0f} s.", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
