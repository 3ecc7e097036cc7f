"""Damage and a full disk end in recovery or a clear message, and never in another result."""

import errno
import json
import os
import shutil

import pytest
from support import METHODS, TINY, command, trained_in

import replaybench
from replaybench.config.project import Project
from replaybench.data.features import Features
from replaybench.errors import ReplaybenchError
from replaybench.plan.records import read_record
from replaybench.plan.runs import make_run
from replaybench.plan.sources import Sources
from replaybench.runner.paths import RunPaths
from replaybench.runner.session import RunSession

PAIRS = [f"{key}={value}" for key, value in TINY.items()]


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    file.write_bytes(content)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:50])


def other_mean(file):
    file.write_text(json.dumps(json.loads(file.read_text()) | {"mean": [0.9] * 3}))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("train_images.npy", flip_a_bit),
        ("test_labels.npy", flip_a_bit),
        ("test_images.npy", cut_short),
        ("train_labels.npy", os.remove),
        ("store.json", other_mean),
    ],
)
def test_a_damaged_store_is_built_again(project, name, damage):
    first = replaybench.run(out="first", **TINY, max_steps=1)
    (file,) = project.glob(f"data/stores/*/{name}")
    whole = file.read_bytes()
    damage(file)
    second = replaybench.run(out="second", **TINY, max_steps=1)
    assert second["weights_sha256"] == first["weights_sha256"] and file.read_bytes() == whole


def test_a_checkpoint_with_one_wrong_bit_is_not_resumed(project, lab):
    paths = RunPaths.in_folder(
        Project(project), project / "out", make_run(TINY, Sources(Project(project)))
    )
    session = RunSession(paths)
    session.advance(), session.save()
    flip_a_bit(paths.checkpoint)
    record = replaybench.run(out="out", **TINY)
    assert record["provenance"]["resumed"] == []
    assert record["weights_sha256"] == lab.reference({})["weights_sha256"]


def test_a_record_with_a_changed_figure_or_another_runs_name_is_refused(project):
    record = replaybench.run(**TINY, max_steps=1)
    file = project / f"digits-{record['run_id']}-{record['code_hash']}.json"
    file.write_text(json.dumps(record | {"provenance": {}}))
    assert read_record(file)["final_acc"] == record["final_acc"]
    shutil.copy(file, other := project / "digits-000000000000-00000000.json")
    file.write_text(json.dumps(record | {"final_acc": 99.0}))
    unsigned = {key: value for key, value in record.items() if key != "checksum"}
    (third := project / "result.json").write_text(json.dumps(unsigned | {"final_acc": 99.0}))
    causes = {file: "fails its checksum", other: "another run's", third: "has no checksum"}
    for path, cause in causes.items():
        with pytest.raises(ReplaybenchError, match=f"{path.name} is damaged.*{cause}"):
            read_record(path)


def test_damaged_features_streams_and_parents_are_named(project):
    stored = TINY | METHODS["efc"] | {"stop_after_task": 2}
    replaybench.run(**stored)
    flip_a_bit(next(project.glob("results/runs/*first_task*/weights.safetensors")))
    with pytest.raises(ReplaybenchError, match=r"weights\.safetensors is damaged"):
        replaybench.run(**stored | {"lr": 0.002})
    for file in project.glob("data/streams/*"):
        cut_short(file)
    shutil.rmtree(project / "results")
    with pytest.raises(ReplaybenchError, match=r"stream .* is damaged"):
        replaybench.run(**stored)
    replaybench.run(**TINY, selector="cares", encoder="pixels", max_steps=1)
    flip_a_bit(file := next(project.glob("data/features/*/features.npy")))
    with pytest.raises(ReplaybenchError, match="fail their checksum"):
        Features(file.parent)


def test_wherever_the_disk_fills_up_the_run_says_so_and_then_ends_as_usual(
    project, lab, monkeypatch
):
    monkeypatch.setenv("REPLAYBENCH_CHECKPOINT_SECONDS", "0")
    room, fsync = 0, os.fsync

    def filling(descriptor):
        nonlocal room
        if (room := room - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    for writes in (0, 3, 6, 1, 1, 8, 7):
        room = writes
        assert "the disk is full" in command("run", *PAIRS, "--out", "out", code=2)
        assert not (project / "out" / "result.json").exists() and not any(
            project.rglob("*.partial")
        )
    room = 99
    command("run", *PAIRS, "--out", "out")
    record = read_record(project / "out" / "result.json")
    assert (
        record["provenance"]["resumed"] and record["acc_matrix"] == lab.reference({})["acc_matrix"]
    )
    assert record["weights_sha256"] == lab.reference({})["weights_sha256"]


@pytest.mark.slow
def test_a_parent_is_its_own_job_and_is_trained_again_only_for_a_run_that_needs_it(workflow):
    host = {"predict_over": "seen", "task_checkpoints": True, "test_per_class": 4}
    host |= METHODS["lwf"]
    grid = {"method": ["lwf", "efc"], "adapter": ["none", "arc"]}
    workflow.study(settings=host, grid=grid)
    output = workflow.snakemake("runs")
    assert [name for name, _ in trained_in(output)] == ["efc", "efc", "first_task", "lwf", "lwf"]
    assert output.count("rule train_pack:") == 3
    records = {record["run_id"]: record for record in workflow.records()}
    for parent in filter(None, (record["provenance"].get("parent") for record in records.values())):
        assert records[parent["run_id"]]["weights_sha256"] == parent["weights_sha256"]

    shutil.rmtree(next(workflow.root.glob("results/runs/digits-efc-b0*")))
    workflow.study(settings=host | {"arc.beta": 0.5}, grid=grid)
    assert [name for name, _ in trained_in(workflow.snakemake("runs"))] == ["efc", "efc", "lwf"]


def test_a_method_that_ends_its_process_with_status_0_fails_the_command(project, monkeypatch):
    monkeypatch.setattr(os, "_exit", lambda status: pytest.fail("the process would have ended"))
    monkeypatch.setattr("replaybench.core.method.Method.step", lambda *_: os._exit(0))
    assert "called os._exit(0) before" in command("run", *PAIRS, code=2)


def test_a_parent_that_diverges_fails_its_children(project):
    with pytest.raises(ReplaybenchError, match="diverged"):
        replaybench.run(**TINY | METHODS["efc"] | {"first_task.lr": 1e30})
    assert not any(project.glob("results/runs/*/result.json"))
