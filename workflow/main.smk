"""download -> store -> stream, features -> train (-> tune -> train) -> aggregate -> report."""

import inspect
import shlex
import sys

from replaybench.config.project import SMOKE
from replaybench.util.console import short_errors
from replaybench.util.environment import normalize_environment
from replaybench.workflow import resources as job_resources
from replaybench.workflow.build import Build
from replaybench.workflow.rule_inputs import RuleInputs

normalize_environment()
with short_errors():
    build = Build(config, workflow)
    rule_inputs = RuleInputs(build)

SUITE = build.plan.name
BUILD = str(build.folder)
JOB = f"{shlex.quote(sys.executable)} -P -m replaybench.workflow"
HOME = rule_inputs.home
LOGS = build.project.logs.relative_to(build.project.root)
RESULTS = f"{HOME}reports/{SUITE}"
STAMPS = f"{HOME}.work/stamps/{SUITE}"
REPORT = [f"{RESULTS}/index.html"]
if build.project.machine.mlflow and not build.plan.smoke:
    REPORT.append(f"{STAMPS}/track")


include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/report.smk"


onstart:
    build.begin()


onsuccess:
    build.end(jobs_succeeded=True)


onerror:
    build.end(jobs_succeeded=False)
