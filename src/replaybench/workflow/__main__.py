"""python -m replaybench.workflow STAGE CALL [NAME]

CALL is the folder under .work/builds that holds the plan; a failed call leaves it there, so that
the command which Snakemake prints can be run again by hand.
"""

import gc
import os
import sys
from pathlib import Path

from replaybench.config.project import Project
from replaybench.errors import explain
from replaybench.plan.records import Records
from replaybench.runner.failures import FAILED, UNAVAILABLE, FailureLog
from replaybench.runner.job_plan import JobPlan
from replaybench.runner.supervisor import serve
from replaybench.util.console import short_errors
from replaybench.workflow import jobs
from replaybench.workflow.failures import failed_runs


def main(stage: str, folder: Path, name: str = "") -> None:
    work = JobPlan.load(folder)
    if not work.gpus and Project(Path.cwd()).machine.device == "auto":
        os.environ["REPLAYBENCH_DEVICE"] = "cpu"
    project = Project(Path.cwd(), work.output_root)
    if stage == "train":
        jobs.train(project, work, folder, name)
    elif stage in ("download", "pretrained", "store", "sample", "stream", "features", "fetch"):
        jobs.prepare(stage, project, work, folder, name)
    elif stage == "tune":
        jobs.settle(project, work, name)
    elif stage in ("data", "runs"):
        from replaybench.tracking import dvc_stages

        records = jobs.collect(project, work, folder) if stage == "runs" else None
        dvc_stages.hand_over(stage, records or Records(project, work.plan))
    elif stage == "track":
        jobs.track(Records(project, work.plan))
    elif stage == "report":
        jobs.report_with_failures(project, work, folder)
    else:
        from replaybench.report.stages import make

        work.plan.skipped.update(FailureLog(folder).read(UNAVAILABLE))
        records = Records(project, work.plan)
        if stage == "aggregate":
            records = jobs.collect(project, work, folder)
        work.plan.failed.update(failed_runs(records, FailureLog(folder)))
        make(stage, records)


if __name__ == "__main__":
    stage, call, *more = sys.argv[1:]
    with short_errors():
        if stage == "worker":
            serve(Path(call), more[0], int(more[1]))
        else:
            try:
                main(stage, Path(call), *more)
            except Exception as error:  # for the call's last lines; the name is its log's
                job = f"{stage}/{more[0] if more else stage}"
                FailureLog(Path(call)).note(FAILED, job, explain(error))
                raise
    gc.freeze()  # or Python spends a second at exit on collecting what PyTorch imported
