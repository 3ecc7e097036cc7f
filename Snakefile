"""download -> store -> stream, features -> train (-> tune -> train) -> aggregate -> tables, figures."""

import shlex
import sys

from replaybench.console import short_errors
from replaybench.jobs.agenda import Agenda

with short_errors():
    agenda = Agenda(config, workflow.remote_exec, workflow.resource_settings.cores or 1)

SUITE = agenda.plan.name
CALL = str(agenda.folder)
DRAFT = agenda.draft
JOB = f"{shlex.quote(sys.executable)} -m replaybench.jobs"


include: "workflow/rules/data.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/report.smk"


rule all:
    """Train what is missing, write reports/<suite> and show the runs in MLflow."""
    default_target: True
    input:
        f"{CALL}/published",
        [f"{CALL}/tracked"] if agenda.project.machine.mlflow else [],


for reason in agenda.plan.skipped.values():
    logger.warning(f"Skipping some cells: {reason}")


onstart:
    agenda.begin()


onsuccess:
    agenda.end()


onerror:
    for path in agenda.failed_logs():
        print(f"A run failed. Its log: {path}", file=sys.stderr)
    print("Finished runs are kept; the same command goes on from here.", file=sys.stderr)
