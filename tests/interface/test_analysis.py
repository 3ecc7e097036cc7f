"""Curves, predictions and metrics of finished runs; and protocols that reviewers ask for."""

import csv

import numpy as np
import pytest
import torch
from hub_files import write_checkpoint
from own_project import FAST, method
from pytest import approx
from support import command

import replaybench
from replaybench.data.cache import DatasetCache

LOGGING = method("1").replace(
    "        return cross_entropy(a",
    "        self.log(size=len(new.y), top=a * 0 + 3)\n        return cross_entropy(a",
)
METRIC = """
from replaybench.declare import About
ABOUT = About("Guessed as {label}")
def measure(run):
    return (run.predictions.predicted == {label}).sum()
"""


def test_logging_gives_curves_and_changes_no_weight(own):
    own.write({"methods/mine.py": method("1")})
    plain = replaybench.run(**FAST, method="mine")
    own.write({"methods/mine.py": LOGGING})
    logged = replaybench.run(**FAST, method="mine")
    assert logged["weights_sha256"] == plain["weights_sha256"]
    curves = replaybench.load_log(logged["run_id"])
    assert curves["step"].tolist() == [1, 2, 3, 4, 5, 6] and (curves["loss"] > 0).all()
    assert curves["size"].tolist() == [10, 10, 6] * 2 and set(curves["top"]) == {3}


def test_predictions_are_the_loaded_models_and_the_buffer_is_the_datasets(own, store):
    own.write({"methods/mine.py": method("1")})
    record = replaybench.run(**FAST | {"class_order": [7, 2, 9, 0, 1, 3, 4, 5, 6, 8]})
    rows, data = replaybench.load_predictions(record["run_id"]), DatasetCache(store)
    model = replaybench.load_model(record["run_id"])
    x = torch.from_numpy(data.images["test"][rows.image]).permute(0, 3, 1, 2) / 255
    sure, guess = model((x - model.mean) / model.std).detach().softmax(1).max(1)
    assert rows.label.tolist() == data.labels["test"][rows.image].tolist()
    assert set(rows.label) == {7, 2, 9, 0} and rows.predicted.tolist() == guess.tolist()
    assert rows.confidence.tolist() == approx(sure.tolist(), abs=1e-5)
    bins = rows.assign(right=rows.label == rows.predicted).groupby(np.ceil(15 * rows.confidence))
    gaps = (bins.right.mean() - bins.confidence.mean()).abs() * bins.size()
    assert record["calibration_error"] == approx(100 * gaps.sum() / len(rows), abs=1e-3)
    held = replaybench.load_buffer(record, pixels=True)
    assert len(held) == 30 and held.label.tolist() == data.labels["train"][held.image].tolist()
    assert np.array_equal(np.stack(held.pixels), data.images["train"][held.image])


def test_a_metric_is_added_and_edited_without_training_and_outlives_the_predictions(own):
    study = {"grid": {"method": ["er", "finetune"]}, "seeds": 2}
    own.study(own=(), **study)
    own.build()
    claim = {"method": "er", "beats": "finetune", "metric": "guessed"}
    own.study(
        {"metrics": ["guessed.py"]}, claims=[claim], tables=[{"metrics": ["guessed"]}], **study
    )

    def column():
        command("report")
        with (own.root / "reports/s/results.csv").open() as file:
            return {row["run_id"]: float(row["guessed"]) for row in csv.DictReader(file)}

    for label in 0, 3:
        own.write({"guessed.py": METRIC.format(label=label)}).build()
        found = column()
        counts = {run: sum(replaybench.load_predictions(run).predicted == label) for run in found}
        assert own.trained == [] and len(found) == 4 and found == counts
    assert "Guessed as 3" in (own.root / "reports/s/tables/one-claims.tex").read_text()
    for file in own.root.glob("results/runs/*/predictions.npz"):
        file.unlink()
    assert column() == counts


def test_a_finished_run_is_trained_again_only_when_asked(project):
    def finished(**more):
        return replaybench.run(**FAST, **more)["provenance"]["finished"], file.stat().st_mtime_ns

    replaybench.run(**FAST)
    (file,) = project.glob("results/runs/*/weights.safetensors")
    assert finished() == finished() != finished(again=True)


def test_a_run_on_a_frozen_model_saves_only_what_it_changed(project):
    vit, given = write_checkpoint(project)
    record = replaybench.run(**FAST | given, freeze_backbone=True)
    (file,) = project.glob("results/runs/*/weights.safetensors")
    assert (
        b"fc1.weight" in file.read_bytes()
        and file.stat().st_size < 12_000 < (project / "model.safetensors").stat().st_size
    )
    x = torch.randn(2, 3, 12, 12)
    assert torch.allclose(replaybench.load_model(record).features(x), vit(x), atol=1e-5)


def test_a_search_can_run_on_other_classes_than_those_that_are_judged(own):
    search = {
        "grid": {"lr": [0.01, 1e-9]},
        "seeds": 1,
        "settings": {"task_classes": [[6, 7], [8, 9]]},
    }
    own.study(own=(), grid={"method": ["er"]}, seeds=1, search=search)
    own.build()
    records = [
        replaybench.load_record(file.parent) for file in own.root.glob("results/runs/*/result.json")
    ]
    found = sorted(
        (r["settings"]["split"], r["task_classes"], r["settings"]["lr"]) for r in records
    )
    elsewhere = [("validation", [[6, 7], [8, 9]], lr) for lr in (1e-9, 0.01)]
    assert found == [("test", [[0, 1], [2, 3]], 0.01), *elsewhere]


@pytest.mark.parametrize("name", ["finetune", "er", "der_pp", "mir", "mkd"])
def test_every_online_method_spends_the_compute_that_it_is_given(lab, name):
    given = FAST | {"method": name, "compute": 9, "train_per_class": 120, "test_per_class": 2}
    results = lab.trained(**given).results()
    spent = 1e12 * results["tflops_measured"] / results["multiply_adds"] / results["samples_seen"]
    assert spent == approx(9, rel=0.05)
