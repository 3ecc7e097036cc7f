"""Networks on one thread: the ResNets and ViT-Tiny against plain PyTorch, and a frozen ViT-B
against the matrix-product rate. Contenders take turns, and the median round counts."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from contenders import product_rate
from threadpoolctl import threadpool_limits
from torch import Tensor

from replaybench.models.classifier import Classifier
from replaybench.models.encoders import Encoder
from replaybench.models.kernels.native import constant_weights
from replaybench.runner.devices import keep_freed_memory
from replaybench.settings import Settings

BATCH = 64
VIT_TINY = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
VIT, VIT_FLOP = "timm/vit_base_patch16_224.augreg_in21k", 2 * 17.56e9  # for one image


def take_step(model: Classifier, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> None:
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()


def resnet(name: str, ours: bool, training: bool) -> Callable[[], object]:
    """A step on 64 images, or an evaluation of 400 in batches of 40."""
    model = Classifier(Settings(backbone=name), 100)
    x = torch.randn(BATCH if training else 400, 3, 32, 32)
    layout = torch.channels_last if ours else torch.contiguous_format
    model, x = model.to(memory_format=layout).train(training), x.contiguous(memory_format=layout)
    model.backbone.use_kernels(ours)
    optimizer, y = torch.optim.SGD(model.parameters(), 0.01), torch.arange(BATCH)

    def evaluate() -> None:
        with torch.no_grad(), constant_weights():
            for batch in x.split(40):
                model(batch)

    return functools.partial(take_step, model, optimizer, x, y) if training else evaluate


def vit_tiny(ours: bool) -> Callable[[], object]:
    """A step on 32 images of 112 px."""
    settings = Settings(backbone=VIT_TINY, pretrained=False, image_size=112)
    model, x = Classifier(settings, 100), torch.randn(32, 3, 112, 112)
    model.backbone.use_kernels(ours)
    optimizer, y = torch.optim.SGD(model.parameters(), 0.01), torch.arange(32)
    return functools.partial(take_step, model, optimizer, x, y)


def medians(works: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds + 1):  # the first warms up
        for name, work in works.items():
            start = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    threadpool_limits(1)  # NumPy's BLAS
    keep_freed_memory()
    works = {
        "ResNet-18, a step": lambda ours: resnet("resnet18", ours, True),
        "ResNet-18, evaluation": lambda ours: resnet("resnet18", ours, False),
        "Reduced ResNet-18, evaluation": lambda ours: resnet("reduced_resnet18", ours, False),
        "ViT-Tiny, a step": vit_tiny,
    }
    for title, make in works.items():
        found = medians({"ours": make(True), "plain": make(False)}, rounds)
        ours, plain = (1000 * found[name] for name in ("ours", "plain"))
        print(f"{title}: {ours:.0f} ms against {plain:.0f}, {plain / ours:.2f} times")
    encoder = Encoder(VIT, None, None, "cpu")
    images = np.random.default_rng(0).integers(256, size=(encoder.batch, 32, 32, 3), dtype=np.uint8)
    products: list[float] = []
    turns = {
        "ours": lambda: encoder(images),
        "product": lambda: products.append(product_rate("cpu")),
    }
    rate, product = len(images) / medians(turns, rounds)["ours"], statistics.median(products[1:])
    share = rate * VIT_FLOP / product
    print(f"ViT-B: {rate:.2f} images/s, {share:.0%} of a product's {product / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
