"""In a plugin's run Python behaves as in any script, and no read is missed."""

import re

import pytest
from own_project import FAST, method
from support import command

import replaybench
from replaybench.errors import ReplaybenchError, explain
from replaybench.plan.pending import runs_left
from replaybench.runner import summary

MINE = "methods/mine.py"
ORDINARY = """
import multiprocessing, torch
from .helper import W
def double(n):
    return 2 * n
def w():
    os.environ["WANDB_MODE"] = "offline"
    assert os.environ["WANDB_MODE"] == os.environ.setdefault("WANDB_DIR", "offline")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        doubled = pool.apply(double, [W])
    os.system(f"echo {doubled} $$ > made.txt")
    torch.save([int(open("made.txt").read().split()[0]), os.getpid()], "made.pt")
    return torch.load("made.pt")[0]
"""


def test_a_relative_import_a_pool_a_variable_and_files_that_the_run_makes_all_work(own):
    own.write({MINE: method("w()", ORDINARY), "methods/helper.py": "W = 3"}).study(seeds=2)
    assert own.build() == [[6, 6]], own.failures
    assert own.build() == [[6, 6]] and own.trained == []


def test_a_new_process_can_import_a_function_of_the_plugins_file(own):
    """The file's heavy imports are not needed for that, so the new process skips them."""
    source = method("joblib.Parallel(2)([joblib.delayed(two)()])[0] + spawned()", "import joblib")
    top = "import multiprocessing\ndef two(): return 2\n"
    top += "def spawned(): return multiprocessing.get_context('spawn').Pool(1).apply(two)\n"
    light = "Method = object\nif not multiprocessing.parent_process():\n    from replaybench.extend"
    own.write({MINE: top + source.replace("from replaybench.extend", light)})
    assert own.build() == [[4]], own.failures


def test_a_file_among_caches_and_an_installed_package_of_the_users_count(
    own, tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    w = f"W + int(numpy.loadtxt({str(tmp_path / 'cache')!r} + '/w%d' % 1))"
    own.write({MINE: method(w, "import numpy\nfrom mylib import W"), "../cache/w1": "1"})
    assert own.write({"../site-packages/mylib/__init__.py": "W = 10"}).build() == [[11]]
    assert own.write({"../cache/w1": "2"}).build() == [[12]]
    assert own.write({"../site-packages/mylib/__init__.py": "W = 20"}).build() == [[22]]


def test_a_variable_counts_whatever_its_name_and_whichever_library_reads_it(own, monkeypatch):
    w = "int(os.environ['SLURM_ARRAY_TASK_ID']) + int(string.Template('$W').substitute(os.environ))"
    own.write({MINE: method(w, "import string")})
    for task, weight in (1, 10), (2, 10), (2, 20):
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", str(task))
        monkeypatch.setenv("W", str(weight))
        assert own.build() == [[task + weight]]


def test_a_variable_that_is_matched_in_lower_case_counts(own, monkeypatch):
    top = "given = {name.lower(): value for name, value in os.environ.items()}"
    assert own.write({MINE: method("int(given.get('alpha', 1))", top)}).build() == [[1]]
    monkeypatch.setenv("ALPHA", "2")
    assert own.build() == [[2]]


def test_a_plugin_that_parses_arguments_gets_its_defaults(own):
    top = (
        "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('-w', default=3)"
    )
    assert own.write({MINE: method("parser.parse_args().w", top)}).build() == [[3]]


def test_a_time_limit_names_a_run_that_cannot_be_saved(own):
    top = "import itertools\nSTEPS = (step for step in itertools.count())"
    source = method("1", top).replace(
        "        return self.update", "        {}\n        return self.update"
    )
    own.write({MINE: source.replace("{}", "1 / (3 - next(STEPS))")})
    own.write({"local.yaml": "checkpoint_seconds: 0.000001"})
    queue = runs_left(own.records())
    own.build()
    assert "cannot be saved, so it needs a time limit" in summary.progress(own.records(), queue)


def test_a_listing_counts_without_the_logs_that_the_runs_write_there(own):
    top = "def w():\n    open(f'parts/log{os.getpid()}.log', 'w').close()\n"
    top += "    return len(list(Path('parts').glob('*.txt')))"
    own.write({MINE: method("w()", top), "parts/a.txt": ""}).study(seeds=2)
    assert own.build() == [[1, 1]]
    assert own.write({"parts/b.txt": ""}).build() == [[2, 2]]


def test_declared_inputs_and_scratch_attributes_count(own):
    source = method("int(pyarrow.OSFile(f'masks/{1}.bin').read())", "import pyarrow, torch")
    source = source.replace('"Mine")', '"Mine", inputs=("masks",))')
    source += "\n    def begin_segment(self):\n        self.big = torch.zeros(250_000)\n"
    assert own.write({MINE: source, "masks/1.bin": "1"}).build() == [[1]]
    assert own.write({"masks/1.bin": "2"}).build() == [[2]]
    before = own.results[0].records[0]["memory_mb"]
    own.write({MINE: source.replace("inputs=", 'scratch=("big",), inputs=')})
    assert "the ABOUT of mine" in command("explain")
    own.build()
    assert own.results[0].records[0]["memory_mb"] == pytest.approx(before - 1)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("class NoReplay(Mine): pass", "defines both Mine and NoReplay"),
        ("class RuleBased(Mine): pass\nclass Last(Mine): pass", "both RuleBased and Last"),
        ("    def end_task(self): super().end_task(); print('end_task: ok')", "never be called"),
        ("    def end_segmnet(self): pass", "never be called.*`end_segment`"),
        ("    def on_task_start(self): pass", "never be called.*`begin_segment`"),
        ("    def begin_segment(self): os._exit(0)", r"its process died \(exit status 0\)"),
    ],
)
def test_a_second_method_a_misspelt_hook_and_an_early_exit_are_errors(own, more, message):
    own.write({MINE: method("1") + more})
    with pytest.raises(ReplaybenchError, match=message):
        replaybench.run(**FAST, method="mine")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("self.rng.choice(4, 8, replace=False)", r"at line \d+ of mine\.py"),
        ("raise ValueError('shapes differ:\\n  got 3')", "ValueError: shapes differ: got 3, at"),
    ],
)
def test_an_error_keeps_its_type_and_names_its_cause_and_the_users_line(own, line, words):
    own.write({MINE: method("1") + f"    def begin_segment(self): {line}"})
    with pytest.raises(ValueError) as raised:
        replaybench.run(**FAST, method="mine")
    assert re.search(words, explain(raised.value))
