"""Reruns of the real workflow are exact and minimal."""

import json
import os
import re
import shutil
import signal

import pytest
from support import ROOT, TINY, compile_tables, trained_in, wait_for, with_three_seeds, write_study

from replaybench.plan.records import checksum

LONG = {"method": "er_ace", "augment": True, "epochs": 6}
ALONE = {"REPLAYBENCH_PACK_SECONDS": "0"}  # every run is a job


def pairs(settings):
    return [f"{key}={str(value).lower()}" for key, value in (TINY | settings).items()]


@pytest.mark.parametrize(
    ("number", "variables", "seeds"),
    [(signal.SIGKILL, {}, 2), (signal.SIGTERM, ALONE, 1)],
    ids=["killed in a pack", "terminated alone"],
)
@pytest.mark.slow
def test_a_stopped_workflow_resumes_and_ends_as_an_unbroken_one(
    workflow, lab, number, variables, seeds
):
    workflow.cold().study(settings=LONG, seeds=seeds)
    command = "snakemake", "runs", "--cores", "1"
    process = workflow.start(*command, REPLAYBENCH_CHECKPOINT_SECONDS="0.2", **variables)
    wait_for(lambda: any(workflow.root.glob(".work/checkpoints/*.safetensors")), process)
    os.killpg(process.pid, number)
    process.communicate()
    assert workflow.records() == []
    assert "resumed at step" in workflow.call(*command, PYTHONHASHSEED="1", **variables)
    records = workflow.records()
    assert len({record["weights_sha256"] for record in records}) == len(records) == seeds
    for record in (record for record in records if record["provenance"]["resumed"]):
        unbroken = lab.trained(**LONG, seed=record["settings"]["seed"]).results()
        assert all(
            record[key] == unbroken[key]
            for key in ("weights_sha256", "acc_matrix", "tflops_measured")
        )


@pytest.mark.slow
def test_on_sigterm_a_run_saves_and_another_process_ends_it_with_the_same_weights(workflow, lab):
    command = "replaybench", "run", *pairs(LONG), "--out", "out"
    process = workflow.cold().start(*command)
    wait_for((workflow.root / "out" / "run.log").exists, process)
    process.terminate()
    (step,) = re.findall(r"saved at step (\d+)", process.communicate()[0])
    assert process.returncode == 143
    assert f"resumed at step {step} " in workflow.call(*command, PYTHONHASHSEED="2")
    record = json.loads((workflow.root / "out" / "result.json").read_text())
    assert record["weights_sha256"] == lab.trained(**LONG).results()["weights_sha256"]


def test_only_what_changed_is_trained(workflow):
    def trained(target="runs"):
        return trained_in(workflow.snakemake(target))

    def results():
        return (workflow.root / csv).read_text()

    csv, table = "reports/mine/results.csv", "reports/mine/tables/tiny-results.tex"
    grid = {"method": ["er", "er_ace", "der_pp_ace"]}
    workflow.study(grid=grid)
    assert trained(table) == [("der_pp_ace", 0), ("er", 0), ("er_ace", 0)]
    first = results()

    workflow.edit("src/replaybench/methods/online/er.py", "class ER(", "# A comment.\nclass ER(")
    workflow.edit("src/replaybench/engine/loop.py", "The one training loop.", "Reworded.")
    workflow.edit("src/replaybench/methods/online/er_ace.py", "#d55e00", "#000000")
    workflow.edit("src/replaybench/config/metrics.py", '"Acc."', '"Accuracy"')
    assert trained(table) == [] and results() == first
    assert "Accuracy" in (workflow.root / table).read_text()

    edit = "src/replaybench/methods/online/er_ace.py", "np.ones_like(seen)", "seen"
    workflow.edit(*edit)
    assert trained(csv) == [("der_pp_ace", 0), ("er_ace", 0)] and results() != first
    workflow.edit(
        edit[0], "come\n    return incoming, seen", "come\n    return incoming, np.ones_like(seen)"
    )
    assert trained(csv) == [] and results() == first

    workflow.study(grid=grid, seeds=2)
    assert trained() == [("der_pp_ace", 1), ("er", 1), ("er_ace", 1)]


@pytest.mark.slow
def test_records_outlive_data_and_weights_and_come_back_from_the_weights(workflow):
    workflow.study()
    workflow.snakemake("runs")
    records = workflow.records()
    for folder in ("reports", "data"):
        shutil.rmtree(workflow.root / folder)
    assert trained_in(workflow.snakemake("runs")) == [] and workflow.records() == records
    shutil.rmtree(workflow.root / "results")
    assert trained_in(workflow.snakemake()) == []
    assert not any(workflow.root.glob("data/stores/*"))


@pytest.mark.slow
def test_a_report_shows_what_is_there_now_and_a_second_build_does_nothing(workflow):
    workflow.study(grid={"lr": [1e30, 0.02]})
    table = workflow.root / "reports/mine/tables/tiny-results.tex"
    assert "training diverged" in workflow.snakemake()
    assert "diverged (1 of 1)" in (first := table.read_text())
    assert "Nothing to be done" in workflow.snakemake()

    (file,) = workflow.root.glob("reports/mine/records/*")
    record = json.loads(file.read_text()) | {"final_acc": 77.7}
    file.write_text(json.dumps(record | {"checksum": checksum(record)}))
    os.utime(file, (0, 0))  # as a checkout or rsync may leave it
    assert trained_in(workflow.snakemake()) == [] and "77.7" in table.read_text()

    file.unlink()
    shutil.rmtree(workflow.root / "results")
    (workflow.root / "reports/mine/manifest.json").write_text('["resu')
    assert trained_in(workflow.snakemake()) == [("er", 0)] and table.read_text() == first


@pytest.mark.slow
def test_two_builds_at_once_train_each_run_once(workflow):
    workflow.study(seeds=2)
    processes = [workflow.start("snakemake", "runs", "--cores", "1", **ALONE) for _ in range(2)]
    output = "".join(process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], output
    assert trained_in(output) == [("er", 0), ("er", 1)] and len(workflow.records()) == 2


def test_bad_settings_are_refused_before_any_job(workflow):
    write_study(workflow.root, grid={"method": ["er", "er_ase"]})
    output = workflow.snakemake(fails=True)
    assert "unknown method 'er_ase'. Did you mean 'er_ace'?" in output and "Traceback" not in output
    assert not (workflow.root / "data").exists()


def jobs(dry_run):
    return {
        rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", dry_run, re.MULTILINE)
    }


@pytest.mark.slow
def test_the_paper_suite_plans_a_job_per_run_on_cpus_and_packs_on_gpus(workflow):
    with_three_seeds(workflow.root)
    dry_run = "--dry-run", "--quiet", "rules", "--config", "suite=paper"
    output = workflow.snakemake(*dry_run, cores=2)
    assert output.count("imagenet_subset has no stable download") == 1
    on_cpus = jobs(output)
    assert on_cpus["download"] == 4 + 3 + 3 * 4  # archives, MiniImageNet's files, and three MNISTs'
    assert on_cpus["pretrained"] == 6  # three ViTs, two ResNets and Inception
    assert (on_cpus["tune"], on_cpus["tables"]) == (7, 1)
    on_gpus = jobs(workflow.snakemake(*dry_run, "gpus=4", cores=2, REPLAYBENCH_DEVICE="auto"))
    assert on_gpus["train"] == on_cpus["train"] > on_cpus["train_pack"] + 1000
    assert 12 <= on_cpus["train"] / on_gpus["train_pack"] <= 64  # a GPU takes 16 runs at once


@pytest.mark.slow
def test_the_tour_makes_every_kind_of_table_and_figure(workflow):
    shutil.copy(ROOT / "params.yaml", workflow.root)
    for old, smaller in [
        ("image_size: 16", "image_size: 9, train_per_class: 10, test_per_class: 10"),
        ("train_per_class: 40", "train_per_class: 16"),
        ("train_per_class: 30, buffer", "train_per_class: 20, test_per_class: 5, buffer"),
        ("train_per_class: 30,\n", "train_per_class: 15, test_per_class: 5,\n"),
        ("train_per_class: 20, buffer", "train_per_class: 8, buffer"),
        ("label_rate: 0.05,", "label_rate: 0.2, train_per_class: 25, test_per_class: 5,"),
        ("encoder: pixels, epochs: 2,", "encoder: pixels, epochs: 1, backbone: tiny_resnet18,"),
        ("chunked.size: 50,", "chunked.size: 50, gss.references: 2,"),
        ("gdumb.epochs: 16", "gdumb.epochs: 2"),
        ("budget_steps: 10,", "budget_steps: 4,"),
        ("dietcl.threshold: 8,", "dietcl.threshold: 3,"),
        ("budget_steps: 50", "budget_steps: 10"),
        ("[5, 10, 20]", "[2, 4]"),
        ("tiny_resnet18", "narrow_resnet10"),
        ("seeds: 3", "seeds: 1"),
        ("seeds: 2", "seeds: 1"),
    ]:
        workflow.edit("workflow/studies/quick.yaml", old, smaller)
    output = workflow.call("replaybench", "build", "tour", "--cores", "1", "--minutes", "60")
    report = workflow.root / "reports" / "tour"
    assert "ER-ACE" in output and f"The report is {report}/index.html" in output
    assert len(output.splitlines()) < 50
    kinds = "anytime buffer bars sweep task_switch current_task compute drift gradient_norm"
    kinds += " features buffer_overlap verdicts run_time kept_classes mislabelled"
    kinds += " incremental perturbation spectrum frontier embedding"
    for suffix in ("pdf", "png"):
        assert {f.stem.split("-")[1] for f in report.glob(f"figures/*.{suffix}")} == set(
            kinds.split()
        )
    assert {f.stem.split("-")[1] for f in report.glob("tables/quick_*")} == {
        "results",
        "levels",
        "time",
        "verdicts",
        "claims",
        "tuning",
        "detectors",
    }
    assert not any("missing" in table.read_text() for table in report.glob("tables/*"))
    if shutil.which("pdflatex"):
        compile_tables(report)


@pytest.mark.slow
def test_the_committed_report_is_rebuilt_from_its_records_alone(workflow):
    committed, rebuilt = ROOT / "reports" / "cpu", workflow.root / "reports" / "cpu"
    shutil.copy(ROOT / "params.yaml", workflow.root)
    for folder in ("records", "tuning"):
        shutil.copytree(committed / folder, rebuilt / folder)
    assert "rule train" not in workflow.snakemake("--config", "suite=cpu")
    assert not (workflow.root / "data").exists()
    names = json.loads((committed / "manifest.json").read_text())
    assert all((rebuilt / name).exists() for name in names)
    assert json.loads((rebuilt / "manifest.json").read_text()).keys() == names.keys()
    # Other files mark runs made by older code, which any edit to the source changes.
    for name in ("metrics.json", "claims.csv", "scoreboard.csv"):
        assert (rebuilt / name).read_text() == (committed / name).read_text()
