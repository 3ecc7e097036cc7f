"""python -m replaybench.jobs STAGE CALL [NAME]

CALL is the folder under .work/calls that holds the plan; a failed call leaves it there, so that
the command which Snakemake prints can be run again by hand. Each stage imports only what it uses.
"""

import gc
import os
import sys
from pathlib import Path

from replaybench.jobs import train
from replaybench.jobs.gpus import one_gpu
from replaybench.jobs.setbacks import Setbacks
from replaybench.jobs.tune import tune, tune_finished_searches
from replaybench.jobs.workplan import WorkPlan
from replaybench.plan.records import Records
from replaybench.spec.project import Project
from replaybench.util.console import short_errors


def main(stage: str, call: str, name: str = "", workers_on_gpu: str = "1") -> None:
    project, folder = Project(Path.cwd()), Path(call)
    if stage == "worker":
        return train.serve(project, folder, name, int(workers_on_gpu))
    work = WorkPlan.load(folder)
    if not work.gpus and project.machine.device == "auto":
        os.environ["REPLAYBENCH_DEVICE"] = "cpu"
        project = Project(project.root)
    if stage == "train":
        train.train(project, work, folder, name)
    elif stage == "train_until_deadline":
        train.train_until_deadline(project, work, folder)
    elif stage in ("download", "store", "stream", "features"):
        _prepare(stage, project, work, name)
    elif stage == "tune":
        plan = work.plan
        tune(Records(project, plan), next(s for s in plan.studies if plan.tuning_key(s) == name))
    else:
        from replaybench.report import stages

        work.plan.skipped.update(Setbacks(folder).unavailable())
        records = Records(project, work.plan)
        if stage == "aggregate":
            tune_finished_searches(records)
        stages.STAGES[stage](records, folder / "report")


def _prepare(stage: str, project: Project, work: WorkPlan, name: str) -> None:
    from replaybench.jobs import prepare

    runs = work.plan.runs.values()
    if stage == "download":
        prepare.ensure_download(project, name)
    elif stage == "store":
        prepare.ensure_store(project, next(run.source for run in runs if run.source.key == name))
    elif stage == "features":
        with one_gpu(project, work.local_gpus):
            prepare.ensure_features(project, next(run for run in runs if run.features == name))
    else:
        prepare.ensure_stream(project, next(run for run in runs if run.stream == name))


if __name__ == "__main__":
    with short_errors():
        main(*sys.argv[1:])
    gc.freeze()  # or Python spends a second at exit on collecting what PyTorch imported
