import shutil
from datetime import UTC, datetime

import polars as pl
import pytest
from planted import QUICK, TARGETS, clicks, outcomes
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
    gate = run.record["gate"]
    assert page.locator("#size .errorbar").count() == len(gate["trials"]) + ("frequency_cutoff" in gate)
    assert page.locator("#calibration .point").count() == 20
    assert f"{ATTACK} field" in page.inner_text(".fields")
    assert ATTACK in page.inner_text("#values")
    assert "Vocabulary" in page.inner_text("#bytes")
    assert "Judging sizes" in page.inner_text("#stages")


def test_the_report_opens_with_the_saving_and_shows_a_cut_off_in_its_own_colour(visit):
    run = effselect.select(ROWS, max_auc_drop=0.02, **QUICK)
    page, gate = visit(run), run.record["gate"]
    full, selected = (sizes["weights"] - sizes["table"] + sizes["lookup"] for sizes in run.record["bytes"].values())
    assert f"a saving of {1 - selected / full:.1%}" in page.inner_text("h1")
    assert f"AUC changes by {-gate['auc_drop']['value']:+.4f}" in page.inner_text("h1")
    assert f"{-gate['frequency_cutoff']['auc_drop']['value']:+.4f}" in page.inner_text("#cutoff")
    assert all(trial["reason"] in page.text_content("#trials") for trial in gate["trials"])
    assert "AUC" in page.locator("#terms dt").all_text_contents()
    traces = page.evaluate("[...document.querySelectorAll('.chart')].flatMap(chart => chart.data)")
    colours = {(trace["name"], trace["marker"]["color"]) for trace in traces}
    assert len(colours) == len(dict(colours))
    assert dict(colours)["full"] == dict(colours)["full model"]
    assert len({dict(colours)[name] for name in ("selected", "full", "frequency cut-off", "limit")}) == 4


def test_the_compression_report_shows_each_size_and_each_field(visit):
    rows = outcomes().rename({"noise": f"{ATTACK} field"})
    run = effselect.compress(rows, form="rows", size="3x", **TARGETS | {"epochs": 1})
    page, gate = visit(run), run.record["gate"]
    assert "smaller than the full model's" in page.inner_text("h1")
    sizes = {gate["bytes"], *(trial["bytes"] for trial in gate["trials"])}
    assert [page.locator(f"#{name} .errorbar").count() for name in ("size", "size-2")] == [len(sizes)] * 2
    assert all(word in page.inner_text("#tables") for word in (f"{ATTACK} field", "Shared rows", "Bits"))
    assert "RMSE" in page.inner_text("#quality")


def test_the_report_says_when_and_from_what_it_was_made(visit, tmp_path):
    path, hours = tmp_path / "<b>log.csv", pl.int_range(pl.len()) * 3600
    ROWS.with_columns(stamp=1_700_000_000 + hours, request=pl.lit("x")).write_csv(path)
    run = effselect.select(path, time="stamp", ignore="request", keep="10%", **QUICK)
    page, created = visit(run), datetime.fromisoformat(run.record["created"])
    assert abs(datetime.now(UTC) - created).total_seconds() < 3600
    assert f"{created:%Y-%m-%d at %H:%M}" in page.inner_text("#made")
    for shown in (str(path), "click (label)", "3,200 rows from 2023-11-14 22:13 UTC to", "request", f"{ATTACK} field"):
        assert shown in page.inner_text("#data")


def test_the_fields_bytes_and_scores_add_up():
    run = effselect.select(ROWS, keep="30%", retrain=False, **QUICK)
    fields, kept = pl.DataFrame(run.record["fields"]), run.scores.filter("kept", pl.col("score") > 0)
    for model in ("full", "selected"):
        assert fields[f"bytes_{model}"].sum() == run.record["bytes"][model]["table"]
    share = kept.filter(field="item")["score"].sum() / kept["score"].sum()
    assert fields.filter(name="item")["score_share"].item() == pytest.approx(share)
    assert f"{share:.1%}" in run.report.read_text(encoding="utf-8")


def test_every_target_has_its_charts_and_stays_text(visit):
    rows, options = outcomes().rename({"seconds": ATTACK}), TARGETS | {"regression": [ATTACK], "max_auc_drop": 0.1}
    run = effselect.select(rows[:3000], method="frequency", **options)
    for result in (run, effselect.select(rows[3000:], previous=run)):
        page = visit(result)
        assert f"MSE for {ATTACK}" in page.inner_text("body")
        assert all(name in page.inner_text("#quality") for name in run.targets)
        assert [chart.locator(".point").count() > 0 for chart in page.locator(".chart").all()] == [True] * 6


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
