"""Runs that share a process, on the CPU. test_gpu.py repeats the main claims on a GPU."""

import json
import os
import threading

import pytest
import torch
from support import Lab

from replaybench.jobs import gpus
from replaybench.jobs.attempt import Attempt
from replaybench.jobs.order import Order
from replaybench.jobs.pack import Pack
from replaybench.plan.project import Project

MEMBERS = [{"method": "er_ace", "augment": True}, {"method": "mir", "seed": 1}, {"method": "iid"}]


def orders(lab, folder, members=MEMBERS):
    return [Order.in_folder(folder / str(n), lab.run(**given)) for n, given in enumerate(members)]


def weights(orders):
    return [json.loads(order.result.read_text())["weights_sha256"] for order in orders]


@pytest.fixture(scope="module")
def alone(lab):
    return [lab.trained(**given).results()["weights_sha256"] for given in MEMBERS]


def test_interleaved_runs_equal_single_ones(lab, tmp_path, alone):
    Pack(members := orders(lab, tmp_path), lab.project, width=3).run()
    assert weights(members) == alone


def test_a_pack_shrinks_when_memory_runs_out_and_loses_no_run(lab, tmp_path, alone, monkeypatch):
    pack, advance = Pack(members := orders(lab, tmp_path), lab.project, width=3), Attempt.advance

    def scarce(attempt):
        if len(pack.active) > 2:
            raise torch.OutOfMemoryError
        return advance(attempt)

    monkeypatch.setattr(Attempt, "advance", scarce)
    pack.run()
    assert (pack.width, pack.failures, weights(members)) == (2, [], alone)


def test_a_failing_member_stops_no_other(lab, tmp_path, alone):
    members = orders(lab, tmp_path, [{"lr": 1e30}, *MEMBERS])
    (pack := Pack(members, lab.project, width=2)).run()
    assert [order for order, _ in pack.failures] == members[:1]
    assert not members[0].result.exists() and weights(members[1:]) == alone


def stopped(lab, members, after):
    class Stop(threading.Event):
        asked = 0

        def is_set(self):
            self.asked += 1
            return self.asked > after

    Pack(members, lab.project, width=3).run(Stop())
    assert all(order.checkpoint.exists() and not order.result.exists() for order in members)


def test_a_stopped_pack_resumes_in_the_mode_it_began_in(lab, tmp_path, alone, monkeypatch):
    stopped(lab, members := orders(lab, tmp_path), after=7)
    monkeypatch.setenv("REPLAYBENCH_EXECUTION", "eager")
    Pack(members, Project(lab.project.root)).run()
    assert weights(members) == alone
    made = json.loads(members[0].result.read_text())["provenance"]
    assert [each["step"] for each in made["resumed"]] == [7]
    assert not any(order.checkpoint.exists() for order in members)


def test_a_damaged_checkpoint_is_started_afresh(lab, tmp_path, alone):
    stopped(lab, members := orders(lab, tmp_path)[:1], after=4)
    members[0].checkpoint.write_bytes(members[0].checkpoint.read_bytes()[:5000])
    Pack(members, lab.project).run()
    assert weights(members) == alone[:1]


def test_workers_take_different_gpus_from_those_they_may_see(tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\nprintf 'GPU 0:\\nGPU 1:\\nGPU 2:\\n'\n"
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("REPLAYBENCH_DEVICE", "auto")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    project, taken = Lab(tmp_path).project, []
    with gpus.one_gpu(project):
        taken.append(os.environ["CUDA_VISIBLE_DEVICES"])
        os.environ["CUDA_VISIBLE_DEVICES"] = "2,0"  # as a second process would find it
        with gpus.one_gpu(project):
            taken.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert taken == ["2", "0"]
