"""A project of the user's, built in this process. Its method charges W TFLOP, so each record shows
which W really ran."""

import json
import shutil
import threading

from support import TINY

from replaybench.config.project import Project
from replaybench.plan.checks import checked_plan
from replaybench.plan.freeze import frozen
from replaybench.plan.pending import runs_left
from replaybench.plan.records import Records
from replaybench.plan.tuning import tune_finished_searches
from replaybench.report import stages
from replaybench.report.stats.results import gather
from replaybench.runner.failures import FAILED, FailureLog
from replaybench.runner.queue import Queue
from replaybench.runner.worker import Worker

FAST = TINY | {"backbone": "flatten", "classes": 4, "tasks": 2, "test_per_class": 10, "lr": 0.01}
METHOD = """
import json, os, importlib
from pathlib import Path
from replaybench.declare import About, BaseOptions
from replaybench.extend import Method, cross_entropy
ABOUT = About("Mine")
HERE = Path(__file__).parent
{top}

class Mine(Method):
    def setup(self):
        self.w = {w}
        self.charge(self.w * 1e12)

    def learn(self, batch):
        return self.update(self.loss, batch, self.buffer.draw(10))

    def loss(self, new, old):
        a, b = self.model.logits_apart(new, old)
        return cross_entropy(a, new.y) + self.w / 4 * cross_entropy(b, old.y)
"""


def method(w="W", top=""):
    return METHOD.format(w=w, top=top)


class OwnProject:
    def __init__(self, root, store, own=("methods/mine.py",), suite=None, **study):
        self.root, self.trained, self.failures = root, [], {}
        shutil.copytree(store, root / "data" / "stores" / store.name)
        self.study(own, suite, **study)

    def study(self, own=("methods/mine.py",), suite=None, **study):
        own = own if isinstance(own, dict) else {"methods": list(own)}
        study = {"grid": {"method": ["mine"]}, "figures": [], **study}
        study["settings"] = FAST | study.get("settings", {})
        suites = {"s": {"studies": ["one"], **(suite or {})}}
        params = {"suite": "s", "own": own, "suites": suites, "studies": {"one": study}}
        self.write({"params.yaml": json.dumps(params)})

    def write(self, files):
        """None deletes a file."""
        for name, content in files.items():
            (file := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                file.unlink(missing_ok=True)
            else:
                file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def records(self):
        return Records(project := Project(self.root), checked_plan(project, None))

    def build(self, meanwhile=None):
        """Each cell's W, by seed. `meanwhile` is called once, between the first two runs."""
        records = self.records()
        queue = Queue(records, runs_left(records), failures := FailureLog())
        self.trained = [records.plan.runs[queued.options[0]] for queued in queue.left]
        with frozen(records, self.root / ".work" / "copy"):
            worker = Worker(queue)
            if meanwhile:
                while worker.turn() and worker.active:
                    pass
                meanwhile()
            worker.run(threading.Event())
            self.failures = failures.read(FAILED)
            tune_finished_searches(records := Records(records.project, records.plan))
            stages.write_data(records, self.root / "reports" / "s")
            (study,) = gather(records)
        self.results = study.results
        return [[round(each["tflops"]) for each in cell.records] for cell in study.results]

    def table(self):
        keys = "run_id", "final_acc", "weights_sha256", "tflops"
        return [[[each[key] for key in keys] for each in cell.records] for cell in self.results]
