"""Runs that share a process, on the CPU. test_gpu.py repeats the main claims on a GPU."""

import json
import logging
import os
import threading

import pytest
import torch
from support import ADAPTERS, METHODS, Lab, finish, train_all

from replaybench.config.machine import Machine
from replaybench.config.project import Project
from replaybench.core.stepper import Stepper
from replaybench.engine.loop import Training
from replaybench.errors import DivergedError
from replaybench.models import precision
from replaybench.models.precision import gpu_arithmetic
from replaybench.runner import gpus
from replaybench.runner.devices import choose_mode
from replaybench.runner.paths import RunPaths
from replaybench.runner.supervisor import workers_for
from replaybench.settings import Settings, sizes

MEMBERS = [{"method": "er_ace", "augment": True}, {"method": "mir", "seed": 1}, {"method": "iid"}]


def runs(lab, folder, members=MEMBERS):
    return [
        RunPaths.in_folder(lab.project, folder / str(n), lab.run(**given))
        for n, given in enumerate(members)
    ]


def weights(runs):
    return [json.loads(paths.result.read_text())["weights_sha256"] for paths in runs]


@pytest.fixture(scope="module")
def alone(lab):
    return [lab.trained(**given).results()["weights_sha256"] for given in MEMBERS]


def test_interleaved_runs_equal_single_ones(lab, tmp_path, alone):
    train_all(lab.project, members := runs(lab, tmp_path), width=3)
    assert weights(members) == alone


def test_a_failing_member_stops_no_other(lab, tmp_path, alone):
    with pytest.raises(DivergedError):
        train_all(lab.project, members := runs(lab, tmp_path, [{"lr": 1e30}, *MEMBERS]), width=2)
    assert not members[0].result.exists() and weights(members[1:]) == alone


def stopped(lab, members, after):
    class Stop(threading.Event):
        asked = 0

        def is_set(self):
            self.asked += 1
            return self.asked > after

    train_all(lab.project, members, width=3, stop=Stop())
    assert all(paths.checkpoint.exists() and not paths.result.exists() for paths in members)


def test_a_stopped_pack_resumes_in_the_mode_it_began_in(lab, tmp_path, alone, monkeypatch):
    stopped(lab, members := runs(lab, tmp_path), after=7)
    monkeypatch.setenv("REPLAYBENCH_EXECUTION", "eager")
    train_all(Project(lab.project.root), members)
    assert weights(members) == alone
    made = json.loads(members[0].result.read_text())["provenance"]
    assert [each["step"] for each in made["resumed"]] == [7]
    assert not any(paths.checkpoint.exists() for paths in members)


@pytest.mark.parametrize("given", [METHODS["randumb"], METHODS["ranpac"], ADAPTERS["arc"]])
def test_a_run_without_steps_is_stopped_between_tasks(lab, tmp_path, monkeypatch, caplog, given):
    expected = lab.trained(**given).results()
    monkeypatch.setattr("replaybench.runner.session.PROGRESS_SECONDS", 0)
    with caplog.at_level(logging.INFO):
        stopped(lab, members := runs(lab, tmp_path, [given]), after=2)
        train_all(lab.project, members)
    for phrase in "saved at task 2;", "resumed at task 2 ", "task 3 of 5":
        assert phrase in caplog.text
    record = json.loads(members[0].result.read_text())
    for key in "weights_sha256", "acc_matrix", "tflops_measured":
        assert record[key] == expected[key]


def test_a_damaged_checkpoint_is_started_afresh(lab, tmp_path, alone):
    stopped(lab, members := runs(lab, tmp_path)[:1], after=4)
    members[0].checkpoint.write_bytes(members[0].checkpoint.read_bytes()[:5000])
    train_all(lab.project, members)
    assert weights(members) == alone[:1]


@pytest.fixture
def three_gpus(tmp_path, monkeypatch, caplog):
    """As nvidia-smi lists them. PyTorch can use none."""
    (tool := tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\nprintf 'GPU 0:\\nGPU 1:\\nGPU 2:\\n'\n"
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("REPLAYBENCH_DEVICE", "auto")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    monkeypatch.setattr(logging.getLogger("replaybench"), "propagate", True)


def test_jobs_take_different_gpus_from_those_they_may_see(tmp_path, three_gpus):
    project, taken = Lab(tmp_path).project, []
    with gpus.one_gpu(project):
        taken.append(os.environ["CUDA_VISIBLE_DEVICES"])
        os.environ["CUDA_VISIBLE_DEVICES"] = "2,0"  # as a second process would find it
        with gpus.one_gpu(project):
            taken.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert taken == ["2", "0"]


def test_two_slurm_jobs_on_one_node_do_not_wait_for_each_others_gpus(
    tmp_path, three_gpus, monkeypatch
):
    listing = "GPU 0: H100 (UUID: GPU-$JOB-a)\\nGPU 1: H100 (UUID: GPU-$JOB-b)\\n"
    (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\nprintf "{listing}"\n')
    project = Lab(tmp_path).project
    monkeypatch.setenv("JOB", "1")
    with gpus.one_gpu(project, ["0", "1"]) as first:
        monkeypatch.setenv("JOB", "2")
        with gpus.one_gpu(project, ["0", "1"]) as second:
            assert (first, second) == ("0", "0")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that does not work")
def test_a_gpu_that_torch_cannot_use_is_named_and_every_core_works(three_gpus, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    usable = gpus.usable_gpus(Machine())
    assert "cannot use GPU 2" in caplog.text and "Install a PyTorch built for" in caplog.text
    assert [worker.gpu for worker in workers_for(Machine(), usable, cores=6)] == [None] * 6


@pytest.mark.parametrize(
    ("machine", "cores", "each"),
    [({}, 16, 4), ({}, 4, 2), ({"runs_per_gpu": 1}, 16, 1), ({"runs_per_gpu": 96}, 2, 3)],
)
def test_a_gpu_gets_several_workers_and_none_has_over_32_runs(machine, cores, each):
    workers = workers_for(Machine(**machine), ["0", "1"], cores)
    assert sorted(worker.gpu for worker in workers) == ["0"] * each + ["1"] * each


def test_a_gpu_in_exclusive_mode_gets_one_worker(tmp_path, three_gpus):
    modes = "case $1 in --id=1) echo Exclusive_Process;; *) echo Default;; esac"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{modes}\n")
    found = [(each.gpu, each.workers_on_gpu) for each in workers_for(Machine(), ["0", "1"], 16)]
    assert sorted(found) == [("0", 4)] * 4 + [("1", 1)]


def test_a_finished_run_frees_its_graphs_at_once(lab, tmp_path, monkeypatch):
    released = []
    monkeypatch.setattr(Stepper, "release", lambda stepper: released.append(stepper.settings.lr))
    with pytest.raises(DivergedError):
        train_all(lab.project, runs(lab, tmp_path, [{"lr": 1e30}, {"lr": 0.01}]))
    assert released == [1e30, 0.01]


def test_pytorchs_flags_are_put_back():
    def flags():
        cudnn = torch.backends.cudnn
        return (
            cudnn.deterministic,
            cudnn.conv.fp32_precision,
            torch.backends.cuda.matmul.fp32_precision,
        )

    before = flags()
    with gpu_arithmetic("fp32"):
        assert flags() == (True, "ieee", "ieee")
    with gpu_arithmetic("tf32"):
        assert flags() == (True, "tf32", "tf32")
    assert flags() == before
    with torch.backends.cudnn.flags():  # which raises if the old and new flags disagree
        pass


def test_a_run_that_shares_a_gpu_reports_no_time_for_tables(lab):
    run = lab.run(max_steps=1)
    found = {}
    for sharing in True, False:
        training = Training(
            run.settings, *lab.inputs(run), torch.device("cpu"), "eager", sharing=sharing
        )
        found[sharing] = finish(training).results()
    assert found[True]["run_seconds"] is None and found[True]["selection_seconds"] is None
    assert found[False]["run_seconds"] > 0


@pytest.mark.parametrize(
    ("backbone", "units", "used"),
    [("resnet18", True, "bf16"), ("resnet18", False, "fp32"), ("tiny_resnet18", True, "fp32")],
)
def test_auto_precision_is_bf16_for_wide_networks_on_bf16_units(monkeypatch, backbone, units, used):
    monkeypatch.setattr(precision, "has_bf16_units", lambda device: units)
    mode = choose_mode(Machine(device="cpu"), Settings(backbone=backbone, precision="auto"))
    assert mode.precision == used


def test_the_precision_that_auto_chose_is_what_runs_and_is_recorded(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "has_bf16_units", lambda device: True)
    monkeypatch.setattr(sizes, "NARROW", ())
    short = {"max_steps": 1, "stop_after_task": 1, "test_per_class": 1, "selector": "cares"}
    given = [
        short | {"precision": each, "encoder": "pixels", "encoder_precision": each}
        for each in ("auto", "bf16", "fp32")
    ]
    train_all(lab.project, members := runs(lab, tmp_path, given))
    auto, bf16, fp32 = weights(members)
    made = json.loads(members[0].result.read_text())["provenance"]
    assert auto == bf16 != fp32 and made["precision"] == made["encoder"]["precision"] == "bf16"
    assert len({paths.run.features for paths in members}) == 3
