"""A failure is named, and costs one run. Ctrl-C ends all that the command started."""

import json
import os
import re
import signal
import time

import psutil
import pytest
from support import TINY, wait_for

from replaybench.config.machine import Machine
from replaybench.runner.devices import choose_mode
from replaybench.settings import Settings

METHOD = """
import os, sys, time
from replaybench.declare import About
from replaybench.methods.online.er import ER
ABOUT = About("Faulty")
class Faulty(ER):
    def learn(self, batch):
        print("my own words", flush=True)
        {}
        return super().learn(batch)
"""
FAULTS = {
    "crash": ("os.abort()", "its process died (Aborted)"),
    "leave": ("sys.exit(0)", "it called sys.exit(0), at line 9 of leave.py"),
    "hang": ("time.sleep(9999)", "it hung"),
    "stop": ("next(iter([]))", "StopIteration, at line 9 of stop.py"),
    "keys": ("raise KeyboardInterrupt", "KeyboardInterrupt, at line 9 of keys.py"),
    "slip": ("{}['alpha']", "KeyError: 'alpha', at line 9 of slip.py"),
}


SPIN = "import subprocess; subprocess.run([sys.executable, '-c', 'while True: pass', 'spinning'])"


def with_methods(workflow, names, **study):
    workflow.study(grid={"method": [*names, "er"]}, **study)
    params = json.loads((workflow.root / "params.yaml").read_text())
    for name in names:
        (workflow.root / f"{name}.py").write_text(METHOD.format(FAULTS.get(name, [SPIN])[0]))
    params["own"] = {"methods": [f"{name}.py" for name in names]}
    (workflow.root / "params.yaml").write_text(json.dumps(params))


def check_last_lines(workflow, output, names):
    for name in names:
        line = next(line for line in output.splitlines()[-len(names) - 6 :] if f"-{name}-" in line)
        assert f"failed: {FAULTS[name][1]}" in line
        log = (workflow.root / line.rpartition("Its log: ")[2]).read_text()
        assert "my own words" in log and re.search(rf'{name}.py", line 9', log)


@pytest.mark.slow
def test_a_crash_an_exit_a_hang_and_an_error_stop_no_other_run(workflow):
    with_methods(workflow, FAULTS, search={"methods": {"er": {"lr": [0.01, 0.02]}}, "seeds": 1})
    command = "replaybench", "build", "--cores", "1"
    output = workflow.call(*command, fails=True, REPLAYBENCH_HANG_MINUTES="1")
    check_last_lines(workflow, output, FAULTS)
    assert sorted(r["settings"]["split"] for r in workflow.records()) == [
        "test",
        *["validation"] * 2,
    ]
    table = (workflow.root / "reports/mine/tables/tiny-results.tex").read_text()
    assert table.count("failed") >= len(FAULTS) and "The report is" in output


@pytest.mark.parametrize("limit", [[], ["--config", "minutes=9"]], ids=["jobs", "time limit"])
@pytest.mark.slow
def test_a_failed_run_fails_the_build(workflow, limit):
    with_methods(workflow, ["slip"])
    output = workflow.snakemake(*limit, fails=True, REPLAYBENCH_PACK_SECONDS="0")
    check_last_lines(workflow, output, ["slip"])
    assert [record["settings"]["method"] for record in workflow.records()] == ["er"]
    table = workflow.root / "reports/mine/tables/tiny-results.tex"
    assert "failed" in table.read_text()


@pytest.mark.slow
def test_a_busy_hang_gets_half_a_time_limit_and_its_children_end_with_it(workflow):
    with_methods(workflow, ["spin"])
    workflow.edit("src/replaybench/runner/watchdog.py", "time.time()) / 2", "time.time()) / 1000")
    workflow.edit("src/replaybench/runner/watchdog.py", "SECONDS = 10", "SECONDS = 6")
    output = workflow.snakemake("runs", "--config", "minutes=9", fails=True)
    assert re.search(r"-spin-\S+ failed: it hung", output) and len(workflow.records()) == 1
    assert not [
        each
        for each in psutil.process_iter(["cmdline"])
        if "spinning" in (each.info["cmdline"] or ())
    ]


@pytest.mark.parametrize("verb", ["run", "build"])
@pytest.mark.slow
def test_ctrl_c_twice_ends_a_run_that_hangs_and_leaves_no_process(workflow, verb):
    with_methods(workflow.cold(), ["hang"], exclude=[{"method": "er"}])
    settings = [f"{key}={value}" for key, value in (TINY | {"method": "hang"}).items()]
    process = workflow.start("replaybench", verb, *(settings if verb == "run" else ()))
    logs = workflow.root / "logs"
    wait_for(lambda: any("started" in f.read_text() for f in logs.glob("digits-*.log")), process)
    time.sleep(1)
    started = psutil.Process(process.pid).children(recursive=True)
    for _ in range(2):
        os.kill(process.pid, signal.SIGINT)  # a terminal would tell the others too
        time.sleep(0.5)
    process.communicate(timeout=60)
    assert process.returncode == 130 and len(started) >= 3 * (verb == "build")
    alive = psutil.wait_procs(started, timeout=5)[1]
    assert {each.status() for each in alive} <= {psutil.STATUS_ZOMBIE}


@pytest.mark.slow
def test_a_build_needs_no_home_folder_that_it_can_write(workflow):
    workflow.cold().study()
    (home := workflow.root.parent / "home").write_text("no folder can be made below a file")
    output = workflow.call("replaybench", "build", HOME=str(home), XDG_CACHE_HOME="")
    (record,) = workflow.records()
    assert (
        "The report is" in output
        and record["provenance"]["execution"]
        == choose_mode(Machine(device="cpu"), Settings()).execution
    )
