"""Estimate a run's compute, memory and disk space. `speed.py` scales times to this machine."""

from math import inf
from statistics import fmean
from typing import NamedTuple

from replaybench.config.parents import inherited_segments
from replaybench.plan.runs import Run
from replaybench.plugins import registry
from replaybench.plugins.declarations import About
from replaybench.settings import Settings, sizes


class Size(NamedTuple):
    """The size of a network."""

    multiply_adds: float
    """For each pixel of an image, in a forward pass."""
    parameters: float


BACKBONES = {
    "tiny_resnet18": Size(8_670, 0.18e6),
    "reduced_resnet18": Size(53_340, 1.1e6),
    "resnet18": Size(542_400, 11.2e6),
    "narrow_resnet10": Size(15_700, 0.3e6),
    "slim_resnet": Size(24_540, 0.5e6),
    "mlp": Size(120, 0.1e6),
    "vit_nano": Size(1_800, 0.03e6),
    "vit_micro": Size(13_700, 0.8e6),
    "vit_mini": Size(180_000, 2.7e6),
    "vit_base": Size(350_000, 86e6),
    sizes.CACHED: Size(100, 0.04e6),
    sizes.FLATTEN: Size(100, 0.3e6),
}
TIMM_BACKBONES = {  # by the start of the name
    "resnet18": Size(36_000, 11.2e6),
    "inception_v3": Size(114_000, 22e6),  # as if its 299 px were 224
    "vit_tiny": Size(25_000, 5.5e6),
    "vit_small": Size(92_000, 22e6),
    "vit_base": BACKBONES["vit_base"],
}
UNKNOWN_BACKBONE = Size(80_000, 25e6)  # a ResNet-50
USUAL_PASSES = 6  # per sample, for a method that does not say
CORE_RATE = 30e9  # multiply-adds per second of the nominal core that is the unit of work
STEP_OVERHEAD_SECONDS = 0.015
# An H100 in fp32. The rate is assumed: a third of its peak. The step is what is then left of the
# 2 ms that an ER-ACE step was measured to take.
GPU_RATE, GPU_STEP_SECONDS = 1e13, 0.0017
TEST_SHARE = 0.2


def core_seconds(run: Run) -> float:
    """Return the seconds that a run takes on a nominal CPU core."""
    operations, steps = _work(run)
    return operations / CORE_RATE + steps * STEP_OVERHEAD_SECONDS


def gpu_seconds(run: Run) -> float:
    """Return the seconds of a nominal GPU that a run uses, though it may share that GPU."""
    operations, steps = _work(run)
    return operations / GPU_RATE + steps * GPU_STEP_SECONDS


def _work(run: Run) -> tuple[float, float]:
    """Return a run's multiply-adds and its steps. A step on cached features counts as a tenth."""
    s = run.settings
    samples = _training_samples(run)
    steps = samples / s.batch_size * s.repeats
    test = _images_per_class(run)[1] * (s.classes or run.source.classes)
    per_evaluation = {"sampled": min(test, s.anytime_images), "exact": 0.6 * test}.get(s.anytime, 0)
    method, *others = registry.of_run(s)
    scored = test
    if s.anytime != "final" and not method.about.final_only:
        scored *= s.stop_after_task or s.tasks
    passes = steps / s.anytime_every * per_evaluation + scored
    passes += _passes(method.about, s, samples, USUAL_PASSES) * s.repeats
    for plugin in others:
        if plugin.kind != "method":  # a parent is a run of its own
            passes += _passes(plugin.about, s, scored if plugin.kind == "adapter" else samples, 0)
    if s.backbone == sizes.CACHED:
        steps /= 10
    return passes * _backbone(run).multiply_adds * s.side**2, steps


def _training_samples(run: Run) -> float:
    """Count the samples of all epochs, in the tasks that no parent run has trained."""
    s = run.settings
    classes, tasks = s.classes or run.source.classes, s.stop_after_task or s.tasks
    per_class = _images_per_class(run)[0] * s.label_rate * s.epochs
    per_class *= fmean(s.imbalance ** (rank / max(1, classes - 1)) for rank in range(classes))
    first_classes = s.first_classes or classes / s.tasks
    later_classes = (classes - first_classes) / max(1, s.tasks - 1)
    limit = (s.max_steps or inf) * s.batch_size
    first = min(first_classes * per_class, limit)
    later = min(later_classes * per_class, limit) * s.later_fraction
    if s.budget_steps:
        first = later = s.budget_steps * s.batch_size
    by_task = [first] + [later] * (tasks - 1)
    return sum(by_task[inherited_segments(s, tasks) :])


def _images_per_class(run: Run) -> tuple[float, float]:
    """Return the training images and the test images of one class."""
    s, whole = run.settings, run.source.train_images / run.source.classes
    return min(whole, s.train_per_class or inf), min(whole * TEST_SHARE, s.test_per_class or inf)


def _passes(about: About, settings: Settings, samples: float, usual: float) -> float:
    return about.work(settings, samples) if about.work else samples * (about.passes or usual)


def encoder_core_seconds(run: Run) -> float:
    """Return the seconds that a nominal core takes to compute the run's cached features."""
    s = run.settings
    images: float = run.source.train_images
    if s.backbone == sizes.CACHED:  # both splits, but only the images that can be asked for
        images = sum(_images_per_class(run)) * run.source.classes
    return images * _encoder_multiply_adds(s) / CORE_RATE


def multiply_adds(run: Run) -> float:
    """Return the multiply-adds of one image's forward pass, including any frozen encoder."""
    s = run.settings
    encoding = _encoder_multiply_adds(s) if s.backbone == sizes.CACHED else 0
    return _backbone(run).multiply_adds * s.side**2 + encoding


def _encoder_multiply_adds(s: Settings) -> float:
    if s.encoder == "pixels":
        return 0
    return _downloaded(s.encoder).multiply_adds * (s.encoder_size or 224) ** 2


def _backbone(run: Run) -> Size:
    name = run.settings.backbone
    if sizes.is_downloaded(name):
        return _downloaded(name)
    return BACKBONES.get(name, UNKNOWN_BACKBONE)


def _downloaded(name: str) -> Size:
    if sizes.from_hub(name):
        return BACKBONES["vit_base"]
    model = name.removeprefix("timm/")
    known = (size for start, size in TIMM_BACKBONES.items() if model.startswith(start))
    return next(known, UNKNOWN_BACKBONE)


def run_bytes(run: Run) -> float:
    """Return the disk space of a run's saved weights."""
    files = 1 + run.settings.tasks if run.settings.task_checkpoints else 1
    return 4 * _backbone(run).parameters * files


def held_bytes(run: Run) -> float:
    """Return the memory that a run's plugins declare that they hold."""
    s, classes = run.settings, run.settings.classes or run.source.classes
    return sum(each.about.holds(s, classes) for each in registry.of_run(s) if each.about.holds)


def device_bytes(run: Run) -> float:
    """Return a first guess at a run's GPU memory.

    It counts the weights with their gradients, moments and copies, and one step's activations both
    eager and in a CUDA graph. ViT-B's activations take about 140 MB for an image of 224 px.
    """
    s, size = run.settings, _backbone(run)
    images = s.batch_size + (s.replay_batch_size if s.buffer else 0)
    activations = images * s.side**2 * 5 * size.multiply_adds**0.5
    if s.freeze_backbone:
        activations /= 10
    return 32 * size.parameters + 2 * activations + held_bytes(run)


def store_bytes(run: Run) -> float:
    """Return the disk space of a run's dataset cache."""
    return run.source.train_images * (1 + TEST_SHARE) * 3 * run.source.side**2
