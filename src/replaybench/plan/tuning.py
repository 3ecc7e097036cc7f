"""Write down each cell's winner, once all of a study's trials have ended."""

from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.plan.grid import StudyPlan
from replaybench.plan.made_from import origin_of
from replaybench.plan.records import TUNING_FORMAT, Records, checksum
from replaybench.util.files import write_json


def tune(records: Records, study: StudyPlan) -> None:
    cells = [records.search(study, index) for index in range(len(study.cells))]
    if None in cells:
        raise ReplaybenchError(f"a trial of {study.name} has no record. Run the workflow again.")
    trials = {name: records.status(name).record for cell in study.cells for name in cell.trials}
    if records.tuning_file(study).exists() and not all(
        records.status(each).has_ended for each in trials
    ):
        return  # it stands for the trials whose records are gone
    content: dict[str, Any] = {"format": TUNING_FORMAT, "cells": cells}
    origins = {records.plan.runs[name].run_id: origin_of(f) for name, f in trials.items() if f}
    listed = {k: o.made_from for k, o in origins.items() if o.complete and len(o.made_from) > 1}
    content |= {"made_from": listed} if listed else {}
    write_json(records.tuning_file(study), content | {"checksum": checksum(content)})


def tune_finished_searches(records: Records) -> None:
    for study in records.plan.studies:
        ended = (records.search(study, index) for index in range(len(study.cells)))
        if study.study.search and all(ended):
            tune(records, study)
