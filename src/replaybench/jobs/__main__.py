"""python -m replaybench.jobs STAGE CALL [NAME]

CALL is the folder under .work/calls that holds the plan; a failed call leaves it there, so that
the command which Snakemake prints can be run again by hand. Each stage imports only what it uses.
"""

import gc
import sys
from pathlib import Path

from replaybench.console import short_errors
from replaybench.jobs.call import Call
from replaybench.jobs.gpus import one_gpu
from replaybench.plan.project import Project
from replaybench.plan.records import Records


def main(stage: str, folder: str, name: str = "") -> None:
    project = Project(Path.cwd())
    if stage == "train":
        from replaybench.jobs.train import train

        return train(project, Path(folder), name)
    plan = Call.load(Path(folder)).plan
    if stage in ("download", "store", "stream", "features"):
        from replaybench.jobs import prepare

        runs = plan.runs.values()
        if stage == "download":
            prepare.ensure_download(project, name)
        elif stage == "store":
            prepare.ensure_store(project, next(r.source for r in runs if r.source.key == name))
        elif stage == "features":
            with one_gpu(project):
                prepare.ensure_features(project, next(r for r in runs if r.features == name))
        else:
            prepare.ensure_stream(project, next(run for run in runs if run.stream == name))
    elif stage == "tune":
        from replaybench.jobs.tune import tune

        tune(Records(project, plan), next(s for s in plan.studies if plan.tuning_key(s) == name))
    else:
        from replaybench.report import stages

        stages.STAGES[stage](Records(project, plan), Path(name))


if __name__ == "__main__":
    with short_errors():
        main(*sys.argv[1:])
    gc.freeze()  # or Python spends a second at exit on collecting what PyTorch imported
