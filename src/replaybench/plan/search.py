"""Choose the winner of a cell's hyperparameter search from the records of its trials."""

from statistics import fmean
from typing import Any

from replaybench.plan.grid import Cell, StudyPlan

Record = dict[str, Any]


def search_outcome(study: StudyPlan, cell: Cell, trials: dict[str, Record]) -> dict[str, Any]:
    """Return a cell's entry in the tuning file: its candidates' scores and the winner's index.

    The best mean validation score wins, and of equals the first listed. `trials` has the record
    of each trial that did not diverge, by name. A candidate with a diverged trial has no score.
    """
    entries, scores = [], []
    for candidate in cell.candidates if cell.tuned else ():
        records = [trials[name] for name in candidate.trials if name in trials]
        score = _mean_score(study, records) if len(records) == len(candidate.trials) else None
        scores.append(-1 if score is None else score)
        entries.append(
            {
                "choice": candidate.choice,
                "validation_acc": score,
                "validation_labels": records[0].get("validation_labels") if records else None,
                "run_ids": [record["run_id"] for record in records],
            }
        )
    return {
        "cell": {key: cell.value(key) for key in study.axes},
        "winner": scores.index(max(scores)) if scores else None,
        "candidates": entries,
    }


def _mean_score(study: StudyPlan, records: list[Record]) -> float:
    assert study.study.search
    metric = study.study.search.metric
    if records[0][metric] is None:  # a method that is scored only at the end
        metric = "final_acc"
    return fmean(record[metric] for record in records)
