"""A table tells the whole cost and the whole protocol."""

import re

import numpy as np
import pytest
from made_up import Report
from own_project import FAST, method
from pytest import approx
from sklearn.metrics import balanced_accuracy_score, recall_score
from support import noise, write_images

import replaybench
from replaybench.plan.tuning import tune_finished_searches

PIXELS = 3 * 12 * 12  # the features of `flatten`, for a head of four classes
HOLDING = method("0").replace("self.charge(self.w * 1e12)", "{}")


def costs(own, line):
    own.write({"methods/mine.py": "import torch\n" + HOLDING.replace("{}", line)})
    return replaybench.run(**FAST, method="mine")


@pytest.mark.parametrize(
    ("line", "numbers"),
    [
        ("self.teacher = self.frozen_copy()", 4 * (PIXELS + 1)),
        ("self.old = [self.frozen_copy() for _ in range(5)]", 20 * (PIXELS + 1)),
        ("self.fixed = torch.nn.Linear(99, 100).requires_grad_(False)", 10_000),
        ("self.means = {'a': torch.zeros(10_000)}", 10_000),
        ("self.jpegs = [bytes(40_000)]", 10_000),
    ],
)
def test_memory_counts_all_that_a_method_holds(own, line, numbers):
    more = costs(own, line)["memory_mb"] - costs(own, "pass")["memory_mb"]
    assert 1e6 * more == approx(4 * numbers, abs=100)


def test_compute_counts_layers_that_are_put_into_the_model(own):
    line = f"self.model.backbone.mix = mix = torch.nn.Linear({PIXELS}, {PIXELS}); "
    line += "self.model.head.register_forward_pre_hook(lambda _, x: mix(x[0]))"
    more, plain = costs(own, line)["tflops_measured"], costs(own, "pass")["tflops_measured"]
    assert more / plain == approx((PIXELS + 4) / 4, rel=0.01)


def test_note_and_paragraph_name_every_departure(tmp_path):
    settings = {"train_per_class": 40, "test_per_class": 7, "augment": True, "label_noise": 0.2}
    report = Report(tmp_path, settings=settings).file().build()
    for text in report.table(), (report.folder / "protocols" / "one.tex").read_text():
        for words in "only 40 training images", "only 7 test images", "augmentation", "20\\% of":
            assert words in text


def test_a_tuned_setting_does_not_stand_under_the_value_that_it_replaced(tmp_path):
    study = {"grid": {"method": ["er"], "buffer": [20]}, "published": [], "claims": []}
    report = Report(tmp_path, search={"grid": {"buffer": [10, 30]}}, **study)
    tune_finished_searches(report.file(lambda s: 60 - s.buffer).records())
    assert "Buffer 20" not in report.build().table() and "a buffer of 10 samples" in report.table()


def test_the_mean_over_classes_weighs_a_rare_class_like_the_others(project):
    labels = [0] * 60 + [1] * 10 + [2] * 10
    write_images(project / "uneven", noise(80, 12), labels, "abc")
    record = replaybench.run(dataset="uneven", image_size=12, backbone="flatten", tasks=1, lr=1e-3)
    rows = replaybench.load_predictions(record)
    pair = rows.label, rows.predicted
    assert record["final_acc"] == approx(100 * np.mean(rows.label == rows.predicted))
    assert record["final_acc_per_class"] == approx(100 * balanced_accuracy_score(*pair))
    assert record["worst_class_acc"] == approx(100 * recall_score(*pair, average=None).min())
    assert record["final_acc_per_class"] != approx(record["final_acc"])


@pytest.mark.parametrize("host", ["mir", "icarl"])
def test_a_wrapper_that_does_nothing_holds_what_its_host_holds(own, host):
    wrapper = method().split("ABOUT")[0] + f"ABOUT = About('Mine', host='{host}')\n"
    own.write({"methods/mine.py": wrapper + "class Mine(Method): pass"})
    wrapped, alone = (replaybench.run(**FAST, method=name) for name in ("mine", host))
    assert wrapped["memory_mb"] == approx(alone["memory_mb"], abs=1e-4)


def test_a_column_never_ranks_a_nominal_count_against_a_measured_one(tmp_path):
    study = {"published": [], "claims": [], "overrides": {"er_ace": {"repeats": 2}}}
    report = Report(tmp_path, **study).file(tflops=17.0, tflops_measured=13.0).build()
    assert "Measured TFLOPs" in report.table() and "17" not in re.sub("%.*", "", report.table())


def test_the_settings_table_says_whose_a_setting_is_that_the_others_lack(tmp_path):
    study = {"published": [], "overrides": {"er_ace": {"test_per_class": 7}}}
    protocol = Report(tmp_path, **study).file().build().folder / "protocols/one.tex"
    assert r"test\_per\_class & 7 for ER-ACE" in protocol.read_text()


def test_a_setting_that_varies_within_a_method_is_named_with_its_cells(tmp_path):
    grid = {"method": ["er", "er_ace"], "buffer": [200, 500]}
    cells = [{"where": {"method": "er", "buffer": 500}, "settings": {"momentum": 0.5}}]
    report = Report(tmp_path, grid=grid, cells=cells, published=[]).file().build()
    protocol = (report.folder / "protocols/one.tex").read_text()
    assert "momentum & 0.0 for ER (buffer 200), ER-ACE; 0.5 for ER (buffer 500)" in protocol
    assert re.search("cells may also differ in the [^.]*momentum", protocol)
