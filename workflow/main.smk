"""download -> store -> stream, features -> train (-> tune -> train) -> aggregate -> report."""

import shlex
import sys

from replaybench.util.console import short_errors
from replaybench.jobs.call import Call
from replaybench.jobs.progress import not_run
from replaybench.jobs.rules import RuleInputs

with short_errors():
    cores = workflow.resource_settings.cores or workflow.resource_settings.nodes or 1
    call = Call(config, workflow.remote_exec, cores)
    needs = RuleInputs(call)
    REPORT = needs.targets()

SUITE = call.work.plan.name
CALL = str(call.folder)
GPUS = int(call.work.gpus > 0)  # for each job that can use one
JOB = f"{shlex.quote(sys.executable)} -m replaybench.jobs"


include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/report.smk"


if not call.time_box_jobs:  # a time box tells of them when it ends
    for line in not_run(call.work.plan, {}):
        logger.warning(line)


onstart:
    call.begin()


onsuccess:
    call.succeed()


onerror:
    call.fail()
