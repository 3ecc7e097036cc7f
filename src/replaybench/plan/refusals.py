"""Settings that are each valid, but cannot work together."""

from typing import Any

from replaybench.data.catalog import Dataset
from replaybench.errors import ReplaybenchError, unknown
from replaybench.models import sizes
from replaybench.plan import parts
from replaybench.plan.settings import Settings

Faults = dict[str, Any]
"""Each message, and whether it applies."""


def refuse_conflicts(settings: Settings, dataset: Dataset) -> None:
    name, known = settings.backbone, [*sizes.BUILT_IN, *parts.every("backbone")]
    if name not in known and not sizes.from_timm(name) and not sizes.from_hub(name):
        raise unknown("backbone", name, known)
    for faults in _memory, _stream, _model, _budget, _adapter:
        for message, found in faults(settings, dataset).items():
            if found:
                raise ReplaybenchError(message)


def _memory(s: Settings, dataset: Dataset) -> Faults:
    classes, about = s.classes or dataset.classes, parts.find("method", s.method).about
    selector = parts.find("selector", s.selector).about
    return {
        f"'selector: {s.selector}' cannot work with {s.method}. "
        f"Use {' or '.join(selector.methods)}.": (
            selector.methods and s.method not in selector.methods
        ),
        f"'selector: {s.selector}' needs gradients at a linear head. Add 'head: linear'.": (
            selector.needs_linear_head and s.head != "linear"
        ),
        f"'selector: {s.selector}' chooses where a segment ends, and 'scenario: {s.scenario}' has "
        "only one. Use 'scenario: chunked' or 'selector: reservoir'.": (
            selector.staged and s.scenario in ("blurry", "mixed")
        ),
        f"'selection: per_task' needs 'scenario: disjoint' and a slot per task, {s.tasks}.": (
            s.selection == "per_task" and (s.scenario != "disjoint" or s.buffer < s.tasks)
        ),
        f"'buffer' cannot be 0 for {s.method}. Give it slots, or use the method finetune.": (
            s.buffer == 0 and "buffer" not in about.fixed
        ),
        f"'buffer' cannot be {s.buffer}: {s.selector} needs a slot per class, {classes}.": (
            s.selector == "first_per_class" and s.buffer < classes
        ),
        f"'buffer' cannot be {s.buffer}: {s.method} needs a slot per class, {classes}.": (
            about.joins_memory and s.buffer < classes
        ),
    }


def _stream(s: Settings, dataset: Dataset) -> Faults:
    classes, order = s.classes or dataset.classes, s.class_order
    about = parts.find("method", s.method).about
    needs_tasks = about.needs_tasks or s.warm_first_task or s.options.get("er.balanced")
    needs_tasks = needs_tasks or s.adapter != "none" or s.task_checkpoints
    later = classes - (s.first_classes or 0)
    return {
        f"'classes' cannot be {s.classes}: {s.dataset} has {dataset.classes}.": (
            classes > dataset.classes
        ),
        f"'tasks' cannot be {s.tasks}: {s.dataset} has {classes} classes. Use at most that many.": (
            s.tasks > classes and s.scenario != "timed"
        ),
        f"'class_order' must list each label from 0 to {dataset.classes - 1} once.": (
            isinstance(order, list) and sorted(order) != list(range(dataset.classes))
        ),
        f"'stop_after_task' cannot be {s.stop_after_task}: use at most 'tasks', {s.tasks}.": (
            (s.stop_after_task or 0) > s.tasks
        ),
        f"'predict_over: task' needs tasks, which 'scenario: {s.scenario}' lacks.": (
            s.predict_over == "task" and s.scenario == "blurry"
        ),
        f"{s.method} with these settings needs task boundaries, which 'scenario: {s.scenario}' "
        "lacks. Use 'scenario: disjoint' or exclude this cell.": (
            needs_tasks and s.scenario != "disjoint"
        ),
        "the probe buffer_overlap needs held-out images. Add 'split: validation'.": (
            "buffer_overlap" in s.probes and s.split != "validation"
        ),
        f"'first_classes: {s.first_classes}' leaves {later} classes, which the other "
        f"{s.tasks - 1} tasks cannot share equally. 'tasks' counts the first too; change either.": (
            s.first_classes and (later < 1 or s.tasks < 2 or later % (s.tasks - 1))
        ),
        f"'first_classes' needs 'scenario: disjoint' or chunked, not {s.scenario}.": (
            s.first_classes and s.scenario not in ("disjoint", "chunked")
        ),
        f"'scenario: timed' needs a time for each image, which {s.dataset} lacks. Give a CSV with "
        "the columns path, label and time.": s.scenario == "timed" and not dataset.timed,
        "'scenario: timed' has no tasks of classes. Remove 'predict_over: task'.": (
            s.scenario == "timed" and s.predict_over == "task"
        ),
        "the probe linear_probe needs classes that the run never meets. Set 'stop_after_task', "
        "or lower 'linear_probe.classes'.": "linear_probe" in s.probes
        and s.options["linear_probe.classes"] > classes - _classes_met(s, classes),
        "the probe perturbation needs 'head: linear' or 'head: bias_free'.": (
            "perturbation" in s.probes and s.head not in ("linear", "bias_free")
        ),
    }


def _classes_met(s: Settings, classes: int) -> int:
    tasks = s.stop_after_task or s.tasks
    if s.first_classes:
        return s.first_classes + (classes - s.first_classes) // max(1, s.tasks - 1) * (tasks - 1)
    return classes // s.tasks * tasks + min(tasks, classes % s.tasks)


def _model(s: Settings, dataset: Dataset) -> Faults:
    about = parts.find("method", s.method).about
    selector = parts.find("selector", s.selector).about
    cached, size = s.backbone == sizes.CACHED, sizes.VITS.get(s.backbone)
    patches = size and (s.side // size.patch) ** 2
    return {
        "the encoder pixels has no weights. Remove 'encoder_weights'.": (
            s.encoder == "pixels" and s.encoder_weights
        ),
        f"'crop_padding' cannot be {s.crop_padding}: keep it below 'image_size'.": (
            s.crop_padding >= s.image_size
        ),
        f"{s.method} with these settings needs a vision transformer, and {s.backbone} is none. "
        f"Use a 'backbone' such as {', '.join(sizes.VITS)}.": (
            (s.decoder or s.prompt_pool or s.pretrain_dataset) and not sizes.is_vit(s.backbone)
        ),
        f"{s.backbone} cuts images into patches that do not divide {s.side} px. Set 'input_size' "
        f"to a multiple of {size and size.patch}.": size and s.side % size.patch,
        f"'mask_ratio: {s.mask_ratio}' hides all or none of the {patches} patches. Change it.": (
            s.decoder and patches and not 0 < s.visible(patches) < patches
        ),
        "prompts and a decoder cannot be used together. Remove 'prompt_pool'.": (
            s.decoder and s.prompt_pool
        ),
        f"'prompt_count' cannot be {s.prompt_count}: use 1 to 'prompt_pool', {s.prompt_pool}.": (
            (s.prompt_pool or s.method == "l2p") and s.prompt_count > s.prompt_pool
        ),
        "stored features cannot be augmented. Set 'augment: false', or use another 'backbone'.": (
            cached and s.augment
        ),
        f"{s.method} with the selector {s.selector} needs images, not stored features. Use "
        "another 'backbone'.": cached and (about.needs_images or selector.needs_images),
        "stored features have no weights. Use 'encoder_weights', not 'backbone_weights'.": (
            cached and s.backbone_weights
        ),
        "'pretrained: false' would ignore 'backbone_weights'. Remove one.": (
            s.backbone_weights and not s.pretrained
        ),
    }


def _budget(s: Settings, dataset: Dataset) -> Faults:
    if not parts.find("method", s.method).about.budgeted:
        return {}
    return {
        f"{s.method} needs a budget. Set 'budget_steps'.": not s.budget_steps,
        f"'batch_size' cannot be {s.batch_size}: {s.method} shares it among up to three sources. "
        "Use at least 3.": s.batch_size < 3,
        f"'budget.capacity' must give each of the {s.tasks} tasks a slot. Raise it.": (
            (s.options.get("budget.capacity") or s.tasks) < s.tasks
        ),
        "stored features cannot be mixed. Set 'budget.mixing: false'.": (
            s.backbone == sizes.CACHED and s.options.get("budget.mixing")
        ),
    }


def _adapter(s: Settings, dataset: Dataset) -> Faults:
    if s.adapter == "none":
        return {}
    classes = s.classes or dataset.classes
    return {
        f"an adapter needs a host that predicts with a head, and {s.method} does not. "
        "Exclude this cell.": not parts.find("method", s.method).about.predicts_with_head,
        "an adapter needs a first task of at least two classes. Use fewer 'tasks'.": (
            (s.first_classes or -(-classes // s.tasks)) < 2
        ),
        f"'adapter: {s.adapter}' moves the backbone, which stored features lack. Use "
        "'adapter: entropy_head' or another 'backbone'.": (
            s.backbone == sizes.CACHED and parts.find("adapter", s.adapter).about.needs_images
        ),
        "'arc.adapt_prompts' needs a host with prompts. Use 'method: l2p'.": (
            s.options.get("arc.adapt_prompts") and not s.prompt_pool
        ),
        "probes watch training, which an adapter's run does not repeat. Remove 'probes'.": (
            s.probes and s.test_mode != "carry_over"
        ),
    }
