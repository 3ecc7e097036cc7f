"""What a plugin does beside computing cannot reach another run, or go unrecorded."""

import pytest
import torch
from own_project import FAST, method

import replaybench
from replaybench.errors import ReplaybenchError

MINE = "methods/mine.py"
PATCHES = [
    "from unittest import mock; mock.patch('torch.optim.SGD.step', lambda self: None).start()",
    "import torch; torch.nn.modules.module.register_module_forward_hook(lambda m, i, o: o * 2)",
]
FORKED = """
import multiprocessing
def read(end):
    end.send(int((HERE / 'w.txt').read_text()))
def forked():
    mine, theirs = multiprocessing.Pipe()
    multiprocessing.get_context('fork').Process(target=read, args=[theirs]).start()
    return mine.recv()
"""


@pytest.mark.parametrize("patch", PATCHES)
def test_a_patch_does_not_reach_the_baseline(own, patch):
    own.write({MINE: method("1")})
    before = [replaybench.run(**FAST, method=name)["weights_sha256"] for name in ("mine", "er")]
    own.write({MINE: method("1", patch)})
    after = [
        replaybench.run(**FAST, method=n, again=True)["weights_sha256"] for n in ("mine", "er")
    ]
    assert after[0] != before[0] and after[1] == before[1]


@pytest.mark.parametrize(
    ("top", "w"), [(FORKED, "forked()"), ("", "(HERE / 'w.txt').stat().st_size")]
)
def test_a_file_counts_if_a_fork_reads_it_or_only_its_size_is_read(own, top, w):
    own.study(seeds=1)
    assert own.write({MINE: method(w, top), "methods/w.txt": "1"}).build() == [[1]]
    assert own.write({"methods/w.txt": "02"}).build() == [[2]]


def test_a_run_that_changes_what_it_read_is_refused(own):
    counter = "(f := HERE / 'n.txt').write_text(str(int(f.read_text()) + 1))"
    own.write({MINE: method(counter), "methods/n.txt": "1"})
    with pytest.raises(ReplaybenchError, match=r"reads .*n\.txt and then changes it"):
        replaybench.run(**FAST, method="mine")


def test_variables_that_are_found_by_their_prefix_count(own, monkeypatch):
    own.study(seeds=1)
    own.write({MINE: method("sum(int(v) for k, v in os.environ.items() if k.startswith('MY_'))")})
    assert own.build() == [[0]]
    monkeypatch.setenv("MY_W", "3")
    assert own.build() == [[3]]


def test_weights_are_not_loaded_into_code_that_computes_otherwise(own):
    source = method("1") + "\n    def predict(self, x):\n        return self.model(x) * {}\n"
    own.write({MINE: source.replace("* {}", "* 2")})
    replaybench.run(out="out", **FAST, method="mine")
    assert replaybench.load_model("out")(torch.zeros(1, 3, 12, 12)).shape == (1, 10)
    own.write({MINE: source.replace("* {}", "* 3")})
    with pytest.raises(ReplaybenchError, match="other scores than its run did"):
        replaybench.load_model("out")
