"""DVC's stages, in a new project with its own method and its own images."""

import json
import shutil
import subprocess

import pytest
from own_project import method
from support import ROOT, TINY, Workflow, command, noise, trained_in, write_images

from replaybench.cli.scaffold import TEMPLATE
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.checks import checked_plan
from replaybench.plan.records import Records
from replaybench.tracking.dvc_stages import after_training, run_stage

OWN = "methods/margin_replay.py"


def test_the_checkouts_stages_are_those_of_a_new_project():
    new = (TEMPLATE / "dvc.yaml.in").read_text()
    assert (ROOT / "dvc.yaml").read_text() == new.replace("      - methods\n", "")


def photo_project(root):
    command("init", str(root))
    write_images(root / "my photos", noise(40, 12), [0, 1, 2, 3] * 10, "abcd")
    settings = TINY | {"dataset": "my photos", "selector": "cares", "encoder": "pixels"}
    study = {"settings": settings, "grid": {"method": ["er", "margin_replay"]}, "figures": []}
    params = {"suite": "mine", "suites": {"mine": ["tiny"]}, "studies": {"tiny": study}}
    (root / "params.yaml").write_text(json.dumps(params | {"own": {"methods": [OWN]}}))
    return root


def add_lines(root, message):
    """Paste the lines that a message gives into dvc.yaml, and return what they name."""
    lines = sorted({line for line in message.splitlines() if line.startswith("      - ")})
    text = (root / "dvc.yaml").read_text()
    (root / "dvc.yaml").write_text(text.replace("- methods", "\n".join(["- methods", *lines])))
    return [json.loads(line.removeprefix("      - ")) for line in lines]


def refusal(stage, root):
    with pytest.raises(ReplaybenchError) as error:
        run_stage(stage, Project(root))
    return str(error.value)


def test_plan_gives_the_line_for_each_input_that_dvc_would_not_see(tmp_path):
    root = photo_project(tmp_path / "project")
    (root / "my photos/d").rename(tmp_path / "linked")
    (root / "my photos/d").symlink_to(tmp_path / "linked")
    assert add_lines(root, refusal("plan", root)) == ["my photos", "my photos/d"]
    run_stage("plan", Project(root))
    assert (root / "reports/mine/plan/runs.json").exists()


def under_dvc(own):
    """Give a project of the fixture `own` the stages of a new one."""
    shutil.copy(TEMPLATE / "dvc.yaml.in", own.root / "dvc.yaml")
    run_stage("local", Project(own.root))


@pytest.mark.parametrize(
    ("w", "named"),
    [
        ("int(os.environ.get('MY_W', 1))", "$MY_W"),
        ("2 if Path('override.txt').exists() else 1", "override.txt"),
    ],
)
def test_a_variable_or_an_absent_file_that_dvc_cannot_watch_is_refused(own, w, named):
    under_dvc(own.write({"methods/mine.py": method(w)}))
    assert own.build() == [[1]]
    with pytest.raises(ReplaybenchError, match="always_changed: true") as error:
        after_training(own.records())
    assert named in str(error.value) and named in refusal("plan", own.root)

    own.write({"methods/mine.py": method("1")})  # the record of the earlier code is still there
    run_stage("plan", Project(own.root))


def test_an_optional_file_beside_the_plugin_is_watched_there_and_missed_in_a_copy(
    own, tmp_path, monkeypatch
):
    top = "LOCAL = HERE / 'local.json'"
    under_dvc(own.write({"methods/mine.py": method("2 if LOCAL.exists() else 1", top)}))
    assert own.build() == [[1]]
    after_training(own.records())  # which does not refuse a local.json in the project's root

    (original := tmp_path / "original/methods").mkdir(parents=True)
    (original / "local.json").touch()
    (own.root / ".dvc").mkdir()
    monkeypatch.setenv("DVC_ROOT", str(original.parent))
    with pytest.raises(ReplaybenchError, match=r"methods/local\.json is missing"):
        after_training(own.records())


def test_the_files_to_commit_leave_out_what_git_ignores(own):
    files = {"methods/key.txt": "1", ".gitignore": "key.txt"}
    under_dvc(
        own.write({"methods/mine.py": method("int((HERE / 'key.txt').read_text())"), **files})
    )
    subprocess.run(["git", "init", "--quiet"], check=True)
    own.build()
    after_training(own.records())
    listed = (own.root / ".work/to-commit").read_text()
    assert "methods/mine.py" in listed and "key.txt" not in listed


def test_with_always_changed_a_new_value_of_a_variable_reaches_the_train_stage(own, monkeypatch):
    under_dvc(own.write({"methods/mine.py": method("int(os.environ.get('MY_W', 1))")}))
    pipeline = (own.root / "dvc.yaml").read_text()
    own.write(
        {"dvc.yaml": pipeline.replace("stage plan\n", "stage plan\n    always_changed: true\n")}
    )
    own.build()
    planned = set()
    for value in "1", "1", "2":
        monkeypatch.setenv("MY_W", value)
        run_stage("plan", Project(own.root))
        planned.add((own.root / "reports/s/plan/runs.json").read_text())
    assert len(planned) == 2


def test_a_way_of_reading_data_that_comes_from_a_variable_is_refused(own, monkeypatch):
    under_dvc(own.write({"methods/mine.py": method("1")}))
    monkeypatch.setenv("REPLAYBENCH_READING", "{photos: {group: none}}")
    assert "$REPLAYBENCH_READING" in refusal("plan", own.root)


def test_dvc_sees_an_upgrade_of_replaybench_and_a_new_file_of_studies(workflow, tmp_path):
    """The fixture's copy of the package is the installation that a new project uses."""
    project = Workflow(photo_project(tmp_path / "project"), copy=False)
    project.variables = workflow.variables
    project.edit("dvc.yaml", "- methods", "- methods\n      - my photos")
    project.call("dvc", "init", "--no-scm", "--quiet")
    project.call("dvc", "repro", "plan")
    assert project.call("dvc", "status", "--json", "local", "plan").strip() == "{}"

    workflow.edit("src/replaybench/provenance/revision.py", "CORE_REVISION = ", "CORE_REVISION = 1")
    workflow.edit("workflow/studies/quick.yaml", "seeds: 3", "seeds: 4")
    (project.root / "workflow/studies").mkdir()
    (project.root / "workflow/studies/new.yaml").write_text("{}")
    (change,) = json.loads(project.call("dvc", "status", "--json", "plan"))["plan"]
    assert set(change["changed deps"]) == {
        ".work/installed/replaybench",
        ".work/installed/workflow",
        "workflow",
    }


@pytest.mark.parametrize("stage", ["watch", "plan"])
def test_an_outdated_dvc_yaml_gets_its_upgrade_step(tmp_path, stage):
    stages = {name: {"cmd": f"replaybench stage {name}"} for name in ("watch", "plan")}
    (tmp_path / "dvc.yaml").write_text(json.dumps({"stages": stages}))
    assert "Run 'replaybench init' in an empty folder" in refusal(stage, tmp_path)


def test_a_temporary_experiment_has_the_local_settings_and_all_images_or_stops(
    tmp_path, monkeypatch, caplog
):
    root = photo_project(tmp_path / "project")
    add_lines(root, refusal("plan", root))
    shutil.copytree(root, copy := tmp_path / "copy", symlinks=True)
    (copy / ".dvc").mkdir()
    monkeypatch.setenv("DVC_ROOT", str(root))
    (root / "local.yaml").write_text("threads: 3")
    run_stage("local", Project(copy))
    assert Project(copy).machine.threads == 3
    run_stage("plan", Project(copy))

    write_images(root / "my photos", noise(1, 12, seed=1), [0], "a", ".bmp")
    assert "my photos/a/0.bmp is missing" in refusal("plan", copy)
    shutil.rmtree(copy / "my photos")
    assert "my photos/a/0.bmp is missing" in refusal("plan", copy)
    (copy / "local.yaml").unlink()
    run_stage("local", Project(copy))
    assert "my photos is missing" in caplog.text
    shutil.rmtree(copy / "reports")
    assert "'-C PATH'" in refusal("plan", copy)


def test_init_adds_its_rules_to_a_gitignore_that_is_there(tmp_path):
    (tmp_path / ".gitignore").write_bytes(b"notes.txt\r\n/logs/")
    command("init", str(tmp_path))
    rules = (tmp_path / ".gitignore").read_text().splitlines()
    assert rules[0] == "notes.txt" and rules.count("/logs/") == rules.count("/data/stores") == 1


@pytest.mark.slow
def test_dvc_names_each_edit_and_shares_only_what_the_suite_uses(tmp_path):
    root = photo_project(tmp_path / "my project")
    project = Workflow(root, copy=False)
    if zsh := shutil.which("zsh"):
        project.variables["SHELL"] = zsh
    project.variables["SNAKEMAKE_ARGS"] = "--cores 1"
    assert add_lines(root, refusal("plan", root)) == ["my photos"]
    (root / "prior.txt").write_text("1")
    project.edit(OWN, "old - handicap", "old - handicap * int(open('prior' + '.txt').read())")
    (abandoned := root / "data/stores/abandoned-0/private").parent.mkdir(parents=True)
    abandoned.write_text("an earlier try")
    project.call("git", "init", "--quiet")
    project.call("dvc", "init", "--quiet")

    def changed():
        status = json.loads(project.call("dvc", "status", "--json"))
        return {
            name for change in status.get("plan", ()) for name in change["changed deps"]
        }, status

    pipeline = (root / "dvc.yaml").read_text()
    project.edit("dvc.yaml", "- methods", "- methods\n      - prior.txt")
    edited = (root / "dvc.yaml").read_text()
    assert trained_in(project.call("dvc", "repro")) == [("er", 0), ("margin_replay", 0)]
    assert (root / "dvc.yaml").read_text() == edited
    (root / "dvc.yaml").write_text(pipeline)
    with pytest.raises(ReplaybenchError) as error:
        after_training(Records(Project(root), checked_plan(Project(root), None)))
    assert add_lines(root, str(error.value)) == ["prior.txt"]
    assert changed() == (set(), {})
    project.edit(OWN, "old - handicap", "old - 2 * handicap")
    (root / "prior.txt").write_text("2")
    write_images(root / "my photos", noise(1, 12, seed=1), [0], "a", ".bmp")
    assert changed()[0] == {"my photos", "methods", "prior.txt"}
    (root / "my photos/a/0.bmp").unlink()

    project.commit()
    option = "+studies.tiny.settings.margin_replay.margin=3"
    assert trained_in(project.call("dvc", "exp", "run", "-S", option)) == [("margin_replay", 0)]
    assert changed() == (set(), {})
    (newest,) = (r for r in project.records() if r["settings"].get("margin_replay.margin") == 3)
    plots = json.loads(project.call("dvc", "plots", "show", "--json"))["data"]
    points = plots["reports/mine/curves.csv"][0]["content"]["data"]["values"]
    assert float(points[-1]["acc"]) == round(newest["final_acc"], 2)
    assert {point["cell"] for point in points} == {"ER", "Margin replay"}

    (newer := root / "results/runs/newer/weights.safetensors").parent.mkdir()
    newer.write_text("trained since")
    project.call("dvc", "checkout", "--force")
    assert newer.exists() and abandoned.exists()

    project.call("dvc", "remote", "add", "--default", "shelf", str(tmp_path / "shelf"))
    project.call("dvc", "push")
    assert "my photos" not in project.call("git", "ls-files")  # even after `git add --all`
    project.call("git", "rm", "-r", "--cached", "--force", "--quiet", ".")
    (root / "notes.txt").touch()
    project.call("git", "add", "--pathspec-from-file=.work/to-commit")
    project.call("git", "commit", "-qm", "Share")
    project.call("git", "clone", "--quiet", ".", str(tmp_path / "clone"))
    clone = Workflow(tmp_path / "clone", copy=False)
    clone.call("dvc", "pull")
    assert not (clone.root / "notes.txt").exists()
    counts = {"data/stores/*/*": 5, "data/streams/*": 1, "data/features/*/*": 2}
    for pattern, count in (counts | {"results/runs/*/*": 6, "reports/mine/records/*": 2}).items():
        files = [file.relative_to(clone.root) for file in clone.root.glob(pattern)]
        assert len(files) == count
        assert all((clone.root / f).read_bytes() == (root / f).read_bytes() for f in files)
    assert trained_in(clone.call("dvc", "repro", "--force", "--allow-missing", "train")) == []
