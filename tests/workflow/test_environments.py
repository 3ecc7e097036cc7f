"""A build works in a bare container, and its last lines give the cause of any failure."""

import errno
import getpass
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import command, write_study

from replaybench.cli.progress import follow, latest_log_line
from replaybench.config.project import Project
from replaybench.plan.checks import checked_plan
from replaybench.plan.records import Records, RunStatus
from replaybench.util.environment import normalize_environment
from replaybench.workflow import jobs


def test_an_error_of_snakemake_itself_is_shown(workflow):
    workflow.study()
    workflow.edit("Snakefile", "REPORT,", '"no rule makes this",')
    assert "no rule makes this" in workflow.call("replaybench", "build", fails=True)


def test_a_build_without_a_snakefile_says_how_to_get_one(project):
    write_study(project)
    error = command("build", code=2).splitlines()[-1]
    assert "has no Snakefile. Run 'replaybench init'" in error and not (project / "logs").exists()


def test_a_full_disk_is_named_though_no_log_can_say_so(project, monkeypatch):
    def full(**options):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_study(project)
    (project / "Snakefile").touch()
    monkeypatch.setattr("sys.executable", "false")
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    assert "the disk is full" in command("build", code=2)


def test_a_user_without_a_name_or_home_gets_them(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "getuid", lambda: 987_654)
    normalize_environment()
    assert getpass.getuser() == "987654" and Path.home().is_absolute()


def test_the_display_has_the_last_line_of_a_download_under_way(tmp_path):
    (log := tmp_path / "download/cifar10/archive.log").parent.mkdir(parents=True)
    log.write_text("Downloading\narchive: 1.0 of 170 MB\rarchive: 2.0 of 170 MB\n")
    assert latest_log_line(tmp_path, 0) == "archive: 2.0 of 170 MB"
    assert latest_log_line(tmp_path, log.stat().st_mtime + 1) == ""


@pytest.mark.slow
def test_data_without_a_download_or_a_copy_is_skipped(workflow):
    workflow.study(settings={"tasks": 2}, grid={"dataset": ["digits", "pacs"]})
    output = workflow.call("replaybench", "build", "--cores", "1")
    assert output.count("pacs has no stable download") == 1
    assert [record["settings"]["dataset"] for record in workflow.records()] == ["digits"]


def test_a_large_suite_goes_to_mlflow_in_the_background(project, monkeypatch):
    write_study(project, seeds=101)
    records, started = Records(Project(project), checked_plan(Project(project), None)), []
    finished = RunStatus(project, None, project, [], is_stale=False)
    monkeypatch.setattr(records, "status", lambda name: finished)
    monkeypatch.setattr(subprocess, "Popen", lambda words, **_: started.append(words[-2:]))
    jobs.track(records)
    assert started == [["track", "mine"]] and not (project / "mlflow.db").exists()


def test_a_notebooks_forced_colours_put_no_animation_in_a_log(project, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as Jupyter's kernel sets it
    monkeypatch.setenv("TERM", "xterm-color")
    monkeypatch.setattr("rich._console", None)
    write_study(project)
    (ended := subprocess.Popen(["true"])).wait()
    follow(ended, Records(Project(project), checked_plan(Project(project), None)))
    shown = capsys.readouterr().out
    assert "Done" in shown and "\x1b" not in shown
