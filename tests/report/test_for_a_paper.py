"""Tables and figures as they go into a paper."""

import re

import numpy as np
import pytest
from made_up import Report, compile_in_both_geometries, needs_tex
from pytest import approx

from replaybench.report import protocol, stages
from replaybench.report.contents import contents
from replaybench.report.figures import saving, styles
from replaybench.report.figures.curves import smoothed
from replaybench.report.site import leaderboard
from replaybench.report.site.pages import pages
from replaybench.report.stats.results import gather
from replaybench.report.tables.fitting import width_of
from replaybench.report.tables.text import COLLAPSED

PLAIN = {"claims": [], "published": []}


def caption_of(table):
    return re.search(r"\\caption{(.*)}\\label", table)[1]


def drawn(report, monkeypatch):
    """The figures, as they were saved."""
    figures = []
    monkeypatch.setattr(saving.sns, "despine", figures.append)
    stages.draw_figures(report.records(), report.folder)
    return figures


def test_a_default_table_is_one_column_wide_with_nothing_empty(tmp_path):
    grid = {"method": ["finetune", "er"]}
    report = Report(tmp_path, title="Ours", grid=grid, **PLAIN)
    table = report.file(lambda s: 40.0 + s.seed, anytime_acc=None).build().table()
    assert (
        caption_of(table) == r"Ours. Accuracies are in \%; mean $\pm$ standard error over 3 seeds."
    )
    assert r"Method & Acc. & TFLOPs & Mem. (MB) \\" in table and r"\begin{table}" in table
    assert "Buffer" not in table and "a buffer of 200 samples" in table
    bare = (report.folder / "tabular/one-results.tex").read_text()
    assert bare.startswith(r"\begin{tabular}") and bare in table


def test_a_study_names_its_caption_label_and_columns(tmp_path):
    headings = {"final_acc": "A & B", "method": "Learner", "buffer": "M"}
    tables = [{"caption": "At 50%.", "label": "tab:main", "headings": headings}]
    grid = {"method": ["er"], "buffer": [500, 50]}
    table = Report(tmp_path, tables=tables, grid=grid, **PLAIN).file().build().table()
    assert r"\caption{At 50\%.}\label{tab:main}" in table and r"Learner & A \& B" in table
    assert re.findall(r"{M = (\d+)}", table) == ["50", "500"]
    assert r"mean $\pm$ standard error over 3 seeds" in table


@pytest.mark.parametrize(("bold", "marked"), [("tied", []), ("best", ["41.1"]), ("none", [])])
def test_a_table_may_mark_the_best_mean_though_it_ties(tmp_path, bold, marked):
    report = Report(tmp_path, tables=[{"metrics": ["final_acc"], "bold": bold}], **PLAIN)
    table = report.file(lambda s: 40.0 + s.seed + 0.1 * (s.method == "er")).build().table()
    assert re.findall(r"mathbf{([\d.]+)}", table) == marked


def test_the_mark_of_a_collapsed_run_is_as_narrow_as_a_digit():
    assert width_of(COLLAPSED) < 5


def test_the_protocol_claims_no_flip_that_is_off_and_no_unequal_buffer(tmp_path):
    grid = {"method": ["finetune", "er"], "buffer": [20, 200, 50]}
    report = Report(tmp_path, grid=grid, settings={"augment": True, "flip": False}, **PLAIN)
    paragraph = protocol.paragraph(*gather(report.file(lambda s: 40.0).records()))
    assert "with augmentation by crop." in paragraph
    assert re.findall("The buffer [^.]*", paragraph) == [
        "The buffer holds 20, 50 or 200 samples in all"
    ]


def test_the_leaderboard_shows_what_tells_two_rows_apart_and_puts_whole_runs_first(tmp_path):
    studies = []
    for name, value in (
        ("momentum", 0),
        ("momentum", 0.5),
        ("anytime", "none"),
        ("stop_after_task", 2),
    ):
        (root := tmp_path / f"{name}{value}").mkdir()
        report = Report(root, grid={"method": ["er"]}, settings={name: value}, **PLAIN)
        studies += gather(report.file().records())
    tables = leaderboard.by_benchmark(leaderboard.entries(studies))
    whole, stopped = tables.values()
    assert [line.conditions for line in whole] == ["momentum 0.0", "momentum 0.5"]
    assert [line.facets["Tasks"] for line in stopped] == ["2 of 5"]


def test_an_ablation_is_not_called_unequal_treatment_but_another_rate_is(tmp_path):
    variants = {"ablated": {"method": "der_pp", "der_pp.alpha": 0.0, "lr": 0.5}}
    report = Report(tmp_path, variants=variants, grid={"method": ["der_pp", "ablated"]}, **PLAIN)
    table = report.file(lambda s: 40.0 + s.seed).build().table()
    assert "alpha" not in table and "rate" not in caption_of(table)
    for text in table, (report.folder / "protocols/one.tex").read_text():
        assert "and 0.5 for ablated." in text


@needs_tex
def test_a_wide_long_table_is_split_and_loses_no_figure(tmp_path):
    label = "A method whose authors gave it a very long name, with_more/after_that"
    grid = {"method": ["er", "er_ace"], "buffer": list(range(10, 80, 10)), "lr": [0.1, 0.2]}
    report = Report(tmp_path, grid=grid, overrides={"er": {"label": label}}, seeds=2, **PLAIN)
    table = report.file(lambda s: 20.0 + s.buffer).build().table()
    for form in table.split(r"\else"):
        assert form.count(r"\begin{tabular}") > 1
        assert [form.count(f"${20 + size}.0 ") for size in grid["buffer"]] == [4] * 7
    compile_in_both_geometries(report.folder)


@needs_tex
def test_a_study_of_forty_methods_fits(tmp_path):
    variants = {f"v{n}": {"method": "er", "lr": 0.1 * n, "epochs": n} for n in range(1, 41)}
    study = {"grid": {"method": [*variants]}, "claims": [{"method": "v1", "beats": "all"}]}
    report = Report(tmp_path, variants=variants, seeds=1, published=[], **study)
    compile_in_both_geometries(report.file(lambda s: 40.0).build().folder)


def test_a_papers_table_has_its_layout_and_our_results(tmp_path):
    grid = {"method": ["er"], "buffer": [200, 1000], "augment": [False, True]}
    report = (
        Report(tmp_path, grid=grid, claims=[]).file(lambda s: 37.7 + s.seed + s.augment).build()
    )
    table = (report.folder / "tabular/published-er_ace_table_1.tex").read_text()
    assert re.findall(r"Buffer (\d+)", table) == ["50", "200", "1000"]
    rows = [re.sub(r"\$|\\textit|[{}]", "", row).split(" & ") for row in table.splitlines()]
    place = next(place for place, row in enumerate(rows) if row[:2] == ["ER", "no"])
    theirs, ours = rows[place : place + 2]
    assert theirs[4:9:2] == [r"19.7 \pm 0.3", r"26.7 \pm 1.0", r"38.7 \pm 0.8"]
    assert ours[4:9:2] == ["--", r"38.7 \pm 0.6^\uparrow", r"38.7 \pm 0.6"]


def test_a_figure_has_a_columns_width_no_title_and_the_studys_own_keys(tmp_path, monkeypatch):
    own = {"width": 5.5, "height": 1.5, "xlabel": "Steps", "ylabel": "Top-1", "ylim": [10, 90]}
    figures = [{"kind": "anytime"}, {"kind": "anytime", "name": "own", **own}]
    report = Report(tmp_path, figures=figures, **PLAIN).file()
    default, changed = drawn(report, monkeypatch)
    assert b"/MediaBox [ 0 0 234 " in (report.folder / "figures/one-anytime.pdf").read_bytes()
    assert not default.get_suptitle() and default.axes[0].yaxis.label.get_size() == 8
    assert default.axes[0].get_ylim()[0] > 0
    (axes,) = changed.axes
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_ylim()) == ("Steps", "Top-1", (10, 90))
    assert changed.get_size_inches().tolist() == [5.5, 1.5]


def test_a_sweep_shows_the_comparable_published_values_and_has_a_caption(tmp_path, monkeypatch):
    figures = [{"kind": "sweep", "caption": "After Figure 1 & 2."}]
    grid = {"method": ["er"], "buffer": [50, 200, 1000]}
    cells = [{"where": {"buffer": 1000}, "settings": {"epochs": 2}}]
    report = Report(tmp_path, grid=grid, cells=cells, figures=figures, claims=[]).file()
    (axes,) = drawn(report, monkeypatch)[0].axes
    (published,) = (line for line in axes.lines if line.get_label() == "published")
    assert published.get_xydata().tolist() == [[0, 19.7], [1, 26.7]]
    monkeypatch.setattr(stages.manifest, "written_files", lambda *_: ["figures/one-sweep.png"])
    page = pages(report.records(), contents(report.records()), report.folder)["index.html"]
    assert "<figcaption>After Figure 1 &amp; 2.</figcaption>" in page


def test_a_comparison_of_one_cell_leaves_room_for_its_panel(tmp_path, monkeypatch):
    report = Report(tmp_path, grid={"method": ["er"]}, figures=[], claims=[]).file()
    figure = drawn(report, monkeypatch)[0]
    assert figure.axes[0].bbox.height / figure.dpi > 0.3


def test_kept_classes_are_ranked_by_each_seeds_own_stream(tmp_path, monkeypatch):
    def counts(settings):
        order = -1 if settings.seed else 1
        return {"stream_per_class": [90, 10][::order], "kept_per_class": [8, 2][::order]}

    report = Report(tmp_path, seeds=2, figures=[{"kind": "kept_classes"}], **PLAIN)
    (figure,) = drawn(report.file(more=counts), monkeypatch)
    assert [bar.get_height() for bar in figure.axes[0].patches] == [8, 2]


def test_the_frontier_follows_the_metric_and_leaves_out_a_collapsed_cell(tmp_path, monkeypatch):
    cost_and_forgetting = {"finetune": (1, 0), "er": (2, 50), "er_ace": (3, 20), "mir": (4, 60)}

    def values(settings):
        cost, forgetting = cost_and_forgetting[settings.method]
        return {"tflops_measured": cost, "forgetting": forgetting}

    figures = [{"kind": "frontier", "metrics": ["forgetting"]}]
    report = Report(tmp_path, grid={"method": [*cost_and_forgetting]}, figures=figures, **PLAIN)
    report.file(lambda s: 10.0 if s.method == "finetune" else 40.0, more=values)
    (axes,) = drawn(report, monkeypatch)[0].axes
    (line,) = (line for line in axes.lines if line.get_label() == "frontier")
    assert line.get_xydata().tolist() == [[2, 50], [3, 20]]


def test_a_figure_does_not_mix_nominal_and_measured_compute(tmp_path, monkeypatch):
    figures = [{"kind": "bars", "metrics": ["tflops"]}]
    grid = {"method": ["er"], "repeats": [1, 2]}
    report = Report(tmp_path, grid=grid, figures=figures, **PLAIN)
    (figure,) = drawn(report.file(tflops=1.0, tflops_measured=7.0), monkeypatch)
    assert [axes.patches[0].get_width() for axes in figure.axes] == [7, 7]


def test_a_colour_stays_when_methods_are_added_and_alike_ones_differ_in_line(tmp_path):
    variants = {f"v{n}": {"method": "er", "lr": 0.1 * n} for n in range(1, 9)}
    looks = []
    for methods in ["v3", "v5"], ["er", "mir", *variants]:
        report = Report(tmp_path, variants=variants, grid={"method": methods}, seeds=1, **PLAIN)
        styles.set_style(report.plan.studies[0].cells)
        looks.append(dict(styles._styles))
    assert all(looks[1][name].colour == look.colour for name, look in looks[0].items())
    assert len({look[:2] for look in looks[1].values()}) == 10


def test_smoothing_does_not_blur_the_drop_at_a_new_task():
    assert smoothed([90, 80, 70, 10, 20, 60], [2, 5], 3).tolist() == [85, 80, 75, 15, 30, 40]


def test_the_embedding_keeps_the_neighbours_of_the_features(lab, tmp_path, monkeypatch):
    from sklearn.manifold import trustworthiness

    training = lab.trained(probes=["embedding"])
    probe, found = training.probes["embedding"], training.results()["probes"]
    features = probe.view.features(probe.view.held_out, probe.view.stream.scored_ids).numpy()
    assert trustworthiness(features, np.array(found["embedding"]["points"]), n_neighbors=3) > 0.8
    study = {"settings": {"probes": ["embedding"]}, "figures": [{"kind": "embedding"}]}
    report = Report(tmp_path, **study, **PLAIN).file(probes=found, class_names=[*"abcdefghij"])
    (figure,) = drawn(report, monkeypatch)
    assert figure.legends[0].texts[0].get_text().strip() == "a"
    shown = np.concatenate([line.get_xydata() for line in figure.axes[0].lines])
    assert np.sort(shown, 0) == approx(np.sort(found["embedding"]["points"], 0))
