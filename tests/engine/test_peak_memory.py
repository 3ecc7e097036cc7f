import sys

import pytest
import torch
from support import finish

from replaybench.engine.peak_memory import PeakMemory

CPU, GPU = torch.device("cpu"), torch.device("cuda")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="RAM is measured only on Linux")


@pytest.fixture
def training_process(monkeypatch):
    monkeypatch.setattr(PeakMemory, "is_training_process", True)
    monkeypatch.setattr(PeakMemory, "_process_is_fresh", False)  # other tests have left garbage


@on_linux
def test_a_brief_allocation_counts_for_its_own_run_and_not_for_the_next(training_process):
    first = PeakMemory(CPU, sharing=False)
    first.update()
    idle = first.megabytes
    torch.ones(50_000_000)  # 200 MB, freed at once
    first.update()
    assert first.megabytes - idle == pytest.approx(200, abs=10)

    garbage = [torch.ones(20_000) for _ in range(1000)]  # 80 MB of small blocks
    garbage.append(garbage)
    del garbage
    second = PeakMemory(CPU, sharing=False)
    second.update()
    assert second.megabytes == pytest.approx(idle, abs=15)


@on_linux
def test_a_resumed_run_keeps_its_earlier_peak_and_an_unmeasured_part_voids_it(lab, request):
    unmeasured = lab.training(stop_after_task=1)
    assert finish(lab.training(stop_after_task=1)).results()["peak_memory_mb"] is None
    request.getfixturevalue("training_process")
    first = lab.training(stop_after_task=1)
    torch.ones(50_000_000)
    next(iter(first))
    saved = first.snapshot()
    elsewhere = {key.replace("memory.cpu", "memory.cuda"): each for key, each in saved.items()}
    peak = first.peak_memory.megabytes
    for checkpoint, expected in (saved, peak), (unmeasured.snapshot(), None), (elsewhere, None):
        resumed = lab.training(stop_after_task=1)
        resumed.restore(checkpoint)
        assert finish(resumed).results()["peak_memory_mb"] == expected


def test_a_gpu_is_measured_from_the_runs_start_unless_it_is_shared(training_process, monkeypatch):
    peaks = [9e9, 3e6, 2e6]  # the first is an earlier run's
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: peaks[0])
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: peaks.pop(0))
    for sharing, expected in (True, None), (False, 3):
        meter = PeakMemory(GPU, sharing)
        meter.update()
        meter.update()
        assert meter.megabytes == expected
