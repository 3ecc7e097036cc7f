"""`replaybench doctor`: test a machine's devices, and decide how training will use them."""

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
from replaybench.runner.benchmark import BenchmarkProcess
from replaybench.runner.gpus import is_exclusive, usable_gpus, why_no_fast_path
from replaybench.runner.supervisor import workers_for
from replaybench.settings.validation import validate

log = logging.getLogger(__name__)
MOST_ERROR = 0.05  # of fast steps against eager ones, as a share of the distance that weights move
TIMING_SECONDS = 1.5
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
    """Test the machine, yield lines for the user, and save the findings for this hardware."""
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
    """Describe the devices, workers and kind of steps that training will use."""
    workers = len(workers_for(machine, gpus, cores))
    steps = "captured" if gpus else "compiled"
    if machine.execution == "eager":
        steps = "eager"
    if not gpus and (reason := why_no_fast_path()):
        steps = f"eager, since {reason}"
    if not gpus:
        return f"the CPU. Workers: {workers}; threads each: {machine.threads}; steps: {steps}."
    return (
        f"GPU {', '.join(gpus)}. Workers per GPU: {workers // len(gpus)}; runs per GPU: "
        f"{machine.runs_per_gpu}; steps: {steps}."
    )


def _check_fast_steps(machine: Machine, gpus: list[str], cores: int) -> Iterator[str]:
    """Describe each device, and raise unless its fast steps agree with eager ones."""
    with contextlib.ExitStack() as stack:
        places: list[str | None] = [*gpus] or [None]
        processes = [stack.enter_context(BenchmarkProcess(gpu, machine)) for gpu in places]
        for gpu, process in zip(places, processes, strict=True):
            about = process.call("describe")
            place = f"CPU, {cores} cores" if gpu is None else f"GPU {gpu}"
            units = "has bf16 units, which 'precision: auto' uses" if about["bf16"] else "no bf16"
            yield f"{place}: {about['name']}; {units}; torch {about['torch']}."
        if machine.execution == "eager" or (not gpus and why_no_fast_path()):
            return
        if about["execution"] == "eager":
            raise ReplaybenchError("the CPU kernels cannot be built here")
        for name, settings in COMPARED.items():
            compared = processes[0].call("compare", settings=settings)
            if compared["execution"] == "eager":
                raise ReplaybenchError(f"with {name}, the steps fell back to eager ones")
            if not compared["error"] <= MOST_ERROR:
                raise ReplaybenchError(f"with {name}, the steps strayed by {compared['error']:.0%}")
            yield (
                f"{FAST_STEPS[about['execution']]} follow eager steps with {name}, to within "
                f"{compared['error']:.1e} of the distance moved."
            )


def _find_rates(
    machine: Machine, gpu: str | None, cores: int, found: dict[str, Any]
) -> Iterator[str]:
    """Time several numbers of workers and runs. On a GPU, keep the best so far in `found`."""
    if gpu is None:
        layouts = [(max(1, cores // machine.threads), 1)]
    else:
        most_workers = 1 if is_exclusive(gpu) else max(1, cores)
        counts = [count for count in WORKER_COUNTS if count <= most_workers]
        layouts = [(count, runs) for runs in RUNS_PER_WORKER for count in counts]
    best = 0.0
    with contextlib.ExitStack() as stack:
        most = max(count for count, _ in layouts)
        processes = [stack.enter_context(BenchmarkProcess(gpu, machine)) for _ in range(most)]
        for count, runs in layouts:
            _call_all(processes[:count], "prepare", runs=runs)
            rate = sum(_call_all(processes[:count], "rate", seconds=TIMING_SECONDS))
            yield f"Workers: {count}; runs at once: {count * runs}; steps per second: {rate:.1f}"
            if rate > best * WORTHWHILE:
                best = rate
                if gpu is not None:
                    found |= {"workers_per_gpu": count, "runs_per_gpu": count * runs}
        processes[0].call("save_rate", steps_per_second=best if gpu is not None else best / most)


def _call_all(processes: list[BenchmarkProcess], task: str, **arguments: Any) -> list[Any]:
    for process in processes:
        process.submit(task, **arguments)
    return [process.result() for process in processes]
