"""A record counts while all that its run used is unchanged, wherever the method keeps a value."""

import contextlib
import io
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from own_project import FAST, method
from support import ROOT, Workflow, command, trained_in

import replaybench
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.lookup import record_file

MINE = "methods/mine.py"


def array(w):
    np.save(file := io.BytesIO(), np.array(w))
    return file.getvalue()


def assigned(w):
    return f"W = {w}"


# The method's first lines, its expression for W, other files, the file with W and its content.
HIDING_PLACES = {
    "a package's own helper": (
        "from pkg.w import W", "W", {"methods/pkg/w.py": "from pkg.c import W"},
        "methods/pkg/c.py", assigned,
    ),
    "a package's __init__": (
        "from pkg.w import W", "W", {"methods/pkg/w.py": "from . import W"},
        "methods/pkg/__init__.py", assigned,
    ),
    "the project's root": ("from lib.w import W", "W", {}, "lib/w.py", assigned),
    "importlib": ("", "importlib.import_module('w').W", {}, "methods/w.py", assigned),
    "a path that it adds": (
        "import sys; sys.path.insert(0, str(HERE / '../more')); from w import W", "W", {},
        "more/w.py", assigned,
    ),
    "a module by its file": (
        "import importlib.util as u; s = u.spec_from_file_location('x', HERE / 'w.py')\n"
        "m = u.module_from_spec(s); s.loader.exec_module(m)", "m.W", {}, "methods/w.py", assigned,
    ),
    "JSON, on import": ("W = json.load(open(HERE / 'w.json'))", "W", {}, "methods/w.json", str),
    "text, by a relative path": ("", "int(Path('data/w.txt').read_text())", {}, "data/w.txt", str),
    "an array": ("import numpy", "int(numpy.load(HERE / 'w.npy'))", {}, "methods/w.npy", array),
    "safetensors": (
        "from safetensors.torch import load_file", "int(load_file(HERE / 'w.st')['w'])", {},
        "methods/w.st", lambda w: safetensors.numpy.save({"w": np.array([w])}),
    ),
    "a relative import": (
        "from .w import W\nclass Options(BaseOptions):\n    w: int = W", "W", {}, "methods/w.py",
        assigned,
    ),
    "a vendored library": ("import yaml", "yaml.W", {}, "yaml/__init__.py", assigned),
    "a folder of ours": (
        "import numpy", "int(numpy.load('data/features/' + 'w'.lower() + '.npy'))", {},
        "data/features/w.npy", array,
    ),
    "a file that compiled code opens": (
        "import pyarrow", "int(pyarrow.OSFile('masks/w.bin').read())", {},
        "masks/w.bin", str,
    ),
    "a checkpoint that a config file names": (
        "from safetensors.torch import load_file",
        "int(load_file(json.load(open('conf/t.json'))['teacher'])['w'])",
        {"conf/t.json": '{"teacher": "teachers/w.st"}'},
        "teachers/w.st", lambda w: safetensors.numpy.save({"w": np.array([w])}),
    ),
    "a script": (
        "import subprocess, sys", "int(subprocess.check_output([sys.executable, 'tool.py']))",
        {"tool.py": "print(open('w' + str(1)).read())"}, "w1", str,
    ),
    "a spawned worker": (
        "import multiprocessing, reads",
        "multiprocessing.get_context('spawn').Pool(1).apply(reads.read, [1])",
        {"reads.py": "def read(n): return int(open(f'w{n}').read())"}, "w1", str,
    ),
    "a title": (
        "from w import W", "W", {}, "methods/w.py",
        lambda w: f"W = int(dict(title='{w}')['title'])",
    ),
}  # fmt: skip


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_an_edit_retrains_and_its_undoing_does_not(own, place):
    top, w, others, name, content = HIDING_PLACES[place]
    own.write({MINE: method(w, top), name: content(1), "methods/unread.json": "1", **others})
    assert own.build() == [[1]]
    own.write({name: content(2)})
    assert name in command("explain", "--study", "one").splitlines()[-1]
    assert own.build() == [[2]]
    assert own.write({name: content(1), "methods/unread.json": "2"}).build() == [[1]]
    assert own.trained == []


def test_a_file_that_was_only_looked_for_or_listed_counts(own):
    top = "try:\n    from extra import E\nexcept ImportError:\n    E = 0"
    w = "1 + E + 2 * (HERE / 'on').exists() + 4 * len(list(HERE.glob('more/*.txt')))"
    assert own.write({MINE: method(w, top)}).build() == [[1]]
    assert own.write({"extra.py": "E = 1"}).build() == [[2]]
    assert own.write({"methods/on": ""}).build() == [[4]]
    assert own.write({"methods/more/a.txt": ""}).build() == [[8]]
    assert own.write({"methods/more/b.txt": ""}).build() == [[12]]


def test_a_variable_and_a_package_elsewhere_count_and_no_path_is_recorded(
    own, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    reads = "from pathlib import Path\nW = int(Path(__file__).with_name('w.txt').read_text())"
    own.write({"../elsewhere/mylib/__init__.py": reads, "../elsewhere/mylib/w.txt": "1"})
    own.write({MINE: method("W + int(os.getenv('MORE', 0))", "from mylib import W")})
    assert own.build() == [[1]] and "mylib" not in sys.modules
    assert own.write({"../elsewhere/mylib/w.txt": "2"}).build() == [[2]]
    monkeypatch.setenv("MORE", "3")
    assert own.build() == [[5]]
    assert str(tmp_path) not in json.dumps(own.results[0].records)


def test_what_a_run_writes_is_kept_and_is_not_what_it_was_made_from(own):
    top = """
import tempfile, torch
def w():
    if not os.path.exists("debug"):
        os.makedirs("debug")
    with open("debug/log.txt", "a") as file:
        file.write("x")
    torch.save(3, "best.pt")
    return torch.load("best.pt")
"""
    own.study(seeds=2)
    assert own.write({MINE: method("w()", top)}).build() == [[3, 3]]
    assert (own.root / "debug/log.txt").read_text() == "xx"
    assert own.build() == [[3, 3]] and own.trained == []


def test_comments_labels_messages_and_the_folder_of_a_part_retrain_nothing(own):
    source = method(top="from w import W\nassert W, 'no W'")
    own.write({MINE: source, "methods/w.py": "W = 1"}).build()
    source = source.replace("no W", "W is 0").replace('"Mine"', '"Ours"') + "# a remark"
    own.write({"moved/mine.py": source, "moved/w.py": '"""Weights."""\nW = (1)'})
    own.study(["moved/mine.py"])
    assert own.build() == [[1]] and own.trained == []


def test_an_options_default_from_a_file_is_shown_beside_its_own_result(own):
    top = "class Options(BaseOptions):\n    w: int = int((HERE / 'w.txt').read_text())"
    for w in 1, 2:
        assert own.write(
            {MINE: method("self.options.w", top), "methods/w.txt": str(w)}
        ).build() == [[w]]
        assert replaybench.load_results("s")["mine.w"].tolist() == [w]


def test_two_plugins_of_a_run_cannot_silently_share_a_helpers_name(own):
    net = """
from replaybench.declare import About
from replaybench.extend import Backbone
ABOUT = About("Net")
class Net(Backbone):
    def __init__(self, side, options):
        super().__init__()
        self.dimension = 3 * side**2
    def forward(self, x):
        import common
        assert common.W == 7
        return x.flatten(1)
"""
    for name, w in ("a/m_a.py", 1), ("b/m_b.py", 2), ("c/net.py", 7):
        source = net if w == 7 else method("common.W", "import common")
        own.write({name: source, f"{name[0]}/common.py": assigned(w)})
    parts = {"methods": ["a/m_a.py", "b/m_b.py"], "backbones": ["c/net.py"]}
    own.study(parts, grid={"method": ["m_a", "m_b"]}, settings={"backbone": "net"})
    assert own.build() == [[], []] and "both be the module 'common'" in str(own.failures)
    own.write({"c/net.py": net.replace("import common", "from . import common")})
    assert own.build() == [[1], [2]]


def test_a_notebook_runs_the_edited_package_and_loads_the_weights_of_the_present_code(
    own, monkeypatch
):
    own.write({MINE: method(top="from pkg.w import W"), "methods/pkg/w.py": "W = 1"})
    monkeypatch.syspath_prepend(own.root / "methods")
    imported, heads, records = __import__("pkg.w").w, [], []
    for w in 1, 2, 1:
        own.write({"methods/pkg/w.py": assigned(w)})
        records.append(replaybench.run(**FAST, method="mine"))
        heads.append(replaybench.load_model(records[-1]["run_id"]).head.weight)
    assert [round(record["tflops"]) for record in records] == [1, 2, 1]
    assert torch.equal(heads[0], heads[2]) and not torch.equal(heads[0], heads[1])
    assert torch.equal(replaybench.load_model(records[1]).head.weight, heads[1])
    assert sys.modules.pop("pkg.w") is imported and sys.modules.pop("pkg")

    own.write({"methods/pkg/w.py": "W = 3"})
    with pytest.raises(ReplaybenchError, match="today's is none of them"):
        record_file(Project(own.root), records[0]["run_id"])


def test_a_database_that_is_edited_during_a_build_is_filed_under_what_each_run_read(own):
    def store(w):
        with contextlib.closing(sqlite3.connect(own.root / "w.db")) as database:
            database.execute(f"pragma user_version = {w}")

    w = "sqlite3.connect('w.db').execute('pragma user_version').fetchone()[0]"
    own.write({MINE: method(w, "import sqlite3")}).study(seeds=2)
    store(1)
    assert set(*own.build(meanwhile=lambda: store(2))) <= {2}
    store(1)
    assert own.build() == [[1, 1]]


def test_a_cell_is_of_one_version_and_its_claims_are_marked(own):
    def study(seeds):
        claims = [{"method": "mine", "beats": "er"}]
        grid = {"method": ["mine", "er"]}
        own.study(suite={"on_code_change": "keep"}, grid=grid, seeds=seeds, claims=claims)

    study(2)
    own.write({MINE: method("1")}).build()
    assert own.write({MINE: method("2")}).build()[0] == [1, 1]
    assert (own.root / "reports/s/claims.csv").read_text().strip().endswith(",True")
    study(3)
    assert own.build()[0] == [2, 2, 2] and not own.results[0].older_code


def test_a_search_is_settled_again_by_what_its_trials_now_use(own):
    top = "class Options(BaseOptions):\n    k: int = 0"
    w = "4 * (self.options.k == int((HERE / 'best').read_text()))"  # no replay otherwise
    own.study(search={"grid": {"mine.k": [0, 1]}, "seeds": 1}, settings={"train_per_class": 60})
    for best in 1, 0:
        assert own.write({MINE: method(w, top), "methods/best": str(best)}).build() == [[4]]
        assert own.results[0].records[0]["settings"]["mine.k"] == best


@pytest.mark.parametrize("edit", [("", ""), ("return supcon(", "return 0 * supcon(")])
def test_an_own_part_never_gets_the_records_of_a_built_in(own, edit):
    source = (ROOT / "src/replaybench/methods/online/scr.py").read_text()
    assert edit[0] in source
    study = {"extends": "cpu_modern", "grid": {"method": ["scr"]}, "claims": []}
    suites = {"s": {"studies": ["one"], "reuse_baselines": True}}
    params = {"suite": "s", "suites": suites, "studies": {"one": study}}
    own.write({"params.yaml": json.dumps(params), "scr.py": source.replace(*edit)})
    records = own.records()
    assert all(records.status(name).record for name in records.plan.runs)
    records = own.write(
        {"params.yaml": json.dumps(params | {"own": {"methods": ["scr.py"]}})}
    ).records()
    assert not any(records.status(name).record for name in records.plan.runs)


def test_a_child_is_trained_again_when_its_parent_would_be(own):
    parent = method("1").replace(
        'About("Mine")',
        'About("P", fixed={"momentum": 0.1}, parent=Parent(("stream", "network", "tasks")))',
    )
    parent = "from replaybench.plugins.declarations import Parent" + parent
    own.write({"p.py": parent, MINE: method("1").replace('"Mine")', '"Mine", uses=("p",))')})
    own.study([MINE, "p.py"], settings={"backbone": "tiny_resnet18"})
    own.build()
    first = own.table()
    own.write({"p.py": parent.replace("0.1}", "0.9}")})
    assert "the run that it starts from has other settings" in command("explain")
    own.build()
    assert own.table()[0][0][0] == first[0][0][0] and own.table() != first


def test_explain_tells_a_new_run_from_one_whose_data_changed(own):
    def write_data(seed):
        x = np.random.default_rng(seed).integers(256, size=(80, 12, 12, 3), dtype=np.uint8)
        np.savez(own.root / "x.npz", x=x, y=np.arange(80) % 4)

    write_data(0)
    own.write({MINE: method("1")}).study(settings={"dataset": "x.npz"})
    own.build()
    assert command("explain").endswith("Nothing of s is left to train.\n")
    own.study(settings={"dataset": "x.npz", "buffer": 7})
    assert "1 run of mine would be new." in command("explain")
    own.study(settings={"dataset": "x.npz", "lr": 0.3})
    write_data(1)
    assert "1 run of mine would be new." in command("explain")
    own.study(settings={"dataset": "x.npz"})
    assert "the data of x.npz has changed" in command("explain")


def test_a_hub_model_stays_at_its_first_revision_until_its_pin_is_changed(
    own, tmp_path, monkeypatch
):
    import timm
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    folder = tmp_path / "hub" / "models--timm--test_resnet.r160_in1k"

    def publish(digit):
        torch.manual_seed(digit)
        (snapshot := folder / "snapshots" / (str(digit) * 40)).mkdir(parents=True)
        weights = {k: v.numpy() for k, v in timm.create_model("test_resnet").state_dict().items()}
        safetensors.numpy.save_file(weights, snapshot / "model.safetensors")
        own.write({folder / "refs" / "main": snapshot.name})

    def revisions(seeds):
        settings = {"backbone": "timm/test_resnet.r160_in1k", "freeze_backbone": True}
        own.study([], grid={"method": ["er"]}, seeds=seeds, settings=settings | {"input_size": 16})
        own.build()
        made = [record["made_from"] for record in own.results[0].records]
        ids = [record["run_id"] for record in own.results[0].records]
        stems = {float(replaybench.load_model(i).backbone.model.conv1[0].weight.sum()) for i in ids}
        return [each[f"model {settings['backbone']}"][0] for each in made], stems

    publish(1)
    first, stems = revisions(1)
    publish(2)
    assert first == ["1"] and revisions(2) == (["1", "1"], stems)
    (pin,) = own.root.glob("reports/_models/*")
    pin.write_text(pin.read_text().replace("1" * 40, "2" * 40))
    second, others = revisions(2)
    assert second == ["2", "2"] and len(others - stems) == 1


@pytest.mark.slow
def test_a_real_build_trains_from_its_copy_and_an_export_carries_what_it_reads(own, tmp_path):
    """The first run edits the method and the core, as a user might."""
    project = Workflow(own.root)
    top = """
import subprocess
def w():
    subprocess.run(["sh", "-c", "[ ! -e edit.sh ] || sh edit.sh"])
    return 1 + (int((HERE / "w").read_text()) if (HERE / "w").exists() else 0)
"""
    edits = "sed -i 's/return 1 +/return 9 +/' methods/mine.py; "
    edits += "echo 'raise SystemExit' >> src/replaybench/core/losses.py"
    top = top.replace("[ ! -e edit.sh ] || sh edit.sh", "sh ed*.sh")
    own.study(seeds=2)
    own.write({MINE: method("w()", top), "methods/w": "1", "edit.sh": edits})
    project.snakemake(REPLAYBENCH_PACK_SECONDS="0")
    assert replaybench.load_results("s")["tflops"].round().tolist() == [2, 2]

    own.write({MINE: method("w()", top), "methods/w": "1", "edit.sh": ""}).study(seeds=3)
    shutil.copy(ROOT / "src/replaybench/core/losses.py", own.root / "src/replaybench/core")
    assert "Wrote 1 runs" in command("export", "--out", str(tmp_path / "trip"), "--no-wheels")
    there = Workflow(tmp_path / "trip", copy=False)
    assert trained_in(there.call("python", "replaybench", "work")) == [("mine", 2)]
    assert "of them will be" not in command("import", str(Path(there.root, "records.zip")))
    assert own.build() == [[2, 2, 2]] and own.trained == []
