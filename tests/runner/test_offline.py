"""Export, work and import: the trip to a machine with no network, and back."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, TINY, command, plan_row, wait_for, write_study

import replaybench
from replaybench.bundle.records_archive import write_archive
from replaybench.plan.records import checksum

ABSENT = "snakemake dvc mlflow pandas matplotlib seaborn typer rich sklearn scipy PIL timm requests"
OWN = ROOT / "src" / "replaybench" / "cli" / "template" / "methods" / "margin_replay.py"


def far_away(folder, *arguments):
    """The export's own command, in a Python that has none of ABSENT, and not our package."""
    (blocked := folder.parent / "blocked").mkdir(exist_ok=True)
    (blocked / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))"
    )
    (blocked / "replaybench.py").write_text("raise ImportError")
    return subprocess.Popen(
        [sys.executable, folder / "replaybench", *arguments],
        cwd=folder.parent,
        env=os.environ | {"PYTHONPATH": str(blocked), "REPLAYBENCH_CHECKPOINT_SECONDS": "0.2"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


@pytest.mark.slow
def test_a_search_and_an_own_method_go_there_survive_a_kill_and_come_back(
    project, tmp_path_factory
):
    search = {"methods": {"margin_replay": {"margin_replay.margin": [0.5, 2]}}, "seeds": 1}
    write_study(
        project,
        grid={"method": ["er", "margin_replay"]},
        search=search,
        overrides={"er": {"epochs": 10}},
    )
    params = json.loads((project / "params.yaml").read_text())
    shutil.copy(OWN, project)
    (project / "params.yaml").write_text(json.dumps(params | {"own": {"methods": [OWN.name]}}))
    output = command("export", "mine", "--out", "trip", "--part-size", "300kB", "--no-wheels")
    assert "Wrote 4 runs" in output and "pydantic==" in output
    there = shutil.move(project / "trip", tmp_path_factory.mktemp("node") / "trip")
    parts = sorted(there.glob("part-*"))
    assert len(parts) > 1 and max(part.stat().st_size for part in parts) == 300_000

    whole = parts[0].read_bytes()
    parts[0].write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    parts[1].rename(there / "aside")
    refusal = far_away(there, "work", there).communicate()[0]
    assert "part-001 fails its checksum, and part-002 is missing" in refusal
    parts[0].write_bytes(whole)
    (there / "aside").rename(parts[1])

    archive, work = there.parent / "records.zip", ("work", there, "--minutes", "9")
    process = far_away(there, *work)
    wait_for(lambda: any(there.glob("scratch/*/project/.work/checkpoints/digits-er-*")), process)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert zipfile.is_zipfile(archive)
    output = (process := far_away(there, *work)).communicate()[0]
    assert process.returncode == 0 and "resumed at step" in output and "Runs left: 0" in output, (
        output
    )

    assert "Filed 4 runs" in command("import", str(archive))
    filed = {file: file.stat().st_mtime_ns for file in project.glob("reports/**/*.json")}
    assert "Filed 0 runs in reports/mine; 4 were known" in command("import", str(archive))
    assert {file: file.stat().st_mtime_ns for file in project.glob("reports/**/*.json")} == filed
    assert plan_row("tiny")[:4] == ["4", "4", "0", "0"]
    assert "no run that is left to do" in command("export", "--out", "again", "--no-wheels")
    (record,) = (json.loads(f.read_text()) for f in project.glob("reports/mine/records/*-er-*"))
    assert record["weights_sha256"] == replaybench.run(**TINY, epochs=10)["weights_sha256"]


def test_records_of_other_settings_or_data_are_refused_by_name_and_the_rest_filed(project):
    write_study(project, settings={"max_steps": 1}, seeds=5)
    good, *others = (replaybench.run(**TINY, max_steps=1, seed=seed) for seed in range(5))
    other_settings = replaybench.run(**TINY | {"lr": 0.5}, max_steps=1)
    others[0]["provenance"]["data"]["fingerprint"] = "0" * 16
    others[1]["final_acc"] = 99.0
    others[2]["settings"]["buffer"] = 7
    others[2]["checksum"] = checksum(others[2])
    others[3]["run_id"] = "0" * 12
    others[3]["checksum"] = checksum(others[3])
    causes = {
        "lr": "other settings than the plan: lr is 0.5, not 0.02",
        "data": "made from other data",
        "edited": "fails its checksum",
        "relabelled": "buffer is 7, not 30",
        "other_id": "made from other data",
    }
    (folder := project / "records").mkdir()
    for name, record in zip(["good", *causes], [good, other_settings, *others], strict=True):
        (folder / f"{name}.json").write_text(json.dumps(record))
    write_archive(project / "records.zip", "mine", sorted(folder.iterdir()))
    lines = command("import", "records.zip", code=2).splitlines()
    for name, cause in causes.items():
        assert any(f"records/{name}.json" in line and cause in line for line in lines), lines
    assert [good["run_id"] in f.name for f in project.glob("reports/mine/records/*")] == [True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["import", "params.yaml"], "not a whole archive"),
        (["export", "--out", "."], "not an empty folder"),
        (["export", "--out", "new", "--part-size", "big"], "such as 60MB"),
        (["export", "--out", "new", "--study", "tine"], "Did you mean 'tiny'"),
    ],
)
def test_bad_input_is_refused(project, arguments, message):
    write_study(project)
    assert message in command(*arguments, code=2) and not (project / "new").exists()
