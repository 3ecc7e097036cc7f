"""Write the manual's generated tables. Each stands between `<!-- name -->` and `<!-- end -->`."""

import csv
import functools
import re
from pathlib import Path

from replaybench.plan.cells import variant_of
from replaybench.plan.studies import load_config
from replaybench.report.for_papers import bibliography
from replaybench.report.stats.results import ACCURACIES
from replaybench.report.summary import JUDGED, SCOREBOARD_COLUMNS
from replaybench.report.wording import METRICS
from replaybench.spec import parts
from replaybench.spec.catalog import DATASETS
from replaybench.spec.explain import spelt
from replaybench.spec.resolve import resolve
from replaybench.spec.settings import TOPICS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FAMILIES = {
    "online": "[Online](methods.md)",
    "task_incremental": "[Selection](selection.md#protocols)",
    "exemplar_free": "[No exemplars](exemplar-free.md)",
    "budgeted": "[On a budget](budgeted.md)",
    "frozen": "[Frozen features](pretrained.md)",
    "pretrained": "[Prompts and hosts](pretrained.md#prompts)",
}


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def reported(name, *studies):
    with (ROOT / "reports" / "cpu" / f"{name}.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if not studies or row["study"] in studies]


def mean(value, error):
    return f"{float(value):.1f} ± {float(error):.1f}" if error else f"{float(value):.1f}"


def settings():
    sections = []
    for title, topic in TOPICS.items():
        fields = topic.model_fields.items()
        rows = [(f"`{key}`", f"`{spelt(f.default)}`", f.description) for key, f in fields]
        sections.append(f"### {title}\n\n{table(['Key', 'Default', 'Meaning'], rows)}")
    return "\n".join(sections)


def scoreboard():
    return table(SCOREBOARD_COLUMNS.values(), [row.values() for row in reported("scoreboard")])


def verdicts(*studies):
    rows = [
        (
            row["method"],
            row["cell"],
            METRICS[row["metric"]][0],
            f"{mean(row['ours'], row['ours_se'])} ({row['ours_runs']})",
            mean(row["published"], row["published_se"]),
            f"{float(row['low']):+.1f} to {float(row['high']):+.1f}",
            row["verdict"] + (", **reproduced**" if row["equivalence"] == "reproduced" else ""),
        )
        for row in reported("verdicts", *studies)
        if row["verdict"] in JUDGED and row["metric"] in ACCURACIES
    ]
    head = "Method", "Cell", "Metric", "Ours (seeds)", "Published", "95% interval", "Verdict"
    return table(head, rows)


@functools.cache
def variants():
    return load_config(ROOT).variants


def cell(row):
    if "flops" in row["metric"]:
        return f"{float(row['mean']):.3g}"
    return mean(row["mean"], row["se"])


def pivot(entries, columns):
    """A row for each method, from entries of a row of `cells.csv` and the column that it is for."""
    found = {}
    for row, column in entries:
        label = variant_of(row["method"], variants())["label"]
        if column in found.setdefault(label, {}):
            raise ValueError(f"{row['study']} has several cells for {label}. Name one.")
        found[label][column] = cell(row)
    rows = [(label, *(own.get(each, "") for each in columns)) for label, own in found.items()]
    return table(["Method", *columns], rows)


def cells(study, *metrics):
    """A column for each metric. With `study:cell`, of that cell; its spaces are written as `_`."""
    study, _, own = study.partition(":")
    rows = [row for row in reported("cells", study) if row["metric"] in metrics]
    rows = [row for row in rows if not own or row["cell"] == own.replace("_", " ")]
    entries = [(row, METRICS[row["metric"]][1]) for row in rows]
    return pivot(entries, [METRICS[metric][1] for metric in metrics])


def columns(study, metric, unnamed=""):
    """A column for each of a method's cells."""
    rows = [row for row in reported("cells", study) if row["metric"] == metric]
    entries = [(row, row["cell"] or unnamed) for row in rows]
    return pivot(entries, list(dict.fromkeys(column for _, column in entries)))


def claims(*studies):
    rows = [
        (
            f"{row['method']} beats {row['beats']}" + (f" ({row['cell']})" if row["cell"] else ""),
            METRICS[row["metric"]][0],
            row["seeds"],
            f"{float(row['advantage']):+.1f}",
            f"{float(row['low']):+.2f} to {float(row['high']):+.2f}",
            "**contradicted**" if row["verdict"] == "contradicted" else row["verdict"],
        )
        for row in reported("claims", *studies)
    ]
    return table(["Claim", "Metric", "Seeds", "Lead in points", "95% interval", "Verdict"], rows)


def trials(study):
    """Validation accuracies, with a column for each cell and its winner in bold."""
    found = {}
    for row in reported("tuning", study):
        bold = "**" if row["winner"] == "True" else ""
        accuracy = f"{bold}{float(row['validation_acc']):.1f}{bold}"
        found.setdefault(row["choice"], {})[row["cell"] or "Validation accuracy (%)"] = accuracy
    head = list(next(iter(found.values())))
    rows = [(choice, *(own[each] for each in head)) for choice, own in found.items()]
    return table(["Settings", *head], rows)


def methods():
    runs = {row["run_id"]: row["method"] for row in reported("results")}
    outcomes = {}
    for row in reported("verdicts"):
        if row["verdict"] in JUDGED and row["metric"] in ACCURACIES:
            outcome = "reproduced" if row["equivalence"] == "reproduced" else row["verdict"]
            outcomes.setdefault(runs[row["run_ids"].split()[0]], []).append(outcome)
    rows = []
    for name, part in parts.every("method").items():
        own = outcomes.get(name, [])
        evidence = ", ".join(f"{own.count(each)} {each}" for each in sorted(set(own)))
        evidence = evidence or ("small study" if name in runs.values() else "none")
        family = part.path.parent.name
        rows.append((family, f"`{name}`", paper(name), *needs_and_cost(part), evidence))
    rows.sort(key=lambda row: list(FAMILIES).index(row[0]))
    head = "Family", "`method`", "Paper", "Needs", "Passes", "Evidence"
    return table(head, [(FAMILIES[family], *rest) for family, *rest in rows])


def paper(name):
    for names, entry in bibliography():
        if name in names:
            fields = dict(re.findall(r"(\w+) = {(.*)},", entry))
            words = f"{re.split('[ ,]', fields['author'])[0]} {fields['year']}"
            number = fields["howpublished"].partition("arXiv:")[2]
            return f"[{words}](https://arxiv.org/abs/{number})" if number else words
    return ""


def needs_and_cost(part):
    about, s = part.about, resolve({"method": part.name}, DATASETS["cifar100"])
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
    for each in (settings, scoreboard, verdicts, cells, columns, claims, trials, methods)
}


def regenerated(page):
    def filled(match):
        name, *arguments = match[1].split()
        return f"<!-- {match[1]} -->\n{TABLES[name](*arguments)}<!-- end -->"

    text = page.read_text(encoding="utf-8")
    return re.sub(r"<!-- ([\w: ]+) -->\n.*?<!-- end -->", filled, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerated(page), encoding="utf-8")
