"""Rough time and disk for a run, to size packs and to warn before a large plan."""

from replaybench.plan import parts
from replaybench.plan.runs import Run

# Multiply-adds per pixel of a forward pass, and parameters.
BACKBONES = {
    "tiny_resnet18": (8_670, 0.18e6),
    "reduced_resnet18": (53_340, 1.1e6),
    "resnet18": (542_400, 11.2e6),
    "slim_resnet": (24_540, 0.5e6),
}
SELECTOR_PASSES = {"gss": 15, "ocs": 25, "bcsr": 300}  # per sample, in forward passes
CORE_RATE = 30e9  # multiply-adds per second; docs/performance.md has the measured rate
STEP_OVERHEAD_SECONDS = 0.015
TEST_SHARE = 0.2


def core_seconds(run: Run) -> float:
    s, source = run.settings, run.source
    about = parts.find("method", s.method).about
    images = min(source.train_images, source.classes * (s.train_per_class or source.train_images))
    tasks = s.stop_after_task or s.tasks
    per_task = min(images / s.tasks * s.epochs, (s.max_steps or float("inf")) * s.batch_size)
    samples = per_task * (1 + (tasks - 1) * s.later_fraction)
    steps, test = samples / s.batch_size, source.train_images * TEST_SHARE
    per_point = {"sampled": min(test, s.anytime_images), "exact": 0.6 * test, "none": 0}[s.anytime]
    passes = samples * about.passes + tasks * test + steps / s.anytime_every * per_point
    if "task_replay.samples" in s.options:
        passes -= (
            samples * about.passes * max(0, 1 - s.options["task_replay.samples"] / s.batch_size)
        )
    passes += samples * SELECTOR_PASSES.get(s.selector, 0)
    if about.final_only:
        passes = 3 * s.options.get(f"{s.method}.epochs", 1) * s.buffer + test
    if "drift" in s.probes:
        passes += steps * s.buffer
    multiply_adds = passes * BACKBONES[s.backbone][0] * s.image_size**2
    return multiply_adds / CORE_RATE + steps * STEP_OVERHEAD_SECONDS


def run_bytes(run: Run) -> float:
    return 4 * BACKBONES[run.settings.backbone][1]


def store_bytes(run: Run) -> float:
    return run.source.train_images * (1 + TEST_SHARE) * 3 * run.source.side**2
