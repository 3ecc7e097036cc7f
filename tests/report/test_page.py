"""The report's web page, in a real browser, and its PDF."""

import csv
import json
import shutil
from urllib.parse import unquote

import pytest
from made_up import Report, needs_tex

import replaybench
from replaybench.plan.records import Records
from replaybench.report import stages

HOSTILE = '=1+1 <img src=x onerror="document.title=1"> & 50% \\input{x} é'
BROWSER, DRIVER = (
    shutil.which("chromium") or shutil.which("chromium-browser"),
    shutil.which("chromedriver"),
)
QUIET = "headless disable-gpu disable-quic no-first-run disable-background-networking no-sandbox"
QUIET += " disable-component-update disable-sync disable-dev-shm-usage"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("page") / "a report é"
    root.mkdir()
    figures = [{"kind": "bars", "x": "buffer"}]
    report = Report(
        root, title=HOSTILE, overrides={"er": {"label": HOSTILE}}, figures=figures
    ).file()
    stages.whole_report(Records(report.project, report.plan))
    return report


@pytest.fixture
def browser(tmp_path, monkeypatch):
    if not (BROWSER and DRIVER):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    monkeypatch.setenv("SE_OFFLINE", "true")
    monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for flag in (*QUIET.split(), f"user-data-dir={tmp_path}"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


def test_the_page_opens_offline_with_the_scoreboard_and_leads_to_each_cells_runs(report, browser):
    def find(selector, within=browser):
        return within.find_elements("css selector", selector)

    browser.get((report.folder / "index.html").as_uri())
    lower = f"{len(report.rows('verdicts', verdict='lower'))} lower"
    assert find("h2")[0].text == "Scoreboard" and lower in [tag.text for tag in find(".tag")]
    assert browser.title == "mine: replaybench" and find("#one-results td")[0].text == HOSTILE
    assert [image.get_property("naturalWidth") > 0 for image in find("img")] == [True, True]
    links = [
        element.get_attribute("href") or element.get_attribute("src")
        for element in find("[href], [src]")
    ]
    assert all(link.startswith(("file:", "data:")) for link in links)
    kept = json.loads((report.folder / "manifest.json").read_text())
    files = {unquote(link).partition("#")[0].partition("/mine/")[2] for link in links}
    assert {name for name in files - {""} if not name.startswith("records/")} <= set(kept)
    browser.set_window_size(1366, 768)
    assert max(find(part)[0].location["y"] for part in ("table", "img", "nav")) < 600

    find("#one-results summary")[0].click()
    find("#one-results button")[0].click()
    assert (
        browser.execute_script("return getSelection().toString()").strip() == report.table().strip()
    )

    browser.find_element("link text", "42.5 ± 0.9").click()
    (panel,) = (panel for panel in find(".runs") if panel.is_displayed())
    assert [row.text.split()[1:3] for row in find("tbody tr", panel)] == [
        ["0", "41.00"],
        ["1", "44.00"],
        ["2", "42.50"],
    ]
    find("td a", panel)[1].click()
    assert '"final_acc": 44.0' in browser.page_source


@needs_tex
def test_the_pdf_holds_the_tables_and_the_figures(report):
    content = (report.folder / "report.pdf").read_bytes()
    assert content.startswith(b"%PDF") and content.count(b"/PTEX.FileName") == 2


def test_a_name_is_no_formula_in_a_csv(report, monkeypatch):
    assert report.rows("claims")[0]["beats"] == f"'{HOSTILE}"
    with (report.folder / "results.csv").open("w") as file:
        csv.writer(file).writerows([["dataset", "lr"], ["'=birds", 0.1]])
    monkeypatch.chdir(report.project.root)
    assert replaybench.load_results("mine").dataset[0] == "=birds"
