"""Write the manual's generated tables. Each stands between `<!-- name -->` and `<!-- end -->`."""

import csv
import math
import re
from pathlib import Path

import numpy as np

from replaybench.config import metrics
from replaybench.config.resolve import resolve
from replaybench.config.setting_sources import as_yaml
from replaybench.plugins import registry
from replaybench.report.references import bibliography
from replaybench.report.stats.scoreboard import SCOREBOARD_COLUMNS
from replaybench.report.stats.statistics import equivalent, estimate
from replaybench.report.stats.verdicts import JUDGED, cell_id, judged_once, outcome, severity
from replaybench.settings import TOPICS
from replaybench.settings.datasets import DATASETS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
DISTANCES = "Mean distance", "From seed noise alone"
FAMILIES = {
    "online": "[Online](methods.md)",
    "multi_epoch": "[Multi-epoch](multi-epoch.md)",
    "task_incremental": "[Selection](selection.md#protocols)",
    "exemplar_free": "[Exemplar-free](exemplar-free.md)",
    "budgeted": "[Budgeted](budgeted.md)",
    "frozen": "[Frozen features](pretrained.md)",
    "pretrained": "[Pretrained](pretrained.md#prompts)",
}


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def reported(name):
    with (ROOT / "reports" / "cpu" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def settings():
    sections = []
    for title, topic in TOPICS.items():
        fields = topic.model_fields.items()
        rows = [(f"`{key}`", f"`{as_yaml(f.default)}`", f.description) for key, f in fields]
        sections.append(f"### {title}\n\n{table(['Key', 'Default', 'Meaning'], rows)}")
    return "\n".join(sections)


def scoreboard():
    return table(SCOREBOARD_COLUMNS.values(), [row.values() for row in reported("scoreboard")])


def agreement():
    rows = [
        (
            row["table"],
            metrics.find(row["metric"]).heading,
            row["cells"],
            f"{float(row['mean_difference']):+.1f}",
            *distances(row),
            row["rank_correlation"] and f"{float(row['rank_correlation']):.2f}",
        )
        for row in reported("agreement")
    ]
    head = "Table", "Metric", "Cells", "Mean difference", *DISTANCES, "Rank correlation"
    return table(head, rows)


def final_agreement():
    final = [row for row in reported("agreement") if row["metric"].startswith("final_acc")]
    rows = [(row["table"], row["cells"], *distances(row)) for row in final]
    return table(["Published table", "Cells", *DISTANCES], rows)


def distances(row):
    return [f"{float(row[key]):.1f}" for key in ("mean_absolute_difference", "noise_distance")]


def perfect_score():
    """How often ER-ACE's Table 1 would be called reproduced if both sides had the paper's noise."""
    cells = [
        row
        for row in judged_once(reported("verdicts"))
        if (row["table"], row["metric"]) == ("ER-ACE Table 1", "final_acc")
    ]
    rng = np.random.default_rng(0)

    def reproduced(cell, seeds):
        runs = int(cell["published_runs"])
        deviation = float(cell["published_se"]) * math.sqrt(runs)
        ours, theirs = (rng.normal(0, deviation, count).tolist() for count in (seeds, runs))
        return equivalent(estimate(ours), estimate(theirs))

    three, ten = (np.mean([reproduced(cell, seeds) for cell in cells * 200]) for seeds in (3, 10))
    found = [outcome(cell) for cell in cells].count("reproduced")
    return (
        f"By simulation, a perfect reimplementation would be called `reproduced` in {three:.0%} of "
        f"the final accuracies\nof ER-ACE's Table 1 with three seeds, and in {ten:.0%} with ten. "
        f"Ours is in {found} of {len(cells)}.\n"
    )


def measures():
    return table(["Name", "Meaning"], [(f"`{k}`", m.words) for k, m in metrics.BUILT_IN.items()])


def methods():
    results = reported("results")
    runs = {row["run_id"]: row["method"] for row in results}
    of_selectors = {row["run_id"] for row in results if row["selector"] != "reservoir"}
    cells, outcomes = {}, {}
    for row in judged_once(reported("verdicts")):
        if metrics.kind_of(row["metric"]) != "cost":
            cells.setdefault(cell_id(row)[0], []).append(row)
    for first, judged in cells.items():
        if first not in of_selectors or runs[first] != "der_pp":  # that verdict is the selector's
            outcomes.setdefault(runs[first], []).append(outcome(max(judged, key=severity)))
    rows = []
    for name, plugin in registry.every("method").items():
        own = outcomes.get(name, [])
        evidence = ", ".join(f"{own.count(each)} {each}" for each in JUDGED if each in own)
        evidence = evidence or ("small study" if name in runs.values() else "none")
        family = plugin.path.parent.name
        rows.append((family, f"`{name}`", paper(name), *needs_and_cost(plugin), evidence))
    rows.sort(key=lambda row: list(FAMILIES).index(row[0]))
    head = "Family", "`method`", "Paper", "Needs", "Passes", "Evidence"
    return table(head, [(FAMILIES[family], *rest) for family, *rest in rows])


def paper(name):
    for names, entry in bibliography():
        if name in names:
            fields = dict(re.findall(r"(\w+) = {(.*)},", entry))
            words = f"{re.split('[ ,]', fields['author'])[0]} {fields['year']}"
            number = fields.get("eprint") or fields.get("howpublished", "").partition("arXiv:")[2]
            return f"[{words}](https://arxiv.org/abs/{number})" if number else words
    return ""


def needs_and_cost(plugin):
    about, s = plugin.about, resolve({"method": plugin.name}, DATASETS["cifar100"])
    needs = {
        "a buffer": s.buffer,
        "task boundaries": about.needs_tasks,
        "a pretrained model": "/" in s.backbone or s.backbone == "features",
    }
    passes = about.work(s, 50_000) / 50_000 if about.work else about.passes or 6
    cost = "" if about.schedule == "per_task" else f"{passes * s.repeats * s.epochs:,.0f}"
    return ", ".join(need for need in needs if needs[need]), "" if s.budget_steps else cost


TABLES = {
    each.__name__: each
    for each in (settings, scoreboard, agreement, final_agreement, perfect_score, measures, methods)
}


def regenerated(page):
    def filled(match):
        name, *arguments = match[1].split()
        return f"<!-- {match[1]} -->\n\n{TABLES[name](*arguments)}\n<!-- end -->"

    text = page.read_text(encoding="utf-8")
    return re.sub(r"<!-- ([\w: ]+) -->\n.*?<!-- end -->", filled, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerated(page), encoding="utf-8")
