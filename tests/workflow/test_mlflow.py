import json
import os
import shutil
import signal
import socket
import urllib.request

import pytest
from made_up import Report
from support import ROOT, Workflow, command, wait_for, write_study

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.expand import make_plan
from replaybench.plan.records import Records
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.runner.paths import RunPaths
from replaybench.runner.session import RunSession
from replaybench.tracking.mlflow_sync import connected, sync
from replaybench.workflow import jobs


@pytest.fixture(scope="module")
def finished(tmp_path_factory, store):
    workflow = Workflow(tmp_path_factory.mktemp("tracked") / "a project", store=store)
    workflow.variables["REPLAYBENCH_MLFLOW"] = "true"
    workflow.study(
        grid={"method": ["er", "er_ace"]}, settings={"anytime": "sampled", "anytime_every": 2}
    )
    workflow.call("git", "init", "--quiet")
    workflow.commit()
    assert "MLflow: added 2 runs" in workflow.snakemake()
    return workflow


def shown(uri, prefix=""):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(f"{prefix}tiny").experiment_id])
    curves = (
        [(m.step, m.value) for m in client.get_metric_history(r.info.run_id, "acc")] for r in runs
    )
    return sorted(
        (
            run.info.run_name,
            run.data.params["lr"],
            run.data.metrics["final_acc"],
            run.data.tags["commit"],
            sorted(curve),
        )
        for run, curve in zip(runs, curves, strict=True)
    )


def expected(workflow):
    commit = workflow.call("git", "rev-parse", "HEAD").strip()
    return [
        (
            f"{name} buffer=30 seed=0 digits",
            "0.02",
            record["final_acc"],
            commit,
            list(zip(record["curve"]["step"], record["curve"]["acc"], strict=True)),
        )
        for name, record in zip(("er", "er_ace"), workflow.records(), strict=True)
    ]


@pytest.mark.slow
def test_syncing_twice_adds_nothing_and_a_deleted_database_comes_back(finished):
    assert "Nothing to be done" in finished.snakemake()
    (finished.root / "mlflow.db").touch()
    assert "MLflow: added 0 runs" in finished.snakemake()
    (finished.root / "mlflow.db").unlink()
    assert "MLflow: added 2 runs" in finished.snakemake()
    assert shown(f"sqlite:///{finished.root / 'mlflow.db'}") == expected(finished)


def test_a_run_has_its_loss_its_dataset_and_its_record(finished):
    from mlflow import MlflowClient

    client, record = MlflowClient(f"sqlite:///{finished.root / 'mlflow.db'}"), finished.records()[0]
    experiment = client.get_experiment_by_name("tiny").experiment_id
    (run,) = client.search_runs([experiment], f"tags.`run_id` = '{record['run_id']}'")
    losses = client.get_metric_history(run.info.run_id, "loss")
    assert sorted((m.step, m.value) for m in losses) == [
        *enumerate(record["loss_curve"]["loss"], 1)
    ]
    (data,) = (each.dataset for each in run.inputs.dataset_inputs)
    assert (data.name, data.digest) == ("digits", record["provenance"]["data"]["fingerprint"])
    file = finished.root / "mlartifacts" / "tiny" / run.info.run_id / "artifacts" / "record.json"
    assert run.info.artifact_uri == f"mlflow-artifacts:/tiny/{run.info.run_id}/artifacts"
    assert json.loads(file.read_text()) == record


def test_a_database_appears_whole_or_not_at_all(project, monkeypatch):
    def cut_short(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("alembic.command.upgrade", cut_short)  # by now the first tables exist
        connected(Project(project)).__enter__()
    assert not (project / "mlflow.db").exists()


def test_a_damaged_database_is_named_with_the_cure(project):
    (project / "mlflow.db").write_bytes(b"not a database" * 100)
    with pytest.raises(ReplaybenchError, match=r"not a database.*mlflow\.db is damaged, rename it"):
        connected(Project(project)).__enter__()


@pytest.mark.slow
def test_runs_go_to_a_labs_server_when_one_is_named(finished, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    uri = f"http://127.0.0.1:{port}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def answers():
        try:
            return direct.open(f"{uri}/health", timeout=5).status == 200
        except OSError:
            return False

    host = Workflow(tmp_path, copy=False)
    command = "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"
    server = host.start(*command, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    try:
        wait_for(answers, server)
        assert "MLflow: added 2 runs" in finished.snakemake(MLFLOW_TRACKING_URI=uri)
        prefix = json.loads((finished.root / "reports/_mlflow.json").read_text())["prefix"]
        assert shown(uri, prefix) == expected(finished)
        assert len(list(tmp_path.glob("mlartifacts/*/*/artifacts/record.json"))) == 2
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()


def test_projects_on_one_server_stay_apart_and_an_unusable_artifact_store_costs_only_files(
    finished, tmp_path, monkeypatch
):
    from mlflow import MlflowClient

    uploads = []

    def without_boto3(*arguments):
        uploads.append(arguments)
        raise ModuleNotFoundError("No module named 'boto3'")

    shutil.copy(finished.root / "mlflow.db", tmp_path / "server.db")  # making one takes seconds
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'server.db'}")
    monkeypatch.setattr(MlflowClient, "log_dict", without_boto3)
    monkeypatch.chdir(tmp_path)
    for owner, score in ("a", 11.0), ("b", 22.0):
        report = Report(tmp_path / owner / "project", seeds=1)
        sync(report.file(lambda _, score=score: score, finished="2026-01-01").records())
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    found = [
        [(run.info.status, run.data.metrics["final_acc"]) for run in runs]
        for each in client.search_experiments(filter_string="name LIKE 'project-%/one'")
        for runs in [client.search_runs([each.experiment_id])]
    ]
    assert sorted(found) == [[("FINISHED", 11)] * 2, [("FINISHED", 22)] * 2] and len(uploads) == 2


def test_any_error_of_mlflows_is_only_a_warning(tmp_path, monkeypatch):
    def refused(uri):
        raise KeyError("a plugin's fault")

    monkeypatch.setattr("mlflow.MlflowClient", refused)
    said = []
    monkeypatch.setattr(jobs.log, "warning", lambda _, error: said.append(str(error)))
    jobs.track(Report(tmp_path, seeds=1).file().records())
    assert len(said) == 1 and "MLflow failed: KeyError" in said[0]


def test_watch_shows_a_curve_while_it_grows_and_then_the_record(project):
    from mlflow import MlflowClient

    write_study(project, settings={"anytime": "sampled", "anytime_every": 2})
    plan = make_plan(load_config(project), Sources(Project(project)))
    (run,), records = plan.runs.values(), Records(Project(project), plan)
    session = RunSession(RunPaths.in_project(Project(project), run, records))
    client, curves = MlflowClient(f"sqlite:///{project / 'mlflow.db'}"), []
    for steps in 2, 3, 11:
        if not any(session.advance() for _ in range(steps)):
            session.save()
        command("watch", "--once")
        (shown,) = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
        points = sorted(
            (m.step, m.value) for m in client.get_metric_history(shown.info.run_id, "acc")
        )
        curves.append((shown.info.status, points))
    curve = json.loads(session.paths.result.read_text())["curve"]
    whole = list(zip(curve["step"], curve["acc"], strict=True))
    assert curves == [
        ("RUNNING", whole[:1]),
        ("RUNNING", whole[:3]),
        ("FINISHED", whole),
    ]


def test_earlier_runs_stay_marked_and_only_the_suites_means_and_trials_are_shown(tmp_path):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")

    def listed(name, key="final_acc"):
        runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
        assert all(
            (r.data.tags["superseded"] == "true") == ("(sup" in r.info.run_name) for r in runs
        )
        values = ((r.data.metrics | r.data.params)[key] for r in runs)
        return sorted(zip((r.data.tags["superseded"] for r in runs), values, strict=True))

    def build(buffer, score):
        search = {"methods": {"er": {"lr": [0.1, 0.2]}}, "seeds": 1}
        report = Report(tmp_path, settings={"buffer": buffer}, search=search, seeds=1)
        report.file(lambda _: score, finished="2026-01-01").build()
        sync(Records(report.project, report.plan))

    shutil.copytree(ROOT / "reports/cpu", tmp_path / "reports/cpu", copy_function=os.symlink)
    build(200, 15.3), build(50, 19.4)
    assert listed("one") == listed("one (means)") == [("false", 19.4)] * 2 + [("true", 15.3)] * 2
    build(200, 15.3)
    assert listed("one", "buffer") == [("false", "200")] * 2 + [("true", "50")] * 2
    assert listed("one (search)", "lr")[:2] == [("false", "0.1"), ("false", "0.2")]
    assert client.get_experiment_by_name("cpu_cifar10") is None
