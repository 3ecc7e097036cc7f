"""Small runs in this process, and the real workflow in a copy of the project."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from replaybench.data.features import Features
from replaybench.data.store import Store
from replaybench.engine.loop import Training
from replaybench.jobs.devices import choose_mode
from replaybench.jobs.prepare import ensure_features, ensure_store, ensure_stream
from replaybench.plan import parts
from replaybench.plan.project import Machine, Project
from replaybench.plan.runs import make_run
from replaybench.plan.sources import Sources
from replaybench.streams.stream import Stream

ROOT = Path(__file__).resolve().parents[1]

# Five tasks of 26 digits: two full batches and a short one each.
TINY = {
    "dataset": "digits",
    "image_size": 12,
    "crop_padding": 1,
    "backbone": "tiny_resnet18",
    "train_per_class": 13,
    "buffer": 30,
    "lr": 0.02,
    "anytime": "none",
}

# Every registered method, then the options that take other paths through one.
METHODS = {name: {"method": name, "augment": True} for name in parts.every("method")}
METHODS["gdumb"] |= {"gdumb.epochs": 4}
METHODS |= {
    "er_balanced": {"method": "er", "er.balanced": True},
    "er_adam_epochs": {"method": "er", "optimizer": "adam", "lr": 0.001, "epochs": 2},
    "er_ace_paper": {"method": "er_ace", "er_ace.mask": "paper", "momentum": 0.5},
    "er_aml_triplet": {"method": "er_aml", "er_aml.loss": "triplet", "er_aml.negatives": "all"},
    "der_pp_two_draws": {"method": "der_pp", "der_pp.draws": "independent"},
    "ss_il_distill": {"method": "ss_il", "ss_il.distill": True, "ss_il.balanced": True},
}
# Every registered selector, under a method that it works with.
SELECTORS = {
    name: {
        "method": (part.about.methods or ["er"])[0],
        "selector": name,
        "encoder": "pixels",
        "buffer": 10,
    }
    for name, part in parts.every("selector").items()
    if name not in ("reservoir", "first_per_class")
}
THINNED = {"method": "task_replay", "batch_size": 13, "epochs": 2, "task_replay.samples": 6}
SELECTORS["gss"] |= {"er.joined": True, "gss.references": 3}
SELECTORS["gcr"] |= {"scenario": "chunked", "chunked.size": 30}
SELECTORS["herding"] |= {"method": "er_aml", "imbalance": 0.5, "label_noise": 0.2, "epochs": 2}
SELECTORS["kmeans"] |= THINNED | {"backbone": "slim_resnet"}
SELECTORS["ocs"] |= THINNED | {"ocs.random_batches": 2, "buffer": 5, "stop_after_task": 3}
SELECTORS["bcsr"] |= THINNED | {"bcsr.rounds": 1, "bcsr.proxy_lr": 0.1, "stop_after_task": 2}
SELECTORS["gcr_tasks"] = SELECTORS["gcr"] | THINNED | {"scenario": "disjoint"}
CONTRACTS = METHODS | SELECTORS


class Lab:
    """Builds tiny runs, sharing their stores and streams."""

    def __init__(self, root):
        self.project = Project(root)
        self.sources = Sources(self.project)

    def run(self, **settings):
        return make_run(TINY | settings, self.sources)

    def inputs(self, run):
        store = Store(ensure_store(self.project, run.source))
        return store, Stream.load(ensure_stream(self.project, run))

    def training(self, execution=None, device="cpu", **settings):
        run = self.run(**settings)
        execution = execution or choose_mode(Machine(device="cpu"), run.settings).execution
        return Training(
            run.settings, *self.inputs(run), torch.device(device), execution, self.features(run)
        )

    def features(self, run):
        return Features(ensure_features(self.project, run)) if run.features else None

    def trained(self, execution=None, **settings):
        return finish(self.training(execution, **settings))


def finish(training):
    for _ in training:
        pass
    return training


def outcome(training):
    """All of a run's results but its timings."""
    return {key: value for key, value in training.results().items() if "seconds" not in key}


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


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Workflow:
    """A copy of the project, source included, driven through its real commands."""

    COPIED = ("src", "workflow", "profiles", "Snakefile", "dvc.yaml", ".gitignore", ".dvcignore")

    def __init__(self, root, copy=True):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        for name in self.COPIED if copy else ():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, root / name)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.variables = {
            "PATH": path,
            "PYTHONPATH": str(root / "src"),
            "REPLAYBENCH_MLFLOW": "false",
        }

    def study(self, **study):
        write_study(self.root, **study)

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

    def snakemake(self, *arguments, **options):
        return self.call("snakemake", *arguments, "--cores", "2", **options)

    def commit(self):
        self.call("git", "add", "--all")
        self.call("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "Save")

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
