import json
import shutil

from support import ROOT, Workflow, command, trained_in

CARES = {"selector": "cares", "encoder": "pixels"}


def test_dvc_sees_any_edit_shares_snakemakes_work_and_a_clone_pulls_it(
    workflow, tmp_path, monkeypatch
):
    def study(seeds, lr):
        workflow.study(settings=CARES, grid={"method": ["mine"]}, seeds=seeds, search=None)
        params = json.loads((workflow.root / "params.yaml").read_text())
        del params["studies"]["tiny"]["settings"]["lr"]
        params["variants"] = {"mine": {"lr": lr}}
        (workflow.root / "params.yaml").write_text(json.dumps(params))

    (workflow.root / ".dvc").mkdir()
    for name in ("config", ".gitignore"):
        shutil.copy(ROOT / ".dvc" / name, workflow.root / ".dvc")
    (workflow.root / "data/stores/abandoned-0").mkdir(parents=True)
    workflow.call("git", "init", "--quiet")
    study(seeds=1, lr=0.01)
    output = workflow.call("dvc", "repro")
    assert trained_in(output) == [("er", 0)] and "No suite uses the stores abandoned-0" in output

    study(seeds=[1], lr=0.02)
    assert trained_in(workflow.snakemake("runs")) == [("er", 1)]
    study(seeds=2, lr=0.02)
    monkeypatch.chdir(workflow.root)
    assert "data/stores/abandoned-0" in command("clean", "--delete")
    assert trained_in(workflow.call("dvc", "repro")) == [("er", 0)]
    first, second = (record["final_acc"] for record in workflow.records())
    shown = workflow.call("dvc", "metrics", "show")
    assert "tiny.mine.final_acc" in shown and str(round((first + second) / 2, 2)) in shown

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
    assert trained_in(clone.snakemake("runs")) == []
