"""Reports, from records whose figures the test chooses."""

import csv
import json
import re
import shutil
from types import SimpleNamespace

import pytest
from made_up import FINAL, STUDY, Report, compile_in_both_geometries, needs_tex
from pytest import approx
from scipy import stats
from support import ROOT, compile_tables, with_three_seeds

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan import estimate
from replaybench.plan.expand import make_plan
from replaybench.plan.progress import study_status
from replaybench.plan.records import Records
from replaybench.plan.sources import Sources
from replaybench.plan.speed import Speed
from replaybench.plan.studies import load_config
from replaybench.plan.tuning import tune
from replaybench.report.figures import analyses, canvas, saving, styles
from replaybench.report.figures.summaries import on_frontier
from replaybench.report.stats.published import matches
from replaybench.report.stats.results import gather
from replaybench.report.stats.scoreboard import scoreboard
from replaybench.report.tables.text import escape
from replaybench.util.files import write_json


def test_a_table_has_means_standard_errors_and_the_ids_of_its_runs(tmp_path):
    report = Report(tmp_path).file().build()
    er, er_ace = (line for line in report.table().splitlines() if line.startswith("ER"))
    assert r"$22.0 \pm 0.6$" in er and r"$\mathbf{42.5} \pm 0.9$" in er_ace
    ids = [row["run_id"] for row in report.rows("results", method="er")]
    assert len(ids) == 3 and er.endswith(f"% runs: {' '.join(ids)}")


def test_verdicts_can_fail(tmp_path):
    report = Report(tmp_path).file().build()
    er, er_ace = report.rows("verdicts", metric="final_acc")
    assert (er["published"], er["verdict"]) == ("26.7", "lower")
    assert (er_ace["published"], er_ace["verdict"]) == ("42.6", "consistent")
    test = stats.ttest_ind_from_stats(22, 1, 3, 26.7, 1.0 * 10**0.5, 10, equal_var=False)
    freedom = (1 / 3 + 1) ** 2 / ((1 / 3) ** 2 / 2 + 1 / 9)
    half = stats.t.ppf(0.975, freedom) * -4.7 / test.statistic + 0.05  # the paper's rounding
    assert (float(er["low"]), float(er["high"])) == approx((-4.7 - half, -4.7 + half))


def test_claims_are_paired_and_corrected(tmp_path):
    rows = Report(tmp_path).file().build().rows("claims")
    assert [row["verdict"] for row in rows] == ["supported", "contradicted"]
    assert float(rows[0]["p_holm"]) == approx(2 * float(rows[0]["p"]))
    assert float(rows[0]["p"]) > stats.ttest_rel(*FINAL.values()).pvalue


@pytest.mark.parametrize(
    ("settings", "verdict", "note"),
    [
        ({"epochs": 2}, "not comparable", "the number of passes is 2, not 1"),
        (
            {"backbone": "resnet18"},
            "not comparable",
            "the backbone is ResNet-18, not ResNet-18 of width 20",
        ),
        (
            {"train_per_class": 50},
            "not comparable",
            "the limit of training images in a class is 50, not unset",
        ),
        ({"split": "validation"}, "not comparable", "the split is validation, not test"),
        ({"lr": 0.5}, "lower", "the paper tuned the learning rate, and ours is 0.5"),
    ],
)
def test_a_departure_from_the_paper_is_named(tmp_path, settings, verdict, note):
    (row,) = (
        Report(tmp_path, settings=settings)
        .file()
        .build()
        .rows("verdicts", method="ER", metric="final_acc")
    )
    assert (row["verdict"], row["note"]) == (verdict, note)


def test_a_missing_run_shows_as_missing_not_as_a_smaller_mean(tmp_path):
    report = Report(tmp_path).file()
    next(report.folder.glob("records/*-er-*-s1-*")).unlink()
    assert "ER & missing & missing" in report.build().table()
    (row,) = report.rows("verdicts", method="ER", metric="final_acc")
    assert (row["ours"], row["verdict"], row["note"]) == (
        "",
        "missing",
        "2 of 3 runs have finished",
    )
    assert {row["verdict"] for row in report.rows("claims")} == {"missing"}


def test_the_first_three_seeds_give_a_verdict_and_say_that_the_rest_are_missing(tmp_path):
    report = Report(tmp_path, seeds=6).file(lambda s: [*FINAL[s.method], 0, 0, 0][s.seed])
    for seed in 3, 5:  # seed 4 has finished, but which runs finish first must not choose a mean
        next(report.folder.glob(f"records/*-er-*-s{seed}-*")).unlink()
    assert r"\pm 0.6$ (3 of 6)" in report.build().table() and "runs are missing" in report.table()
    (row,) = report.rows("verdicts", method="ER", metric="final_acc")
    assert (row["ours"], row["ours_runs"], row["verdict"]) == ("22.0", "3", "lower")
    assert row["note"] == "the first 3 of 6 seeds, the rest missing"


def test_a_diverged_seed_is_never_averaged_away(tmp_path):
    report = Report(tmp_path, seeds=4).file(lambda s: [*FINAL[s.method], 0][s.seed])
    file = next(report.folder.glob("records/*-er-*-s3-*"))
    write_json(report.project.divergence("mine", file.stem), json.loads(file.read_text()))
    file.unlink()
    assert "ER & diverged (1 of 4)" in report.build().table()
    assert report.rows("verdicts", method="ER", metric="final_acc")[0]["verdict"] == "diverged"
    assert {row["verdict"] for row in report.rows("claims")} == {"diverged"}


def test_older_codes_records_count_only_where_a_suite_keeps_them_and_are_marked(tmp_path):
    report = (
        Report(tmp_path)
        .file(lambda s: 11.0, "bbbbbbbb", "2025")
        .file(lambda s: 10.0, "cccccccc", "2024")
    )
    assert report.build().rows("results") == []
    report = Report(tmp_path, suite={"on_code_change": "keep"}).build()
    assert {(row["final_acc"], row["older_code"]) for row in report.rows("results")} == {
        ("11.0", "True")
    }
    assert r"ER$^\dagger$" in report.table()
    assert "dagger" not in report.file(finished="2023").build().table()


def test_a_damaged_record_is_named(tmp_path):
    report = Report(tmp_path).file()
    (file := next(report.folder.glob("records/*"))).write_text('{"format": 1, "run')
    with pytest.raises(ReplaybenchError, match=f"{file.name} is damaged"):
        report.build()


def test_the_search_picks_by_validation_even_when_the_test_set_disagrees(tmp_path):
    report = Report(
        tmp_path, search={"grid": {"lr": [0.1, 0.01]}, "methods": {"er_ace": {"lr": [0.1]}}}
    )
    report.file(lambda s: 30.0 if (s.lr == 0.01) == (s.split == "validation") else 20.0)
    tune(Records(report.project, report.plan), report.plan.studies[0])
    assert {(r["lr"], r["final_acc"]) for r in report.build().rows("results", method="er")} == {
        ("0.01", "20.0")
    }
    winners = [(r["settings_tried"], r["choice"]) for r in report.rows("tuning", winner="True")]
    assert winners == [("2", "learning rate 0.01"), ("1", "")]
    assert "ER & 2 & learning rate 0.01 & 30.0" in report.table("tuning")


def test_a_method_scored_only_at_the_end_is_tuned_by_that_score(tmp_path):
    search = {"grid": {"lr": [0.1, 0.01]}, "metric": "incremental_acc"}
    report = Report(tmp_path, grid={"method": ["gdumb"]}, search=search, claims=[])
    report.file(lambda s: 30.0 if s.lr == 0.01 else 20.0, incremental_acc=None)
    tune(Records(report.project, report.plan), report.plan.studies[0])
    assert [row["choice"] for row in report.build().rows("tuning", winner="True")] == [
        "learning rate 0.01"
    ]


@needs_tex
def test_any_name_stays_text_in_latex(tmp_path):
    name = r"50% a_b & #1 {x} $y ~ ^ \end é 鳥"
    assert escape("a_b 5% é 鳥") == r"a\_b 5\% é \ifdefined\Umathcode{鳥}\else{U+9CE5}\fi{}"
    compile_tables(
        Report(tmp_path, title=name, overrides={"er": {"label": "[a] & b"}}).file().build().folder
    )


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    root = tmp_path_factory.mktemp("paper")
    shutil.copytree(ROOT / "workflow", root / "workflow")
    with_three_seeds(root)
    project = Project(root)
    return project, make_plan(load_config(root), Sources(project), "paper")


@pytest.mark.slow
def test_a_shipped_suite_has_a_cell_for_every_published_figure(paper):
    project, plan = paper
    plans = plan, make_plan(load_config(project.root), Sources(project), "multi_epoch")
    found = [m for each in plans for study in each.studies for m in matches(project, each, study)]
    for table in (ROOT / "workflow" / "published").glob("*.csv"):
        rows = csv.DictReader(table.read_text().splitlines())
        assert [row for row in rows if row not in [m.row for m in found]] == []
    for match in found:
        if match.row["table"] == "ER-ACE Table 1" and match.metric in ("final_acc", "anytime_acc"):
            misplaced = match.row["method"] == "GDumb" and match.row["buffer"] != "1000"
            assert (len(match.obstacles), match.notes) == (misplaced, [])
        if match.row["table"] in ("RAR Table 1", "RanDumb Table 6", "RanDumb rerun"):
            assert match.obstacles == []
        if match.row["table"] == "Mammoth README":
            assert match.cell is not None and match.obstacles == []
        if match.row["table"] in ("CARES Table 2", "CARES Table 3"):
            assert not match.obstacles and all("stands for" in note for note in match.notes)


ONE_POINT = {"step": [1], "acc": [30.0], "task_end": [0]}


@needs_tex
@pytest.mark.slow
def test_the_paper_suites_tables_fit_the_page(paper, tmp_path):
    report = Report(tmp_path)
    report.plan = paper[1]
    report.file(lambda s: 30.0 + s.seed % 7 * len(s.method), curve=ONE_POINT)
    for study in report.plan.studies:
        if study.study.search:
            tune(Records(report.project, report.plan), study)
    compile_in_both_geometries(report.build().folder)
    assert len(list(report.folder.glob("tables/*-verdicts.tex"))) == 43


def test_a_published_gain_is_compared_with_our_gain_paired_by_seed(tmp_path):
    study = {"settings": {"dataset": "cifar100", "imbalance": 0.1}, "claims": []}
    study |= {"grid": {"method": ["bcsr", "cares"]}}
    study |= {"published": [{"source": "exemplar-selection", "table": "CARES Table 1"}]}
    scores = {"bcsr": [40.0, 50.0, 60.0], "cares": [41.0, 52.0, 63.0]}
    report = Report(tmp_path, **study).file(lambda s: scores[s.selector][s.seed]).build()
    (row,) = report.rows("verdicts", metric="A_T_gain_over_BCSR")
    assert (row["ours"], row["published"], row["verdict"]) == ("2.0", "7.58", "lower")
    study["settings"] |= {"encoder": "pixels"}
    report = Report(tmp_path, **study).file(lambda s: scores[s.selector][s.seed]).build()
    (row,) = report.rows("verdicts", metric="A_T_gain_over_BCSR")
    assert row["verdict"] == "not comparable" and "is pixels, not Inception-V3" in row["note"]


def test_a_claim_may_compare_selectors_within_each_method(tmp_path):
    grid = {"method": ["er", "er_ace"], "selector": ["uniform", "herding"]}
    claims = [{"axis": "selector", "method": "herding", "beats": "uniform"}]
    report = Report(tmp_path, grid=grid, claims=claims, published=[])
    report.file(lambda s: len(s.method) * (s.selector == "herding") + s.seed)
    found = [(row["cell"], row["advantage"]) for row in report.build().rows("claims")]
    assert found == [("ER", "2.0"), ("ER-ACE", "6.0")]


@pytest.mark.parametrize(
    "axis, better, worse, names",
    [
        ("augment", True, False, ("augmented", "not augmented")),
        ("first_classes", 6, None, ("first task of 6", "cold start")),
        ("class_order", list(range(9, -1, -1)), list(range(10)), None),
    ],
)
def test_a_claim_may_compare_any_values_of_a_setting(tmp_path, axis, better, worse, names):
    claims = [{"axis": axis, "method": better, "beats": worse}]
    grid = {"method": ["er"], axis: [worse, better]}
    report = Report(tmp_path, grid=grid, claims=claims, published=[])
    report.file(lambda s: 3 * (s.flat()[axis] == better) + s.seed)
    (row,) = report.build().rows("claims")
    assert row["advantage"] == "3.0"
    assert not names or (row["method"], row["beats"]) == names


def test_a_lead_may_be_compared_between_two_settings(tmp_path):
    claims = [
        {"method": "er_ace", "beats": "all", "where": {"buffer": 50}, "more_than": {"buffer": 200}}
    ]
    grid = {"method": ["er", "er_ace"], "buffer": [50, 200]}
    report = Report(tmp_path, grid=grid, claims=claims, published=[])
    report.file(
        lambda s: (s.method == "er_ace") * ([9, 7, 8] if s.buffer == 50 else [1, 2, 6])[s.seed]
    )
    (row,) = report.build().rows("claims")
    assert (row["cell"], row["advantage"]) == ("buffer 50: by more than with buffer 200", "5.0")
    assert float(row["p"]) == approx(stats.ttest_1samp([8, 5, 2], 0).pvalue, rel=0.05)


def test_a_corroborated_figure_is_judged_and_marked_and_absent_data_is_not_run(tmp_path):
    published = [{"source": "exemplar-free", "table": "EFC Table 1"}]
    grid = {"method": ["efc"], "dataset": ["cifar100", "imagenet_subset"]}
    settings = {"tasks": 10, "first_task.he_normal": True}
    report = Report(tmp_path, grid=grid, settings=settings, claims=[], published=published)
    rows = (
        report.file(lambda s: 1.0)
        .build()
        .rows("verdicts", metric="final_acc_per_image", method="EFC")
    )
    assert [(row["published"], row["verdict"]) for row in rows] == [
        ("43.62", "lower"),
        ("47.38", "not run"),
    ]
    assert rows[0]["note"].startswith("second-hand, but given alike by two sources")
    assert rows[1]["note"].startswith("quoted by only one source")


def test_a_spectrum_is_labelled_in_plain_numbers(tmp_path):
    record = {"probes": {"perturbation": {"tasks": [{"spectrum": [1, 0.1, 0.01]}]}}}
    (study,) = gather(Report(tmp_path).file(**record).records())
    figure = analyses.spectrum(study, study.results[:1], None)
    saving.save(figure, tmp_path / "figure")
    labels = {label.get_text() for label in figure.axes[0].get_yticklabels(which="both")}
    assert {"1", "0.1", "0.01"} <= labels and "$" not in "".join(labels)


def test_a_table_and_a_claim_name_unequal_treatment(tmp_path):
    report = Report(tmp_path, overrides={"er_ace": {"lr": 0.01, "augment": True}}).file().build()
    for phrase in (
        "augmentation is off for ER, and on for ER-ACE",
        "rate is 0.1 for ER, and 0.01 for",
    ):
        assert phrase in report.table() and phrase in report.table("claims")
        assert phrase in report.rows("claims", method="ER")[0]["note"]


@pytest.mark.parametrize(("last", "ending"), [("mir", "."), ("scr", " that have one.")])
def test_the_protocol_does_not_give_a_setting_to_a_row_that_ignores_it(tmp_path, last, ending):
    grid = {"method": ["er", "er_ace", "der_pp", "rar", last]}
    folder = Report(tmp_path, grid=grid).file(lambda s: 50.0).build().folder
    table = (folder / "protocols/one.tex").read_text()
    assert f"predictor is nearest mean for RAR, and head for the others{ending}" in table


@pytest.mark.parametrize(
    ("encoder", "comparable"), [("timm/inception_v3.tv_in1k", True), ("timm/resnet18", False)]
)
def test_timms_inception_stands_for_the_papers(tmp_path, encoder, comparable):
    settings = {"dataset": "cifar100", "imbalance": 0.1, "encoder": encoder}
    study = {"grid": {"method": ["cares"]}, "settings": settings}
    published = [{"source": "exemplar-selection", "table": "CARES Table 1"}]
    report = Report(tmp_path, **study, claims=[], published=published)
    found = matches(report.project, report.plan, report.plan.studies[0])
    match = next(each for each in found if each.cell is not None)
    said = f"the encoder is {encoder}, {'which stands for' if comparable else 'not'} Inception-V3"
    assert (said in match.notes, said in match.obstacles) == (comparable, not comparable)


def test_a_setting_tuned_for_both_sides_is_equal_treatment(tmp_path):
    report = Report(tmp_path, search={"grid": {"lr": [0.1, 0.01]}, "seeds": 1})
    report.file(lambda s: 50 + (s.lr if s.method == "er" else -s.lr)).build()
    assert {row["lr"] for row in report.rows("results")} == {"0.1", "0.01"}
    assert "lr " not in report.rows("claims")[0]["note"]


def test_a_record_made_with_another_default_is_not_kept(tmp_path):
    report = Report(tmp_path, {"on_code_change": "keep"}).file(code="00000000")
    for file in report.folder.glob("records/*er_ace*"):
        file.write_text(file.read_text().replace('"er_ace.mask": "code"', '"er_ace.mask": "paper"'))
    assert {row["method"] for row in report.build().rows("results")} == {"er"}


def test_a_long_warning_fits_and_an_underscore_hides_no_label(tmp_path):
    figure, (axes,) = canvas.panels(1)
    axes.plot([0, 1], label=styles.legend_label(SimpleNamespace(cell=SimpleNamespace(label="_a"))))
    saving.save(figure, tmp_path / "figure", warning="A long warning, " * 20)
    assert [text.get_text().strip() for text in figure.legends[0].texts] == ["_a"]
    assert figure._suptitle.get_window_extent(dpi=figure.dpi).width < figure.bbox.width


def test_greek_and_signs_are_set_as_maths():
    assert escape("λ=0.1 ±") == r"$\lambda$=0.1 $\pm$"


@pytest.mark.parametrize(("scatter", "equivalence"), [(0.1, "reproduced"), (3, "not shown")])
def test_noise_can_be_consistent_but_is_not_reproduced(tmp_path, scatter, equivalence):
    report = Report(tmp_path).file(lambda s: 42.6 + scatter * (s.seed - 1), anytime_acc=1.0).build()
    (row,) = report.rows("verdicts", method="ER-ACE", metric="final_acc")
    assert (row["verdict"], row["equivalence"]) == ("consistent", equivalence)
    (board,) = report.rows("scoreboard")
    assert (board["paper"], board["published"], board["accuracies_run"]) == ("ER-ACE", "279", "2")
    assert board["costs_run"] == "2"  # the paper gives no memory for 200 slots
    assert board["core_hours_left"] == "0"
    assert (board["reproduced"], board["lower"]) == ("0", "2")  # by their anytime accuracies


def test_until_a_search_ends_its_final_runs_are_left_to_do_even_if_they_have_records(tmp_path):
    search = {"grid": {"lr": [0.1, 0.01]}, "seeds": 1}
    report = Report(tmp_path, search=search, seeds=10).file(lambda s: 40.0)
    for trial in report.folder.glob("records/*-s1000000-*"):
        trial.unlink()
    records = Records(report.project, report.plan)
    speed = Speed(report.project.machine, "cpu")
    assert study_status(records, speed)["one"].to_do == 2 * (2 + 10)
    left = [r for r in report.plan.runs.values() if r.settings.lr == 0.1 or r.settings.seed > 9]
    hours = sum(map(estimate.core_seconds, left)) / 3600
    (board,) = scoreboard(records, gather(records))
    assert (len(left), board["core_hours_left"]) == (24, f"{hours:.0f}")


def test_a_run_that_also_stands_in_for_a_winner_is_counted_once_in_the_total(tmp_path):
    project = Report(tmp_path).project
    params = json.loads((tmp_path / "params.yaml").read_text())
    params["suites"]["mine"] = ["one", "two"]
    params["studies"]["two"] = STUDY | {
        "search": {"methods": {"er": {"lr": [0.1, 0.01]}}, "seeds": 1}
    }
    (tmp_path / "params.yaml").write_text(json.dumps(params))
    records = Records(project, make_plan(load_config(tmp_path), Sources(project)))
    found = study_status(records, Speed(project.machine, "cpu"))
    assert [status.to_do for status in found.values()] == [6, 6 + 2, 6 + 2]


def test_another_suites_scoreboard_also_counts_what_only_this_suite_has_judged(tmp_path):
    report = Report(tmp_path).file(anytime_acc=50.0)
    params = json.loads((tmp_path / "params.yaml").read_text())
    params["suites"] = {"mine": {"studies": ["one"], "scoreboard": "whole"}, "whole": ["two"]}
    params["studies"]["two"] = STUDY | {"search": {"methods": {"er": {"lr": [0.1, 0.01]}}}}
    (tmp_path / "params.yaml").write_text(json.dumps(params))
    records = Records(report.project, make_plan(load_config(tmp_path), Sources(report.project)))
    (board,) = scoreboard(records, gather(records))
    assert board["accuracies_run"] == 2  # ER from this suite, and ER-ACE only once


@pytest.mark.parametrize("studies", [["one", "two"], ["two", "one"]])
def test_a_cell_that_two_studies_share_counts_once_with_the_most_seeds(tmp_path, studies):
    report = Report(tmp_path)
    params = json.loads((tmp_path / "params.yaml").read_text())
    params["suites"]["mine"] = studies
    params["studies"]["two"] = STUDY | {"seeds": 5}
    (tmp_path / "params.yaml").write_text(json.dumps(params))
    report.plan = make_plan(load_config(tmp_path), Sources(report.project))
    report.file(lambda s: 50.0 + s.seed).build()
    (whole,) = report.rows("agreement", metric="final_acc")
    published = [
        row["published"]
        for row in report.rows("verdicts", study="two", metric="final_acc")
        if row["ours"]
    ]
    assert whole["cells"] == "2"
    assert float(whole["mean_difference"]) == approx(52 - sum(map(float, published)) / 2)
    assert report.rows("scoreboard")[0]["accuracies_run"] == "2"


def test_dietcl_on_a_timed_stream_is_compared_image_by_image_and_not_on_this_checkpoint(paper):
    project, plan = paper
    study = next(each for each in plan.studies if each.name == "diet_main")
    found = [each for each in matches(project, plan, study) if each.row["method"] == "DietCL"]
    assert {(m.row["dataset"], m.metric) for m in found if m.row["metric"] == "A_T"} == {
        ("ImageNet10k", "final_acc"),
        ("CLOC", "final_acc_per_image"),
        ("CGLM", "final_acc_per_image"),
    }
    assert all(len(m.obstacles) == 1 and "raw pixels" in m.obstacles[0] for m in found)


def test_a_table_can_show_deviations(tmp_path):
    text = (
        Report(tmp_path, tables=[{"metrics": ["final_acc"], "spread": "sd"}]).file().build().table()
    )
    assert r"ER & $22.0 \pm 1.0$" in text and "standard deviation over 3 seeds" in text


def test_the_tuning_table_gives_the_grid_and_marks_a_winner_at_its_edge(tmp_path):
    report = Report(tmp_path, search={"grid": {"lr": [0.01, 0.1, 1]}, "seeds": 1})
    report.file(lambda s: 50 + s.lr if s.method == "er" else 50 - abs(s.lr - 0.1)).build()
    assert [row["at_edge"] for row in report.rows("tuning", winner="True")] == ["lr", ""]
    assert "Tried: lr 0.01, 0.1, 1." in report.table("tuning")


def test_a_report_has_its_references_and_its_protocol(tmp_path):
    folder = Report(tmp_path).file().build().folder
    keys = re.findall(r"@\w+{([a-z]+)", (folder / "references.bib").read_text())
    assert keys == ["caccia", "chaudhry", "krizhevsky"]
    assert "Learning Representations (ICLR)" in (folder / "references.bib").read_text()
    protocol = (folder / "protocols/one.tex").read_text()
    assert "CIFAR-10 at 32 px, in 5 tasks" in protocol and "over 3 seeds" in protocol
    assert "head & linear for ER; cosine for ER-ACE" in protocol


def test_a_log_axis_is_labelled_with_plain_numbers(tmp_path):
    styles.set_style([])
    figure, (axes,) = canvas.panels(1)
    axes.set(xscale="log", xlim=(15, 110), yscale="log", ylim=(0.01, 100))
    saving.save(figure, tmp_path / "figure")
    across, up = (
        {label.get_text() for label in axis.get_ticklabels(which="both")}
        for axis in (axes.xaxis, axes.yaxis)
    )
    assert across >= {"20", "40", "100"}
    assert up >= {"0.01", "1", "100"}
    assert "0.02" not in up  # four decades leave no room for it


def test_the_frontier_keeps_what_nothing_cheaper_beats():
    assert on_frontier([(5, 30), (1, 20), (3, 15), (5, 40), (9, 40)]) == [(1, 20), (5, 40)]


def test_the_protocol_says_how_the_first_task_is_learned_and_whose_the_passes_are(tmp_path):
    grid = {"method": ["fetril", "efc"], "first_classes": [None, 6]}
    settings = {"epochs": 7, "first_task.epochs": 9, "first_task.milestones": [5]}
    report = Report(tmp_path, grid=grid, settings=settings, claims=[], published=[])
    report.file(lambda s: 40.0 + s.seed).build()
    (protocol,) = (file.read_text() for file in tmp_path.glob("reports/*/protocols/*.tex"))
    assert "7 passes over each later task (for EFC)" in protocol
    assert "6 classes in the first task in some cases" in protocol
    assert "The first task is learned in 9 passes, with self-rotation." in protocol
    assert "The backbone is then frozen (for FeTrIL)." in protocol
    assert r"first\_classes & null, 6 \\" in protocol
