"""The report's web page, in a real browser, and its PDF."""

import csv
import json
import re
import shlex
import shutil
from urllib.parse import unquote

import pytest
from made_up import Report, needs_tex

import replaybench
from replaybench.plan.expand import make_plan
from replaybench.plan.records import Records
from replaybench.plan.sources import Sources
from replaybench.plan.studies import load_config
from replaybench.report import stages
from replaybench.report.contents import contents
from replaybench.report.site.markdown import escaped
from replaybench.report.site.pages import pages
from replaybench.report.tables.text import text
from replaybench.util.files import write_bytes
from replaybench.util.yamlfile import parse_yaml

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
    assert find("h2")[0].text == "Scoreboard" and "1 supported" in [
        tag.text for tag in find(".tag")
    ]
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


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Nine studies, each with its own buffer."""
    root = tmp_path_factory.mktemp("site")
    report = Report(root)
    studies = {
        f"s{size}": {
            "group": "A paper",
            "settings": {"buffer": size, "class_order": list(range(9, -1, -1))},
            "grid": {"method": ["er", "er_ace"]},
            "overrides": {"er": {"label": HOSTILE}, "er_ace": {"epochs": 2}},
            "seeds": 2,
            "figures": [],
        }
        for size in range(100, 1000, 100)
    }
    suite = {"studies": [*studies], "findings": {"A paper": "It holds."}}
    params = {"suite": "mine", "suites": {"mine": suite}, "studies": studies}
    (root / "params.yaml").write_text(json.dumps(params))
    report.plan = make_plan(load_config(root), Sources(report.project))
    report.file(more=lambda s: {"memory_mb": float(len(s.method))})
    stages.make("tables", report.records())
    for name, content in pages(report.records(), contents(report.records()), report.folder).items():
        write_bytes(report.folder / name, content.encode())
    return report


def test_on_a_phone_the_leaderboard_leads_to_the_best_method_and_its_command(site, browser):
    from selenium.webdriver.support.select import Select

    def shown(selector):
        return [e for e in browser.find_elements("css selector", selector) if e.is_displayed()]

    def fits():
        return browser.execute_script("return document.documentElement.scrollWidth") <= 375

    phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get((site.folder / "index.html").as_uri())
    assert fits() and shown("dd")[0].text == "It holds."
    browser.find_element("link text", "Leaderboard").click()
    Select(browser.find_element("name", "buffer")).select_by_visible_text("300")
    assert [button.text for button in shown(".more")] == ["ER-ACE", HOSTILE]
    assert "2 passes over each task" in shown(".protocol")[0].text
    shown(".more")[0].click()
    words = shlex.split(shown(".command")[0].text)
    given = {key: parse_yaml(value, key) for key, value in (w.split("=") for w in words[2:])}
    wanted = {"method": "er_ace", "buffer": 300, "epochs": 2, "seed": 0}
    assert given == wanted | {"class_order": [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]}
    assert words[:2] == ["replaybench", "run"] and fits()
    shown("th button")[-1].click()  # by memory, least first
    assert [button.text for button in shown(".more")] == [HOSTILE, "ER-ACE"]
    browser.find_element("link text", "ER-ACE").click()
    assert "Caccia" in browser.page_source and browser.title == "ER-ACE: replaybench" and fits()


def test_no_link_of_the_site_is_broken_and_names_stay_text_in_markdown(site):
    for page in site.folder.rglob("*.html"):
        for link in re.findall(r'(?:href|src)="([^"#:]+)[#"]', page.read_text()):
            assert (page.parent / unquote(link)).exists() or link.endswith(".csv"), (page, link)
    markdown = (site.folder / "report.md").read_text()
    assert "<img" not in markdown and "| ER-ACE | 42.5 ± 1.5 |" in markdown
    assert escaped(text("the paper's #1")) == r"the paper's \#1"


def test_notices_come_in_one_order_whatever_the_hash_seed(tmp_path):
    keys = "batch_size", "buffer", "crop_padding", "epochs", "replay_batch_size"
    variants = {"mine": {"method": "er", "augment": True, **dict.fromkeys(keys, 3)}}
    study = {"settings": dict.fromkeys(keys, 2), "grid": {"method": ["mine"]}, "claims": []}
    report = Report(tmp_path, variants=variants, published=[], **study)
    page = pages(report.records(), contents(report.records()), report.folder)["index.html"]
    assert re.findall(r"<li>For mine, &#39;(\w+)", page) == list(keys)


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
