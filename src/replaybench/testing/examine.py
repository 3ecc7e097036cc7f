"""`replaybench check`: choose and run the checks that apply to a plugin."""

import logging
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import torch

from replaybench.plugins import registry
from replaybench.report.finished import FinishedRun
from replaybench.report.measures import measured
from replaybench.runner.queue import Queue
from replaybench.runner.worker import Worker
from replaybench.testing import soundness
from replaybench.testing.contract import CHECKS, Check
from replaybench.testing.lab import Lab, Values, miniature
from replaybench.util.processes import refusing_silent_exit

NETWORK_CHECKS: list[Check] = [
    soundness.learns,
    soundness.trains_every_parameter,
    soundness.loads_as_scored,
    soundness.fast_equals_plain,
]
BY_KIND: dict[str, list[Check]] = {
    "method": [*NETWORK_CHECKS, soundness.keeps_what_is_frozen, soundness.keeps_within_its_buffer],
    "backbone": NETWORK_CHECKS,
    "selector": [soundness.keeps_within_its_buffer],
    "adapter": [],
    "scenario": [],
    "probe": [soundness.leaves_training_alone],
    "augmentation": [soundness.changes_the_images],
}


def _check_of_metric(name: str) -> Check:
    def gives_a_number(lab: Lab, settings: Values) -> list[str]:
        """`measure(run)` must return one number, the same each time."""
        run = lab.run(**settings)
        queue = Queue.of(lab.project, [run])
        Worker(queue).run(threading.Event())
        finished = FinishedRun.at(lab.project, queue.paths(run).result)
        first, second = (measured(registry.find("metric", name), finished) for _ in range(2))
        if first is None:
            return ["no number"]
        return [] if first == second else [f"{first}, then {second}"]

    return gives_a_number


def examine(kind: str, name: str, settings: Values) -> Iterator[tuple[Check, list[str]]]:
    """Run a plugin's checks in a scratch folder, and yield each with the problems it found."""
    logger = logging.getLogger("replaybench")
    level = logger.level
    logger.setLevel(logging.WARNING)
    torch.set_num_threads(1)
    checks = [_check_of_metric(name)] if kind == "metric" else CHECKS + BY_KIND[kind]
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))  # a scratch project, in which the checks train tiny runs
        try:
            for check in checks:
                with refusing_silent_exit():
                    tiny_settings = miniature(kind, name) | settings
                    problems = check(lab, tiny_settings)
                yield check, problems
        finally:
            logger.setLevel(level)
