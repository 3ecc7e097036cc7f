"""Snakemake sees the whole workflow, finished or not, and its options mean what they say."""

import json
import re
import shutil

import pytest
from support import trained_in

SEARCH = {"methods": {"er_ace": {"er_ace": {"mask": ["code", "paper"]}}}, "seeds": 1}
EVERY_RUN = [("er", 0), ("er_ace", 0), ("er_ace", 1000000), ("er_ace", 1000000)]


def edges(graph):
    names = dict(re.findall(r'(\d+)\[label = "(\w+)', graph))
    return {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph)}


@pytest.mark.slow
def test_the_graph_has_every_step_and_forcing_really_trains_and_loses_nothing(workflow):
    settings = {"selector": "cares", "encoder": "pixels", "augment": True, "stop_after_task": 2}
    grid, figures = {"method": ["er", "er_ace"]}, [{"kind": "anytime"}]
    workflow.study(settings=settings, grid=grid, search=SEARCH, figures=figures)
    node = r"train\naugmentation: -aug\nbuffer: 30\ndataset: digits\nid: "
    graph = workflow.snakemake("--dag")
    assert graph.count(node) == 3 and "digits-er+er_ace-3runs-" in graph

    table, figure = "reports/mine/tables/tiny-results.tex", "reports/mine/figures/tiny-anytime.pdf"
    assert trained_in(workflow.snakemake(table, figure)) == EVERY_RUN
    assert not (workflow.root / "reports/mine/index.html").exists()
    first = workflow.records()

    assert trained_in(workflow.snakemake("--forceall")) == EVERY_RUN
    for old, new in zip(first, again := workflow.records(), strict=True):
        assert new["weights_sha256"] == old["weights_sha256"]
        assert new["provenance"]["started"] > old["provenance"]["finished"]
    graph = workflow.snakemake("--dag")
    assert graph.count(node) == 4 and edges(graph) == {
        *(("store", rule) for rule in ("stream", "features", "train")),
        *(("stream", "train"), ("features", "train"), ("train", "tune"), ("tune", "train")),
        *(("train", "aggregate"), ("tune", "aggregate"), ("page", "all")),
        *(
            ("aggregate", "tables"),
            ("aggregate", "figures"),
            ("tables", "page"),
            ("figures", "page"),
        ),
    }
    rows = [line.split("\t") for line in workflow.snakemake("--summary").splitlines()]
    states = {row[0]: tuple(row[-2:]) for row in rows if "/" in row[0] and len(row) > 1}
    assert {table, figure} < states.keys() and set(states.values()) == {("ok", "no update")}
    assert {"tiny-results.tex", "tiny-anytime.pdf"} < set(
        re.findall(r"Adding (\S+)", workflow.snakemake("--report", "all.html"))
    )

    kept = {f: f.read_bytes() for top in ("reports", "results") for f in files(workflow, top)}
    workflow.edit("src/replaybench/runner/record_metadata.py", "platform.python_version()", "1 / 0")
    assert "train_until" in workflow.snakemake("-n", "--config", "minutes=9", "--forcerun", "train")
    output = workflow.snakemake("--forcerun", "train", fails=True)
    assert "ZeroDivisionError" in "".join(output.splitlines()[-10:])
    assert {
        f: f.read_bytes() for top in ("reports", "results") for f in files(workflow, top)
    } == kept
    assert workflow.records() == again


def files(workflow, top):
    return filter(lambda path: path.is_file(), (workflow.root / top).rglob("*"))


@pytest.mark.slow
def test_a_record_or_weights_can_be_the_target_and_a_deleted_run_is_trained_again(workflow):
    workflow.study(seeds=2)
    params = json.loads((workflow.root / "params.yaml").read_text())
    params["suites"]["other"] = ["tiny"]
    (workflow.root / "params.yaml").write_text(json.dumps(params))
    output = workflow.snakemake("--printshellcmds")
    assert trained_in(output) == [("er", 0), ("er", 1)]
    assert output.count("replaybench.workflow train") == 1  # their pack's, and none for each run
    assert (
        trained_in(workflow.snakemake("reports/other/results.csv", "--config", "suite=other")) == []
    )
    zero, one = sorted((workflow.root / "reports/mine/records").iterdir())
    assert zero.read_bytes() == (workflow.root / "reports/other/records" / zero.name).read_bytes()

    weights = f"results/runs/{zero.stem}/weights.safetensors"
    (workflow.root / weights).unlink()
    one.unlink(), shutil.rmtree(workflow.root / "results/runs" / one.stem)
    output = workflow.snakemake(weights, f"reports/mine/records/{one.name}")
    assert trained_in(output) == [("er", 0), ("er", 1)] and (workflow.root / weights).exists()


def test_pretrained_weights_are_fetched_by_a_local_rule_before_what_needs_them(workflow):
    cells = [{"backbone": "timm/resnet18.a1_in1k"}, {"selector": "cares", "encoder": "no/model"}]
    workflow.study(include=cells)
    found = edges(workflow.snakemake("--rulegraph"))
    assert {("pretrained", "features"), ("pretrained", "train")} <= found
    assert workflow.snakemake("--dry-run").count("rule pretrained:") == 2
