import json

import pandas as pd
import pytest

import nbprofile
from tests.support.models import HOSTILE_NAMES


def test_csv_holds_the_layers_and_no_formula(hostile_run, tmp_path):
    table = pd.read_csv(hostile_run.export(tmp_path / "layers.CSV"))
    assert table["time_ms"].tolist() == pytest.approx(hostile_run.layers["time_ms"].tolist())
    assert [json.loads(text) for text in table["sources"]] == hostile_run.layers["sources"].tolist()
    assert f"'{HOSTILE_NAMES[1]}" in table["layer"].tolist()


def test_a_comparisons_csv_keeps_negative_numbers(both_runtimes, tmp_path):
    table = pd.read_csv(both_runtimes.export(tmp_path / "both.csv"))
    assert table["delta_ms"].tolist() == pytest.approx(both_runtimes.layers["delta_ms"].tolist())


def test_names_cannot_steer_the_terminal(hostile_run):
    text = str(hostile_run)
    assert "\x1b" not in text
    assert "[red]x" in text


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report with no network, and fails on any error, dialog or request."""
    context, trouble = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or trouble.append(request.url)
    )

    def open_report(result, charts):
        page.goto(result.export(tmp_path / "report.html").as_uri())
        page.locator(".nbp-chart .cartesianlayer").nth(charts - 1).wait_for(state="attached")
        return page

    yield open_report
    context.close()
    assert trouble == []


def test_a_runs_report_works_offline_and_keeps_names_as_text(hostile_run, opened):
    page = opened(hostile_run, charts=5)
    assert page.title().startswith(hostile_run.name)
    assert page.locator("img").count() == 0
    assert set(HOSTILE_NAMES[:3]) <= set(page.locator("td").all_text_contents())
    assert set(HOSTILE_NAMES[:3]) <= {text.strip() for text in page.locator(".nbp-chart .ytick").all_text_contents()}


def test_a_comparisons_report_leads_with_its_explanation(hostile_run, cnn_run, opened):
    comparison = nbprofile.compare(cnn_run, hostile_run)
    page = opened(comparison, charts=6)
    assert page.locator(".nbp-lead").first.text_content() == comparison.summary["explanation"][1].replace("`", "")
    assert page.locator("img").count() == 0
