"""Small runs in this process, and the real workflow in a copy of the project."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from typer.testing import CliRunner

from replaybench.cli import app
from replaybench.plugins import registry
from replaybench.runner.queue import Queue
from replaybench.runner.worker import Worker
from replaybench.testing.lab import TINY, Lab, finish, miniature, outcome

__all__ = ["THINNED", "TINY", "Lab", "finish", "outcome"]

ROOT = Path(__file__).resolve().parents[1]
WARM = ROOT / "tests" / "warm"
ROLES = "AUTHOR", "COMMITTER"
THINNED = {"method": "task_replay", "batch_size": 13, "epochs": 2, "task_replay.samples": 6}
# Beyond a part's own miniature: other learners and streams, to meet more of the code.
ALSO = {
    "gss": {"er.joined": True},
    "herding": {"method": "er_aml", "imbalance": 0.5, "label_noise": 0.2, "epochs": 2},
    "kmeans": THINNED | {"backbone": "slim_resnet"},
    "ocs": THINNED,
    "bcsr": THINNED,
}

# Every registered method, then the options that take other paths through one.
METHODS = {name: miniature("method", name) for name in registry.every("method")}
METHODS |= {
    "mkd_der_pp": {"method": "mkd", "mkd.host": "der_pp"},
    "er_balanced": {"method": "er", "er.balanced": True},
    "er_adam_epochs": {"method": "er", "optimizer": "adam", "lr": 0.001, "epochs": 2},
    "er_ace_paper": {"method": "er_ace", "er_ace.mask": "paper", "momentum": 0.5},
    "er_aml_triplet": {"method": "er_aml", "er_aml.loss": "triplet", "er_aml.negatives": "all"},
    "der_pp_two_draws": {"method": "der_pp", "der_pp.draws": "independent"},
    "ss_il_distill": {"method": "ss_il", "ss_il.distill": True, "ss_il.balanced": True},
}
SELECTORS = {
    name: miniature("selector", name) | ALSO.get(name, {})
    for name in registry.every("selector")
    if name not in ("reservoir", "first_per_class")
}
SELECTORS["gcr_tasks"] = SELECTORS["gcr"] | THINNED | {"scenario": "disjoint"}
ADAPTERS = {
    name: miniature("adapter", name) | {"method": "er_ace"} for name in registry.every("adapter")
}
ADAPTERS["arc_carried"] = ADAPTERS["arc"] | {"test_mode": "carry_over"}
CONTRACTS = METHODS | SELECTORS | ADAPTERS


def command(*arguments, code=0):
    """The `replaybench` command, in this process."""
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def worker_for(project, members, width=1):
    """`members` are the paths of runs outside any suite."""
    out = {paths.run.name: paths.folder for paths in members}
    worker = Worker(Queue.of(project, [paths.run for paths in members], out))
    worker.width = width or worker.width
    return worker


def train_all(project, members, width=1, stop=None):
    (worker := worker_for(project, members, width)).run(stop or threading.Event())
    return worker


def plan_row(study, *arguments):
    """The cells that `replaybench plan` shows for a study."""
    lines = command("plan", *arguments).splitlines()
    return next(line.split()[1:] for line in lines if line.startswith(f"{study} "))


def flat_weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def noise(count, side=32, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, side, side, 3), dtype=np.uint8)


def write_images(folder, images, labels, names, suffix=".png"):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / names[label] / f"{number}{suffix}")


def write_study(root, suite_options=None, **study):
    """A params.yaml with one suite, `mine`, of one study, `tiny`. JSON is YAML."""
    study = {"figures": [], **study, "settings": TINY | study.get("settings", {})}
    study["settings"] = {
        k: v for k, v in study["settings"].items() if k not in study.get("grid", ())
    }
    suites = {"mine": {"studies": ["tiny"], **(suite_options or {})}}
    params = {"suite": "mine", "suites": suites, "studies": {"tiny": study}}
    (root / "params.yaml").write_text(json.dumps(params, indent=1))


def compile_tables(folder):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout and "undefined" not in done.stdout
    from made_up import compile_in_both_geometries  # which imports this module

    compile_in_both_geometries(folder)


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Workflow:
    """A copy of the project, source included, driven through its real commands."""

    COPIED = ("src", "workflow", "profiles", "Snakefile", "dvc.yaml", ".gitignore", ".dvcignore")

    def __init__(self, root, copy=True, store=None):
        self.root, self.store = root, store
        root.mkdir(parents=True, exist_ok=True)
        for name in self.COPIED if copy else ():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, root / name)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.variables = {
            "PATH": path,
            "PYTHONPATH": os.pathsep.join([str(root / "src"), str(WARM)]),
            "WARM_SERVER": Workflow.warm(),
            "REPLAYBENCH_MLFLOW": "false",
            **{f"GIT_{who}_{what}": "test" for who in ROLES for what in ("NAME", "EMAIL")},
        }

    def cold(self):
        """For a test of processes themselves: each is started as a user's would be."""
        del self.variables["WARM_SERVER"]
        return self

    def study(self, **study):
        """The first study comes with its store, if one was given: building it takes seconds."""
        write_study(self.root, **study)
        if self.store:
            shutil.copytree(self.store, self.root / "data" / "stores" / self.store.name)
            self.store = None

    def start(self, *command, **variables):
        return subprocess.Popen(
            command,
            cwd=self.root,
            env=os.environ | self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def call(self, *command, fails=False, **variables):
        process = self.start(*command, **variables)
        output = process.communicate(timeout=900)[0]
        assert (process.returncode != 0) == fails, output
        return output

    def snakemake(self, *arguments, cores=1, **options):
        """On one core, short runs share a process, and torch is imported once."""
        return self.call("snakemake", *arguments, "--cores", str(cores), **options)

    def commit(self):
        self.call("git", "add", "--all")
        self.call("git", "commit", "-qm", "Save")

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def records(self, suite="mine"):
        files = sorted(self.root.glob(f"reports/{suite}/records/*.json"))
        return [json.loads(file.read_text()) for file in files]


def trained_in(output):
    """The (method, seed) of each run that a command began to train."""
    names = (line.split(":")[0].split("-") for line in output.splitlines() if ": started (" in line)
    return sorted((words[1], int(words[-3][1:])) for words in names)


def with_three_seeds(root):
    """The project's suites, with no more seeds than a verdict needs."""
    shutil.copy(ROOT / "params.yaml", root)
    for file in root.glob("workflow/studies/*.yaml"):
        file.write_text(re.sub(r"seeds: (5|10|20)\b", "seeds: 3", file.read_text()))
