"""Write the caption above a table of results, and the note below it."""

from collections.abc import Iterator, Sequence

from replaybench.config import metrics as known
from replaybench.plan.displays import Table
from replaybench.plan.pairing import OTHER_HOST, has_other_host
from replaybench.plan.quoted import Quoted
from replaybench.report import protocol
from replaybench.report.stats.results import Result, StudyResults
from replaybench.report.stats.treatment import compared, differences
from replaybench.report.tables.text import (
    COLLAPSED,
    PLUS_MINUS,
    Text,
    joined,
    older_code_note,
    text,
)
from replaybench.report.wording import capital, describe, in_prose, listed, noun, span

MOST_LETTERS = 220
"""If the settings that differ between rows take more than this to explain, they are only named."""
MOST_NAMED = 4
"""If they are more than this, they are only counted."""
BOLD = {
    "tied": "Bold: the best, and the next best unless significantly worse; none if all tie.",
    "best": "Bold: the best mean.",
}
ABBREVIATED = "anytime_acc", "backward_transfer", "forward_transfer", "calibration_error"


def caption(
    study: StudyResults, spec: Table, results: Sequence[Result], metrics: list[str], suffix: str
) -> Text:
    """Return the table's own caption, or else the study's title and what the numbers are.

    `suffix` is the suite's note, which ends either.
    """
    if spec.caption is not None:
        return joined([spec.caption, suffix])
    narrowed = describe({key: value for key, value in spec.where.items() if key != "method"})
    title = f"{study.title} ({narrowed})" if narrowed else study.title
    if not title.endswith((".", "?", "!")):
        title += "."
    return joined([title, _what_the_numbers_are(spec, results, metrics), suffix])


def _what_the_numbers_are(spec: Table, results: Sequence[Result], metrics: list[str]) -> Text:
    """Return the sentence that gives the unit, the kind of spread and the number of seeds."""
    counts = sorted({result.planned for result in results if result.planned})
    in_percent = any(known.kind_of(metric) == "accuracy" for metric in metrics)
    opening = "Accuracies are in %; " if in_percent else ""
    if not counts:
        return Text()
    if counts == [1]:
        return text(capital(f"{opening}one seed."))
    spread = "deviation" if spec.spread == "sd" else "error"
    ending = f"standard {spread} over {span(counts)} seeds."
    return joined([capital(f"{opening}mean"), PLUS_MINUS, ending])


def note(
    study: StudyResults,
    spec: Table,
    results: Sequence[Result],
    metrics: list[str],
    axes: list[str],
    has_bold: bool,
    quoted: Sequence[Quoted],
) -> Text:
    """Return the protocol in brief, what else differs between the rows, and the key to the marks.

    `axes` are the settings that the table's rows and columns already show.
    """
    tuned = list(dict.fromkeys(key for result in results for key in result.cell.searched))
    sentences: list[Text | str] = [
        "" if spec.caption is None else _what_the_numbers_are(spec, results, metrics),
        protocol.in_brief(results, [key for key in axes if key not in tuned]),
        f"We chose the {listed(map(noun, tuned))} on validation data." if tuned else "",
        _differences(study, results),
        *_cautions(study, results, metrics),
    ]
    if sources := list(dict.fromkeys(each.source for each in quoted)):
        numbered = (f"{source} ({number})" for number, source in enumerate(sources, 1))
        sentences.append(
            f"Quoted rows are from {listed(numbered if len(sources) > 1 else sources)}; we did not "
            "run them, and they take no part in tests or in bold."
        )
    for metric in (known.find(name) for name in metrics if name in ABBREVIATED):
        sentences.append(f"{metric.heading}: {metric.words.partition(' (')[0].lower()}.")
    if has_bold:
        sentences.append(BOLD[spec.bold])
    if any(result.interim for result in results):
        sentences.append("In brackets: only the first seeds count, since later runs are missing.")
    if any(result.collapsed and result.counted for result in results):
        sentences.append(COLLAPSED + "At least one run ended at chance level.")
    return joined([*sentences, older_code_note(result.older_code for result in results)])


def _differences(study: StudyResults, results: Sequence[Result]) -> str:
    phrases = differences(study, results)
    in_full = " ".join(f"{capital(phrase)}." for phrase in phrases.values())
    if len(in_full) <= MOST_LETTERS:
        return in_full
    if len(phrases) > MOST_NAMED:
        return f"The methods also differ in {len(phrases)} settings; see the protocol."
    return f"The methods also differ in the {listed(map(noun, phrases))}; see the protocol."


def _cautions(study: StudyResults, results: Sequence[Result], metrics: list[str]) -> Iterator[str]:
    """Yield a sentence for each thing that a reader must know before comparing the rows."""
    settings = [result.settings for result in results]
    runs = [run for result in results for run, _ in result.finished]
    if any(s.test_order != "shuffled" or s.test_mode == "carry_over" for s in settings):
        yield "A diagnostic: a sorted or carried-over test stream leaks information."
    repeated = []
    for cells in [] if study.smoke else compared(study, results)[0]:
        for result in cells:
            names = [in_prose(other.cell.label) for other in cells if other.repeats(result)]
            if len(set(names)) > 1:
                repeated.append(f"{listed(names)} are the same runs.")
    yield from dict.fromkeys(repeated)
    if has_other_host([each for result in results for each in result.counted]):
        yield f"{capital(OTHER_HOST)}."
    if any(known.kind_of(name) == "cost" for name in metrics) and any(r.features for r in runs):
        yield "Costs leave out the frozen encoder."
    for variant in sorted({run.source.variant for run in runs if run.source.variant}):
        yield f"Data variant: {variant}."
    if copies := max((run.source.twins for run in runs), default=0):
        yield f"{copies} test images are also training images."
