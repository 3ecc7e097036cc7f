"""Judge whether a run that was trained again agrees with its record."""

import enum
import math
import statistics
from typing import Any, NamedTuple

from scipy.stats import t

Record = dict[str, Any]
ALPHA = 0.05
"""The chance of any false alarm in one `verify`, if accuracy is normally distributed over seeds."""
MIN_DEVIATION = 0.1  # points; seeds that happen to agree do not make rounding a mismatch
CONDITIONS = "processor device execution threads precision versions core_source encoder".split()
NOT_RESULTS = "format code_hash made_from settings provenance checksum peak_memory_mb".split()


class Outcome(enum.StrEnum):
    """The verdict on one run. docs/review.md explains each."""

    SAME = "same bits"
    CLOSE = "within spread"
    UNJUDGED = "not judged"
    MISMATCH = "MISMATCH"
    NOT_TRAINED = "not trained"


class Finding(NamedTuple):
    """A run's name, its verdict, and the details for the user."""

    name: str
    outcome: Outcome
    detail: str


def compare(
    name: str, then: list[Record], now: list[Record], cell: list[Record], checks: int, older: bool
) -> Finding:
    """Compare a retrained run with its record: bit for bit if possible, or else statistically.

    Args:
        name: The run's name.
        then: Its earlier record, followed by those of its parent runs.
        now: The same, from training it again.
        cell: The earlier records of all its seeds.
        checks: How many runs are compared in all, for the Bonferroni correction.
        older: Whether the earlier record was made by older code.
    """
    old, new = then[0], now[0]
    scores = f"recorded {old['final_acc']:.2f}, now {new['final_acc']:.2f}"
    results = [key for key in old if key in new and key not in NOT_RESULTS and "second" not in key]
    differing = [key for key in results if old[key] != new[key]]
    if not differing:
        return Finding(name, Outcome.SAME, f"{new['final_acc']:.2f}")
    changed = _changed_conditions(then, now)
    if older:
        changed.append("the code")
    if not changed:
        keys = ", ".join(differing[:5])
        return Finding(name, Outcome.MISMATCH, f"{scores}; it differs in {keys}")
    scores += f". Other bits are expected, for a change in {', '.join(changed)}"
    if facts := [key for key in ("steps", "samples_seen", "task_classes") if key in differing]:
        return Finding(name, Outcome.MISMATCH, f"{scores}; but so has {', '.join(facts)}")
    if len(cell) < 2:
        return Finding(name, Outcome.UNJUDGED, f"{scores}. With one seed, there is no spread")
    deviation = max(statistics.stdev(each["final_acc"] for each in cell), MIN_DEVIATION)
    allowed = t.ppf(1 - ALPHA / 2 / checks, len(cell) - 1) * deviation * math.sqrt(2)
    if abs(new["final_acc"] - old["final_acc"]) > allowed:
        return Finding(name, Outcome.MISMATCH, f"{scores}; but not {allowed:.1f} points or more")
    weak = f"This check is weak: {len(cell)} seeds let any gap under {allowed:.1f} points pass"
    return Finding(name, Outcome.CLOSE, f"{scores}. {weak}")


def _changed_conditions(then: list[Record], now: list[Record]) -> list[str]:
    found = [] if len(then) == len(now) else ["the run that it starts from"]
    for old, new in zip(then, now, strict=False):
        before, after = old["provenance"], new["provenance"]
        found += [key.replace("_", " ") for key in CONDITIONS if before.get(key) != after.get(key)]
        for resumption in before.get("resumed", ()):
            if any(after.get(key) != value for key, value in resumption.items() if key != "step"):
                found.append("mode when it was resumed")
    return list(dict.fromkeys(found))
