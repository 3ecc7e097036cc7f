"""Write the tuning file, which holds the winner of each search in a study."""

from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.plan.grid import StudyPlan
from replaybench.plan.made_from import origin_of
from replaybench.plan.records import TUNING_FORMAT, Records, checksum
from replaybench.util.files import write_json


def tune(records: Records, study: StudyPlan) -> None:
    """Write a study's tuning file. All its trials must have ended."""
    cells = [records.search(study, index) for index in range(len(study.cells))]
    if None in cells:
        raise ReplaybenchError(f"a trial of {study.name} has no record. Run the workflow again.")
    trials = {name: records.status(name) for cell in study.cells for name in cell.trials}
    if records.tuning_file(study).exists() and not all(t.has_ended for t in trials.values()):
        return  # the file stands for the trials whose records are gone
    made_from = {}
    for name, trial in trials.items():
        origin = origin_of(trial.record) if trial.record else None
        if origin and origin.complete and len(origin.made_from) > 1:
            made_from[records.plan.runs[name].run_id] = origin.made_from
    content: dict[str, Any] = {"format": TUNING_FORMAT, "cells": cells}
    if made_from:
        content["made_from"] = made_from
    write_json(records.tuning_file(study), content | {"checksum": checksum(content)})


def tune_finished_searches(records: Records) -> None:
    """Write the tuning file of each study whose trials have all ended."""
    for study in records.plan.studies:
        ended = (records.search(study, index) for index in range(len(study.cells)))
        if study.study.search and all(ended):
            tune(records, study)
