import json

import msgspec
import pytest

import nbprofile
from nbprofile.analysis import scores
from nbprofile.analysis.layers import work
from nbprofile.models.formats.onnx_outline import Outline
from nbprofile.models.sources import demos
from nbprofile.storage import ratings
from nbprofile.worker.shared import operations
from tests.support.jupyter import watched_page


def rating(name, gflops=100, modes=("predict", "train"), precisions=("fp32",), **changes):
    """A machine that does exactly this much arithmetic in a second."""
    workloads = [
        ratings.Workload(network, mode, precision, [[gflops / gflop / (3 if mode == "train" else 1)] * 3] * 4)
        for network, gflop in scores.GFLOP.items()
        for mode in modes
        for precision in precisions
    ]
    made = ratings.Rating(
        str(abs(hash((name, gflops)))), "2026-01-01", 1, name, "CPU", "A CPU", "torch", "2", workloads
    )
    return msgspec.structs.replace(made, **changes)


@pytest.mark.parametrize("name", scores.GFLOP)
def test_the_reference_work_is_the_networks_arithmetic(name):
    shapes = {"input": [1, 32, 512]} if name == "lstm" else dict.fromkeys(("input_ids", "attention_mask"), (1, 128))
    graph = Outline(demos.RATED[f"rated-{name}"]().as_onnx()).graph(shapes, {})
    heavy = [work.flops(node, graph["tensors"]) for node in graph["nodes"] if operations.is_heavy(node["op"])]
    assert sum(heavy) / 1e9 == pytest.approx(scores.GFLOP[name], abs=0.001)


def test_the_reference_speed_scores_a_thousand_whatever_disturbed_some_turns():
    disturbed = rating("a")
    for workload in disturbed.workloads:
        workload.rates[:] = [[*turns, turns[0] / 3] for turns in workload.rates]
    *_, total = scores.rows(disturbed)
    assert total["score"] == pytest.approx(1000)
    assert 900 < total["score_low"] < 1000 < total["score_high"] < 1100


def test_a_score_that_rests_on_one_moment_has_a_wide_interval():
    lucky = rating("a")
    for workload in lucky.workloads:
        workload.rates[0] = [2.2 * workload.rates[0][0], *workload.rates[0][1:]]
    assert scores.rows(lucky)[-1]["score_low"] < 1000


def test_other_suites_and_incomplete_ratings_are_never_mixed_in(empty_store):
    whole = rating("whole", 50)
    for each in (
        whole,
        rating("half too", 200, precisions=("fp32", "fp16")),
        rating("no torch", 900, modes=["predict"]),
        rating("later suite", suite=2),
        rating("broken off", workloads=whole.workloads[:-1]),
        rating("whole", 5000, created="2025-01-01"),
    ):
        ratings.save(each)
    (empty_store / "ratings/cut.rating.json").write_text(json.dumps(msgspec.to_builtins(whole))[:99])
    with pytest.warns(UserWarning, match="Left out") as left_out:
        board = nbprofile.leaderboard()
    assert len(left_out) == 3
    assert board[["suite", "rank", "name"]].to_numpy().tolist() == [
        ["1: predict and train", 1, "half too"],
        ["1: predict and train", 2, "whole"],
        ["1: predict only", 1, "no torch"],
    ]
    assert list(board.plot().data[0].x) == pytest.approx([2000, 500])


def test_the_leaderboards_page_keeps_names_as_text(empty_store, browser, tmp_path):
    ratings.save(rating("</script><img src=x>"))
    with watched_page(browser, offline=True) as page:
        page.goto(nbprofile.leaderboard().export(tmp_path / "board.html").as_uri())
        assert page.locator(".ytick").text_content().strip() == "</script><img src=x>, CPU"
        assert page.locator("td").nth(5).text_content() == "1,000"
        assert page.locator("img").count() == 0


def test_machines_with_one_host_name_get_a_row_each(tmp_path, monkeypatch):
    shared = tmp_path / "team"
    shared.mkdir()
    ratings.save(rating("ubuntu", 1, created="2025-01-01"), shared)
    for user, gflops, day in (("ann", 50, 1), ("bob", 200, 2), ("ann", 100, 3)):
        monkeypatch.setenv("NBPROFILE_HOME", str(tmp_path / user))
        machine = ratings.machine_id("local", "ubuntu")
        ratings.save(rating("ubuntu", gflops, machine=machine, created=f"2026-01-0{day}"), shared)
    board = nbprofile.leaderboard(shared)
    assert board["score"].tolist() == pytest.approx([2000, 1000])
    assert board["name"].is_unique
    assert board["name"].str.startswith("ubuntu").all()


@pytest.mark.parametrize(("turns", "has_interval"), [(1, False), (2, True)])
def test_a_rating_with_one_or_two_rates_is_ranked(empty_store, tmp_path, turns, has_interval):
    short = rating("short")
    for workload in short.workloads:
        workload.rates[:] = [workload.rates[0][:turns]]
    ratings.save(short)
    board = nbprofile.leaderboard()
    assert board["score"].tolist() == pytest.approx([1000])
    assert board["score_low"].notna().tolist() == [has_interval]
    assert "short" in board.export(tmp_path / "board.html").read_text()


def test_a_slow_half_precision_costs_no_points():
    halves = rating("a", 10, precisions=["bf16"]).workloads
    assert scores.rows(rating("a", workloads=[*rating("a").workloads, *halves]))[-1]["score"] == pytest.approx(1000)
