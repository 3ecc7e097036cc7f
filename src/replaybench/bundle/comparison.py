"""Whether a run that was trained again agrees with its record."""

import enum
import math
import statistics
from typing import Any, NamedTuple

from scipy.stats import t

Record = dict[str, Any]
ALPHA = 0.05
"""The chance that sound runs raise any alarm in one call, if seeds are normally spread."""
LEAST_DEVIATION = 0.1  # points; seeds that happen to agree do not make rounding a mismatch
CONDITIONS = "processor device execution threads precision versions core_source encoder".split()
NOT_RESULTS = "format code_hash made_from settings provenance checksum peak_memory_mb".split()


class Outcome(enum.StrEnum):
    SAME = "same bits"
    CLOSE = "within spread"
    UNJUDGED = "not judged"
    MISMATCH = "MISMATCH"
    NOT_TRAINED = "not trained"


class Finding(NamedTuple):
    name: str
    outcome: Outcome
    detail: str


def compare(
    name: str, then: list[Record], now: list[Record], cell: list[Record], checks: int, older: bool
) -> Finding:
    """`then` and `now` are the run's records, each followed by its ancestors'. `cell` has those of
    all its seeds, and `checks` is how many runs this call compares."""
    old, new = then[0], now[0]
    scores = f"recorded {old['final_acc']:.2f}, now {new['final_acc']:.2f}"
    differing = [key for key in old if key in new and _results(key, old) != _results(key, new)]
    if not differing:
        return Finding(name, Outcome.SAME, f"{new['final_acc']:.2f}")
    unlike = _other_conditions(then, now) + ["the code"] * older
    if not unlike:
        return Finding(
            name, Outcome.MISMATCH, f"{scores}; it differs in {', '.join(differing[:5])}"
        )
    scores += f". Other bits are expected, for a change in {', '.join(unlike)}"
    if facts := [key for key in ("steps", "samples_seen", "task_classes") if key in differing]:
        return Finding(name, Outcome.MISMATCH, f"{scores}; but so has {', '.join(facts)}")
    if len(cell) < 2:
        return Finding(name, Outcome.UNJUDGED, f"{scores}. With one seed, there is no spread")
    deviation = max(statistics.stdev(each["final_acc"] for each in cell), LEAST_DEVIATION)
    allowed = t.ppf(1 - ALPHA / 2 / checks, len(cell) - 1) * deviation * math.sqrt(2)
    if abs(new["final_acc"] - old["final_acc"]) > allowed:
        return Finding(name, Outcome.MISMATCH, f"{scores}; but not {allowed:.1f} points or more")
    weak = f"This check is weak: {len(cell)} seeds let any gap under {allowed:.1f} points pass"
    return Finding(name, Outcome.CLOSE, f"{scores}. {weak}")


def _results(key: str, record: Record) -> Any:
    return None if key in NOT_RESULTS or "second" in key else record[key]


def _other_conditions(then: list[Record], now: list[Record]) -> list[str]:
    found = ["the run that it starts from"] * (len(then) != len(now))
    for old, new in zip(then, now, strict=False):
        before, after = old["provenance"], new["provenance"]
        found += [key.replace("_", " ") for key in CONDITIONS if before.get(key) != after.get(key)]
        modes = (each.items() - {("step", each["step"])} for each in before.get("resumed", ()))
        found += ["mode when it was resumed" for mode in modes if mode - after.items()]
    return list(dict.fromkeys(found))
