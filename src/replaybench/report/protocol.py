"""The protocol in sentences, for a table's note and for a paper's paragraph alike."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

from replaybench.plugins import registry
from replaybench.report.stats.results import Result, StudyResults, group
from replaybench.report.stats.treatment import compared, differences, varying_within
from replaybench.report.wording import (
    capital,
    first_task_stages,
    in_prose,
    listed,
    noun,
    span,
    spell,
)
from replaybench.settings import DEFAULTS, Settings, affecting
from replaybench.settings.sizes import CACHED, FLATTEN

ALWAYS_SAID = "dataset", "seed", "tasks", "scenario"
ALSO_PROTOCOL = "augment", "epochs", "max_steps", "budget_steps", "compute", "predict_over"
CHUNK = "chunked.size"  # said even at its default, since it explains the scenario
PHRASES = {
    "train_per_class": "only {} training images of each class",
    "test_per_class": "only {} test images of each class",
    "classes": "only {} classes",
    "first_classes": "{} classes in the first task",
    "task_classes": "the tasks' classes {}",
    "class_order": "the class order {}",
    "later_fraction": "{} of the images of each task after the first",
    "stop_after_task": "an end after task {}",
    "imbalance": "class sizes that fall to {} of the largest",
    "label_noise": "{} of the labels redrawn",
    "label_rate": "{} of the images labelled",
    "split": "scores on the {} split",
    "epochs": "{} passes over each task",
    "max_steps": "at most {} steps for each task",
    "budget_steps": "a budget of {} steps for each task",
    "compute": "the work of {} forward passes for each incoming image",
    "pretrain_dataset": "pretraining on {}",
    CHUNK: "a buffer that is chosen anew after every {} images",
}
"""Any other setting of the stream is named as it is, so that none can be left out."""
KEYS = {*affecting("stream"), *ALSO_PROTOCOL, *PHRASES}
"""The settings that make up a protocol."""
MOST_NAMED = 3
PREDICTED = {"seen": "the classes seen so far", "task": "the classes of the image's own task"}


def data(results: Sequence[Result], shown: Sequence[str] = ()) -> str:
    """What was trained on, with every departure from the usual protocol. `shown` are the axes
    that a table spells out."""
    cells = [result.settings for result in results]
    words = (
        f"{listed((spell('dataset', s.dataset) for s in cells), 'or')} at "
        f"{listed((s.image_size for s in cells), 'or')} px, in "
        f"{listed((s.tasks for s in cells), 'or')} tasks"
    )
    words += f" ({listed(map(scenario, cells), 'or')})"
    unusual = list(departures(results, shown))
    return f"{words}, with {listed(unusual)}" if unusual else words


def scenario(s: Settings) -> str:
    """Such as "class-incremental"."""
    if s.scenario != DEFAULTS["scenario"]:
        return spell("scenario", s.scenario)
    return "task-incremental" if s.predict_over == "task" else "class-incremental"


def departures(results: Sequence[Result], shown: Sequence[str]) -> Iterator[str]:
    """A phrase for each departure from the usual protocol, other than those `shown`."""
    cells = [result.settings for result in results]
    flats = [s.flat() for s in cells]
    keys = [key for key in DEFAULTS if key in KEYS]
    keys += {k: None for s in cells for k in s.options if k.startswith(f"{s.scenario}.")}
    for key in (key for key in keys if key not in (*ALWAYS_SAID, *shown)):
        usual = DEFAULTS[key] if key in DEFAULTS else registry.option_fields()[key].default
        usual = None if key == CHUNK else usual
        departs = [flat.get(key, usual) != usual for flat in flats]
        if any(departs):
            yield _phrase(key, list(compress(flats, departs))) + _whose(results, departs)


def _whose(results: Sequence[Result], chosen: list[bool]) -> str:
    """Nothing if all are chosen, and their methods if those say which are."""
    if all(chosen):
        return ""
    labels = [in_prose(result.cell.label) for result in results]
    own = list(compress(labels, chosen))
    whole = sum(label in own for label in labels) == len(own)
    return f" (for {listed(own)})" if whole and len(set(own)) <= MOST_NAMED else " in some rows"


def _phrase(key: str, flats: list[dict[str, Any]]) -> str:
    if key == "augment":
        kinds = (spell("augmentation", flat["augmentation"]) for flat in flats)
        return f"augmentation ({listed(kinds, 'or')})"
    if key == "predict_over":
        return f"predictions among {listed((PREDICTED[flat[key]] for flat in flats), 'or')}"
    if key == "class_order" and all(isinstance(flat[key], int) for flat in flats):
        return f"the class order that the seed {listed((flat[key] for flat in flats), 'or')} draws"
    if key == "epochs" and all(_of_first_task(flat, "epochs") for flat in flats):
        return f"{listed((flat[key] for flat in flats), 'or')} passes over each later task"
    named = "dataset" if key == "pretrain_dataset" else key
    values = listed((spell(named, flat[key]) for flat in flats), "or")
    return PHRASES[key].format(values) if key in PHRASES else f"a {noun(key)} of {values}"


def network(results: Sequence[Result]) -> str:
    return f"The backbone is {_networks(results)}."


def _networks(results: Sequence[Result]) -> str:
    return listed((backbone(result.settings) for result in results), "or")


def in_brief(results: Sequence[Result], shown: Sequence[str]) -> str:
    """The data, backbone and buffer in one line, for a note. `shown` are the table's axes."""
    rivals = [result for result in results if not result.cell.is_ceiling] or results
    pieces = [data(rivals, shown)]
    if "backbone" not in shown and (names := _networks(results)) != "none":
        pieces.append(names)
    if "buffer" not in shown and (sizes := _buffer_sizes(results)):
        pieces.append(f"a buffer of {sizes} samples")
    return "; ".join(pieces) + "."


def backbone(s: Settings) -> str:
    """The network in words, or "none"."""
    if s.backbone == FLATTEN or (s.backbone, s.encoder) == (CACHED, "pixels"):
        return "none"
    if s.backbone == CACHED:
        side = f" at {s.encoder_size} px" if s.encoder_size else ""
        return f"{spell('encoder', s.encoder)}{side}, frozen"
    name = spell("backbone", s.backbone) + ", pretrained" * bool(
        s.is_pretrained or s.backbone_weights
    )
    return name + (f", at {s.input_size} px" if isinstance(s.input_size, int) else "")


def _of_first_task(values: Mapping[str, Any], option: str) -> Any:
    """An option of the stage that learns the first task, if there is one."""
    keys = (f"{stage}.{option}" for stage in first_task_stages())
    return next((values[key] for key in keys if key in values), None)


def first_task_protocol(results: Sequence[Result]) -> str:
    """How it is learned by the methods that have a stage for it."""
    staged = [bool(_of_first_task(result.settings.options, "epochs")) for result in results]
    if not (own := list(compress(results, staged))):
        return ""
    options = [result.settings.options for result in own]
    turned = ("with" if _of_first_task(each, "rotation") else "without" for each in options)
    learned = (
        f"The first task{_whose(results, staged)} is learned in "
        f"{listed((_of_first_task(each, 'epochs') for each in options), 'or')} passes, "
        f"{listed(turned, 'or')} self-rotation."
    )
    if any(frozen := [result.settings.freeze_backbone for result in own]):
        return f"{learned} The backbone is then frozen{_whose(own, frozen)}."
    return learned


def _buffer_sizes(results: Sequence[Result]) -> str:
    sizes = sorted({result.settings.buffer for result in results} - {0})
    return listed(sizes, "or") if sizes else ""


def _treatment(study: StudyResults) -> Iterator[str]:
    """Each setting in which the compared cells differ without its being what is studied."""
    yield from (f"{capital(phrase)}." for phrase in differences(study, study.results).values())
    groups, axes = compared(study, study.results)
    by_method = [own for _, own in group([r for own in groups for r in own], ["method"])]
    if len(groups) > 1 and (varying := varying_within(by_method, axes)):
        yield f"A method's cells may also differ in the {listed(varying)}."


def search(study: StudyResults, results: Sequence[Result]) -> str:
    keys = [key for result in results for key in result.cell.searched]
    if not (keys and (asked := study.plan.study.search)):
        return ""
    elsewhere = [f"{noun(key)} {spell(key, value)}" for key, value in asked.settings.items()]
    return (
        f"We chose the {listed(map(noun, keys))} on a held-out tenth of the training images"
        f"{f' of a separate problem ({listed(elsewhere)})' if elsewhere else ''}, with seeds that "
        "the results do not use."
    )


def paragraph(study: StudyResults) -> str:
    """Where cells differ, it gives every value."""
    results = [result for result in study.results if not result.cell.is_ceiling] or study.results
    cells = [result.settings for result in results]
    sentences = [f"We use {data(results)}.", network(results), first_task_protocol(results)]
    if stepped := [s for s in cells if registry.method_of(s).about.schedule != "per_task"]:
        once = all(
            s.epochs == (_of_first_task(s.options, "epochs") or 1) == 1 and not s.budget_steps
            for s in stepped
        )
        sentences.append(
            f"Training {'makes one pass, in' if once else 'uses'} batches of "
            f"{listed((s.batch_size for s in stepped), 'or')}, with "
            f"{listed((spell('optimizer', s.optimizer) for s in stepped), 'or')}."
        )
    if sizes := _buffer_sizes(results):
        sentences.append(f"The buffer holds {sizes} samples in all.")
    sentences += search(study, results), *_treatment(study)
    if any(s.anytime == "sampled" and not registry.method_of(s).about.final_only for s in cells):
        sentences.append("Between task ends, accuracy is estimated on samples of the test set.")
    seeds = span([len(result.counted) for result in results if result.counted] or [0])
    sentences.append(
        f"Results are on the {listed((s.split for s in cells), 'or')} split, over {seeds} "
        f"seed{'s' * (seeds != '1')}."
    )
    streams: dict[str, set[str]] = {}
    axes = study.varying(results, but=["method"])
    for result in results:
        place = [result.cell.value(axis) for axis in axes]
        for run, _ in result.finished:
            streams.setdefault(repr([place, run.settings.seed]), set()).add(run.stream)
    alike = all(len(each) == 1 for each in streams.values())
    sentences.append(f"For each seed, {'all' if alike else 'not all'} methods see the same stream.")
    return " ".join(filter(None, sentences)).replace(" in some rows", " in some cases")
