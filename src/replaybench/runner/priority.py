"""Order the runs of a time-limited build, so that the cheapest verdicts come first."""

from replaybench.plan.grid import Cell, StudyPlan
from replaybench.plan.pending import QueuedRun, cell_runs, without_repeats
from replaybench.plan.records import Records
from replaybench.plan.speed import Speed
from replaybench.plan.studies import FEWEST_SEEDS, Claim
from replaybench.report.stats.published import matches
from replaybench.runner.paths import RunPaths


def cheapest_verdict_first(records: Records, speed: Speed) -> list[QueuedRun]:
    """Return the unfinished runs in rounds, each of which covers all cells.

    The first round has searches and the first three seeds, the next the fourth seed, and so on.
    Runs that have hung go last.

    In each round, cells that a published figure or a claim waits for go before those that only
    fill a table, and cheap cells before expensive ones. Workers train parents when they need them.
    """
    project, plan, ranked = records.project, records.plan, []
    for study in plan.studies:
        judged = _cells_with_verdicts(records, study)
        for index in range(len(study.cells)):
            trials, finals = cell_runs(records, study, index)
            first = [*trials, *filter(None, finals[:FEWEST_SEEDS])]
            later = [[queued] if queued else [] for queued in finals[FEWEST_SEEDS:]]
            for number, runs in enumerate([first, *later]):
                paths = (RunPaths.in_project(project, plan.runs[q.options[0]]) for q in runs)
                hung = any(each.hang_marker.exists() for each in paths)
                rank = hung, number, index not in judged, seconds_for(records, speed, runs)
                ranked.append((rank, runs))
    ranked.sort(key=lambda pair: pair[0])
    return without_repeats([queued for _, runs in ranked for queued in runs])


def seconds_for(records: Records, speed: Speed, runs: list[QueuedRun]) -> float:
    """Estimate the time for these runs, with the parents and features that they lack.

    A tuned run is taken to cost as much as its first candidate.
    """
    project, seconds = records.project, {}
    for queued in runs:
        run = records.plan.runs[queued.options[0]]
        for each in (run, *run.ancestors):
            if RunPaths.in_project(project, each, records, each is not run).finished:
                break
            seconds[each.name] = speed.seconds(each)
            if each.features and not project.features(each.features).exists():
                seconds[each.features] = speed.encoder_seconds(each)
    return sum(seconds.values())


def _cells_with_verdicts(records: Records, study: StudyPlan) -> set[int | None]:
    """Return the indices of the cells that a published number or a claim is judged by."""
    found = matches(records.project, records.plan, study)
    published = {match.cell for match in found if not match.obstacles and not match.doubts}
    claimed = {
        index
        for index, cell in enumerate(study.cells)
        if any(_is_compared_by(claim, cell) for claim in study.study.claims)
    }
    return published | claimed


def _is_compared_by(claim: Claim, cell: Cell) -> bool:
    named = claim.beats == "all" or cell.value(claim.axis) in (claim.method, claim.beats)
    in_second_setting = claim.more_than is not None and cell.matches(claim.where | claim.more_than)
    return named and (cell.matches(claim.where) or in_second_setting)
