import json
import shutil

from support import ROOT, Workflow, trained_in

CARES = {"selector": "cares", "encoder": "pixels"}


def test_dvc_and_snakemake_share_their_work_and_a_clone_pulls_it(workflow, tmp_path):
    (workflow.root / ".dvc").mkdir()
    for name in ("config", ".gitignore"):
        shutil.copy(ROOT / ".dvc" / name, workflow.root / ".dvc")
    workflow.call("git", "init", "--quiet")
    workflow.study(settings=CARES, seeds=1)
    assert trained_in(workflow.call("dvc", "repro")) == [("er", 0)]
    assert trained_in(workflow.snakemake()) == []
    assert "up to date" in workflow.call("dvc", "status")

    workflow.study(settings=CARES, seeds=2)
    assert trained_in(workflow.snakemake()) == [("er", 1)]
    assert trained_in(workflow.call("dvc", "repro")) == []
    first, second = (record["final_acc"] for record in workflow.records())
    shown = workflow.call("dvc", "metrics", "show")
    assert "tiny.er.final_acc" in shown and str(round((first + second) / 2, 2)) in shown

    workflow.call("dvc", "remote", "add", "--default", "shelf", str(tmp_path / "shelf"))
    workflow.call("dvc", "push")
    workflow.commit()
    workflow.call("git", "clone", "--quiet", ".", str(tmp_path / "clone"))
    clone = Workflow(tmp_path / "clone", copy=False)
    clone.call("dvc", "pull")
    counts = {
        "data/stores/*/*": 5,
        "data/streams/*": 2,
        "data/features/*/*": 2,
        "results/runs/*/*": 4,
    }
    for pattern, count in counts.items():
        ours, theirs = (sorted(each.root.glob(pattern)) for each in (workflow, clone))
        assert len(theirs) == count
        assert [file.read_bytes() for file in theirs] == [file.read_bytes() for file in ours]
    assert "Running stage" not in clone.call("dvc", "repro")
    assert trained_in(clone.snakemake()) == []
    assert json.loads(clone.call("dvc", "status", "--json")) == {}
