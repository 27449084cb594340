"""The HTML report, in a real browser without a network."""

import shlex

import pytest

import nbprofile
from nbprofile.cli.parser import parse
from nbprofile.request.request import make_request
from nbprofile.views.code import repeat
from tests.support.jupyter import watched_page
from tests.support.models import HOSTILE_NAMES
from tests.support.records import kernel, record, run


@pytest.fixture
def opened(browser, tmp_path):
    with watched_page(browser, offline=True) as page:

        def open_report(result):
            page.goto(result.export(tmp_path / "report.html").as_uri())
            for chart in page.locator(".nbp-chart").all():
                chart.scroll_into_view_if_needed()
                chart.locator(".cartesianlayer").wait_for(state="attached")
            return page

        yield open_report


def _column(page, number=1):
    return page.locator(f".nbp-table td:nth-child({number})").all_text_contents()


def test_names_stay_text_in_tables_charts_and_details(hostile_run, opened):
    page = opened(hostile_run)
    assert page.title().startswith(hostile_run.name)
    assert page.locator(".nbp-chart").count() == 7
    assert set(HOSTILE_NAMES) <= set(_column(page))
    assert set(HOSTILE_NAMES[:3]) <= {text.strip() for text in page.locator(".nbp-chart .ytick").all_text_contents()}
    page.get_by_role("cell", name=HOSTILE_NAMES[0], exact=True).click()
    assert page.locator(".nbp-selected").text_content() == HOSTILE_NAMES[0]
    assert page.locator("img").count() == 0


def test_a_comparison_leads_with_its_explanation_and_fits_a_phone(hostile_run, cnn_run, opened):
    comparison = nbprofile.compare(cnn_run, hostile_run)
    page = opened(comparison)
    assert page.locator(".nbp-lead").first.text_content() == comparison.summary["explanation"][1].replace("`", "")
    assert page.locator("img").count() == 0
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("() => document.querySelector('.nbp-chart svg').clientWidth < 375")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_layers_can_be_sorted_searched_filtered_and_reached_from_a_bar(opened):
    kernels = [
        kernel(f"layer{number}", (number * 7) % 60 + 1, "Pool" if number % 20 else "Conv") for number in range(60)
    ]
    page = opened(run([2000.0], kernels))
    assert _column(page)[:2] == ["layer17", "layer34"]
    page.get_by_role("button", name="Layer").click()
    assert _column(page)[8:11] == ["layer8", "layer9", "layer10"]
    page.get_by_role("searchbox").fill("ER59")
    assert _column(page) == ["layer59"]
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Op").select_option("Conv")
    assert _column(page) == ["layer0", "layer20", "layer40"]
    page.locator(".nbp-chart .point").nth(1).click(force=True)
    assert page.locator("tr[aria-selected=true] td").first.text_content() == "layer34"


@pytest.mark.quick
def test_the_runs_are_read_back(both_runtimes, hostile_run, tmp_path, empty_store):
    assert nbprofile.load(hostile_run.export(tmp_path / "one.html"))._record == hostile_run._record
    path = both_runtimes.export(tmp_path / "both.html")
    assert path.read_text().count("plotly.js v") == 1
    assert nbprofile.compare(path).summary.equals(both_runtimes.summary)
    path.write_text(path.read_text(), encoding="utf-16", newline="\r\n")
    assert nbprofile.compare(path).runs == both_runtimes.runs
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(nbprofile.Error, match="cut short"):
        nbprofile.compare(path)


@pytest.mark.quick
def test_the_command_and_the_python_repeat_the_run():
    given = {"shapes": {"in put": [1, 3]}, "config": {"A": "x y"}, "cut_at": ["-a", "$(b)"], "batch": 1}
    request = make_request("it's.onnx", given)
    stored = {**record([1.0]), "reference": request.model, "options": dict(request.options)}
    typed = parse(shlex.split(repeat.command(stored))[1:])
    options = {name: getattr(typed, name) for name in given}
    assert (
        make_request(*typed.models, {**options, "shapes": typed.shapes[0], "batch": typed.batch[0]}).options
        == request.options
    )
    calls = []
    exec(
        repeat.repeating([stored]).partition("\n\n")[2],
        {"nbp": type("", (), {"profile": lambda *a, **k: calls.append((*a, k))})},
    )
    assert (calls[0][0], make_request(*calls[0]).options) == (request.model, request.options)
