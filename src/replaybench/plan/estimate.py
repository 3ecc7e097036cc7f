"""The work, memory and disk that a run takes. `speed.py` turns work into this machine's time."""

from math import inf
from statistics import fmean

from replaybench.config.parents import inherited_segments
from replaybench.plan.runs import Run
from replaybench.plugins import registry
from replaybench.plugins.declarations import About
from replaybench.settings import Settings, sizes

# Multiply-adds per pixel of a forward pass, and parameters.
BACKBONES = {
    "tiny_resnet18": (8_670, 0.18e6),
    "reduced_resnet18": (53_340, 1.1e6),
    "resnet18": (542_400, 11.2e6),
    "narrow_resnet10": (15_700, 0.3e6),
    "slim_resnet": (24_540, 0.5e6),
    "mlp": (120, 0.1e6),
    "vit_nano": (1_800, 0.03e6),
    "vit_micro": (13_700, 0.8e6),
    "vit_mini": (180_000, 2.7e6),
    "vit_base": (350_000, 86e6),
    sizes.CACHED: (100, 0.04e6),
    sizes.FLATTEN: (100, 0.3e6),
}
TIMM_BACKBONES = {  # by the start of the name
    "resnet18": (36_000, 11.2e6),
    "inception_v3": (114_000, 22e6),  # as if its 299 px were 224
    "vit_tiny": (25_000, 5.5e6),
    "vit_small": (92_000, 22e6),
    "vit_base": BACKBONES["vit_base"],
}
UNKNOWN_BACKBONE = 80_000, 25e6  # a ResNet-50
USUAL_PASSES = 6  # per sample, for a method that does not say
CORE_RATE = 30e9  # multiply-adds per second of the nominal core that is the unit of work
STEP_OVERHEAD_SECONDS = 0.015
# An H100 in fp32. The rate is assumed: a third of its peak. The step is what is then left of the
# 2 ms that an ER-ACE step was measured to take.
GPU_RATE, GPU_STEP_SECONDS = 1e13, 0.0017
TEST_SHARE = 0.2


def core_seconds(run: Run) -> float:
    """How long the run takes on the nominal core."""
    products, steps = _work(run)
    return products / CORE_RATE + steps * STEP_OVERHEAD_SECONDS


def gpu_seconds(run: Run) -> float:
    """How long the run takes of the nominal GPU, which it shares with others."""
    products, steps = _work(run)
    return products / GPU_RATE + steps * GPU_STEP_SECONDS


def _work(run: Run) -> tuple[float, float]:
    """Its multiply-adds, and its steps. One on stored features counts a tenth."""
    s, source = run.settings, run.source
    classes, tasks = s.classes or source.classes, s.stop_after_task or s.tasks
    per_class, test_per_class = _images_per_class(run)
    per_class *= fmean(s.imbalance ** (rank / max(1, classes - 1)) for rank in range(classes))
    first_classes = s.first_classes or classes / s.tasks
    first, later = (
        min(count * per_class * s.label_rate * s.epochs, (s.max_steps or 2**62) * s.batch_size)
        for count in (first_classes, (classes - first_classes) / max(1, s.tasks - 1))
    )
    by_task = [first] + [later * s.later_fraction for _ in range(tasks - 1)]
    if s.budget_steps:
        by_task = [s.budget_steps * s.batch_size for _ in range(tasks)]
    samples = sum(by_task[inherited_segments(s, tasks) :])
    steps = samples / s.batch_size * s.repeats

    test = test_per_class * classes
    per_point = {"sampled": min(test, s.anytime_images), "exact": 0.6 * test}.get(s.anytime, 0)
    method, *others = registry.of_run(s)
    scored = test if s.anytime == "final" or method.about.final_only else tasks * test
    passes = steps / s.anytime_every * per_point + scored
    passes += _passes(method.about, s, samples, USUAL_PASSES) * s.repeats
    for part in others:
        if part.kind != "method":  # a parent is a run of its own
            passes += _passes(part.about, s, scored if part.kind == "adapter" else samples, 0)
    if s.backbone == sizes.CACHED:
        steps /= 10
    return passes * _backbone(run)[0] * s.side**2, steps


def _images_per_class(run: Run) -> tuple[float, float]:
    """For training, and for testing."""
    s, whole = run.settings, run.source.train_images / run.source.classes
    return min(whole, s.train_per_class or inf), min(whole * TEST_SHARE, s.test_per_class or inf)


def _passes(about: About, settings: Settings, samples: float, usual: float) -> float:
    return about.work(settings, samples) if about.work else samples * (about.passes or usual)


def encoder_core_seconds(run: Run) -> float:
    """For the one pass that makes the run's features."""
    s = run.settings
    images: float = run.source.train_images
    if s.backbone == sizes.CACHED:  # both splits, but only the images that can be asked for
        images = sum(_images_per_class(run)) * run.source.classes
    return images * _encoder_multiply_adds(s) / CORE_RATE


def multiply_adds(run: Run) -> float:
    """Of one image's forward pass, through the encoder too if the network reads its features."""
    s = run.settings
    encoding = _encoder_multiply_adds(s) if s.backbone == sizes.CACHED else 0
    return _backbone(run)[0] * s.side**2 + encoding


def _encoder_multiply_adds(s: Settings) -> float:
    if s.encoder == "pixels":
        return 0
    return _downloaded(s.encoder)[0] * (s.encoder_size or 224) ** 2


def _backbone(run: Run) -> tuple[float, float]:
    name = run.settings.backbone
    if sizes.is_downloaded(name):
        return _downloaded(name)
    return BACKBONES.get(name, UNKNOWN_BACKBONE)


def _downloaded(name: str) -> tuple[float, float]:
    if sizes.from_hub(name):
        return BACKBONES["vit_base"]
    model = name.removeprefix("timm/")
    known = (size for start, size in TIMM_BACKBONES.items() if model.startswith(start))
    return next(known, UNKNOWN_BACKBONE)


def run_bytes(run: Run) -> float:
    files = 1 + run.settings.tasks if run.settings.task_checkpoints else 1
    return 4 * _backbone(run)[1] * files


def held_bytes(run: Run) -> float:
    s, classes = run.settings, run.settings.classes or run.source.classes
    return sum(part.about.holds(s, classes) for part in registry.of_run(s) if part.about.holds)


def device_bytes(run: Run) -> float:
    """A first guess at its GPU memory: weights with their gradients, moments and copies; and one
    step's activations, eager and captured. ViT-B's take about 140 MB an image of 224 px."""
    s, (per_pixel, parameters) = run.settings, _backbone(run)
    images = s.batch_size + s.replay_batch_size * bool(s.buffer)
    activations = images * s.side**2 * 5 * per_pixel**0.5
    return 32 * parameters + 2 * activations * (1 - 0.9 * s.freeze_backbone) + held_bytes(run)


def store_bytes(run: Run) -> float:
    return run.source.train_images * (1 + TEST_SHARE) * 3 * run.source.side**2
