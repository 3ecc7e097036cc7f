"""Systems that we cannot run, imitated by taking away what they lack."""

import os
import subprocess
import sys

import torch
from support import TINY

import replaybench
from replaybench.config import machine
from replaybench.models.kernels import library
from replaybench.runner import devices, doctor


def test_a_mac_trains_on_the_plain_path_and_is_told_of_its_gpu(project, monkeypatch):
    said = []
    monkeypatch.setattr(devices.log, "warning", lambda *words: said.append(words))
    for name in "sched_getaffinity", "sched_setaffinity", "posix_fallocate", "pidfd_open":
        monkeypatch.delattr(os, name)
    monkeypatch.setenv("REPLAYBENCH_DEVICE", "auto")
    monkeypatch.setattr("platform.libc_ver", lambda: ("", ""))
    monkeypatch.setattr(machine, "_fields", lambda file: {})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    monkeypatch.setattr(devices, "visible_gpus", list)
    monkeypatch.setattr(devices, "_warn_of_idle_gpus", devices._warn_of_idle_gpus.__wrapped__)
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    record = replaybench.run(**TINY, selector="cares", encoder="pixels", stop_after_task=1)
    assert record["provenance"]["execution"] == "eager" and machine.core_count() == os.cpu_count()
    assert "Apple's GPU is not supported" in str(said) and "x86 processor" in str(said)


def test_two_arm_processors_have_two_names(monkeypatch):
    names = set()
    for part in "0xd0c", "0xd4f":
        fields = {"CPU implementer": "0x41", "CPU part": part}
        monkeypatch.setattr(machine, "_fields", lambda file, fields=fields: fields)
        names.add(machine.processor_name.__wrapped__())
    assert len(names) == 2


def test_windows_is_told_at_once_to_use_wsl():
    command = [sys.executable, "-c", "import sys; sys.platform = 'win32'; import replaybench"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "WSL" in done.stderr and "Traceback" not in done.stderr


def test_the_doctor_and_an_exports_worker_tell_a_mac_what_it_will_use(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert "eager, since Apple's GPU is not supported" in doctor.layout(machine.Machine(), [], 8)
