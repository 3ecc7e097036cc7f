"""download -> store -> stream, features -> train (-> tune -> train) -> aggregate -> report."""

import shlex
import sys

from replaybench.console import short_errors
from replaybench.jobs.agenda import Agenda
from replaybench.jobs.upkeep import dvc_warning

with short_errors():
    agenda = Agenda(config, workflow.remote_exec, workflow.resource_settings.cores or 1)

SUITE = agenda.plan.name
CALL = str(agenda.folder)
DRAFT = agenda.draft
JOB = f"{shlex.quote(sys.executable)} -m replaybench.jobs"


include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/report.smk"


REPORT = [f"{CALL}/published"] + [f"{CALL}/tracked"] * agenda.project.machine.mlflow

for reason in agenda.plan.skipped.values():
    logger.warning(f"Skipping some cells: {reason}")


onstart:
    agenda.begin()


onsuccess:
    agenda.end()
    if warning := dvc_warning(agenda.project):
        print(warning, file=sys.stderr)


onerror:
    for path in agenda.failed_logs():
        print(f"A run failed. Its log: {path}", file=sys.stderr)
    print("Finished runs are kept; the same command goes on from here.", file=sys.stderr)
