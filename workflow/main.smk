"""download -> store -> stream, features -> train (-> tune -> train) -> aggregate -> report."""

import inspect
import shlex
import sys

from replaybench.config.project import SMOKE
from replaybench.util.console import short_errors
from replaybench.util.environment import normalize_environment
from replaybench.workflow import resources as asks
from replaybench.workflow.build import Build
from replaybench.workflow.rule_inputs import RuleInputs

normalize_environment()
with short_errors():
    call = Build(config, workflow)
    needs = RuleInputs(call)

SUITE = call.plan.name
CALL = str(call.folder)
JOB = f"{shlex.quote(sys.executable)} -P -m replaybench.workflow"
HOME = needs.home
LOGS = call.project.logs.relative_to(call.project.root)
RESULTS = f"{HOME}reports/{SUITE}"
STAMPS = f"{HOME}.work/stamps/{SUITE}"
REPORT = [f"{RESULTS}/index.html"]
if call.project.machine.mlflow and not call.plan.smoke:
    REPORT.append(f"{STAMPS}/track")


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
