"""Several workers fill a pretend GPU, whose runs take other amounts than were estimated."""

import contextlib
import itertools
from types import SimpleNamespace

import pytest
import torch
from own_project import FAST
from support import Lab, train_all

from replaybench.core import inputs
from replaybench.plan import estimate
from replaybench.plan.records import read_record
from replaybench.plan.runs import make_run
from replaybench.runner.failures import FAILED, FailureLog
from replaybench.runner.gpu_memory import GpuMemory
from replaybench.runner.gpus import is_out_of_memory
from replaybench.runner.paths import RunPaths
from replaybench.runner.queue import Queue
from replaybench.runner.session import RunSession
from replaybench.runner.worker import Worker

GB = 10**9
TAKES = {  # by buffer: what is estimated; what it takes on the fast path; and what eagerly
    1: (1, 1, 1),
    2: (8, 8, 8),
    3: (1, 13, 13),
    4: (1, 30, 20),
    5: (1, 40, 30),
}
OUT_OF_MEMORY = [
    torch.OutOfMemoryError(),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
    MemoryError(),
]


def pretend_gpu(monkeypatch, uuid):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid=uuid))


def test_only_a_run_that_does_not_fit_alone_is_lost(tmp_path, monkeypatch):
    lab, company = Lab(tmp_path), {}
    runs = [lab.run(**FAST | {"buffer": size}, seed=seed) for seed in range(3) for size in TAKES]
    workers = [Worker(Queue.of(lab.project, runs), workers_on_gpu=3) for _ in range(3)]

    errors = itertools.cycle(OUT_OF_MEMORY)
    pretend_gpu(monkeypatch, "the only one")

    def in_use():
        sessions = (session for worker in workers for session in worker.active.values())
        return [GB * TAKES[each.paths.run.settings.buffer][1 + each._eager] for each in sessions]

    def advance(session, real=RunSession.advance):
        if sum(in_use()) > 24 * GB:
            raise next(errors)
        size = session.paths.run.settings.buffer
        company[size] = max(company.get(size, 0), len(in_use()))
        return real(session)

    monkeypatch.setattr(RunSession, "advance", advance)
    monkeypatch.setattr(GpuMemory, "memory", lambda gpu: (24 * GB - sum(in_use()), 24 * GB))
    monkeypatch.setattr(estimate, "device_bytes", lambda run: GB * TAKES[run.settings.buffer][0])
    monkeypatch.setattr("replaybench.runner.worker.RETRY_SECONDS", 0)
    monkeypatch.setattr("replaybench.runner.worker.gc.collect", lambda: None)
    for worker in workers:
        worker.queue.failures = FailureLog(tmp_path / "build")
        worker.width, worker.gpu_memory = 4, GpuMemory(lab.project, worker.queue.failures)
    for _ in range(2000):
        for worker in workers:
            worker.turn()
    assert not any(worker.active or worker.queue.left for worker in workers)
    failed = FailureLog(tmp_path / "build").read(FAILED)
    assert set(failed) == {run.name for run in runs if run.settings.buffer == 5}
    assert all("24 GB, even alone. Lower 'batch_size'" in cause for cause in failed.values())
    assert company[1] > 2 and company[4] == 1
    for run in (run for run in runs if run.name not in failed):
        record = read_record(workers[0].queue.paths(run).result)
        alone = lab.reference(FAST | {"buffer": run.settings.buffer, "seed": run.settings.seed})
        assert record["weights_sha256"] == alone["weights_sha256"]


def test_each_librarys_way_of_running_out_of_memory_is_known_and_no_other_error_is_taken_for_it():
    wrapped = ValueError("the method's own words")
    wrapped.__cause__ = OUT_OF_MEMORY[1]
    assert all(map(is_out_of_memory, [*OUT_OF_MEMORY, wrapped]))
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access"))


def test_on_a_cpu_a_run_that_is_out_of_memory_has_one_more_try_after_the_others(
    lab, tmp_path, monkeypatch
):
    runs = [lab.run(**FAST, seed=seed) for seed in range(2)]
    members = [RunPaths.in_folder(lab.project, tmp_path / run.name, run) for run in runs]
    tried = []

    def advance(session):
        tried.append(session.paths.run.settings.seed)
        raise MemoryError

    monkeypatch.setattr(RunSession, "advance", advance)
    with pytest.raises(MemoryError):
        train_all(lab.project, members)
    assert tried == [0, 1, 0, 1]


def test_gpus_that_slurm_all_numbers_0_have_a_memory_budget_each(tmp_path, monkeypatch):
    lab, admitted = Lab(tmp_path), []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(GpuMemory, "memory", lambda gpu: (24 * GB, 24 * GB))
    monkeypatch.setattr(estimate, "device_bytes", lambda run: 12 * GB)
    with contextlib.ExitStack() as locks:
        for seed, uuid in enumerate("abca"):
            pretend_gpu(monkeypatch, uuid)
            locks.enter_context(lab.project.lock((run := lab.run(seed=seed)).name))
            admitted.append(GpuMemory(lab.project, FailureLog()).reserve(run))
    assert admitted == [True, True, True, False]


def test_a_run_waits_while_other_programs_fill_the_gpu(lab, monkeypatch):
    def full():
        raise OUT_OF_MEMORY[2]

    monkeypatch.setattr(torch.cuda, "mem_get_info", full)
    assert not GpuMemory(lab.project, FailureLog()).reserve(lab.run())


def test_vit_b_at_a_batch_of_128_is_not_put_beside_others_on_24_gb(lab):
    given = {"dataset": "cifar100", "method": "linear_host", "freeze_backbone": False}
    large, small = (make_run(each, lab.sources) for each in (given | {"batch_size": 128}, {}))
    assert estimate.device_bytes(large) > 18 * GB and estimate.device_bytes(small) < 0.2 * GB


@pytest.mark.parametrize(("room", "fits"), [(11, True), (9, False)])
def test_a_store_is_on_the_gpu_only_if_both_of_its_splits_fit(room, fits):
    splits = {"train": SimpleNamespace(nbytes=8), "test": SimpleNamespace(nbytes=2)}
    assert inputs._fits(SimpleNamespace(folder="a", images=splits), room) == fits
