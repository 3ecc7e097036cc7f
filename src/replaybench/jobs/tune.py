"""Pick each cell's winner by mean accuracy on the validation split."""

from statistics import fmean
from typing import Any

from replaybench.errors import ReplaybenchError
from replaybench.files import write_json
from replaybench.plan.grid import Candidate, StudyPlan
from replaybench.plan.records import TUNING_FORMAT, Records, read_record


def tune(records: Records, study: StudyPlan) -> None:
    cells = []
    for cell in study.cells:
        tried = [_tried(records, study, candidate) for candidate in cell.candidates if cell.tuned]
        scores = [candidate["validation_acc"] for candidate in tried]
        winner = scores.index(max(scores)) if scores else None  # a tie goes to the first listed
        at = {key: cell.value(key) for key in study.axes}
        cells.append({"cell": at, "winner": winner, "candidates": tried})
    write_json(records.tuning_file(study), {"format": TUNING_FORMAT, "cells": cells})


def _tried(records: Records, study: StudyPlan, candidate: Candidate) -> dict[str, Any]:
    assert study.study.search
    trials = []
    for name in candidate.trials:
        if not (path := records.find(name)):
            raise ReplaybenchError(f"the trial {name} has no record. Run the workflow again.")
        trials.append(read_record(path))
    metric = study.study.search.metric
    if trials[0][metric] is None:  # a method that is scored only at the end
        metric = "final_acc"
    return {
        "choice": candidate.choice,
        "validation_acc": fmean(trial[metric] for trial in trials),
        "validation_labels": trials[0].get("validation_labels"),
        "run_ids": [trial["run_id"] for trial in trials],
    }
