"""Other people's numbers, and labels that hold more than plain letters."""

import pytest
from made_up import Report, needs_tex
from pytest import approx
from scipy import stats
from support import compile_tables

from replaybench.errors import ReplaybenchError
from replaybench.report import stages
from replaybench.report.figures import saving
from replaybench.report.tables import text as markup

MEANS = "method,value,sd,runs,source\nNew & 100%,61.5,2.0,4,A\nER,30.0,2.0,4,A\n"


def quoting(folder, text, encoding="utf-8"):
    (folder / "theirs.csv").write_bytes(text.encode(encoding))
    claims = [{"method": "er_ace", "beats": "all"}]
    return Report(folder, quoted="theirs.csv", published=[], claims=claims).file().build()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(MEANS, "utf-8"), (MEANS.replace(",", ";").replace("\n", "\r\n") + ";;;;", "utf-8-sig")],
)
def test_a_quoted_row_is_marked_never_bold_and_in_no_paired_test(tmp_path, text, encoding):
    report = quoting(tmp_path, text, encoding)
    assert r"New \& 100\% (quoted) & $61.5 \pm 1.0$" in report.table()
    assert r"\mathbf{42.5}" in report.table()
    assert [row["beats"] for row in report.rows("claims")] == ["ER"]
    (row,) = report.rows("verdicts")
    assert (row["method"], row["published"], row["verdict"]) == ("ER", "30.0", "lower")


def test_a_line_for_each_seed_gives_their_mean_and_error(tmp_path):
    (row,) = quoting(tmp_path, "method,seed,value\nER,0,20\nER,1,25\nER,2,27").rows("verdicts")
    expected = 24, stats.sem([20, 25, 27])
    assert (float(row["published"]), float(row["published_se"])) == approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("method,valeu\nER,30", "line 1: .*Did you mean 'value'"),
        ("method,value\nA,30\nER,30 ± 2", "line 3: 'value' cannot be '30 ± 2'"),
        ("method,value\nER,0.3", "line 2: final_acc is in percent"),
        ("method,value,sd\nER,30,2", "line 2: 'sd' needs 'runs'"),
        ("method,value\nER,30\nER,31", "line 3: it repeats line 2"),
        ("method,value,buffer\nER,30,7", "no line of .* agrees with a cell"),
    ],
)
def test_a_bad_file_gets_a_message_with_its_line(tmp_path, text, message):
    with pytest.raises(ReplaybenchError, match=message):
        quoting(tmp_path, text)


@needs_tex
def test_a_label_holds_mathematics_only_where_that_is_asked_for(tmp_path):
    variants = {
        "a": {"method": "er", "lr": 0.3, "label": r"ER, $\lambda = 0$", "maths": True},
        "b": {"method": "er", "lr": 0.4, "label": "From $5 to $6, 数"},
    }
    report = Report(
        tmp_path, variants=variants, grid={"method": ["a", "b"]}, claims=[], published=[]
    )
    table = report.file().build().table()
    assert r"ER, $\lambda = 0$ &" in table and r"From \$5 to \$6" in table and "数" in table
    compile_tables(report.folder)


@pytest.mark.parametrize(
    ("quoted", "verdict"), [("0.9", "lower"), ("0.3", "consistent"), ("1", "consistent")]
)
def test_a_cost_is_judged_to_its_last_printed_digit(tmp_path, quoted, verdict):
    (tmp_path / "theirs.csv").write_text(f"method,metric,value\nER,tflops,{quoted}\n")
    report = Report(tmp_path, quoted="theirs.csv", published=[]).file(tflops=0.25).build()
    assert [row["verdict"] for row in report.rows("verdicts")] == [verdict]
    assert f"& ${quoted}$" in report.table("verdicts")


@pytest.mark.parametrize(
    ("formula", "shown"),
    [
        (r"$\beta_{1} \leq \mathrm{x}^2$", "β<sub>1</sub> ≤ x<sup>2</sup>"),
        (r"$\beta < \frac{1}{2}$", r"$\beta &lt; \frac{1}{2}$"),
        (r"$\sqrt{2}\hat{\alpha}$", r"$\sqrt{2}\hat{\alpha}$"),
    ],
)
def test_the_page_sets_a_formula_rightly_or_shows_it_as_written(monkeypatch, formula, shown):
    monkeypatch.setattr(markup, "_maths", [formula])
    assert markup.text(formula).html == shown


def test_figures_set_mathematics_when_theirs_is_the_only_stage(tmp_path, monkeypatch):
    variants = {"a": {"method": "er", "label": r"$\lambda = 0$", "maths": True}}
    study = {"grid": {"method": ["a"]}, "claims": [], "published": []}
    report = Report(tmp_path, variants=variants, figures=[{"kind": "anytime"}], **study).file()
    legends = []
    monkeypatch.setattr(markup, "_maths", [])
    monkeypatch.setattr(saving.sns, "despine", lambda figure: legends.extend(figure.legends))
    stages.draw_figures(report.records(), report.folder)
    assert [words.get_parse_math() for words in legends[0].texts] == [True]
