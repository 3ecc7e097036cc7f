"""Describe a study's experimental protocol in English, for a table's note or a paper's text."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

from replaybench.plugins import registry
from replaybench.report import wording
from replaybench.report.stats.results import Result, StudyResults, group, without_ceilings
from replaybench.report.stats.treatment import compared, differences, varying_within
from replaybench.report.wording import capital, in_prose, listed, noun, spell
from replaybench.settings import DEFAULTS, Settings, affecting
from replaybench.settings.sizes import CACHED, FLATTEN

ALWAYS_STATED = "dataset", "seed", "tasks", "scenario"
CHUNK = "chunked.size"  # stated even at its default, since it explains the scenario
PHRASES = {
    "train_per_class": "only {} training images of each class",
    "test_per_class": "only {} test images of each class",
    "classes": "only {} classes",
    "first_classes": "{} classes in the first task",
    "task_classes": "the tasks' classes {}",
    "class_order": "the class order {}",
    "later_fraction": "{} of the images of each task after the first",
    "stop_after_task": "training stopped after task {}",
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
KEYS = {*affecting("stream"), "augment", "predict_over", *PHRASES}
"""The settings that make up a protocol."""
MOST_METHODS_NAMED = 3
PREDICTED = {"seen": "the classes seen so far", "task": "the classes of the image's own task"}


def paragraph(study: StudyResults) -> str:
    """Return the protocol as a paragraph for a paper. Where cells differ, it gives every value."""
    results = without_ceilings(study.results) or study.results
    cells = [result.settings for result in results]
    sentences = [
        f"We use {_data(results)}.",
        f"The backbone is {_backbones(results)}.",
        _first_task(results),
        _training(cells),
    ]
    if sizes := _buffer_sizes(results):
        sentences.append(f"The buffer holds {sizes} samples in all.")
    sentences += [_search(study, results), *_treatment(study)]
    if any(s.anytime == "sampled" and not registry.method_of(s).about.final_only for s in cells):
        sentences.append("Between task ends, accuracy is estimated on samples of the test set.")
    seeds = wording.span([len(result.counted) for result in results if result.counted] or [0])
    sentences.append(
        f"Results are on the {_values(cells, 'split')} split, over {seeds} "
        f"{'seed' if seeds == '1' else 'seeds'}."
    )
    which = "all" if _share_streams(study, results) else "not all"
    sentences.append(f"For each seed, {which} methods see the same stream.")
    return " ".join(filter(None, sentences)).replace(" in some rows", " in some cases")


def in_brief(results: Sequence[Result], shown: Sequence[str]) -> str:
    """Return the data, backbone and buffer in one line, leaving out the settings `shown`."""
    pieces = [_data(without_ceilings(results) or results, shown)]
    if "backbone" not in shown and (names := _backbones(results)) != "none":
        pieces.append(names)
    if "buffer" not in shown and (sizes := _buffer_sizes(results)):
        pieces.append(f"a buffer of {sizes} samples")
    return "; ".join(pieces) + "."


def scenario(settings: Settings) -> str:
    """Return the field's name for a run's scenario, such as "class-incremental"."""
    if settings.scenario != DEFAULTS["scenario"]:
        return spell("scenario", settings.scenario)
    return "task-incremental" if settings.predict_over == "task" else "class-incremental"


def backbone(settings: Settings) -> str:
    """Return a run's network in words, or "none"."""
    if settings.backbone == FLATTEN or (settings.backbone, settings.encoder) == (CACHED, "pixels"):
        return "none"
    if settings.backbone == CACHED:
        side = f" at {settings.encoder_size} px" if settings.encoder_size else ""
        return f"{spell('encoder', settings.encoder)}{side}, frozen"
    name = spell("backbone", settings.backbone)
    if settings.is_pretrained or settings.backbone_weights:
        name += ", pretrained"
    return name + (f", at {settings.input_size} px" if isinstance(settings.input_size, int) else "")


def departures(results: Sequence[Result], shown: Sequence[str]) -> Iterator[str]:
    """Yield a phrase for each departure from the default protocol, except the settings `shown`."""
    cells = [result.settings for result in results]
    defaults = {key: value for key, value in DEFAULTS.items() if key in KEYS}
    for settings in cells:
        for key in settings.options:
            if key.startswith(f"{settings.scenario}."):
                defaults[key] = None if key == CHUNK else registry.option_fields()[key].default
    flats = [settings.flat() for settings in cells]
    for key, default in defaults.items():
        departs = [flat.get(key, default) != default for flat in flats]
        if any(departs) and key not in (*ALWAYS_STATED, *shown):
            yield _phrase(key, list(compress(cells, departs))) + _whose(results, departs)


def _values(cells: Sequence[Settings], key: str) -> str:
    """List the values that a setting has in these cells, as in "10 or 32"."""
    return listed((spell(key, settings.flat()[key]) for settings in cells), "or")


def _data(results: Sequence[Result], shown: Sequence[str] = ()) -> str:
    cells = [result.settings for result in results]
    words = (
        f"{_values(cells, 'dataset')} at {_values(cells, 'image_size')} px, in "
        f"{_values(cells, 'tasks')} tasks ({listed(map(scenario, cells), 'or')})"
    )
    unusual = list(departures(results, shown))
    return f"{words}, with {listed(unusual)}" if unusual else words


def _whose(results: Sequence[Result], chosen: list[bool]) -> str:
    """Say which cells are chosen: nothing if all are, and their methods if those are few."""
    if all(chosen):
        return ""
    labels = [in_prose(result.cell.label) for result in results]
    named = list(compress(labels, chosen))
    are_whole_methods = sum(label in named for label in labels) == len(named)
    if are_whole_methods and len(set(named)) <= MOST_METHODS_NAMED:
        return f" (for {listed(named)})"
    return " in some rows"


def _phrase(key: str, cells: list[Settings]) -> str:
    if key == "augment":
        return f"augmentation by {listed(map(_augmentation, cells), 'or')}"
    if key == "predict_over":
        return f"predictions among {listed((PREDICTED[s.predict_over] for s in cells), 'or')}"
    values = _values(cells, key)
    if key == "class_order" and all(isinstance(s.class_order, int) for s in cells):
        return f"the class order of seed {values}"
    if key == "epochs" and all(map(_first_task_epochs, cells)):
        return f"{values} passes over each later task"
    return PHRASES[key].format(values) if key in PHRASES else f"a {noun(key)} of {values}"


def _augmentation(settings: Settings) -> str:
    """Name a run's augmentation. The default kind is named by the steps that are turned on."""
    if settings.augmentation != "crop_flip":
        return spell("augmentation", settings.augmentation)
    steps = {"crop": settings.crop_padding or settings.crop_area < 1, "flip": settings.flip}
    return " and ".join(name for name, is_on in steps.items() if is_on) or "nothing"


def _backbones(results: Sequence[Result]) -> str:
    return listed((backbone(result.settings) for result in results), "or")


def _buffer_sizes(results: Sequence[Result]) -> str:
    sizes = sorted({result.settings.buffer for result in results} - {0})
    return listed(sizes, "or") if sizes else ""


def _first_task_epochs(settings: Settings) -> Any:
    """Return the epochs of the separate stage that learns the first task, if the run has one."""
    keys = (f"{stage.name}.epochs" for stage in wording.first_task_stages())
    return next((settings.options[key] for key in keys if key in settings.options), None)


def _first_task(results: Sequence[Result]) -> str:
    """Describe the stage that learns the first task, with each switch in its `About.wording`."""
    has_stage = [bool(_first_task_epochs(result.settings)) for result in results]
    if not (staged := list(compress(results, has_stage))):
        return ""
    cells = [result.settings for result in staged]
    clauses = [f"is learned in {listed(map(_first_task_epochs, cells), 'or')} passes"]
    for stage in wording.first_task_stages():
        for option, words in stage.about.wording.items():
            values = [settings.options.get(f"{stage.name}.{option}") for settings in cells]
            if switches := ["with" if on else "without" for on in values if isinstance(on, bool)]:
                clauses.append(f"{listed(switches, 'or')} {words}")
    sentence = f"The first task{_whose(results, has_stage)} {', '.join(clauses)}."
    frozen = [settings.freeze_backbone for settings in cells]
    if any(frozen):
        sentence += f" The backbone is then frozen{_whose(staged, frozen)}."
    return sentence


def _training(cells: list[Settings]) -> str:
    """Describe the batches and optimiser of the methods that learn in steps."""
    if not (cells := [s for s in cells if registry.method_of(s).about.schedule != "per_task"]):
        return ""
    once = all(s.epochs == (_first_task_epochs(s) or 1) == 1 and not s.budget_steps for s in cells)
    return (
        f"Training {'makes one pass, in' if once else 'uses'} batches of "
        f"{_values(cells, 'batch_size')}, with {_values(cells, 'optimizer')}."
    )


def _search(study: StudyResults, results: Sequence[Result]) -> str:
    keys = [key for result in results for key in result.cell.searched]
    if not keys or not study.plan.study.search:
        return ""
    changed = study.plan.study.search.settings
    elsewhere = [f"{noun(key)} {spell(key, value)}" for key, value in changed.items()]
    problem = f" of a separate problem ({listed(elsewhere)})" if elsewhere else ""
    return (
        f"We chose the {listed(map(noun, keys))} on a held-out tenth of the training images"
        f"{problem}, with seeds that the results do not use."
    )


def _treatment(study: StudyResults) -> Iterator[str]:
    """Yield a sentence for each setting that differs between cells without being under study."""
    yield from (f"{capital(phrase)}." for phrase in differences(study, study.results).values())
    groups, axes = compared(study, study.results)
    by_method = group([result for cells in groups for result in cells], ["method"])
    varying = varying_within((cells for _, cells in by_method), axes)
    if len(groups) > 1 and varying:
        yield f"A method's cells may also differ in the {listed(varying)}."


def _share_streams(study: StudyResults, results: Sequence[Result]) -> bool:
    """Return whether all methods see one stream, for each seed and condition."""
    for _, cells in group(results, study.varying(results, but=["method"])):
        streams = {(run.settings.seed, run.stream) for cell in cells for run, _ in cell.finished}
        if len(streams) > len({seed for seed, _ in streams}):
            return False
    return True
