"""What the user said is what runs, or they are told why not."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, Lab, command, write_study

from replaybench.config.resolve import refuse_conflicts, resolve_unchecked
from replaybench.config.setting_sources import ignored_values
from replaybench.errors import ReplaybenchError
from replaybench.plan.studies import adopt_user_plugins
from replaybench.plugins import registry
from replaybench.settings import DEFAULTS, Settings, affecting
from replaybench.settings.datasets import DATASETS
from replaybench.testing.lab import outcome

OTHER = {  # where no other value follows from the setting's type
    "dataset": "mnist",
    "augmentation": "simclr",
    "resize": "bicubic",
    "method": "finetune",
    "selector": "uniform",
    "scenario": "mixed",
    "backbone": "narrow_resnet10",
    "encoder": "pixels",
    "encoder_resize": "bilinear",
    "adapter": "tent",
    "probes": ["drift"],
    "class_order": "shuffled",
    "pretrain_dataset": "digits",
    "encoder_weights": "weights.pt",
    "backbone_weights": "weights.pt",
    "predict_over": "task",
    "task_classes": [[0, 1], [5, 3]],
    "classes": 6,
    "train_per_class": 9,
    "test_per_class": 2,
    "input_size": 16,
    "split_size": 9,
    "stop_after_task": 1,
    "max_steps": 1,
    "head_lr": 0.3,
    "first_classes": 6,
}


def other_value(key, value):
    field = Settings.model_fields.get(key) or registry.option_fields()[key]
    choices = [each for each in getattr(field.annotation, "__args__", ()) if isinstance(each, str)]
    if key in OTHER and OTHER[key] != value:
        return OTHER[key]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1 if isinstance(value, int) else value / 2 or 0.5
    if isinstance(value, list):
        return [*value, 7]
    return next((each for each in choices if each != value), 2)


def resolved(values):
    resolution = resolve_unchecked(values, DATASETS["digits"])
    refuse_conflicts(resolution)
    return resolution


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    st.sampled_from(list(registry.every("method"))),
    st.sampled_from([{}, {"augment": True}, {"selector": "cares"}, {"adapter": "arc"}]),
)
def test_changing_any_setting_gives_another_run_or_a_message(method, more):
    base = {
        "dataset": "digits",
        "method": method,
        **registry.find("method", method).about.tiny,
        **more,
    }
    try:
        before = resolved(base).settings.flat()
    except ReplaybenchError:
        return
    for key, value in before.items():
        try:
            changed = resolved(base | {key: (wanted := other_value(key, value))})
        except ReplaybenchError:
            continue
        acts = changed.settings.flat().get(key) == wanted
        assert acts or key in ignored_values(changed) or wanted == DEFAULTS.get(key), key


REFUSED = {
    "backbone_weights": "is not a file",
    **dict.fromkeys(("decoder", "pretrain_dataset", "prompt_pool"), "needs a vision transformer"),
}


@pytest.mark.parametrize("key", sorted(DEFAULTS.keys() - affecting("watching") - {"dataset"}))
def test_a_setting_that_gets_no_message_changes_the_results(lab, key):
    """`precision` is left out: tf32 is a GPU's, and the record says what was used."""
    base = {"augment": True, "stop_after_task": 2, "backbone": "narrow_resnet10", "epochs": 2}
    base["backbone"] = "tiny_resnet18" if key == "backbone" else base["backbone"]
    values = base | {key: other_value(key, lab.run(**base).settings.flat()[key])}
    if key in REFUSED:
        with pytest.raises(ReplaybenchError, match=REFUSED[key]):
            lab.trained(**values)
    else:
        told = key in ignored_values(resolved(TINY | values))
        assert told or outcome(lab.trained(**values)) != lab.reference(base) or key == "precision"


def test_explain_shows_each_value_and_its_source(project):
    output = command("explain", "method=der_pp", "dataset=digits", "buffer=50", "adapter_lr=0.5")
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in output.splitlines()}
    assert rows["buffer"] == "50 given" and rows["flip"] == "false the dataset"
    assert rows["augment"] == "true the method der_pp" and rows["epochs"] == "1 the default"
    assert "'adapter_lr' has no effect without an 'adapter'." in output


def plan_of(project, variants=None, code=0, **study):
    write_study(project, **study)
    params = json.loads((project / "params.yaml").read_text()) | {"variants": variants}
    (project / "params.yaml").write_text(json.dumps(params))
    return command("report", code=code)


def test_a_variant_that_overrules_an_axis_is_reported(project):
    variants, grid = {"slow": {"lr": 0.01}}, {"method": ["slow"], "lr": [0.1, 0.5]}
    told = "for slow, 'lr' in the study's grid gives way to 0.01 from the variant slow"
    assert told in plan_of(project, variants, grid=grid)
    assert "the variant slow" in command("explain", "--study", "tiny")


def test_a_claim_against_an_absent_method_is_reported_and_counted(project):
    output = plan_of(project, claims=[{"method": "er", "beats": "mir"}])
    assert "the claim that er beats mir cannot be tested" in output
    assert ",missing," in (project / "reports/mine/claims.csv").read_text()


def test_exclude_sees_what_a_method_brings_with_it(project):
    plan_of(project, grid={"method": ["er", "der_pp"]}, exclude=[{"augment": True}])
    assert list(json.loads((project / "reports/mine/metrics.json").read_text())["tiny"]) == ["er"]


def test_cotta_is_augmented_as_the_settings_say(lab):
    found = lab.run(method="er_ace", adapter="cotta", flip=False, crop_padding=1).settings
    assert (found.flip, found.crop_padding) == (False, 1)


def test_mir_replays_on_a_frozen_backbone(lab):
    assert lab.trained(method="mir", freeze_backbone=True, stop_after_task=2).progress.steps == 6


def test_fewer_classes_bring_fewer_tasks(lab):
    assert lab.run(classes=4).settings.tasks == 2


@pytest.mark.parametrize(
    "lines",
    [
        "LR = 0.1\nLR = LR / 10\nVALUES = {'lr': LR}",
        "VALUES = {'lr': 0.1}\nVALUES['lr'] /= 10",
        "VALUES = {}\nVALUES.update(lr=0.01)",
        "import math\nif math.pi > 3:\n    VALUES = {'lr': 0.01}\nelse:\n    VALUES = {}",
        "def rate():\n    return 0.01\nVALUES, OTHER = {'lr': rate()}, 2",
    ],
)
def test_the_planner_reads_a_part_as_python_would(project, lines):
    about = "from replaybench.declare import About\nABOUT = About('Mine', defaults=VALUES)"
    (project / "mine.py").write_text(f"{lines}\n{about}")
    (project / "params.yaml").write_text("own: {methods: [mine.py]}")
    adopt_user_plugins(Lab(project).project.root)
    assert resolved({"method": "mine"}).settings.lr == 0.01


def nested_aliases():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x, x]"]
    return "\n".join(lines + [f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]" for n in range(1, 12)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 1000 + "]" * 1000, "nested over 50 levels"),
        ("a: &a [*a]", "nested over 50 levels"),
        (nested_aliases(), "over 1,000,000 values"),
        ("#" * 2_000_001, "over 2 MB"),
        ("", "has no 'suites'"),
    ],
    ids=["deep", "circular", "aliases", "long", "empty"],
)
def test_a_params_file_past_the_limits_is_refused(project, text, message):
    (project / "params.yaml").write_text(text)
    assert message in command("plan", code=2)


def test_a_key_left_empty_is_absent(project):
    text = "suite: s\nsuites:\n  s:\n    note:\n    studies: [t]\nstudies:\n  t:\n    grid:\n"
    (project / "params.yaml").write_text(text)
    assert "Cell method=er" in command("explain", "--study", "t")


def test_a_claim_on_a_quoted_switch_is_told_the_values_that_there_are(project):
    claims = [{"axis": "augment", "method": True, "beats": "false"}]
    output = plan_of(project, grid={"augment": [False, True]}, claims=claims)
    assert """its cells have false, true for 'augment', and not "false".""" in output
