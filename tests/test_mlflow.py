import os
import signal
import socket
import urllib.request

import pytest
from support import Workflow, wait_for


@pytest.fixture(scope="module")
def finished(tmp_path_factory, isolated):
    workflow = Workflow(tmp_path_factory.mktemp("tracked") / "a project")
    workflow.variables["REPLAYBENCH_MLFLOW"] = "true"
    workflow.study(
        grid={"method": ["er", "er_ace"]}, settings={"anytime": "sampled", "anytime_every": 2}
    )
    workflow.call("git", "init", "--quiet")
    workflow.commit()
    assert "MLflow: added 2 runs" in workflow.snakemake()
    return workflow


def shown(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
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


def test_syncing_twice_adds_nothing_and_a_deleted_database_comes_back(finished):
    assert "MLflow: added 0 runs" in finished.snakemake()
    (finished.root / "mlflow.db").unlink()
    assert "MLflow: added 2 runs" in finished.snakemake()
    assert shown(f"sqlite:///{finished.root / 'mlflow.db'}") == expected(finished)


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
        assert shown(uri) == expected(finished)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()
