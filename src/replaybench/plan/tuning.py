"""Write down each cell's winner, once all of a study's trials have ended."""

from replaybench.errors import ReplaybenchError
from replaybench.plan.grid import StudyPlan
from replaybench.plan.records import TUNING_FORMAT, Records, checksum
from replaybench.util.files import write_json


def tune(records: Records, study: StudyPlan) -> None:
    cells = [records.search(study, index) for index in range(len(study.cells))]
    if None in cells:
        raise ReplaybenchError(f"a trial of {study.name} has no record. Run the workflow again.")
    content = {"format": TUNING_FORMAT, "cells": cells}
    write_json(records.tuning_file(study), content | {"checksum": checksum(content)})


def tune_finished_searches(records: Records) -> None:
    for study in records.plan.studies:
        ended = (records.search(study, index) for index in range(len(study.cells)))
        if study.study.search and all(ended):
            tune(records, study)
