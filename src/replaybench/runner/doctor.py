"""Try a machine's devices, and settle how training will use them."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from replaybench.config.machine import (
    Machine,
    core_count,
    given_values,
    read_machine,
    save_findings,
)
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.runner.benchmark import Trial
from replaybench.runner.gpus import is_exclusive, usable_gpus, why_no_fast_path
from replaybench.runner.supervisor import workers_for
from replaybench.settings.validation import validate

log = logging.getLogger(__name__)
MOST_STRAY = 0.05  # of the distance moved
TRIAL_SECONDS = 1.5
RUNS_PER_WORKER = (1, 4, 8)
WORKER_COUNTS = (1, 2, 4, 8)
WORTHWHILE = 1.05  # more runs or workers must be this much faster, since they take more memory
COMPARED = {
    "plain SGD": {},
    "momentum and a cosine head": {"momentum": 0.9, "head": "cosine"},
    "scaled crops": {"crop_area": 0.5},
}
FAST_STEPS = {"captured": "Captured steps", "compiled": "The CPU kernels"}


def examine(project: Project) -> Iterator[str]:
    """Lines for the user, as they are known. What is found holds from then on, on this hardware."""
    file = project.root / "local.yaml"
    given = given_values(file)
    machine = validate(Machine, given)  # without an earlier doctor's findings
    gpus, cores = usable_gpus(machine), core_count()
    gpu = gpus[0] if gpus else None
    found: dict[str, Any] = {}

    try:
        yield from _check_fast_steps(machine, gpus, cores)
    except ReplaybenchError as error:
        log.warning("Fast steps failed: %s. Training will be eager, which is slower.", error)
        found["execution"] = "eager"
        machine = machine.model_copy(update=found)
    try:
        yield from _find_rates(machine, gpu, cores // max(1, len(gpus)), found)
    except ReplaybenchError as error:
        log.warning("A timing failed: %s. The best layout before it stands.", error)
        if gpu is not None:
            found = {"workers_per_gpu": 1, "runs_per_gpu": 1} | found

    save_findings("cuda" if gpus else "cpu", found)
    for key, value in found.items():
        if given.get(key, value) != value:
            yield f"Your own '{key}: {given[key]}' overrules the doctor's {value}."
    yield "Training will use " + layout(read_machine(file), gpus, cores)


def layout(machine: Machine, gpus: list[str], cores: int) -> str:
    workers = len(workers_for(machine, gpus, cores))
    steps = "eager" if machine.execution == "eager" else "captured" if gpus else "compiled"
    if not gpus and (reason := why_no_fast_path()):
        steps = f"eager, since {reason}"
    if not gpus:
        return f"the CPU. Workers: {workers}; threads each: {machine.threads}; steps: {steps}."
    return (
        f"GPU {', '.join(gpus)}. Workers per GPU: {workers // len(gpus)}; runs per GPU: "
        f"{machine.runs_per_gpu}; steps: {steps}."
    )


def _check_fast_steps(machine: Machine, gpus: list[str], cores: int) -> Iterator[str]:
    with contextlib.ExitStack() as stack:
        places: list[str | None] = [*gpus] or [None]
        trials = [stack.enter_context(Trial(gpu, machine)) for gpu in places]
        for gpu, trial in zip(places, trials, strict=True):
            about = trial.ask("describe")
            place = f"CPU, {cores} cores" if gpu is None else f"GPU {gpu}"
            units = "has bf16 units, which 'precision: auto' uses" if about["bf16"] else "no bf16"
            yield f"{place}: {about['name']}; {units}; torch {about['torch']}."
        if machine.execution == "eager" or (not gpus and why_no_fast_path()):
            return
        if about["execution"] == "eager":
            raise ReplaybenchError("the CPU kernels cannot be built here")
        for name, settings in COMPARED.items():
            compared = trials[0].ask("compare", settings=settings)
            if compared["execution"] == "eager":
                raise ReplaybenchError(f"with {name}, the steps fell back to eager ones")
            if not compared["stray"] <= MOST_STRAY:
                raise ReplaybenchError(f"with {name}, the steps strayed by {compared['stray']:.0%}")
            yield (
                f"{FAST_STEPS[about['execution']]} follow eager steps with {name}, to within "
                f"{compared['stray']:.1e} of the distance moved."
            )


def _find_rates(
    machine: Machine, gpu: str | None, cores: int, found: dict[str, Any]
) -> Iterator[str]:
    """On a GPU, `found` is kept at the best layout so far."""
    if gpu is None:
        layouts = [(max(1, cores // machine.threads), 1)]
    else:
        most_workers = 1 if is_exclusive(gpu) else max(1, cores)
        counts = [count for count in WORKER_COUNTS if count <= most_workers]
        layouts = [(count, runs) for runs in RUNS_PER_WORKER for count in counts]
    best = 0.0
    with contextlib.ExitStack() as stack:
        most = max(count for count, _ in layouts)
        trials = [stack.enter_context(Trial(gpu, machine)) for _ in range(most)]
        for count, runs in layouts:
            _ask_all(trials[:count], "prepare", runs=runs)
            rate = sum(_ask_all(trials[:count], "rate", seconds=TRIAL_SECONDS))
            yield f"Workers: {count}; runs at once: {count * runs}; steps per second: {rate:.1f}"
            if rate > best * WORTHWHILE:
                best = rate
                if gpu is not None:
                    found |= {"workers_per_gpu": count, "runs_per_gpu": count * runs}
        trials[0].ask("remember", steps_per_second=best if gpu is not None else best / most)


def _ask_all(trials: list[Trial], task: str, **arguments: Any) -> list[Any]:
    for trial in trials:
        trial.request(task, **arguments)
    return [trial.answer() for trial in trials]
