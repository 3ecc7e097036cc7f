"""The work and disk that a run takes. `speed.py` turns work into this machine's time."""

from statistics import fmean

from replaybench.models import sizes
from replaybench.plan import parts
from replaybench.plan.parents import parent_role
from replaybench.plan.runs import Run

# Multiply-adds per pixel of a forward pass, and parameters.
BACKBONES = {
    "tiny_resnet18": (8_670, 0.18e6),
    "reduced_resnet18": (53_340, 1.1e6),
    "resnet18": (542_400, 11.2e6),
    "narrow_resnet10": (15_700, 0.3e6),
    "slim_resnet": (24_540, 0.5e6),
    "vit_nano": (1_800, 0.03e6),
    "vit_micro": (13_700, 0.8e6),
    "vit_mini": (180_000, 2.7e6),
    "vit_base": (350_000, 86e6),
    sizes.CACHED: (100, 0.04e6),
}
UNKNOWN_BACKBONE = 80_000, 25e6  # a ResNet-50
SELECTOR_PASSES = {"gss": 15, "ocs": 20, "bcsr": 120}  # per sample, in forward passes
ADAPTER_PASSES = {"none": 1, "tent": 3, "cotta": 6}
CORE_RATE = 30e9  # multiply-adds per second of the nominal core that is the unit of work
STEP_OVERHEAD_SECONDS = 0.015
TEST_SHARE = 0.2


def core_seconds(run: Run) -> float:
    """On the nominal core."""
    s, source = run.settings, run.source
    about, role = parts.find("method", s.method).about, parent_role(s)
    per_class = min(source.train_images / source.classes, s.train_per_class or float("inf"))
    classes, tasks = s.classes or source.classes, s.stop_after_task or s.tasks
    per_class *= fmean(s.imbalance ** (rank / max(1, classes - 1)) for rank in range(classes))
    first = s.first_classes or classes / s.tasks
    first, later = (
        min(count * per_class * s.label_rate * s.epochs, (s.max_steps or 2**62) * s.batch_size)
        for count in (first, (classes - first) / max(1, s.tasks - 1))
    )
    samples = first * (role != "first_task") + later * (tasks - 1) * s.later_fraction
    if s.budget_steps:
        samples = tasks * s.budget_steps * s.batch_size
    samples *= role != "host"
    steps, test = samples / s.batch_size, source.train_images * TEST_SHARE
    test *= classes / source.classes
    per_point = {"sampled": min(test, s.anytime_images), "exact": 0.6 * test}.get(s.anytime, 0)
    passes = samples * about.passes + steps / s.anytime_every * per_point
    passes += (1 if s.anytime == "final" else tasks) * test * ADAPTER_PASSES.get(s.adapter, 1)
    if "task_replay.samples" in s.options:
        passes -= (
            samples * about.passes * max(0, 1 - s.options["task_replay.samples"] / s.batch_size)
        )
    passes += samples * SELECTOR_PASSES.get(s.selector, 0)
    if s.options.get("ocs.exact"):
        passes += samples * 2 * s.batch_size
    if about.final_only:
        passes = 3 * s.options.get(f"{s.method}.epochs", 1) * s.buffer + test
    if "drift" in s.probes:
        passes += steps * s.buffer
    overhead = STEP_OVERHEAD_SECONDS / (10 if s.backbone == sizes.CACHED else 1)
    return passes * _backbone(run)[0] * s.side**2 / CORE_RATE + steps * overhead


def encoder_core_seconds(run: Run) -> float:
    """For the one pass that makes the run's features."""
    s = run.settings
    if s.encoder == "pixels":
        return 0
    per_pixel, _ = BACKBONES["vit_base"] if sizes.from_hub(s.encoder) else UNKNOWN_BACKBONE
    return run.source.train_images * per_pixel * (s.encoder_size or 224) ** 2 / CORE_RATE


def _backbone(run: Run) -> tuple[float, float]:
    name = run.settings.backbone
    return BACKBONES.get("vit_base" if sizes.from_hub(name) else name, UNKNOWN_BACKBONE)


def run_bytes(run: Run) -> float:
    return 4 * _backbone(run)[1] * (1 + run.settings.tasks * run.settings.task_checkpoints)


def store_bytes(run: Run) -> float:
    return run.source.train_images * (1 + TEST_SHARE) * 3 * run.source.side**2
