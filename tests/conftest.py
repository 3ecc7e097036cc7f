import contextlib
import functools
import gc
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from own_project import OwnProject
from support import WARM, Lab, Workflow

from replaybench.api.arguments import LATEST_PLUGINS
from replaybench.models.resnet import ResNet
from replaybench.plugins import registry
from replaybench.runner.prepare import ensure_cache


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no core is left idle at the end."""

    def starts_workflow(item):
        return bool({"workflow", "finished", "built"} & set(item.fixturenames))

    items.sort(key=lambda item: ("tour" not in item.name, not starts_workflow(item)))


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No telemetry, no GPU unless a test asks, and none of the user's settings or caches."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("REPLAYBENCH_", "MLFLOW_", "SNAKEMAKE_", "GIT_")):
                patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each process compiles torch
        cache = tmp_path_factory.mktemp("cache")
        patch.setenv("XDG_CACHE_HOME", str(cache))
        patch.setenv("DVC_SITE_CACHE_DIR", str(cache / "dvc"))
        patch.setenv("DVC_NO_ANALYTICS", "1")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("REPLAYBENCH_DEVICE", "cpu")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setattr(os, "fsync", lambda file: None)  # no test cuts the power
        torch.set_num_threads(1)
        gc.freeze()  # collections need not walk the libraries' objects again and again
        yield


@pytest.fixture(scope="session", autouse=True)
def warm_server(isolated):
    """See warm/server.py. It ends when its input is closed."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listening:
        listening.bind(address := f"{folder}/socket")
        listening.listen(50)
        Workflow.warm = functools.cache(lambda: start_server(listening, address, servers))
        with contextlib.ExitStack() as servers:
            yield


def start_server(listening, address, servers):
    command = [sys.executable, "-P", WARM / "server.py", str(listening.fileno())]
    options = {
        "stdin": subprocess.PIPE,
        "pass_fds": [listening.fileno()],
        "start_new_session": True,
    }
    servers.enter_context(subprocess.Popen(command, **options))
    return address


@pytest.fixture(autouse=True)
def no_own_parts():
    yield
    registry.register_user_plugins(Path(), {})
    LATEST_PLUGINS.clear()


@pytest.fixture(scope="session")
def lab(tmp_path_factory, isolated):
    return Lab(tmp_path_factory.mktemp("lab"))


@pytest.fixture(scope="session")
def shallow_root(tmp_path_factory):
    return tmp_path_factory.mktemp("shallow")


@pytest.fixture
def shallow_lab(shallow_root, monkeypatch):
    """A lab whose ResNets have one stage, for tests of many methods that are not about depth."""
    monkeypatch.setattr(ResNet, "strides", (2,))
    return Lab(shallow_root)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project, as the working folder."""
    (tmp_path / "params.yaml").write_text("")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def store(lab):
    return ensure_cache(lab.project, lab.run().source)


@pytest.fixture
def workflow(tmp_path, store):
    return Workflow(tmp_path / "a project", store=store)


@pytest.fixture
def own(tmp_path, store, monkeypatch):
    made = OwnProject(tmp_path / "mine", store)
    monkeypatch.chdir(made.root)
    return made
