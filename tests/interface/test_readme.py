"""The README's example and its headline numbers."""

import csv
import re

import manual
import pytest
from support import ROOT, Workflow, command

README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_readmes_method_yields_the_readmes_table(tmp_path):
    command("init", str(tmp_path))
    for text, name in re.findall(r"```(?:python|yaml)\n(# (\S+)\n.*?)```", README, re.DOTALL):
        (tmp_path / name).write_text(text)
    Workflow(tmp_path, copy=False).snakemake()

    with (tmp_path / "reports" / "mine" / "cells.csv").open() as file:
        cells = {(row["method"], row["metric"]): row for row in csv.DictReader(file)}
    built = [
        float(cells[method, metric][statistic])
        for method in ("er", "er_ace", "more_replay")
        for metric in ("final_acc", "forgetting")
        for statistic in ("mean", "se")
    ]
    shown = [float(each) for pair in re.findall(r"([\d.]+) ± ([\d.]+)", README) for each in pair]
    assert built == pytest.approx(shown, abs=0.4)  # another processor may flip a few predictions


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
@pytest.mark.parametrize(
    ("study", "method", "cell"),
    [("cpu_cares_capacity", "CARES", "CIFAR-100, buffer 2000"), ("full_efc_lead", "EFC", "")],
)
def test_the_headline_accuracies_are_the_reports(page, study, method, cell):
    row = next(
        row
        for row in manual.reported("verdicts")
        if (row["study"], row["method"], row["cell"]) == (study, method, cell)
        and row["metric"].startswith("final_acc")
    )
    ours, published = float(row["ours"]), float(row["published"])
    text = (ROOT / page).read_text(encoding="utf-8")
    assert re.search(rf"{ours:.1f}%,? against [a-z ]*{published:.1f}%", text)
