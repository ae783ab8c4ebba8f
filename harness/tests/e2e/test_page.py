"""The HTML page, in headless Chromium."""

import json
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select

SAMPLE = Path(__file__).resolve().parents[1] / "report/samples/v1/results.json"


@pytest.fixture(scope="module")
def browser():
    driver = shutil.which("chromedriver")
    assert driver, "install Chromium and its driver: apt-get install chromium chromium-driver"
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1400,1000"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")  # the page needs no network
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, folder):
        """Only the one file is opened, away from its folder."""
        self.browser.get(Path(shutil.copy(folder / "report.html", folder.parent)).as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, selector):
        return "\n".join(node.get_attribute("textContent") for node in self.all(selector))


@pytest.fixture
def page(browser):
    yield Page(browser)
    assert browser.get_log("browser") == []


def report_of(project, results):
    project.write("out/results.json", json.dumps(results))
    project("report", "out")
    return project.path / "out"


def test_a_real_failure_with_grid_filters_and_logs(project, page):
    project.case_file(
        fault=("tp > 1 and seed == 1", "gradient"),
        matrix={"tp": [1, 2], "dp": [1, 2], "seed": [0, 1]},
    )
    page.open(project("run").out)
    assert page.text("#headline") == "FAILED 2 of 8, one cause"
    assert page.text(".cause h2") == "tp == 2 and seed == 1"
    assert len(page.all("#grid .mark")) == 8 and len(page.all("#grid .mark.fail")) == 2
    assert "toy/tp=2,dp=1,seed=1" in page.text("#detail h2")
    assert page.all("#detail .series.baseline") and page.all("#divergence td.beyond.first")
    assert page.text("#logs").count("environment {") == 2

    def shown_after(action):
        page.all("#clear")[0].click()
        action()
        return len(page.all("#grid .mark")), len(page.all("#list .entry"))

    assert shown_after(lambda: page.all("[data-state=pass]")[0].click()) == (6, 6)
    assert shown_after(lambda: page.all("input")[0].send_keys("dp=2 baseline")) == (1, 1)
    assert shown_after(lambda: page.all(".cause button")[0].click()) == (2, 2)
    assert shown_after(lambda: page.all("#filters summary")[0].click()) == (8, 8)
    Select(page.all("select[aria-label=seed]")[0]).select_by_visible_text("seed=0")
    assert page.text("#shown") == "4 of 8 cases"

    page.all("#grid .mark.pass")[0].click()
    page.browser.refresh()
    assert "toy/tp=1,dp=1,seed=0" in page.text("#detail h2")


def test_curves_map_and_byte_picture(project, page):
    page.open(report_of(project, json.loads(SAMPLE.read_text())))
    values, errors = page.all(".curves svg")
    assert len(values.find_elements("css selector", ".series")) == 3
    assert values.find_elements("css selector", ".not-finite")
    assert errors.find_elements("css selector", ".band")
    assert "baseline, step 2: 0.002128" in errors.get_attribute("textContent")
    assert len(page.all("#divergence td.within")) == len(page.all("#divergence td.beyond")) == 2
    pixels = page.browser.execute_script(
        "const picture = document.querySelector('canvas').getContext('2d');"
        "return [...picture.getImageData(0, 0, 2, 4).data]"
    )
    assert pixels[3::4] == [0, 0, 0, 0, 0, 0, 255, 255]


def test_a_runs_text_is_shown_as_text(project, page):
    markup = "</script><!--<script><img src=x onerror='document.title=1'> {data}"
    results = json.loads(SAMPLE.read_text())
    case = results["cases"][3]
    case["id"] = case["config"]["fp8"] = case["failures"][0]["message"] = markup
    project.write("out/runs/a/rank-1.log", markup)
    page.open(report_of(project, results))
    assert not page.all("img") and page.browser.title.startswith("fp8check: FAILED")
    assert markup in page.text("#detail h2") and markup in page.text("#logs")


def test_a_run_with_no_case(project, page):
    page.open(report_of(project, {"version": 1, "complete": True, "cases": []}))
    assert page.text("#headline") == "NOTHING RAN" and page.text("#shown") == "0 of 0 cases"
