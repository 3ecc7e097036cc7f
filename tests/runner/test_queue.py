"""A limited time goes to the cheapest verdicts, and one bad run or dataset costs only its cells."""

import json
import os
import re
import signal
import threading
import time
from types import SimpleNamespace

import pytest
from support import METHODS, command, plan_row, wait_for, write_study

from replaybench.config.machine import Machine, core_count
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.expand import make_plan
from replaybench.plan.progress import not_run
from replaybench.plan.records import Records
from replaybench.plan.sources import Sources
from replaybench.plan.speed import Speed
from replaybench.plan.studies import load_config
from replaybench.runner import doctor
from replaybench.runner.benchmark import BenchmarkProcess
from replaybench.runner.failures import FAILED, UNAVAILABLE, FailureLog
from replaybench.runner.priority import cheapest_verdict_first
from replaybench.runner.queue import Queue
from replaybench.runner.supervisor import WorkerProcess
from replaybench.runner.worker import Worker
from replaybench.settings.datasets import DATASETS, Dataset
from replaybench.util.files import cache_folder
from replaybench.workflow import resources
from replaybench.workflow.build import Build

CHECKPOINTS = ".work/checkpoints/*.safetensors"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Nothing has been measured on this machine. The kernels stay built."""
    kernels = cache_folder() / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (cache_folder() / "kernels").symlink_to(kernels)


def planned(root):
    project = Project(root)
    return Records(project, make_plan(load_config(root), Sources(project)))


def new_build(**config):
    """As Snakemake would make it, with no targets."""
    asked = SimpleNamespace(targets=(), forcerun=(), forceall=False, forcetargets=False)
    cores = SimpleNamespace(cores=1)
    return Build(
        config, SimpleNamespace(resource_settings=cores, remote_exec=False, dag_settings=asked)
    )


def order(root, *keys):
    records = planned(root)
    queue = cheapest_verdict_first(records, Speed(Machine(), "cpu"))
    runs = (records.plan.runs[queued.options[0]].settings for queued in queue)
    return [tuple(getattr(settings, key) for key in keys) for settings in runs]


def queue_of(root):
    records = planned(root)
    runs = cheapest_verdict_first(records, Speed(Machine(), "cpu"))
    return Queue(records, runs, FailureLog(root / ".work" / "build"))


def test_three_seeds_of_every_cell_come_before_any_fourth_and_cheap_cells_first(project, own_cache):
    write_study(project, grid={"epochs": [9, 1]}, seeds=5)
    assert order(project, "epochs", "seed") == [
        *((1, 0), (1, 1), (1, 2), (9, 0), (9, 1), (9, 2)),
        *((1, 3), (9, 3), (1, 4), (9, 4)),
    ]


def test_cells_with_a_verdict_at_stake_come_before_cheaper_ones_without(project, own_cache):
    claims = [{"method": "mir", "beats": "er"}]
    write_study(project, grid={"method": ["mir", "finetune", "er"]}, claims=claims)
    assert order(project, "method") == [("er",), ("mir",), ("finetune",)]


def test_the_order_follows_what_this_machine_measured(project, own_cache):
    write_study(project, grid={"method": ["er", "mir"]})
    er, mir = planned(project).plan.runs.values()
    speed = Speed(Machine(), "cpu")
    speed.add(er, share=0.5, seconds=40)
    speed.add(mir, share=1, seconds=30)
    assert (speed.seconds(er), speed.seconds(mir)) == pytest.approx((80, 30))
    assert order(project, "method") == [("mir",), ("er",)]


def test_a_search_and_a_parent_come_before_what_needs_them_and_each_run_goes_to_one_worker(project):
    write_study(
        project, settings=METHODS["lwf"], search={"grid": {"lwf.weight": [1, 2]}, "seeds": 1}
    )
    first, second = queue_of(project), queue_of(project)
    parent = first.claim_next()
    assert (parent.run.settings.method, parent.run.settings.split) == ("first_task", "validation")
    assert second.claim_next() is None and len(second.left) == 3
    first.release(parent.run.name)
    Worker(second).run(threading.Event())
    files = project.glob("reports/mine/records/*")
    records = sorted(
        (json.loads(f.read_text()) for f in files), key=lambda r: r["provenance"]["started"]
    )
    assert [(r["settings"]["method"], r["settings"]["split"]) for r in records] == [
        ("first_task", "validation"),
        *[("lwf", "validation")] * 2,
        ("first_task", "test"),
        ("lwf", "test"),
    ]
    assert first.claim_next() is None and first.left == []


def test_data_or_weights_that_cannot_be_had_are_listed_and_stop_nothing_else(project, monkeypatch):
    nowhere = Dataset("Pets", 10, 80, 12, 5, True, "0123456789abcdef", (), {"pets.zip": "0" * 32})
    monkeypatch.setitem(DATASETS, "pets", nowhere)
    cells = [{"dataset": "pets"}, {"dataset": "cloc"}, {"selector": "cares", "encoder": "no/model"}]
    write_study(project, settings={"max_steps": 1}, include=cells, seeds=2)
    Worker(queue := queue_of(project)).run(threading.Event())
    assert len(list(project.glob("reports/mine/records/*"))) == 2 and not queue.failures.read(
        FAILED
    )
    lines = not_run(plan := queue.records.plan) + not_run(plan, queue.failures.read(UNAVAILABLE))
    assert all(line.startswith("Cells of tiny cannot run") for line in lines)
    fixes = "sources: {cloc: PATH}", "in 'encoder_weights'", "Put pets.zip"
    assert [fix in line for fix, line in zip(fixes, lines, strict=True)] == [True] * 3


def test_a_diverged_trial_loses_its_search_and_is_not_trained_again(project):
    write_study(project, search={"grid": {"lr": [1e30, 0.01]}, "seeds": 1})
    Worker(queue_of(project)).run(threading.Event())
    records = planned(project)
    outcome = records.search(records.plan.studies[0], 0)
    assert outcome["winner"] == 1 and outcome["candidates"][0]["validation_acc"] is None
    assert len(list(project.glob("reports/mine/records/*"))) == 2 and queue_of(project).left == []


@pytest.mark.parametrize(("gpu", "deaths"), [(None, 1), ("0", 2)])
def test_a_death_fails_the_run_in_progress_but_on_a_gpu_only_after_an_eager_try(
    tmp_path, gpu, deaths
):
    worker, failures = WorkerProcess(gpu), FailureLog(tmp_path)
    worker.status_file, worker.process = (
        tmp_path / "status",
        SimpleNamespace(returncode=-signal.SIGABRT),
    )
    worker.status_file.write_text("digits-er-b1   ")
    for _ in range(deaths):
        assert failures.read(FAILED) == {} and worker.needs_restart(failures)
    assert failures.read(FAILED) == {"digits-er-b1": "its process died (Aborted)"}
    assert not worker.safe_mode
    worker.status_file.write_text(" ")
    assert worker.needs_restart(failures) and worker.needs_restart(failures)
    with pytest.raises(ReplaybenchError, match="keeps dying"):
        worker.needs_restart(failures)


def test_runs_that_share_a_gpu_are_not_joined_by_one_that_would_leave_them_unfinished(
    project, own_cache
):
    write_study(project, seeds=4)
    queue = queue_of(project)
    Speed(Machine(), "cpu").add(next(iter(queue.records.plan.runs.values())), 1, seconds=1000)
    worker = Worker(queue, deadline=time.time() + 2500)
    worker.width = 4
    for _ in range(4):
        worker._last_empty_poll = 0
        worker.turn()
    assert len(worker.active) == 2


def test_cluster_jobs_ask_for_no_more_than_the_time_limit(project, monkeypatch):
    write_study(project, settings={"epochs": 10**8})
    monkeypatch.setenv("REPLAYBENCH_BUILD", "")
    for limit, variable in (24 * 60, ""), (90, "90"):
        monkeypatch.setenv("REPLAYBENCH_JOB_MINUTES", variable)
        build = new_build()
        assert [resources.minutes(build, job) for job in build.job_plan.jobs] == [limit]


@pytest.mark.parametrize(
    ("method", "width", "matrix_mb"), [("randumb", 25_000, 2500), ("ranpac", 10_000, 800)]
)
def test_cluster_jobs_ask_for_the_memory_of_large_matrices(
    project, monkeypatch, method, width, matrix_mb
):
    monkeypatch.setenv("REPLAYBENCH_BUILD", "")

    def asked(width):
        settings = METHODS[method] | {f"{method}.width": width}
        write_study(project, settings=settings, grid={"method": [method]})
        build = new_build()
        return max(resources.megabytes(build, job) for job in build.job_plan.jobs)

    assert asked(width) - asked(0) == 4 * matrix_mb


@pytest.mark.parametrize("minutes", [0, -1, "soon"])
def test_a_time_limit_of_no_time_is_refused(project, minutes):
    with pytest.raises(ReplaybenchError, match="'minutes' cannot be"):
        new_build(minutes=minutes)
    write_study(project)
    if minutes != "soon":
        assert "'minutes' cannot be" in command("build", "--minutes", str(minutes), code=2)


@pytest.mark.slow
def test_a_time_limit_ends_an_endless_run_reports_what_exists_and_the_next_goes_on(workflow):
    workflow.study(grid={"epochs": [10**6, 1]}, seeds=3, settings={"stop_after_task": 2})

    def until(condition):
        command = "snakemake", "--config", "minutes=10", "--cores", "1"
        process = workflow.start(*command, REPLAYBENCH_CHECKPOINT_SECONDS="0.2")
        wait_for(condition, process)
        os.killpg(process.pid, signal.SIGKILL)
        return process.communicate()[0]

    output = until(lambda: len(workflow.records()) == 3 and any(workflow.root.glob(CHECKPOINTS)))
    assert "Runs to do: 6. At this machine's measured rate, about 3 fit" in output
    output = workflow.snakemake("--config", "minutes=0.05")
    assert "Runs ended: 0. Runs left: 3." in output
    rows = (workflow.root / "reports/mine/tables/tiny-results.tex").read_text().splitlines()
    assert ["missing" in row for row in rows if row.startswith("ER")] == [True, False]
    assert "rule train:" in workflow.snakemake("--dry-run")
    until(lambda: any("resumed at step" in f.read_text() for f in workflow.root.glob("logs/*.log")))


@pytest.mark.slow
def test_the_doctor_checks_the_kernels_and_its_rate_is_what_plan_uses(
    project, own_cache, monkeypatch
):
    monkeypatch.setattr("replaybench.runner.doctor.TIMING_SECONDS", 0.3)
    output = command("doctor")
    assert output.count("The CPU kernels follow eager steps") == 3
    assert re.search(r"will use the CPU\. Workers: \d+; threads each: 1; steps: compiled", output)
    workers, rate = re.search(r"Workers: (\d+);.* per second: ([\d.]+)", output).groups()
    run = {"dataset": "cifar10", "augment": True}
    params = {
        "suite": "s",
        "suites": {"s": ["one"]},
        "studies": {"one": {"settings": run, "seeds": 300}},
    }
    (project / "params.yaml").write_text(json.dumps(params))
    amount, unit = plan_row("one")[4:6]
    seconds = float(amount) * {"min": 60, "h": 3600, "days": 86400}[unit] * core_count()
    assert seconds == pytest.approx(300 * 5000 / (float(rate) / int(workers)), rel=0.1)


def test_a_run_that_the_system_kills_on_a_cpu_has_one_more_try(tmp_path):
    worker, failures = WorkerProcess(None), FailureLog()
    worker.status_file, worker.process = (
        tmp_path / "run",
        SimpleNamespace(returncode=-signal.SIGKILL),
    )
    worker.status_file.write_text("large")
    assert worker.needs_restart(failures) and not failures.read(FAILED)
    assert worker.needs_restart(failures) and "want of memory" in failures.read(FAILED)["large"]


class PretendBenchmark(BenchmarkProcess):
    """A GPU whose graphs are wrong, where a worker feeds 100 steps a second to each of up to
    four runs, the GPU takes 900, and 64 runs do not fit."""

    at_work = 0

    def __init__(self, gpu, machine):
        self.runs = 0

    def __exit__(self, *_):
        pass

    def submit(self, task, **arguments):
        self.task, self.runs = task, arguments.get("runs", self.runs)
        PretendBenchmark.at_work = PretendBenchmark.at_work + 1 if task == "rate" else 0

    def result(self):
        if self.task == "rate" and self.at_work * self.runs == 64:
            raise ReplaybenchError("OutOfMemoryError")
        return {
            "describe": {"name": "Card", "bf16": True, "torch": "2", "execution": "captured"},
            "compare": {"error": 0.5, "execution": "captured"},
            "rate": min(100 * min(self.runs, 4), 900 / max(1, self.at_work)),
        }.get(self.task)


def test_the_doctor_finds_the_best_layout_and_falls_back_from_what_fails(
    project, own_cache, monkeypatch
):
    monkeypatch.setenv("REPLAYBENCH_DEVICE", "auto")
    for name, value in (
        ("BenchmarkProcess", PretendBenchmark),
        ("usable_gpus", lambda _: ["0"]),
        ("core_count", lambda: 16),
    ):
        monkeypatch.setattr(doctor, name, value)
    output = command("doctor")
    assert "strayed by 50%. Training will be eager" in output and "OutOfMemoryError" in output
    assert "GPU 0. Workers per GPU: 4; runs per GPU: 16; steps: eager" in output
    assert Project(project).machine.execution == "eager"
    (project / "local.yaml").write_text("execution: auto")
    assert Project(project).machine.execution == "auto"
