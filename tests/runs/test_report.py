import shutil

import polars as pl
import pytest
from planted import QUICK, clicks
from playwright.sync_api import sync_playwright

import effselect
from effselect.experiments.study_files import READY

ATTACK = "</script><img src=x onerror=alert(1)>"
ROWS = clicks().with_columns(site=ATTACK + pl.col("site")).rename({"noise": f"{ATTACK} field"})


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a report offline. It must make no request, error or dialog."""
    page, trouble = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))

    def visit(result):
        page.goto(result.report.as_uri())
        assert page.inner_text("#verdict") == result.record["summary"]
        return page

    yield visit
    assert not trouble


def test_the_selection_report_draws_its_charts_and_keeps_text_as_text(visit):
    run = effselect.select(ROWS, show_values=True, always_keep="site", group="site", **QUICK | {"epochs": 1})
    page = visit(run)
    assert page.locator("#size .errorbar").count() > len(run.record["gate"]["trials"])
    assert page.locator("#calibration .point").count() == 20
    assert f"{ATTACK} field" in page.inner_text(".fields")
    assert ATTACK in page.inner_text("#values")
    assert "Vocabulary" in page.inner_text("#bytes")
    assert "Judging sizes" in page.inner_text("#stages")


def test_the_comparison_report_draws_a_line_per_method(visit):
    page = visit(effselect.compare(ROWS, methods="frequency,hashing", keep="5%,20%", seeds=2, **QUICK))
    assert page.locator("#size-dcn .legendtext").all_text_contents() == ["frequency", "hashing", "full model"]
    assert page.locator("#size-dcn .errorbar").count() == 4
    assert page.locator(".differences td:first-child").count() == 6


@pytest.mark.parametrize("retrain", [True, False])
def test_no_value_appears_unless_asked_for(retrain):
    run = effselect.select(ROWS, keep="10%", retrain=retrain, **QUICK)
    texts = run.report.read_text(encoding="utf-8") + (run.path / "run.json").read_text()
    assert not [value for value in run.scores["value"] if value[-8:] in texts and value[-8:] != "00000000"]


def test_too_few_positives_are_pointed_out():
    rare = clicks(10_000).with_columns(click=pl.int_range(pl.len()) % 200 == 0)
    run = effselect.select(rare, keep="10%", method="frequency", **QUICK)
    assert "only 5 positives: too few to tell methods apart" in run.report.read_text(encoding="utf-8")


def test_the_interactions_report_names_fields_as_text(visit):
    page = visit(effselect.interactions(ROWS, top=2, search_epochs=1, **QUICK))
    assert f"{ATTACK} field" in page.inner_text("#ranked")
    assert page.locator("#heat td").count() == 9
    assert page.locator("#curves .legendtext").all_text_contents() == ["interactions", "dcn", "deepfm"]
    assert page.locator("#priority .point").count() == 3


def test_every_ready_study_draws_its_table_or_figure(visit):
    rows = ROWS[:800].rename({"item": "<b>item</b>"})
    page = visit(effselect.study(rows, seeds=1, models="dcn", **QUICK | {"epochs": 1}))
    sections = page.locator(".study").all()
    assert len(sections) == len(READY)
    assert all(section.locator("details[open] td, .point").count() for section in sections)
    assert all(chart.locator(".point, .js-line").count() for chart in page.locator(".chart").all())
    assert "<b>item</b>" in page.locator(".legendtext").all_text_contents()
