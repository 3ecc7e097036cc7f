"""download -> store -> stream, features -> train (-> tune -> train) -> aggregate -> report."""

import inspect
import shlex
import sys

from replaybench.util.console import short_errors
from replaybench.jobs.workflow import resources as asks
from replaybench.jobs.workflow.call import Call
from replaybench.jobs.workflow.rules import RuleInputs

with short_errors():
    call = Call(config, workflow)
    needs = RuleInputs(call)

SUITE = call.plan.name
CALL = str(call.folder)
JOB = f"{shlex.quote(sys.executable)} -P -m replaybench.jobs"
STAMPS = f".work/stamps/{SUITE}"
REPORT = [f"reports/{SUITE}/index.html"] + [f"{STAMPS}/track"] * call.project.machine.mlflow


def gpus(wildcards):
    """For each job that can use one."""
    return int(call.work.gpus > 0)


include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/report.smk"


onstart:
    call.begin()


onsuccess:
    call.end(jobs_succeeded=True)


onerror:
    call.end(jobs_succeeded=False)
