import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbprofile import Error
from nbprofile.api.comparison import data_of
from nbprofile.views.figures import kinds
from nbprofile.views.figures.graph_layout import place
from nbprofile.views.page.content import page
from tests.support.records import compared, kernel, record, run

pytestmark = pytest.mark.quick


def test_the_layers_plot_starts_with_the_slowest(cnn_run):
    figure = cnn_run.plot()
    assert figure.layout.yaxis.ticktext[0] == "heavy"
    assert list(figure.data[0].x) == sorted(cnn_run.layers["time_ms"], reverse=True)


def test_the_other_plots_of_a_run_hold_its_figures(cnn_run):
    summary = cnn_run.summary
    assert sum(cnn_run.plot("ops").data[0].x) == pytest.approx(max(summary["latency_ms"], summary["layers_ms"]))
    timeline = cnn_run.plot("timeline").data[0]
    assert timeline.base[-1] + timeline.x[-1] == pytest.approx(summary["layers_ms"], abs=1e-5)
    assert [y for trace in cnn_run.plot("latency").data[:-1] for y in trace.y] == cnn_run.samples["latency_ms"].tolist()
    points, roof = cnn_run.plot("roofline").data
    assert points.y[0] == pytest.approx(cnn_run.layers.set_index("layer").loc["heavy", "gflops_per_s"])
    assert roof.y[-1] >= cnn_run.environment["peaks"]["gflops_per_s"]


def test_the_waterfall_leads_from_one_latency_to_the_other(both_runtimes):
    figure = both_runtimes.plot("waterfall")
    first, *steps, last = figure.data[0].x
    assert [first, last] == both_runtimes.summary["latency_ms"].tolist()
    assert first + sum(steps) == pytest.approx(last)
    assert figure.layout.yaxis.ticktext[-2] == "outside layers"


def test_a_run_keeps_its_colour_in_every_plot(both_runtimes):
    def colours(kind):
        return {trace.name: trace.marker.color for trace in both_runtimes.plot(kind).data if "roof" not in trace.name}

    assert len(set(colours("summary").values())) == 2
    for kind in ("layers", "ops", "latency", "roofline"):
        assert colours(kind) == colours("summary")


def test_a_layer_that_a_run_lacks_has_no_bar():
    both = compared(record([1.0], [kernel("a", 1.0)]), record([6.0], [kernel("a", 1.0), kernel("new", 5.0)]))
    assert [trace.x[0] for trace in both.plot("layers").data] == [None, 5.0]


@pytest.mark.parametrize("result", [run([1.0], []), compared(record([1.0], []), record([2.0], []))], ids=["run", "two"])
def test_runs_without_layers_can_be_shown(result):
    assert "1.00" in str(result)
    for kind in kinds.kinds(data_of(result)):
        assert not any(np.isnan(x) for trace in result.plot(kind).data for x in trace.x or ())


def test_an_unknown_kind_lists_the_known_ones(cnn_run):
    with pytest.raises(Error, match="layers, ops, latency, timeline"):
        cnn_run.plot("pie")


def test_the_graph_has_a_box_per_kernel_below_its_producers(cnn_run):
    edges, boxes = cnn_run.plot("graph").data
    layers = cnn_run.layers
    assert list(boxes.marker.color) == layers["time_ms"].tolist()
    row = dict(zip(layers["layer"], boxes.y, strict=True))
    assert row["stem"] < row["heavy"] < row["tail"] < row["fc"]
    assert "+ bn, relu" in boxes.text[layers["layer"].tolist().index("stem")]
    # A chain, and the skip connection.
    assert list(edges.x).count(None) == len(layers)


@given(st.lists(st.lists(st.integers(0, 40), max_size=3), max_size=40))
def test_no_two_boxes_of_a_graph_share_a_place(wanted):
    reads = [[other for other in producers if other < node] for node, producers in enumerate(wanted)]
    cells = place(reads)
    assert len(set(cells)) == len(reads)
    assert all(cells[other].row < cells[node].row for node, producers in enumerate(reads) for other in producers)


def test_a_huge_graph_is_drawn_in_blocks_that_keep_all_the_time():
    figure = run([40.0], [kernel(f"k{n}", 0.01, reads=[n - 1][:n]) for n in range(4000)]).plot("graph")
    assert "3 kernels to a box" in figure.layout.title.text
    assert sum(figure.data[1].marker.color) == pytest.approx(40)


def test_a_layer_without_a_time_leaves_the_others_their_shares_and_is_not_called_overhead():
    kernels = [kernel("a", 3.0), kernel("b", 1.0), kernel("c", None, "If")]
    assert [row[-2] for row in page(data_of(run([5.0], kernels)), 10).tables[0].rows] == ["75%", "25%", "–"]
    waterfall = compared(record([5.0], kernels), record([9.0], kernels)).plot("waterfall")
    assert "uncounted, and outside layers" in waterfall.layout.yaxis.ticktext
