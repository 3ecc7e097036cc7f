"""One process of throughput.py. It reads "train" or "evaluate" and answers with a line of JSON.

Each contender trains ER-ACE on the reduced ResNet-18, with 10 + 10 images a step, and imports
only its own libraries, so that start-up time and memory are its own. Only steps are timed here;
table1.py times whole runs, with their tasks, anytime evaluation and checkpoints.
"""

import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH = 10


class Contender:
    runs = 1

    def __init__(self, store: Path, device: str, **options: Any):
        self.store, self.device = store, torch.device(device)
        self.eval_batch = 1000 if device == "cuda" else 40
        self.setup(**options)

    def setup(self) -> None:
        raise NotImplementedError

    def train(self, steps: int) -> float | None:
        """Take this many steps in every run. Return the seconds, if not all of them count."""
        raise NotImplementedError

    def evaluate(self) -> None:
        """Score the whole test set."""
        raise NotImplementedError

    def split(self, name: str) -> list[Tensor]:
        files = (self.store / f"{name}_{kind}.npy" for kind in ("images", "labels"))
        return [torch.from_numpy(np.load(file)) for file in files]


class Replaybench(Contender):
    def setup(
        self,
        runs: int = 1,
        execution: str = "auto",
        threads: int = 1,
        plugin: str | None = None,
        **settings: Any,
    ) -> None:
        from replaybench.config.machine import Machine
        from replaybench.config.resolve import resolve
        from replaybench.core.batches import Batch
        from replaybench.data.cache import DatasetCache
        from replaybench.engine.loop import Training
        from replaybench.plugins import registry
        from replaybench.runner.devices import DeviceContext, choose_mode, keep_freed_memory
        from replaybench.settings.datasets import DATASETS
        from replaybench.streams.build import build_stream

        keep_freed_memory()
        if plugin:
            registry.register_user_plugins(Path(plugin).parent, {"methods": [Path(plugin).name]})
            settings["method"] = Path(plugin).stem
        store, self.runs, self.members = DatasetCache(self.store), runs, []
        machine = Machine(device=self.device.type, execution=execution, threads=threads)
        for seed in range(runs):
            given = {"method": "er_ace", "anytime": "none", "tasks": 1, "seed": seed, **settings}
            own = resolve(given, DATASETS["cifar10"])
            stream = build_stream(own, store.labels["train"], store.labels["test"])
            slot = DeviceContext(choose_mode(machine, own))
            with slot.entered():
                training = Training(
                    own, store, stream, self.device, slot.mode.execution, sharing=True
                )
            training.method.buffer.offer(Batch.arriving(stream.ids, stream.labels)[: own.buffer], 0)
            self.members.append((slot, training, iter(training)))

    def train(self, steps: int) -> None:
        for _ in range(steps):
            for slot, _, progress in self.members:
                with slot.entered():
                    next(progress)

    def evaluate(self) -> None:
        for slot, training, _ in self.members:
            with slot.entered():
                training.evaluator.score(training.method, 1, task_end=True)


def scaled(pixels: Tensor) -> Tensor:
    return (pixels / 127.5 - 1).movedim(-1, -3).contiguous()


class Plain(Contender):
    """What a researcher would write: eager PyTorch, default layout, whole-batch tensors."""

    def setup(self) -> None:
        from torchvision.models.resnet import BasicBlock

        layers: list[nn.Module] = [
            nn.Conv2d(3, 20, 3, 1, 1, bias=False),
            nn.BatchNorm2d(20),
            nn.ReLU(),
        ]
        layers += [BasicBlock(20, 20), BasicBlock(20, 20)]
        for width in (40, 80, 160):
            skip = nn.Sequential(
                nn.Conv2d(width // 2, width, 1, 2, bias=False), nn.BatchNorm2d(width)
            )
            layers += [BasicBlock(width // 2, width, 2, skip), BasicBlock(width, width)]
        layers += [nn.AvgPool2d(4), nn.Flatten(), nn.Linear(160, 10)]
        self.model = nn.Sequential(*layers).to(self.device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01)
        self.x, self.y = (tensor.to(self.device) for tensor in self.split("train"))
        self.test = [tensor.to(self.device) for tensor in self.split("test")]
        self.paths = torch.randperm(len(self.x))
        self.memory, self.arrived = self.paths[:200].clone(), 200

    def train(self, steps: int) -> None:
        self.model.train()
        for _ in range(steps):
            new = self.paths[self.arrived : self.arrived + BATCH]
            old = self.memory[torch.randperm(200)[:BATCH]]
            absent = torch.ones(10, dtype=torch.bool, device=self.device)
            absent[self.y[new]] = False
            logits = self.model(scaled(self.x[new])).masked_fill(absent, -1e9)
            loss = functional.cross_entropy(logits, self.y[new])
            loss += functional.cross_entropy(self.model(scaled(self.x[old])), self.y[old])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.arrived += BATCH
            slots = torch.randint(self.arrived, [BATCH])
            self.memory[slots[slots < 200]] = new[slots < 200]

    @torch.no_grad()
    def evaluate(self) -> None:
        self.model.eval()
        batches = zip(*(tensor.split(self.eval_batch) for tensor in self.test), strict=True)
        self.correct = sum((self.model(scaled(x)).argmax(1) == y).sum() for x, y in batches)


class Avalanche(Contender):
    """Its own ER_ACE and SlimResNet18, with no logging. Work between experiences is not timed."""

    def setup(self) -> None:
        from avalanche.core import SupervisedPlugin
        from avalanche.models import SlimResNet18
        from avalanche.training.plugins import EvaluationPlugin
        from avalanche.training.supervised import ER_ACE

        marks = self.marks = []

        class Clock(SupervisedPlugin):
            def before_training_epoch(self, *_: Any, **__: Any) -> None:
                marks.append(now())

            after_training_epoch = before_training_epoch

        model = SlimResNet18(10)
        self.strategy = ER_ACE(
            model=model,
            optimizer=torch.optim.SGD(model.parameters(), 0.01),
            train_mb_size=BATCH,
            eval_mb_size=self.eval_batch,
            device=self.device,
            plugins=[Clock()],
            evaluator=EvaluationPlugin(loggers=[]),
        )
        self.x, self.y = self.split("train")
        self.test = self.experience(*self.split("test"))
        self.train(1)  # it replays only from its second experience on

    def experience(self, x: Tensor, y: Tensor) -> Any:
        from avalanche.benchmarks import benchmark_from_datasets
        from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset as wrap

        datasets = [wrap(scaled(x), y, task_labels=0)] * 2
        return benchmark_from_datasets(train=datasets, test=datasets).train_stream[1]

    def train(self, steps: int) -> float:
        rows = torch.randperm(len(self.x))[: steps * BATCH]
        self.strategy.train(self.experience(self.x[rows], self.y[rows]))
        assert len(self.strategy.mb_buffer_x) == BATCH or steps == 1
        return self.marks[-1] - self.marks[-2]

    def evaluate(self) -> None:
        self.strategy.eval([self.test])


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def product_rate(device: str) -> float:
    """Float32 FLOP per second, by the fastest of PyTorch's BLAS, NumPy's and oneDNN."""
    side, rates = 8192 if device == "cuda" else 1024, []
    matrix = torch.rand(side, side, device=device)
    products = [lambda: matrix @ matrix]
    if device == "cpu":
        from replaybench.models.onednn import OneDnnLinear

        array = matrix.numpy()
        products += [
            lambda: array @ array,
            torch.no_grad()(lambda: OneDnnLinear().linear(matrix, matrix)),
        ]
    for product in products:
        product()  # oneDNN compiles on the first call
        start = now()
        for _ in range(20):
            product()
        rates.append(20 * 2 * side**3 / (now() - start))
    return max(rates)


def megabytes() -> dict[str, float]:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {key: int(fields[key].split()[0]) * 1024 / 1e6 for key in ("VmHWM", "RssAnon")}


def main(name: str, store: str, device: str, options: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    if name == "avalanche":
        warnings.showwarning = lambda *_: None  # it overrides filters to warn of its own calls
    kind = {"replaybench": Replaybench, "plain": Plain, "avalanche": Avalanche}[name]
    contender = kind(Path(store), device, **json.loads(options))
    for line in sys.stdin:
        task, count = line.split()
        start = now()
        if task == "product":
            answer = {"rate": product_rate(device)}
        else:
            seconds = contender.train(int(count)) if task == "train" else contender.evaluate()
            answer = {"rate": contender.runs * int(count) / (seconds or now() - start)}
        print(json.dumps(answer | megabytes()), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
